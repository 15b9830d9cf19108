//! A range of ids, and the direction in which one is read.

use serde::{Deserialize, Serialize};

use super::EntryId;

/// The ids after `after`, up to and including `through`.
///
/// With this shape, the end of one range is the start of the next, and no id has to be stepped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IdRange {
    pub(crate) after: EntryId,
    pub(crate) through: EntryId,
}

impl IdRange {
    pub(crate) fn new(after: EntryId, through: EntryId) -> Self {
        Self { after, through }
    }

    /// Returns the range that holds this id alone.
    pub(crate) fn only(id: EntryId) -> Self {
        Self::new(id.before(), id)
    }

    /// Returns the part of it that lies in `bounds`, which may be empty.
    pub(crate) fn within(self, bounds: Self) -> Self {
        Self::new(self.after.max(bounds.after), self.through.min(bounds.through))
    }

    /// Returns the least range that holds the ids of both.
    pub(crate) fn covering(self, other: Self) -> Self {
        if self.is_empty() {
            other
        } else {
            Self::new(self.after.min(other.after), self.through.max(other.through))
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.after >= self.through
    }

    pub(crate) fn contains(self, id: EntryId) -> bool {
        self.after < id && id <= self.through
    }

    /// Returns the same ids as ranges that are in order, and of which none is empty or touches another.
    pub(crate) fn join(mut ranges: Vec<Self>) -> Vec<Self> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| range.after);
        let mut joined: Vec<Self> = Vec::new();
        for range in ranges {
            match joined.last_mut() {
                Some(last) if range.after <= last.through => last.through = last.through.max(range.through),
                _ => joined.push(range),
            }
        }
        joined
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Oldest first.
    Forward,
    /// Newest first.
    Reverse,
}
