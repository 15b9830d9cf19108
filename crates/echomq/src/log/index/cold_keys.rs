//! Finds the last event of a key that has been evicted from the key heads. Only the archive knows it.

use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::model::retry::{Retry, too_busy};
use crate::storage::live::no_key_field;
use crate::storage::sync::{StorageView, StreamStorage, observe};

/// Gives each of these keys its head back if it is cold, so that a script can check it.
pub(crate) async fn restore_cold_keys(storage: &StreamStorage, keys: &[&[u8]]) -> Result<()> {
    for &key in keys {
        let view = observe(storage).await?;
        let key_field = view.manifest.key_field().ok_or_else(no_key_field)?;
        let epoch = view.live_state.epoch.as_ref().ok_or_else(too_busy)?;
        let live = storage.live.pinned_to(view.live_state.connection);
        if live.key_head(key_field, key).await?.cold_through.is_some() {
            // The script refuses this if keys beyond the view's archive have been evicted, and the caller tries again.
            let last_id = match search_view(storage, &view, key_field, key).await {
                Err(error) if storage.own_volume()?.is_plan_outdated(&view.manifest, &error) => continue,
                found => found?,
            };
            live.restore_key_head(key_field, epoch, view.manifest.last_archived_id(), key, last_id).await?;
        }
    }
    Ok(())
}

/// Returns the id of the key's last archived event.
pub(super) async fn last_archived_id_of_key(
    storage: &StreamStorage,
    key_field: &str,
    key: &[u8],
) -> Result<Option<EntryId>> {
    let mut retry = Retry::for_race();
    loop {
        let view = observe(storage).await?;
        match search_view(storage, &view, key_field, key).await {
            Err(error) if storage.own_volume()?.is_plan_outdated(&view.manifest, &error) => {
                retry.again_at_once()?
            }
            found => return found,
        }
    }
}

async fn search_view(
    storage: &StreamStorage,
    view: &StorageView,
    key_field: &str,
    key: &[u8],
) -> Result<Option<EntryId>> {
    storage.volume_for(&view.live_state)?.last_id_of_key(&view.manifest, key_field, key).await
}
