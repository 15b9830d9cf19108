//! The daemon: the archiver, with the console, the metrics and the gateway beside it, until it is told to stop.

mod console;
mod gateway;
mod guard;
mod metrics;

use std::io::ErrorKind;

use echomq::{Archiver, Bus, BusBuilder};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use gateway::Databases;
pub use guard::Guard;

use crate::failure::{Result, failure};

pub struct Daemon {
    bus: Bus,
    servers: Vec<BoxFuture<'static, Result>>,
}

impl Daemon {
    pub fn new(bus: Bus) -> Self {
        Self { bus, servers: vec![std::future::pending().boxed()] }
    }

    /// Adds the console and the metrics, and gives the console's URL.
    pub async fn http(&mut self, address: &str, guard: Guard) -> Result<String> {
        let listener = listen(address).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let data = console::api(self.bus.clone()).merge(metrics::router(self.bus.clone())?);
        let router = guard.protect(listener.local_addr()?, console::page(), data)?;
        let router = router.merge(metrics::probes(self.bus.clone()));
        self.servers.push(async { Ok(axum::serve(listener, router).await?) }.boxed());
        Ok(url)
    }

    /// Adds the gateway, and gives its URL. `builder` makes the like of our bus for other database numbers.
    pub async fn resp(&mut self, address: &str, builder: BusBuilder) -> Result<String> {
        let databases = Databases::new(self.bus.clone(), builder);
        let listener = listen(address).await?;
        let url = format!("redis://{}", listener.local_addr()?);
        self.servers.push(gateway::Gateway::new(listener, databases).await?.run().boxed());
        Ok(url)
    }

    pub async fn run(self, archiver: Archiver, stop: CancellationToken) -> Result {
        let archiver = archiver.spawn();
        tracing::info!(server = self.bus.connector().url(), store = self.bus.archive_url(), "sweeping");
        // Waiting for open requests would let one slow client hold up the stop.
        stop.run_until_cancelled(try_join_all(self.servers)).await.transpose()?;
        tracing::info!("stopping");
        Ok(archiver.stop().await?)
    }
}

async fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|cause| match cause.kind() {
        ErrorKind::InvalidInput => failure!(Usage, "{address:?} is not HOST:PORT, such as 127.0.0.1:8390"),
        _ => failure!(Failed, "cannot listen on {address}: {cause}"),
    })
}
