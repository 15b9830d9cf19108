//! The operator's steps that must see everything archived first.

use std::sync::Arc;

use super::actions::erase;
use super::actions::settle_deletes::settle_deletes;
use super::archive_to_top::archive_only;
use crate::groups;
use crate::model::error::{Result, error};
use crate::model::id::Gap;
use crate::storage::live::AcceptedGapsNote;
use crate::storage::sync::{self, StreamStorage, reconcile_unless_gone};

/// Accepts the stream's gaps, and returns them.
pub(crate) async fn accept_gaps(storage: &StreamStorage) -> Result<Vec<Gap>> {
    // A gap that `info` shows may not have been recorded yet.
    archive_only(storage).await?;
    let view = reconcile_unless_gone(storage).await?;
    let volume = storage.volume_for(&view.live_state)?;
    if !view.manifest.gaps.is_empty() {
        volume.accept_gaps(&view.manifest).await?;
        let gaps = view.manifest.totals().gaps;
        storage.live.note_accepted_gaps(&AcceptedGapsNote { gaps, accepted: gaps.count }).await?;
    }
    Ok(view.manifest.gaps.clone())
}

pub(crate) async fn detach(storage: &Arc<StreamStorage>) -> Result<()> {
    archive_only(storage).await?;
    // Nothing would finish it once the stream is detached.
    erase::finish(storage).await?;
    settle_deletes(storage).await?;

    // Only our keys know what a group has yet to get from the archive, so deleting them would break law 5.
    let view = reconcile_unless_gone(storage).await?;
    if let Some(waiting) = groups::waiting_in_archive(storage, &view).await?.first() {
        return Err(error!(
            Conflict,
            "the group {} has yet to finish {} events that only the archive has; run its members, or give those \
             events up with `emq group seek`",
            waiting.group,
            waiting.owed + waiting.trimmed_pending
        ));
    }
    sync::detach(storage).await
}
