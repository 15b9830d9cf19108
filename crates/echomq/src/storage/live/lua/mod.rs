//! The Lua helpers that scripts share.
//!
//! A script is its helpers followed by its own file. Lua needs a function to be defined before it is
//! used, so a script lists the helpers that it needs in the order in which they stand here.

pub(crate) const IDS: &str = include_str!("include/ids.lua");
pub(crate) const STREAM_STATE: &str = include_str!("include/stream_state.lua");
pub(crate) const MARKER: &str = include_str!("include/marker.lua");
pub(crate) const MISSING_ENTRIES: &str = include_str!("include/missing_entries.lua");
pub(crate) const BACKLOG: &str = include_str!("include/backlog.lua");
pub(crate) const TRIMMED_PENDING: &str = include_str!("include/trimmed_pending.lua");
pub(crate) const HIDDEN: &str = include_str!("include/hidden.lua");
pub(crate) const HIDDEN_KEYS: &str = include_str!("include/hidden_keys.lua");
pub(crate) const BRAND: &str = include_str!("include/brand.lua");
pub(crate) const ENTRY_KEY: &str = include_str!("include/entry_key.lua");
pub(crate) const KEY_HEADS: &str = concat!(
    include_str!("include/entry_key.lua"),
    include_str!("include/older_ids.lua"),
    include_str!("include/key_heads.lua")
);
pub(crate) const GROUP_KEYS: &str = include_str!("include/group_keys.lua");
pub(crate) const PENDING: &str = concat!(
    include_str!("include/pending.lua"),
    include_str!("include/key_queues.lua"),
    include_str!("include/finish_events.lua")
);
pub(crate) const TRIM_BOUNDS: &str = include_str!("include/trim_bounds.lua");
pub(crate) const ERASED_ENTRIES: &str = include_str!("include/erased_entries.lua");
pub(crate) const SIZE_ESTIMATE: &str = include_str!("include/size_estimate.lua");
pub(crate) const TRIM_INPUTS: &str = include_str!("include/trim_inputs.lua");
pub(crate) const POSITIONS_NOTE: &str = include_str!("include/positions_note.lua");
pub(crate) const RESTORE_POSITIONS: &str = include_str!("include/restore_positions.lua");

#[cfg(test)]
mod tests;
