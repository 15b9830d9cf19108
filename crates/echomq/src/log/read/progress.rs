//! How far a read has got, and what it has left to do. Nothing here does I/O.

use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, Gap, IdRange};

pub(super) struct Progress {
    /// What is left to read. It shrinks from the end at which the read starts.
    pub(super) remaining: IdRange,
    pub(super) direction: Direction,
    /// How many more events the read's limit allows, if it has one.
    pub(super) events_left: Option<u64>,
    /// Whether the lower end still means "the oldest event kept", so that what is gone below that is no gap.
    pub(super) from_oldest_kept: bool,
    /// The gaps that have been reported, and that still overlap what remains.
    reported_gaps: Vec<Gap>,
}

impl Progress {
    pub(super) fn new(
        range: IdRange,
        direction: Direction,
        limit: Option<u64>,
        from_oldest_kept: bool,
    ) -> Self {
        Self { remaining: range, direction, events_left: limit, from_oldest_kept, reported_gaps: Vec::new() }
    }

    pub(super) fn is_reverse(&self) -> bool {
        self.direction == Direction::Reverse
    }

    pub(super) fn has_reached_limit(&self) -> bool {
        self.events_left == Some(0)
    }

    pub(super) fn is_done(&self) -> bool {
        self.remaining.is_empty() || self.has_reached_limit()
    }

    /// Returns the id that another read would start after, or in reverse before, to take up what remains.
    pub(super) fn front(&self) -> EntryId {
        match self.direction {
            Direction::Forward => self.remaining.after,
            Direction::Reverse => self.remaining.through.successor().unwrap_or(EntryId::MAX),
        }
    }

    /// Notes that a range at the front of what remains has been read.
    pub(super) fn pass(&mut self, range: IdRange) {
        match self.direction {
            Direction::Forward => self.remaining.after = self.remaining.after.max(range.through),
            Direction::Reverse => self.remaining.through = self.remaining.through.min(range.after),
        }
    }

    /// Cuts the next events down to the limit, and moves past those that are left.
    pub(super) fn pass_events(&mut self, events: &mut Vec<Event>) {
        if let Some(events_left) = &mut self.events_left {
            events.truncate((*events_left).try_into().unwrap_or(usize::MAX));
            *events_left -= events.len() as u64;
        }
        let Some(last) = events.last().map(Event::entry) else {
            return;
        };
        self.pass(IdRange::new(last.before(), last));
        // Having been given an event, a forward read must get every one that follows it.
        if self.direction == Direction::Forward {
            self.from_oldest_kept = false;
        }
    }

    /// Returns the gaps that the read has now come to, and the range that it may read before the next one.
    ///
    /// A gap is reported only when it is reached, so the events before it are still given.
    pub(super) fn reach_gaps(&mut self, known_gaps: impl Iterator<Item = Gap>) -> (Vec<Gap>, IdRange) {
        let remaining = self.remaining;
        self.reported_gaps.retain(|gap| gap.overlaps(remaining));

        let mut reached = Vec::new();
        let mut readable = remaining;
        for gap in known_gaps {
            if !gap.overlaps(remaining) || self.reported_gaps.contains(&gap) {
                continue;
            }
            match self.direction {
                Direction::Forward if gap.after > remaining.after => {
                    readable.through = readable.through.min(gap.after)
                }
                Direction::Reverse if gap.through < remaining.through => {
                    readable.after = readable.after.max(gap.through)
                }
                _ => {
                    self.reported_gaps.push(gap.clone());
                    reached.push(gap);
                }
            }
        }
        (reached, readable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::id::GapCause;
    use crate::model::testing::events;

    fn range(after_ms: u64, through_ms: u64) -> IdRange {
        IdRange::new(EntryId::new(after_ms, 0), EntryId::new(through_ms, 0))
    }

    #[test]
    fn a_gap_is_reported_once_when_it_is_reached_from_either_side() {
        let gap = Gap::new(EntryId::new(4, 0), EntryId::new(6, 0), None, GapCause::Removed);
        for (direction, before_gap, rest) in
            [(Direction::Forward, range(0, 4), range(4, 9)), (Direction::Reverse, range(6, 9), range(0, 6))]
        {
            let mut progress = Progress::new(range(0, 9), direction, None, false);
            assert_eq!(progress.reach_gaps([gap.clone()].into_iter()), (vec![], before_gap));
            progress.pass(before_gap);
            assert_eq!(progress.reach_gaps([gap.clone()].into_iter()), (vec![gap.clone()], rest));
            assert_eq!(progress.reach_gaps([gap.clone()].into_iter()), (vec![], rest));
        }
    }

    #[test]
    fn a_limit_stops_the_read_right_after_the_last_event_given() {
        let mut progress = Progress::new(range(0, 9), Direction::Forward, Some(2), true);
        let mut page = events([(1, "a"), (2, "a"), (3, "a")]);
        progress.pass_events(&mut page);
        assert_eq!((page.len(), progress.remaining), (2, range(2, 9)));
        assert!(progress.is_done() && !progress.from_oldest_kept);
    }
}
