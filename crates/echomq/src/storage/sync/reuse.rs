//! Begins a new history for a pattern's key that has been made again with earlier ids.
//!
//! The old history is closed, and our state for it is dropped, before the new key claims an epoch. The commit of
//! that claim puts the old history behind the new one. Each call takes one of those steps.

use super::claim::claim_epoch;
use super::compare::compare;
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::storage::archive::Change;
use crate::storage::live::ClaimKind;

pub(super) async fn take_step_to_new_history(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    let StorageView { live_state, manifest, .. } = view;
    let policy = manifest.policy.as_ref();
    if is_rolled_back_within_history(storage, view).await? {
        claim_epoch(storage, view, ClaimKind::Attach, policy).await?;
    } else if live_state.meta_is_current {
        claim_epoch(storage, view, ClaimKind::Reuse, policy).await?;
    } else if !manifest.is_closed {
        storage.volume_for(live_state)?.commit(manifest, vec![Change::Close]).await?;
    } else if live_state.meta_epoch.is_some() {
        storage.live.pinned_to(live_state.connection).drop_state(live_state).await?;
    } else {
        claim_epoch(storage, view, ClaimKind::Reuse, policy).await?;
    }
    Ok(())
}

/// After a rollback, the key may be the very one that was archived, as it was before we gave it its last epoch.
async fn is_rolled_back_within_history(storage: &StreamStorage, view: &StorageView) -> Result<bool> {
    let has_earlier_epoch = view.live_state.meta_is_current;
    if view.has_outlived_its_key() && !has_earlier_epoch {
        return Ok(false);
    }
    let live = storage.live.pinned_to(view.live_state.connection);
    let differences = compare(&live, storage.volume_for(&view.live_state)?, view, EntryId::MIN).await?;
    let nothing_clashes = has_earlier_epoch && differences.stray_count == 0;
    Ok(nothing_clashes || differences.matched_count > differences.stray_count)
}
