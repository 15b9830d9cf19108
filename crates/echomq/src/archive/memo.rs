//! A small in-memory cache of things that never change, bounded in bytes. The oldest go first.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use crate::lock;

pub(super) struct Memo<V: ?Sized> {
    budget: usize,
    held: Mutex<Held<V>>,
}

struct Held<V: ?Sized> {
    values: HashMap<String, Arc<V>>,
    arrivals: VecDeque<(String, usize)>,
    bytes: usize,
}

impl<V: ?Sized> Memo<V> {
    pub(super) fn new(budget: usize) -> Self {
        Self {
            budget,
            held: Mutex::new(Held { values: HashMap::new(), arrivals: VecDeque::new(), bytes: 0 }),
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<Arc<V>> {
        lock(&self.held).values.get(key).cloned()
    }

    pub(super) fn put(&self, key: &str, value: impl Into<Arc<V>>, bytes: usize) -> Arc<V> {
        let (value, mut held) = (value.into(), lock(&self.held));
        if held.values.insert(key.to_owned(), Arc::clone(&value)).is_none() {
            held.arrivals.push_back((key.to_owned(), bytes));
            held.bytes += bytes;
        }
        while held.bytes > self.budget
            && let Some((oldest, bytes)) = held.arrivals.pop_front()
        {
            held.values.remove(&oldest);
            held.bytes -= bytes;
        }
        value
    }
}
