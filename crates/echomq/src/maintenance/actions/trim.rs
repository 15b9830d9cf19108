//! Frees the server's memory. The server's own script decides how far, so no caller can trim too much.

use crate::model::error::Result;
use crate::model::metric_label::counter_label;
use crate::storage::live::{LiveState, LiveStream, read_patterns};

/// Trims by the stream's policy, and returns how many entries went.
pub(crate) async fn trim(live: &LiveStream, seen: &LiveState) -> Result<u64> {
    if would_discard_for_outdated_pattern(live, seen).await? {
        return Ok(0);
    }
    let trimmed = live.trim(seen).await?;
    metrics::counter!("emq_trimmed_events_total", "stream" => counter_label(&live.keys.name, seen.policy.as_ref()))
        .increment(trimmed);
    if seen.policy.as_ref().is_some_and(|policy| policy.get_key_field().is_some()) {
        live.evict_cold_key_heads().await?;
    }
    Ok(trimmed)
}

/// The patterns lie in another cluster slot, so the script cannot check them. It discards nothing after the top
/// that was `seen` before this read, so an event that comes after a pattern's change is safe from the old policy.
async fn would_discard_for_outdated_pattern(live: &LiveStream, seen: &LiveState) -> Result<bool> {
    let recorded = seen.policy.as_ref();
    if !recorded.is_some_and(|policy| policy.get_discard() && policy.pattern().is_some()) {
        return Ok(false);
    }
    let in_force = read_patterns(&live.connector).await?.policy_in_force(&live.keys.name, recorded);
    Ok(in_force.as_ref() != recorded)
}
