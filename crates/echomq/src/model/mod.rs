//! The values that every other layer works with. Nothing here talks to a server or a store.

pub(crate) mod column_type;
pub(crate) mod condition;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod format;
#[cfg(test)]
pub(crate) mod fuzzing;
pub(crate) mod glob;
pub(crate) mod history;
pub(crate) mod id;
pub(crate) mod items;
pub(crate) mod keys;
pub(crate) mod metric_label;
pub(crate) mod number;
pub(crate) mod pattern;
pub(crate) mod pattern_set;
pub(crate) mod policy;
pub(crate) mod positions;
pub(crate) mod retry;
pub mod spelling;
pub(crate) mod tasks;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod text;
pub mod time;
pub(crate) mod token;
