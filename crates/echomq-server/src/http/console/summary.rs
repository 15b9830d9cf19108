//! How streams and queues stand now.

use axum::Json;
use axum::extract::State;
use echomq::{
    Bus, Census, EntryId, Result, Stream, StreamInfo, StreamName, StreamPattern, StreamSummary, Timestamp,
    Window,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::histogram::NO_FIELDS;
use super::request::{ApiError, ApiResult, NamedStream, Params};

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

pub(super) async fn stream(NamedStream(stream): NamedStream) -> ApiResult {
    Ok(Json(summary(&stream).await?))
}

/// Which streams the overview lists.
#[derive(Deserialize)]
pub(super) struct Selection {
    pattern: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

/// One failing stream does not hide the rest.
pub(super) async fn overview(State(bus): State<Bus>, Params(selection): Params<Selection>) -> ApiResult {
    let pattern = selection.pattern.as_deref().map(str::parse::<StreamPattern>).transpose()?;
    let after = selection.after.as_deref().map(str::parse::<StreamName>).transpose()?;
    let limit = selection.limit.unwrap_or(MAX_LISTED);
    if !(1..=MAX_LISTED).contains(&limit) {
        return Err(ApiError::invalid(format_args!("limit must be from 1 to {MAX_LISTED}")));
    }

    let mut names = bus.live_streams().await?;
    names.retain(|name| {
        Some(name) > after.as_ref() && pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
    });
    let queue_names = bus.queues().await?;
    let unlisted = names.len().saturating_sub(limit) + queue_names.len().saturating_sub(MAX_LISTED);
    let next_after = names.get(limit).and(names.get(limit - 1)).cloned();
    let streams = stream::iter(names).take(limit).map(|name| {
        let stream = bus.open(name);
        async move {
            let failed = |error: echomq::Error| json!({"name": stream.name(), "error": error.to_string()});
            summary(&stream).await.unwrap_or_else(failed)
        }
    });
    let queues = stream::iter(queue_names).take(MAX_LISTED).map(|name| {
        let queue = bus.queue(&name);
        async move { queue?.info().await }
    });
    let streams: Vec<_> = streams.buffered(REQUESTS_AT_ONCE).collect().await;
    let queues: Vec<_> = queues.buffered(REQUESTS_AT_ONCE).try_collect().await?;
    Ok(Json(json!({
        "server": bus.connector().url(),
        "archive": bus.archive_url(),
        "streams": streams,
        "queues": queues,
        "unlisted": unlisted,
        "next_after": next_after,
        "patterns": sum_up_patterns(&bus.census().await),
    })))
}

fn sum_up_patterns(census: &Census) -> Vec<Value> {
    let sum_up = |pattern: &StreamPattern| {
        let streams: Vec<_> =
            census.streams.iter().filter(|stream| stream.pattern.as_ref() == Some(pattern)).collect();
        let sum =
            |figure: fn(&StreamSummary) -> u64| streams.iter().map(|stream| figure(stream)).sum::<u64>();
        let groups =
            streams.iter().flat_map(|stream| stream.group_details.iter().map(move |group| (stream, group)));
        let worst_lag = groups.max_by_key(|(_, group)| group.lag.unwrap_or(u64::MAX));
        let waiting = streams
            .iter()
            .filter(|stream| stream.policy.as_ref().is_some_and(|policy| !policy.get_discard()));
        let longest_waiting =
            waiting.filter_map(|stream| Some((stream.unarchived_since?, &stream.name))).min();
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

async fn summary(stream: &Stream) -> Result<Value> {
    let info = stream.info().await?;
    let now_ms = Timestamp::now().as_millisecond();
    let ms = |id: Option<echomq::EventId>| id.map(|id| id.entry().ms());
    Ok(json!(Summary {
        rate: rate(stream, now_ms.unsigned_abs()).await?,
        now_ms,
        first_ms: ms(info.first),
        top_ms: ms(info.top),
        seam_ms: ms(info.last_archived),
        oldest_unarchived_ms: ms(info.oldest_unarchived),
        info,
    }))
}

/// Returns how many events a second the stream has had of late.
async fn rate(stream: &Stream, now_ms: u64) -> Result<f64> {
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
