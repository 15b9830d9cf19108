//! Leaves a plain stream, with nothing of ours on the server. Its history stays in the store.
//!
//! The volume records this first. In the other order, a crash between the two would look like a lost marker.

use super::reconcile::reconcile_unless_gone;
use super::status::SyncStatus;
use super::stream_storage::StreamStorage;
use crate::model::error::Result;
use crate::model::retry::Retry;
use crate::storage::archive::Change;

pub(crate) async fn detach(storage: &StreamStorage) -> Result<()> {
    let mut retry = Retry::for_race();
    loop {
        // Reconciling deletes the keys of a history that is detached. A stream with no history has no commit
        // to make, so its keys are deleted here.
        let view = reconcile_unless_gone(storage).await?;
        if matches!(view.status, SyncStatus::NotArchived | SyncStatus::Detached) {
            if storage.live.detach(&view.live_state).await? {
                return Ok(());
            }
        } else {
            storage.volume_for(&view.live_state)?.commit(&view.manifest, vec![Change::Detach]).await?;
        }
        retry.again_at_once()?;
    }
}
