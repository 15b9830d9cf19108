//! Takes the work that plans ask for, and runs a bounded amount of it at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::plan::{Archiving, Plan, SweepRequest, TidyRequest};
use super::pool::Pool;
use super::urgency::Urgency;
use super::watched::{Stage, Watched, Work};
use super::work::{Worked, Worker};
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::ListedStream;
use crate::model::error::Result;
use crate::model::keys::StreamName;
use crate::model::tasks::in_own_task;

const LONGEST_YIELD_TO_TIDYING: Duration = Duration::from_millis(500);

/// Each kind has a pool of its own, so that none delays another.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    SmallSweep,
    LargeSweep,
    TailReader,
    Tidying,
    LargeMerge,
}

impl Kind {
    const ALL: [Self; 5] =
        [Self::SmallSweep, Self::LargeSweep, Self::TailReader, Self::Tidying, Self::LargeMerge];

    /// Small work mostly waits for the store. Large work is what takes the archiver's memory.
    fn most_at_once(self) -> usize {
        match self {
            Self::SmallSweep => 32,
            Self::LargeSweep => 3,
            Self::TailReader => 64,
            Self::Tidying => 8,
            Self::LargeMerge => 1,
        }
    }

    fn of_sweep(request: SweepRequest) -> Self {
        match request.archiving {
            Archiving::Nothing | Archiving::Little => Self::SmallSweep,
            Archiving::Much => Self::LargeSweep,
            Archiving::Continuous => Self::TailReader,
        }
    }

    fn is_sweep(self) -> bool {
        !matches!(self, Self::Tidying | Self::LargeMerge)
    }
}

pub(super) struct WorkDone {
    pub(super) name: StreamName,
    kind: Kind,
    began: Instant,
    outcome: Result<Worked>,
}

pub(super) struct WorkPools {
    worker: Worker,
    settings: Settings,
    /// These are in the order of [`Kind::ALL`].
    pools: [Pool; 5],
    tasks: JoinSet<WorkDone>,
}

impl WorkPools {
    pub(super) fn new(worker: Worker, settings: Settings) -> Self {
        let pools = Kind::ALL.map(|kind| Pool::of_size(kind.most_at_once()));
        Self { worker, settings, pools, tasks: JoinSet::new() }
    }

    fn pool(&mut self, kind: Kind) -> &mut Pool {
        &mut self.pools[kind as usize]
    }

    /// Puts the plan's work in line. If some must wait, this returns how soon to ask for it again.
    pub(super) fn request(&mut self, watched: &mut Watched, plan: &Plan) -> Option<Duration> {
        let tidy_wait = plan.tidy.and_then(|request| self.request_tidying(watched, request));
        let sweep_wait = plan.sweep.and_then(|request| {
            time_to_yield_to_tidying(watched, request).or_else(|| self.request_sweep(watched, request))
        });
        sweep_wait.into_iter().chain(tidy_wait).min()
    }

    fn request_sweep(&mut self, watched: &mut Watched, mut request: SweepRequest) -> Option<Duration> {
        if request.archiving == Archiving::Continuous && !self.pool(Kind::TailReader).has_room() {
            request.archiving = Archiving::Little;
        }
        let work = &mut watched.sweeping;
        match work.stage {
            Stage::Running(_) => return None,
            Stage::InLine(earlier, _)
                if earlier.urgency <= request.urgency && earlier.archiving >= request.archiving =>
            {
                return None;
            }
            Stage::InLine(earlier, ticket) => self.pool(Kind::of_sweep(earlier)).leave(ticket),
            Stage::None => {
                // Archiving need not wait for a tick after a sweep that only reconciled.
                let is_repeat = |last: SweepRequest| {
                    (last.archiving == Archiving::Nothing) == (request.archiving == Archiving::Nothing)
                };
                let must_keep_tick = request.urgency != Urgency::Pressing
                    && work.last.is_some_and(|(last, _)| is_repeat(last));
                if let Some(wait) = time_to_wait(work, must_keep_tick, &self.settings) {
                    return Some(wait);
                }
            }
        }
        // A stream that keeps failing must not keep the healthy ones waiting.
        let urgency = if work.failures.in_a_row > 0 { Urgency::Routine } else { request.urgency };
        let ticket = self.pool(Kind::of_sweep(request)).join(watched.stream.storage.name().clone(), urgency);
        work.stage = Stage::InLine(request, ticket);
        None
    }

    fn request_tidying(&mut self, watched: &mut Watched, request: TidyRequest) -> Option<Duration> {
        // The look that follows the sweep asks again.
        let has_short_sweep =
            matches!(watched.sweeping.stage, Stage::Running(sweep) if sweep.archiving <= Archiving::Little);
        if watched.tidying.stage != Stage::None || has_short_sweep {
            return None;
        }
        let wait = time_to_wait(&watched.tidying, true, &self.settings);
        if wait.is_none() {
            let kind = if request.has_large_merge { Kind::LargeMerge } else { Kind::Tidying };
            let ticket = self.pool(kind).join(watched.stream.storage.name().clone(), Urgency::Routine);
            watched.tidying.stage = Stage::InLine(request, ticket);
            watched.small_tidying_since = (kind == Kind::Tidying).then(Instant::now);
        }
        wait
    }

    pub(super) fn start_turns(&mut self, streams: &mut BTreeMap<StreamName, Watched>) {
        for kind in Kind::ALL {
            while let Some(name) = self.pool(kind).begin_turn() {
                let has_started = streams.get_mut(&name).is_some_and(|watched| self.start(kind, watched));
                if !has_started {
                    self.pool(kind).end_turn();
                }
            }
        }
    }

    fn start(&mut self, kind: Kind, watched: &mut Watched) -> bool {
        let worker = self.worker.clone();
        let stream = Arc::clone(&watched.stream);
        let name = stream.storage.name().clone();
        match (watched.sweeping.stage, watched.tidying.stage) {
            (Stage::InLine(request, _), _) if kind.is_sweep() => {
                watched.sweeping.stage = Stage::Running(request);
                let may_hand_over = kind != Kind::TailReader && self.pool(Kind::TailReader).has_room();
                self.spawn(name, kind, async move {
                    worker.sweep(&stream.storage, request.archiving, may_hand_over).await
                });
            }
            (_, Stage::InLine(request, _)) if !kind.is_sweep() => {
                watched.tidying.stage = Stage::Running(request);
                self.spawn(name, kind, async move { worker.tidy(&stream.storage, request).await });
            }
            _ => return false,
        }
        true
    }

    /// In a task of its own, even a panic comes back as this stream's failure.
    fn spawn(
        &mut self,
        name: StreamName,
        kind: Kind,
        work: impl Future<Output = Result<Worked>> + Send + 'static,
    ) {
        let began = Instant::now();
        self.tasks.spawn(async move { WorkDone { name, kind, began, outcome: in_own_task(work).await } });
    }

    /// Returns `None` if no work is running. This is safe to cancel.
    pub(super) async fn next_done(&mut self) -> Option<WorkDone> {
        let done = self.tasks.join_next().await?.ok()?;
        self.pool(done.kind).end_turn();
        Some(done)
    }

    pub(super) fn finish(&mut self, watched: &mut Watched, done: WorkDone) {
        let WorkDone { kind, began, outcome, .. } = done;
        let recollection = &mut watched.recollection;
        if kind.is_sweep() {
            let request = end(&mut watched.sweeping, &watched.stream, &outcome, &self.settings);
            let may_have_uploaded = request.is_some_and(|request| request.archiving != Archiving::Nothing);
            recollection.may_have_orphans |= outcome.is_err() && may_have_uploaded;
            if matches!(outcome, Ok(Worked::NeedsTailReader)) {
                self.request_sweep(
                    watched,
                    SweepRequest { urgency: Urgency::Pressing, archiving: Archiving::Continuous },
                );
            }
            return;
        }

        watched.small_tidying_since = None;
        let request = end(&mut watched.tidying, &watched.stream, &outcome, &self.settings);
        let Some(request) =
            request.filter(|_| matches!(outcome, Ok(Worked::Done | Worked::PositionsHeldBack)))
        else {
            return;
        };
        if request.check_positions {
            recollection.positions_checked_at = Some(began);
            recollection.are_positions_held_back = matches!(outcome, Ok(Worked::PositionsHeldBack));
        }
        if request.find_orphans {
            recollection.orphans_searched_at = recollection.last_look.map(|last| last.commit);
            recollection.may_have_orphans = false;
        }
    }
}

/// Two commits that race cost more requests than both need, so a sweep that is in no hurry lets short tidying finish.
fn time_to_yield_to_tidying(watched: &Watched, request: SweepRequest) -> Option<Duration> {
    let since = watched.small_tidying_since.filter(|_| request.urgency != Urgency::Pressing)?;
    LONGEST_YIELD_TO_TIDYING.checked_sub(since.elapsed())
}

fn time_to_wait<Request: Copy>(
    work: &Work<Request>,
    must_keep_tick: bool,
    settings: &Settings,
) -> Option<Duration> {
    let next_tick = work.last.filter(|_| must_keep_tick).map(|(_, ended)| ended + settings.tick);
    next_tick.max(work.paused_until)?.checked_duration_since(Instant::now())
}

/// Notes how a piece of work has ended, and returns what had been asked for.
fn end<Request: Copy>(
    work: &mut Work<Request>,
    stream: &ListedStream,
    outcome: &Result<Worked>,
    settings: &Settings,
) -> Option<Request> {
    let Stage::Running(request) = std::mem::replace(&mut work.stage, Stage::None) else {
        return None;
    };
    let now = Instant::now();
    work.last = Some((request, now));
    work.paused_until = match outcome {
        Ok(Worked::LeftToRival) => Some(now + settings.tick),
        Ok(Worked::Done | Worked::PositionsHeldBack | Worked::NeedsTailReader) => {
            work.failures.note_success(stream);
            None
        }
        Err(error) => Some(work.failures.note(stream, error, settings)),
    };
    Some(request)
}
