//! The record of a fault run: what its actors did and saw, and the faults that may lose events.

use std::path::Path;

use echomq::{EntryId, Gap};
use serde::{Deserialize, Serialize};

use crate::support::Journal;

/// A writer's name, and the number of one of its batches.
pub type Batch = (String, u64);

#[derive(Debug, Serialize, Deserialize)]
pub enum Line {
    /// A batch is about to be sent. If no other line names it, its outcome is unknown.
    Tried {
        batch: Batch,
        size: u64,
        has_job: bool,
    },
    Appended {
        batch: Batch,
        ids: Vec<EntryId>,
    },
    Refused {
        batch: Batch,
    },
    /// A conditional append has landed.
    Counted,
    /// The read that a conditional append rests on was told of these gaps.
    CounterWarned {
        batch: Batch,
        told: Vec<Gap>,
    },

    /// A read of a range has ended. Its ids are in the order given.
    Read {
        after: EntryId,
        through: EntryId,
        is_reverse: bool,
        ids: Vec<EntryId>,
        told: Vec<Gap>,
    },
    /// A follower has been told of these gaps, and then given these events.
    Followed {
        follower: String,
        after: EntryId,
        told: Vec<Gap>,
        ids: Vec<EntryId>,
    },
    /// A table that had reached this id had rows with these ids.
    Table {
        reached: EntryId,
        rows: Vec<EntryId>,
    },

    Handled {
        group: String,
        id: EntryId,
    },
    /// A member of the ordered group is about to say that it is done with this event.
    Finished {
        id: EntryId,
    },
    JobRan {
        batch: Batch,
    },
    Swept,

    /// These events are about to be erased.
    Erasing {
        ids: Vec<EntryId>,
    },
    /// An erasure has succeeded. A read of their key then gave `still_read`.
    Erased {
        ids: Vec<EntryId>,
        /// Whether the erasure found them all, so that no archiver can be holding one that the server has lost.
        found_all: bool,
        still_read: Vec<EntryId>,
    },

    /// A key under the pattern is about to be used.
    RoomOpened {
        key: String,
    },
    /// The server has shown that the first events of this life of the key are archived.
    RoomArchived {
        key: String,
        life: String,
        events: u64,
    },
    /// The key has been deleted, or is about to expire.
    RoomClosed {
        key: String,
    },

    /// The application behind the gateways has appended, handled or deleted these.
    AppAppended {
        key: String,
        ids: Vec<EntryId>,
    },
    AppHandled {
        key: String,
        ids: Vec<EntryId>,
    },
    AppDeleted {
        ids: Vec<EntryId>,
    },

    /// The shop has answered a request to receive or transfer stock.
    ShopMovedStock {
        request: String,
        is_done: bool,
    },
    /// A customer of the shop has been told that this order is paid.
    ShopPaid {
        order: String,
    },

    /// A call failed in a way that no fault of this scenario excuses.
    Error(String),
}

/// A fault that took the server back in time.
#[derive(Debug)]
pub struct Rollback {
    /// Every event through this id was archived, or was in the dump, before it began.
    pub safe_through: EntryId,
    /// When it was over. No later event can have been lost to it.
    pub ended_ms: u64,
}

pub struct Recorder(Journal);

impl Recorder {
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self(Journal::at(path))
    }

    pub fn write(&self, line: Line) {
        // The line break in front keeps this line apart from one that a kill has cut short.
        self.0.write(format_args!("\n{}", serde_json::to_string(&line).unwrap()));
    }
}

/// Reads the lines from a byte offset on. A kill can cut a long line short, and such a line is left out.
pub fn read_from(path: &Path, offset: u64) -> Vec<Line> {
    use std::io::{Read, Seek, SeekFrom};
    let mut file = std::fs::File::open(path).unwrap();
    let mut text = String::new();
    file.seek(SeekFrom::Start(offset)).unwrap();
    file.read_to_string(&mut text).unwrap();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
