//! What the commit log says of a segment, and what its footer says of each row group.
//! The names of these fields are part of the stored format.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::error::{Result, error};
use crate::model::format::UnknownFields;
use crate::model::id::{EntryId, EventId, IdRange};
use crate::storage::archive::selection::Stretch;

/// A segment as its commit describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Its path within the volume.
    pub(crate) file: String,
    pub(crate) first: EventId,
    pub(crate) last: EventId,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    pub(crate) footer: Part,
    /// The key field that it has bloom filters for, and where they lie.
    pub(crate) blooms: Option<(String, Part)>,
    /// When its last event was archived, if the time in that event's id was still to come.
    /// This is worked out from the time of its commit, so only a checkpoint holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) archived_early_ms: Option<u64>,
    /// The size of its events' names and values. The first release does not record this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) decoded_bytes: Option<u64>,
    /// This is there if it is laid out by the volume's column registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) registered: Option<RegisteredColumns>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RegisteredColumns {
    /// The ids of the typed columns that it has.
    pub(crate) typed: Vec<u32>,
    /// The id of each column that is NULL for values which do not fit it, and how many those are.
    pub(crate) misfits: Vec<(u32, u64)>,
}

impl Segment {
    /// Returns the time from which the age of its newest event counts.
    pub(crate) fn newest_ms(&self) -> u64 {
        self.archived_early_ms.unwrap_or(self.last.entry().ms())
    }

    pub(crate) fn range(&self) -> IdRange {
        IdRange::new(self.first.entry().before(), self.last.entry())
    }

    pub(crate) fn stretch(&self) -> Stretch {
        Stretch { first: self.first.entry(), last: self.last.entry(), events: self.count }
    }

    /// Describes a segment with one event in each of these milliseconds, for tests that never read it.
    #[cfg(test)]
    pub(crate) fn example(milliseconds: std::ops::RangeInclusive<u64>, bytes: u64) -> Self {
        let (first_ms, last_ms) = milliseconds.into_inner();
        Self {
            file: format!("{first_ms}.parquet"),
            first: EntryId::new(first_ms, 0).into(),
            last: EntryId::new(last_ms, 0).into(),
            count: last_ms - first_ms + 1,
            bytes,
            footer: Part::of(&[], 0..0),
            blooms: None,
            archived_early_ms: None,
            decoded_bytes: Some(bytes),
            registered: None,
            unknown: UnknownFields::new(),
        }
    }
}

/// A checksummed range of a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) offset: u64,
    pub(crate) length: u64,
    crc32: u32,
}

impl Part {
    pub(super) fn of(file: &[u8], range: Range<usize>) -> Self {
        Self { offset: range.start as u64, length: range.len() as u64, crc32: crc32fast::hash(&file[range]) }
    }

    pub(crate) fn end(self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    /// Cuts this part out of bytes that start at `start` in the file, and checks it.
    pub(crate) fn cut_from(self, bytes: &Bytes, start: u64) -> Result<Bytes> {
        match bytes.get((self.offset - start) as usize..(self.end() - start) as usize) {
            Some(found) if self.matches(found) => Ok(bytes.slice_ref(found)),
            _ => Err(error!(Corrupt, "a checksum does not match")),
        }
    }

    pub(crate) fn matches(self, bytes: &[u8]) -> bool {
        bytes.len() as u64 == self.length && crc32fast::hash(bytes) == self.crc32
    }
}

/// A row group, as the footer's index describes it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RowGroup {
    pub(crate) first: EntryId,
    pub(crate) last: EntryId,
    pub(crate) rows: u64,
    pub(crate) part: Part,
    /// Whether some key in it is outside the key column, and so outside its bloom filter.
    #[serde(rename = "loose_keys")]
    pub(crate) has_keys_outside_column: bool,
    /// Whether some typed column lacks a value that did not fit it, which its statistics then leave out.
    #[serde(default, rename = "misfits", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_misfits: bool,
}

impl RowGroup {
    pub(crate) fn stretch(&self) -> Stretch {
        Stretch { first: self.first, last: self.last, events: self.rows }
    }
}
