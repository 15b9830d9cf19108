//! The Lua helpers that a group's scripts share, and the keys that each of those scripts takes.

use crate::storage::live::{DEAD_LETTER_KEYS, HIDDEN_KEY_SUFFIXES, LiveStream};
use crate::valkey::{Command, Script};

pub(super) const KEYS: &str = include_str!("lua/include/group_keys.lua");
pub(super) const READ_GROUP: &str = include_str!("lua/include/read_group.lua");
pub(super) const PLACE_GROUP: &str = include_str!("lua/include/place_group.lua");
pub(super) const PENDING: &str = include_str!("lua/include/pending.lua");
pub(super) const BACKLOG_FRONT: &str = include_str!("lua/include/backlog_front.lua");

/// The stored names of a group's own keys, in the order of `group_keys.lua`.
const GROUP_KEYS: [&str; 10] = [
    "state",
    "owed",
    "held",
    "tries",
    "copies",
    DEAD_LETTER_KEYS[0],
    "lost",
    DEAD_LETTER_KEYS[1],
    "deliveries",
    "held-index",
];

/// Starts a call with the keys and the first two arguments that `group_keys.lua` names.
pub(super) fn group_script(
    live: &LiveStream,
    script: &'static Script,
    group: &[u8],
    member: &[u8],
) -> Command {
    let stream_keys = HIDDEN_KEY_SUFFIXES.map(|suffix| live.keys.state_key(suffix));
    let group_keys = GROUP_KEYS.map(|stored_name| live.keys.group_key(group, stored_name));
    live.script(script, stream_keys.into_iter().chain(group_keys)).arg(group).arg(member)
}
