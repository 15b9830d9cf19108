//! Reports on a stream. None of them writes.

use jiff::Timestamp;
use serde::Serialize;

use crate::error::{Result, error};
use crate::reconcile::{Standing, Tiers, View};
use crate::{EntryId, EventId, Gap, GroupInfo, Policy, Snowflake, StreamName, consume, log};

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
    /// The store that holds its history.
    pub archive_url: Option<String>,
    /// Ranges from which events were lost before they were archived.
    pub gaps: Vec<Gap>,
    /// Set if the server lost the stream and it came back from the archive. Events appended between
    /// this id and that loss may be gone.
    pub maybe_lost_after: Option<EntryId>,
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

/// Only the entry itself can tell whether it is branded; this is the form that we would have written.
fn as_written(tiers: &Tiers, id: EntryId) -> EventId {
    Snowflake::from_entry(id).filter(|_| tiers.live.keys.branded).map_or(id.into(), EventId::from)
}

fn top_of(tiers: &Tiers, view: &View) -> Option<EventId> {
    Some(view.top()).filter(|top| *top != EntryId::MIN).map(|top| as_written(tiers, top))
}

fn is_known(view: &View) -> bool {
    view.facts.exists || view.facts.store.is_some() || view.has_history()
}

pub(crate) async fn top(tiers: &Tiers) -> Result<Option<EventId>> {
    Ok(top_of(tiers, &tiers.view(Some(EntryId::MAX)).await?))
}

pub(crate) async fn exists(tiers: &Tiers) -> Result<bool> {
    let online = !tiers.live.connector.is_offline();
    Ok(online && tiers.live.facts().await?.exists || is_known(&tiers.view(None).await?))
}

pub(crate) async fn describe(tiers: &Tiers) -> Result<StreamInfo> {
    describe_view(tiers, &tiers.view(None).await?).await
}

pub(crate) async fn describe_view(tiers: &Tiers, view: &View) -> Result<StreamInfo> {
    let View { facts, manifest, standing } = view;
    if !is_known(view) && facts.policy.is_none() {
        return Err(error!(NotFound, "there is no such stream"));
    }
    if *standing == Standing::Elsewhere {
        tiers.volume_for(facts)?;
    }
    let archived = manifest.segments.iter().map(|segment| segment.count).sum();
    let oldest_unarchived =
        tiers.live.oldest_after(manifest.last_entry(), facts).await?.map(|id| as_written(tiers, id));
    let unrestored = matches!(standing, Standing::Wiped | Standing::Claimed) && view.has_history();
    Ok(StreamInfo {
        name: tiers.name().clone(),
        live: facts.length,
        live_bytes: if facts.length > 0 { tiers.live.memory().await? } else { 0 },
        archived,
        archived_bytes: manifest.segments.iter().map(|segment| segment.bytes).sum(),
        segments: manifest.segments.len() as u64,
        total: archived + tiers.unarchived(view).await?,
        first: manifest.segments.first().map(|segment| segment.first).or(oldest_unarchived),
        top: top_of(tiers, view),
        last_archived: manifest.last,
        watermark: manifest.last.and_then(|id| id.entry().successor()),
        oldest_unarchived,
        policy: view.policy().cloned(),
        archive_url: tiers
            .volume
            .as_ref()
            .filter(|_| view.has_history())
            .map(|volume| volume.store.url.clone()),
        gaps: manifest.gaps.iter().cloned().chain(log::unrecorded_gap(view)).collect(),
        maybe_lost_after: if unrestored { Some(manifest.last_entry()) } else { manifest.restored_after },
        swept: facts.swept_ms.and_then(|ms| EntryId::new(ms, 0).time()),
        groups: consume::describe(tiers, view).await?,
    })
}

pub(crate) async fn segments(tiers: &Tiers, verify: bool) -> Result<Vec<SegmentInfo>> {
    let view = tiers.view(None).await?;
    let volume = tiers.volume_for(&view.facts)?;
    if verify {
        volume.verify_all(&view.manifest).await?;
    }
    let segments = view.manifest.segments.iter().map(|segment| SegmentInfo {
        url: volume.url_of(&segment.file),
        first: segment.first,
        last: segment.last,
        events: segment.count,
        bytes: segment.bytes,
    });
    Ok(segments.collect())
}
