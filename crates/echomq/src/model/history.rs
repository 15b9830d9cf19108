//! The values that the server and a volume both use to speak of one history: epochs, commits and repairs.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::model::token::Token;

/// The random name of one life of a stream's key.
///
/// A key's name does not identify a log, because the key can be deleted and filled again, or exist on
/// two servers. So the key and its volume both carry an epoch, and belong together only if these match.
///
/// The default is the empty name, which a volume with no history stores as its first epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Epoch(String);

impl Epoch {
    pub(crate) fn random() -> Result<Self> {
        Ok(Self(Token::random()?.to_string()))
    }

    /// Wraps an epoch that was read back from the server or the store.
    pub(crate) fn from_stored(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// Returns the name of the consumer group that holds this epoch inside a stream's key.
    pub(crate) fn marker_group(&self) -> String {
        format!("~emq:{self}")
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The place of a commit in a volume's commit log. The first commit is 1, and the default, 0, means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct CommitNumber(u64);

impl CommitNumber {
    pub(crate) const fn new(number: u64) -> Self {
        Self(number)
    }

    pub(crate) fn get(self) -> u64 {
        self.0
    }

    /// Returns the number of the commit after this one. It stops at the greatest number, which only
    /// damaged data can reach.
    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Returns how many commits were made after `earlier`, up to and including this one.
    pub(crate) fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for CommitNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The size of a volume as of one commit. The server keeps a copy, so that a listing need not ask the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ArchiveTotals {
    pub(crate) commit: CommitNumber,
    pub(crate) events: u64,
    pub(crate) bytes: u64,
    pub(crate) gaps: GapTotals,
}

/// These change whenever a volume's gaps do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GapTotals {
    pub(crate) count: u64,
    pub(crate) lost_events: u64,
    pub(crate) last_end: EntryId,
}

/// How far a history's erasures have come. The server keeps a copy, so that every client notices a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ErasureMark {
    /// This rises with each commit of erased ids. Whatever was derived from the log in an earlier generation is void.
    pub(crate) generation: u64,
    /// No erased event is after this id.
    pub(crate) through: EntryId,
}

/// A range of archived events that a server was found to lack, most often after a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Repair {
    /// The commit that recorded the finding.
    pub(crate) commit: CommitNumber,
    pub(crate) after: EntryId,
    pub(crate) through: EntryId,
}

/// A manifest stores a repair as an array of its three values.
impl Serialize for Repair {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.commit, self.after, self.through).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Repair {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (commit, after, through) = Deserialize::deserialize(deserializer)?;
        Ok(Self { commit, after, through })
    }
}
