//! Has the commands of one process take turns on a key. Otherwise all but one would be decided in vain.
//!
//! This only saves work. What keeps a command safe is the server's check of its keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

use crate::model::tasks::lock;

#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Weak<Turn<()>>>>);

impl Turns {
    /// The keys must be in order and distinct, so that two commands never wait for each other.
    pub(super) async fn take(&self, keys: &[&String]) -> Vec<OwnedMutexGuard<()>> {
        let mut guards = Vec::new();
        for key in keys {
            guards.push(self.turn_of(key).lock_owned().await);
        }
        guards
    }

    fn turn_of(&self, key: &str) -> Arc<Turn<()>> {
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
