//! Waits for the events that only a tail reader has.

use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::{Result, error};
use crate::model::retry::Retry;

/// Returns once the server knows of a later commit than the view has, or no tail reader is at work.
///
/// Until then, unarchived events that have left the server may be safe in that reader's memory.
pub(crate) async fn wait_for_tail_reader(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    if !view.live_state.has_tail_reader {
        return Ok(());
    }
    let mut retry = Retry::for_duration(storage.live.connector.timeout());
    loop {
        let live_state = storage.live.read_state_without_groups().await?;
        if !live_state.has_tail_reader || live_state.published_commit > view.manifest.commit {
            return Ok(());
        }
        let waiting = error!(
            Unavailable,
            "an archiver holds its newest events, and has yet to get them into the store"
        );
        retry.after_failure(waiting).await?;
    }
}
