//! The events that one member has in hand, and which of them may start next. Nothing here does I/O.
//!
//! An event goes from `ready` to `running`. From there it goes to `acks` if it is done, and otherwise
//! to `failures`. If it is to be retried, it also waits in `retrying` until it is ready again.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use tokio::time::Instant;

use super::session::{Attempt, Failure, Fate, PastAttempts, Pending, Settlement};
use crate::handler::AttemptOutcome;
use crate::model::event::Event;
use crate::model::id::EntryId;

/// Past either of these in events that wait for a retry, the member takes no new ones.
const MAX_RETRYING_EVENTS: usize = 8192;
const MAX_RETRYING_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(super) struct QueuedEvent {
    pub(super) event: Event,
    /// This includes the attempt that is running, if one is.
    pub(super) attempts_made: u32,
    /// This is set for the last attempt at an event whose member died while it ran. That attempt runs
    /// alone, so that an event which kills the process cannot take its neighbours to the dead letters.
    must_run_alone: bool,
}

impl QueuedEvent {
    fn id(&self) -> EntryId {
        self.event.entry()
    }
}

#[derive(Default)]
pub(super) struct DeliveryQueue {
    /// Events with the same value in this field run one at a time.
    order_by: Option<String>,

    ready: VecDeque<QueuedEvent>,

    /// The number of the attempt that is running, for each event that has one.
    running: HashMap<EntryId, u32>,
    running_keys: HashSet<Vec<u8>>,
    is_one_running_alone: bool,

    /// These are in the order in which they are due.
    retrying: BTreeMap<(Instant, EntryId), QueuedEvent>,
    retrying_bytes: usize,

    /// The server has yet to hear of these.
    acks: Vec<EntryId>,
    failures: Vec<Failure>,
}

impl DeliveryQueue {
    pub(super) fn new(order_by: Option<String>) -> Self {
        Self { order_by, ..Self::default() }
    }

    pub(super) fn add_new(&mut self, events: Vec<Event>) {
        let queued =
            events.into_iter().map(|event| QueuedEvent { event, attempts_made: 0, must_run_alone: false });
        self.ready.extend(queued);
    }

    /// Adds an event that an earlier member had. If that one used up its attempts, it becomes a dead letter.
    pub(super) fn add_resumed(&mut self, event: Event, past: PastAttempts, max_attempts: u32, now: Instant) {
        if past.count >= max_attempts {
            let attempt = Attempt { id: event.entry(), number: past.count };
            let error = past
                .last_error
                .unwrap_or_else(|| format!("its member went silent during attempt {}", past.count));
            self.failures.push(Failure { attempt, error, fate: Fate::DeadLetter(event) });
            return;
        }
        let member_died_in_it = past.count > 0 && past.last_error.is_none();
        let next_attempt_is_last = past.count + 1 == max_attempts;
        let must_run_alone = member_died_in_it && next_attempt_is_last;
        let queued = QueuedEvent { event, attempts_made: past.count, must_run_alone };
        if past.due_in.is_zero() {
            self.ready.push_back(queued);
        } else {
            self.retry_at(now + past.due_in, queued);
        }
    }

    /// Drops the waiting events that are no longer the member's, and removes all that it has from `pending`.
    pub(super) fn compare_with(&mut self, pending: &mut Pending) {
        self.ready.retain(|queued| pending.remove(&queued.id()).is_some());
        self.retrying.retain(|_, queued| pending.remove(&queued.id()).is_some());
        self.retrying_bytes = self.retrying.values().map(|queued| queued.event.size()).sum();

        let failed_ids = self.failures.iter().map(|failure| &failure.attempt.id);
        for id in self.running.keys().chain(&self.acks).chain(failed_ids) {
            pending.remove(id);
        }
    }

    /// Returns the ids of the events that are waiting to start, for the first time or again.
    pub(super) fn waiting_ids(&self) -> Vec<EntryId> {
        self.ready.iter().chain(self.retrying.values()).map(QueuedEvent::id).collect()
    }

    /// Returns whether more events would be of use, given how many handlers are free.
    pub(super) fn has_room(&self, free_handlers: usize) -> bool {
        self.ready.len() < free_handlers
            && self.retrying.len() < MAX_RETRYING_EVENTS
            && self.retrying_bytes < MAX_RETRYING_BYTES
    }

    pub(super) fn next_retry_due(&self) -> Option<Instant> {
        self.retrying.keys().next().map(|(due, _)| *due)
    }

    /// Takes out up to `limit` events that may start now, oldest first.
    /// Each must then be [started](Self::start) or [put back](Self::put_back).
    pub(super) fn pick(&mut self, limit: usize, now: Instant) -> Vec<QueuedEvent> {
        self.wake_retries(now);
        if limit == 0 || self.is_one_running_alone {
            return Vec::new();
        }
        if self.running.is_empty()
            && let Some(alone) = self.ready.pop_front_if(|queued| queued.must_run_alone)
        {
            return vec![alone];
        }

        let mut picked = Vec::new();
        let mut picked_keys = HashSet::new();
        let mut blocked = Vec::new();
        // Nothing overtakes an event that must run alone, so the handlers drain until it can.
        while picked.len() < limit
            && let Some(queued) = self.ready.pop_front_if(|queued| !queued.must_run_alone)
        {
            let is_key_free = match self.key_of(&queued) {
                Some(key) => !self.running_keys.contains(key) && picked_keys.insert(key.to_vec()),
                None => true,
            };
            if is_key_free {
                picked.push(queued);
            } else {
                blocked.push(queued);
            }
        }
        self.put_back(blocked);
        picked
    }

    /// Retries are older than anything else in hand, so they go to the front.
    fn wake_retries(&mut self, now: Instant) {
        let mut due = Vec::new();
        while self.next_retry_due().is_some_and(|time| time <= now)
            && let Some((_, queued)) = self.retrying.pop_first()
        {
            self.retrying_bytes -= queued.event.size();
            due.push(queued);
        }
        self.put_back(due);
    }

    pub(super) fn put_back(&mut self, events: Vec<QueuedEvent>) {
        for queued in events.into_iter().rev() {
            self.ready.push_front(queued);
        }
    }

    pub(super) fn start(&mut self, queued: &mut QueuedEvent) {
        queued.attempts_made += 1;
        self.running.insert(queued.id(), queued.attempts_made);
        self.running_keys.extend(self.key_of(queued).map(<[u8]>::to_vec));
        self.is_one_running_alone = queued.must_run_alone;
    }

    fn stop_running(&mut self, queued: &QueuedEvent) {
        self.running.remove(&queued.id());
        if let Some(key) = self.key_of(queued) {
            self.running_keys.remove(key);
        }
        self.is_one_running_alone = false;
    }

    /// Undoes the start of an attempt that was never made.
    pub(super) fn take_back(&mut self, mut queued: QueuedEvent) {
        self.stop_running(&queued);
        queued.attempts_made -= 1;
        // The server has counted a retry already. It counts a first attempt only if the member dies.
        if queued.attempts_made > 0 {
            let attempt = Attempt { id: queued.id(), number: queued.attempts_made };
            let error = "it failed, and its retry was never taken".to_owned();
            self.failures.push(Failure { attempt, error, fate: Fate::Retry });
        }
        self.ready.push_front(queued);
    }

    pub(super) fn finish(&mut self, queued: QueuedEvent, outcome: AttemptOutcome, now: Instant) {
        let attempt = Attempt { id: queued.id(), number: queued.attempts_made };
        self.stop_running(&queued);
        match outcome {
            AttemptOutcome::Done => self.acks.push(attempt.id),
            AttemptOutcome::Dead { error } => {
                self.failures.push(Failure { attempt, error, fate: Fate::DeadLetter(queued.event) })
            }
            AttemptOutcome::Retry { delay, is_delay_promised, error } => {
                // On the server, an empty error would mean that the member had died.
                let error = if error.is_empty() { "no reason given".to_owned() } else { error };
                let fate = if is_delay_promised { Fate::RetryAfter(delay) } else { Fate::Retry };
                self.failures.push(Failure { attempt, error, fate });
                self.retry_at(now + delay, queued);
            }
        }
    }

    fn retry_at(&mut self, due: Instant, queued: QueuedEvent) {
        // The event is copied, or it would keep its whole page in memory while it waits.
        let waiting = QueuedEvent { event: queued.event.detached(), must_run_alone: false, ..queued };
        self.retrying_bytes += waiting.event.size();
        self.retrying.insert((due, waiting.id()), waiting);
    }

    pub(super) fn has_unsettled_outcomes(&self) -> bool {
        !self.acks.is_empty() || !self.failures.is_empty()
    }

    /// Returns what the server must be told before these events start.
    pub(super) fn settlement(&self, starting: &[QueuedEvent]) -> Settlement<'_> {
        let next_attempt =
            |queued: &QueuedEvent| Attempt { id: queued.id(), number: queued.attempts_made + 1 };
        let first_attempts = self.running.iter().filter(|(_, number)| **number == 1);
        Settlement {
            acks: &self.acks,
            failures: &self.failures,
            running_first_attempts: first_attempts.map(|(id, _)| *id).collect(),
            starting: starting.iter().map(next_attempt).collect(),
        }
    }

    /// Call this only once the server has answered, so that outcomes are sent again after a failure.
    pub(super) fn mark_settled(&mut self) {
        self.acks.clear();
        self.failures.clear();
    }

    fn key_of<'a>(&self, queued: &'a QueuedEvent) -> Option<&'a [u8]> {
        queued.event.get(self.order_by.as_ref()?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::model::testing::events;

    const SECOND: Duration = Duration::from_secs(1);

    fn start(queue: &mut DeliveryQueue, limit: usize, now: Instant) -> Vec<QueuedEvent> {
        let mut picked = queue.pick(limit, now);
        picked.iter_mut().for_each(|queued| queue.start(queued));
        picked
    }

    fn numbers(queued: &[QueuedEvent]) -> Vec<u64> {
        queued.iter().map(|queued| queued.id().ms()).collect()
    }

    fn retry() -> AttemptOutcome {
        AttemptOutcome::Retry { delay: SECOND, is_delay_promised: false, error: String::new() }
    }

    proptest! {
        #![proptest_config(crate::model::testing::seeded(500))]

        #[test]
        fn events_of_one_key_run_one_at_a_time_and_in_order_and_each_is_acked_once(
            keys in vec("[abc]", 1..40),
            concurrency in 1..6usize,
            seed: u64,
        ) {
            let now = Instant::now();
            let mut random = fastrand::Rng::with_seed(seed);
            let mut queue = DeliveryQueue::new(Some("key".to_owned()));
            queue.add_new(events((1..).zip(keys.iter().map(String::as_str))));

            let mut running: Vec<QueuedEvent> = Vec::new();
            let mut last_started = HashMap::new();
            for _ in 0..keys.len() {
                // The server may refuse a start, and that must not disturb the order.
                if random.bool() {
                    let refused = queue.pick(concurrency - running.len(), now);
                    queue.put_back(refused);
                }
                for started in start(&mut queue, concurrency - running.len(), now) {
                    let key = started.event.get("key");
                    prop_assert!(running.iter().all(|other| other.event.get("key") != key));
                    prop_assert!(last_started.insert(key.map(Vec::from), started.id()) < Some(started.id()));
                    running.push(started);
                }
                prop_assert!((1..=concurrency).contains(&running.len()));
                queue.finish(running.swap_remove(random.usize(..running.len())), AttemptOutcome::Done, now);
            }
            queue.acks.sort();
            prop_assert!(queue.acks.iter().map(|id| id.ms()).eq(1..=keys.len() as u64));
        }
    }

    #[test]
    fn a_retry_waits_for_its_delay_and_then_goes_first() {
        let now = Instant::now();
        let mut queue = DeliveryQueue::new(None);
        queue.add_new(events([(1, "a"), (2, "a"), (3, "a")]));
        let first = start(&mut queue, 1, now).remove(0);
        queue.finish(first, retry(), now);
        assert_eq!(queue.failures[0].error, "no reason given");

        assert_eq!(numbers(&start(&mut queue, 1, now)), [2]);
        let later = queue.pick(2, now + SECOND);
        assert_eq!(numbers(&later), [1, 3]);
        assert_eq!(queue.settlement(&later).starting[0], Attempt { id: EntryId::new(1, 0), number: 2 });
    }

    #[test]
    fn the_last_attempt_at_an_event_whose_member_died_runs_alone() {
        let now = Instant::now();
        let mut queue = DeliveryQueue::new(None);
        queue.add_new(events([(1, "a")]));
        queue.add_resumed(
            events([(2, "a")]).remove(0),
            PastAttempts { count: 2, ..PastAttempts::default() },
            3,
            Instant::now(),
        );
        queue.add_new(events([(3, "a")]));

        for expected in [1, 2, 3] {
            let mut started = start(&mut queue, 8, now);
            assert_eq!(numbers(&started), [expected]);
            assert!(queue.pick(8, now).is_empty());
            queue.finish(started.remove(0), AttemptOutcome::Done, now);
        }
    }

    #[test]
    fn an_event_whose_attempts_are_used_up_becomes_a_dead_letter_without_running() {
        let mut queue = DeliveryQueue::new(None);
        queue.add_resumed(
            events([(1, "a")]).remove(0),
            PastAttempts { count: 3, ..PastAttempts::default() },
            3,
            Instant::now(),
        );
        assert!(queue.pick(1, Instant::now()).is_empty());
        assert_eq!(queue.failures[0].error, "its member went silent during attempt 3");
        assert!(matches!(queue.failures[0].fate, Fate::DeadLetter(_)));
    }

    #[test]
    fn comparing_with_the_server_drops_what_a_peer_took_and_leaves_what_must_be_read() {
        let now = Instant::now();
        let mut queue = DeliveryQueue::new(None);
        queue.add_new(events([(1, "a"), (2, "a"), (3, "a"), (4, "a")]));
        let done = start(&mut queue, 2, now).remove(0);
        queue.finish(done, AttemptOutcome::Done, now);

        let mut pending: Pending =
            [1, 2, 4, 5].map(|ms| (EntryId::new(ms, 0), PastAttempts::default())).into();
        queue.compare_with(&mut pending);
        assert_eq!(Vec::from_iter(pending.into_keys()), [EntryId::new(5, 0)]);
        assert_eq!(numbers(&queue.pick(8, now)), [4]);
    }

    #[test]
    fn too_many_waiting_retries_stop_new_events_from_being_taken() {
        let now = Instant::now();
        let mut queue = DeliveryQueue::new(None);
        queue.add_new(events((1..=MAX_RETRYING_EVENTS as u64).map(|ms| (ms, "a"))));
        for queued in start(&mut queue, usize::MAX, now) {
            assert!(queue.has_room(1));
            queue.finish(queued, retry(), now);
        }
        assert!(!queue.has_room(1));
    }
}
