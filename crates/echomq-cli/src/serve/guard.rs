//! Who may use the HTTP side: the Host header against DNS rebinding, and a bearer token beyond loopback.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;

use crate::failure::{Result, failure};

/// Even if event text did become markup, the browser would run and load none of it.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Default, clap::Args)]
pub struct Guard {
    /// The bearer token for the console and /metrics; needed beyond loopback
    #[arg(long, env = "EMQ_HTTP_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    http_token: Option<String>,
    /// A host name by which the console is reached, besides localhost and IP addresses
    #[arg(long, value_name = "NAME")]
    http_host: Vec<String>,
}

impl Guard {
    /// `page` needs a known host, and `data` the token too.
    pub fn protect(self, address: SocketAddr, page: Router, data: Router) -> Result<Router> {
        match &self.http_token {
            None if !address.ip().is_loopback() => Err(failure!(
                Usage,
                "{address} is beyond loopback, and the console shows every event; set EMQ_HTTP_TOKEN"
            )),
            Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(failure!(Usage, "the HTTP token must be printable ASCII, without spaces, and not empty"))
            }
            _ => {
                let guard = Arc::new(self);
                let data = data.route_layer(from_fn_with_state(Arc::clone(&guard), check_token));
                Ok(page.merge(data).layer(from_fn_with_state(guard, check_host)))
            }
        }
    }

    /// Only a name can be rebound, so any address will do.
    fn knows(&self, host: &str) -> bool {
        let mut names = self.http_host.iter().map(String::as_str).chain(["localhost"]);
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|name| name.eq_ignore_ascii_case(host))
    }
}

async fn check_host(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| guard.knows(host.host())) {
        let problem = json!({"error": "this host name is not allowed; give it with --http-host"});
        return (StatusCode::FORBIDDEN, Json(problem)).into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn check_token(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let given =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).unwrap_or_default().1;
    if guard.http_token.as_ref().is_none_or(|token| is_same(token, given)) {
        return next.run(request).await;
    }
    let problem = Json(json!({"error": "this needs the bearer token"}));
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response()
}

/// Takes as long wherever the first difference is.
fn is_same(token: &str, given: &str) -> bool {
    let differences =
        token.bytes().zip(given.bytes()).fold(0, |sum, (a, b)| std::hint::black_box(sum | a ^ b));
    token.len() == given.len() && differences == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_beyond_loopback_needs_a_token() {
        let allows = |address: &str, token: Option<&str>| {
            let guard = Guard { http_token: token.map(str::to_owned), ..Guard::default() };
            let data = Router::new().route("/data", axum::routing::get(async || ""));
            guard.protect(address.parse().unwrap(), Router::new(), data).is_ok()
        };
        assert!(allows("127.0.0.1:80", None) && allows("[::1]:80", None) && allows("0.0.0.0:80", Some("t")));
        assert!(!allows("0.0.0.0:80", None) && !allows("[::]:80", None) && !allows("0.0.0.0:80", Some("")));
    }
}
