//! Puts the routes together, and serves them.

use std::sync::Arc;
use std::{fmt, io};

use axum::Router;
use echomq::{Bus, Error, ErrorKind, Result};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::access::Access;
use super::metrics::RenderCounters;
use super::{console, health, metrics};

/// Who may use an [`HttpServer`], and what else its `/metrics` shows. The default suits loopback.
#[derive(Clone, Default)]
#[must_use]
pub struct HttpOptions {
    access: Access,
    counters: Option<RenderCounters>,
    max_followers: Option<usize>,
}

impl HttpOptions {
    /// How many clients may follow streams at once, unless [`max_followers`](Self::max_followers) says otherwise.
    pub const DEFAULT_MAX_FOLLOWERS: usize = 100;

    /// Requires this bearer token for the console's data and for `/metrics`. Beyond loopback there must be one.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.access.token = Some(token.into());
        self
    }

    /// Accepts requests for this host name, besides `localhost` and IP addresses.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.access.host_names.push(name.into());
        self
    }

    /// Lets the pages of this site, such as `https://app.example.com`, use the API from a browser.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.access.origins.push(origin.into());
        self
    }

    /// Lets this many clients use `/api/follow` at once. Each holds a connection to the server.
    pub fn max_followers(mut self, clients: usize) -> Self {
        self.max_followers = Some(clients);
        self
    }

    /// Has `/metrics` start with what `render` returns, which must be in Prometheus's text format.
    ///
    /// The library counts through the `metrics` crate, whose one recorder is the application's to install.
    /// This is how that recorder's counters get to `/metrics`. Without it, only the streams' gauges do.
    pub fn counters(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.counters = Some(Arc::new(render));
        self
    }
}

/// The token is left out, since it is a secret.
impl fmt::Debug for HttpOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpOptions").field("hosts", &self.access.host_names).finish_non_exhaustive()
    }
}

/// Serves a bus's console at `/`, its JSON API under `/api`, `/metrics`, `/healthz` and `/readyz`.
///
/// ```
/// use echomq_server::{HttpOptions, HttpServer};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let bus = echomq::Bus::ephemeral().await?;
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// let console = HttpServer::new(listener, bus, HttpOptions::default())?;
/// tokio::spawn(console.run());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct HttpServer {
    listener: TcpListener,
    router: Router,
    stops_followers: DropGuard,
}

impl HttpServer {
    /// It fails with `Invalid` if the listener is beyond loopback and the options have no token.
    pub fn new(listener: TcpListener, bus: Bus, options: HttpOptions) -> Result<Self> {
        options.access.check_suits(listener.local_addr().map_err(failed)?)?;
        let stop = CancellationToken::new();
        let max_followers = options.max_followers.unwrap_or(HttpOptions::DEFAULT_MAX_FOLLOWERS);
        let api = console::api_routes(console::Console::new(&bus, max_followers, stop.clone()));
        let data = api.merge(metrics::routes(bus.clone(), options.counters));
        let router = options.access.protect(console::page_routes(), data).merge(health::routes(bus));
        Ok(Self { listener, router, stops_followers: stop.drop_guard() })
    }

    /// Serves until the future is dropped.
    pub async fn run(self) -> Result<()> {
        let _stops_followers = self.stops_followers;
        axum::serve(self.listener, self.router).await.map_err(failed)
    }
}

fn failed(cause: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the HTTP server failed: {cause}")).caused_by(cause)
}
