//! Removes a stream: it ends the history in the volume, and then deletes the keys on the server.
//!
//! In the other order, a crash between the two would look like a wipe, and the stream would come back.

use super::stream_storage::StreamStorage;
use crate::model::error::Result;
use crate::model::retry::Retry;
use crate::storage::archive::{Change, Manifest};
use crate::storage::live::LiveState;

/// Removes the stream, and leaves its segments in the store. Returns false if there was nothing to remove.
pub(crate) async fn remove_stream(storage: &StreamStorage) -> Result<bool> {
    let mut retry = Retry::for_race();
    loop {
        let live_state = storage.live.read_state().await?;
        if let Some(history) = remove_once(storage, &live_state).await? {
            return Ok(history == History::Ended || is_on_server(&live_state));
        }
        retry.again_at_once()?;
    }
}

/// Like [`remove_stream`], and also deletes the files of this history and of every earlier one.
pub(crate) async fn purge_stream(storage: &StreamStorage) -> Result<bool> {
    let mut retry = Retry::for_race();
    loop {
        let live_state = storage.live.read_state().await?;
        let volume = storage.volume_for(&live_state)?;
        // The files are listed while the history still runs, so that none of a later history is among them.
        let mut files = volume.data_objects().await?;

        if let Some(history) = remove_once(storage, &live_state).await? {
            if history == History::OfAnotherServer {
                files.clear();
            } else {
                volume.delete_half_written_files().await?;
                volume.forget_cached(&Manifest::default()).await?;
            }
            for file in &files {
                volume.store.delete(file).await?;
            }
            return Ok(history == History::Ended || is_on_server(&live_state) || !files.is_empty());
        }
        retry.again_at_once()?;
    }
}

/// What a removal found in the volume.
#[derive(Clone, Copy, PartialEq)]
enum History {
    None,
    Ended,
    /// Another server archives a stream of this name in the same store. Its history is not ours to end.
    OfAnotherServer,
}

fn is_on_server(live_state: &LiveState) -> bool {
    live_state.exists || live_state.policy.is_some() || live_state.store_url.is_some()
}

/// Returns `None` if a rival changed either tier first.
async fn remove_once(storage: &StreamStorage, live_state: &LiveState) -> Result<Option<History>> {
    let Some(history) = end_history(storage, live_state).await? else {
        return Ok(None);
    };
    let removed = storage.live.remove(live_state).await?;
    Ok(removed.then_some(history))
}

/// Returns `None` if a rival committed first.
async fn end_history(storage: &StreamStorage, live_state: &LiveState) -> Result<Option<History>> {
    if storage.volume.is_none() && live_state.store_url.is_none() {
        return Ok(Some(History::None));
    }
    let volume = storage.volume_for(live_state)?;
    let manifest = volume.refresh().await?;
    if manifest.epoch.is_none() {
        return Ok(Some(History::None));
    }
    let is_ours = live_state.epoch == manifest.epoch
        || live_state.meta_epoch == manifest.epoch
        || manifest.is_closed
        || manifest.server_address == storage.server_address;
    if !is_ours {
        return Ok(Some(History::OfAnotherServer));
    }
    let ended = volume.commit(&manifest, vec![Change::End]).await?;
    if ended.is_some() && manifest.keeps_table() {
        volume.delete_table().await?;
    }
    Ok(ended.map(|_| History::Ended))
}
