//! Puts back a marker group that another client has destroyed, as scripts that clean up idle groups do.
//!
//! A key without its marker looks like one that was deleted and refilled. It is taken to be the same key
//! only if it still holds archived events, all of them byte for byte, and its counts have not fallen.

use std::sync::Arc;

use super::compare::compare;
use super::status::SyncStatus;
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::Result;
use crate::model::id::{Direction, EntryId, IdRange};
use crate::storage::archive::Manifest;
use crate::storage::live::LiveState;

/// Returns the id of an entry which shows that the key is the one that was archived, if there is one.
pub(super) async fn find_proof(
    storage: &StreamStorage,
    live_state: &LiveState,
    manifest: &Arc<Manifest>,
) -> Result<Option<EntryId>> {
    if live_state.entries_added < manifest.accounted_entries {
        return Ok(None);
    }
    let archived_range = IdRange::new(manifest.floor, manifest.last_archived_id());
    let live = storage.live.pinned_to(live_state.connection);
    let Some(entry) = live.first_in(archived_range, Direction::Reverse).await? else {
        return Ok(None);
    };
    let volume = storage.volume_for(live_state)?;
    if volume.last_through(manifest, entry.entry()).await?.as_ref() != Some(&entry) {
        return Ok(None);
    }
    // Two runs of one program may well end with the same event under the same id.
    let view = StorageView {
        live_state: live_state.clone(),
        manifest: Arc::clone(manifest),
        status: SyncStatus::MarkerMissing,
    };
    let differences = compare(&live, volume, &view, EntryId::MIN).await?;
    Ok(differences.new_strays.is_empty().then(|| entry.entry()))
}

/// It does nothing if the key has changed meanwhile, so the caller must observe the tiers again.
pub(super) async fn restore_marker(
    storage: &StreamStorage,
    live_state: &LiveState,
    manifest: &Arc<Manifest>,
) -> Result<()> {
    if let Some(compared) = find_proof(storage, live_state, manifest).await? {
        tracing::warn!(stream = %storage.name(), "its marker group was destroyed; putting it back");
        storage.live.pinned_to(live_state.connection).restore_marker(live_state, compared).await?;
    }
    Ok(())
}
