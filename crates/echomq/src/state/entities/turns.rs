//! Has the commands of one process take turns on a key. Otherwise all but one would be decided in vain.
//!
//! This only saves work. What keeps a command safe is the server's check of its keys.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Mutex as FairMutex, OwnedMutexGuard};
use tokio::time::timeout;

use crate::model::tasks::lock;

/// A command stops waiting if the turn has not changed hands for this long. Its holder may be waiting out an
/// outage, or its caller may not be polling it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Weak<Turn>>>);

#[derive(Default)]
struct Turn {
    mutex: Arc<FairMutex<()>>,
    times_taken: AtomicU64,
}

pub(super) struct HeldTurn {
    _guard: OwnedMutexGuard<()>,
    /// This keeps the key in the map, for the commands that come later.
    _turn: Arc<Turn>,
}

impl Turn {
    /// Returns `None` if the queue has stopped moving.
    async fn wait(self: Arc<Self>) -> Option<HeldTurn> {
        let mut locked = pin!(Arc::clone(&self.mutex).lock_owned());
        loop {
            let times_taken = self.times_taken.load(Ordering::Relaxed);
            if let Ok(guard) = timeout(PATIENCE, &mut locked).await {
                self.times_taken.fetch_add(1, Ordering::Relaxed);
                return Some(HeldTurn { _guard: guard, _turn: self });
            }
            if self.times_taken.load(Ordering::Relaxed) == times_taken {
                return None;
            }
        }
    }
}

impl Turns {
    /// The keys must be in order and distinct, so that two commands never wait for each other.
    pub(super) async fn take(&self, keys: &[&String]) -> Vec<HeldTurn> {
        let mut held = Vec::new();
        for key in keys {
            let Some(turn) = self.turn_of(key).wait().await else { break };
            held.push(turn);
        }
        held
    }

    fn turn_of(&self, key: &str) -> Arc<Turn> {
        let mut turns = lock(&self.0);
        if let Some(turn) = turns.get(key).and_then(Weak::upgrade) {
            return turn;
        }
        // The map grows only if it is full of keys that are in use.
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| turn.strong_count() > 0);
        }
        let turn = Arc::default();
        turns.insert(key.to_owned(), Arc::downgrade(&turn));
        turn
    }
}
