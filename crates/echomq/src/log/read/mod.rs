//! One read across both tiers, with no event left out and none given twice (law 4).
//!
//! `events.rs` is what the caller holds. It [starts](start_read) a task, in which `reader.rs` walks through
//! the archive and then the live entries. `progress.rs` keeps its place, and `seam.rs` decides whether
//! a page of live entries can be trusted. Those two do no I/O.
//!
//! Two more files keep law 7 for readers: `holes.rs` finds events that were deleted from the middle of
//! the stream, and `rollback.rs` finds those that the log has lost after the reader was given them.

mod by_ids;
mod events;
mod holes;
mod key_plan;
mod progress;
mod query;
mod reader;
mod rollback;
mod seam;
mod spans;
mod start;
mod task;

pub(crate) use by_ids::read_by_ids;
pub use events::{Events, ReadCost};
pub(crate) use holes::unrecorded_hole;
pub(crate) use key_plan::{KeyPlan, PlannedRead};
pub(crate) use query::Query;
pub(super) use reader::Reader;
pub(crate) use seam::{may_have_skipped, unrecorded_gap};
pub(crate) use spans::spans_of;
pub(crate) use start::{start_planned_read, start_read};
pub(crate) use task::{ReadStep, ReadTask};
