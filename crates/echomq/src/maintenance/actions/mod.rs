//! The things that maintenance does to a stream, one in each file.
//!
//! Any action may be killed between any two of its steps, and any number of processes may run it at once.

pub(super) mod archive;
pub(super) mod clean_up;
pub(super) mod close;
pub(super) mod erase;
pub(super) mod expire;
pub(super) mod merge;
pub(super) mod rewrite;
pub(super) mod settle_deletes;
pub(super) mod table;
pub(super) mod trim;
