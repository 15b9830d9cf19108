//! Decides what a stream needs, from what a look has seen. It does no I/O.

use std::time::Duration;

use super::urgency::{SEGMENT_WORTHY_BYTES, Unarchived, Urgency};
use crate::maintenance::actions::close;
use crate::maintenance::actions::settle_deletes::has_deletes_to_settle;
use crate::maintenance::settings::Settings;
use crate::maintenance::tail_reader::{FAST_TURNOVER, is_trimmed_fast};
use crate::maintenance::volume_maintenance::VolumeMaintenance;
use crate::model::policy::Policy;
use crate::storage::live::LiveState;
use crate::storage::sync::{StorageView, SyncStatus};

/// A sweep of more than this takes enough memory for only a few to run at once.
const LARGE_SWEEP_BYTES: u64 = 1 << 20;
/// Entries that are past an age limit, yet cannot be trimmed so far, are tried again this often within that limit.
const TRIES_PER_AGE_LIMIT: u32 = 16;

/// What a look has seen.
pub(super) struct Sight<'a> {
    pub(super) live_state: &'a LiveState,
    /// This is `None` if the volume must be read first.
    pub(super) view: Option<&'a StorageView>,
    /// The policy in force, which a pattern may have given or changed since one was recorded.
    pub(super) policy: Option<&'a Policy>,
    pub(super) is_covered_by_pattern: bool,
    pub(super) unarchived: Option<Unarchived>,
    pub(super) events_per_second: f64,
    pub(super) bytes_per_event: u64,
    pub(super) groups_are_unfinished: bool,
    /// How long ago the positions were last compared with the saved ones, if they may have moved since.
    pub(super) positions_unchecked_for: Option<Duration>,
    pub(super) find_orphans: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Plan {
    pub(super) sweep: Option<SweepRequest>,
    pub(super) tidy: Option<TidyRequest>,
    /// When time alone will call for something.
    pub(super) deadline_in: Option<Duration>,
    /// While events keep coming, the next look must be no later than this.
    pub(super) longest_rest: Option<Duration>,
    /// Whether it must be looked at regularly, since what its groups do rings no doorbell.
    pub(super) waits_on_groups: bool,
    /// Whether there is nothing left to watch.
    pub(super) is_finished: bool,
}

/// Every sweep reconciles the tiers and applies the patterns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SweepRequest {
    pub(super) urgency: Urgency,
    pub(super) archiving: Archiving,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Archiving {
    Nothing,
    Little,
    Much,
    /// It needs a tail reader.
    Continuous,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TidyRequest {
    pub(super) check_positions: bool,
    pub(super) find_orphans: bool,
    pub(super) has_large_merge: bool,
}

impl Plan {
    pub(super) fn for_stream(sight: &Sight<'_>, settings: &Settings) -> Self {
        let mut plan = Self { waits_on_groups: sight.groups_are_unfinished, ..Self::default() };
        if sight.view.is_none_or(|view| needs_reconciling(view, sight.policy)) {
            let is_at_risk = sight.events_per_second > 0.0 || sight.live_state.ttl.is_some();
            let urgency = if is_at_risk { Urgency::Due } else { Urgency::Routine };
            plan.sweep = Some(SweepRequest { urgency, archiving: Archiving::Nothing });
        }
        if let Some(policy) = sight.policy {
            plan.add_archiving(sight, policy, settings);
            plan.add_deadline(time_to_next_aging(sight.live_state, policy));
            plan.longest_rest = longest_rest(sight);
        }
        match sight.view {
            Some(view) if view.status == SyncStatus::InSync => plan.add_tidying(sight, view, settings),
            Some(view) if view.is_gone() => {
                plan.add_deadline(
                    VolumeMaintenance { grace: Duration::ZERO, ..settings.volume_maintenance }.due_in(view),
                );
            }
            _ => {}
        }
        plan.is_finished = plan.sweep.is_none() && is_finished(sight);
        plan
    }

    pub(super) fn add_deadline(&mut self, deadline_in: Option<Duration>) {
        self.deadline_in = self.deadline_in.into_iter().chain(deadline_in).min();
    }

    fn add_archiving(&mut self, sight: &Sight<'_>, policy: &Policy, settings: &Settings) {
        let Some(unarchived) = sight.unarchived else {
            return;
        };
        if needs_tail_reader(sight) {
            self.sweep = Some(SweepRequest { urgency: Urgency::Pressing, archiving: Archiving::Continuous });
            return;
        }
        let due_in = unarchived.due_in(policy, settings.max_delay_of(Some(policy)));
        if !due_in.is_zero() {
            return self.add_deadline(Some(due_in));
        }
        self.sweep = Some(SweepRequest {
            urgency: if unarchived.is_pressing() { Urgency::Pressing } else { Urgency::Due },
            archiving: if unarchived.bytes > LARGE_SWEEP_BYTES { Archiving::Much } else { Archiving::Little },
        });
    }

    fn add_tidying(&mut self, sight: &Sight<'_>, view: &StorageView, settings: &Settings) {
        let volume_maintenance =
            VolumeMaintenance { find_orphans: sight.find_orphans, ..settings.volume_maintenance };
        let positions_due_in = time_to_saving_positions(sight, settings.max_delay_of(sight.policy));
        let check_positions = positions_due_in.is_some_and(|wait| wait.is_zero());
        // A tail reader may run for months, so a pattern's change cannot wait for the next sweep.
        let must_change_policy = view.live_state.has_tail_reader && sight.policy != view.policy();

        if check_positions
            || must_change_policy
            || are_notes_outdated(view)
            || has_deletes_to_settle(&view.live_state)
            || volume_maintenance.is_due(view)
        {
            let has_large_merge = volume_maintenance.has_large_merge(view);
            self.tidy =
                Some(TidyRequest { check_positions, find_orphans: sight.find_orphans, has_large_merge });
        } else {
            self.add_deadline(positions_due_in);
            self.add_deadline(volume_maintenance.due_in(view));
        }
    }
}

fn needs_reconciling(view: &StorageView, policy: Option<&Policy>) -> bool {
    let live_state = &view.live_state;
    let has_other_policy = policy != view.policy();
    match view.status {
        SyncStatus::InSync => {
            has_other_policy || live_state.cleared_generation < live_state.erasure.generation
        }
        SyncStatus::Detached => false,
        SyncStatus::NotArchived => {
            let policy_outlived_key = live_state.policy.is_some() && !live_state.meta_is_current;
            (live_state.exists && has_other_policy)
                || (policy_outlived_key && (live_state.exists || live_state.is_under_pattern()))
        }
        // The sweep fails and names the right store. That should be said at once, and not only when events are due.
        SyncStatus::InAnotherStore => policy.is_some_and(|policy| !policy.get_discard()),
        _ if view.is_gone() => has_other_policy || close::is_due(view),
        _ => true,
    }
}

/// A key that a pattern covers stays watched even so, or else each scan would find it and read its volume again.
fn is_finished(sight: &Sight<'_>) -> bool {
    let live_state = sight.live_state;
    let may_need_work_later = |view: &StorageView| view.has_history() && !close::is_finished(&view.manifest);
    live_state.meta_epoch.is_none()
        && !(live_state.exists && sight.is_covered_by_pattern)
        && !sight.view.is_some_and(may_need_work_later)
}

/// Returns whether the server lacks figures that only the store can give.
pub(super) fn are_notes_outdated(view: &StorageView) -> bool {
    let gaps = view.manifest.totals().gaps;
    let knows_accepted_gaps =
        gaps.count == 0 || view.live_state.accepted_gaps.is_some_and(|note| note.gaps == gaps);
    view.live_state.totals.is_none() || !knows_accepted_gaps
}

/// The time of the last save is on the server, so that all archivers together save once in `max_delay`.
fn time_to_saving_positions(sight: &Sight<'_>, max_delay: Duration) -> Option<Duration> {
    let live_state = sight.live_state;
    let saved_ms = live_state.saved_positions.as_ref().map_or(0, |saved| saved.saved_ms);
    let since_save = Duration::from_millis(live_state.now_ms.saturating_sub(saved_ms));
    Some(max_delay.saturating_sub(since_save.min(sight.positions_unchecked_for?)))
}

fn needs_tail_reader(sight: &Sight<'_>) -> bool {
    let live_state = sight.live_state;
    let has_window = live_state.removed_by_others() > 0 && live_state.length > 0;
    let turns_over_fast = sight.events_per_second * FAST_TURNOVER.as_secs_f64() > live_state.length as f64;
    (has_window && turns_over_fast) || is_trimmed_fast(live_state)
}

/// The next look must come well before the events at this pace are worth a segment.
fn longest_rest(sight: &Sight<'_>) -> Option<Duration> {
    let bytes_per_second = sight.events_per_second * sight.bytes_per_event as f64;
    Duration::try_from_secs_f64(SEGMENT_WORTHY_BYTES as f64 / 4.0 / bytes_per_second).ok()
}

/// Returns how long it is until the policy's age limit may let another entry go.
fn time_to_next_aging(live_state: &LiveState, policy: &Policy) -> Option<Duration> {
    let (max_age, oldest) = (policy.get_max_age()?, live_state.first_id?);
    let time_left = |id_ms: u64| {
        let too_old_at = Duration::from_millis(id_ms.saturating_add(1)).saturating_add(max_age);
        too_old_at.saturating_sub(Duration::from_millis(live_state.now_ms))
    };
    if time_left(live_state.top.ms()).is_zero() {
        // Whatever keeps these entries, it is not their age.
        return None;
    }
    // Entries go by whole nodes, and one from the future ages by marks, so no id says when those can go.
    let oldest_tells = oldest.ms() <= live_state.now_ms && !time_left(oldest.ms()).is_zero();
    Some(if oldest_tells { time_left(oldest.ms()) } else { max_age / TRIES_PER_AGE_LIMIT })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::history::{ArchiveTotals, Epoch};
    use crate::model::id::EntryId;
    use crate::storage::archive::Manifest;

    const SECOND: Duration = Duration::from_secs(1);

    /// A stream of 1,000 entries from the seconds 100 to 200, seen at the second 300.
    fn in_sync(policy: Policy) -> StorageView {
        let epoch = Some(Epoch::from_stored("epoch"));
        let live_state = LiveState {
            now_ms: 300_000,
            exists: true,
            length: 1000,
            entries_added: 1000,
            first_id: Some(EntryId::new(100_000, 0)),
            top: EntryId::new(200_000, 0),
            meta_epoch: epoch.clone(),
            meta_is_current: true,
            totals: Some(ArchiveTotals::default()),
            ..LiveState::default()
        };
        let manifest = Arc::new(Manifest { epoch, policy: Some(policy), ..Manifest::default() });
        StorageView { live_state, manifest, status: SyncStatus::InSync }
    }

    fn sight(view: &StorageView) -> Sight<'_> {
        Sight {
            live_state: &view.live_state,
            view: Some(view),
            policy: view.policy(),
            is_covered_by_pattern: false,
            unarchived: None,
            events_per_second: 0.0,
            bytes_per_event: 100,
            groups_are_unfinished: false,
            positions_unchecked_for: None,
            find_orphans: false,
        }
    }

    fn plan(sight: Sight<'_>) -> Plan {
        Plan::for_stream(&sight, &Settings::default())
    }

    #[test]
    fn an_idle_stream_has_no_work_and_no_deadline() {
        assert_eq!(plan(sight(&in_sync(Policy::archive().max_len(10)))), Plan::default());
    }

    #[test]
    fn time_alone_brings_a_stream_back_for_its_delay_its_age_limit_and_its_positions() {
        let view = in_sync(Policy::archive());
        let waiting = Unarchived { count: 1, age: SECOND * 20, ..Unarchived::default() };
        assert_eq!(plan(Sight { unarchived: Some(waiting), ..sight(&view) }).deadline_in, Some(SECOND * 40));
        let moved = Sight { positions_unchecked_for: Some(SECOND * 10), ..sight(&view) };
        assert_eq!(plan(moved).deadline_in, Some(SECOND * 50));

        let aging = |seconds| plan(sight(&in_sync(Policy::archive().max_age(SECOND * seconds)))).deadline_in;
        assert_eq!(aging(230), Some(Duration::from_millis(30_001)));
        assert_eq!(aging(160), Some(SECOND * 10));
        assert_eq!(aging(50), None);
    }

    #[test]
    fn only_a_stream_that_others_trim_fast_gets_a_tail_reader() {
        let archiving_at = |events_per_second, entries_added| {
            let mut view = in_sync(Policy::archive());
            view.live_state.entries_added = entries_added;
            let unarchived = Some(Unarchived { count: 1, ..Unarchived::default() });
            plan(Sight { events_per_second, unarchived, ..sight(&view) }).sweep.map(|sweep| sweep.archiving)
        };
        assert_eq!(archiving_at(300.0, 5000), Some(Archiving::Continuous));
        assert_eq!(archiving_at(200.0, 5000), None);
        assert_eq!(archiving_at(300.0, 1000), None);
    }
}
