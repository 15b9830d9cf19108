//! What a manifest says of its erasures. It names lists of ids, and never a key or a value.
//!
//! The ids are kept for good, since only they tell an erased event from one that was lost.

use serde::{Deserialize, Serialize};

use crate::model::error::{Result, error};
use crate::model::history::ErasureMark;
use crate::model::id::{EntryId, IdRange};

/// A list is read whole, so a larger erasure is committed as several.
pub(crate) const MAX_IDS_PER_LIST: usize = 100_000;
/// Short lists are joined once there are this many, so that the manifest stays small.
const LISTS_WORTH_JOINING: usize = 16;

/// A file with the ids of erased events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ErasedList {
    pub(crate) file: String,
    /// Its ids all lie in this range.
    pub(crate) range: IdRange,
    pub(crate) count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Erasures {
    pub(crate) mark: ErasureMark,
    /// How many events have been erased from this history.
    pub(crate) count: u64,
    /// The lists whose events are gone from everywhere, oldest first.
    pub(crate) finished: Vec<ErasedList>,
    /// The lists whose events may still be in some file, or on the server.
    pub(crate) unfinished: Vec<ErasedList>,
    /// When the last list was committed.
    pub(crate) begun_ms: u64,
}

impl Erasures {
    pub(crate) fn has_any(&self) -> bool {
        self.mark.generation > 0
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_any()
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub(crate) fn unfinished_in(&self, range: IdRange) -> impl Iterator<Item = &ErasedList> {
        self.unfinished.iter().filter(move |list| !list.range.within(range).is_empty())
    }

    pub(super) fn begin(&mut self, list: ErasedList, time_ms: u64) {
        self.begun_ms = time_ms;
        self.mark.generation = self.mark.generation.saturating_add(1);
        self.mark.through = self.mark.through.max(list.range.through);
        self.count = self.count.saturating_add(list.count);
        self.unfinished.push(list);
    }

    pub(super) fn finish(&mut self) {
        self.finished.extend(self.unfinished.drain(..).filter(|list| list.count > 0));
    }

    /// Nothing asks after events that have expired.
    pub(super) fn forget_through(&mut self, floor: EntryId) {
        self.finished.retain(|list| list.range.through > floor);
    }

    /// Returns the last lists, if enough of them fit in one.
    pub(crate) fn worth_joining(&self) -> Option<&[ErasedList]> {
        let mut total = 0;
        let fits = |list: &&ErasedList| {
            total += list.count;
            total <= MAX_IDS_PER_LIST as u64
        };
        let count = self.finished.iter().rev().take_while(fits).count();
        (count >= LISTS_WORTH_JOINING).then(|| &self.finished[self.finished.len() - count..])
    }

    pub(super) fn join(&mut self, lists: usize, joined: ErasedList) -> Result<()> {
        let Some(kept) = self.finished.len().checked_sub(lists) else {
            return Err(error!(Corrupt, "it joins more lists of erased ids than there are"));
        };
        self.finished.truncate(kept);
        self.finished.push(joined);
        Ok(())
    }
}
