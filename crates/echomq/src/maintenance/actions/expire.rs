//! Drops the segments that are older than the policy's `archive_for`.
//!
//! This only commits the change. Their files are retired, and `clean_up` deletes them later.

use std::sync::Arc;
use std::time::Duration;

use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::storage::archive::{Change, Manifest, Segment, Volume};
use crate::storage::live::LiveState;

/// Returns the new manifest, or the same one if nothing is due or a rival committed first.
pub(crate) async fn expire(
    volume: &Volume,
    manifest: Arc<Manifest>,
    live_state: &LiveState,
) -> Result<Arc<Manifest>> {
    let Some(through) = last_expired_id(&manifest, live_state) else {
        return Ok(manifest);
    };
    let committed = volume.commit(&manifest, vec![Change::Expire { through }]).await?;
    Ok(committed.unwrap_or(manifest))
}

/// Returns the last id of the segments that may go, if any may.
pub(crate) fn last_expired_id(manifest: &Manifest, live_state: &LiveState) -> Option<EntryId> {
    let kept_for = manifest.policy.as_ref()?.get_archive_for()?;
    let kept_for_ms = u64::try_from(kept_for.as_millis()).ok()?;
    let oldest_kept_ms = live_state.now_ms.checked_sub(kept_for_ms)?;

    // Reads take the archived range from the archive alone, so expiring a live entry would hide it from them.
    let has_left_memory =
        |segment: &Segment| live_state.length == 0 || segment.last.entry() <= live_state.removed_through();
    let may_go = |segment: &&Segment| segment.newest_ms() < oldest_kept_ms && has_left_memory(segment);
    // Whatever lies before a segment that is too old is older still.
    manifest.segments.iter().rfind(may_go).map(|segment| segment.last.entry())
}

/// Returns how long it is until the next segment is too old, if one ever will be.
pub(crate) fn time_to_next_expiry(manifest: &Manifest, now_ms: u64) -> Option<Duration> {
    let kept_for = manifest.policy.as_ref()?.get_archive_for()?;
    let too_old_at = |segment: &Segment| {
        Duration::from_millis(segment.newest_ms().saturating_add(1)).saturating_add(kept_for)
    };
    let waits = manifest
        .segments
        .iter()
        .map(|segment| too_old_at(segment).saturating_sub(Duration::from_millis(now_ms)));
    waits.filter(|wait| !wait.is_zero()).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::policy::Policy;

    #[test]
    fn a_segment_expires_once_all_of_it_is_too_old_and_has_left_memory() {
        let manifest = Manifest {
            policy: Some(Policy::archive().archive_for(Duration::from_millis(1000))),
            segments: vec![Segment::example(1..=100, 10), Segment::example(101..=200, 10)],
            ..Manifest::default()
        };
        let expired_ms = |now_ms, first_live_ms| {
            let live_state = LiveState {
                now_ms,
                length: 1,
                first_id: Some(EntryId::new(first_live_ms, 0)),
                ..LiveState::default()
            };
            last_expired_id(&manifest, &live_state).map(EntryId::ms)
        };
        assert_eq!(expired_ms(1100, 201), None);
        assert_eq!(expired_ms(1101, 201), Some(100));
        assert_eq!(expired_ms(9000, 201), Some(200));
        assert_eq!(expired_ms(9000, 200), Some(100));
    }
}
