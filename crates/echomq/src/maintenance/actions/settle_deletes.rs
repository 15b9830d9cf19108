//! Takes out of the server what the gateway's clients have deleted, once the archive has it.
//!
//! Until then a deleted entry is only hidden, and a deleted key stays as a stream that looks empty.

use std::sync::Arc;

use crate::log::spans_of;
use crate::model::error::Result;
use crate::model::id::IdRange;
use crate::storage::live::{LiveState, MAX_HIDDEN_PER_CALL};
use crate::storage::sync::{StreamStorage, save_positions};

/// The state must list the groups.
pub(crate) fn has_deletes_to_settle(live_state: &LiveState) -> bool {
    has_archived_deleted_entries(live_state) || can_delete_key(live_state)
}

fn has_archived_deleted_entries(live_state: &LiveState) -> bool {
    live_state.claim.is_none()
        && live_state.oldest_deleted.is_some_and(|id| id <= live_state.last_archived_id())
}

/// `delete_cleared_key.lua` decides this again, in the step that deletes the key.
fn can_delete_key(live_state: &LiveState) -> bool {
    let is_unused = live_state.groups.is_empty()
        && live_state
            .cleared
            .is_some_and(|mark| (mark.id, mark.entries) == (live_state.top, live_state.entries_added));
    let is_archiving = live_state.policy.as_ref().is_some_and(|policy| !policy.get_discard());
    let has_unarchived = live_state.entries_added > live_state.accounted_entries;
    is_unused && live_state.claim.is_none() && !(is_archiving && has_unarchived)
}

pub(crate) async fn settle_deletes(storage: &Arc<StreamStorage>) -> Result<()> {
    let live_state = storage.live.read_state().await?;
    let live = storage.live.pinned_to(live_state.connection);
    let mut may_have_more = has_archived_deleted_entries(&live_state);
    while may_have_more {
        let ids = live.deleted_ids(live_state.last_archived_id()).await?;
        let found = spans_of(storage, &ids).await?;
        // An event that the log has lost has no span, and it must leave the list all the same.
        let span_of = |id| {
            found
                .binary_search_by_key(&id, |span| span.through)
                .map_or(IdRange::only(id), |place| found[place])
        };
        let spans: Vec<_> = ids.iter().copied().map(span_of).collect();
        let is_same_key = live.hide_archived(live_state.epoch.as_ref(), &spans).await?.is_some();
        may_have_more = is_same_key && ids.len() == MAX_HIDDEN_PER_CALL;
    }

    if can_delete_key(&live_state) {
        // Without this, a wipe would bring back the deleted events and groups.
        save_positions(storage).await?;
        live.delete_cleared_key().await?;
    }
    Ok(())
}
