//! `/healthz`, `/readyz` and `/metrics`. Gauges are read at each scrape, so a deleted stream leaves none.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use echomq::{Bus, StreamInfo, Timestamp};
use futures::StreamExt;
use metrics::gauge;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::time::timeout;

use crate::failure::{Result, failure};

const READY_TIMEOUT: Duration = Duration::from_secs(2);
/// Under Prometheus's own time-out, so that the counters still get through in an outage.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(8);
const STREAMS_AT_ONCE: usize = 16;

pub fn router(bus: Bus) -> Result<Router> {
    let counters = PrometheusBuilder::new().install_recorder();
    let counters = counters.map_err(|cause| failure!(Failed, "cannot record metrics: {cause}"))?;
    Ok(Router::new().route("/metrics", get(scrape)).with_state((bus, counters)))
}

/// These show no data, and an orchestrator asks them with no token.
pub fn probes(bus: Bus) -> Router {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).with_state(bus)
}

async fn ready(State(bus): State<Bus>) -> (StatusCode, String) {
    match timeout(READY_TIMEOUT, bus.connector().fence()).await {
        Ok(Ok(_)) => (StatusCode::OK, "ok\n".to_owned()),
        Ok(Err(error)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the server does not answer\n".to_owned()),
    }
}

async fn scrape(State((bus, counters)): State<(Bus, PrometheusHandle)>) -> String {
    let mut found = Vec::new();
    let whole = match timeout(SCRAPE_TIMEOUT, survey(&bus, &mut found)).await {
        Ok(outcome) => outcome.inspect_err(|error| tracing::warn!("a scrape is incomplete: {error}")).is_ok(),
        Err(_) => false,
    };
    let gauges = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&gauges, || {
        gauge!("emq_scrape_complete").set(u8::from(whole));
        found.iter().for_each(record);
    });
    counters.render() + &gauges.handle().render()
}

/// One failing stream does not hide the rest.
async fn survey(bus: &Bus, found: &mut Vec<StreamInfo>) -> echomq::Result<()> {
    let infos = futures::stream::iter(bus.live_streams().await?).map(|name| {
        let stream = bus.open(name);
        async move { stream.info().await }
    });
    let (mut infos, mut outcome) = (infos.buffer_unordered(STREAMS_AT_ONCE), Ok(()));
    while let Some(info) = infos.next().await {
        outcome = outcome.and(info.map(|info| found.push(info)));
    }
    outcome
}

fn record(info: &StreamInfo) {
    let stream = info.name.to_string();
    let oldest = info.oldest_unarchived.and_then(|id| id.time());
    let waiting = oldest.map_or(0.0, |time| Timestamp::now().duration_since(time).as_secs_f64().max(0.0));
    let of_stream = |name| gauge!(name, "stream" => stream.clone());
    of_stream("emq_live_events").set(info.live as f64);
    of_stream("emq_live_bytes").set(info.live_bytes as f64);
    of_stream("emq_archived_events").set(info.archived as f64);
    of_stream("emq_archived_bytes").set(info.archived_bytes as f64);
    of_stream("emq_gaps").set(info.gaps.len() as f64);
    if info.policy.as_ref().is_some_and(|policy| !policy.get_discard()) {
        of_stream("emq_oldest_unarchived_seconds").set(waiting);
    }
    for group in &info.groups {
        let of_group = |name| gauge!(name, "stream" => stream.clone(), "group" => group.name.clone());
        of_group("emq_group_lag").set(group.lag.map_or(f64::NAN, |lag| lag as f64));
        of_group("emq_group_pending").set(group.pending as f64);
        of_group("emq_group_dead").set(group.dead as f64);
    }
}
