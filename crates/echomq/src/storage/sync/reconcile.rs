//! Brings the server and the volume back in sync after a crash, a failover or a wipe.
//!
//! Each round observes both tiers and takes the one step that their status calls for. Every step is safe
//! to repeat, so any number of clients may reconcile at once, and any of them may be killed.

use std::time::Duration;

use futures::FutureExt;

use super::claim::{claim_epoch, commit_claim};
use super::erasure::{clear_erased, has_erased_events};
use super::forgotten_positions::restore_forgotten_positions;
use super::marker::restore_marker;
use super::observe::observe_for_reconciling;
use super::publish::publish;
use super::repair::repair;
use super::reuse::take_step_to_new_history;
use super::status::SyncStatus;
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::Result;
use crate::model::history::Epoch;
use crate::model::retry::Retry;
use crate::storage::live::{ClaimKind, LiveState};

/// About how long an archiver takes from its commit to publishing it.
const TIME_TO_PUBLISH: Duration = Duration::from_millis(20);

/// Returns a view in which the tiers are in sync, or in which there is no volume to be in sync with.
///
/// This is for a caller that is about to use the key, so one that has gone is made again.
pub(crate) async fn reconcile(storage: &StreamStorage) -> Result<StorageView> {
    reconcile_with(storage, GoneKey::MakeAgain).await
}

/// Like [`reconcile`], but a key that has gone stays gone, and the view then says so.
pub(crate) async fn reconcile_unless_gone(storage: &StreamStorage) -> Result<StorageView> {
    reconcile_with(storage, GoneKey::Leave).await
}

#[derive(Clone, Copy, PartialEq)]
enum GoneKey {
    MakeAgain,
    Leave,
}

async fn reconcile_with(storage: &StreamStorage, gone_key: GoneKey) -> Result<StorageView> {
    let mut retry = Retry::for_race();
    loop {
        // Both futures are boxed, since every caller's would otherwise nest past what the compiler allows.
        let view = reconcile_commits(storage, gone_key).boxed().await?;
        if view.status != SyncStatus::InSync
            || storage.live.connector.is_offline()
            || !has_erased_events(&view)
        {
            return Ok(view);
        }
        match clear_erased(storage, &view).boxed().await {
            Err(error) if storage.own_volume()?.is_plan_outdated(&view.manifest, &error) => {}
            cleared => cleared?,
        }
        retry.again_at_once()?;
    }
}

async fn reconcile_commits(storage: &StreamStorage, gone_key: GoneKey) -> Result<StorageView> {
    let mut retry = Retry::for_race();
    let mut waited_for_rival = false;
    loop {
        let view = observe_for_reconciling(storage).await?;
        let live_state = &view.live_state;
        // Whoever appends, consumes or sweeps reconciles first, so this keeps them all from what they would mishandle.
        live_state.needs.check_writable()?;
        view.manifest.needs.check_writable()?;

        let has_unpublished_events = live_state.last_archived != view.manifest.last_archived;
        match view.status {
            // The pattern gives its policy to a new key afresh.
            SyncStatus::NotArchived if live_state.is_under_pattern() && !live_state.meta_is_current => {
                storage.live.pinned_to(live_state.connection).drop_state(live_state).await?;
            }
            SyncStatus::NotArchived if policy_outlived_key(live_state) => {
                let live = storage.live.pinned_to(live_state.connection);
                live.claim_epoch(live_state, &Epoch::random()?, live_state.policy.as_ref(), None).await?;
            }
            SyncStatus::Wiped if gone_key == GoneKey::Leave && view.is_gone() => return Ok(view),
            SyncStatus::Reused => take_step_to_new_history(storage, &view).await?,
            SyncStatus::Wiped => {
                // Under a pattern it is no news that a key has come back.
                if !view.manifest.is_under_pattern() || !view.has_outlived_its_key() {
                    tracing::warn!(stream = %storage.name(), "the server has lost the stream or its marker group; restoring it from its volume");
                }
                claim_epoch(storage, &view, ClaimKind::Restore, view.manifest.policy.as_ref()).await?;
            }
            SyncStatus::MarkerMissing => restore_marker(storage, live_state, &view.manifest).await?,
            SyncStatus::Detaching => {
                storage.live.detach(live_state).await?;
            }
            SyncStatus::EpochClaimed => commit_claim(storage, &view).await?,
            SyncStatus::Unpublished if has_unpublished_events && !waited_for_rival => {
                // Most often the committer is alive and about to publish, which spares us the comparison.
                waited_for_rival = true;
                tokio::time::sleep(TIME_TO_PUBLISH).await;
            }
            SyncStatus::Unpublished => {
                if let Some(view) = repair_and_publish(storage, &view).await? {
                    // The server may have forgotten that commit in a rollback, and groups along with it.
                    let may_have_gone_back = has_unpublished_events && live_state.claim.is_none();
                    return if may_have_gone_back { with_positions(storage, view).await } else { Ok(view) };
                }
                retry.after_lost_race().await?;
                continue;
            }
            _ => return Ok(view),
        }
        retry.again_at_once()?;
    }
}

/// Like [`reconcile`], for a step that would take a missing group or cursor to be new, or to have been removed.
///
/// A rollback that took no archived event shows only in the store, so this always costs a request.
pub(crate) async fn reconcile_with_positions(storage: &StreamStorage) -> Result<StorageView> {
    with_positions(storage, reconcile(storage).await?).await
}

async fn with_positions(storage: &StreamStorage, view: StorageView) -> Result<StorageView> {
    if restore_forgotten_positions(storage, &view).await?.is_none() {
        return Ok(view);
    }
    let live_state = storage.live.pinned_to(view.live_state.connection).read_state().await?;
    // A newer commit would not fit the manifest, so only the groups are taken from the new state.
    let live_state = LiveState {
        groups: live_state.groups,
        saved_positions: live_state.saved_positions,
        ..view.live_state
    };
    Ok(StorageView { live_state, ..view })
}

/// This is for an operator's step on a group, which must work while the store is down or in conflict.
pub(crate) async fn reconcile_if_possible(storage: &StreamStorage) {
    if let Err(error) = reconcile_with_positions(storage).await {
        tracing::warn!(stream = %storage.name(), %error, "going on without reconciling");
    }
}

/// Returns whether the key of a stream that discards was deleted and made again.
/// A policy is declared for the name, so the new key gets it too.
fn policy_outlived_key(live_state: &LiveState) -> bool {
    live_state.exists && live_state.policy.is_some() && !live_state.meta_is_current
}

/// Returns `None` if a rival got in the way, and the caller must observe again.
async fn repair_and_publish(storage: &StreamStorage, view: &StorageView) -> Result<Option<StorageView>> {
    let Some(manifest) = repair(storage, view).await? else {
        return Ok(None);
    };
    if !publish(storage, &view.live_state, &manifest).await? {
        return Ok(None);
    }
    let live_state = storage.live.pinned_to(view.live_state.connection).read_state().await?;
    // The server may have been wiped right after it took the publication.
    if live_state.epoch != manifest.epoch {
        return Ok(None);
    }
    Ok(Some(StorageView { live_state, manifest, status: SyncStatus::InSync }))
}
