//! Sets or removes a stream's policy, whether that is its own or comes from a pattern.

use super::claim::claim_epoch;
use super::reconcile::{reconcile, reconcile_unless_gone};
use super::status::SyncStatus;
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::{Result, error};
use crate::model::history::Epoch;
use crate::model::policy::Policy;
use crate::model::retry::Retry;
use crate::storage::archive::Change;
use crate::storage::live::{ClaimKind, read_patterns};

/// Sets the policy, or removes it if `policy` is `None`.
pub(crate) async fn set_policy(storage: &StreamStorage, policy: Option<&Policy>) -> Result<()> {
    if let Some(policy) = policy {
        policy.check()?;
    }
    let mut retry = Retry::for_race();
    loop {
        let view =
            if policy.is_some() { reconcile(storage).await? } else { reconcile_unless_gone(storage).await? };
        if policy.is_none()
            && let Some(pattern) = policy_in_force(storage, &view).await?.as_ref().and_then(Policy::pattern)
        {
            return Err(error!(
                Invalid,
                "it has no policy of its own, and takes one from the pattern {pattern}; `emq policy rm --pattern` \
                 removes that, and `emq archive detach` takes this one stream out of it"
            ));
        }
        let policy = policy.map(|policy| policy.keeping_unknown_options(view.policy()));
        if write_policy(storage, &view, policy.as_ref()).await? {
            // One tier has the policy now, and this passes it on to the other.
            reconcile_unless_gone(storage).await?;
            return Ok(());
        }
        retry.after_lost_race().await?;
    }
}

/// Returns the stream's own policy, or else that of the pattern which covers it now. It writes nothing.
pub(crate) async fn policy_in_force(storage: &StreamStorage, view: &StorageView) -> Result<Option<Policy>> {
    let recorded = view.policy();
    let has_own_policy = recorded.is_some_and(|policy| policy.pattern().is_none());
    if has_own_policy || view.status == SyncStatus::Detached {
        return Ok(recorded.cloned());
    }
    Ok(read_patterns(&storage.live.connector).await?.policy_in_force(storage.name(), recorded))
}

/// What [`apply_patterns`] does about a stream that is not there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AbsentStream {
    Make,
    Leave,
}

/// Reconciles the stream, and records for it the policy that the patterns now give it.
pub(crate) async fn apply_patterns(storage: &StreamStorage, absent: AbsentStream) -> Result<StorageView> {
    let mut retry = Retry::for_race();
    loop {
        let view = match absent {
            AbsentStream::Make => reconcile(storage).await?,
            AbsentStream::Leave => reconcile_unless_gone(storage).await?,
        };
        let is_there = view.live_state.exists || view.has_history();
        let policy = policy_in_force(storage, &view).await?;
        if policy.as_ref() == view.policy() || (!is_there && absent == AbsentStream::Leave) {
            return Ok(view);
        }
        check_store_of_pattern(storage).await?;
        if write_policy(storage, &view, policy.as_ref()).await? {
            retry.again_at_once()?;
        } else {
            retry.after_lost_race().await?;
        }
    }
}

/// Nobody must archive production onto a laptop, only because that client was the first to meet a new key.
async fn check_store_of_pattern(storage: &StreamStorage) -> Result<()> {
    let patterns = read_patterns(&storage.live.connector).await?;
    let Some(needed_store) = patterns.cover_of(storage.name()).and_then(|cover| cover.store_url) else {
        return Ok(());
    };
    if storage.volume.as_ref().is_some_and(|volume| volume.store.url == needed_store) {
        return Ok(());
    }
    Err(error!(
        HistoryMissing,
        "its pattern's streams are archived in {needed_store}; use --archive {needed_store}"
    ))
}

/// Returns false if a rival changed the stream first.
async fn write_policy(storage: &StreamStorage, view: &StorageView, policy: Option<&Policy>) -> Result<bool> {
    match view.status {
        SyncStatus::Detached if policy.is_some() => Err(error!(
            Conflict,
            "its history was detached; first `emq archive attach` must continue that history, or start a new one"
        )),
        SyncStatus::NotArchived | SyncStatus::Detached => write_to_server(storage, view, policy).await,
        _ => write_to_volume(storage, view, policy).await,
    }
}

/// Changes the policy of a stream with no history. Returns false if a rival changed the stream first.
async fn write_to_server(
    storage: &StreamStorage,
    view: &StorageView,
    policy: Option<&Policy>,
) -> Result<bool> {
    let live_state = &view.live_state;
    let live = storage.live.pinned_to(live_state.connection);
    let Some(policy) = policy else {
        return live.remove_policy().await;
    };
    if !policy.get_discard() {
        return claim_epoch(storage, view, ClaimKind::Adopt, Some(policy)).await;
    }

    // A stream that only discards needs no volume. Its epoch ties the policy to this very key.
    let epoch = match &live_state.epoch {
        Some(epoch) if live_state.meta_is_current => epoch.clone(),
        _ => Epoch::random()?,
    };
    live.claim_epoch(live_state, &epoch, Some(policy), None).await
}

/// Changes the policy of a stream with a history. Returns false if a rival committed first.
async fn write_to_volume(
    storage: &StreamStorage,
    view: &StorageView,
    policy: Option<&Policy>,
) -> Result<bool> {
    let volume = storage.volume_for(&view.live_state)?;
    if view.manifest.policy.as_ref() == policy {
        return Ok(true);
    }
    let committed = volume.commit(&view.manifest, vec![Change::Policy(policy.cloned())]).await?;
    Ok(committed.is_some())
}
