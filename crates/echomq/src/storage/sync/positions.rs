//! Saves where a stream's groups and cursors stand, so that a wipe repeats little work (law 5).
//!
//! They are saved only while the tiers are in sync. A wiped server has no groups, and saving that would
//! look as if they had been removed. `claim.rs` brings them back.

use super::forgotten_positions::restore_forgotten_positions;
use super::reconcile::reconcile_unless_gone;
use super::status::SyncStatus;
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::Result;
use crate::model::positions::Positions;
use crate::model::retry::{Retry, too_busy};
use crate::model::tasks::lock;
use crate::storage::archive::{PositionCopies, seal};
use crate::storage::live::MAX_SAVED_HIDDEN;

/// Saves the positions if they differ from the newest that were saved. Otherwise it asks nothing of the store.
///
/// Returns whether they are held back. They will then move when another stream is archived, which rings no doorbell here.
pub(crate) async fn save_positions_if_moved(storage: &StreamStorage, view: &StorageView) -> Result<bool> {
    let Some(positions) = read_positions(storage, view).await? else {
        return Ok(false);
    };
    let have_moved = match &view.live_state.saved_positions {
        // Saving is what clears this, so that the next delete rings the doorbell again.
        _ if view.live_state.has_unsaved_hidden => true,
        Some(saved) => saved.digest != digest_of(&positions)?,
        None => !positions.is_empty(),
    };
    if have_moved {
        save_positions(storage).await?;
    }
    Ok(positions.is_held_back)
}

/// Saves the positions as they are now, if the tiers are in sync.
pub(crate) async fn save_positions(storage: &StreamStorage) -> Result<()> {
    let mut retry = Retry::for_race();
    loop {
        let view = reconcile_unless_gone(storage).await?;
        // The listing must come first. Whoever saves after it then takes our number, or has read the server later.
        let (Some(listed), Some(epoch)) = (list_copies(storage, &view).await?, &view.manifest.epoch) else {
            return Ok(());
        };
        let live = storage.live.pinned_to(view.live_state.connection);
        let number = listed.next_number();
        live.note_saved_positions(epoch, number, None).await?;

        let Some(positions) = read_positions(storage, &view).await? else {
            return Ok(());
        };
        if storage.volume_for(&view.live_state)?.create_positions(&view.manifest, &listed, &positions).await?
        {
            *lock(&storage.last_saved_copies) = Some((view.live_state.connection, listed.with_next()));
            return live.note_saved_positions(epoch, number, Some(&digest_of(&positions)?)).await;
        }
        retry.after_lost_race().await?;
    }
}

/// Every saver tells the server its number first. So if the server's is still that of our own last save, on the
/// same connection, then the store has what we left there, and need not be listed.
async fn list_copies(storage: &StreamStorage, view: &StorageView) -> Result<Option<PositionCopies>> {
    let live_state = &view.live_state;
    let noted_number = live_state.saved_positions.as_ref().map(|note| note.number);
    let last_saved = lock(&storage.last_saved_copies).take();
    match last_saved {
        Some((connection, copies))
            if view.status == SyncStatus::InSync
                && connection == live_state.connection
                && noted_number == Some(copies.newest_number()) =>
        {
            Ok(Some(copies))
        }
        _ => restore_forgotten_positions(storage, view).await,
    }
}

/// Saves the positions right after an operator has changed one, so that a wipe does not undo the change.
///
/// The change itself has been made by then, so a failure here is only logged. The next sweep saves them.
pub(crate) async fn save_positions_after_change(storage: &StreamStorage) {
    let save_if_archived = async {
        if storage.live.read_state_without_groups().await?.store_url.is_none() {
            return Ok(());
        }
        save_positions(storage).await
    };
    if let Err(error) = save_if_archived.await {
        tracing::warn!(stream = %storage.name(), %error, "until the next sweep, a wipe would undo this change");
    }
}

/// Saves what is hidden in a stream whose key has gone, beside the positions that were saved last.
pub(crate) async fn save_hidden_of_gone_key(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    let StorageView { live_state, manifest, .. } = view;
    let volume = storage.volume_for(live_state)?;
    let live = storage.live.pinned_to(live_state.connection);
    let mut retry = Retry::for_race();
    loop {
        let listed = volume.list_positions(manifest).await?;
        let saved = volume.load_listed_positions(manifest, &listed).await?;
        let mut positions = saved.map(|saved| saved.positions).unwrap_or_default();
        positions.hidden.extend(live.newest_hidden(manifest.last_archived_id(), MAX_SAVED_HIDDEN).await?);
        for group in positions.groups.values_mut() {
            let erased =
                volume.erased_among(manifest, group.dead.iter().map(|letter| letter.id).collect()).await?;
            group.dead.retain(|letter| !erased.contains(&letter.id));
        }
        if volume
            .create_positions(manifest, &listed, &positions.clamped_to(manifest.last_archived_id()))
            .await?
        {
            return Ok(());
        }
        retry.after_lost_race().await?;
    }
}

/// Deletes folds' snapshots and the saved positions, whose error texts may quote erased events.
/// The server must have been cleared, since the positions are first saved from it again.
pub(crate) async fn erase_saved_state(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    let volume = storage.volume_for(&view.live_state)?;
    let listed = volume.list_positions(&view.manifest).await?;
    if listed.newest_number() > 0 {
        if view.is_gone() {
            save_hidden_of_gone_key(storage, view).await?;
        } else {
            save_positions(storage).await?;
        }
        // If the tiers have just left their sync, nothing was saved, and the old copies are all that there is.
        if volume.list_positions(&view.manifest).await?.newest_number() == listed.newest_number() {
            return Err(too_busy());
        }
    }
    volume.delete_saved_state(&view.manifest, &listed).await
}

/// Returns `None` unless the tiers are in sync.
async fn read_positions(storage: &StreamStorage, view: &StorageView) -> Result<Option<Positions>> {
    let (SyncStatus::InSync, Some(epoch)) = (view.status, &view.manifest.epoch) else {
        return Ok(None);
    };
    let positions = storage.live.pinned_to(view.live_state.connection).read_positions(epoch).await?;
    Ok(positions.map(|positions| positions.clamped_to(view.manifest.last_archived_id())))
}

fn digest_of(positions: &Positions) -> Result<String> {
    Ok(sha1_smol::Sha1::from(seal(positions)?).digest().to_string())
}
