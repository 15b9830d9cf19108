//! Finds out whether the log still has what a reader was given (law 7).
//!
//! A failover, a restart from an old dump or a `DEL` can take back unarchived events. Counts and tops do
//! not show that once new events have been appended. But a server loses only the end of what it had,
//! so it is enough to look for the last event that was given.

use std::collections::VecDeque;

use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, Gap, GapCause, IdRange};
use crate::storage::live::{CountMark, LiveState};
use crate::storage::sync::{StorageView, StreamStorage, observe_after};

/// A reader remembers the ids of this many events. A longer rollback is reported with a wider range.
const RECENT_IDS: usize = 1024;

/// The ids that a reader has been given from the live tier, without a break, up to where it is now.
pub(super) struct LiveRun {
    /// The id after which the run began.
    pub(super) since: EntryId,
    recent_ids: VecDeque<EntryId>,
}

impl LiveRun {
    pub(super) fn starting_after(since: EntryId) -> Self {
        Self { since, recent_ids: VecDeque::new() }
    }

    pub(super) fn extend(&mut self, events: &[Event]) {
        self.recent_ids.extend(events.iter().map(Event::entry));
        self.recent_ids.drain(..self.recent_ids.len().saturating_sub(RECENT_IDS));
    }

    /// Widens a rollback's range, unless it starts after an event that the reader was given.
    ///
    /// While two primaries both take writes, their ids interleave. The last event that the log has before the
    /// lost one may then be one that the reader never saw, and earlier events may have been taken back too.
    /// `archived_through` is the last archived id as the reader knew it before the rollback.
    pub(super) fn widen(&self, gap: Gap, archived_through: EntryId) -> Gap {
        if self.recent_ids.contains(&gap.after) {
            return gap;
        }
        Gap { after: gap.after.min(self.since.max(archived_through)), ..gap }
    }
}

/// The last event that a reader was given, while it is not known to be archived.
pub(super) struct LastGiven {
    pub(super) id: EntryId,
    /// A producer that chooses its ids may use one again after a rollback. A cursor has only the id to go by.
    pub(super) event: Option<Event>,
    /// How many entries had been added up to it, if that is known.
    pub(super) entries_added: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Whereabouts {
    /// Nothing can take it back any more.
    Archived,
    /// It is on the server, or may have left it in an ordinary trim or delete.
    NotTakenBack,
    TakenBack(Gap),
}

impl LastGiven {
    pub(super) fn new(id: EntryId, event: Option<Event>, mark: Option<CountMark>) -> Self {
        Self { id, event, entries_added: mark.filter(|mark| mark.id == id).map(|mark| mark.entries) }
    }

    /// Returns whether the counts alone show that this key has never held the event.
    pub(super) fn cannot_have_been_in(&self, live_state: &LiveState) -> bool {
        let all_through_it_are_gone = self.id <= live_state.removed_through();
        let too_few_are_gone = live_state.entries_removed() < self.entries_added.unwrap_or(1);
        self.id > live_state.top || (all_through_it_are_gone && too_few_are_gone)
    }

    fn is(&self, found: &Event) -> bool {
        found.entry() == self.id && self.event.as_ref().is_none_or(|event| event == found)
    }

    pub(super) async fn find(&self, storage: &StreamStorage, view: &StorageView) -> Result<Whereabouts> {
        if self.id <= view.manifest.last_archived_id() {
            return self.find_in_archive(storage, view).await;
        }
        let (found, live_state) = storage.live.page_of_ids(&[self.id]).await?;
        if found.first().is_some_and(|found| self.is(found)) {
            return Ok(Whereabouts::NotTakenBack);
        }

        // It may have been archived and trimmed since the view was taken.
        let is_published = self.id <= live_state.last_archived_id();
        if is_published && (self.id == live_state.last_archived_id() || !view.has_history()) {
            return Ok(Whereabouts::Archived);
        }
        let view = if is_published { &observe_after(storage, self.id).await? } else { view };
        if self.id <= view.manifest.last_archived_id() {
            return self.find_in_archive(storage, view).await;
        }
        if found.is_empty() && self.may_have_been_removed(view, &live_state) {
            return Ok(Whereabouts::NotTakenBack);
        }

        // A server that has lost the event may also have lost the news that it was archived.
        if view.has_history() {
            let manifest = storage.volume_for(&view.live_state)?.refresh().await?;
            if self.id <= manifest.last_archived_id() {
                return self.find_in_archive(storage, &StorageView { manifest, ..view.clone() }).await;
            }
        }

        let unarchived = IdRange::new(view.manifest.last_archived_id(), self.id.before());
        let survivor = storage.live.first_in(unarchived, Direction::Reverse).await?;
        Ok(self.taken_back_after(survivor.map_or(unarchived.after, |survivor| survivor.entry())))
    }

    async fn find_in_archive(&self, storage: &StreamStorage, view: &StorageView) -> Result<Whereabouts> {
        let manifest = &view.manifest;
        // This spares the store for a cursor that is up to date.
        let is_last_archived = self.event.is_none() && self.id == manifest.last_archived_id();
        if is_last_archived || self.id <= manifest.floor {
            return Ok(Whereabouts::Archived);
        }
        let volume = storage.volume_for(&view.live_state)?;
        let nearest = volume.last_through(manifest, self.id).await?;
        if nearest.as_ref().is_some_and(|nearest| self.is(nearest))
            || self.lies_in_recorded_gap(view)
            // The search may have moved on to a later manifest, which an erasure has changed.
            || !volume.erased_among(&*volume.refresh().await?, vec![self.id]).await?.is_empty()
        {
            return Ok(Whereabouts::Archived);
        }
        let survivor = volume.last_through(manifest, self.id.before()).await?;
        Ok(self.taken_back_after(survivor.map_or(manifest.floor, |survivor| survivor.entry())))
    }

    /// Returns whether an unarchived event that is not live can have been trimmed or deleted from this very key.
    fn may_have_been_removed(&self, view: &StorageView, live_state: &LiveState) -> bool {
        if self.lies_in_recorded_gap(view) || self.id <= view.manifest.origin() {
            return true;
        }
        if self.cannot_have_been_in(live_state) {
            return false;
        }
        if self.id <= live_state.max_deleted_id || live_state.may_have_holes {
            return true;
        }
        let only_archived_are_gone =
            view.has_history() && live_state.entries_removed() <= view.explained_removals();
        self.id <= live_state.removed_through() && !only_archived_are_gone
    }

    fn lies_in_recorded_gap(&self, view: &StorageView) -> bool {
        let holds_it = |gap: &Gap| IdRange::new(gap.after, gap.through).contains(self.id);
        view.manifest.gaps.iter().any(|gap| gap.cause == GapCause::Removed && holds_it(gap))
    }

    fn taken_back_after(&self, survivor: EntryId) -> Whereabouts {
        Whereabouts::TakenBack(Gap::new(survivor, self.id, None, GapCause::RolledBack))
    }
}

/// Returns the part of `read_live` in which a repair has since found that the server and the archive differ.
///
/// An archiver that had read from the old primary can commit after a reader has passed that range on the new one.
pub(super) fn overtaken_by_repair(old: &StorageView, new: &StorageView, read_live: IdRange) -> Option<Gap> {
    let repair = new.manifest.last_repair.filter(|repair| repair.commit > old.manifest.commit)?;
    let overlap = IdRange::new(repair.after.max(read_live.after), repair.through.min(read_live.through));
    (!overlap.is_empty()).then(|| Gap::new(overlap.after, overlap.through, None, GapCause::RolledBack))
}
