//! Makes a commit that the server was never told of safe to publish.
//!
//! Whoever made that commit may have read its events from a server that has since lost them. So the
//! tiers are compared first, and whatever differs is committed: strays are set aside as a gap, and the
//! range that the server lacks is recorded, for groups to read from the archive.

use std::sync::Arc;

use super::compare::{Differences, compare};
use super::recount::{ServerCount, is_being_attached, may_be_counted_for_another_server};
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{EntryId, Gap, GapCause};
use crate::model::tasks::blocking;
use crate::storage::archive::{Change, Encoder, FieldsSeen, Manifest, Schema, Volume};

/// Returns the manifest to publish, or `None` if the caller must observe the tiers again.
pub(super) async fn repair(storage: &StreamStorage, view: &StorageView) -> Result<Option<Arc<Manifest>>> {
    let StorageView { live_state, manifest, .. } = view;
    let last_archived = manifest.last_archived_id();
    let published = if live_state.meta_is_current { live_state.last_archived_id() } else { EntryId::MIN };
    let epoch = match &manifest.epoch {
        Some(epoch) if published < last_archived || may_be_counted_for_another_server(view) => epoch,
        // The unpublished commits add no event and change no count, so there is nothing to compare.
        _ => return Ok(Some(Arc::clone(manifest))),
    };

    // This comes first, so that no new stray can land behind the comparison.
    let live = storage.live.pinned_to(live_state.connection);
    live.raise_top(epoch, last_archived).await?;

    let volume = storage.volume_for(live_state)?;
    let mut differences = match compare(&live, volume, view, published).await {
        Ok(differences) => differences,
        Err(error) if volume.is_plan_outdated(manifest, &error) => return Ok(None),
        Err(error) => return Err(error),
    };
    let tiers_match = differences.server_lacks_after.is_none() && differences.stray_count == 0;
    if tiers_match && !is_being_attached(view) && !may_be_counted_for_another_server(view) {
        return Ok(Some(Arc::clone(manifest)));
    }

    if let Some(after) = differences.server_lacks_after {
        tracing::warn!(
            stream = %storage.name(),
            "the server has gone back in time, and lacks archived events after {after}. The log keeps them, but \
             acks, once tokens and jobs from that time are lost, so work may be done again"
        );
    }
    let strays = std::mem::take(&mut differences.new_strays);
    let mut changes = set_aside(storage, volume, manifest, strays).await?;
    if differences.is_partial {
        // The next comparison passes over what this commit sets aside, and so gets further.
        volume.commit(manifest, changes).await?;
        return Ok(None);
    }

    let Some(count) = ServerCount::read(&live, last_archived).await? else {
        return Ok(None);
    };
    changes.extend(count.possible_loss(view).map(Change::Gap));
    let accounted_entries = count.accounted_entries(view, &differences);
    changes.extend(corrections(view, &differences, published, accounted_entries));
    if changes.is_empty() {
        return Ok(Some(Arc::clone(manifest)));
    }
    volume.commit(manifest, changes).await
}

/// Saves strays in the volume's `aside` folder, and returns the changes that report them as a gap.
async fn set_aside(
    storage: &StreamStorage,
    volume: &Volume,
    manifest: &Manifest,
    strays: Vec<Event>,
) -> Result<Vec<Change>> {
    let (Some(first), Some(last)) = (strays.first(), strays.last()) else {
        return Ok(Vec::new());
    };
    let gap = Gap::new(first.entry().before(), last.entry(), Some(strays.len() as u64), GapCause::SetAside);
    let mut fields = FieldsSeen::default();
    fields.add_names_of(&strays);
    let encoded = blocking(move || Encoder::encode(&strays, Schema::new(&fields, None, None))).await??;
    let segment = volume.set_aside(manifest, &encoded).await?;
    tracing::warn!(stream = %storage.name(), file = volume.url_of(&segment.file), "{gap}");
    Ok(vec![Change::SetAside(segment), Change::Gap(gap)])
}

/// Returns the changes that fit the manifest to this server.
fn corrections(
    view: &StorageView,
    differences: &Differences,
    published: EntryId,
    accounted_entries: u64,
) -> Vec<Change> {
    let manifest = &view.manifest;
    let last_archived = manifest.last_archived_id();
    let has_strays = differences.stray_count > 0;
    let top_was_raised = view.live_state.top < last_archived;
    let counts_agree = accounted_entries == manifest.accounted_entries;
    if counts_agree && !has_strays && !top_was_raised && !is_last_repair_too_narrow(view, differences) {
        return Vec::new();
    }

    let mut changes =
        vec![Change::Counted { accounted_entries, counted_through: last_archived, floor: manifest.floor }];
    match differences.server_lacks_after {
        Some(after) => changes.push(Change::Repair { after, through: last_archived }),
        // The key heads may have indexed the strays, and a repair has them built again.
        None if has_strays => {
            // Groups are owed a repair's range, and have been given what a new key never held already.
            let after = published.max(view.live_state.absent_through);
            changes.push(Change::Repair { after, through: last_archived });
        }
        None => {}
    }
    changes
}

/// Returns whether the repair that would be published was made for a server that lacked less than this one.
fn is_last_repair_too_narrow(view: &StorageView, differences: &Differences) -> bool {
    let (Some(repair), Some(lacks_after)) = (view.manifest.last_repair, differences.server_lacks_after)
    else {
        return false;
    };
    repair.commit > view.live_state.published_commit && lacks_after < repair.after
}
