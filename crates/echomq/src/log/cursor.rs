//! A reader's place, saved on the bus under a name.

use crate::connector::{Command, Script, Value};
use crate::error::Result;
use crate::id::EntryId;
use crate::keys::check_name;
use crate::live::{Live, lua};

static SAVE: Script = Script::draining(&[lua::IDS, lua::SURVEY, include_str!("cursor.lua")]);

/// The last id read, and how many entries were added up to it if that is known.
pub(super) async fn load(live: &Live, name: &str) -> Result<Option<(EntryId, Option<u64>)>> {
    check_name("cursor", name)?;
    let saved = live.call(Command::read("HGET").arg(live.keys.of("cursors")).arg(name)).await?;
    let Some(saved) = saved.maybe(Value::text)? else { return Ok(None) };
    let (id, passed) = saved.split_once(' ').unwrap_or((&saved, ""));
    Ok(Some((id.parse()?, passed.parse().ok())))
}

pub(super) async fn save(live: &Live, name: &str, id: EntryId) -> Result<()> {
    live.call(live.script(&SAVE, [live.keys.of("cursors")]).arg(name).arg(id)).await.map(drop)
}
