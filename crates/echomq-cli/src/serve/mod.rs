//! The daemon: the archiver, and HTTP endpoints beside it, until it is told to stop.

mod metrics;

use std::time::Duration;

use echomq::Bus;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::failure::{Result, failure};

pub async fn run(bus: Bus, tick: Duration, http: Option<&str>, stop: CancellationToken) -> Result {
    // The recorder must be in place before the archiver registers its counters.
    let http = match http {
        Some(address) => Some((listen(address).await?, metrics::router(bus.clone())?)),
        None => None,
    };
    let archiver = bus.archiver().tick(tick).spawn();
    tracing::info!(server = bus.connector().url(), store = bus.archive_url(), "sweeping");
    match http {
        // Waiting for open requests would let one slow client hold up the stop.
        Some((listener, router)) => {
            stop.run_until_cancelled(axum::serve(listener, router).into_future()).await.transpose()?;
        }
        None => stop.cancelled().await,
    }
    tracing::info!("stopping");
    Ok(archiver.stop().await?)
}

async fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.map_err(|cause| failure!(Failed, "cannot listen on {address} (HOST:PORT): {cause}"))?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    Ok(listener)
}
