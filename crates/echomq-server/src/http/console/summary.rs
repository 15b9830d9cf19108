//! How streams and queues stand now.

use echomq::{
    Census, EntryId, Result, Stream, StreamInfo, StreamName, StreamPattern, StreamSummary, Timestamp, Window,
};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::error::ApiResult;
use super::histogram::NO_FIELDS;
use super::params::Params;
use super::queues::count_jobs;
use super::state::Console;

const MAX_LISTED: usize = 500;
const REQUESTS_AT_ONCE: usize = 16;
/// A rate is taken over the last minute, or over this many events if they are more recent.
const RATE_MAX_EVENTS: u64 = 1000;
const RATE_PERIOD_MS: u64 = 60_000;

/// A stream's info, with its ids as times too, since the page cannot take a branded id apart.
#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    info: StreamInfo,
    rate: f64,
    now_ms: i64,
    first_ms: Option<u64>,
    top_ms: Option<u64>,
    seam_ms: Option<u64>,
    oldest_unarchived_ms: Option<u64>,
}

pub(super) async fn stream(console: Console, params: Params) -> ApiResult {
    Ok(summary(&params.stream(&console.bus).await?).await?)
}

/// One failing stream does not hide the rest.
pub(super) async fn overview(console: Console, params: Params) -> ApiResult {
    let bus = &console.bus;
    let pattern: Option<StreamPattern> = params.optional("pattern")?;
    let after: Option<StreamName> = params.optional("after")?;
    let limit = params.limit(MAX_LISTED, MAX_LISTED)?;

    let mut names = bus.live_streams().await?;
    names.retain(|name| {
        Some(name) > after.as_ref() && pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
    });
    let (queues, unlisted_queues) = count_jobs(bus, bus.queues().await?).await?;
    let unlisted = names.len().saturating_sub(limit) + unlisted_queues;
    let next_after = names.get(limit).and(names.get(limit - 1)).cloned();
    let streams = stream::iter(names).take(limit).map(|name| {
        let stream = bus.open(name);
        async move {
            let failed = |error: echomq::Error| json!({"name": stream.name(), "error": error.to_string()});
            summary(&stream).await.unwrap_or_else(failed)
        }
    });
    let streams: Vec<_> = streams.buffered(REQUESTS_AT_ONCE).collect().await;
    Ok(json!({
        "server": bus.connector().url(),
        "archive": bus.archive_url(),
        "streams": streams,
        "queues": queues,
        "unlisted": unlisted,
        "next_after": next_after,
        "patterns": sum_up_patterns(&bus.census().await),
    }))
}

pub(super) fn sum_up_patterns(census: &Census) -> Vec<Value> {
    let sum_up = |pattern: &StreamPattern| {
        let streams: Vec<_> =
            census.streams.iter().filter(|stream| stream.pattern.as_ref() == Some(pattern)).collect();
        let sum =
            |figure: fn(&StreamSummary) -> u64| streams.iter().map(|stream| figure(stream)).sum::<u64>();
        let groups =
            streams.iter().flat_map(|stream| stream.group_details.iter().map(move |group| (stream, group)));
        let worst_lag = groups.max_by_key(|(_, group)| group.lag.unwrap_or(u64::MAX));
        let longest_waiting =
            streams.iter().filter_map(|stream| Some((waiting_since(stream)?, &stream.name))).min();
        json!({
            "pattern": pattern,
            "streams": streams.len(),
            "total": sum(|stream| stream.total),
            "live": sum(|stream| stream.live),
            "live_bytes": sum(|stream| stream.live_bytes),
            "archived": sum(|stream| stream.archived),
            "archived_bytes": sum(|stream| stream.archived_bytes),
            "gaps": sum(|stream| stream.gaps),
            "worst_lag": worst_lag.map(|(stream, group)| json!({"stream": stream.name, "group": group.name, "lag": group.lag})),
            "oldest_unarchived": longest_waiting.map(|(since, name)| json!({"stream": name, "ms": since.as_millisecond()})),
        })
    };
    census.patterns.iter().map(sum_up).collect()
}

/// Returns since when an event has been waiting to be archived. A stream that is not archived has none that waits.
pub(super) fn waiting_since(stream: &StreamSummary) -> Option<Timestamp> {
    stream.unarchived_since.filter(|_| stream.policy.as_ref().is_some_and(|policy| !policy.get_discard()))
}

async fn summary(stream: &Stream) -> Result<Value> {
    let info = stream.info().await?;
    let now_ms = Timestamp::now().as_millisecond();
    let ms = |id: Option<echomq::EventId>| id.map(|id| id.entry().ms());
    Ok(json!(Summary {
        rate: rate(stream).await?,
        now_ms,
        first_ms: ms(info.first),
        top_ms: ms(info.top),
        seam_ms: ms(info.last_archived),
        oldest_unarchived_ms: ms(info.oldest_unarchived),
        info,
    }))
}

/// Returns how many events a second the stream has had of late.
pub(super) async fn rate(stream: &Stream) -> Result<f64> {
    let now_ms = Timestamp::now().as_millisecond().unsigned_abs();
    let recent = EntryId::new(now_ms.saturating_sub(RATE_PERIOD_MS), 0)..=EntryId::new(now_ms, u64::MAX);
    let mut events =
        stream.read(Window::from(recent)).reverse().limit(RATE_MAX_EVENTS).needing(NO_FIELDS).allow_gaps();
    let mut count = 0;
    while let Some(batch) = events.next_batch().await? {
        count += batch.len() as u64;
    }
    let oldest = events.position().filter(|_| count == RATE_MAX_EVENTS);
    let period_ms = oldest.map_or(RATE_PERIOD_MS, |id| now_ms.saturating_sub(id.entry().ms()).max(1));
    Ok(count as f64 * 1000.0 / period_ms as f64)
}
