//! Reads where a stream's groups and cursors stand, and plans how to put them back after a wipe.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::TryStreamExt;
use serde::Serialize;

use super::cursor::NOT_READ;
use super::dead_letters::DEAD_LETTER_KEYS;
use super::group_keys::KEY_QUEUE_KEYS;
use super::lua;
use super::state::LiveState;
use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::history::Epoch;
use crate::model::id::{EntryId, IdRange};
use crate::model::keys::{StreamKeys, escape, unescape};
use crate::model::positions::{GroupPosition, Positions, SavedDeadLetter};
use crate::valkey::{Script, Value};

static READ_GROUP: Script =
    Script::read_only(&[lua::STREAM_STATE, include_str!("lua/read_group_position.lua")]);
static NOTE_SAVED: Script =
    Script::allow_oom(&[lua::IDS, lua::POSITIONS_NOTE, include_str!("lua/note_saved_positions.lua")]);

/// A group's position lists this many pending events, and as many dead letters. Any more are saved as one
/// range that covers them, so after a wipe they are delivered again, along with whatever lay between them.
const MAX_LISTED: usize = 10_000;
/// The newest of the hidden ranges are saved, and no more than this. Restoring them is one step on the server.
pub(crate) const MAX_SAVED_HIDDEN: usize = 100_000;
const MAX_SAVED_ERROR_BYTES: usize = 256;

/// Parses one item of a group's archive backlog.
pub(crate) fn parse_backlog_range(value: Value) -> Result<IdRange> {
    let text = value.text()?;
    let (after, through) = text.split_once(' ').unwrap_or_default();
    Ok(IdRange::new(after.parse()?, through.parse()?))
}

impl LiveStream {
    /// Returns `None` if the key leaves `epoch` meanwhile, so that a wipe is never taken for the removal of its groups.
    pub(crate) async fn read_positions(&self, epoch: &Epoch) -> Result<Option<Positions>> {
        let mut positions = Positions::default();
        let Some(live_state) = self.read_state_in(epoch).await? else {
            return Ok(None);
        };
        if live_state.has_hidden {
            positions.hidden = self.newest_hidden(live_state.last_archived_id(), MAX_SAVED_HIDDEN).await?;
        }
        for group in live_state.groups {
            if let Some((position, is_held_back)) = self.read_group_position(epoch, &group.name).await? {
                positions.is_held_back |= is_held_back;
                positions.groups.insert(escape(&group.name), position);
            }
        }
        let cursors = self.cursors().await?;
        positions.cursors = cursors.into_iter().map(|(name, id)| (escape(name.as_bytes()), id)).collect();

        Ok(self.read_state_in(epoch).await?.map(|_| positions))
    }

    async fn read_state_in(&self, epoch: &Epoch) -> Result<Option<LiveState>> {
        let live_state = self.read_state().await?;
        Ok((live_state.epoch.as_ref() == Some(epoch)).then_some(live_state))
    }

    /// It also returns whether the position is held back by events that the group's acks have appended.
    async fn read_group_position(
        &self,
        epoch: &Epoch,
        group: &[u8],
    ) -> Result<Option<(GroupPosition, bool)>> {
        let keys = ["owed", "held", "state"].map(|name| self.keys.group_key(group, name));
        let read = self.script(&READ_GROUP, keys).arg(epoch.as_str()).arg(group).arg(MAX_LISTED);
        let Some(reply) = self.call(read).await?.optional() else {
            return Ok(None);
        };
        let [last_delivered, backlog, unfinished, unlisted_from, order_by] = reply.tuple()?;
        let mut position = GroupPosition {
            last_delivered: last_delivered.entry_id()?,
            owed: backlog.list(parse_backlog_range)?,
            unfinished: unfinished.list(Value::entry_id)?,
            dead: Vec::new(),
            order_by: order_by.maybe(Value::text)?,
        };
        if let Some(unlisted_from) = unlisted_from.maybe(Value::entry_id)? {
            position.owed.push(IdRange::new(unlisted_from, position.last_delivered));
            position.unfinished.retain(|id| *id <= unlisted_from);
        }
        position.unfinished.sort_unstable();

        // These are read second, so an event that is given up on meanwhile is found twice and never missed.
        self.add_dead_letters(group, &mut position).await?;

        let causes = self.causes_of_unarchived_effects(group).await?;
        causes.iter().for_each(|range| position.owe_again(*range));
        // Unfinished events come back before the backlog. If that has older ones, a key's order needs them in it.
        let last_unfinished = position.unfinished.last().copied().unwrap_or_default();
        if position.order_by.is_some() && position.owed.iter().any(|range| range.after < last_unfinished) {
            position.owed.extend(position.unfinished.drain(..).map(IdRange::only));
        }
        Ok(Some((position, !causes.is_empty())))
    }

    async fn add_dead_letters(&self, group: &[u8], position: &mut GroupPosition) -> Result<()> {
        let mut unlisted: Option<IdRange> = None;
        let mut pages = pin!(self.dead_letter_pages(group));
        while let Some(letters) = pages.try_next().await? {
            for mut letter in letters {
                let is_delivered_again = letter.id > position.last_delivered
                    || position.unfinished.binary_search(&letter.id).is_ok();
                if is_delivered_again {
                    continue;
                }
                if position.dead.len() < MAX_LISTED {
                    letter.error.truncate(letter.error.floor_char_boundary(MAX_SAVED_ERROR_BYTES));
                    position.dead.push(SavedDeadLetter {
                        id: letter.id,
                        attempts: letter.attempts,
                        error: letter.error,
                    });
                } else {
                    let range = unlisted.get_or_insert(IdRange::new(letter.id.before(), letter.id));
                    *range = IdRange::new(range.after.min(letter.id.before()), range.through.max(letter.id));
                }
            }
        }
        position.owed.extend(unlisted);
        Ok(())
    }

    /// Tells the server that the store's copy of this number holds positions with this digest.
    /// With no digest, it says that the copy is about to be created.
    pub(crate) async fn note_saved_positions(
        &self,
        epoch: &Epoch,
        number: u64,
        digest: Option<&str>,
    ) -> Result<()> {
        self.call(self.script(&NOTE_SAVED, []).arg(epoch.as_str()).arg(number).arg(digest)).await.map(drop)
    }
}

/// The plan that `restore_positions.lua` carries out. Each field that names a key holds its place in `KEYS`.
#[derive(Serialize)]
pub(super) struct Restoration<'a> {
    last_archived: EntryId,
    key_set_key: usize,
    cursors_key: usize,
    deleted_ids_key: usize,
    hidden_ranges_key: usize,
    hidden: &'a [IdRange],
    cursors: BTreeMap<&'a str, String>,
    groups: Vec<GroupRestoration<'a>>,
}

#[derive(Serialize)]
struct GroupRestoration<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    order_by: Option<&'a str>,
    members_key: usize,
    key_queue_keys: [usize; 3],
    backlog_key: usize,
    trimmed_pending_key: usize,
    dead_letters_key: usize,
    later_dead_letters_key: usize,
    backlog: Vec<IdRange>,
    unfinished: &'a [EntryId],
    dead: &'a [SavedDeadLetter],
}

impl<'a> Restoration<'a> {
    /// Adds the keys that the plan needs to `script_keys`, which the stream and its meta hash come before.
    pub(super) fn plan(
        keys: &StreamKeys,
        positions: &'a Positions,
        last_archived: EntryId,
        script_keys: &mut Vec<String>,
    ) -> Self {
        const KEYS_BEFORE: usize = 2;
        let mut add_key = |key: String| {
            script_keys.push(key);
            KEYS_BEFORE + script_keys.len()
        };

        let mut groups = Vec::new();
        for (name, group) in &positions.groups {
            let mut add_group_key = |stored_name| add_key(keys.group_key(&unescape(name), stored_name));
            groups.push(GroupRestoration {
                name,
                order_by: group.order_by.as_deref(),
                members_key: add_group_key("state"),
                key_queue_keys: KEY_QUEUE_KEYS.map(&mut add_group_key),
                backlog_key: add_group_key("owed"),
                trimmed_pending_key: add_group_key("held"),
                dead_letters_key: add_group_key(DEAD_LETTER_KEYS[0]),
                later_dead_letters_key: add_group_key(DEAD_LETTER_KEYS[1]),
                backlog: group.backlog_through(last_archived),
                unfinished: &group.unfinished,
                dead: &group.dead,
            });
        }
        Self {
            last_archived,
            key_set_key: add_key(keys.state_key("keys")),
            cursors_key: add_key(keys.state_key("cursors")),
            deleted_ids_key: add_key(keys.state_key("deleted")),
            hidden_ranges_key: add_key(keys.state_key("hidden")),
            hidden: &positions.hidden,
            cursors: positions
                .cursors
                .iter()
                .map(|(name, id)| (&**name, format!("{id} {NOT_READ}")))
                .collect(),
            groups,
        }
    }
}
