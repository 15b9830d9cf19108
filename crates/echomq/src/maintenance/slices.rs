//! Reads a stream's unarchived entries in slices. A slice becomes one segment and one commit.

use super::gap_detector::{GapDetector, PageTaken};
use crate::model::error::{Result, error};
use crate::model::event::Event;
use crate::model::id::{Direction, Gap, IdRange};
use crate::storage::archive::{Change, Manifest};
use crate::storage::live::{LiveState, LiveStream, PageSize};

/// A slice is held in memory, so it ends at either of these.
const MAX_SLICE_EVENTS: usize = 128 << 10;
pub(super) const MAX_SLICE_BYTES: usize = 24 << 20;

/// What holding a field in memory costs beyond its bytes.
const FIELD_OVERHEAD: usize = 16;

/// How many pages of one slice may be read again, because another client trimmed them meanwhile.
const MAX_REREADS: u32 = 1000;

pub(super) struct Slice {
    pub(super) events: Vec<Event>,
    /// The entries that were found to be lost in this slice's range.
    pub(super) gaps: Vec<Gap>,
    /// The change that brings the manifest's count of entries up to the end of this slice.
    pub(super) count_change: Change,
    pub(super) is_last: bool,
}

/// How far [`SliceReader::read_on`] got.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reached {
    Top,
    FullSlice,
    /// The key is no longer the one that the sweep began with.
    AnotherKey,
}

/// Reads from the last archived id to the top as of `start`.
pub(super) struct SliceReader {
    live: LiveStream,
    start: LiveState,
    gap_detector: GapDetector,
    page_size: PageSize,
    /// The state from the last full check.
    latest_state: LiveState,
    /// The slice so far, and about how much memory it takes.
    events: Vec<Event>,
    bytes: usize,
}

impl SliceReader {
    pub(super) fn new(live: &LiveStream, start: &LiveState, manifest: &Manifest) -> Self {
        Self {
            // All slices must come from the server that their commits will be published to.
            live: live.pinned_to(start.connection),
            start: start.clone(),
            gap_detector: GapDetector::new(manifest, start),
            page_size: PageSize::default(),
            latest_state: start.clone(),
            events: Vec::new(),
            bytes: 0,
        }
    }

    /// Returns `None` if the key is no longer the one that the sweep began with.
    pub(super) async fn read_slice(&mut self) -> Result<Option<Slice>> {
        match self.read_on(MAX_SLICE_BYTES).await? {
            Reached::AnotherKey => Ok(None),
            reached => Ok(Some(self.take_slice(reached == Reached::Top))),
        }
    }

    /// Has it read on to the top as of now, and returns the state with that top.
    pub(super) async fn move_top(&mut self) -> Result<&LiveState> {
        let live_state = self.live.read_state_without_groups().await?;
        if live_state.epoch == self.start.epoch {
            self.start = live_state.clone();
        }
        self.latest_state = live_state;
        Ok(&self.latest_state)
    }

    /// Returns whether the slice so far has anything to commit.
    pub(super) fn has_news(&self) -> bool {
        !self.events.is_empty() || self.gap_detector.has_gaps()
    }

    /// Ends the slice. Whatever has been read so far makes a valid one, even after an error.
    pub(super) fn take_slice(&mut self, is_last: bool) -> Slice {
        let (gaps, count_change) = self.gap_detector.end_slice();
        self.bytes = 0;
        Slice { events: std::mem::take(&mut self.events), gaps, count_change, is_last }
    }

    /// Adds to the slice until that reaches the top, or takes `max_bytes`.
    pub(super) async fn read_on(&mut self, max_bytes: usize) -> Result<Reached> {
        let mut rereads = 0;
        while self.gap_detector.read_through() < self.start.top {
            if self.events.len() >= MAX_SLICE_EVENTS || self.bytes >= max_bytes {
                return Ok(Reached::FullSlice);
            }
            match self.read_page().await? {
                None => return Ok(Reached::AnotherKey),
                Some(PageTaken::NoReadItAgain) if rereads == MAX_REREADS => {
                    return Err(error!(Unavailable, "something else trims it faster than it can be read"));
                }
                Some(PageTaken::NoReadItAgain) => rereads += 1,
                Some(_) => {}
            }
        }

        // The quick check does not show deletes, so the count is closed on a new state.
        let latest_state = self.live.read_state_without_groups().await?;
        if latest_state.epoch != self.start.epoch {
            return Ok(Reached::AnotherKey);
        }
        self.gap_detector.finish(&self.start, &latest_state);
        Ok(Reached::Top)
    }

    /// Returns `None` if the page came from another key.
    async fn read_page(&mut self) -> Result<Option<PageTaken>> {
        let top = self.start.top;
        self.page_size = self.page_size.at_most((MAX_SLICE_EVENTS - self.events.len()) as u64);
        let unread = IdRange::new(self.gap_detector.read_through(), top);
        let mut page =
            self.live.page(unread, Direction::Forward, &mut self.page_size, Some(&self.latest_state)).await?;
        if let Some(live_state) = page.live_state.take() {
            self.latest_state = live_state;
        }
        if self.latest_state.epoch != self.start.epoch {
            return Ok(None);
        }

        let first_id = page.events.first().map(Event::entry);
        let end = page.covers_through(top);
        let taken = self.gap_detector.take_page(first_id, page.events.len(), end, &self.latest_state);
        if taken == PageTaken::AsStartOfHistory {
            self.events.clear();
            self.bytes = 0;
        }
        if taken != PageTaken::NoReadItAgain {
            self.bytes += page.events.iter().map(memory_of).sum::<usize>();
            self.events.extend(page.events);
        }
        Ok(Some(taken))
    }
}

fn memory_of(event: &Event) -> usize {
    event.wire_fields().map(|(name, value)| name.len() + value.len() + FIELD_OVERHEAD).sum()
}
