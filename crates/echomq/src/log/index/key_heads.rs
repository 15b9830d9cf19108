//! Looks a key up in the key heads.

use std::sync::Arc;

use bytes::Bytes;

use super::catch_up::{advance_key_heads, catch_up_key_heads};
use super::cold_keys::last_archived_id_of_key;
use crate::log::read::{KeyPlan, PlannedRead};
use crate::model::error::{ErrorKind, Result};
use crate::model::id::{EntryId, IdRange};
use crate::model::policy::Policy;
use crate::model::retry::Retry;
use crate::storage::live::{KeyHead, no_key_field};
use crate::storage::sync::{StorageView, StreamStorage, observe_after, policy_in_force};

/// Up to this many events that the heads have not reached are cheaper to search than to take in.
const FEW_EVENTS: u64 = 64;

/// All that it takes to read one key's events, as they are now.
pub(crate) struct KeyLookup {
    pub(crate) key_field: String,
    /// The id of the key's last event, even if that event is no longer kept.
    pub(crate) last_id: Option<EntryId>,
    /// Every event that was appended before the lookup began lies at or before this id.
    pub(crate) through: EntryId,
    pub(crate) read: Arc<PlannedRead>,
}

/// It asks nothing of the store unless the key is cold, or the stream needs reconciling.
pub(crate) async fn look_up_key(storage: &Arc<StreamStorage>, key: &[u8]) -> Result<KeyLookup> {
    let mut view = observe_after(storage, EntryId::MAX).await?;
    let key_field = key_field(storage, &view).await?;
    let key = Bytes::copy_from_slice(key);
    let top = view.top();
    // A stream that a pattern covers need not exist yet, and looking a key up must not make it.
    if !view.live_state.exists && !view.has_history() && view.policy().is_none() {
        let read = Arc::new(PlannedRead { plan: KeyPlan::searching_all(&key_field, key), view });
        return Ok(KeyLookup { key_field, last_id: None, through: top, read });
    }

    let mut head = head_with_view(storage, &mut view, &key_field, &key).await?;
    let is_in_sync = view.live_state.meta_is_current && !has_unpublished_events(&view);
    if !view.live_state.meta_is_current || head.indexed_through < top {
        let caught_up =
            if is_in_sync { advance_key_heads(storage).await } else { catch_up_key_heads(storage).await };
        if is_allowed(caught_up)? {
            view = observe_after(storage, EntryId::MAX).await?;
            head = head_with_view(storage, &mut view, &key_field, &key).await?;
        }
    }

    if head.cold_through.is_some() {
        let last_id = last_archived_id_of_key(storage, &key_field, &key).await?;
        head.ids.extend(last_id);
        head.unlisted = vec![IdRange::new(EntryId::MIN, last_id.unwrap_or_default())];
    }
    Ok(KeyLookup {
        last_id: head.ids.last().copied(),
        through: head.indexed_through.max(top).max(head.ids.last().copied().unwrap_or_default()),
        read: Arc::new(PlannedRead { plan: plan_from_head(&view, &key_field, key, head), view }),
        key_field,
    })
}

/// Reads the head over the view's connection, so that both are of one server. It renews the view if that has gone.
async fn head_with_view(
    storage: &StreamStorage,
    view: &mut StorageView,
    key_field: &str,
    key: &[u8],
) -> Result<KeyHead> {
    let mut retry = Retry::for_race();
    loop {
        match storage.live.pinned_to(view.live_state.connection).key_head(key_field, key).await {
            Err(error) if error.is_transient() => retry.after_failure(error).await?,
            head => return head,
        }
        *view = observe_after(storage, EntryId::MAX).await?;
    }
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
    if storage.live.connector.is_offline() || !view.live_state.meta_is_current {
        return Ok(KeyPlan::searching_all(key_field, key.clone()));
    }
    let mut head = storage.live.key_head(key_field, key).await?;
    if is_worth_catching_up(storage, view, &head).await? && is_allowed(catch_up_key_heads(storage).await)? {
        head = storage.live.key_head(key_field, key).await?;
    }
    Ok(plan_from_head(view, key_field, key.clone(), head))
}

fn has_unpublished_events(view: &StorageView) -> bool {
    view.manifest.last_archived_id() > view.live_state.last_archived_id()
}

fn plan_from_head(view: &StorageView, key_field: &str, key: Bytes, mut head: KeyHead) -> KeyPlan {
    // Until a failover has been repaired, the heads may have passed over events that only the archive has.
    if has_unpublished_events(view) {
        head.indexed_through = head.indexed_through.min(view.live_state.last_archived_id());
    }
    KeyPlan::from_head(key_field, key, head)
}

async fn is_worth_catching_up(storage: &StreamStorage, view: &StorageView, head: &KeyHead) -> Result<bool> {
    if head.indexed_through < view.live_state.removed_through() {
        return Ok(true);
    }
    let unindexed = storage.live.count(IdRange::new(head.indexed_through, head.top), FEW_EVENTS).await?;
    Ok(unindexed > FEW_EVENTS)
}

/// Returns false for a read-only user, who must search whatever the heads have not reached.
fn is_allowed(catching_up: Result<()>) -> Result<bool> {
    match catching_up {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::Denied => Ok(false),
        Err(error) => Err(error),
    }
}
