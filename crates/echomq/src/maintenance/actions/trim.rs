//! Frees the server's memory. The server's own script decides how far, so no caller can trim too much.

use crate::model::error::Result;
use crate::model::metric_label::counter_label;
use crate::storage::live::{LiveState, LiveStream};

/// Trims by the stream's policy, and returns how many entries went.
pub(crate) async fn trim(live: &LiveStream, seen: &LiveState) -> Result<u64> {
    let trimmed = live.trim(seen).await?;
    metrics::counter!("emq_trimmed_events_total", "stream" => counter_label(&live.keys.name, seen.policy.as_ref()))
        .increment(trimmed);
    if seen.policy.as_ref().is_some_and(|policy| policy.get_key_field().is_some()) {
        live.evict_cold_key_heads().await?;
    }
    Ok(trimmed)
}
