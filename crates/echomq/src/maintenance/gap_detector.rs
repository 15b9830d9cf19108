//! Finds gaps by counting, while a sweep reads. It keeps law 7 for the archive, and does no I/O.
//!
//! The server counts every entry that was ever added to a key, and each of them is live, archived or lost.
//! So whatever has left the server, beyond the entries that are accounted for, is a gap of exactly that size.

use crate::model::id::{EntryId, Gap, GapCause};
use crate::storage::archive::{Adoption, Change, Manifest};
use crate::storage::live::LiveState;

/// The fields that [`Manifest`] also has mean the same here, as of the last page taken.
pub(super) struct GapDetector {
    read_through: EntryId,
    accounted_entries: u64,
    counted_through: EntryId,
    floor: EntryId,
    adoption: Option<Adoption>,
    gaps: Vec<Gap>,
    /// An unarchived entry that `XDEL` had removed before the sweep began. It lets a gap of one be named exactly.
    known_deleted: Option<EntryId>,
}

/// What the reader should do with a page that it has offered.
#[derive(Debug, PartialEq)]
pub(super) enum PageTaken {
    /// Add it to the slice.
    Yes,
    /// Drop the slice's earlier pages, and start it with this one.
    AsStartOfHistory,
    /// Another client trimmed into the page right after it was read, so the counts cannot tell what it missed.
    NoReadItAgain,
}

impl GapDetector {
    pub(super) fn new(manifest: &Manifest, live_state: &LiveState) -> Self {
        let read_through = manifest.last_archived_id();
        let is_new_deletion = live_state.max_deleted_id > read_through.max(manifest.last_gap_end());
        Self {
            read_through,
            accounted_entries: manifest.accounted_entries,
            counted_through: manifest.counted_through,
            floor: manifest.floor,
            adoption: manifest.adoption,
            gaps: Vec::new(),
            known_deleted: is_new_deletion.then_some(live_state.max_deleted_id),
        }
    }

    /// Returns the id after which the next page must start.
    pub(super) fn read_through(&self) -> EntryId {
        self.read_through
    }

    pub(super) fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Counts a page of `entries` entries, which starts with `first_id` and covers the ids through `end`.
    /// `live_state` must have been read behind the page, unless the quick check has shown the page to be whole.
    pub(super) fn take_page(
        &mut self,
        first_id: Option<EntryId>,
        entries: usize,
        end: EntryId,
        live_state: &LiveState,
    ) -> PageTaken {
        if first_id.is_some_and(|first_id| first_id <= live_state.removed_through()) {
            return PageTaken::NoReadItAgain;
        }
        let taken = self.move_start_if_adopting(live_state);

        // If no entry is left at or before our place, every removed entry should be one that we have accounted for.
        if live_state.removed_through() >= self.read_through {
            let mut after = self.read_through;
            if live_state.max_deleted_id > self.counted_through {
                // XDEL may have taken an entry from between those that were read.
                after = after.min(self.counted_through);
            }
            let through = live_state.removed_through().max(live_state.max_deleted_id);
            self.record_shortfall(live_state.entries_removed(), after.max(self.floor), through);
        }

        self.accounted_entries += entries as u64;
        self.read_through = self.read_through.max(end);
        taken
    }

    /// A stream that is being adopted has a producer that trims right where we start to read. Losing that race
    /// is no gap: the history starts wherever we get ahead, as long as that is within what it held at adoption.
    fn move_start_if_adopting(&mut self, live_state: &LiveState) -> PageTaken {
        let Some(adoption) = self.adoption else {
            return PageTaken::Yes;
        };
        let trimmed_past_us = live_state.removed_through() >= self.read_through
            && live_state.entries_removed() > self.accounted_entries;
        if !trimmed_past_us || self.read_through > adoption.top {
            return PageTaken::Yes;
        }
        self.accounted_entries = live_state.entries_removed().min(adoption.entries_added);
        self.floor = live_state.removed_through().min(adoption.top);
        self.read_through = self.read_through.max(self.floor);
        PageTaken::AsStartOfHistory
    }

    /// Closes the count, once everything through the top of `start` has been read.
    /// An entry that is still not accounted for was deleted from the middle of the stream.
    pub(super) fn finish(&mut self, start: &LiveState, latest: &LiveState) {
        let mut through = start.top;
        if latest.max_deleted_id > self.counted_through {
            through = through.min(latest.max_deleted_id);
        }
        self.record_shortfall(start.entries_added, self.counted_through.max(self.floor), through);

        // A deletion past the top is for the next sweep to count, and may hide earlier ones that it must place.
        if latest.max_deleted_id <= start.top {
            self.counted_through = self.counted_through.max(start.top);
        }
    }

    /// Records a gap within this range, if fewer than `expected` entries are accounted for.
    fn record_shortfall(&mut self, expected: u64, after: EntryId, through: EntryId) {
        let lost = expected.saturating_sub(self.accounted_entries);
        if lost == 0 {
            return;
        }
        let (after, through) = match self.known_deleted.take() {
            Some(id) if lost == 1 => (id.before(), id),
            _ => (after.min(through.before()), through),
        };
        self.gaps.push(Gap::new(after, through, Some(lost), GapCause::Removed));
        self.accounted_entries = expected;
    }

    /// Returns the gaps and the count to commit with the pages that were taken since the last call.
    pub(super) fn end_slice(&mut self) -> (Vec<Gap>, Change) {
        // That commit fixes where the history starts. Whatever is lost afterwards is a gap.
        self.adoption = None;
        let count_change = Change::Counted {
            accounted_entries: self.accounted_entries,
            counted_through: self.counted_through,
            floor: self.floor,
        };
        (std::mem::take(&mut self.gaps), count_change)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::model::testing::seeded;

    fn id(number: u64) -> EntryId {
        EntryId::new(number, 0)
    }

    /// A stream whose nth entry has the id `n-0`.
    #[derive(Default)]
    struct Server {
        entries: BTreeSet<u64>,
        added: u64,
        max_deleted: u64,
    }

    impl Server {
        fn with_entries(count: u64) -> Self {
            Self { entries: (1..=count).collect(), added: count, max_deleted: 0 }
        }

        fn trim_through(&mut self, number: u64) {
            self.entries.retain(|entry| *entry > number);
        }

        fn delete(&mut self, number: u64) {
            if self.entries.remove(&number) {
                self.max_deleted = self.max_deleted.max(number);
            }
        }

        fn state(&self) -> LiveState {
            LiveState {
                length: self.entries.len() as u64,
                entries_added: self.added,
                first_id: self.entries.first().copied().map(id),
                top: id(self.added),
                max_deleted_id: id(self.max_deleted),
                ..LiveState::default()
            }
        }
    }

    /// Reads the whole stream in pages of three, and lets `meddle` change it before each page.
    fn sweep(
        server: &mut Server,
        manifest: &Manifest,
        mut meddle: impl FnMut(&mut Server),
    ) -> (Vec<u64>, Vec<Gap>) {
        let start = server.state();
        let mut detector = GapDetector::new(manifest, &start);
        let mut archived = Vec::new();
        while detector.read_through() < start.top {
            meddle(server);
            let unread = server.entries.iter().copied().filter(|entry| id(*entry) > detector.read_through());
            let page: Vec<_> = unread.take(3).collect();
            let end = if page.len() == 3 { id(page[2]) } else { start.top };
            let taken = detector.take_page(page.first().copied().map(id), page.len(), end, &server.state());
            if taken == PageTaken::AsStartOfHistory {
                archived.clear();
            }
            archived.extend(page);
        }
        detector.finish(&start, &server.state());
        (archived, detector.end_slice().0)
    }

    #[test]
    fn a_trim_of_unarchived_entries_is_a_gap_with_its_exact_size() {
        let mut server = Server::with_entries(10);
        server.trim_through(4);
        let (_, gaps) = sweep(&mut server, &Manifest::default(), |_| {});
        assert_eq!(gaps, [Gap::new(EntryId::MIN, id(5).before(), Some(4), GapCause::Removed)]);
    }

    #[test]
    fn a_single_deleted_entry_is_named_exactly() {
        let mut server = Server::with_entries(10);
        server.delete(6);
        let (_, gaps) = sweep(&mut server, &Manifest::default(), |_| {});
        assert_eq!(gaps, [Gap::new(id(6).before(), id(6), Some(1), GapCause::Removed)]);
    }

    #[test]
    fn removing_archived_entries_is_no_gap() {
        let manifest = Manifest {
            last_archived: Some(id(6).into()),
            accounted_entries: 6,
            counted_through: id(6),
            ..Manifest::default()
        };
        let mut server = Server::with_entries(10);
        server.trim_through(3);
        server.delete(5);
        assert_eq!(sweep(&mut server, &manifest, |_| {}), (vec![7, 8, 9, 10], vec![]));
    }

    #[test]
    fn an_adopted_history_starts_where_the_sweep_gets_ahead_of_the_trimming() {
        let adopting = |top| Manifest {
            adoption: Some(Adoption { entries_added: top, top: id(top) }),
            ..Manifest::default()
        };
        let trimmed_through_seven = || Server { entries: (8..=10).collect(), added: 10, max_deleted: 0 };
        assert_eq!(sweep(&mut trimmed_through_seven(), &adopting(9), |_| {}), (vec![8, 9, 10], vec![]));

        // Entries 6 and 7 came after the adoption, so they were ours to keep.
        let (_, gaps) = sweep(&mut trimmed_through_seven(), &adopting(5), |_| {});
        assert_eq!(gaps, [Gap::new(id(5), id(8).before(), Some(2), GapCause::Removed)]);
    }

    #[test]
    fn a_page_that_was_trimmed_before_the_counts_were_read_is_not_counted() {
        let mut server = Server::with_entries(10);
        let mut detector = GapDetector::new(&Manifest::default(), &server.state());
        server.trim_through(1);
        assert_eq!(detector.take_page(Some(id(1)), 3, id(3), &server.state()), PageTaken::NoReadItAgain);
        assert_eq!(detector.read_through(), EntryId::MIN);
    }

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn every_entry_is_archived_or_lies_in_a_gap_and_the_gaps_count_exactly_the_rest(
            removals in prop::collection::vec(prop::option::of((any::<bool>(), 1..=30u64)), 0..10),
        ) {
            let mut removals = removals.into_iter();
            let meddle = |server: &mut Server| match removals.next().flatten() {
                Some((true, number)) => server.trim_through(number),
                Some((false, number)) => server.delete(number),
                None => {}
            };
            let (archived, gaps) = sweep(&mut Server::with_entries(30), &Manifest::default(), meddle);

            let lost: Vec<_> = (1..=30).filter(|number| !archived.contains(number)).collect();
            prop_assert_eq!(gaps.iter().filter_map(|gap| gap.count).sum::<u64>(), lost.len() as u64);
            for number in lost {
                let is_reported = gaps.iter().any(|gap| gap.after < id(number) && id(number) <= gap.through);
                prop_assert!(is_reported, "{number} is in none of {gaps:?}");
            }
        }
    }
}
