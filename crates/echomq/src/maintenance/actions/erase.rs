//! Takes the events that the volume lists as erased out of every place where we have put them.
//!
//! It goes by their ids alone, so anyone can finish an erasure that was killed. Readers have left those events out
//! ever since the ids were committed, and each of these steps is safe to repeat:
//!
//! 1. **Clear the server,** and free the memory that still holds their bytes.
//! 2. **Rewrite** each segment that has any of them.
//! 3. **Publish the table** without the old files, and then **delete** those, the snapshots and what is cached.
//! 4. **Commit** that the erasure is finished.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{FutureExt, TryStreamExt};

use super::rewrite::rewrite;
use super::table;
use crate::maintenance::archive_to_top::archive_only;
use crate::model::error::{Result, error};
use crate::model::event::Event;
use crate::model::id::EntryId;
use crate::model::retry::Retry;
use crate::model::tasks::blocking;
use crate::storage::CrashPoint;
use crate::storage::archive::{Change, Filter, Manifest, Scan, Segment, UnlistedKind, Volume};
use crate::storage::sync::{
    StorageView, StreamStorage, clear_erased, erase_saved_state, reconcile_unless_gone,
};

/// Finishes the erasures that are unfinished, if any are. Returns how many segments it has rewritten.
pub(crate) async fn finish(storage: &StreamStorage) -> Result<u64> {
    let mut rewritten = 0;
    let mut retry = Retry::for_race();
    loop {
        let view = reconcile_unless_gone(storage).await?;
        if !view.manifest.erasures.is_unfinished() {
            return Ok(rewritten);
        }
        match take_steps(storage, &view, &mut rewritten).boxed().await {
            Err(error) if storage.own_volume()?.is_plan_outdated(&view.manifest, &error) => {}
            taken => taken?,
        }
        retry.again_at_once()?;
    }
}

/// It stops short if a rival begins another erasure meanwhile, and the caller then starts again.
async fn take_steps(storage: &StreamStorage, view: &StorageView, rewritten: &mut u64) -> Result<()> {
    let volume = storage.volume_for(&view.live_state)?;
    let is_same_erasure = |latest: &Manifest| {
        latest.history == view.manifest.history
            && latest.erasures.unfinished == view.manifest.erasures.unfinished
    };
    // Reconciling has cleared a stream that still has its key.
    if view.is_gone() {
        clear_erased(storage, view).await?;
    }
    free_memory(storage).await?;
    CrashPoint::ErasedFromServer.reach();

    // A rival may replace a segment too, but only with one that lacks these events.
    let mut manifest = volume.refresh().await?;
    for segment in &Arc::clone(&manifest).segments {
        let mut retry = Retry::for_race();
        while is_same_erasure(&manifest)
            && manifest.lists(&segment.file)
            && has_erased(volume, &manifest, segment).await?
        {
            retry.again_at_once()?;
            manifest = rewrite(volume, &manifest, std::slice::from_ref(segment)).await?;
            *rewritten += u64::from(!manifest.lists(&segment.file));
            CrashPoint::SegmentRewritten.reach();
        }
    }
    if !is_same_erasure(&manifest) {
        return Ok(());
    }

    withdraw_table(volume, &manifest).await?;
    delete_replaced_files(volume).await?;
    erase_saved_state(storage, view).await?;
    volume.delete_half_written_files().await?;
    volume.forget_cached(&manifest).await?;
    CrashPoint::ErasedFilesDeleted.reach();

    let mut retry = Retry::for_race();
    while is_same_erasure(&manifest) {
        retry.again_at_once()?;
        manifest = match volume.commit(&manifest, vec![Change::ErasureFinished]).await? {
            Some(finished) => return join_lists(volume, &finished).await,
            None => volume.refresh().await?,
        };
    }
    Ok(())
}

/// The node that has held an erased entry may hold unarchived ones too, and those must be archived before it can go.
pub(crate) async fn free_memory(storage: &StreamStorage) -> Result<()> {
    let mut retry = Retry::for_duration(storage.live.connector.timeout());
    loop {
        let view = reconcile_unless_gone(storage).await?;
        if view.is_gone() || view.live_state.freed_through >= view.manifest.erasures.mark.through {
            return Ok(());
        }
        archive_only(storage).await?;
        storage.live.trim(&storage.live.read_state().await?).await?;
        if storage.live.read_state_without_groups().await?.freed_through < view.manifest.erasures.mark.through
        {
            let held = error!(
                Unavailable,
                "erased events are still in the server's memory, beside others that could not be archived; check that \
                 its policy archives, and run the erasure again"
            );
            retry.after_failure(held).await?;
        }
    }
}

/// Only the row groups that the erased ids lie in are read.
async fn has_erased(volume: &Arc<Volume>, manifest: &Manifest, segment: &Segment) -> Result<bool> {
    for list in manifest.erasures.unfinished_in(segment.range()) {
        let filter = Filter::Ids(volume.erased_ids(list).await?);
        let scan = Scan { filter, fields: Some(Arc::default()), ..Scan::of(segment.range()) };
        let mut row_groups = volume.scan_files(manifest, scan);
        while let Some(events) = row_groups.try_next().await? {
            if !events.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Leaves no version of the table that lists a file which is about to be deleted.
pub(crate) async fn withdraw_table(volume: &Volume, manifest: &Manifest) -> Result<()> {
    if !table::publish(volume, manifest).await? {
        volume.delete_table().await?;
    } else if manifest.keeps_table() {
        volume.delete_old_table_versions().await?;
    }
    Ok(())
}

/// They get no grace. A reader that still wants one plans its read again.
async fn delete_replaced_files(volume: &Volume) -> Result<()> {
    let (manifest, files) = volume.unlisted_files().await?;
    for unlisted in files {
        if !matches!(unlisted.kind, UnlistedKind::Replaced | UnlistedKind::Uncommitted) {
            continue;
        }
        let Some(content) = volume.read_unlisted(&unlisted.file).await? else {
            continue;
        };
        let ids = blocking(move || {
            let mut ids: Vec<EntryId> = Vec::new();
            let ids_only = Scan { fields: Some(Arc::default()), ..Scan::everything() };
            content.visit(&ids_only, |events| {
                ids.extend(events.iter().map(Event::entry));
                Ok(())
            })?;
            Result::<_>::Ok(ids)
        });
        let ids = ids.await?.map_err(|error| error.at(volume.url_of(&unlisted.file)))?;
        if !volume.erased_among(&manifest, ids).await?.is_empty() {
            volume.store.delete(&volume.object(&unlisted.file)).await?;
        }
    }
    Ok(())
}

/// If this loses its commit, the next erasure joins them.
async fn join_lists(volume: &Volume, manifest: &Manifest) -> Result<()> {
    let Some(lists) = manifest.erasures.worth_joining() else {
        return Ok(());
    };
    let mut ids = BTreeSet::new();
    for list in lists {
        ids.extend(volume.erased_ids(list).await?.iter());
    }
    let joined = volume.upload_erased_ids(&Vec::from_iter(ids)).await?;
    volume.commit(manifest, vec![Change::JoinErased { lists: lists.len(), joined }]).await.map(drop)
}
