//! Accepts clients, and gives each a session.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use echomq::internal::resp::encode;
use echomq::internal::tls::{TlsAcceptor, tls_acceptor};
use echomq::{Bus, BusBuilder, Error, ErrorKind, Result, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::answer::error_reply;
use super::budget::Budgets;
use super::databases::Databases;
use super::session;

/// Accepting fails while the process is out of file descriptors, and trying again at once would only spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const TIME_FOR_HANDSHAKE: Duration = Duration::from_secs(10);

/// A Redis-protocol proxy in front of a bus's server. Through it, reads and groups see a stream's archived events
/// as well as its live ones, and trims and deletes lose none of them.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = echomq::Bus::ephemeral().await?;
/// # let (url, store) = (server.connector().url(), server.archive_url().unwrap());
/// let builder = echomq::Bus::builder().url(url).archive(store);
/// let bus = builder.clone().connect().await?;
///
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// let gateway = echomq_server::Gateway::new(listener, bus, builder).await?;
/// tokio::spawn(gateway.run());
/// # Ok(()) }
/// ```
pub struct Gateway {
    listener: TcpListener,
    databases: Databases,
    tls: Option<TlsAcceptor>,
    max_clients: usize,
}

/// What all sessions share.
struct Shared {
    databases: Databases,
    budgets: Budgets,
    tls: Option<TlsAcceptor>,
}

impl Gateway {
    /// The default of [`max_clients`](Self::max_clients).
    pub const DEFAULT_MAX_CLIENTS: usize = 2000;
    /// The default of [`max_unarchived`](Self::max_unarchived).
    pub const DEFAULT_MAX_UNARCHIVED: u64 = 256 << 20;

    /// Makes a gateway for `bus`. A client may select another database, so it also needs the `builder`
    /// that the bus came from, to connect to that one in the same way.
    ///
    /// It fails with `Incompatible` for a cluster. It fails with `Invalid` if the listener is beyond
    /// loopback and the server asks for no password.
    pub async fn new(listener: TcpListener, bus: Bus, builder: BusBuilder) -> Result<Self> {
        let databases = Databases::new(bus, builder, Self::DEFAULT_MAX_UNARCHIVED);
        let address = listener.local_addr().map_err(cannot_start)?;
        check_exposure(address, databases.open_socket().await?).await?;
        Ok(Self { listener, databases, tls: None, max_clients: Self::DEFAULT_MAX_CLIENTS })
    }

    /// Has clients connect with TLS, and in no other way. The files are in PEM form, and are read now.
    pub fn tls(self, certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { tls: Some(tls_acceptor(certificate.as_ref(), key.as_ref())?), ..self })
    }

    /// Refuses a client while this many are connected. Each takes two file descriptors.
    #[must_use]
    pub fn max_clients(self, max_clients: usize) -> Self {
        Self { max_clients, ..self }
    }

    /// Lets clients' trims and deletes go through, and lose events, once a stream has this many bytes that are
    /// not archived. Until then they wait for the archive.
    #[must_use]
    pub fn max_unarchived(mut self, bytes: u64) -> Self {
        self.databases.max_unarchived_bytes = bytes;
        self
    }

    /// Serves until the future is dropped, which closes every connection.
    /// A failure of one client or of the server ends only the connections that it affects.
    pub async fn run(self) -> Result<()> {
        let shared =
            Arc::new(Shared { databases: self.databases, budgets: Budgets::default(), tls: self.tls });
        let streams = shared.databases.first();
        streams.wait_for_archiver().await;
        tokio::join!(
            accept_clients(&self.listener, &shared, self.max_clients),
            streams.pass_on_wishes(shared.databases.max_unarchived_bytes),
        );
        Ok(())
    }
}

async fn accept_clients(listener: &TcpListener, shared: &Arc<Shared>, max_clients: usize) {
    let mut sessions = JoinSet::new();
    loop {
        tokio::select! {
            // Sessions that have ended are counted out first, so that their places are free.
            biased;
            Some(ended) = sessions.join_next() => {
                if let Err(error) = ended {
                    tracing::error!("a connection failed: {error}");
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((client, _)) if sessions.len() >= max_clients => turn_away(client),
                Ok((client, peer)) => drop(sessions.spawn(serve(client, peer, Arc::clone(shared)))),
                Err(error) => {
                    tracing::warn!("cannot accept a client: {error}");
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            },
        }
    }
}

/// These are the server's own words, which clients know. Nothing waits for the client to take them.
fn turn_away(client: TcpStream) {
    metrics::counter!("emq_gateway_refused_clients_total").increment(1);
    let refusal = encode::error("ERR", "max number of clients reached");
    if let Err(error) = client.into_std().and_then(|mut client| io::Write::write_all(&mut client, &refusal)) {
        tracing::debug!("a client could not be told that there are too many: {error}");
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("listener", &self.listener).finish_non_exhaustive()
    }
}

/// The server's protected mode cannot help here, since it sees the gateway's address and not the client's.
async fn check_exposure(address: SocketAddr, server: impl Socket) -> Result<()> {
    if address.ip().is_loopback() || asks_for_password(server).await.map_err(cannot_start)? {
        return Ok(());
    }
    let problem = "the server asks for no password, so the gateway (--resp) must listen on a loopback address, such as 127.0.0.1:6390";
    Err(Error::new(ErrorKind::Invalid, problem))
}

async fn asks_for_password(mut server: impl Socket) -> io::Result<bool> {
    server.write_all(&encode::command(["PING"])).await?;
    server.flush().await?;
    Ok(server.read_u8().await? == b'-')
}

fn cannot_start(cause: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the gateway cannot start: {cause}")).caused_by(cause)
}

async fn serve(client: TcpStream, peer: SocketAddr, shared: Arc<Shared>) {
    let session = async {
        client.set_nodelay(true)?;
        let mut client: Box<dyn Socket> = match &shared.tls {
            Some(tls) => Box::new(tokio::time::timeout(TIME_FOR_HANDSHAKE, tls.accept(client)).await??),
            None => Box::new(client),
        };
        match shared.databases.open_socket().await {
            Ok(server) => session::run(client, server, &shared.databases, &shared.budgets).await,
            Err(error) => {
                client.write_all(&error_reply(&error)).await?;
                client.shutdown().await
            }
        }
    };
    if let Err(error) = session.await {
        tracing::debug!(%peer, "a connection ended: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_address_beyond_loopback_needs_a_server_with_a_password() {
        let server = testkit::Valkey::start().await;
        let check = async |address: &str| {
            let upstream = TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
            check_exposure(address.parse().unwrap(), upstream).await.map_err(|error| error.kind())
        };
        assert_eq!([check("127.0.0.1:6390").await, check("[::1]:6390").await], [Ok(()); 2]);
        assert_eq!([check("0.0.0.0:6390").await, check("[::]:6390").await], [Err(ErrorKind::Invalid); 2]);
        server.client().await.run::<()>(&["CONFIG", "SET", "requirepass", "hunter2"]).await;
        assert_eq!(check("0.0.0.0:6390").await, Ok(()));
    }
}
