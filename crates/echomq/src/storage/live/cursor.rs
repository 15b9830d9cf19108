//! Cursors: readers' places, saved on the server under a name.
//!
//! A place is an id, and may have one more word behind it: the number of entries that were added up to
//! that id, or [`NOT_READ`].

use std::collections::BTreeMap;

use super::lua;
use super::state::CountMark;
use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::model::keys::check_name;
use crate::valkey::{Command, Script, Value};

static SAVE: Script = Script::allow_oom(&[lua::IDS, lua::STREAM_STATE, include_str!("lua/save_cursor.lua")]);

/// Marks a place that was set by hand or restored, and so need not be the id of an event.
pub(super) const NOT_READ: &str = "set";

pub(crate) struct Cursor {
    /// The last id that was read.
    pub(crate) id: EntryId,
    /// How many entries were added up to that id, if that was known when it was saved.
    pub(crate) mark: Option<CountMark>,
    /// Whether a reader was given an event with that very id.
    pub(crate) was_read: bool,
}

impl Cursor {
    fn parse(saved: Value) -> Result<Self> {
        let saved = saved.text()?;
        let (id, last_word) = saved.split_once(' ').unwrap_or((&saved, ""));
        let id = id.parse()?;
        let mark = last_word.parse().ok().map(|entries| CountMark { id, entries });
        Ok(Self { id, mark, was_read: last_word != NOT_READ })
    }
}

impl LiveStream {
    pub(crate) async fn load_cursor(&self, name: &str) -> Result<Option<Cursor>> {
        check_name("cursor", name)?;
        let saved = self.call(Command::read("HGET").arg(self.keys.state_key("cursors")).arg(name)).await?;
        saved.maybe(Cursor::parse)
    }

    /// Returns the last id that each cursor has read, by its name.
    pub(crate) async fn cursors(&self) -> Result<BTreeMap<String, EntryId>> {
        let mut cursors = BTreeMap::new();
        let mut scan_cursor = 0;
        loop {
            let (next, fields) = self.scan_hash(&self.keys.state_key("cursors"), scan_cursor).await?;
            for (name, saved) in fields {
                cursors.insert(name, Cursor::parse(saved)?.id);
            }
            if next == 0 {
                return Ok(cursors);
            }
            scan_cursor = next;
        }
    }

    pub(crate) async fn has_cursors(&self) -> Result<bool> {
        self.call_yes_or_no(Command::read("EXISTS").arg(self.keys.state_key("cursors"))).await
    }

    pub(crate) async fn set_cursor(&self, name: &str, after: EntryId) -> Result<()> {
        check_name("cursor", name)?;
        let set = Command::write("HSET").arg(self.keys.state_key("cursors")).arg(name);
        self.call(set.arg(format!("{after} {NOT_READ}"))).await.map(drop)
    }

    /// Returns false if there was no such cursor.
    pub(crate) async fn remove_cursor(&self, name: &str) -> Result<bool> {
        check_name("cursor", name)?;
        self.call_yes_or_no(Command::write("HDEL").arg(self.keys.state_key("cursors")).arg(name)).await
    }

    pub(crate) async fn save_cursor(&self, name: &str, id: EntryId) -> Result<()> {
        self.call(self.script(&SAVE, [self.keys.state_key("cursors")]).arg(name).arg(id)).await.map(drop)
    }
}
