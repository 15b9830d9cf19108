//! A sweep: archive everything up to the top, trim by the policy, save the positions, and tidy the volume.

use std::sync::Arc;

use super::actions::close::close;
use super::actions::settle_deletes::{has_deletes_to_settle, settle_deletes};
use super::actions::trim::trim;
use super::archive_to_top::archive_to_top;
use super::outcome::Sweep;
use super::volume_maintenance::VolumeMaintenance;
use crate::model::error::Result;
use crate::model::policy::Policy;
use crate::storage::sync::{
    AbsentStream, StreamStorage, apply_patterns, count_unarchived, observe, policy_in_force,
    reconcile_unless_gone, save_positions_if_moved,
};

/// Sweeps a stream for a caller who is waiting.
#[tracing::instrument(level = "debug", skip_all, fields(stream = %storage.name()))]
pub(crate) async fn sweep(storage: &Arc<StreamStorage>) -> Result<Sweep> {
    apply_patterns(storage, AbsentStream::Leave).await?;
    let mut done = archive_and_trim(storage).await?;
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
    done.rewritten_bytes = VolumeMaintenance::ON_DEMAND.run(storage).await?;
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

async fn try_archive_and_trim(storage: &StreamStorage, done: &mut Sweep) -> Result<()> {
    let view = archive_to_top(storage, done).await?;
    if view.policy().is_some() {
        done.trimmed += trim(&storage.live, &view.live_state).await?;
    }
    Ok(())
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
    let rewritten_bytes = view.manifest.outdated_segments(Some(policy)).map(|segment| segment.bytes).sum();
    Ok(Sweep { archived, trimmed, rewritten_bytes, ..Sweep::default() })
}
