//! The daemon: the archiver, with the console, the metrics and the gateway beside it, until it is told to stop.

use std::io::ErrorKind;
use std::net::SocketAddr;

use echomq::{Archiver, Bus, BusBuilder};
use echomq_server::{Gateway, HttpOptions, HttpServer};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::failure::{Result, failure};

pub struct Daemon {
    bus: Bus,
    servers: Vec<BoxFuture<'static, echomq::Result<()>>>,
}

impl Daemon {
    pub fn new(bus: Bus) -> Self {
        // With no server at all, there must still be something to wait for until the signal comes.
        Self { bus, servers: vec![std::future::pending().boxed()] }
    }

    /// Adds the console and the metrics, and returns the console's URL.
    pub async fn add_http(&mut self, address: &str, options: HttpOptions) -> Result<String> {
        let listener = listen(address).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let counters = PrometheusBuilder::new().install_recorder();
        let counters = counters.map_err(|cause| failure!(Failed, "cannot record metrics: {cause}"))?;
        let server =
            HttpServer::new(listener, self.bus.clone(), options.counters(move || counters.render()))?;
        self.servers.push(server.run().boxed());
        Ok(url)
    }

    /// Adds the gateway, and returns its address. `builder` is what the bus was made from.
    pub async fn add_gateway(
        &mut self,
        address: &str,
        builder: BusBuilder,
        set_up: impl FnOnce(Gateway) -> Result<Gateway>,
    ) -> Result<SocketAddr> {
        let listener = listen(address).await?;
        let address = listener.local_addr()?;
        self.servers.push(set_up(Gateway::new(listener, self.bus.clone(), builder).await?)?.run().boxed());
        Ok(address)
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
