//! Reads the archive up to the seam, and the live entries after it.
//!
//! The seam moves while a read is under way. So each step reads from one tier only, by the view that the
//! reader has, and checks afterwards that the view still held. If it did not, the step gives nothing,
//! takes a new view, and leaves the same range to the next step.

mod by_key;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures::TryStreamExt;

use super::holes::{EntryCount, HoleFinder};
use super::key_plan::KeyPlan;
use super::progress::Progress;
use super::query::Query;
use super::rollback::{LastGiven, LiveRun, Whereabouts, overtaken_by_repair};
use super::seam::{self, PageEnd};
use super::task::{ReadOutput, ReadStep};
use crate::model::error::{Result, error};
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, Gap, GapCause, IdRange};
use crate::model::retry::{Retry, too_busy};
use crate::storage::archive::{Filter, Scan};
use crate::storage::live::{CountMark, FollowerDoorbell, LivePage, LiveState, PageSize};
use crate::storage::sync::{
    StorageView, StreamStorage, SyncStatus, check_cursor_is_of_history, load_cursor, observe, observe_after,
    wait_for_tail_reader,
};

/// A follower with an end stops once the server's clock is this far past it, since an append may be a little late.
const LATE_APPEND_MS: u64 = 1000;

pub(crate) struct Reader {
    storage: Arc<StreamStorage>,
    query: Query,
    key_plan: Option<KeyPlan>,
    /// A planned read takes archived events from the server for as long as that has them all.
    /// If its plan may no longer hold, it ends with `Interrupted`.
    is_planned: bool,
    output: ReadOutput,

    view: StorageView,
    progress: Progress,
    /// How many entries lie behind the reader, if that is known. It can prove that a trim took none ahead of it.
    mark: Option<CountMark>,
    entry_count: Option<EntryCount>,
    holes: HoleFinder,
    last_given: Option<LastGiven>,
    live_run: Option<LiveRun>,
    accepted_gaps: Vec<Gap>,

    page_size: PageSize,
    doorbell: FollowerDoorbell,
}

impl Reader {
    pub(crate) async fn open(storage: Arc<StreamStorage>, query: Query, output: ReadOutput) -> Result<Self> {
        if query.direction == Direction::Reverse && (query.follow || query.cursor.is_some()) {
            return Err(error!(Invalid, "a read in reverse can neither follow nor keep a cursor"));
        }
        if query.follow && storage.live.connector.is_offline() {
            return Err(error!(Invalid, "following needs a server, and the bus is offline"));
        }

        let mut start = query.window.after;
        let mut mark = None;
        let mut resumes = query.resumes;
        let mut saved_cursor = None;
        if let Some(name) = &query.cursor
            && let Some(cursor) = load_cursor(&storage, name).await?
        {
            start = Some(cursor.id);
            mark = cursor.mark;
            resumes = cursor.was_read;
            saved_cursor = Some(name);
        }
        let after = start.unwrap_or(EntryId::MIN);
        let view = observe_after(&storage, after).await?;
        if let Some(name) = saved_cursor {
            check_cursor_is_of_history(&storage, name, &view).await?;
        }
        let last_given = resumes.then(|| LastGiven::new(after, None, mark));
        if mark.is_none() && after >= view.live_state.top {
            mark = Some(seam::mark_at_top(&view.live_state));
        }

        let end_of_log =
            if query.follow { EntryId::MAX } else { view.top().max(view.manifest.last_gap_end()) };
        let range = IdRange::new(after, query.window.through.min(end_of_log));
        let progress = Progress::new(range, query.direction, query.limit, start.is_none());
        let mut reader = Self {
            entry_count: mark.map(EntryCount::starting_at),
            last_given,
            mark,
            ..Self::new(storage, query, output, view, progress)
        };
        reader.check_last_given(&reader.view.clone()).await?;
        Ok(reader)
    }

    fn new(
        storage: Arc<StreamStorage>,
        query: Query,
        output: ReadOutput,
        view: StorageView,
        progress: Progress,
    ) -> Self {
        Self {
            key_plan: None,
            is_planned: false,
            mark: None,
            entry_count: None,
            holes: HoleFinder::default(),
            last_given: None,
            live_run: None,
            accepted_gaps: Vec::new(),
            page_size: PageSize::for_entries_of(view.live_state.end_entry_bytes),
            doorbell: FollowerDoorbell::new(&storage.live),
            storage,
            query,
            output,
            view,
            progress,
        }
    }

    pub(super) fn view(&self) -> &StorageView {
        &self.view
    }

    pub(crate) async fn run(mut self) -> Result<()> {
        let end = self.progress.remaining.through;
        let mut retry = Retry::forever();
        let (started, start) = (Instant::now(), self.progress.front());
        while !self.progress.is_done() && !self.output.is_closed() {
            // It must have moved, or a caller that resumes from here would never finish.
            let front = self.progress.front();
            if self.query.time_limit.is_some_and(|limit| started.elapsed() >= limit) && front != start {
                self.output.stopped_at.get_or_init(|| front);
                return Ok(());
            }
            if self.has_missed_erasure() {
                self.notify(ReadStep::Erased).await;
                return Ok(());
            }
            match self.step().await {
                Ok(()) => retry.reset(),
                Err(error) if self.query.follow && error.is_transient() => {
                    self.notify(ReadStep::Interrupted(error.clone())).await;
                    retry.after_failure(error).await?;
                }
                Err(error) => return Err(error),
            }
        }
        if !self.query.follow {
            self.notify(ReadStep::Reached(end)).await;
        }
        Ok(())
    }

    fn has_missed_erasure(&self) -> bool {
        self.query.erasure_generation.is_some_and(|known| self.view.erasure().generation > known)
    }

    /// Reads as much as comes from one tier, through one filter, before the next gap.
    async fn step(&mut self) -> Result<()> {
        if self.progress.from_oldest_kept {
            self.progress.remaining.after = self.progress.remaining.after.max(self.view.manifest.floor);
        }
        let known_gaps = self.view.manifest.missing_ranges().chain(self.holes.gap(&self.view));
        let (gaps, range) = self.progress.reach_gaps(known_gaps);
        for gap in gaps {
            if self.is_concerned_by(&gap) && !self.is_accepted(&gap).await {
                self.notify(ReadStep::Gap(gap)).await;
            }
        }
        if let Some(front) = self.front_without_key(range) {
            self.progress.pass(front);
            return Ok(());
        }
        let (range, filter) = match (&self.key_plan, &self.query.ids) {
            (Some(plan), _) => plan.next_part(range, self.progress.direction),
            (None, Some(ids)) => (range, Filter::Ids(Arc::clone(ids))),
            (None, None) => (range, Filter::All),
        };
        if range.is_empty() {
            return Ok(());
        }

        let is_all_live = self.is_planned && seam::server_has_all_after(&self.view, range.after);
        let seam = if is_all_live { EntryId::MIN } else { self.view.manifest.last_archived_id() };
        let front_is_archived = match self.progress.direction {
            Direction::Forward => range.after < seam,
            Direction::Reverse => range.through <= seam,
        };
        if front_is_archived {
            let archived = IdRange::new(range.after, range.through.min(seam));
            return self.read_archive(self.part_for_one_step(archived), filter).await;
        }
        let live_range = IdRange::new(range.after.max(seam), range.through);
        if self.storage.live.connector.is_offline() {
            self.progress.pass(live_range);
            return Ok(());
        }
        self.read_live(self.first_page_of(live_range, &filter), filter).await
    }

    /// A time limit is checked between steps, so with one a step reads no more than a segment.
    fn part_for_one_step(&self, archived: IdRange) -> IdRange {
        if self.query.time_limit.is_none() {
            return archived;
        }
        match (self.progress.direction, self.view.manifest.segments_in(archived)) {
            (Direction::Forward, [first, _, ..]) => IdRange::new(archived.after, first.last.entry()),
            (Direction::Reverse, [.., _, last]) => {
                IdRange::new(last.first.entry().before(), archived.through)
            }
            _ => archived,
        }
    }

    /// If the store cannot say, the gap is reported, which is the safe side to err on.
    async fn is_accepted(&mut self, gap: &Gap) -> bool {
        let is_recorded = gap.cause != GapCause::Expired && self.view.manifest.gaps.contains(gap);
        if let Some(volume) = &self.storage.volume
            && is_recorded
            && !self.accepted_gaps.contains(gap)
        {
            match volume.accepted_gaps(&self.view.manifest).await {
                Ok(accepted) => self.accepted_gaps = accepted,
                Err(error) => tracing::warn!(%error, "the accepted gaps could not be read"),
            }
        }
        self.accepted_gaps.contains(gap)
    }

    async fn read_archive(&mut self, range: IdRange, filter: Filter) -> Result<()> {
        self.live_run = None;
        let scan = Scan {
            range,
            direction: self.progress.direction,
            filter,
            conditions: Arc::clone(&self.query.conditions),
            fields: self.query.fields.clone(),
            limit: self.progress.events_left,
        };
        let volume = Arc::clone(self.storage.volume_for(&self.view.live_state)?);
        let mut row_groups = volume.scan(&self.view.manifest, scan);
        while !self.progress.has_reached_limit() {
            match row_groups.try_next().await {
                Ok(Some(events)) => {
                    self.output.cost.row_groups.fetch_add(1, Ordering::Relaxed);
                    self.give(events).await;
                }
                Ok(None) => break,
                // The segment has been merged or expired since the scan was planned.
                Err(error) if volume.is_plan_outdated(&self.view.manifest, &error) => {
                    return self.renew_view_after(EntryId::MIN).await;
                }
                Err(error) => return Err(error),
            }
        }
        self.progress.pass(range);
        Ok(())
    }

    async fn read_live(&mut self, range: IdRange, filter: Filter) -> Result<()> {
        let LivePage { mut events, reaches_end, live_state } = self.fetch_page(range, &filter).await?;
        self.output.cost.live_entries.fetch_add(events.len() as u64, Ordering::Relaxed);
        let top_before_page = self.view.top();
        let has_new_state = live_state.is_some();
        if let Some(live_state) = live_state {
            if self.may_have_gone_back(&live_state) {
                return self.renew_view_after(range.after).await;
            }
            if self.may_have_been_repaired(&live_state) {
                let view = observe(&self.storage).await?;
                return self.adopt_view(view).await;
            }
            if self.is_planned && !is_same_log(&self.view.live_state, &live_state) {
                return self.renew_view_after(range.after).await;
            }
            self.view.live_state = live_state;
            if self.has_missed_erasure() {
                return Ok(());
            }
        }

        // A trim has taken some of these archived events meanwhile, so the next step reads them from the archive.
        if range.after < self.view.manifest.last_archived_id()
            && !seam::server_has_all_after(&self.view, range.after)
        {
            return Ok(());
        }

        // A page that stops short of the end covers only the ids as far as its last entry.
        let last_id = events.last().map(Event::entry);
        let covered = match (last_id.filter(|_| !reaches_end), self.progress.direction) {
            (Some(last), Direction::Forward) => IdRange::new(range.after, last),
            (Some(last), Direction::Reverse) => IdRange::new(last.before(), range.through),
            (None, _) => range,
        };

        if seam::needs_newer_manifest(&self.view, covered.after, self.mark) {
            // This fails, naming the right store, if this client could never get that manifest.
            self.storage.volume_for(&self.view.live_state)?;
            let view = observe(&self.storage).await?;
            return self.adopt_view(view).await;
        }
        // Trims take the oldest entries, so a read in reverse meets a loss only with its last page.
        if covered.after == range.after
            && let Some(gap) =
                seam::find_loss(&self.view, range.after, self.mark, self.progress.from_oldest_kept)
        {
            filter.retain_matching(&mut events);
            return self.report_loss(gap, range, events).await;
        }

        if self.holes.search(&self.storage, &self.view, range.after).await? {
            if self.view.live_state.has_tail_reader {
                self.holes = HoleFinder::default();
                wait_for_tail_reader(&self.storage, &self.view).await?;
                return self.renew_view_after(EntryId::MIN).await;
            }
            // The next step reports the gap when the read comes to it.
            return Ok(());
        }

        if !self.progress.is_reverse() {
            let top = self.view.live_state.top;
            let has_read_to_top = last_id == Some(top) || (covered.through >= top && top == top_before_page);
            self.count_entries(&filter, events.len(), has_new_state && has_read_to_top).await;
            self.note_page(range.after, &events);
        }
        filter.retain_matching(&mut events);
        self.give(events).await;

        if reaches_end && self.query.follow && range.through > top_before_page {
            // The range reaches into the future. Only entries that existed before the page are sure to be in it.
            let read_through = last_id.unwrap_or(range.after).max(top_before_page);
            return self.wait_for_events(read_through).await;
        }
        self.progress.pass(covered);
        Ok(())
    }

    fn note_page(&mut self, after: EntryId, events: &[Event]) {
        let Some(last) = events.last() else {
            return;
        };
        let page_end = PageEnd { last_id: last.entry(), entries: events.len() as u64 };
        self.mark = seam::advance_mark(self.mark, after, page_end, &self.view.live_state);
        self.last_given = Some(LastGiven::new(last.entry(), Some(last.clone()), self.mark));
        self.live_run.get_or_insert_with(|| LiveRun::starting_after(after)).extend(events);
    }

    /// Reports what a stream with no history has lost from its middle, each time that the count can be checked.
    async fn count_entries(&mut self, filter: &Filter, entries: usize, has_read_to_top: bool) {
        if self.view.has_history() || matches!(filter, Filter::Ids(_)) {
            self.entry_count = None;
            return;
        }
        if let Some(count) = &mut self.entry_count {
            count.add(entries);
        }
        if has_read_to_top {
            let live_state = &self.view.live_state;
            let count = self.entry_count.replace(EntryCount::starting_at(seam::mark_at_top(live_state)));
            if let Some(gap) = count.and_then(|count| count.shortfall(live_state)) {
                self.notify(ReadStep::Gap(gap)).await;
            }
        }
    }

    /// Returns whether a newer state may be of another key or server, so that its counts cannot be compared.
    fn may_have_gone_back(&self, later: &LiveState) -> bool {
        let earlier = &self.view.live_state;
        later.connection != earlier.connection
            || later.epoch != earlier.epoch
            || later.entries_added < earlier.entries_added
            || self.last_given.as_ref().is_some_and(|given| given.cannot_have_been_in(later))
    }

    fn may_have_been_repaired(&self, later: &LiveState) -> bool {
        let is_news = later.absent_through > self.view.live_state.absent_through;
        is_news && self.live_run.as_ref().is_some_and(|run| run.since < later.absent_through)
    }

    async fn fetch_page(&mut self, range: IdRange, filter: &Filter) -> Result<LivePage> {
        let live = &self.storage.live;
        if let Filter::Ids(ids) = filter {
            let mut ids: Vec<_> = ids.iter().copied().filter(|id| range.contains(*id)).collect();
            if self.progress.is_reverse() {
                ids.reverse();
            }
            let (events, live_state) = live.page_of_ids(&ids).await?;
            return Ok(LivePage { events, reaches_end: true, live_state: Some(live_state) });
        }
        // Under a filter, there is no telling how many entries it will take to reach the limit.
        if let (Some(events_left), Filter::All, []) =
            (self.progress.events_left, filter, &*self.query.conditions)
        {
            self.page_size = self.page_size.at_most(events_left);
        }
        let known = Some(&self.view.live_state).filter(|known| self.allows_quick_check(range, known));
        live.page(range, self.progress.direction, &mut self.page_size, known).await
    }

    fn allows_quick_check(&self, range: IdRange, known: &LiveState) -> bool {
        // Archived entries may go from the middle at any moment, and only the full check shows that.
        let is_unarchived = range.after >= known.last_archived_id().max(known.last_gap_end);
        let starts_after_an_entry = self.last_given.as_ref().is_some_and(|given| given.id == range.after);
        // On a stream with no history, a hole shows only in a count that is checked against a new state.
        let needs_count = known.may_have_holes && !self.view.has_history();
        is_unarchived && !needs_count && (starts_after_an_entry || self.progress.is_reverse())
    }

    /// `page` holds the entries that are left above the loss.
    async fn report_loss(&mut self, gap: Gap, range: IdRange, page: Vec<Event>) -> Result<()> {
        wait_for_tail_reader(&self.storage, &self.view).await?;
        // An archiver may have committed what is gone, and not yet told the server.
        if self.view.has_history() {
            let latest = self.storage.volume_for(&self.view.live_state)?.refresh().await?;
            if latest.commit > self.view.manifest.commit {
                return self.renew_view_after(EntryId::MIN).await;
            }
        }
        let is_concerned = self.is_concerned_by(&gap);
        // In reverse, the page comes before the gap. Going forward it comes after, and the next step reads it again.
        if self.progress.is_reverse() {
            self.give(page).await;
        }
        if is_concerned {
            self.notify(ReadStep::Gap(gap)).await;
        }
        self.entry_count = None;
        let removed_through = self.view.live_state.removed_through();
        self.progress.pass(IdRange::new(range.after, removed_through.min(range.through)));
        Ok(())
    }

    /// Tells the consumer that a follower has caught up, and blocks until there may be more.
    async fn wait_for_events(&mut self, read_through: EntryId) -> Result<()> {
        self.progress.pass(IdRange::new(EntryId::MIN, read_through));
        let remaining = self.progress.remaining;
        let end_is_past = remaining.through.ms() < self.view.live_state.now_ms.saturating_sub(LATE_APPEND_MS);
        if self.progress.has_reached_limit() || (end_is_past && self.view.top() <= read_through) {
            self.progress.pass(remaining);
            return Ok(());
        }

        self.notify(ReadStep::Reached(remaining.after)).await;
        if self.view.top() > remaining.after {
            return Ok(());
        }
        self.doorbell.wait(&self.storage.live, remaining.after).await
    }

    /// Takes a new view that is good for reading what lies after `after`.
    async fn renew_view_after(&mut self, after: EntryId) -> Result<()> {
        let view = observe_after(&self.storage, after).await?;
        self.adopt_view(view).await
    }

    /// Goes on with a newer view, unless the log has lost what this read was to give.
    async fn adopt_view(&mut self, new: StorageView) -> Result<()> {
        let old = &self.view;
        let remaining = self.progress.remaining;
        if self.is_planned && !is_same_log(&old.live_state, &new.live_state) {
            self.notify(ReadStep::Interrupted(too_busy())).await;
            self.progress.pass(remaining);
            return Ok(());
        }
        let history_has_ended = old.has_history() && new.manifest.history != old.manifest.history;
        let count_has_fallen = new.live_state.entries_added < old.live_state.entries_added;
        let top_has_fallen = new.top() < old.top().min(remaining.through);
        // With a history, the count also falls when a wiped stream is restored, and that loses nothing archived.
        let was_rolled_back = top_has_fallen || (count_has_fallen && !new.has_history());

        if history_has_ended && new.status == SyncStatus::Detached {
            let after = remaining.after;
            return Err(error!(
                HistoryMissing,
                "it was detached from its history; read it again after {after}"
            ));
        }
        if history_has_ended || (was_rolled_back && !self.query.follow) {
            return Err(error!(
                HistoryMissing,
                "it was deleted or rolled back while events after {} through {} were still to be read",
                remaining.after,
                remaining.through.min(old.top())
            ));
        }

        self.check_last_given(&new).await?;
        if let Some(run) = &self.live_run
            && let Some(gap) = overtaken_by_repair(&self.view, &new, IdRange::new(run.since, remaining.after))
        {
            self.notify(ReadStep::RolledBack(gap)).await;
        }

        // Counts are of the entries of one key, so they mean nothing for another.
        if count_has_fallen || new.live_state.epoch != self.view.live_state.epoch {
            self.forget_counts();
        }
        self.view = new;
        Ok(())
    }

    /// Tells the consumer if the log no longer has the last event that it was given.
    async fn check_last_given(&mut self, view: &StorageView) -> Result<()> {
        let Some(last_given) = &self.last_given else {
            return Ok(());
        };
        match last_given.find(&self.storage, view).await? {
            // If the counts speak against it, keeping it would only have it looked for again at every page.
            Whereabouts::NotTakenBack if !last_given.cannot_have_been_in(&view.live_state) => return Ok(()),
            Whereabouts::NotTakenBack | Whereabouts::Archived => {}
            Whereabouts::TakenBack(mut gap) => {
                if let Some(run) = &self.live_run {
                    gap = run.widen(gap, self.view.live_state.last_archived_id());
                }
                // New events may get ids among those that were taken back.
                self.progress.remaining.after = gap.after;
                self.forget_counts();
                self.notify(ReadStep::RolledBack(gap)).await;
            }
        }
        self.last_given = None;
        self.live_run = None;
        Ok(())
    }

    fn forget_counts(&mut self) {
        self.mark = None;
        self.entry_count = None;
        self.holes = HoleFinder::default();
    }

    async fn give(&mut self, mut events: Vec<Event>) {
        for condition in self.query.conditions.iter() {
            let test = condition.test();
            events.retain(|event| event.value_at(condition.name()).is_some_and(|value| test(&value)));
        }
        self.progress.pass_events(&mut events);
        if !events.is_empty() {
            self.output.send(ReadStep::Events(events)).await;
        }
    }

    /// Whatever lies beyond the limit, such as a gap, is none of the consumer's concern.
    async fn notify(&self, step: ReadStep) {
        if !self.progress.has_reached_limit() {
            self.output.send(step).await;
        }
    }
}

/// Returns whether the log can only have grown between the two states.
fn is_same_log(earlier: &LiveState, later: &LiveState) -> bool {
    earlier.connection == later.connection
        && earlier.epoch == later.epoch
        && earlier.absent_through == later.absent_through
        && earlier.erasure == later.erasure
}
