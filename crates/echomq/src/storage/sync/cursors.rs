//! Finds cursors on the server, or in the store if a wipe or a rollback has taken them from the server.
//!
//! A read never writes, so it cannot restore them itself.

use std::collections::BTreeMap;

use super::forgotten_positions::load_forgotten;
use super::observe::observe_after;
use super::status::SyncStatus;
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::{Result, error};
use crate::model::id::EntryId;
use crate::model::keys::unescape;
use crate::model::positions::Positions;
use crate::storage::live::Cursor;

pub(crate) async fn load_cursor(storage: &StreamStorage, name: &str) -> Result<Option<Cursor>> {
    if let Some(cursor) = storage.live.load_cursor(name).await? {
        return Ok(Some(cursor));
    }
    let saved = cursors_awaiting_restore(storage).await?.remove(name);
    // Another client may have restored the stream since the first look.
    let on_server = storage.live.load_cursor(name).await?;
    Ok(on_server.or(saved.map(|id| Cursor { id, mark: None, was_read: false })))
}

/// A new history uses the old one's ids again, so a cursor of the old one would skip its events.
/// The step that begins it drops the cursors, and that may not have come before this one was loaded.
pub(crate) async fn check_cursor_is_of_history(
    storage: &StreamStorage,
    name: &str,
    view: &StorageView,
) -> Result<()> {
    let may_have_been_dropped = view.manifest.earlier_histories > 0 && view.live_state.meta_is_current;
    if view.status == SyncStatus::Reused
        || (may_have_been_dropped && load_cursor(storage, name).await?.is_none())
    {
        return Err(error!(
            Unavailable,
            "its key has been made again with earlier ids, and the cursor {name} starts anew once a sweep has begun \
             the new history; run `emq sweep`, or let `emq serve` do so"
        ));
    }
    Ok(())
}

/// Returns the last id that each cursor has read, by its name.
pub(crate) async fn list_cursors(storage: &StreamStorage) -> Result<BTreeMap<String, EntryId>> {
    let mut cursors = cursors_awaiting_restore(storage).await?;
    cursors.extend(storage.live.cursors().await?);
    Ok(cursors)
}

async fn cursors_awaiting_restore(storage: &StreamStorage) -> Result<BTreeMap<String, EntryId>> {
    let view = observe_after(storage, EntryId::MAX).await?;
    let saved = match view.status {
        SyncStatus::Wiped => storage.volume_for(&view.live_state)?.load_positions(&view.manifest).await?,
        _ if view.has_history() && !storage.live.connector.is_offline() => forgotten(storage, &view).await?,
        _ => Positions::default(),
    };
    Ok(saved
        .cursors
        .into_iter()
        .map(|(name, id)| (String::from_utf8_lossy(&unescape(&name)).into_owned(), id))
        .collect())
}

/// A new cursor on the live tier must not wait for the store, so an outage here is only logged.
async fn forgotten(storage: &StreamStorage, view: &StorageView) -> Result<Positions> {
    let load = async {
        let listed = storage.volume_for(&view.live_state)?.list_positions(&view.manifest).await?;
        load_forgotten(storage, view, &listed).await
    };
    match load.await {
        Err(error) if error.is_transient() => {
            tracing::warn!(stream = %storage.name(), %error, "going on without looking for cursors in the store");
            Ok(Positions::default())
        }
        loaded => Ok(loaded?.unwrap_or_default()),
    }
}
