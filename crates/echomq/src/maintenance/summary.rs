//! A stream's figures as the server alone gives them. With thousands of streams, asking the store for each is
//! too slow and too dear, and the figures are needed most while it is down.

use jiff::Timestamp;
use serde::Serialize;

use crate::groups::GroupInfo;
use crate::model::error::Result;
use crate::model::history::ArchiveTotals;
use crate::model::id::{EventId, IdRange};
use crate::model::keys::StreamName;
use crate::model::pattern::StreamPattern;
use crate::model::policy::Policy;
use crate::storage::live::LiveState;
use crate::storage::sync::StreamStorage;

/// One stream's main figures. [`StreamInfo`](crate::StreamInfo) has more, and may ask the store for them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamSummary {
    /// Its name.
    pub name: StreamName,
    /// Its policy.
    pub policy: Option<Policy>,
    /// The pattern that it has that policy from, unless the policy is its own.
    pub pattern: Option<StreamPattern>,
    /// Every event kept, each counted once.
    pub total: u64,
    /// Events in the server's memory.
    pub live: u64,
    /// An estimate of the memory that they take.
    pub live_bytes: u64,
    /// Events in the archive.
    pub archived: u64,
    /// The size of their segments.
    pub archived_bytes: u64,
    /// The oldest event that is only in memory.
    pub oldest_unarchived: Option<EventId>,
    /// Since when that has been waiting. This is the time in its id, unless a pattern's ids are only counts.
    pub unarchived_since: Option<Timestamp>,
    /// How many gaps it has.
    pub gaps: u64,
    /// How many of those still stop readers.
    pub unaccepted_gaps: u64,
    /// The events that its gaps have lost, where that is known.
    pub lost_events: u64,
    /// A random name for this life of its key, if it has a policy.
    pub epoch: Option<String>,
    /// Whether its key was deleted, has expired or was evicted. Its history can still be read.
    pub is_gone: bool,
    /// How many consumer groups it has.
    pub groups: u64,
    /// How each group stands. Only a [census](crate::Bus::census) has these.
    pub group_details: Vec<GroupInfo>,
}

/// `policy` is the one in force. The archive's figures are missing if the first release published last, and this
/// process has not read the volume since.
pub(crate) async fn summarize(
    storage: &StreamStorage,
    live_state: &LiveState,
    policy: Option<Policy>,
) -> Result<StreamSummary> {
    let live = &storage.live;
    let totals = newest_totals(storage, live_state);
    let unarchived = count_unarchived(storage, live_state).await?;
    let oldest_unarchived = live.oldest_after(live_state.last_archived_id(), live_state).await?;

    let unrecorded_losses = count_unrecorded_losses(live_state, unarchived);
    let unrecorded_gaps = u64::from(unrecorded_losses > 0);
    let accepted_gaps =
        live_state.accepted_gaps.filter(|note| note.gaps == totals.gaps).map_or(0, |note| note.accepted);
    Ok(StreamSummary {
        name: storage.name().clone(),
        pattern: policy.as_ref().and_then(Policy::pattern).cloned(),
        policy: policy.map(|policy| policy.given_by(None)),
        total: totals.events + unarchived,
        live: live_state.length,
        live_bytes: if live_state.length > 0 { live.memory_usage().await? } else { 0 },
        archived: totals.events,
        archived_bytes: totals.bytes,
        oldest_unarchived: oldest_unarchived.map(|id| live.keys.as_written(id)),
        unarchived_since: oldest_unarchived.and_then(|id| id.time()),
        gaps: totals.gaps.count + unrecorded_gaps,
        unaccepted_gaps: totals.gaps.count.saturating_sub(accepted_gaps) + unrecorded_gaps,
        lost_events: totals.gaps.lost_events + unrecorded_losses,
        epoch: live_state.epoch.as_ref().map(ToString::to_string),
        is_gone: !live_state.exists && live_state.meta_epoch.is_some(),
        groups: live_state.groups.len() as u64,
        group_details: Vec::new(),
    })
}

/// A key that has gone is told of no more commits, so then the manifest in memory is the newer one.
fn newest_totals(storage: &StreamStorage, live_state: &LiveState) -> ArchiveTotals {
    if let Some(totals) = live_state.totals.filter(|_| live_state.meta_is_current) {
        return totals;
    }
    let in_memory = storage.volume_for(live_state).ok().and_then(|volume| volume.cached_manifest());
    let in_memory = in_memory.filter(|manifest| !manifest.is_detached).map(|manifest| manifest.totals());
    in_memory.into_iter().chain(live_state.totals).max_by_key(|totals| totals.commit).unwrap_or_default()
}

async fn count_unarchived(storage: &StreamStorage, live_state: &LiveState) -> Result<u64> {
    let last_archived = live_state.last_archived_id();
    if !live_state.meta_is_current || live_state.removed_through() >= last_archived {
        return Ok(live_state.length);
    }
    if live_state.max_deleted_id <= last_archived {
        return Ok(live_state.entries_added.saturating_sub(live_state.accounted_entries));
    }
    storage.live.count(IdRange::new(last_archived, live_state.top), u64::MAX).await
}

/// Every entry that was added is accounted for by the archive, or is live after it, or is lost.
fn count_unrecorded_losses(live_state: &LiveState, unarchived: u64) -> u64 {
    let has_count =
        live_state.meta_is_current && live_state.store_url.is_some() && live_state.claim.is_none();
    if !has_count || live_state.has_tail_reader {
        return 0;
    }
    live_state.entries_added.saturating_sub(live_state.accounted_entries + unarchived)
}
