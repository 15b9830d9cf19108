//! Finishes with a stream whose key has gone. Its history stays readable, and the key is not made again.
//!
//! At format 2 a commit records this, and only then is our state dropped from the server. In the other order,
//! a crash between the two would look like a wipe. At format 1 the state stays, as the only record there is.
//! So does that of a stream with a policy of its own.

use std::sync::Arc;
use std::time::Duration;

use super::{clean_up, erase, expire, table};
use crate::model::error::Result;
use crate::model::metric_label::counter_label;
use crate::storage::archive::{Change, Manifest};
use crate::storage::sync::{StorageView, StreamStorage, save_hidden_of_gone_key};

/// Nothing will come back for these files later. A reader that still wants one plans its read again.
const NO_GRACE: Duration = Duration::ZERO;

/// Returns whether there is anything to do now for a stream that has gone.
pub(crate) fn is_due(view: &StorageView) -> bool {
    let StorageView { live_state, manifest, .. } = view;
    let can_drop_state = is_finished(manifest) && live_state.meta_epoch.is_some();
    must_commit(manifest)
        || can_drop_state
        || manifest.erasures.is_unfinished()
        || table::is_due(view)
        || expire::last_expired_id(manifest, live_state).is_some()
        || !clean_up::files_past_grace(manifest, NO_GRACE).is_empty()
}

/// Returns whether the volume will never need any more work. Until then, our state is how archivers find it.
pub(crate) fn is_finished(manifest: &Manifest) -> bool {
    let expires = manifest.policy.as_ref().is_some_and(|policy| policy.get_archive_for().is_some());
    let has_files_to_delete = !manifest.retired.is_empty() || (expires && !manifest.segments.is_empty());
    // If such a stream's key returns, nothing about the key itself would show that it is to be archived.
    let has_own_policy = manifest.policy.is_some() && !manifest.is_under_pattern();
    manifest.is_closed && !has_files_to_delete && !has_own_policy
}

fn must_commit(manifest: &Manifest) -> bool {
    manifest.needs.format() > 1 && !manifest.is_closed
}

/// A step that loses its commit is left for the next sweep.
pub(crate) async fn close(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    if !is_due(view) {
        return Ok(());
    }
    let live_state = &view.live_state;
    let volume = storage.volume_for(live_state)?;
    let mut manifest = Arc::clone(&view.manifest);
    if manifest.erasures.is_unfinished() {
        erase::finish(storage).await?;
        manifest = volume.refresh().await?;
    }
    if must_commit(&manifest) {
        let Some(closed) = volume.commit(&manifest, vec![Change::Close]).await? else {
            return Ok(());
        };
        let label = counter_label(storage.name(), closed.policy.as_ref());
        metrics::counter!("emq_closed_streams_total", "stream" => label).increment(1);
        manifest = closed;
    }

    let manifest = expire::expire(volume, manifest, live_state).await?;
    let (manifest, _) = table::update_segments(volume, manifest, usize::MAX).await?;
    if !table::publish(volume, &manifest).await? {
        return Ok(());
    }
    let manifest = clean_up::delete_retired_files(volume, manifest, NO_GRACE).await?;
    table::note_published(storage, view, &manifest).await?;
    if !is_finished(&manifest) {
        return Ok(());
    }
    if live_state.has_unsaved_hidden {
        save_hidden_of_gone_key(storage, view).await?;
    }
    if manifest.is_under_pattern() {
        volume.list_as_closed().await?;
    }
    storage.live.pinned_to(live_state.connection).drop_state(live_state).await
}
