//! `/metrics`. The gauges are made anew at each scrape, so a stream that is deleted leaves none behind.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use echomq::Bus;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::gauges;

pub(super) type RenderCounters = Arc<dyn Fn() -> String + Send + Sync>;

pub(super) fn routes(bus: Bus, counters: Option<RenderCounters>) -> Router {
    Router::new().route("/metrics", get(scrape)).with_state((bus, counters))
}

async fn scrape(State((bus, counters)): State<(Bus, Option<RenderCounters>)>) -> String {
    let census = bus.census().await;
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || gauges::record(&census));
    let counters = counters.map(|render| render()).unwrap_or_default();
    counters + &recorder.handle().render()
}
