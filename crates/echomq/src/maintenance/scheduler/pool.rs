//! A bounded number of turns, and the streams that wait for one. It does no I/O.

use std::collections::BTreeMap;

use super::urgency::Urgency;
use crate::model::keys::StreamName;

/// One turn in this many goes to whoever has waited longest, so that urgent work cannot starve the rest.
const TURNS_PER_FAIR_TURN: u64 = 8;

pub(super) struct Pool {
    size: usize,
    running: usize,
    waiting: BTreeMap<Ticket, StreamName>,
    next_number: u64,
    turns_begun: u64,
}

/// A place in the line: by urgency, and then first come, first served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(Urgency, u64);

impl Pool {
    pub(super) fn of_size(size: usize) -> Self {
        Self { size, running: 0, waiting: BTreeMap::new(), next_number: 0, turns_begun: 0 }
    }

    pub(super) fn has_room(&self) -> bool {
        self.running + self.waiting.len() < self.size
    }

    pub(super) fn join(&mut self, name: StreamName, urgency: Urgency) -> Ticket {
        self.next_number += 1;
        let ticket = Ticket(urgency, self.next_number);
        self.waiting.insert(ticket, name);
        ticket
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    /// Returns the stream whose turn it is, if one is free. The caller must end that turn later.
    pub(super) fn begin_turn(&mut self) -> Option<StreamName> {
        if self.running >= self.size {
            return None;
        }
        let ticket = self.next_ticket()?;
        self.running += 1;
        self.turns_begun += 1;
        self.waiting.remove(&ticket)
    }

    fn next_ticket(&self) -> Option<Ticket> {
        let first_from = |urgency| self.waiting.range(Ticket(urgency, 0)..).next().map(|(ticket, _)| *ticket);
        if !(self.turns_begun + 1).is_multiple_of(TURNS_PER_FAIR_TURN) {
            return first_from(Urgency::Pressing);
        }
        let firsts = [Urgency::Pressing, Urgency::Due, Urgency::Routine].into_iter().filter_map(first_from);
        firsts.min_by_key(|Ticket(_, number)| *number)
    }

    pub(super) fn end_turn(&mut self) {
        self.running -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_urgent_go_first_and_no_more_than_fit() {
        let mut pool = Pool::of_size(2);
        for (name, urgency) in
            [("a", Urgency::Routine), ("b", Urgency::Due), ("c", Urgency::Pressing), ("d", Urgency::Due)]
        {
            pool.join(name.parse().unwrap(), urgency);
        }
        let begin_all = |pool: &mut Pool| {
            Vec::from_iter(std::iter::from_fn(|| pool.begin_turn()).map(|name| name.to_string()))
        };
        assert_eq!(begin_all(&mut pool), ["c", "b"]);
        pool.end_turn();
        assert_eq!(begin_all(&mut pool), ["d"]);
    }

    #[test]
    fn routine_work_gets_a_turn_though_urgent_work_never_ends() {
        let mut pool = Pool::of_size(1);
        pool.join("quiet".parse().unwrap(), Urgency::Routine);
        let turns = (0..TURNS_PER_FAIR_TURN).map(|_| {
            pool.join("busy".parse().unwrap(), Urgency::Pressing);
            let name = pool.begin_turn().unwrap().to_string();
            pool.end_turn();
            name
        });
        assert_eq!(turns.filter(|name| name == "quiet").count(), 1);
    }
}
