//! The log as its users see it: appends that land once, and one read across both tiers.

mod handle;
mod index;
mod read;
mod write;

pub(crate) use handle::Log;
pub(crate) use index::{KeyLookup, look_up_key, set_policy};
pub use read::{Events, ReadCost};
pub(crate) use read::{
    Query, ReadStep, ReadTask, may_have_skipped, read_by_ids, spans_of, start_planned_read, start_read,
    unrecorded_gap, unrecorded_hole,
};
pub(crate) use write::Landed;
pub use write::{Append, Appended, Durability};
