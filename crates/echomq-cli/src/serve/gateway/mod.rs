//! The gateway: a RESP proxy whose range reads of an archived stream see its whole history.
//!
//! Each client has an upstream connection of its own, and only that connection decides what the client
//! may read: the archive is opened after the server has accepted the same read of the same keys.

mod answer;
mod command;
mod databases;
mod frames;
mod read;
mod replies;
mod requests;
mod session;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub use databases::Databases;

use crate::failure::{Result, failure};

/// How much is read or written at a time.
const CHUNK: usize = 64 << 10;
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Gateway {
    listener: TcpListener,
    databases: Arc<Databases>,
}

impl Gateway {
    pub async fn new(listener: TcpListener, databases: Databases) -> Result<Self> {
        check_exposure(listener.local_addr()?, databases.socket().await?).await?;
        Ok(Self { listener, databases: Arc::new(databases) })
    }

    /// Serves until dropped, which closes every connection.
    pub async fn run(self) -> Result {
        let mut clients = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((client, peer)) => {
                        let session = serve(client, Arc::clone(&self.databases));
                        clients.spawn(async move { (peer, session.await) });
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a client: {error}");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
                Some(ended) = clients.join_next() => match ended {
                    Ok((_, Ok(()))) => {}
                    Ok((peer, Err(error))) => tracing::debug!(%peer, "a connection ended: {error}"),
                    Err(error) => tracing::error!("a connection failed: {error}"),
                },
            }
        }
    }
}

/// The server's protected mode cannot help: it sees the gateway's address, not the client's.
async fn check_exposure(address: SocketAddr, mut upstream: impl AsyncRead + AsyncWrite + Unpin) -> Result {
    if address.ip().is_loopback() {
        return Ok(());
    }
    upstream.write_all(&frames::command([&b"PING"[..]])).await?;
    upstream.flush().await?;
    if upstream.read_u8().await? != b'-' {
        return Err(failure!(
            Usage,
            "the server asks for no password, so --resp must be a loopback address, such as 127.0.0.1:6390"
        ));
    }
    Ok(())
}

async fn serve(mut client: TcpStream, databases: Arc<Databases>) -> io::Result<()> {
    client.set_nodelay(true)?;
    match databases.socket().await {
        Ok(upstream) => session::run(client, upstream, &databases).await,
        Err(error) => client.write_all(&frames::failure(&error)).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Exit;

    #[tokio::test]
    async fn an_address_beyond_loopback_needs_a_server_with_a_password() {
        let server = testkit::Valkey::start().await;
        let check = async |address: &str| {
            let upstream = TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
            check_exposure(address.parse().unwrap(), upstream).await.map_err(|failure| failure.exit)
        };
        assert_eq!([check("127.0.0.1:6390").await, check("[::1]:6390").await], [Ok(()); 2]);
        assert_eq!([check("0.0.0.0:6390").await, check("[::]:6390").await], [Err(Exit::Usage); 2]);
        server.client().await.run::<()>(&["CONFIG", "SET", "requirepass", "hunter2"]).await;
        assert_eq!(check("0.0.0.0:6390").await, Ok(()));
    }
}
