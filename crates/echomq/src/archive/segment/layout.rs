//! Which field goes in which column.
//!
//! `_shape` is a JSON list with an item for each of the entry's pairs: `"_id"` for the branded id,
//! the wire name of a field that is in a column, or `null` for the next pair in `_extra`.
//! `_extra` is a JSON list of `[name, value]` pairs in base 64.

use std::collections::{HashMap, HashSet};

/// The footer's key for the sealed list of row groups.
pub(super) const INDEX_KEY: &str = "echomq.index";
/// The columns that come before the fields' own.
pub(super) const FIXED: [&str; 6] = ["_time", "_ms", "_seq", "_id", "_shape", "_extra"];
/// The places of those that events are made from. `_time` and `_id` are for SQL, and follow from the entry id.
pub(super) const DECODED: [usize; 4] = [1, 2, 4, 5];
/// The most rows in a row group.
pub(in crate::archive) const BLOCK_ROWS: usize = 8192;
pub(super) const BRAND: &str = "_id";
const MAX_COLUMNS: usize = 256;
const MAX_NAME: usize = 255;

/// A user's `id` is escaped on the wire, and gets its own name back in SQL.
pub(super) fn column_name(wire_name: &[u8]) -> &[u8] {
    if wire_name == b"~id" { b"id" } else { wire_name }
}

/// The field columns of one segment.
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    places: HashMap<Vec<u8>, usize>,
    /// SQL engines ignore case, so names must differ by more.
    folded: HashSet<String>,
}

impl Default for Columns {
    fn default() -> Self {
        Self { names: Vec::new(), places: HashMap::new(), folded: FIXED.map(str::to_owned).into() }
    }
}

impl Columns {
    pub(super) fn place(&self, wire_name: &[u8]) -> Option<usize> {
        self.places.get(column_name(wire_name)).copied()
    }

    /// Gives a name a column, if it can have one.
    pub(super) fn offer(&mut self, wire_name: &[u8]) {
        if self.names.len() < MAX_COLUMNS
            && self.place(wire_name).is_none()
            && let Ok(name) = str::from_utf8(column_name(wire_name))
            && (1..=MAX_NAME).contains(&name.len())
            && !name.contains(char::is_control)
            && self.folded.insert(name.to_lowercase())
        {
            self.places.insert(name.into(), self.names.len());
            self.names.push(name.to_owned());
        }
    }
}
