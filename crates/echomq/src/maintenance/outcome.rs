//! The report of a sweep.

use serde::Serialize;

use crate::model::id::Gap;

/// What a sweep did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sweep {
    /// Events written to the archive.
    pub archived: u64,
    /// The size of the segments that hold them.
    pub archived_bytes: u64,
    /// Events that left the server's memory.
    pub trimmed: u64,
    /// The size of the older segments that were rewritten for the table, or for a new typed column.
    pub rewritten_bytes: u64,
    /// Gaps that it found and recorded.
    pub gaps: Vec<Gap>,
}
