//! A range of a log from which events are missing. Recording and reporting these is law 7.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{EntryId, IdRange};

/// A range from which events are missing. It may also hold events that are still there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// The missing events have ids greater than this.
    pub after: EntryId,
    /// None of them has an id greater than this.
    pub through: EntryId,
    /// How many are missing, where that is known.
    pub count: Option<u64>,
    /// What became of them.
    pub cause: GapCause,
}

/// Why a [`Gap`]'s events are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GapCause {
    /// They were trimmed, discarded or deleted from the server without being archived.
    Removed,
    /// They are older than the oldest event that the archive keeps.
    Expired,
    /// A server held them where the archive holds other events. They are in the volume's `aside` folder.
    SetAside,
    /// This reader was given them, and the log no longer has them, as after a failover or a wipe.
    RolledBack,
}

impl Gap {
    pub(crate) fn new(after: EntryId, through: EntryId, count: Option<u64>, cause: GapCause) -> Self {
        Self { after, through, count, cause }
    }

    /// Returns whether `other` is this gap or a part of it. A gap that has grown since is neither.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let has_grown = other.count > self.count;
        self.cause == other.cause && self.after <= other.after && other.through <= self.through && !has_grown
    }

    pub(crate) fn overlaps(&self, range: IdRange) -> bool {
        self.after < range.through && range.after < self.through
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            Some(1) => write!(f, "1 event is missing")?,
            Some(count) => write!(f, "{count} events are missing")?,
            None => write!(f, "events are missing")?,
        }
        let cause = match self.cause {
            GapCause::Removed => "removed from the server and not archived",
            GapCause::Expired => "older than the history that the archive keeps",
            GapCause::SetAside => "set aside because the server and the archive disagreed",
            GapCause::RolledBack => "taken back by a rollback or a deletion, after they had been read",
        };
        let [after, through] = [self.after, self.through].map(|id| format!("{id}{}", id.time_suffix()));
        write!(f, " after {after} through {through} ({cause})")
    }
}
