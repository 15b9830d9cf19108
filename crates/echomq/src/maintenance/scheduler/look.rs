//! One look at one stream: it arms the doorbell, reads the server, trims, renews the figures and makes a plan.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::plan::{Plan, Sight};
use super::urgency::Unarchived;
use crate::maintenance::actions::archive::has_unarchived;
use crate::maintenance::actions::trim::trim;
use crate::maintenance::settings::Settings;
use crate::maintenance::summary::StreamSummary;
use crate::maintenance::watchlist::ListedStream;
use crate::model::error::{ErrorKind, Result};
use crate::model::history::CommitNumber;
use crate::model::id::EntryId;
use crate::model::keys::StreamName;
use crate::model::metric_label::counter_label;
use crate::model::pattern_set::PatternSet;
use crate::model::policy::Policy;
use crate::storage::live::{LiveState, Probe};
use crate::storage::sync::{StorageView, SyncStatus, view_from_memory};
use crate::valkey::{Bell, ConnectionId};

/// A pace is taken over at least this long, so that three events together do not look like a flood.
const SHORTEST_PACE_PERIOD: Duration = Duration::from_millis(50);
const TIME_FOR_GROUPS: Duration = Duration::from_millis(500);
/// The figures of groups that have not moved are read again after this many ticks.
const TICKS_FOR_STILL_GROUPS: u32 = 15;
/// Orphans come only from lost races and crashes, and finding them takes a listing.
const COMMITS_PER_ORPHAN_SEARCH: u64 = 1024;

/// One stream's doorbell. It tells the scheduler once, however often it rings before the next look.
pub(super) struct StreamBell {
    bell: Bell,
    state: Arc<BellState>,
}

#[derive(Default)]
struct BellState {
    is_armed: AtomicBool,
    has_rung: AtomicBool,
}

impl StreamBell {
    pub(super) fn new(name: StreamName, scheduler: mpsc::UnboundedSender<StreamName>) -> Self {
        let state = Arc::new(BellState::default());
        let shared = Arc::clone(&state);
        let bell = Arc::new(move || {
            shared.is_armed.store(false, Ordering::SeqCst);
            if !shared.has_rung.swap(true, Ordering::SeqCst) {
                // The scheduler is gone only once the archiver has stopped.
                drop(scheduler.send(name.clone()));
            }
        });
        Self { bell, state }
    }
}

/// What earlier looks and earlier work have left for the next look.
#[derive(Clone, Copy, Default)]
pub(super) struct Recollection {
    pub(super) last_look: Option<LastLook>,
    /// Whether the store is known to have a volume for it, or the server to have had its state.
    pub(super) may_have_history: bool,
    pub(super) positions_checked_at: Option<Instant>,
    pub(super) are_positions_held_back: bool,
    /// The commit as of the last search for orphans, or as of the first look.
    pub(super) orphans_searched_at: Option<CommitNumber>,
    /// Whether a sweep has failed since then, and so may have left one.
    pub(super) may_have_orphans: bool,
}

#[derive(Clone, Copy)]
pub(super) struct LastLook {
    time: Instant,
    pub(super) connection: ConnectionId,
    pub(super) commit: CommitNumber,
    pub(super) probe: Probe,
    /// A digest of the groups, the policy, the last commit, and what the gateway's clients have asked for.
    digest: u64,
    last_archived: EntryId,
    entries_added: u64,
    removed_by_others: u64,
    has_cursors: bool,
    /// When unarchived events were first seen. A stock client's ids need not tell their age.
    unarchived_since: Option<Instant>,
    groups_described_at: Option<Instant>,
    groups_have_moved: bool,
    positions_moved_at: Instant,
    /// Whether the stream, as this look saw it, had nothing more to trim.
    is_trimmed_as_seen: bool,
    waits_on_groups: bool,
    /// The server remembers an armed key until that changes. So one that is about to be forgotten is not armed.
    may_arm_next: bool,
}

pub(super) struct Looked {
    pub(super) plan: Plan,
    pub(super) last_look: Option<LastLook>,
    pub(super) may_have_history: bool,
    pub(super) has_grown: bool,
    /// Whether it must be looked at again after its rest, to arm its doorbell or to see whether it is still busy.
    pub(super) needs_second_look: bool,
    /// Whether the server tracks keys, if this look has asked it to.
    pub(super) is_tracked: Option<bool>,
}

impl Looked {
    fn finished() -> Self {
        let plan = Plan { is_finished: true, ..Plan::default() };
        Self {
            plan,
            last_look: None,
            may_have_history: false,
            has_grown: false,
            needs_second_look: false,
            is_tracked: None,
        }
    }
}

pub(super) struct Look {
    pub(super) stream: Arc<ListedStream>,
    pub(super) bell: Arc<StreamBell>,
    pub(super) patterns: Arc<PatternSet>,
    pub(super) settings: Settings,
    pub(super) recollection: Recollection,
}

impl Look {
    pub(super) async fn run(self) -> Result<Looked> {
        let live = &self.stream.storage.live;
        let has_rung = self.bell.state.has_rung.swap(false, Ordering::SeqCst);
        // A command would keep trying for a whole timeout, and the scheduler has better ways to wait for a server.
        live.connector.connection_for_reads(live.route.slot).await?;
        // This comes before the read, so that every change is either seen by this look or rings the bell.
        let is_tracked = if has_rung { None } else { self.arm_bell().await };

        let live_state = match live.read_state().await {
            // The name now holds another type of value, and nothing of ours is left.
            Err(error) if error.kind() == ErrorKind::Invalid && !live.has_meta().await? => {
                return Ok(Looked::finished());
            }
            read => read?,
        };
        let may_have_history = self.recollection.may_have_history || live_state.meta_epoch.is_some();
        if !live_state.exists && !may_have_history {
            return Ok(Looked::finished());
        }
        if self.last().is_some_and(|last| last.connection != live_state.connection) {
            self.bell.state.is_armed.store(false, Ordering::SeqCst);
        }

        let has_grown = self.last().is_some_and(|last| live_state.entries_added != last.entries_added);
        let (plan, last_look) = self.examine(live_state, has_rung).await?;
        let is_armed = self.bell.state.is_armed.load(Ordering::SeqCst);
        let needs_second_look = match is_tracked {
            Some(false) => has_grown,
            _ => has_grown || (!is_armed && last_look.may_arm_next),
        };
        Ok(Looked {
            plan,
            last_look: Some(last_look),
            may_have_history,
            has_grown,
            needs_second_look,
            is_tracked,
        })
    }

    fn last(&self) -> Option<&LastLook> {
        self.recollection.last_look.as_ref()
    }

    /// Returns whether the server tracks keys, or `None` if it was not asked.
    async fn arm_bell(&self) -> Option<bool> {
        let last = self.last().filter(|last| last.may_arm_next)?;
        let state = &self.bell.state;
        if state.is_armed.swap(true, Ordering::SeqCst) {
            return None;
        }
        let suffixes: &[&str] = if last.has_cursors { &["meta", "cursors"] } else { &["meta"] };
        let armed = self.stream.storage.live.ring_on_change(suffixes, &self.bell.bell).await;
        let is_armed = armed.unwrap_or_else(|error| {
            // The server may have no room for one more connection, and the stream must be looked after all the same.
            tracing::debug!(%error, "a doorbell could not be armed");
            false
        });
        state.is_armed.fetch_and(is_armed, Ordering::SeqCst);
        Some(is_armed)
    }

    async fn examine(&self, live_state: LiveState, has_rung: bool) -> Result<(Plan, LastLook)> {
        let storage = &self.stream.storage;
        let mut view = view_from_memory(storage, &live_state);
        let policy = self.policy_in_force(&live_state, view.as_ref());
        let mut live_state = live_state;
        let can_trim = view.as_ref().is_some_and(|view| can_trim(view, policy.as_ref()));
        let mut is_trimmed_as_seen = can_trim;
        if can_trim && self.may_have_more_to_trim(&live_state) && trim(&storage.live, &live_state).await? > 0
        {
            // Events that come between the trim and this read are for the next look to trim.
            is_trimmed_as_seen = false;
            live_state = storage.live.read_state().await?;
            view = view_from_memory(storage, &live_state);
        }
        if view
            .as_ref()
            .is_some_and(|view| view.status == SyncStatus::InSync || view.is_gone() || !view.has_history())
        {
            self.stream.is_settled.store(true, Ordering::Relaxed);
        }

        let has_cursors = live_state.store_url.is_some() && storage.live.has_cursors().await?;
        let mut now = self.note(&live_state, has_cursors, has_rung);
        let time_for_groups = self.should_describe_groups(&now).then_some(TIME_FOR_GROUPS);
        let summary = self.stream.renew_figures(&live_state, policy.clone(), time_for_groups).await?;
        if time_for_groups.is_some() {
            now.groups_described_at = Some(now.time);
            now.groups_have_moved = false;
        }
        if self.last().is_none() {
            // An alert can see a counter rise only if it has seen it at zero.
            let label = counter_label(storage.name(), policy.as_ref());
            metrics::counter!("emq_sweep_errors_total", "stream" => label).increment(0);
        }

        let unarchived = self.measure_unarchived(&live_state, view.as_ref(), &summary, &mut now);
        let has_positions = !live_state.groups.is_empty()
            || has_cursors
            || live_state.saved_positions.is_some()
            || live_state.has_hidden;
        let sight = Sight {
            live_state: &live_state,
            view: view.as_ref(),
            policy: policy.as_ref(),
            is_covered_by_pattern: self.patterns.covers(storage.name()),
            unarchived,
            events_per_second: self.events_per_second(&now),
            bytes_per_event: summary.live_bytes / live_state.length.max(1),
            groups_are_unfinished: are_groups_unfinished(&live_state, &summary, &now),
            positions_unchecked_for: self.positions_unchecked_for(&now).filter(|_| has_positions),
            find_orphans: self.should_find_orphans(live_state.published_commit),
        };
        let plan = Plan::for_stream(&sight, &self.settings);
        now.is_trimmed_as_seen = is_trimmed_as_seen;
        now.waits_on_groups = plan.waits_on_groups;
        now.may_arm_next = live_state.exists || plan.sweep.is_none();
        Ok((plan, now))
    }

    fn policy_in_force(&self, live_state: &LiveState, view: Option<&StorageView>) -> Option<Policy> {
        if view.is_some_and(|view| view.status == SyncStatus::Detached) {
            return None;
        }
        let recorded = view.map_or(live_state.policy.as_ref(), StorageView::policy);
        self.patterns.policy_in_force(self.stream.storage.name(), recorded)
    }

    /// Entries that are already archived grow old, or are finished by groups, while nothing else happens.
    fn may_have_more_to_trim(&self, live_state: &LiveState) -> bool {
        let is_unchanged =
            |last: &LastLook| last.probe == Probe::of(live_state) && last.digest == digest_of(live_state);
        let may_have_aged = live_state.policy.as_ref().is_some_and(|policy| policy.get_max_age().is_some())
            && live_state.length > 0;
        may_have_aged || !self.last().is_some_and(|last| last.is_trimmed_as_seen && is_unchanged(last))
    }

    /// Returns what the next look must know of this one, as far as the state tells.
    fn note(&self, live_state: &LiveState, has_cursors: bool, has_rung: bool) -> LastLook {
        let time = Instant::now();
        let digest = digest_of(live_state);
        let probe = Probe::of(live_state);
        let last = self.last();
        let has_changed = last.is_none_or(|last| last.digest != digest || last.probe != probe);
        let had_cursors = last.is_some_and(|last| last.has_cursors);
        if has_cursors && !had_cursors {
            self.bell.state.is_armed.store(false, Ordering::SeqCst);
        }
        let cursors_are_still =
            !has_rung && had_cursors == has_cursors && self.bell.state.is_armed.load(Ordering::SeqCst);
        let cursors_may_have_moved = (has_cursors || had_cursors) && !cursors_are_still;
        let still_since =
            last.filter(|last| !has_changed && !cursors_may_have_moved && !last.waits_on_groups);
        LastLook {
            time,
            connection: live_state.connection,
            commit: live_state.published_commit,
            probe,
            digest,
            last_archived: live_state.last_archived_id(),
            entries_added: live_state.entries_added,
            removed_by_others: live_state.removed_by_others(),
            has_cursors,
            unarchived_since: None,
            groups_described_at: last.and_then(|last| last.groups_described_at),
            groups_have_moved: has_changed || last.is_some_and(|last| last.groups_have_moved),
            positions_moved_at: still_since.map_or(time, |last| last.positions_moved_at),
            is_trimmed_as_seen: false,
            waits_on_groups: false,
            may_arm_next: false,
        }
    }

    /// Counting a group's lag can take thousands of entries, so it is not done at every look.
    fn should_describe_groups(&self, now: &LastLook) -> bool {
        let ticks = if now.groups_have_moved { 1 } else { TICKS_FOR_STILL_GROUPS };
        now.groups_described_at.is_none_or(|time| now.time - time >= self.settings.tick * ticks)
    }

    fn events_per_second(&self, now: &LastLook) -> f64 {
        self.last().map_or(0.0, |last| {
            let period = (now.time - last.time).max(SHORTEST_PACE_PERIOD);
            now.entries_added.saturating_sub(last.entries_added) as f64 / period.as_secs_f64()
        })
    }

    /// The server's own counts serve while the manifest is out of date, so that a busy stream never waits for that.
    fn measure_unarchived(
        &self,
        live_state: &LiveState,
        view: Option<&StorageView>,
        summary: &StreamSummary,
        now: &mut LastLook,
    ) -> Option<Unarchived> {
        let archives = summary.policy.as_ref().is_some_and(|policy| !policy.get_discard());
        if !archives || !live_state.meta_is_current || live_state.store_url.is_none() {
            return None;
        }
        let uncounted = live_state.entries_added.saturating_sub(live_state.accounted_entries);
        let has_any = match view.filter(|view| view.status == SyncStatus::InSync) {
            Some(view) => has_unarchived(live_state, &view.manifest),
            None => uncounted > 0,
        };
        if !has_any {
            return None;
        }

        let waiting_since = self.last().filter(|last| last.last_archived == live_state.last_archived_id());
        let since = *now
            .unarchived_since
            .insert(waiting_since.and_then(|last| last.unarchived_since).unwrap_or(now.time));
        let since_ms =
            summary.unarchived_since.map_or(live_state.now_ms, |time| time.as_millisecond().unsigned_abs());
        let age_by_id = Duration::from_millis(live_state.now_ms.saturating_sub(since_ms));
        let count = summary.total.saturating_sub(summary.archived).max(uncounted);
        Some(Unarchived {
            count,
            bytes: (summary.live_bytes / live_state.length.max(1))
                .saturating_mul(count.min(live_state.length)),
            age: age_by_id.max(now.time - since),
            ttl: live_state.ttl,
            window_of_others: (now.removed_by_others > 0).then_some(live_state.length),
            others_have_just_trimmed: now.removed_by_others
                > self.last().map_or(0, |last| last.removed_by_others),
            are_wished_gone: live_state.wishes_reach_unarchived(),
        })
    }

    fn positions_unchecked_for(&self, now: &LastLook) -> Option<Duration> {
        match self.recollection.positions_checked_at {
            Some(checked_at)
                if checked_at > now.positions_moved_at && !self.recollection.are_positions_held_back =>
            {
                None
            }
            Some(checked_at) => Some(now.time - checked_at),
            None => Some(Duration::MAX),
        }
    }

    fn should_find_orphans(&self, commit: CommitNumber) -> bool {
        let stretch = |commit: CommitNumber| commit.get() / COMMITS_PER_ORPHAN_SEARCH;
        let is_time = self
            .recollection
            .orphans_searched_at
            .is_some_and(|searched_at| stretch(commit) > stretch(searched_at));
        is_time || self.recollection.may_have_orphans
    }
}

/// The script goes by the policy on the server, and that may discard what a pattern now says to keep.
fn can_trim(view: &StorageView, policy: Option<&Policy>) -> bool {
    let is_in_order =
        matches!(view.status, SyncStatus::InSync | SyncStatus::NotArchived | SyncStatus::InAnotherStore);
    is_in_order && policy.is_some() && view.live_state.policy.as_ref() == policy
}

fn digest_of(live_state: &LiveState) -> u64 {
    let mut hasher = DefaultHasher::new();
    (live_state.published_commit.get(), format!("{:?}", live_state.policy)).hash(&mut hasher);
    (live_state.wished_count, live_state.wished_through, live_state.has_unsaved_hidden).hash(&mut hasher);
    for group in &live_state.groups {
        (&group.name, group.position, group.pending).hash(&mut hasher);
    }
    hasher.finish()
}

fn are_groups_unfinished(live_state: &LiveState, summary: &StreamSummary, now: &LastLook) -> bool {
    let has_live_work =
        live_state.groups.iter().any(|group| group.pending > 0 || group.position < live_state.top);
    let has_archived_work =
        summary.group_details.iter().any(|group| group.pending > 0 || group.owed > Some(0));
    let figures_are_stale = now.groups_have_moved && !live_state.groups.is_empty();
    has_live_work || has_archived_work || figures_are_stale
}
