//! A member's decisions: when to ask for events, when to show life, what to start, and when to stop.
//!
//! This is a state machine with no I/O. It is told the time and the session's status, and `runner.rs` acts
//! on its answers.

use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::queue::{DeliveryQueue, QueuedEvent};
use super::session::{Fetched, Interest, Pending, SessionStatus, Settlement};
use crate::handler::{HandlerSettings, Verdict};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::id::EntryId;

/// A member takes about this much work at a time, so that one with slow handlers leaves the rest to its peers.
const PREFETCH_TIME: Duration = Duration::from_millis(100);
/// Handlers that get through this many events in that time have their next page read ahead.
const READ_AHEAD_FROM_EVENTS: usize = 256;
/// How often a draining member looks whether its peers have finished.
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// All running batches together hold no more events than this.
const MAX_RUNNING_EVENTS: usize = 4096;

/// What one handler is given. That is mostly a single event, which then needs no allocation.
pub(super) type Batch<T> = SmallVec<[T; 1]>;

pub(super) struct Member {
    settings: HandlerSettings,
    /// How many events one handler may be given.
    batch_size: usize,
    queue: DeliveryQueue,
    running_handlers: usize,
    prefetch: Prefetch,
    next_heartbeat: Instant,
    /// Once the member is stopping, this is what it will return. It starts no handler from then on.
    ending: Option<Result<()>>,
}

/// What the runner must do about an error.
#[derive(Debug)]
pub(super) enum Recovery {
    /// The server or the store is in trouble, so wait and join again.
    Rejoin,
    /// The member is now stopping, and its running handlers must still be settled.
    FinishHandlers,
    /// Nothing is left to wait for.
    Fail(Error),
}

impl Member {
    pub(super) fn new(
        settings: HandlerSettings,
        batch_size: usize,
        order_by: Option<String>,
        now: Instant,
    ) -> Self {
        Self {
            settings,
            batch_size: batch_size.min(MAX_RUNNING_EVENTS / settings.concurrency).max(1),
            queue: DeliveryQueue::new(order_by),
            running_handlers: 0,
            prefetch: Prefetch { events: 1, last_arrival: now },
            next_heartbeat: now,
            ending: None,
        }
    }

    fn free_handlers(&self) -> usize {
        if self.is_stopping() { 0 } else { self.settings.concurrency - self.running_handlers }
    }

    /// Returns whether it has too few events to keep this many handlers busy, and none on their way.
    fn is_short_of(&self, handlers: usize, session: SessionStatus) -> bool {
        let is_reading = session.is_reloading || session.is_reading_ahead || session.is_queueing;
        self.queue.has_room(handlers * self.batch_size) && !is_reading
    }

    fn wants_events(&self, session: SessionStatus) -> bool {
        self.is_short_of(self.free_handlers(), session)
    }

    fn fetch_limit(&self) -> usize {
        self.prefetch.events.max(self.free_handlers() * self.batch_size)
    }

    pub(super) fn is_heartbeat_due(&self, session: SessionStatus, now: Instant) -> bool {
        let wants_to_take_over = session.may_take_over && self.events_to_take_over(session) > 0;
        now >= self.next_heartbeat || session.needs_heartbeat || wants_to_take_over
    }

    /// A member that has enough to do leaves a silent peer's events to others.
    pub(super) fn events_to_take_over(&self, session: SessionStatus) -> usize {
        if self.wants_events(session) && !session.has_events_to_reload { self.fetch_limit() } else { 0 }
    }

    pub(super) fn on_heartbeat(&mut self, pending: &mut Pending, now: Instant) {
        self.queue.compare_with(pending);
        self.next_heartbeat = now + self.settings.heartbeat_interval();
    }

    pub(super) fn waiting_ids(&self) -> Vec<EntryId> {
        self.queue.waiting_ids()
    }

    /// Returns how many events to ask for now, if any.
    pub(super) fn events_to_fetch(&self, session: SessionStatus) -> Option<usize> {
        self.wants_events(session).then(|| self.fetch_limit())
    }

    /// Returns how many events to ask for while the handlers that are about to start run, if any.
    pub(super) fn events_to_read_ahead(&self, session: SessionStatus) -> Option<usize> {
        let handlers_are_quick = self.prefetch.events >= READ_AHEAD_FROM_EVENTS;
        let is_worthwhile =
            handlers_are_quick && !self.is_stopping() && self.is_short_of(self.settings.concurrency, session);
        is_worthwhile.then(|| self.fetch_limit())
    }

    pub(super) fn on_fetched(&mut self, fetched: Fetched, now: Instant) {
        // Events that are read again come in whatever number there is, which is no sign that the stream has run dry.
        let arrived = if fetched.resumed.is_empty() {
            fetched.new.len()
        } else {
            fetched.resumed.len().max(self.prefetch.events / 2)
        };
        self.prefetch.adapt(arrived, now);
        self.queue.add_new(fetched.new);
        // An event's first attempt may have been in a batch, and then it is due one of its own.
        let max_attempts = self.settings.max_attempts.max(if self.batch_size > 1 { 2 } else { 1 });
        for (event, past) in fetched.resumed {
            self.queue.add_resumed(event, past, max_attempts, now);
        }
        if let Some(loss) = fetched.loss {
            self.stop_with(loss);
        }
        if fetched.group_is_drained && self.settings.drain {
            self.stop();
        }
    }

    /// Returns the events to start if it is time to settle with the server, even if there are none to start.
    /// The runner must then pass them to [`start`](Self::start) or to [`put_back`](Self::put_back).
    pub(super) fn next_settlement(
        &mut self,
        session: SessionStatus,
        now: Instant,
    ) -> Option<Vec<QueuedEvent>> {
        // The request would queue behind the page that is on its way, so more verdicts are gathered meanwhile.
        if session.is_reading_ahead && self.running_handlers > 0 {
            return None;
        }
        let handlers = if session.is_queueing { 0 } else { self.free_handlers() };
        let mut starting = self.queue.pick(handlers * self.batch_size, now);
        let that_fit = batch_lengths(&starting, self.batch_size).take(handlers).sum();
        self.queue.put_back(starting.split_off(that_fit));
        (!starting.is_empty() || self.queue.has_unsettled_outcomes()).then_some(starting)
    }

    pub(super) fn settlement(&self, starting: &[QueuedEvent]) -> Settlement<'_> {
        self.queue.settlement(starting)
    }

    pub(super) fn on_settled(&mut self) {
        self.queue.mark_settled();
    }

    pub(super) fn put_back(&mut self, not_started: Vec<QueuedEvent>) {
        self.queue.put_back(not_started);
    }

    /// Returns the batch for each handler that is to run.
    pub(super) fn start(&mut self, starting: Vec<QueuedEvent>) -> Vec<Batch<QueuedEvent>> {
        let lengths: Vec<_> = batch_lengths(&starting, self.batch_size).collect();
        self.running_handlers += lengths.len();
        let mut started = starting.into_iter().map(|mut queued| {
            self.queue.start(&mut queued);
            queued
        });
        lengths.into_iter().map(|length| started.by_ref().take(length).collect()).collect()
    }

    /// There is no verdict if the handler has not made the attempt.
    pub(super) fn on_verdict(&mut self, batch: Batch<QueuedEvent>, verdict: Option<Verdict>, now: Instant) {
        self.running_handlers -= 1;
        let is_alone = batch.len() == 1;
        for queued in batch {
            let Some(verdict) = verdict.clone() else {
                self.queue.take_back(queued);
                continue;
            };
            let outcome = if is_alone {
                self.settings.outcome(verdict, queued.attempts_made)
            } else {
                self.settings.outcome_in_batch(verdict, queued.attempts_made)
            };
            self.queue.finish(queued, outcome, now);
        }
    }

    /// Returns whether another turn would get somewhere, with nothing to wait for first.
    pub(super) fn has_work_now(&self, session: SessionStatus) -> bool {
        session.needs_heartbeat
            || (self.wants_events(session) && (session.can_fetch || session.may_take_over))
    }

    pub(super) fn interest(&self, session: SessionStatus) -> Interest {
        let is_working = session.is_joined && !self.is_stopping();
        Interest { older_events: is_working, new_events: is_working && self.wants_events(session) }
    }

    /// Returns when to take another turn, if nothing else has happened by then.
    pub(super) fn next_deadline(&self, now: Instant) -> Instant {
        let mut deadline = self.next_heartbeat;
        // A retry that is long overdue is held up by something else, and waking for it would only spin.
        if let Some(due) = self.queue.next_retry_due()
            && self.free_handlers() > 0
            && due + PREFETCH_TIME > now
        {
            deadline = deadline.min(due);
        }
        // A peer's ack rings no doorbell.
        if self.settings.drain && self.running_handlers == 0 {
            deadline = deadline.min(now + DRAIN_CHECK_INTERVAL);
        }
        deadline
    }

    pub(super) fn is_draining(&self) -> bool {
        self.settings.drain
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.ending.is_some()
    }

    pub(super) fn stop(&mut self) {
        self.ending.get_or_insert(Ok(()));
    }

    /// The first error is the one that is returned.
    fn stop_with(&mut self, error: Error) {
        if !matches!(self.ending, Some(Err(_))) {
            self.ending = Some(Err(error));
        }
    }

    /// Returns what to return after leaving the group, once it is stopping and its last handler has ended.
    pub(super) fn final_result(&self) -> Option<Result<()>> {
        self.ending.clone().filter(|_| self.running_handlers == 0)
    }

    pub(super) fn on_error(&mut self, error: Error) -> Recovery {
        // A member that has been told to stop does not wait out an outage just to say goodbye.
        if let Some(ending) = self.final_result() {
            return Recovery::Fail(ending.err().unwrap_or(error));
        }
        // `NotFound` means that the server has lost the group, and joining makes it again.
        if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NotFound) {
            return Recovery::Rejoin;
        }
        self.stop_with(error);
        Recovery::FinishHandlers
    }
}

/// Divides events that are about to start among handlers. One that has had an attempt gets a handler to itself.
fn batch_lengths(starting: &[QueuedEvent], batch_size: usize) -> impl Iterator<Item = usize> {
    let runs = starting.chunk_by(|left, right| left.attempts_made == 0 && right.attempts_made == 0);
    runs.flat_map(move |run| run.chunks(batch_size)).map(<[_]>::len)
}

/// How many events the handlers get through in about [`PREFETCH_TIME`].
struct Prefetch {
    events: usize,
    last_arrival: Instant,
}

impl Prefetch {
    /// Events are asked for when the last ones have run out, so the time between arrivals shows the pace.
    fn adapt(&mut self, arrived: usize, now: Instant) {
        let handlers_kept_up = now - self.last_arrival < PREFETCH_TIME;
        let events = if handlers_kept_up { self.events.min(arrived) * 2 } else { self.events / 2 };
        self.events = events.max(1);
        self.last_arrival = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::error::error;
    use crate::model::testing::events;

    fn joined() -> SessionStatus {
        SessionStatus { is_joined: true, ..SessionStatus::default() }
    }

    fn page(count: usize) -> Fetched {
        Fetched { new: events((1..=count as u64).map(|ms| (ms, "a"))), ..Fetched::default() }
    }

    /// Returns a member whose only handler is running, and the event that it runs on.
    fn busy_member(now: Instant) -> (Member, Batch<QueuedEvent>) {
        let mut member = Member::new(HandlerSettings::default(), 1, None, now);
        member.on_heartbeat(&mut Pending::new(), now);
        member.on_fetched(page(2), now);
        let starting = member.next_settlement(joined(), now).unwrap();
        let running = member.start(starting).remove(0);
        (member, running)
    }

    #[test]
    fn a_busy_member_shows_life_on_time_and_takes_no_more_work() {
        let now = Instant::now();
        let (member, _running) = busy_member(now);
        let session = SessionStatus { may_take_over: true, can_fetch: true, ..joined() };
        assert_eq!((member.events_to_fetch(session), member.events_to_take_over(session)), (None, 0));
        assert!(!member.is_heartbeat_due(session, now) && !member.has_work_now(session));
        assert_eq!(member.next_deadline(now), now + member.settings.heartbeat_interval());
        assert!(member.is_heartbeat_due(session, member.next_deadline(now)));
    }

    #[test]
    fn a_stopping_member_settles_its_running_handler_and_starts_no_other() {
        let now = Instant::now();
        let (mut member, running) = busy_member(now);
        member.stop();
        assert!(member.final_result().is_none());

        member.on_verdict(running, Some(Verdict::Done), now);
        let starting = member.next_settlement(joined(), now).unwrap();
        assert_eq!((starting.len(), member.settlement(&starting).acks.len()), (0, 1));
        assert!(matches!(member.final_result(), Some(Ok(()))));
    }

    #[test]
    fn an_outage_is_waited_out_and_any_other_error_is_returned_after_the_handlers() {
        let now = Instant::now();
        let (mut member, running) = busy_member(now);
        assert!(matches!(member.on_error(error!(Unavailable, "down")), Recovery::Rejoin));
        assert!(!member.is_stopping());
        assert!(matches!(member.on_error(error!(Denied, "first")), Recovery::FinishHandlers));

        member.on_verdict(running, Some(Verdict::Done), now);
        let recovery = member.on_error(error!(Unavailable, "second"));
        assert!(matches!(recovery, Recovery::Fail(error) if error.to_string() == "first"));
    }

    #[test]
    fn quick_handlers_get_larger_pages_and_slow_ones_leave_events_to_their_peers() {
        let mut now = Instant::now();
        let mut prefetch = Prefetch { events: 1, last_arrival: now };
        for expected in [2, 4, 8] {
            prefetch.adapt(prefetch.events, now);
            assert_eq!(prefetch.events, expected);
        }
        for expected in [4, 2, 1, 1] {
            now += PREFETCH_TIME;
            prefetch.adapt(prefetch.events, now);
            assert_eq!(prefetch.events, expected);
        }
    }

    #[test]
    fn only_a_draining_member_stops_when_the_group_has_nothing_left() {
        for drain in [false, true] {
            let now = Instant::now();
            let mut member =
                Member::new(HandlerSettings { drain, ..HandlerSettings::default() }, 1, None, now);
            member.on_fetched(Fetched { group_is_drained: true, ..Fetched::default() }, now);
            assert_eq!(member.is_stopping(), drain);
        }
    }
}
