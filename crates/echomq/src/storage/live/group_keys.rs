//! The keys that a script takes in order to act on a group. `lua/include/group_keys.lua` says what each holds.

use super::dead_letters::DEAD_LETTER_KEYS;
use super::hidden::HIDDEN_KEY_SUFFIXES;
use crate::model::keys::StreamKeys;

/// The owner of events that wait for any member to take them.
pub(crate) const RELEASED: &str = "~released";
/// The owner of events that wait behind an earlier one of their key.
pub(crate) const WAITING: &str = "~waiting";

/// The stored names of the keys that keep each key's order.
pub(super) const KEY_QUEUE_KEYS: [&str; 3] = ["key-tails", "key-links", "key-waiting"];

pub(super) const EFFECTS_KEY: &str = "effects";

const OTHER_GROUP_KEYS: [&str; 10] = [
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

/// Returns the keys in the order in which `select_group` takes them.
pub(crate) fn group_script_keys(stream: &StreamKeys, group: &[u8]) -> Vec<Vec<u8>> {
    let state_keys = ["meta"].into_iter().chain(HIDDEN_KEY_SUFFIXES).map(|suffix| stream.state_key(suffix));
    let group_keys = OTHER_GROUP_KEYS
        .into_iter()
        .chain(KEY_QUEUE_KEYS)
        .chain([EFFECTS_KEY, "due"])
        .map(|name| stream.group_key(group, name));
    [stream.stream().to_vec()]
        .into_iter()
        .chain(state_keys.chain(group_keys).map(String::into_bytes))
        .collect()
}
