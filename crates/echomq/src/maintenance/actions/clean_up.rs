//! Deletes the files that are no longer part of a volume.
//!
//! A retired file was merged or has expired. An orphan was uploaded for a commit that was made without it.

use std::sync::Arc;
use std::time::Duration;

use crate::model::error::Result;
use crate::storage::CrashPoint;
use crate::storage::archive::{Change, Manifest, Volume, files_to_bundle, now_ms};

/// Returns the files that were retired at least `grace` ago.
pub(crate) fn files_past_grace(manifest: &Manifest, grace: Duration) -> Vec<String> {
    let past_grace =
        manifest.retired.iter().filter(|(_, retired_ms)| grace_left(*retired_ms, grace).is_zero());
    past_grace.map(|(file, _)| file.clone()).collect()
}

/// Returns how long it is until the first retired file may be deleted, if there is one.
pub(crate) fn time_to_next_deletion(manifest: &Manifest, grace: Duration) -> Option<Duration> {
    let earliest_ms = manifest.retired.iter().map(|(_, retired_ms)| *retired_ms).min()?;
    Some(grace_left(earliest_ms, grace))
}

fn grace_left(retired_ms: u64, grace: Duration) -> Duration {
    Duration::from_millis(retired_ms).saturating_add(grace).saturating_sub(Duration::from_millis(now_ms()))
}

/// Keeps the manifest's list of retired files short. It returns a manifest as the next function does.
pub(crate) async fn bundle_retired_files(volume: &Volume, manifest: Arc<Manifest>) -> Result<Arc<Manifest>> {
    let files = files_to_bundle(&manifest);
    if files.is_empty() {
        return Ok(manifest);
    }
    let committed = volume.commit(&manifest, vec![volume.bundle(files).await?]).await?;
    Ok(committed.unwrap_or(manifest))
}

/// Returns the new manifest, or the same one if nothing is due or a rival committed first.
pub(crate) async fn delete_retired_files(
    volume: &Volume,
    manifest: Arc<Manifest>,
    grace: Duration,
) -> Result<Arc<Manifest>> {
    let files = files_past_grace(&manifest, grace);
    if files.is_empty() {
        return Ok(manifest);
    }

    // The files go before the commit that forgets them, since deleting one twice does no harm.
    volume.delete_retired(&manifest, &files).await?;
    CrashPoint::RetiredFilesDeleted.reach();
    let committed = volume.commit(&manifest, vec![Change::Deleted(files)]).await?;
    Ok(committed.unwrap_or(manifest))
}

pub(crate) async fn delete_orphans(volume: &Volume, manifest: &Manifest) -> Result<()> {
    // A rival may have ended the history meanwhile. Its segments then stay, though no manifest lists them.
    if manifest.epoch.is_some() {
        volume.delete_orphans(manifest).await?;
    }
    Ok(())
}
