//! Keeps an answer that is dear to work out, so that many open pages cost no more than one.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use echomq::Timestamp;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

pub(super) struct Answer<T> {
    pub(super) value: T,
    /// When the work on it began.
    pub(super) as_of: Timestamp,
    /// How long that work took.
    cost: Duration,
    renew_after: Instant,
}

/// How long an answer is kept.
#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub(super) at_least: Duration,
    pub(super) at_most: Duration,
    /// A slow answer is kept this many times as long as it took, which bounds the share of time that goes to it.
    pub(super) times_its_cost: u32,
}

type Work<T> = Shared<BoxFuture<'static, Arc<Answer<T>>>>;

pub(super) struct Cached<T> {
    start_work: Box<dyn Fn() -> BoxFuture<'static, T> + Send + Sync>,
    lifetime: Lifetime,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// This is finished, or still under way.
    work: Option<Work<T>>,
    previous: Option<Arc<Answer<T>>>,
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub(super) fn new(
        lifetime: Lifetime,
        start_work: impl Fn() -> BoxFuture<'static, T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            start_work: Box::new(start_work),
            lifetime,
            state: Mutex::new(State { work: None, previous: None }),
        }
    }

    /// Returns the answer, and waits for a new one if it is too old.
    pub(super) async fn fresh(&self) -> Arc<Answer<T>> {
        self.renew_if_old().0.await
    }

    /// Returns the answer that there is, however old. If it is too old, a new one is begun.
    pub(super) fn latest(&self) -> Option<Arc<Answer<T>>> {
        let (work, previous) = self.renew_if_old();
        work.peek().cloned().or(previous)
    }

    fn renew_if_old(&self) -> (Work<T>, Option<Arc<Answer<T>>>) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let finished = state.work.as_ref().and_then(|work| work.peek().cloned());
        if let Some(old) = finished.filter(|answer| Instant::now() >= answer.renew_after) {
            *state = State { work: None, previous: Some(old) };
        }
        let previous_cost = state.previous.as_ref().map_or(Duration::ZERO, |answer| answer.cost);
        let work = state.work.get_or_insert_with(|| self.start(previous_cost)).clone();
        (work, state.previous.clone())
    }

    /// The work runs as a task, so that it goes on while nobody waits for it.
    fn start(&self, previous_cost: Duration) -> Work<T> {
        let (work, lifetime) = ((self.start_work)(), self.lifetime);
        let timed_work = async move {
            let (as_of, started) = (Timestamp::now(), Instant::now());
            let value = work.await;
            let cost = started.elapsed();
            // One slow answer may only have met an outage, and then the next is wanted soon.
            let kept_for = (cost.min(previous_cost) * lifetime.times_its_cost)
                .clamp(lifetime.at_least, lifetime.at_most);
            Arc::new(Answer { value, as_of, cost, renew_after: Instant::now() + kept_for })
        };
        let shared = timed_work.boxed().shared();
        tokio::spawn(shared.clone());
        shared
    }
}
