//! Opens one of the histories that a pattern's key has had.

use std::sync::Arc;

use super::observe::observe;
use super::stream_storage::StreamStorage;
use crate::model::error::{Result, error};
use crate::model::keys::StreamKeys;
use crate::storage::live::LiveStream;

/// Returns the storage of an earlier history, which can only be read. Returns `None` for the present one.
pub(crate) async fn earlier_history(storage: &StreamStorage, number: u64) -> Result<Option<StreamStorage>> {
    let view = observe(storage).await?;
    let present = view.manifest.earlier_histories + 1;
    if number == present {
        return Ok(None);
    }
    if !(1..present).contains(&number) {
        return Err(error!(
            NotFound,
            "it has no history {number}; the first is 1, and the present one is {present}"
        ));
    }

    let volume = storage.volume_for(&view.live_state)?;
    let latest = volume.refresh().await?;
    // The commit that puts this history behind the next may still be to come.
    let volume = if number > latest.earlier_histories {
        volume.frozen_at((*latest).clone())
    } else {
        volume.at_end_of_history(&latest, number).await?
    };
    let live =
        LiveStream::new(storage.live.connector.without_servers()?, StreamKeys::new(storage.name().clone()));
    Ok(Some(StreamStorage::new(live, Some(Arc::new(volume)))))
}
