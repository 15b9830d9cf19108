//! The index by key, which finds one entity's events without a scan.

mod catch_up;
mod cold_keys;
mod key_heads;

pub(crate) use catch_up::set_policy;
pub(super) use catch_up::{advance_key_heads, catch_up_key_heads};
pub(super) use cold_keys::restore_cold_keys;
pub(super) use key_heads::plan_key_read;
pub(crate) use key_heads::{KeyLookup, look_up_key};
