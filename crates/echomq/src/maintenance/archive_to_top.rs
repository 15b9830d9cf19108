//! Archives all that a stream holds now, however often rivals commit first.

use super::actions::archive::{Archived, archive, has_unarchived};
use super::outcome::Sweep;
use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::model::retry::Retry;
use crate::storage::sync::{StorageView, StreamStorage, reconcile_unless_gone, wait_for_tail_reader};

/// Archives everything up to the top as of now, and trims nothing more than a long backlog does as it goes.
pub(crate) async fn archive_only(storage: &StreamStorage) -> Result<()> {
    archive_to_top(storage, &mut Sweep::default()).await.map(drop)
}

/// Returns the view that the last try began with.
pub(super) async fn archive_to_top(storage: &StreamStorage, done: &mut Sweep) -> Result<StorageView> {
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
