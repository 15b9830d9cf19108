//! Segments: Parquet files that any SQL engine reads, and that give back every entry byte for byte.
//!
//! The commit record holds the footer's checksum, and the footer holds each row group's, so any part
//! can be read alone and still be checked.

mod decode;
mod encode;
mod layout;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(super) use decode::{Footer, Wanted};
pub(crate) use encode::{Encoded, Encoder};
pub(super) use layout::BLOCK_ROWS;

use crate::error::{Result, error};
use crate::id::{EntryId, EventId};

/// A segment as its commit describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Its path within the volume.
    pub(crate) file: String,
    pub(crate) first: EventId,
    pub(crate) last: EventId,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    pub(super) footer: Part,
    /// The key field that it has bloom filters for, and where they lie.
    pub(super) blooms: Option<(String, Part)>,
}

/// A checksummed range of a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    pub(super) offset: u64,
    pub(super) length: u64,
    crc32: u32,
}

impl Part {
    fn of(file: &[u8], range: std::ops::Range<usize>) -> Self {
        Self { offset: range.start as u64, length: range.len() as u64, crc32: crc32fast::hash(&file[range]) }
    }

    pub(super) fn end(self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    /// This part, checked, out of bytes that start at `start` in the file.
    pub(super) fn cut(self, bytes: &Bytes, start: u64) -> Result<Bytes> {
        let found = bytes.get((self.offset - start) as usize..(self.end() - start) as usize);
        let found = found.filter(|found| self.holds(found));
        found.map(|found| bytes.slice_ref(found)).ok_or_else(|| error!(Corrupt, "a checksum does not match"))
    }

    pub(super) fn holds(self, bytes: &[u8]) -> bool {
        bytes.len() as u64 == self.length && crc32fast::hash(bytes) == self.crc32
    }
}

/// A row group, as the footer's index describes it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Block {
    pub(super) first: EntryId,
    pub(super) last: EntryId,
    pub(super) rows: u64,
    pub(super) part: Part,
    /// Whether some key in it is outside the key column, and so outside its bloom filter.
    pub(super) loose_keys: bool,
}
