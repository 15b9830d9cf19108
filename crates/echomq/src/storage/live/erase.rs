//! The steps that take erased events out of our keys on the server. `storage/sync/erasure.rs` decides which events.

use std::collections::BTreeSet;
use std::pin::pin;

use bytes::Bytes;
use futures::TryStreamExt;

use super::dead_letters::{DEAD_LETTER_KEYS, StoredDeadLetter, pages_of};
use super::group_keys::group_script_keys;
use super::key_heads::unpack;
use super::lua;
use super::state::LiveState;
use super::stream::LiveStream;
use crate::model::error::{Result, error};
use crate::model::id::EntryId;
use crate::model::keys::unescape;
use crate::valkey::{Command, Script, Value};

static FORGET_ERASED: Script = Script::allow_oom(&[
    lua::IDS,
    lua::TRIMMED_PENDING,
    lua::GROUP_KEYS,
    lua::PENDING,
    include_str!("lua/forget_erased.lua"),
]);
static DELETE_DEAD_LETTERS: Script = Script::allow_oom(&[include_str!("lua/delete_dead_letters.lua")]);
static COMPACT_DEAD_LETTERS: Script = Script::allow_oom(&[include_str!("lua/compact_dead_letters.lua")]);
static DELETE_KEY_HEAD: Script =
    Script::allow_oom(&[lua::IDS, lua::KEY_HEADS, include_str!("lua/delete_key_head.lua")]);
static NOTE_CLEARED: Script = Script::allow_oom(&[include_str!("lua/note_erasure_cleared.lua")]);

const MAX_IDS_PER_CALL: usize = 1000;

/// One key's head, without the record of its older ids.
pub(crate) struct ListedHead {
    pub(crate) key: Bytes,
    /// The key's most recent ids, oldest first.
    pub(crate) ids: Vec<EntryId>,
    pub(crate) has_older_events: bool,
}

impl LiveStream {
    /// Returns the stream's groups, and those that have gone and left keys of ours behind.
    pub(crate) async fn groups_with_keys(&self, live_state: &LiveState) -> Result<BTreeSet<Vec<u8>>> {
        let registered =
            self.call(Command::read("SMEMBERS").arg(self.keys.state_key("keys"))).await?.list(Value::text)?;
        let prefix = self.keys.state_key("group:");
        let named_in_keys = registered.iter().filter_map(|key| key.strip_prefix(&prefix)?.split(':').next());
        Ok(named_in_keys
            .map(unescape)
            .chain(live_state.groups.iter().map(|group| group.name.to_vec()))
            .collect())
    }

    /// Reads some fields of one of a group's hashes by event id, and returns the cursor for the next call.
    pub(crate) async fn scan_by_event(
        &self,
        group: &[u8],
        stored_name: &str,
        cursor: u64,
    ) -> Result<(u64, Vec<(EntryId, Value)>)> {
        let (next, fields) = self.scan_hash(&self.keys.group_key(group, stored_name), cursor).await?;
        let by_event = fields.into_iter().map(|(id, value)| Ok((id.parse()?, value)));
        Ok((next, by_event.collect::<Result<_>>()?))
    }

    pub(crate) async fn forget_erased(&self, group: &[u8], ids: &[EntryId]) -> Result<()> {
        for ids in ids.chunks(MAX_IDS_PER_CALL) {
            self.call(FORGET_ERASED.call(group_script_keys(&self.keys, group)).arg(group).args(ids)).await?;
        }
        Ok(())
    }

    /// Deletes the dead letters whose events `choose` returns for each page, and leaves none of their bytes behind.
    /// Returns how many there were.
    pub(crate) async fn erase_dead_letters<F: Future<Output = Result<BTreeSet<EntryId>>>>(
        &self,
        group: &[u8],
        choose: impl Fn(Vec<StoredDeadLetter>) -> F,
    ) -> Result<usize> {
        let mut count = 0;
        for stored_name in DEAD_LETTER_KEYS {
            // Its name ends as theirs do, so that no listing takes the copy for a user's stream.
            let keys =
                [stored_name, &format!("copy:{stored_name}")].map(|name| self.keys.group_key(group, name));
            self.call(DELETE_DEAD_LETTERS.call(&keys)).await?;
            let mut pages = pin!(pages_of(self.clone(), keys[0].clone()));
            while let Some(letters) = pages.try_next().await? {
                let mut letter_ids: Vec<_> =
                    letters.iter().map(|letter| (letter.id, letter.letter_id)).collect();
                let chosen = choose(letters).await?;
                letter_ids.retain(|(event_id, _)| chosen.contains(event_id));
                if !letter_ids.is_empty() {
                    count += letter_ids.len();
                    self.call(DELETE_DEAD_LETTERS.call(&keys).args(letter_ids.iter().map(|ids| ids.1)))
                        .await?;
                }
            }
            // A letter that was redriven earlier has left its bytes too, so this is done even if none was deleted now.
            while self.call_yes_or_no(COMPACT_DEAD_LETTERS.call(&keys)).await? {}
        }
        Ok(count)
    }

    /// Reads some of the key heads, and returns the cursor for the next call, which is 0 at the end.
    pub(crate) async fn scan_key_heads(&self, cursor: u64) -> Result<(u64, Vec<ListedHead>)> {
        let scan = Command::read("HSCAN").arg(self.keys.state_key("heads")).arg(cursor);
        let [next, fields] = self.call(scan.args(["MATCH", "k*", "COUNT", "1000"])).await?.tuple()?;
        let mut heads = Vec::new();
        for [field, stored] in fields.list(Value::bytes)?.as_chunks().0 {
            let (ids, unlisted) = unpack(stored, None)
                .ok_or_else(|| error!(Corrupt, "a key's head on the server is damaged"))?;
            heads.push(ListedHead { key: field.slice(1..), ids, has_older_events: !unlisted.is_empty() });
        }
        Ok((next.count()?, heads))
    }

    /// Returns the last id in a key's head, which is `0-0` if the head only says that the key has no event.
    pub(crate) async fn stored_head_id(&self, key: &[u8]) -> Result<Option<EntryId>> {
        let read = Command::read("HGET").arg(self.keys.state_key("heads")).arg([b"k", key].concat());
        let stored = self.call(read).await?.maybe(Value::bytes)?;
        Ok(stored
            .and_then(|stored| unpack(&stored, None))
            .map(|(ids, _)| ids.last().copied().unwrap_or_default()))
    }

    pub(crate) async fn delete_key_head(&self, key: &[u8], seen_last_id: EntryId) -> Result<()> {
        self.call(self.script(&DELETE_KEY_HEAD, [self.keys.state_key("heads")]).arg(key).arg(seen_last_id))
            .await
            .map(drop)
    }

    pub(crate) async fn note_erasure_cleared(&self, generation: u64) -> Result<()> {
        self.call(self.script(&NOTE_CLEARED, [self.keys.state_key("snapshots")]).arg(generation))
            .await
            .map(drop)
    }
}
