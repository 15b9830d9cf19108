//! Reports on a stream. None of them writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::groups::{self, GroupInfo};
use crate::log;
use crate::model::error::{Result, error};
use crate::model::id::{EntryId, EventId, Gap};
use crate::model::keys::StreamName;
use crate::model::pattern::StreamPattern;
use crate::model::policy::Policy;
use crate::storage::archive::{Manifest, Volume};
use crate::storage::sync::{self, StorageView, StreamStorage, SyncStatus};

/// One stream's tiers, gaps and groups.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its name.
    pub name: StreamName,
    /// Events in the server's memory. Some may be archived too.
    pub live: u64,
    /// An estimate of the memory that they take.
    pub live_bytes: u64,
    /// Events in the archive.
    pub archived: u64,
    /// The size of their segments.
    pub archived_bytes: u64,
    /// How many segments there are.
    pub segments: u64,
    /// Every event kept, each counted once.
    pub total: u64,
    /// How many events have been [erased](crate::Stream::erase). They are no gap.
    pub erased: u64,
    /// Whether an erasure is under way, or was cut short. Until it is finished, the figures here count its events.
    pub is_erasing: bool,
    /// For each column of the table that has any, how many archived values do not fit it, and are NULL there.
    pub misfits: BTreeMap<String, u64>,
    /// The size of the segments that sweeps have yet to rewrite for the table, or for a new typed column.
    pub bytes_to_rewrite: u64,
    /// The oldest event kept.
    pub first: Option<EventId>,
    /// The last id ever appended.
    pub top: Option<EventId>,
    /// The last archived id.
    pub last_archived: Option<EventId>,
    /// Its successor: a read takes what is below this from the archive, and the rest from the server.
    pub watermark: Option<EntryId>,
    /// The oldest event that is only in memory.
    pub oldest_unarchived: Option<EventId>,
    /// Its policy.
    pub policy: Option<Policy>,
    /// The pattern that it has that policy from, unless the policy is its own.
    pub pattern: Option<StreamPattern>,
    /// The number of its present [history](crate::Stream::history). The first is 1.
    pub history: u64,
    /// Whether its key was deleted, has expired or was evicted. Its history can still be read.
    pub is_gone: bool,
    /// How many keys have a head in the server's memory, if it has a [key field](Policy::key_field).
    pub key_heads: u64,
    /// An estimate of the memory that those take, if the server can tell.
    pub key_heads_bytes: Option<u64>,
    /// The store that holds its history.
    pub archive_url: Option<String>,
    /// Ranges from which events were lost before they were archived.
    pub gaps: Vec<Gap>,
    /// Those of them that have been [accepted](crate::Stream::accept_gaps).
    pub accepted_gaps: Vec<Gap>,
    /// Set if the server has lost the stream, or its key has gone, at any time. Events appended between
    /// this id and that loss may be gone.
    pub maybe_lost_after: Option<EntryId>,
    /// A random name for this life of its key, if it has a policy. It changes when the server loses the stream.
    pub epoch: Option<String>,
    /// About when it was last swept.
    pub swept: Option<Timestamp>,
    /// Its consumer groups.
    pub groups: Vec<GroupInfo>,
}

/// One Parquet file of the archive.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// Its path or URL.
    pub url: String,
    /// Its first event.
    pub first: EventId,
    /// Its last event.
    pub last: EventId,
    /// How many events it holds.
    pub events: u64,
    /// Its size.
    pub bytes: u64,
}

fn top_of(storage: &StreamStorage, view: &StorageView) -> Option<EventId> {
    Some(view.top()).filter(|top| *top != EntryId::MIN).map(|top| storage.live.keys.as_written(top))
}

fn is_known(view: &StorageView) -> bool {
    view.live_state.exists || view.live_state.store_url.is_some() || view.has_history()
}

pub(crate) async fn top(storage: &StreamStorage) -> Result<Option<EventId>> {
    Ok(top_of(storage, &sync::observe_after(storage, EntryId::MAX).await?))
}

pub(crate) async fn exists(storage: &StreamStorage) -> Result<bool> {
    // A key on the server settles it, without a request to the store.
    if !storage.live.connector.is_offline() && storage.live.read_state().await?.exists {
        return Ok(true);
    }
    Ok(is_known(&sync::observe(storage).await?))
}

pub(crate) async fn describe(storage: &StreamStorage) -> Result<StreamInfo> {
    describe_view(storage, &sync::observe(storage).await?).await
}

pub(crate) async fn describe_view(storage: &StreamStorage, view: &StorageView) -> Result<StreamInfo> {
    let StorageView { live_state, manifest, status } = view;
    if !is_known(view) && live_state.policy.is_none() {
        return Err(error!(NotFound, "there is no such stream"));
    }
    if *status == SyncStatus::InAnotherStore {
        // This fails, and names the store that the figures would have to come from.
        storage.volume_for(live_state)?;
    }
    let archived = manifest.segments.iter().map(|segment| segment.count).sum();
    let oldest_unarchived = storage.live.oldest_after(manifest.last_archived_id(), live_state).await?;
    let oldest_unarchived = oldest_unarchived.map(|id| storage.live.keys.as_written(id));
    let volume = storage.volume.as_ref().filter(|_| view.has_history());
    // Until a wiped stream has been restored, the manifest does not say yet that it was lost.
    let awaits_restoring =
        matches!(status, SyncStatus::Wiped | SyncStatus::EpochClaimed) && view.has_history();
    let unrecorded_gap = match log::unrecorded_gap(view) {
        Some(gap) => Some(gap),
        None => log::unrecorded_hole(storage, view).await?,
    };
    let policy = sync::policy_in_force(storage, view).await?;
    let has_key_heads =
        live_state.exists && policy.as_ref().is_some_and(|policy| policy.get_key_field().is_some());
    let (key_heads, key_heads_bytes) =
        if has_key_heads { storage.live.measure_key_heads().await? } else { (0, Some(0)) };
    Ok(StreamInfo {
        name: storage.name().clone(),
        live: live_state.length,
        live_bytes: if live_state.length > 0 { storage.live.memory_usage().await? } else { 0 },
        archived,
        archived_bytes: manifest.segments.iter().map(|segment| segment.bytes).sum(),
        segments: manifest.segments.len() as u64,
        total: archived + sync::count_unarchived(storage, view).await?,
        erased: manifest.erasures.count,
        is_erasing: manifest.erasures.is_unfinished(),
        misfits: (manifest.table_columns().into_iter().flatten())
            .map(|column| (column.name.clone(), manifest.misfits_in(column)))
            .filter(|(_, count)| *count > 0)
            .collect(),
        bytes_to_rewrite: manifest.outdated_segments(policy.as_ref()).map(|segment| segment.bytes).sum(),
        first: manifest.segments.first().map(|segment| segment.first).or(oldest_unarchived),
        top: top_of(storage, view),
        last_archived: manifest.last_archived,
        watermark: manifest.last_archived.and_then(|id| id.entry().successor()),
        oldest_unarchived,
        pattern: policy.as_ref().and_then(Policy::pattern).cloned(),
        policy: policy.map(|policy| policy.given_by(None)),
        history: manifest.earlier_histories + 1,
        is_gone: !live_state.exists && (view.is_gone() || manifest.is_closed),
        key_heads,
        key_heads_bytes,
        archive_url: volume.map(|volume| volume.store.url.clone()),
        gaps: manifest.gaps.iter().cloned().chain(unrecorded_gap).collect(),
        accepted_gaps: match volume {
            Some(volume) => volume.accepted_gaps(manifest).await?,
            None => Vec::new(),
        },
        maybe_lost_after: if awaits_restoring || manifest.is_closed {
            Some(manifest.last_archived_id())
        } else {
            manifest.restored_after
        },
        epoch: live_state.epoch.as_ref().map(ToString::to_string),
        swept: live_state.swept_ms.and_then(|ms| EntryId::new(ms, 0).time()),
        groups: groups::describe(storage, view).await?,
    })
}

/// A detached history is no part of the stream, but its files are still there.
pub(super) async fn archive_of(storage: &StreamStorage) -> Result<(&Arc<Volume>, Arc<Manifest>)> {
    let view = sync::observe(storage).await?;
    let volume = storage.volume_for(&view.live_state)?;
    Ok((volume, if view.status == SyncStatus::Detached { volume.refresh().await? } else { view.manifest }))
}

pub(crate) async fn table_url(storage: &StreamStorage) -> Result<String> {
    let (volume, _) = archive_of(storage).await?;
    if volume.has_table().await? {
        return Ok(volume.table_url());
    }
    let policy = sync::policy_in_force(storage, &sync::observe(storage).await?).await?;
    Err(match policy.as_ref().is_some_and(Policy::get_iceberg) {
        true => error!(NotFound, "its table has yet to be written; `emq sweep` or `emq serve` does that"),
        false => {
            error!(NotFound, "it has no table; `emq policy set --iceberg` or `Policy::iceberg` asks for one")
        }
    })
}

pub(crate) async fn segments(storage: &StreamStorage, verify: bool) -> Result<Vec<SegmentInfo>> {
    let (volume, manifest) = archive_of(storage).await?;
    if verify {
        volume.verify_all(&manifest).await?;
    }
    let segments = manifest.segments.iter().map(|segment| SegmentInfo {
        url: volume.url_of(&segment.file),
        first: segment.first,
        last: segment.last,
        events: segment.count,
        bytes: segment.bytes,
    });
    Ok(segments.collect())
}
