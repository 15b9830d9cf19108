//! The key heads: each key's most recent ids, complete through a recorded id.

use super::{Live, lua};
use crate::connector::{Script, Value};
use crate::error::{Result, error};
use crate::event::Event;
use crate::id::EntryId;

static READ: Script = Script::reading(&[lua::IDS, lua::SURVEY, lua::HEADS, include_str!("heads_read.lua")]);
static WRITE: Script =
    Script::draining(&[lua::IDS, lua::SURVEY, lua::HEADS, include_str!("heads_write.lua")]);

pub(crate) struct Head {
    pub(crate) top: EntryId,
    pub(crate) through: EntryId,
    /// The key's most recent ids up to `through`, oldest first.
    pub(crate) ids: Vec<EntryId>,
    /// Whether it has older ones too.
    pub(crate) more: bool,
}

impl Live {
    pub(crate) async fn head(&self, field: &str, key: &[u8]) -> Result<Head> {
        let read = self.script(&READ, [self.keys.of("heads")]).arg(field).arg(key);
        let [top, through, packed] = self.call(read).await?.tuple()?;
        let (ids, more) = match packed.maybe(Value::bytes)? {
            Some(packed) => {
                unpack(&packed).ok_or_else(|| error!(Corrupt, "a key's head on the server is damaged"))?
            }
            None => (Vec::new(), false),
        };
        Ok(Head { top: top.entry_id()?, through: through.entry_id()?, ids, more })
    }

    /// Adds the events of `(after, through]`. Returns how far the heads now reach, unless the epoch is gone.
    pub(crate) async fn note_heads(
        &self,
        field: &str,
        epoch: &str,
        (after, through): (EntryId, EntryId),
        events: &[Event],
    ) -> Result<Option<EntryId>> {
        let mut write =
            self.script(&WRITE, [self.keys.of("heads")]).args([field, epoch]).args([after, through]);
        for event in events {
            if let Some(key) = event.get(field) {
                write.push(key);
                write.push(event.entry());
            }
        }
        self.call(write).await?.maybe(Value::entry_id)
    }
}

fn unpack(packed: &[u8]) -> Option<(Vec<EntryId>, bool)> {
    let (last, rest) = packed.split_at(packed.iter().position(|&byte| byte == b' ')?);
    let ([_, flag], older) = rest.split_first_chunk()?;
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let older = older.chunks_exact(10).map(|id| EntryId::new(number(&id[..6]), number(&id[6..])));
    Some((older.chain([EntryId::from_bytes(last)?]).collect(), *flag == b'+'))
}
