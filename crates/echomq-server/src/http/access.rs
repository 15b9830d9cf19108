//! Who may use the HTTP side.
//!
//! The Host header is checked, because a web page elsewhere could otherwise point a name of its own at
//! this address and read the events through its visitor's browser. Beyond loopback, a token is needed too.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use echomq::{Error, ErrorKind, Result};
use serde_json::json;
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowOrigin, CorsLayer};

use super::console::FOLLOW_PATH;

/// Even if an event's text did become markup, the browser would run and load none of it.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Clone, Default)]
pub(super) struct Access {
    pub(super) token: Option<String>,
    pub(super) host_names: Vec<String>,
    /// The sites whose pages may read the API in a browser.
    pub(super) origins: Vec<String>,
}

impl Access {
    /// Refuses settings that would expose the events at this address, or that no client could satisfy.
    pub(super) fn check_suits(&self, address: SocketAddr) -> Result<()> {
        if let Some(origin) = self.origins.iter().find(|origin| !is_origin(origin)) {
            let problem =
                format!("{origin:?} is not an origin; write it like https://app.example.com, with no path");
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        let fits_in_header =
            |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let problem = match &self.token {
            None if !address.ip().is_loopback() => {
                format!(
                    "{address} is beyond loopback, and the console shows every event; set EMQ_HTTP_TOKEN, or give `HttpOptions::token`"
                )
            }
            Some(token) if !fits_in_header(token) => {
                "the HTTP token must be printable ASCII, without spaces, and not empty".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Invalid, problem))
    }

    /// The routes of `page` need a known host, and those of `data` need the token too.
    pub(super) fn protect(self, page: Router, data: Router) -> Router {
        let access = Arc::new(self);
        let mut data = data.route_layer(from_fn_with_state(Arc::clone(&access), require_token));
        // A browser asks for leave without the token, so this layer must come before that check.
        if !access.origins.is_empty() {
            data = data.layer(cross_origin_rules(access.origins.clone()));
        }
        page.merge(data).layer(from_fn_with_state(access, require_known_host))
    }

    /// Only a name can be pointed elsewhere, so any IP address will do.
    fn allows_host(&self, host: &str) -> bool {
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let mut names = self.host_names.iter().map(String::as_str).chain(["localhost"]);
        is_address || names.any(|name| name.eq_ignore_ascii_case(host))
    }

    /// The comparison takes as long wherever the first difference is, so timing gives no part of the token away.
    fn allows_token(&self, given: &str) -> bool {
        self.token.as_ref().is_none_or(|token| token.as_bytes().ct_eq(given.as_bytes()).into())
    }
}

fn is_origin(text: &str) -> bool {
    let Ok(uri) = text.parse::<Uri>() else { return false };
    uri.scheme().zip(uri.authority()).is_some_and(|(scheme, host)| text == format!("{scheme}://{host}"))
}

fn cross_origin_rules(origins: Vec<String>) -> CorsLayer {
    let is_allowed = move |given: &HeaderValue, _: &_| {
        origins.iter().any(|origin| origin.as_bytes().eq_ignore_ascii_case(given.as_bytes()))
    };
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(is_allowed))
        .allow_methods([Method::GET])
        .allow_headers([header::AUTHORIZATION, HeaderName::from_static("last-event-id")])
}

async fn require_known_host(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let authority =
        request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !authority.is_some_and(|authority| access.allows_host(authority.host())) {
        let problem = json!({"error": "this host name is not allowed; give it with --http-host or `HttpOptions::allow_host`"});
        return (StatusCode::FORBIDDEN, Json(problem)).into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn require_token(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let token = bearer_token(&request).map(str::to_owned).or_else(|| token_in_url(request.uri()));
    if access.allows_token(&token.unwrap_or_default()) {
        return next.run(request).await;
    }
    let problem = Json(json!({"error": "this needs the bearer token"}));
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response()
}

fn bearer_token(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// A browser's `EventSource` cannot send a header. URLs end up in logs, so no other route takes a token this way.
fn token_in_url(uri: &Uri) -> Option<String> {
    let Query::<Vec<(String, String)>>(pairs) =
        Query::try_from_uri(uri).ok().filter(|_| uri.path() == FOLLOW_PATH)?;
    pairs.into_iter().find(|(name, _)| name == "access_token").map(|(_, token)| token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_beyond_loopback_needs_a_token() {
        let allows = |address: &str, token: Option<&str>| {
            let access = Access { token: token.map(str::to_owned), ..Access::default() };
            access.check_suits(address.parse().unwrap()).is_ok()
        };
        assert!(allows("127.0.0.1:80", None) && allows("[::1]:80", None) && allows("0.0.0.0:80", Some("t")));
        assert!(!allows("0.0.0.0:80", None) && !allows("[::]:80", None) && !allows("0.0.0.0:80", Some("")));
    }
}
