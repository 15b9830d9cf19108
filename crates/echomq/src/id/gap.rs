//! A range of a log from which events are missing. No loss is silent.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::EntryId;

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
}

impl Gap {
    pub(crate) fn new(after: EntryId, through: EntryId, count: Option<u64>, cause: GapCause) -> Self {
        Self { after, through, count, cause }
    }

    pub(crate) fn overlaps(&self, after: EntryId, through: EntryId) -> bool {
        self.after < through && after < self.through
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
        };
        write!(f, " after {} through {} ({cause})", self.after, self.through)
    }
}
