//! A sweep: archive everything up to the top, trim by the policy, save the positions, and tidy the volume.

use std::sync::Arc;

use super::actions::archive::{Archived, archive, has_unarchived};
use super::actions::close::close;
use super::actions::settle_deletes::{has_deletes_to_settle, settle_deletes};
use super::actions::trim::trim;
use super::outcome::Sweep;
use super::volume_maintenance::VolumeMaintenance;
use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::model::policy::Policy;
use crate::model::retry::Retry;
use crate::storage::sync::{
    AbsentStream, StorageView, StreamStorage, apply_patterns, count_unarchived, observe, policy_in_force,
    reconcile_unless_gone, save_positions_if_moved, wait_for_tail_reader,
};

/// Sweeps a stream for a caller who is waiting.
#[tracing::instrument(level = "debug", skip_all, fields(stream = %storage.name()))]
pub(crate) async fn sweep(storage: &Arc<StreamStorage>) -> Result<Sweep> {
    apply_patterns(storage, AbsentStream::Leave).await?;
    let done = archive_and_trim(storage).await?;
    let mut view = reconcile_unless_gone(storage).await?;
    if has_deletes_to_settle(&view.live_state) {
        settle_deletes(storage).await?;
        view = reconcile_unless_gone(storage).await?;
    }
    if view.is_gone() {
        close(storage, &view).await?;
        return Ok(done);
    }
    save_positions_if_moved(storage, &view).await?;
    VolumeMaintenance::ON_DEMAND.run(storage).await?;
    Ok(done)
}

/// Archives at least what the stream holds now, starting again whenever a rival commits first. Then it trims.
pub(super) async fn archive_and_trim(storage: &StreamStorage) -> Result<Sweep> {
    let mut done = Sweep::default();
    let was_cautious = storage.live.page_caution.is_on();
    match try_archive_and_trim(storage, &mut done).await {
        // The server may have closed the connection because a page was too large, and pages are now measured.
        Err(_) if !was_cautious && storage.live.page_caution.is_on() => {
            try_archive_and_trim(storage, &mut done).await?
        }
        result => result?,
    }
    Ok(done)
}

/// Archives everything up to the top as of now, and trims nothing more than a long backlog does as it goes.
pub(crate) async fn archive_only(storage: &StreamStorage) -> Result<()> {
    archive_to_top(storage, &mut Sweep::default()).await.map(drop)
}

async fn try_archive_and_trim(storage: &StreamStorage, done: &mut Sweep) -> Result<()> {
    let view = archive_to_top(storage, done).await?;
    if view.policy().is_some() {
        done.trimmed += trim(&storage.live, &view.live_state).await?;
    }
    Ok(())
}

/// Returns the view that the last try began with.
async fn archive_to_top(storage: &StreamStorage, done: &mut Sweep) -> Result<StorageView> {
    let mut retry = Retry::for_race();
    let mut view = reconcile_unless_gone(storage).await?;
    let top_at_start = view.live_state.top;

    loop {
        let archives = view.policy().is_some_and(|policy| !policy.get_discard());
        if !archives || view.is_gone() {
            return Ok(view);
        }
        // Going first would record as a gap what the tail reader holds, and would cost it that very slice.
        if view.live_state.has_tail_reader && has_unarchived(&view.live_state, &view.manifest) {
            wait_for_tail_reader(storage, &view).await?;
        } else if archive(storage, &view, done).await? == Archived::Everything {
            return Ok(view);
        }

        // A long backlog takes many commits, so only races in which nobody got further count against the limit.
        if has_archived_past(storage, view.manifest.last_archived_id()) {
            retry.reset();
        }
        retry.after_lost_race().await?;

        view = reconcile_unless_gone(storage).await?;
        let rival_has_done_the_work = view.manifest.last_archived_id() >= top_at_start;
        if rival_has_done_the_work {
            return Ok(view);
        }
    }
}

fn has_archived_past(storage: &StreamStorage, id: EntryId) -> bool {
    let latest = storage.volume.as_ref().and_then(|volume| volume.cached_manifest());
    latest.is_some_and(|manifest| manifest.last_archived_id() > id)
}

/// Returns what a sweep would do now under `policy`, or else under the stream's own. It writes nothing.
pub(crate) async fn preview_sweep(storage: &StreamStorage, policy: Option<&Policy>) -> Result<Sweep> {
    let view = observe(storage).await?;
    let in_force = if policy.is_none() { policy_in_force(storage, &view).await? } else { None };
    let Some(policy) = policy.or(in_force.as_ref()) else {
        return Ok(Sweep::default());
    };
    policy.check()?;

    let trimmed = storage.live.preview_trim(policy, &view.live_state).await?;
    if policy.get_discard() {
        return Ok(Sweep { trimmed, ..Sweep::default() });
    }
    // The sweep itself would fail without the right store, so its preview does too.
    storage.volume_for(&view.live_state)?;
    let archived = count_unarchived(storage, &view).await?;
    Ok(Sweep { archived, trimmed, ..Sweep::default() })
}
