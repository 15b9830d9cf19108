//! How many events a stream has in each slice of a period, and which tier holds them.

use echomq::{Bus, EntryId, Stream, Window};
use serde::Serialize;
use serde_json::json;

use super::error::{ApiError, ApiResult};
use super::events::read_past_gaps;
use super::params::Params;
use super::state::Console;

const DEFAULT_BUCKETS: u64 = 60;
const MAX_BUCKETS: u64 = 240;
/// Counting needs only ids.
pub(super) const NO_FIELDS: [&str; 0] = [];

#[derive(Clone, Default, Serialize)]
struct Bucket {
    /// These are in the archive alone.
    archived: u64,
    live: u64,
}

pub(super) async fn histogram(console: Console, params: Params) -> ApiResult {
    let _turn = console.turn_to_read().await;
    let stream = params.stream(&console.bus).await?;
    let (from_ms, to_ms): (u64, u64) = (params.required("from_ms")?, params.required("to_ms")?);
    let key = params.text("key")?;
    let bucket_count = params.optional("buckets")?.unwrap_or(DEFAULT_BUCKETS);
    if from_ms >= to_ms || !(1..=MAX_BUCKETS).contains(&bucket_count) {
        return Err(ApiError::invalid(format_args!(
            "from_ms must be below to_ms, and buckets from 1 to {MAX_BUCKETS}"
        )));
    }
    let width_ms = (to_ms - from_ms).div_ceil(bucket_count);
    let mut buckets = vec![Bucket::default(); (to_ms - from_ms).div_ceil(width_ms) as usize];
    let period = Window::from(EntryId::new(from_ms, 0)..EntryId::new(to_ms, 0));
    let oldest_live = oldest_live_id(&console.bus, &stream).await?;

    // The archive can count a range from its indexes, but not for one key.
    let mut still_to_count = period;
    if key.is_none() {
        for (start_ms, bucket) in (from_ms..to_ms).step_by(width_ms as usize).zip(&mut buckets) {
            let start = EntryId::new(start_ms, 0);
            let end = EntryId::new(start_ms.saturating_add(width_ms), 0).min(oldest_live);
            if start < end {
                bucket.archived =
                    read_past_gaps(&stream, period.since(start).before(end), None, &[]).total().await?;
            }
        }
        still_to_count = period.since(oldest_live);
    }

    // The rest is read once for all the buckets.
    let mut events = read_past_gaps(&stream, still_to_count, key, &[]).needing(NO_FIELDS);
    while let Some(batch) = events.next_batch().await? {
        for id in batch.iter().map(|event| event.id().entry()) {
            let bucket = &mut buckets[((id.ms() - from_ms) / width_ms) as usize];
            if id >= oldest_live {
                bucket.live += 1;
            } else {
                bucket.archived += 1;
            }
        }
    }
    Ok(json!({"from_ms": from_ms, "to_ms": to_ms, "width_ms": width_ms, "buckets": buckets}))
}

/// Returns the greatest id if no event is live.
async fn oldest_live_id(bus: &Bus, stream: &Stream) -> echomq::Result<EntryId> {
    let oldest = bus.connector().xrange(stream.name().key(), EntryId::MIN..=EntryId::MAX, 1).await?;
    Ok(oldest.first().map_or(EntryId::MAX, |event| event.id().entry()))
}
