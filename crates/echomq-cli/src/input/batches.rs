//! Parses on a thread of its own, at most one batch ahead of the appends.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use echomq::NewEvent;
use tokio::sync::Notify;

use super::Events;
use crate::failure::{Result, failure};

/// Well under the limit on a batch, since one more event may follow and the server is held meanwhile.
const MAX_BYTES: usize = 8 << 20;

pub struct Batches {
    shared: Arc<Shared>,
    eager: bool,
}

#[derive(Default)]
struct Shared {
    next: Mutex<Next>,
    filled: Notify,
    emptied: Condvar,
}

#[derive(Default)]
struct Next {
    events: Vec<NewEvent>,
    bytes: usize,
    /// It has no room, and another event is waiting.
    full: bool,
    ending: Option<Result>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Next> {
        self.next.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, event: NewEvent) {
        let mut next = self.lock();
        if next.events.len() == NewEvent::MAX_BATCH_LEN || next.bytes >= MAX_BYTES {
            next.full = true;
            self.filled.notify_one();
            next = self.emptied.wait_while(next, |next| next.full).unwrap_or_else(PoisonError::into_inner);
        }
        next.bytes += event.size();
        next.events.push(event);
        if next.events.len() == 1 {
            self.filled.notify_one();
        }
    }
}

/// Tells the reader how parsing ended, even if that was by a panic.
struct Ending(Arc<Shared>, Result);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.lock().ending = Some(self.1.clone());
        self.0.filled.notify_one();
    }
}

impl Batches {
    /// Eager batches hold whatever has arrived. Others are cut at the same places on every run.
    pub fn new(mut events: Events, eager: bool) -> Self {
        let shared = Arc::new(Shared::default());
        let ending = Ending(shared.clone(), Err(failure!(Failed, "the parser stopped early")));
        std::thread::spawn(move || {
            let mut ending = ending;
            ending.1 = events.try_for_each(|event| event.map(|event| ending.0.push(event)));
        });
        Self { shared, eager }
    }

    /// The next batch, and whether more is known to follow it.
    pub async fn next(&self) -> Result<Option<(Vec<NewEvent>, bool)>> {
        loop {
            {
                let mut next = self.shared.lock();
                let ready = self.eager || next.full || matches!(next.ending, Some(Ok(())));
                if ready && !next.events.is_empty() {
                    next.bytes = 0;
                    self.shared.emptied.notify_one();
                    return Ok(Some((std::mem::take(&mut next.events), std::mem::take(&mut next.full))));
                }
                if let Some(ending) = next.ending.clone() {
                    return ending.map(|()| None);
                }
            }
            self.shared.filled.notified().await;
        }
    }
}
