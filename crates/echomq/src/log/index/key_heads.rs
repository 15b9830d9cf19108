//! Looks a key up in the key heads.

use std::sync::Arc;

use bytes::Bytes;

use super::catch_up::catch_up_key_heads;
use super::cold_keys::last_archived_id_of_key;
use crate::log::read::KeyPlan;
use crate::model::error::{ErrorKind, Result};
use crate::model::id::{EntryId, IdRange};
use crate::model::policy::Policy;
use crate::storage::archive::Filter;
use crate::storage::live::{KeyHead, no_key_field};
use crate::storage::sync::{StorageView, StreamStorage, observe_after, policy_in_force};

/// Up to this many events that the heads have not reached are cheaper to search than to take in.
const FEW_EVENTS: u64 = 64;

pub(crate) struct LastOfKey {
    pub(crate) key_field: String,
    /// The id of the key's last event, even if that event is no longer kept.
    pub(crate) id: Option<EntryId>,
}

pub(crate) async fn last_id_of_key(storage: &Arc<StreamStorage>, key: &[u8]) -> Result<LastOfKey> {
    let view = observe_after(storage, EntryId::MAX).await?;
    let key_field = key_field(storage, &view).await?;
    // A stream that a pattern covers need not exist yet, and looking a key up must not make it.
    if !view.live_state.exists && !view.has_history() && view.policy().is_none() {
        return Ok(LastOfKey { key_field, id: None });
    }
    let head = storage.live.key_head(&key_field, key).await?;
    let is_current = view.live_state.meta_is_current && head.indexed_through >= view.top();
    let head = if is_current { Some(head) } else { caught_up_head(storage, &key_field, key).await? };
    let id = match head {
        Some(head) if head.cold_through.is_some() => {
            last_archived_id_of_key(storage, &key_field, key).await?
        }
        head => head.and_then(|head| head.ids.last().copied()),
    };
    Ok(LastOfKey { key_field, id })
}

async fn key_field(storage: &StreamStorage, view: &StorageView) -> Result<String> {
    if let Some(recorded) = view.policy().and_then(Policy::get_key_field) {
        return Ok(recorded.to_owned());
    }
    let policy = policy_in_force(storage, view).await?;
    policy.as_ref().and_then(Policy::get_key_field).map(str::to_owned).ok_or_else(no_key_field)
}

pub(crate) async fn plan_key_read(
    storage: &Arc<StreamStorage>,
    view: &StorageView,
    key: &Bytes,
) -> Result<KeyPlan> {
    let key_field = &*key_field(storage, view).await?;
    let search = Filter::Key { field: key_field.into(), key: key.clone() };
    if storage.live.connector.is_offline() || !view.live_state.meta_is_current {
        return Ok(KeyPlan { search, listed_range: IdRange::default(), listed_ids: Arc::new([]) });
    }

    let mut head = storage.live.key_head(key_field, key).await?;
    if is_worth_catching_up(storage, view, &head).await? {
        head = caught_up_head(storage, key_field, key).await?.unwrap_or(head);
    }

    let mut listed_range = IdRange::new(head.cold_through.unwrap_or_default(), head.indexed_through);
    if let Some(oldest_listed) = head.ids.first().filter(|_| head.has_older_ids) {
        listed_range.after = oldest_listed.before();
    }
    // Until a failover has been repaired, the heads may have passed over events that only the archive has.
    let published_through = view.live_state.last_archived_id();
    if view.manifest.last_archived_id() > published_through {
        listed_range.through = listed_range.through.min(published_through);
    }
    Ok(KeyPlan { search, listed_range, listed_ids: head.ids.into() })
}

async fn is_worth_catching_up(storage: &StreamStorage, view: &StorageView, head: &KeyHead) -> Result<bool> {
    if head.indexed_through < view.live_state.removed_through() {
        return Ok(true);
    }
    let unindexed = storage.live.count(IdRange::new(head.indexed_through, head.top), FEW_EVENTS).await?;
    Ok(unindexed > FEW_EVENTS)
}

/// Returns `None` for a read-only user, who must search whatever the heads have not reached.
async fn caught_up_head(
    storage: &Arc<StreamStorage>,
    key_field: &str,
    key: &[u8],
) -> Result<Option<KeyHead>> {
    match catch_up_key_heads(storage).await {
        Ok(()) => storage.live.key_head(key_field, key).await.map(Some),
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        Err(error) => Err(error),
    }
}
