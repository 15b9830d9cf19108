//! Holds the deadlines and the pools, and starts each look and each piece of work when its turn comes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::look::{Look, Looked, StreamBell};
use super::pace::Load;
use super::plan::Plan;
use super::pool::Pool;
use super::slow_pass::SlowPass;
use super::urgency::Urgency;
use super::watched::{Looking, Watched};
use super::work::Worker;
use super::work_pools::{WorkDone, WorkPools};
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::{Find, Watchlist};
use crate::model::error::{ErrorKind, Result};
use crate::model::keys::StreamName;
use crate::model::tasks::in_own_task;
use crate::valkey::ConnectionId;

/// Each primary has this many of its own, so that one which is down holds up no other's streams.
const LOOKS_AT_ONCE: usize = 32;
/// A key that the gateway has noticed may still be on its way to the server.
const FIRST_LOOK_AFTER: Duration = Duration::from_millis(10);
/// A deadline further off than this is only looked at again, which keeps every sum of times in range.
const FURTHEST_DEADLINE: Duration = Duration::from_hours(24);

/// Runs until `stop` is cancelled, and then waits for the work that has begun.
pub(crate) async fn run(
    watchlist: Arc<Watchlist>,
    mut found: mpsc::Receiver<Find>,
    settings: Settings,
    stop: CancellationToken,
) {
    // Each stream's doorbell sends once between two looks, so this holds at most one name for each.
    let (bell_sender, mut rung) = mpsc::unbounded_channel();
    let mut scheduler = Scheduler {
        watchlist,
        settings,
        bell_sender,
        streams: BTreeMap::new(),
        deadlines: BTreeSet::new(),
        load: Load::default(),
        look_pools: HashMap::new(),
        shards_down: HashSet::new(),
        looks: JoinSet::new(),
        work: WorkPools::new(Worker::new(settings, stop.clone()), settings),
        slow_pass: SlowPass::default(),
        probing: JoinSet::new(),
        last_lost_connection: None,
    };
    let mut ticks = tokio::time::interval(settings.tick);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        scheduler.start_what_is_due();
        let next_deadline =
            scheduler.deadlines.first().map_or(Instant::now() + FURTHEST_DEADLINE, |(time, _)| *time);
        tokio::select! {
            () = stop.cancelled() => break,
            () = tokio::time::sleep_until(next_deadline.into()) => {}
            _ = ticks.tick() => scheduler.go_on_with_slow_pass(),
            Some(find) = found.recv() => scheduler.take(find),
            Some(name) = rung.recv() => scheduler.look_when_rested(&name),
            Some(Ok(changed)) = scheduler.probing.join_next() => changed.iter().for_each(|name| scheduler.look_when_rested(name)),
            Some(Ok((name, shard, looked))) = scheduler.looks.join_next() => scheduler.after_look(&name, &shard, looked),
            Some(done) = scheduler.work.next_done() => scheduler.after_work(done),
        }
    }
    scheduler.looks.abort_all();
    while scheduler.work.next_done().await.is_some() {}
}

struct Scheduler {
    watchlist: Arc<Watchlist>,
    settings: Settings,
    bell_sender: mpsc::UnboundedSender<StreamName>,

    streams: BTreeMap<StreamName, Watched>,
    /// This has an item for each stream that is `Looking::At` some time.
    deadlines: BTreeSet<(Instant, StreamName)>,
    load: Load,

    look_pools: HashMap<String, Pool>,
    /// The primaries on which the last look found no answer. Only the first of their streams is named for that.
    shards_down: HashSet<String>,
    looks: JoinSet<(StreamName, String, Result<Looked>)>,
    work: WorkPools,
    slow_pass: SlowPass,
    probing: JoinSet<Vec<StreamName>>,
    last_lost_connection: Option<ConnectionId>,
}

impl Scheduler {
    fn take(&mut self, find: Find) {
        match find {
            Find::OnServer(name) => self.watch(name, false),
            Find::InStore(name) => self.watch(name, true),
            Find::PatternsChanged => self.look_at_all(|_| true),
        }
    }

    fn watch(&mut self, name: StreamName, may_have_history: bool) {
        if self.streams.contains_key(&name) {
            return;
        }
        let bell = StreamBell::new(name.clone(), self.bell_sender.clone());
        self.streams
            .insert(name.clone(), Watched::new(self.watchlist.add_managed(&name), bell, may_have_history));
        self.look_by(&name, Instant::now() + FIRST_LOOK_AFTER);
    }

    fn look_at_all(&mut self, wanted: impl Fn(&Watched) -> bool) {
        let names: Vec<_> = self
            .streams
            .iter()
            .filter(|(_, watched)| wanted(watched))
            .map(|(name, _)| name.clone())
            .collect();
        names.iter().for_each(|name| self.look_when_rested(name));
    }

    fn go_on_with_slow_pass(&mut self) {
        for name in self.slow_pass.next_to_look_at(&self.streams) {
            self.look_when_rested(&name);
        }
        if self.probing.is_empty() {
            self.probing.spawn(self.slow_pass.probe_next(&self.streams));
        }
    }

    fn look_when_rested(&mut self, name: &StreamName) {
        if let Some(watched) = self.streams.get(name) {
            self.look_by(name, watched.pace.rested_at(Instant::now()));
        }
    }

    /// Makes sure that a look at the stream begins after now, and no later than `time`.
    fn look_by(&mut self, name: &StreamName, time: Instant) {
        let Some(watched) = self.streams.get_mut(name) else {
            return;
        };
        match watched.looking {
            Looking::Running { .. } => watched.looking = Looking::Running { is_outdated: true },
            Looking::InLine => {}
            Looking::At(planned) if planned <= time => {}
            Looking::At(_) | Looking::Idle => {
                if let Looking::At(planned) = std::mem::replace(&mut watched.looking, Looking::At(time)) {
                    self.deadlines.remove(&(planned, name.clone()));
                }
                self.deadlines.insert((time, name.clone()));
            }
        }
    }

    fn start_what_is_due(&mut self) {
        let now = Instant::now();
        while self.deadlines.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, name)) = self.deadlines.pop_first()
        {
            self.put_look_in_line(name);
        }
        self.start_looks();
        self.work.start_turns(&mut self.streams);
    }

    fn put_look_in_line(&mut self, name: StreamName) {
        let Some(watched) = self.streams.get_mut(&name) else {
            return;
        };
        watched.looking = Looking::InLine;
        // After a reconnect every stream is in line, and those that are filling the server must not wait for the rest.
        let urgency = if watched.is_busy { Urgency::Due } else { Urgency::Routine };
        let live = &watched.stream.storage.live;
        let shard = live.connector.last_known_shard(live.route.slot);
        self.look_pools.entry(shard).or_insert_with(|| Pool::of_size(LOOKS_AT_ONCE)).join(name, urgency);
    }

    fn start_looks(&mut self) {
        for (shard, pool) in &mut self.look_pools {
            while let Some(name) = pool.begin_turn() {
                let Some(watched) = self.streams.get_mut(&name) else {
                    pool.end_turn();
                    continue;
                };
                watched.looking = Looking::Running { is_outdated: false };
                watched.is_look_behind_work = false;
                let look = Look {
                    stream: Arc::clone(&watched.stream),
                    bell: Arc::clone(&watched.bell),
                    patterns: self.watchlist.patterns(),
                    settings: self.settings,
                    recollection: watched.recollection,
                };
                let shard = shard.clone();
                // In a task of its own, even a panic comes back as this stream's failure.
                self.looks.spawn(async move { (name, shard, in_own_task(look.run()).await) });
            }
        }
    }

    fn after_look(&mut self, name: &StreamName, shard: &str, looked: Result<Looked>) {
        if let Some(pool) = self.look_pools.get_mut(shard) {
            pool.end_turn();
        }
        let Some(watched) = self.streams.get_mut(name) else {
            return;
        };
        let is_outdated =
            std::mem::replace(&mut watched.looking, Looking::Idle) == Looking::Running { is_outdated: true };
        let looked = match looked {
            Ok(looked) => looked,
            Err(error) => {
                watched.stream.doubt_figures();
                let is_known =
                    error.kind() == ErrorKind::Unavailable && !self.shards_down.insert(shard.to_owned());
                let retry_at = if is_known {
                    watched.look_failures.count(&watched.stream, &self.settings)
                } else {
                    watched.look_failures.note(&watched.stream, &error, &self.settings)
                };
                return self.look_by(name, retry_at);
            }
        };
        self.shards_down.remove(shard);
        watched.look_failures.note_success(&watched.stream);
        let lost_connection = remember(watched, &looked, &mut self.load);
        if let Some(is_tracked) = looked.is_tracked {
            self.slow_pass.lacks_tracking = !is_tracked;
        }

        let now = Instant::now();
        watched.pace.begin_rest(now, looked.plan.longest_rest, self.load, self.settings.tick);
        if watched.is_look_behind_work {
            self.look_by(name, now);
        } else if is_outdated || looked.needs_second_look {
            self.look_when_rested(name);
        }
        self.carry_out(name, looked.plan, is_outdated);
        if let Some(connection) = lost_connection {
            self.after_lost_connection(connection);
        }
    }

    fn carry_out(&mut self, name: &StreamName, mut plan: Plan, is_outdated: bool) {
        let Some(watched) = self.streams.get_mut(name) else {
            return;
        };
        if plan.is_finished && !is_outdated && !watched.has_work() {
            return self.forget(name);
        }
        // A look that overlapped the end of some work may ask for that very work again.
        if !watched.is_look_behind_work {
            let put_off_for = self.work.request(watched, &plan);
            plan.add_deadline(put_off_for);
        }
        if plan.waits_on_groups {
            plan.add_deadline(Some(self.load.time_between_polls(self.settings.tick)));
        }
        if let Some(wait) = plan.deadline_in {
            let now = Instant::now();
            let time = (now + wait.min(FURTHEST_DEADLINE)).max(watched.pace.rested_at(now));
            self.look_by(name, time);
        }
    }

    fn forget(&mut self, name: &StreamName) {
        let Some(watched) = self.streams.remove(name) else {
            return;
        };
        if let Looking::At(planned) = watched.looking {
            self.deadlines.remove(&(planned, name.clone()));
        }
        self.load.busy_streams -= u32::from(watched.is_busy);
        self.load.streams_waiting_on_groups -= u32::from(watched.waits_on_groups);
        self.watchlist.remove_managed(name);
    }

    /// The server that answers now may be another one, which has lost writes and has no doorbell armed.
    fn after_lost_connection(&mut self, connection: ConnectionId) {
        if self.last_lost_connection.replace(connection) != Some(connection) {
            self.look_at_all(|watched| {
                watched.recollection.last_look.is_some_and(|last| last.connection == connection)
            });
        }
    }

    fn after_work(&mut self, done: WorkDone) {
        let name = done.name.clone();
        let Some(watched) = self.streams.get_mut(&name) else {
            return;
        };
        watched.stream.is_settled.store(true, Ordering::Relaxed);
        watched.is_look_behind_work = matches!(watched.looking, Looking::Running { .. });
        self.work.finish(watched, done);
        // There is no rest after work, so that a backlog is worked off without a pause.
        self.look_by(&name, Instant::now());
    }
}

/// Keeps what the look has learnt. Returns the connection of the look before, if this one had another.
fn remember(watched: &mut Watched, looked: &Looked, load: &mut Load) -> Option<ConnectionId> {
    load.busy_streams -= u32::from(std::mem::replace(&mut watched.is_busy, looked.has_grown));
    load.busy_streams += u32::from(watched.is_busy);
    load.streams_waiting_on_groups -=
        u32::from(std::mem::replace(&mut watched.waits_on_groups, looked.plan.waits_on_groups));
    load.streams_waiting_on_groups += u32::from(watched.waits_on_groups);

    let recollection = &mut watched.recollection;
    recollection.may_have_history |= looked.may_have_history;
    let new = looked.last_look?;
    recollection.orphans_searched_at.get_or_insert(new.commit);
    let old = recollection.last_look.replace(new)?;
    (old.connection != new.connection).then_some(old.connection)
}
