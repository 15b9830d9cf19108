//! A read of a range that leaves out the hidden events, a page at a time.

use std::fmt;
use std::sync::Arc;

use super::stream::StockStream;
use super::tiers::{PageRequest, Tiers};
use crate::log::Events;
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, Gap, IdRange, Window};
use crate::storage::live::{HiddenPart, LiveState, MAX_HIDDEN_PER_CALL};
use crate::storage::sync::observe;

/// Most reads are short, so the first look at what is hidden is too.
const FIRST_HIDDEN_PIECES: usize = 32;
/// A count holds on to this many hidden ranges, so that a delete in the meantime cannot make it wrong.
const MAX_HELD_HIDDEN: usize = 4096;
/// Beyond this many visible stretches, reading the events costs less than asking the index about each stretch.
const MAX_STRETCHES_COUNTED_BY_INDEX: usize = 16;

/// A read for a stock client. A clone goes on from the same place.
#[derive(Clone)]
pub struct StockRead {
    tiers: Tiers,
    remaining: IdRange,
    direction: Direction,
    events_left: u64,
    from_oldest_kept: bool,
    top: EntryId,
    /// What is hidden in the part that comes next.
    hidden: Arc<HiddenPart>,
    hidden_pieces_to_read: usize,
}

/// Visible events, and the gaps in front of them. Either may be empty.
pub(super) struct VisiblePage {
    pub(super) events: Vec<Event>,
    pub(super) gaps: Vec<Gap>,
}

impl StockStream {
    /// Starts a read of a window, which ends at the top as of now.
    pub async fn read(&self, window: Window, is_reverse: bool, limit: Option<u64>) -> Result<StockRead> {
        let mut read = self.read_as_of(self.reconciled_state().await?, window, self.sees_only_live()).await?;
        read.direction = if is_reverse { Direction::Reverse } else { Direction::Forward };
        read.events_left = limit.unwrap_or(u64::MAX);
        Ok(read)
    }

    /// Starts a read for a group, which is owed its events even where other reads see only what is in memory.
    pub(super) async fn read_for_group(&self, range: IdRange, live_state: LiveState) -> Result<StockRead> {
        let window = Window {
            after: Some(range.after).filter(|after| *after != EntryId::MIN),
            through: range.through,
        };
        // With no history there is nothing but memory to read, and no reason to ask the store.
        let has_no_history = live_state.store_url.is_none();
        let mut read = self.read_as_of(live_state, window, has_no_history).await?;
        read.tiers.reads_ahead = true;
        Ok(read)
    }

    async fn read_as_of(
        &self,
        live_state: LiveState,
        window: Window,
        sees_only_live: bool,
    ) -> Result<StockRead> {
        let mut top = live_state.top.max(live_state.last_archived_id()).max(live_state.last_gap_end);
        let after = window.after.unwrap_or(EntryId::MIN);
        let mut hidden = match live_state.has_hidden {
            true => HiddenPart::default(),
            false => HiddenPart::new(IdRange::new(EntryId::MIN, EntryId::MAX), []),
        };
        // After a wipe, or once a stream has been closed, only its volume knows its top and what is hidden.
        if live_state.meta_epoch.is_none() && !sees_only_live {
            let view = observe(&self.storage).await.map_err(|error| error.at(self.name()))?;
            top = view.top();
            if after < view.manifest.last_archived_id() {
                let saved = self.storage.volume_for(&view.live_state)?.load_positions(&view.manifest).await?;
                hidden = HiddenPart::new(hidden.part, saved.hidden);
            }
        }

        let mut tiers = Tiers::new(Arc::clone(&self.storage), Arc::clone(&self.resources), live_state);
        tiers.sees_only_live = sees_only_live;
        Ok(StockRead {
            tiers,
            remaining: IdRange::new(after, window.through.min(top)),
            direction: Direction::Forward,
            events_left: u64::MAX,
            from_oldest_kept: window.after.is_none(),
            top,
            hidden: Arc::new(hidden),
            hidden_pieces_to_read: FIRST_HIDDEN_PIECES,
        })
    }
}

impl StockRead {
    /// The greatest id that the stream had seen when the read began.
    pub fn top(&self) -> EntryId {
        self.top
    }

    /// Whether it is sure to give nothing more.
    pub fn is_done(&self) -> bool {
        self.remaining.is_empty() || self.events_left == 0
    }

    /// Returns the next events, of which there is at least one. Missing history is an error.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Event>>> {
        while !self.is_done() {
            let VisiblePage { events, gaps } = self.step(self.events_left).await?;
            if let Some(gap) = gaps.into_iter().next() {
                return Err(Error::from_gap(gap).at(self.tiers.storage.name()));
            }
            if !events.is_empty() {
                return Ok(Some(events));
            }
        }
        Ok(None)
    }

    /// Takes back the last events that it gave, which are this many from this id on. They are then read again.
    pub fn give_back(&mut self, first: EntryId, count: u64) {
        self.events_left = self.events_left.saturating_add(count);
        match self.direction {
            Direction::Forward => self.remaining.after = first.before(),
            Direction::Reverse => self.remaining.through = first,
        }
    }

    /// Returns how many more events it will give.
    pub async fn count(&mut self) -> Result<u64> {
        self.count_allowing_gaps(false).await
    }

    pub(super) async fn count_allowing_gaps(&mut self, allows_gaps: bool) -> Result<u64> {
        if self.is_done() {
            return Ok(0);
        }
        self.hold_hidden_of_remaining().await?;
        let stretches =
            self.visible_stretches().filter(|_| !self.tiers.is_in_memory_after(self.remaining.after));
        let Some(mut stretches) = stretches else {
            return self.clone().count_by_reading(allows_gaps).await;
        };
        if self.direction == Direction::Reverse {
            stretches.reverse();
        }

        let floor = match self.from_oldest_kept {
            true => observe(&self.tiers.storage).await?.manifest.floor,
            false => EntryId::MIN,
        };
        let mut count = 0;
        for IdRange { after, through } in stretches {
            let starts_at_oldest = self.from_oldest_kept && after <= floor;
            let window = Window { after: (!starts_at_oldest).then_some(after), through };
            let mut events =
                Events::new(Arc::clone(&self.tiers.storage), window).limit(self.events_left - count);
            if self.direction == Direction::Reverse {
                events = events.reverse();
            }
            count += if allows_gaps { events.allow_gaps() } else { events }.total().await?;
        }
        Ok(count)
    }

    async fn count_by_reading(mut self, allows_gaps: bool) -> Result<u64> {
        let mut count = 0;
        while !self.is_done() {
            let events = match allows_gaps {
                true => self.step(self.events_left).await?.events,
                false => self.next_page().await?.unwrap_or_default(),
            };
            count += events.len() as u64;
        }
        Ok(count)
    }

    /// Returns the ranges between the hidden ones, unless they are too many or not all known.
    fn visible_stretches(&self) -> Option<Vec<IdRange>> {
        if self.remaining.within(self.hidden.part) != self.remaining {
            return None;
        }
        let starts = [EntryId::MIN].into_iter().chain(self.hidden.ranges.iter().map(|range| range.through));
        let ends = self.hidden.ranges.iter().map(|range| range.after).chain([EntryId::MAX]);
        let stretches =
            starts.zip(ends).map(|(after, through)| IdRange::new(after, through).within(self.remaining));
        let stretches: Vec<_> = stretches.filter(|stretch| !stretch.is_empty()).collect();
        (stretches.len() <= MAX_STRETCHES_COUNTED_BY_INDEX).then_some(stretches)
    }

    async fn hold_hidden_of_remaining(&mut self) -> Result<()> {
        while self.hidden.ranges.len() < MAX_HELD_HIDDEN {
            let known = self.known_part().unwrap_or(self.near_end());
            let unknown = without_near_end(self.remaining, known, self.direction);
            if unknown.is_empty() {
                break;
            }
            let more =
                self.tiers.storage.live.read_hidden(unknown, self.direction, MAX_HIDDEN_PER_CALL).await?;
            let part = IdRange::new(known.after.min(more.part.after), known.through.max(more.part.through));
            let held = self.hidden.ranges.iter().map(|range| range.within(known));
            self.hidden = Arc::new(HiddenPart::new(part, held.chain(more.ranges)));
        }
        Ok(())
    }

    /// Reads at most one page from one tier, and gives up to `limit` events of it.
    pub(super) async fn step(&mut self, limit: u64) -> Result<VisiblePage> {
        let part = self.next_part().await?;
        let limit = usize::try_from(limit.min(self.events_left)).unwrap_or(usize::MAX);
        let nearest_id = match self.direction {
            Direction::Forward => part.after.successor().unwrap_or(part.after),
            Direction::Reverse => part.through,
        };
        if let Some(hidden) = self.hidden.range_of(nearest_id) {
            self.pass(hidden.within(part));
            return Ok(VisiblePage { events: Vec::new(), gaps: Vec::new() });
        }

        // Most hidden ranges hold one event or many, and the next step passes over the rest of a long one.
        let hidden_ahead = self.hidden.ranges.iter().filter(|range| !range.within(part).is_empty()).count();
        let request = PageRequest {
            range: part,
            direction: self.direction,
            limit: limit.saturating_add(hidden_ahead),
            from_oldest_kept: self.from_oldest_kept,
        };
        let mut page = self.tiers.read(&request).await?;
        page.events.retain(|event| self.hidden.range_of(event.entry()).is_none());
        page.gaps.retain(|gap| self.hidden.range_of(gap.through).is_none_or(|range| gap.after < range.after));

        self.pass(page.covered);
        self.events_left -= page.events.len().min(limit) as u64;
        if let Some(first_unwanted) = page.events.get(limit) {
            self.give_back(first_unwanted.entry(), 0);
            page.events.truncate(limit);
        }
        // Having been given an event, a forward read must get every one that follows it.
        self.from_oldest_kept &= page.events.is_empty() || self.direction == Direction::Reverse;
        Ok(VisiblePage { events: page.events, gaps: page.gaps })
    }

    /// Returns the near end of what remains, as far as it is known what is hidden there.
    async fn next_part(&mut self) -> Result<IdRange> {
        if let Some(part) = self.known_part() {
            return Ok(part);
        }
        let live = &self.tiers.storage.live;
        self.hidden =
            Arc::new(live.read_hidden(self.remaining, self.direction, self.hidden_pieces_to_read).await?);
        self.hidden_pieces_to_read = MAX_HIDDEN_PER_CALL;
        Ok(self.hidden.part)
    }

    fn known_part(&self) -> Option<IdRange> {
        let part = self.remaining.within(self.hidden.part);
        let is_at_near_end = match self.direction {
            Direction::Forward => part.after == self.remaining.after,
            Direction::Reverse => part.through == self.remaining.through,
        };
        (is_at_near_end && !part.is_empty()).then_some(part)
    }

    /// Returns the empty range at which the read goes on.
    fn near_end(&self) -> IdRange {
        let id =
            if self.direction == Direction::Forward { self.remaining.after } else { self.remaining.through };
        IdRange::new(id, id)
    }

    fn pass(&mut self, covered: IdRange) {
        self.remaining = without_near_end(self.remaining, covered, self.direction);
    }
}

fn without_near_end(range: IdRange, near_end: IdRange, direction: Direction) -> IdRange {
    match direction {
        Direction::Forward => IdRange::new(near_end.through, range.through),
        Direction::Reverse => IdRange::new(range.after, near_end.after),
    }
}

impl fmt::Debug for StockRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StockRead").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
