//! Reads one page of a log for the gateway. Memory is asked first, so that what it has never waits for the store.
//!
//! No read is left running between pages. A client that stops reading therefore holds nothing here.

use std::sync::Arc;

use super::page_cache::LogVersion;
use super::resources::Resources;
use crate::log::{Query, ReadStep, start_read};
use crate::model::error::{Result, task_failed};
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, Gap, IdRange, Window};
use crate::storage::live::{LiveState, PageSize};
use crate::storage::sync::{StreamStorage, observe, view_from_memory};

/// A page from the log ends at the first row group that takes it past either of these.
const MAX_PAGE_EVENTS: usize = 16_384;
const MAX_PAGE_BYTES: usize = 2 << 20;

/// Returns an id after which the server has every event of the log, or has it only as a hidden one.
/// It leaves out ordinary trims, which [`server_has_all_after`] adds.
pub(super) fn server_is_whole_after(live_state: &LiveState) -> EntryId {
    let never_held = live_state.absent_through.max(live_state.last_gap_end).max(live_state.erasure.through);
    if live_state.may_have_holes {
        return live_state.top.max(never_held);
    }
    // Our own deletes take only hidden entries.
    if live_state.removed_by_others() == 0 { never_held } else { never_held.max(live_state.max_deleted_id) }
}

pub(super) fn server_has_all_after(live_state: &LiveState) -> EntryId {
    let trimmed_through = match live_state.last_trim {
        _ if live_state.removed_by_others() > 0 => live_state.removed_through(),
        Some(last_trim) => last_trim.id,
        None => EntryId::MIN,
    };
    server_is_whole_after(live_state).max(trimmed_through)
}

pub(super) struct PageRequest {
    pub(super) range: IdRange,
    pub(super) direction: Direction,
    pub(super) limit: usize,
    /// Whether events that have expired from the archive are no concern of this read.
    pub(super) from_oldest_kept: bool,
}

/// The events at the near end of the range that was asked for.
pub(super) struct Page {
    pub(super) events: Vec<Event>,
    /// They are all that the log has in this range.
    pub(super) covered: IdRange,
    /// The gaps that lie in front of them.
    pub(super) gaps: Vec<Gap>,
}

impl Page {
    /// `reaches_end` says that the range has no more events than these.
    fn new(request: &PageRequest, events: Vec<Event>, reaches_end: bool) -> Self {
        let range = request.range;
        let covered = match (events.last().filter(|_| !reaches_end), request.direction) {
            (Some(last), Direction::Forward) => IdRange::new(range.after, last.entry()),
            (Some(last), Direction::Reverse) => IdRange::new(last.entry().before(), range.through),
            (None, _) => range,
        };
        Self { events, covered, gaps: Vec::new() }
    }
}

#[derive(Clone)]
pub(super) struct Tiers {
    pub(super) storage: Arc<StreamStorage>,
    resources: Arc<Resources>,
    pub(super) live_state: LiveState,
    live_page_size: PageSize,
    /// Whether whatever has left the server is simply passed over.
    pub(super) sees_only_live: bool,
    /// Whether its reader comes back for the next events, as a group does.
    pub(super) reads_ahead: bool,
}

impl Tiers {
    pub(super) fn new(storage: Arc<StreamStorage>, resources: Arc<Resources>, live_state: LiveState) -> Self {
        let live_page_size = PageSize::for_entries_of(live_state.end_entry_bytes);
        Self { storage, resources, live_state, live_page_size, sees_only_live: false, reads_ahead: false }
    }

    /// Returns whether the server had every event after this id when it was last asked.
    pub(super) fn is_in_memory_after(&self, after: EntryId) -> bool {
        // After a failover, only the store can say whether the server has lost archived events.
        let is_trusted =
            || self.live_state.meta_is_current && view_from_memory(&self.storage, &self.live_state).is_some();
        self.sees_only_live || (after >= server_has_all_after(&self.live_state) && is_trusted())
    }

    pub(super) async fn read(&mut self, request: &PageRequest) -> Result<Page> {
        if let Some(page) = self.read_from_memory(request).await? {
            return Ok(page);
        }
        let reads_ahead = self.reads_ahead && request.range.after < self.live_state.last_archived_id();
        match self.live_state.epoch.clone().filter(|_| reads_ahead) {
            Some(epoch) => self.read_ahead((epoch, self.live_state.erasure.generation), request).await,
            None => Ok(self.read_from_log(request).await?.0),
        }
    }

    /// Returns `None` unless the server has all the events at the near end of the range.
    async fn read_from_memory(&mut self, request: &PageRequest) -> Result<Option<Page>> {
        let mut range = request.range;
        if request.direction == Direction::Reverse && !self.sees_only_live {
            range.after = range.after.max(server_has_all_after(&self.live_state));
        }
        if range.is_empty() || !self.is_in_memory_after(range.after) {
            return Ok(None);
        }

        let _turn = self.resources.live_reads.acquire().await.map_err(task_failed)?;
        let mut size = self.live_page_size.at_most(request.limit as u64);
        let live = &self.storage.live;
        let live_page = match self.sees_only_live {
            true => live.unchecked_page(range, request.direction, &mut size).await?,
            false => live.page(range, request.direction, &mut size, None).await?,
        };
        self.live_page_size = size;

        let page = Page::new(&PageRequest { range, ..*request }, live_page.events, live_page.reaches_end);
        let Some(later_state) = live_page.live_state else {
            return Ok(Some(page));
        };
        let is_same_key = later_state.epoch == self.live_state.epoch;
        self.live_state = later_state;
        Ok((is_same_key && self.is_in_memory_after(page.covered.after)).then_some(page))
    }

    async fn read_ahead(&self, version: LogVersion, request: &PageRequest) -> Result<Page> {
        let pages = &self.resources.pages;
        if let Some((events, through)) = pages.get(&version, request.range, request.limit) {
            return Ok(Page {
                events,
                covered: IdRange::new(request.range.after, through),
                gaps: Vec::new(),
            });
        }

        let archived = IdRange::new(request.range.after, self.live_state.last_archived_id());
        let (ahead, bytes) =
            self.read_from_log(&PageRequest { range: archived, limit: MAX_PAGE_EVENTS, ..*request }).await?;
        let gaps: Vec<_> = ahead.gaps.iter().filter(|gap| gap.overlaps(request.range)).cloned().collect();
        let wanted = ahead.events.iter().take_while(|event| event.entry() <= request.range.through);
        let events: Vec<_> = wanted.take(request.limit).cloned().collect();
        let has_taken_all = events.len() < request.limit;
        let range = ahead.covered.within(request.range);
        let page = Page { gaps, ..Page::new(&PageRequest { range, ..*request }, events, has_taken_all) };

        if let Some(first) = ahead.events.first() {
            // Whoever starts before the first event may have to be told of a gap, so the page must not serve them.
            let after = if ahead.gaps.is_empty() && !request.from_oldest_kept {
                ahead.covered.after
            } else {
                first.entry()
            };
            pages.add(version, IdRange::new(after, ahead.covered.through), ahead.events, bytes);
        }
        Ok(page)
    }

    /// Also returns about how much memory the events take.
    async fn read_from_log(&self, request: &PageRequest) -> Result<(Page, usize)> {
        let is_archived =
            request.range.after < self.live_state.last_archived_id() || !self.live_state.meta_is_current;
        let turns = if is_archived { &self.resources.archive_reads } else { &self.resources.live_reads };
        let _turn = turns.acquire().await.map_err(task_failed)?;

        let IdRange { after, through } = request.range;
        let starts_at_oldest = request.from_oldest_kept
            && (after == EntryId::MIN || after <= observe(&self.storage).await?.manifest.floor);
        let window =
            if starts_at_oldest { Window::ALL.through(through) } else { Window::between(after, through) };
        let limit = request.limit.min(MAX_PAGE_EVENTS);
        let query = Query { direction: request.direction, limit: Some(limit as u64), ..Query::of(window) };

        let mut read = start_read(&self.storage, query);
        let mut events = Vec::new();
        let mut gaps = Vec::new();
        let mut bytes = 0;
        let reaches_end = loop {
            match read.next().await? {
                Some(ReadStep::Events(more)) => {
                    bytes += more.first().map_or(0, Event::page_memory);
                    events.extend(more);
                }
                // The events in front of a gap are given before it is reported.
                Some(ReadStep::Gap(_) | ReadStep::RolledBack(_)) if !events.is_empty() => break false,
                Some(ReadStep::Gap(gap) | ReadStep::RolledBack(gap)) => gaps.push(gap),
                Some(ReadStep::Reached(_) | ReadStep::Interrupted(_) | ReadStep::Erased) => {}
                None => break true,
            }
            if events.len() >= limit || bytes >= MAX_PAGE_BYTES {
                break false;
            }
        };
        Ok((Page { gaps, ..Page::new(request, events, reaches_end) }, bytes))
    }
}
