//! The key heads on the server. `lua/include/key_heads.lua` describes how they are stored.

use super::lua;
use super::stream::LiveStream;
use crate::model::error::{Error, Result, error};
use crate::model::event::Event;
use crate::model::history::Epoch;
use crate::model::id::{EntryId, IdRange};
use crate::valkey::{Command, Script, Value};

static READ: Script = Script::read_only(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::MISSING_ENTRIES,
    lua::BRAND,
    lua::KEY_HEADS,
    include_str!("lua/read_key_head.lua"),
]);
static WRITE: Script = Script::allow_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::MISSING_ENTRIES,
    lua::BRAND,
    lua::KEY_HEADS,
    include_str!("lua/write_key_heads.lua"),
]);

static EVICT: Script =
    Script::allow_oom(&[lua::IDS, lua::KEY_HEADS, include_str!("lua/evict_key_heads.lua")]);
static RESTORE: Script =
    Script::allow_oom(&[lua::IDS, lua::KEY_HEADS, include_str!("lua/restore_key_head.lua")]);

/// The heads of an archived stream keep about this many keys, which take 6 to 40 MB of the server's memory.
const MAX_KEYS: u64 = 100_000;
/// The fields of the hash that are not keys, once it has been built.
const OWN_FIELDS: [&str; 6] =
    ["field", "epoch", "through", "skipped_after", "skipped_through", "cold_through"];

/// A packed id is its milliseconds in this many bytes, and then its sequence. Both are big-endian.
const PACKED_MS_BYTES: usize = 6;
const PACKED_ID_BYTES: usize = 10;

/// What the key heads know of one key.
pub(crate) struct KeyHead {
    /// The stream's top when this was read.
    pub(crate) top: EntryId,
    /// The heads have taken in every event up to this id.
    pub(crate) indexed_through: EntryId,
    /// The key's most recent ids, oldest first. During a second pass, some may lie beyond that id.
    pub(crate) ids: Vec<EntryId>,
    pub(crate) has_older_ids: bool,
    /// If the key has no head and may have been evicted, none of its events is after this id.
    pub(crate) cold_through: Option<EntryId>,
}

pub(crate) fn no_key_field() -> Error {
    error!(Invalid, "it has no key field; set one with `emq policy set --key-field NAME`")
}

impl LiveStream {
    pub(crate) async fn key_head(&self, key_field: &str, key: &[u8]) -> Result<KeyHead> {
        let read = self.script(&READ, [self.keys.state_key("heads")]).arg(key_field).arg(key);
        let [top, indexed_through, stored, cold_through] = self.call(read).await?.tuple()?;
        let mut head = KeyHead {
            top: top.entry_id()?,
            indexed_through: indexed_through.entry_id()?,
            ids: Vec::new(),
            has_older_ids: false,
            cold_through: cold_through.maybe(Value::entry_id)?,
        };
        if let Some(stored) = stored.maybe(Value::bytes)? {
            (head.ids, head.has_older_ids) =
                unpack(&stored).ok_or_else(|| error!(Corrupt, "a key's head on the server is damaged"))?;
            head.ids.retain(|id| *id != EntryId::MIN);
            head.cold_through = None;
        }
        Ok(head)
    }

    /// Keeps the heads within their bound, in short steps.
    pub(crate) async fn evict_cold_key_heads(&self) -> Result<()> {
        let step = self.script(&EVICT, [self.keys.state_key("heads")]).arg(MAX_KEYS);
        while self.call_yes_or_no(step.clone()).await? {}
        Ok(())
    }

    /// Gives a cold key its head back. `last_id` must be its last event in the archive, through `searched_through`.
    pub(crate) async fn restore_key_head(
        &self,
        key_field: &str,
        epoch: &Epoch,
        searched_through: EntryId,
        key: &[u8],
        last_id: Option<EntryId>,
    ) -> Result<()> {
        let restore =
            self.script(&RESTORE, [self.keys.state_key("heads")]).arg(epoch.as_str()).arg(key_field);
        self.call(restore.arg(searched_through).arg(key).arg(last_id.unwrap_or_default())).await.map(drop)
    }

    /// Returns how many keys the heads hold, and about how many bytes those take if the server can tell.
    pub(crate) async fn measure_key_heads(&self) -> Result<(u64, Option<u64>)> {
        let heads = self.keys.state_key("heads");
        let commands = [
            Command::read("HLEN").arg(&heads),
            Command::read("HMGET").arg(&heads).args(OWN_FIELDS),
            Command::read("MEMORY").arg("USAGE").arg(&heads).args(["SAMPLES", "100"]),
        ];
        let replies = self.connector.pipeline(self.route, &commands).await?.replies;
        let own_fields = replies[1].value()?.items()?.into_iter().filter_map(Value::optional).count();
        let bytes = if replies[2].error_text().is_none() { Some(replies[2].value()?.count()?) } else { None };
        Ok((replies[0].value()?.count()?.saturating_sub(own_fields as u64), bytes))
    }

    /// Adds every event of `range` to the heads. `skipped` is the part of it that lacked unarchived events.
    /// Returns how far they then reach, or `None` if the stream is in another epoch.
    pub(crate) async fn add_to_key_heads(
        &self,
        key_field: &str,
        epoch: &Epoch,
        range: IdRange,
        skipped: IdRange,
        events: &[Event],
    ) -> Result<Option<EntryId>> {
        let mut write = self
            .script(&WRITE, [self.keys.state_key("heads")])
            .arg(key_field)
            .arg(epoch.as_str())
            .arg(range.after)
            .arg(range.through)
            .arg(skipped.after)
            .arg(skipped.through);
        for event in events {
            if let Some(key) = event.get(key_field) {
                write.push(key);
                write.push(event.entry());
            }
        }
        self.call(write).await?.maybe(Value::entry_id)
    }
}

/// Returns the ids in a stored head, and whether the key has older ones too.
fn unpack(stored: &[u8]) -> Option<(Vec<EntryId>, bool)> {
    let space = stored.iter().position(|&byte| byte == b' ')?;
    let last_id = EntryId::from_bytes(&stored[..space])?;
    let (&flag, packed_ids) = stored[space + 1..].split_first()?;

    let big_endian = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let older_ids = packed_ids.chunks_exact(PACKED_ID_BYTES).map(|packed| {
        let (ms, sequence) = packed.split_at(PACKED_MS_BYTES);
        EntryId::new(big_endian(ms), big_endian(sequence))
    });
    Some((older_ids.chain([last_id]).collect(), flag == b'+'))
}
