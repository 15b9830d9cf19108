//! The log as its users see it: appends that land once, and one read across both tiers.

mod handle;
mod index;
mod read;
mod write;

pub(crate) use handle::Log;
pub(crate) use index::{last_id_of_key, set_policy};
pub use read::{Events, ReadCost};
pub(crate) use read::{
    Query, ReadStep, ReadTask, may_have_skipped, spans_of, start_read, unrecorded_gap, unrecorded_hole,
};
pub use write::{Append, Appended, Durability};
