//! Rewrites the segments that lack some of the policy's columns, and keeps the Iceberg table up to date.

use std::sync::Arc;

use super::rewrite::rewrite;
use crate::model::error::Result;
use crate::model::format::COLUMNS;
use crate::model::retry::Retry;
use crate::storage::archive::{Manifest, Segment, Volume};
use crate::storage::sync::{StorageView, StreamStorage};

pub(crate) fn next_outdated_segment(manifest: &Manifest) -> Option<&Segment> {
    manifest.outdated_segments(manifest.policy.as_ref()).next()
}

/// Rewrites up to `most` segments. Returns the latest manifest, and the size of the files that it has replaced.
pub(crate) async fn update_segments(
    volume: &Arc<Volume>,
    mut manifest: Arc<Manifest>,
    most: usize,
) -> Result<(Arc<Manifest>, u64)> {
    let mut bytes = 0;
    let mut retry = Retry::for_race();
    for _ in 0..most {
        let Some(segment) = next_outdated_segment(&manifest).cloned() else {
            break;
        };
        manifest = match rewrite(volume, &manifest, std::slice::from_ref(&segment)).await {
            Err(error) if volume.is_plan_outdated(&manifest, &error) => volume.refresh().await?,
            rewritten => rewritten?,
        };
        if manifest.lists(&segment.file) {
            retry.after_lost_race().await?;
        } else {
            bytes += segment.bytes;
            retry.reset();
        }
    }
    Ok((manifest, bytes))
}

/// Decides from the server's note, so that an idle stream costs no request to the store.
pub(crate) fn is_due(view: &StorageView) -> bool {
    let wanted = view.manifest.keeps_table().then_some(view.manifest.commit);
    let is_noted = view.live_state.table_commit == wanted || view.live_state.meta_epoch.is_none();
    !is_noted || next_outdated_segment(&view.manifest).is_some()
}

/// Returns whether retired files may be deleted, which is so unless the table still lists some of them.
pub(crate) async fn publish(volume: &Volume, manifest: &Manifest) -> Result<bool> {
    if manifest.keeps_table() {
        return Ok(volume.publish_table(manifest).await? || !volume.has_table().await?);
    }
    // A table that is no longer kept would go stale, and would come to list files that are gone.
    if manifest.needs.read.contains(COLUMNS) {
        volume.delete_table().await?;
    }
    Ok(true)
}

/// The manifest must have the segments and the policy that were last published.
pub(crate) async fn note_published(
    storage: &StreamStorage,
    view: &StorageView,
    manifest: &Manifest,
) -> Result<()> {
    let commit = manifest.keeps_table().then_some(manifest.commit);
    if commit == view.live_state.table_commit {
        return Ok(());
    }
    storage.live.note_table(commit).await
}
