//! Publishes a manifest to the server, which may then trim the events that it holds.

use super::stream_storage::StreamStorage;
use crate::model::error::Result;
use crate::storage::CrashPoint;
use crate::storage::archive::Manifest;
use crate::storage::live::{LiveState, Publication};

/// Publishes `manifest` over the connection on which `seen` was read, and over no other.
///
/// The caller must have read the manifest's new events over that connection, or have compared them with
/// the entries there. Another server could hold other entries under the same ids, and would trim them unseen.
///
/// Returns false if the stream is no longer as it was `seen`.
pub(crate) async fn publish(storage: &StreamStorage, seen: &LiveState, manifest: &Manifest) -> Result<bool> {
    publish_moved(storage, seen, manifest, None).await
}

/// Like [`publish`], and lets this client's store take over from the one that it is a copy of.
pub(super) async fn publish_moved(
    storage: &StreamStorage,
    seen: &LiveState,
    manifest: &Manifest,
    moved_from: Option<&str>,
) -> Result<bool> {
    let (Some(epoch), Some(volume)) = (&manifest.epoch, &storage.volume) else {
        return Ok(false);
    };
    let publication = Publication {
        epoch,
        commit: manifest.commit,
        needs: &manifest.needs,
        store_url: &volume.store.url,
        moved_from,
        policy: manifest.policy.as_ref(),
        last_archived: manifest.last_archived,
        origin: manifest.origin(),
        accounted_entries: manifest.explained_removals(),
        last_gap_end: manifest.last_gap_end(),
        absent_through: manifest.absent_through,
        last_repair: manifest.last_repair,
        totals: manifest.totals(),
        erasure: manifest.erasures.mark,
    };
    let published = storage.live.pinned_to(seen.connection).publish(seen, &publication).await?;
    CrashPoint::CommitPublished.reach();
    Ok(published)
}
