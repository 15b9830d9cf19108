//! Delivers pending events again: `XCLAIM`, `XAUTOCLAIM`, and a member's read of its own.
//!
//! The events are read first and claimed afterwards. So a store that is down counts as no delivery.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::group::StockGroup;
use super::pending::PendingFilter;
use crate::groups::stock_scripts::{ClaimOptions, ClaimOutcome, MAX_IDS_PER_CALL};
use crate::log::read_by_ids;
use crate::model::error::{Result, error, task_failed};
use crate::model::event::Event;
use crate::model::id::{EntryId, Gap, GapCause};
use crate::storage::sync::erased_among;

/// Events may be large, so few are read before the caller is asked whether it has room for more.
const EVENTS_PER_READ: usize = 64;
/// `XAUTOCLAIM` looks at this many pending events for each that it may claim.
const LOOKS_PER_CLAIM: u64 = 10;

/// Is asked whether this many more bytes may be held for a reply.
pub(super) type Room<'a> = &'a mut (dyn FnMut(usize) -> bool + Send);

/// A pending event in a reply.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its id.
    pub id: EntryId,
    /// This is `None` if only the id was asked for, or if the event has been deleted.
    pub event: Option<Event>,
}

/// The reply to `XAUTOCLAIM`.
#[derive(Clone, Debug, Default)]
pub struct AutoClaimed {
    /// Where the next call goes on. It is `0-0` at the end of the list.
    pub next: EntryId,
    /// The events that have changed hands.
    pub claimed: Vec<Entry>,
    /// These have been deleted, and are no longer pending.
    pub deleted: Vec<EntryId>,
}

impl StockGroup<'_> {
    /// Does what `XCLAIM` does.
    pub async fn claim(
        &self,
        consumer: &[u8],
        ids: &[EntryId],
        options: ClaimOptions,
        room: Room<'_>,
    ) -> Result<Vec<Entry>> {
        Ok(self.claim_from(None, consumer, ids, options, room).await?.claimed)
    }

    /// Does what `XAUTOCLAIM` does.
    pub async fn auto_claim(
        &self,
        consumer: &[u8],
        start: EntryId,
        count: u64,
        options: ClaimOptions,
        room: Room<'_>,
    ) -> Result<AutoClaimed> {
        let mut pending =
            self.pending(PendingFilter { first: start, ..PendingFilter::default() }, count.saturating_add(1));
        let mut looks_left = count.saturating_mul(LOOKS_PER_CLAIM);
        let mut ids = Vec::new();
        while looks_left > 0
            && (ids.len() as u64) < count
            && let Some(entry) = pending.next().await?
        {
            looks_left -= 1;
            if entry.is_hidden || entry.idle_ms >= options.min_idle_ms {
                ask_for_room(room, size_of::<Entry>())?;
                ids.push(entry.id);
            }
        }
        let next = pending.next().await?.map_or(EntryId::MIN, |entry| entry.id);
        Ok(AutoClaimed { next, ..self.claim_from(None, consumer, &ids, options, room).await? })
    }

    /// Does what `XREADGROUP` does with an id: it delivers the consumer's own pending events after that one again.
    pub async fn read_own(
        &self,
        consumer: &[u8],
        after: EntryId,
        count: u64,
        room: Room<'_>,
    ) -> Result<Vec<Entry>> {
        let Some(first) = after.successor() else {
            return Ok(Vec::new());
        };
        let filter = PendingFilter {
            first,
            consumer: Some(Bytes::copy_from_slice(consumer)),
            ..PendingFilter::default()
        };
        let mut pending = self.pending(filter, count);
        let mut entries = Vec::new();
        let mut visible_ids = Vec::new();
        while (entries.len() as u64) < count
            && let Some(entry) = pending.next().await?
        {
            ask_for_room(room, size_of::<Entry>())?;
            entries.push(Entry { id: entry.id, event: None });
            visible_ids.extend((!entry.is_hidden).then_some(entry.id));
        }

        // As on a plain server, a deleted event stays pending, and comes with no fields.
        let mut events = self.read_events(&visible_ids, room).await?;
        visible_ids.retain(|id| events.contains_key(id));
        for ids in visible_ids.chunks(MAX_IDS_PER_CALL) {
            self.scripts.claim(consumer, ids, ClaimOptions::default(), Some(consumer)).await?;
        }
        for entry in &mut entries {
            entry.event = events.remove(&entry.id);
        }
        Ok(entries)
    }

    /// With `from`, it claims only the events that this member still has.
    pub(super) async fn claim_from(
        &self,
        from: Option<&[u8]>,
        consumer: &[u8],
        ids: &[EntryId],
        options: ClaimOptions,
        room: Room<'_>,
    ) -> Result<AutoClaimed> {
        let must_read = !options.just_id || options.force;
        let events = if must_read { self.read_events(ids, room).await? } else { BTreeMap::new() };
        let (ids, missing): (Vec<_>, Vec<_>) =
            ids.iter().partition(|id| !must_read || events.contains_key(id));

        let mut reply = AutoClaimed { deleted: self.drop_missing(&missing).await?, ..AutoClaimed::default() };
        for ids in ids.chunks(MAX_IDS_PER_CALL) {
            for (&id, outcome) in ids.iter().zip(self.scripts.claim(consumer, ids, options, from).await?) {
                match outcome {
                    ClaimOutcome::Claimed => reply
                        .claimed
                        .push(Entry { id, event: events.get(&id).filter(|_| !options.just_id).cloned() }),
                    ClaimOutcome::Deleted => reply.deleted.push(id),
                    ClaimOutcome::Skipped => {}
                }
            }
        }
        reply.deleted.sort_unstable();
        Ok(reply)
    }

    /// Takes events that neither tier has off the pending lists, and returns those that were on one.
    /// Unless they were deleted or erased, they are recorded as lost (law 7).
    async fn drop_missing(&self, ids: &[EntryId]) -> Result<Vec<EntryId>> {
        let mut dropped = Vec::new();
        let mut lost = Vec::new();
        for &id in ids {
            let only_this = PendingFilter { first: id, last: id, ..PendingFilter::default() };
            if let Some(entry) = self.pending(only_this, 1).next().await? {
                self.scripts.ack_each(&[id]).await?;
                dropped.push(id);
                lost.extend((!entry.is_hidden).then_some(id));
            }
        }
        let erased = erased_among(&self.stream.storage, &lost).await?;
        lost.retain(|id| !erased.contains(id));
        if let (Some(first), Some(&last)) = (lost.iter().min(), lost.iter().max()) {
            let gap = Gap::new(first.before(), last, Some(lost.len() as u64), GapCause::Removed);
            // The reply lists them as deleted, which is how the protocol tells of this. So it needs no error.
            self.scripts.record_loss(&gap).await?;
        }
        Ok(dropped)
    }

    /// Returns those of these events that the log has. The store is asked only for what is not in memory.
    async fn read_events(&self, ids: &[EntryId], room: Room<'_>) -> Result<BTreeMap<EntryId, Event>> {
        let storage = &self.stream.storage;
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        ids.dedup();

        let mut events = BTreeMap::new();
        for ids in ids.chunks(EVENTS_PER_READ) {
            let (mut found, live_state) = storage.live.page_of_ids(ids).await?;
            let is_live = |id: &EntryId| found.binary_search_by_key(id, Event::entry).is_ok();
            let may_be_archived = |id: &EntryId| *id <= live_state.top.max(live_state.last_archived_id());
            let others: Vec<_> =
                ids.iter().copied().filter(|id| !is_live(id) && may_be_archived(id)).collect();
            if !others.is_empty() && live_state.store_url.is_some() {
                let _turn = self.stream.resources.archive_reads.acquire().await.map_err(task_failed)?;
                found.extend(read_by_ids(storage, others).await?.iter().map(Event::detached));
            }
            ask_for_room(room, found.iter().map(Event::size).sum())?;
            events.extend(found.into_iter().map(|event| (event.entry(), event)));
        }
        Ok(events)
    }
}

fn ask_for_room(room: Room<'_>, bytes: usize) -> Result<()> {
    if room(bytes) {
        return Ok(());
    }
    Err(error!(
        Unavailable,
        "the gateway has no memory left for a reply of this size; ask for fewer entries at a time"
    ))
}
