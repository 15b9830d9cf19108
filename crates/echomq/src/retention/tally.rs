//! Finds gaps by counting. Every entry ever added is live, archived or lost, so whatever has left the
//! server beyond what is accounted for is a gap, of exactly that size.

use crate::archive::{Adopting, Change, Manifest};
use crate::id::{EntryId, Gap, GapCause};
use crate::live::Facts;

pub(super) struct Tally {
    /// Entries through this id have been read.
    pub(super) after: EntryId,
    accounted: u64,
    settled: EntryId,
    floor: EntryId,
    adopting: Option<Adopting>,
    gaps: Vec<Gap>,
    /// An entry that `XDEL` had removed from the unarchived part before the cycle began.
    known_missing: Option<EntryId>,
}

impl Tally {
    pub(super) fn new(manifest: &Manifest, facts: &Facts) -> Self {
        let Manifest { accounted, settled, floor, adopting, .. } = *manifest;
        let after = manifest.last_entry();
        let known_missing = Some(facts.deleted).filter(|id| *id > after.max(manifest.gapped()));
        Self { after, accounted, settled, floor, adopting, gaps: Vec::new(), known_missing }
    }

    /// Whether facts read behind a page describe the moment that the page was read at.
    pub(super) fn can_judge(&self, first_read: Option<EntryId>, facts: &Facts) -> bool {
        first_read.is_none_or(|first| first > facts.edge())
    }

    /// Takes in a page of `count` entries that ends at `end`. Returns whether the history now begins
    /// with this page: while a stream is being adopted, its producer is trimming right where we start
    /// to read, and the history begins where we get ahead of it.
    pub(super) fn page(&mut self, facts: &Facts, count: usize, end: EntryId) -> bool {
        let overtaken = facts.edge() >= self.after && facts.removed() > self.accounted;
        let adopting = self.adopting.filter(|adopting| overtaken && self.after <= adopting.top);
        if let Some(adopting) = adopting {
            self.accounted = facts.removed().min(adopting.added);
            self.floor = facts.edge().min(adopting.top);
            self.after = self.after.max(self.floor);
        }
        // With nothing left at or before our place, all that has been removed can be checked at once.
        if facts.edge() >= self.after {
            let deleted_nearby = facts.deleted > self.settled;
            let after = if deleted_nearby { self.settled.min(self.after) } else { self.after };
            self.lose(facts.removed(), after.max(self.floor), facts.edge().max(facts.deleted));
        }
        self.accounted += count as u64;
        self.after = self.after.max(end);
        adopting.is_some()
    }

    /// Closes the count once everything through the top of `start` has been read. What is still
    /// unaccounted for was deleted from the middle.
    pub(super) fn finish(&mut self, start: &Facts, latest: &Facts) {
        let through = if latest.deleted > self.settled { latest.deleted.min(start.top) } else { start.top };
        self.lose(start.added, self.settled.max(self.floor), through);
        if latest.deleted <= start.top {
            self.settled = self.settled.max(start.top);
        }
    }

    fn lose(&mut self, expected: u64, after: EntryId, through: EntryId) {
        let count = expected.saturating_sub(self.accounted);
        if count > 0 {
            let (after, through) = match self.known_missing.take() {
                Some(id) if count == 1 => (id.before(), id),
                _ => (after.min(through.before()), through),
            };
            self.gaps.push(Gap::new(after, through, Some(count), GapCause::Removed));
            self.accounted = expected;
        }
    }

    /// What to commit with the entries read since the last call.
    pub(super) fn changes(&mut self) -> Vec<Change> {
        self.adopting = None;
        let tally = Change::Tally { accounted: self.accounted, settled: self.settled, floor: self.floor };
        self.gaps.drain(..).map(Change::Gap).chain([tally]).collect()
    }
}
