//! The records of the commit log. Their names and fields are part of the stored format.

use serde::{Deserialize, Serialize};

use super::erasures::ErasedList;
use super::segment::{Column, Segment};
use crate::model::format::{self, Needs};
use crate::model::history::{CommitNumber, Epoch};
use crate::model::id::{EntryId, Gap};
use crate::model::policy::{self, Policy};
use crate::model::token::Token;

/// One numbered object of the commit log. Its changes take effect together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) number: CommitNumber,
    /// This tells a committer whether the record that it reads back is its own.
    pub(super) token: Token,
    pub(super) time_ms: u64,
    pub(super) changes: Vec<Change>,
    /// What a client must know from this commit on. Each record repeats what the earlier ones need.
    #[serde(default, skip_serializing_if = "Needs::is_empty")]
    pub(super) needs: Needs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    /// Begins a history, in its first epoch.
    Begin {
        key: String,
        epoch: Epoch,
        #[serde(rename = "address")]
        server_address: String,
        #[serde(rename = "adopting")]
        adoption: Option<Adoption>,
    },
    /// Carries the history on in a new key, as after a wipe.
    Epoch {
        epoch: Epoch,
        #[serde(rename = "address")]
        server_address: String,
        #[serde(rename = "accounted")]
        accounted_entries: u64,
    },
    /// Sets or removes the policy.
    Policy(#[serde(with = "policy::stored")] Option<Policy>),
    /// Adds a segment after the last one.
    Add(Segment),
    /// Replaces the run of segments that has the same events.
    Merge(Segment),
    /// Drops the segments and gaps up to an id, and raises the floor to it.
    Expire { through: EntryId },
    /// Records events that were lost before they were archived.
    Gap(Gap),
    /// Names the file that holds the events of a `SetAside` gap.
    #[serde(rename = "aside")]
    SetAside(Segment),
    /// Records how many of the key's entries are archived or known to be lost. It ends an adoption.
    #[serde(rename = "tally")]
    Counted {
        #[serde(rename = "accounted")]
        accounted_entries: u64,
        #[serde(rename = "settled")]
        counted_through: EntryId,
        floor: EntryId,
    },
    /// Records a range of archived events that a server was found to lack.
    Repair { after: EntryId, through: EntryId },
    /// Names retired files that have been deleted.
    Deleted(Vec<String>),
    /// Ends the history.
    End,
    /// Parts the history from its key, which goes on as a plain stream. A new epoch joins them again.
    Detach,
    /// Records that the key has gone. A new epoch opens the history again.
    Close,
    /// Records whether the key has a TTL, which a key that is made again after a wipe would lack.
    HasTtl(bool),
    /// Puts the history behind the one that the same commit begins, since its key has been used again.
    NextHistory,
    /// Adds columns to the registry, and begins that if there is none.
    Columns(Vec<Column>),
    /// Erases the listed events, and begins a new generation. Readers leave them out from here on.
    Erase(ErasedList),
    /// Replaces a segment with one that lacks its erased events, or with none if no event is left.
    Rewrite { replaces: String, segment: Option<Segment> },
    /// Like `Rewrite`, for a segment of an earlier history.
    RewriteEarlier { replaces: String, segment: Option<Segment> },
    /// Records that nothing holds any more what has been erased so far.
    ErasureFinished,
    /// Replaces the last few lists of erased ids with one that has all their ids.
    JoinErased { lists: usize, joined: ErasedList },
    /// A change of a later release. Its record names a feature, without which a client may only pass over it.
    #[serde(untagged)]
    Unknown(serde_json::Value),
}

impl Change {
    /// Returns what a client must know once this change is committed.
    pub(super) fn needs(&self) -> Needs {
        match self {
            Self::Detach => Needs::for_reading(format::DETACH),
            Self::Close => Needs::for_writing(format::CLOSE),
            Self::HasTtl(_) | Self::NextHistory => Needs::for_reading(format::PATTERN),
            Self::Policy(Some(policy)) => policy.needs(),
            Self::Columns(_) => Needs::for_reading(format::COLUMNS),
            Self::Erase(_) | Self::RewriteEarlier { .. } => Needs::for_reading(format::ERASURE),
            _ => Needs::default(),
        }
    }
}

impl Record {
    /// Returns whether a slice that was read before this commit can just as well be committed after it.
    ///
    /// An empty commit does not count, since a writer makes one for the very purpose of stopping such slices.
    pub(super) fn leaves_slices_valid(&self) -> bool {
        let is_harmless = |change: &Change| match change {
            Change::Merge(_) | Change::Expire { .. } | Change::Deleted(_) | Change::HasTtl(_) => true,
            // A slice is encoded again if it needs columns whose ids these have taken.
            Change::Columns(_) => true,
            // A slice holds only unarchived events, and those are never erased.
            Change::Erase(_) | Change::Rewrite { .. } | Change::RewriteEarlier { .. } => true,
            Change::ErasureFinished | Change::JoinErased { .. } => true,
            Change::Policy(policy) => policy.as_ref().is_some_and(|policy| !policy.get_discard()),
            _ => false,
        };
        !self.changes.is_empty() && self.changes.iter().all(is_harmless)
    }
}

/// A stream that was already being trimmed when it got its policy. Until its first segment is committed,
/// what becomes of the entries that it had then is no gap.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Adoption {
    #[serde(rename = "added")]
    pub(crate) entries_added: u64,
    pub(crate) top: EntryId,
}
