//! The index by key, which finds one entity's events without a scan.

mod catch_up;
mod cold_keys;
mod key_heads;

pub(super) use catch_up::catch_up_key_heads;
pub(crate) use catch_up::set_policy;
pub(super) use cold_keys::restore_cold_keys;
pub(crate) use key_heads::last_id_of_key;
pub(super) use key_heads::plan_key_read;
