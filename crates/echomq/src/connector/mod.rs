//! Connections to Valkey: routing, reconnects, timeouts, the version fence and the stream verbs.
//!
//! A command is sent again only if it cannot have run, or if running it twice does no harm.

mod aside;
mod command;
mod dial;
mod fence;
mod line;
mod link;
mod resp;
mod server;
mod topology;
mod url;
mod verbs;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use aside::{Aside, Doorbell};
pub(crate) use command::{Command, Encoded, Script};
pub use dial::Socket;
pub(crate) use dial::TlsFiles;
pub use fence::WIRE_VERSION;
pub(crate) use line::Line;
pub(crate) use link::{Failure, Link};
pub(crate) use resp::{Reply, Value};
pub(crate) use url::Target;
pub use verbs::Claimed;

use crate::error::{Error, Result, error};
use crate::retry::Retry;

/// The connection to a server, a Sentinel service or a cluster, with typed stream verbs.
///
/// The verbs are Valkey's own: they see the live tier alone, and keep none of the guarantees of a
/// [`Stream`](crate::Stream).
///
/// ```
/// use echomq::EntryId;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// let bus = echomq::Bus::ephemeral().await?;
/// let id = bus.connector().xadd("clicks", None, [("page", "/")]).await?;
/// let page = bus.connector().xrange("clicks", EntryId::MIN..=EntryId::MAX, 10).await?;
/// assert_eq!(page[0].id().entry(), id);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Connector {
    topology: Arc<topology::Topology>,
    /// A server that is to stay up for as long as anything could use it.
    _server: Option<Arc<dyn Send + Sync>>,
}

/// Where a request goes.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) slot: u16,
    /// The one link that it may use, for a step that relies on what an earlier step saw there.
    pub(crate) pin: Option<u64>,
}

impl Route {
    pub(crate) fn to(key: impl AsRef<[u8]>) -> Self {
        Self { slot: crate::keys::slot(key.as_ref()), pin: None }
    }
}

pub(crate) struct Answer {
    pub(crate) replies: Vec<Reply>,
    pub(crate) link: u64,
}

impl Connector {
    /// A target with no seeds makes a connector that refuses everything, for reading offline.
    pub(crate) fn new(target: Target, tls: &TlsFiles, timeout: Duration) -> Result<Self> {
        let dialer = dial::Dialer::new(target.tls, tls, timeout)?;
        Ok(Self { topology: Arc::new(topology::Topology::new(target, dialer)), _server: None })
    }

    pub(crate) fn owning(self, server: impl Send + Sync + 'static) -> Self {
        Self { _server: Some(Arc::new(server)), ..self }
    }

    /// The server's URL, without credentials.
    pub fn url(&self) -> String {
        self.target().to_string()
    }

    /// The database number in use.
    pub fn database(&self) -> u32 {
        self.target().database
    }

    /// A new socket to the primary, with nothing sent on it yet, for a proxy. A cluster has no one
    /// primary, and is refused.
    pub async fn socket(&self) -> Result<Box<dyn Socket>> {
        let link = self.topology.link(0).await?;
        if link.server.clustered {
            return Err(error!(
                Incompatible,
                "this works with a standalone or Sentinel-managed server, not a cluster"
            ));
        }
        self.topology.dialer.socket(&link.address).await
    }

    pub(crate) fn target(&self) -> &Target {
        &self.topology.target
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.target().seeds.is_empty()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.topology.dialer.timeout
    }

    /// Connects once, without looking at the fence.
    pub(crate) async fn reach(&self) -> Result<()> {
        let link = self.topology.link(0).await?;
        link.ask(Command::read("EXISTS").arg(crate::keys::FENCE), self.timeout()).await.map(drop).or_else(
            |error| {
                // In a cluster the key is likely to be elsewhere, and being told so is an answer too.
                if link.server.clustered && link.is_open() { Ok(()) } else { Err(error) }
            },
        )
    }

    /// The shared link for a slot, past the fence. One try.
    pub(crate) async fn link(&self, slot: u16, writes: bool) -> Result<Arc<Link>> {
        let connect = async {
            let link = self.topology.link(slot).await?;
            self.pass_fence(&link, writes).await?;
            Ok(link)
        };
        let late = |_| {
            // A frozen node never says that its slots have moved.
            self.topology.forget_routes();
            error!(Unavailable, "{} did not answer in {:?}", self.target(), self.timeout())
        };
        tokio::time::timeout(self.timeout(), connect).await.map_err(late)?
    }

    /// A new link to the server that `link` leads to.
    pub(crate) async fn dial_beside(&self, link: &Link) -> Result<Link> {
        self.topology.dial(&link.address).await
    }

    /// Like [`dial_beside`](Self::dial_beside), for one user alone.
    pub(crate) async fn line_beside(&self, link: &Link) -> Result<Line> {
        Ok(self.topology.line(&link.address).await?.0)
    }

    /// Has the next call look up where its slot is.
    pub(crate) fn doubt_routes(&self) {
        self.topology.forget_routes();
    }

    /// Notes what a failure says about the routes.
    pub(crate) fn learn(&self, link: &Link, failure: Failure) -> Error {
        match failure {
            Failure::Busy(error) => error,
            Failure::Misrouted(error) | Failure::Unanswered(error) => {
                self.topology.forget_routes();
                // Behind a name or a proxy, only a new connection can reach the new primary.
                if !link.server.clustered {
                    link.close(error.clone());
                }
                error
            }
        }
    }

    /// Sends commands back to back on one link, trying again with backoff until the timeout.
    pub(crate) async fn pipeline(&self, route: Route, commands: &[Command]) -> Result<Answer> {
        let (started, mut retry) = (Instant::now(), Retry::default());
        let writes = commands.iter().any(|command| command.writes);
        loop {
            let error = match self.link(route.slot, writes).await {
                Ok(link) if route.pin.is_some_and(|pin| pin != link.id) => {
                    return Err(error!(Unavailable, "the connection to the server changed; try again"));
                }
                Ok(link) => match link.send(commands, self.timeout()).await {
                    Ok(replies) => return Ok(Answer { replies, link: link.id }),
                    Err(failure) => {
                        let unanswered = failure.is_unanswered();
                        let error = self.learn(&link, failure);
                        if unanswered && route.pin.is_some() {
                            return Err(error);
                        }
                        if unanswered && commands.iter().any(|command| !command.repeatable) {
                            return Err(error!(
                                OutcomeUnknown,
                                "the command may or may not have run: {error}"
                            ));
                        }
                        error
                    }
                },
                Err(error) if route.pin.is_some() => return Err(error),
                Err(error) => error,
            };
            if !error.is_transient() || started.elapsed() >= self.timeout() {
                return Err(error);
            }
            retry.pause().await;
        }
    }

    pub(crate) async fn reply(&self, route: Route, command: Command) -> Result<Reply> {
        Ok(self.pipeline(route, &[command]).await?.replies.swap_remove(0))
    }

    pub(crate) async fn call(&self, route: Route, command: Command) -> Result<Value> {
        self.reply(route, command).await?.value()
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connector").field(&self.url()).finish()
    }
}
