//! What one member has in hand, and what it may start next. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use tokio::time::Instant;

use super::server::Owned;
use crate::event::Event;
use crate::handler::{Fate, Pace, Verdict};
use crate::id::EntryId;

/// Past either of these in events that wait for a retry, no new ones are taken.
const MAX_WAITING: usize = 8192;
const MAX_WAITING_BYTES: usize = 64 << 20;

pub(super) struct Item {
    pub(super) event: Event,
    /// How many have been made.
    pub(super) attempts: u32,
    /// A member died while this ran beside others. Its last attempt runs alone, so that an event
    /// which kills the process cannot take its neighbours to the dead letters.
    alone: bool,
}

impl Item {
    pub(super) fn id(&self) -> EntryId {
        self.event.entry()
    }

    fn new(event: Event) -> Self {
        Self { event, attempts: 0, alone: false }
    }
}

/// A failure that the server has yet to hear of.
pub(super) struct Note {
    pub(super) id: EntryId,
    pub(super) attempts: u32,
    pub(super) error: String,
    pub(super) dead: Option<Event>,
}

#[derive(Default)]
pub(super) struct Desk {
    order_by: Option<String>,
    ready: VecDeque<Item>,
    /// Live events that came while older ones were owed.
    deferred: Vec<Item>,
    waiting: BTreeMap<(Instant, EntryId), Item>,
    waiting_bytes: usize,
    /// Each running event, and whether this is its first attempt.
    running: HashMap<EntryId, bool>,
    running_alone: bool,
    busy_keys: HashSet<Vec<u8>>,
    pub(super) acks: Vec<EntryId>,
    pub(super) notes: Vec<Note>,
}

impl Desk {
    pub(super) fn new(order_by: Option<String>) -> Self {
        Self { order_by, ..Self::default() }
    }

    pub(super) fn add(&mut self, events: Vec<Event>) {
        self.ready.extend(events.into_iter().map(Item::new));
    }

    pub(super) fn defer(&mut self, events: Vec<Event>) {
        self.deferred.extend(events.into_iter().map(Item::new));
    }

    /// Returns whether there were any.
    pub(super) fn release_deferred(&mut self) -> bool {
        let any = self.has_deferred();
        self.ready.extend(self.deferred.drain(..));
        any
    }

    /// Takes up an event with a past. No error on record means that its last attempt never answered.
    pub(super) fn resume(&mut self, event: Event, Owned { id, attempts, error }: Owned, pace: &Pace) {
        let unanswered = attempts > 0 && error.is_empty();
        if attempts >= pace.max_attempts {
            let error =
                if unanswered { format!("its member went silent during attempt {attempts}") } else { error };
            self.notes.push(Note { id, attempts, error, dead: Some(event) });
        } else {
            self.ready.push_back(Item {
                event,
                attempts,
                alone: unanswered && attempts + 1 == pace.max_attempts,
            });
        }
    }

    /// Drops what is no longer ours, and returns what is ours but not here, in order.
    pub(super) fn compare(&mut self, owned: Vec<Owned>) -> Vec<Owned> {
        let mut owned: BTreeMap<_, _> = owned.into_iter().map(|owned| (owned.id, owned)).collect();
        let mut keep = |item: &Item| owned.remove(&item.id()).is_some();
        self.ready.retain(&mut keep);
        self.deferred.retain(&mut keep);
        self.waiting.retain(|_, item| keep(item));
        self.waiting_bytes = self.waiting.values().map(|item| item.event.size()).sum();
        for id in self.running.keys().chain(&self.acks).chain(self.notes.iter().map(|note| &note.id)) {
            owned.remove(id);
        }
        owned.into_values().collect()
    }

    /// Whether more events would be of use, with `free` handlers idle.
    pub(super) fn is_hungry(&self, free: usize) -> bool {
        self.ready.len() < free && self.waiting.len() < MAX_WAITING && self.waiting_bytes < MAX_WAITING_BYTES
    }

    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub(super) fn has_news(&self) -> bool {
        !self.acks.is_empty() || !self.notes.is_empty()
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.waiting.keys().next().map(|(due, _)| *due)
    }

    pub(super) fn first_attempts(&self) -> impl Iterator<Item = EntryId> {
        self.running.iter().filter(|(_, first)| **first).map(|(id, _)| *id)
    }

    /// Up to `free` events that may start now, oldest first.
    pub(super) fn pick(&mut self, free: usize) -> Vec<Item> {
        let now = Instant::now();
        let due = std::iter::from_fn(|| {
            self.waiting.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
        });
        for item in due.collect::<Vec<_>>().into_iter().rev() {
            self.waiting_bytes -= item.event.size();
            self.ready.push_front(item);
        }
        let (mut picked, mut passed, mut keys) = (Vec::<Item>::new(), Vec::new(), HashSet::new());
        while picked.len() < free && !self.running_alone && !picked.first().is_some_and(|item| item.alone) {
            let Some(item) =
                self.ready.pop_front_if(|item| !item.alone || self.running.is_empty() && picked.is_empty())
            else {
                break;
            };
            let blocked =
                self.key(&item).is_some_and(|key| self.busy_keys.contains(key) || !keys.insert(key.to_vec()));
            if blocked { passed.push(item) } else { picked.push(item) }
        }
        self.put_back(passed);
        picked
    }

    pub(super) fn put_back(&mut self, items: Vec<Item>) {
        items.into_iter().rev().for_each(|item| self.ready.push_front(item));
    }

    pub(super) fn started(&mut self, item: &mut Item) {
        self.busy_keys.extend(self.key(item).map(<[u8]>::to_vec));
        self.running.insert(item.id(), item.attempts == 0);
        self.running_alone = item.alone;
        item.attempts += 1;
    }

    pub(super) fn finished(&mut self, item: Item, verdict: Verdict, pace: &Pace) {
        let (id, attempts) = (item.id(), item.attempts);
        if let Some(key) = self.key(&item) {
            self.busy_keys.remove(key);
        }
        self.running.remove(&id);
        self.running_alone = false;
        match pace.fate(verdict, attempts) {
            Fate::Done => self.acks.push(id),
            Fate::Dead(error) => self.notes.push(Note { id, attempts, error, dead: Some(item.event) }),
            Fate::Retry(delay, error) => {
                let error = if error.is_empty() { "no reason given".to_owned() } else { error };
                self.notes.push(Note { id, attempts, error, dead: None });
                self.waiting_bytes += item.event.size();
                self.waiting.insert(
                    (Instant::now() + delay, id),
                    Item { event: item.event.detached(), attempts, alone: false },
                );
            }
        }
    }

    fn key<'a>(&self, item: &'a Item) -> Option<&'a [u8]> {
        item.event.get(self.order_by.as_ref()?)
    }
}
