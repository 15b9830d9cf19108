//! The log as its users see it: appends that land once, and one read across both tiers.

mod append;
mod cursor;
mod durable;
mod events;
mod heads;
mod lane;
mod merge;
mod seam;
mod session;
mod writer;

use std::sync::Arc;

pub use append::Append;
pub use durable::Durability;
pub use events::{Events, ReadCost};
pub(crate) use merge::{Query, Step, Steps};
pub(crate) use seam::{may_have_skipped, unrecorded_gap};

use crate::id::Minter;
use crate::reconcile::Tiers;

/// What all of one process's handles on a stream share.
pub(crate) struct Log {
    pub(crate) tiers: Arc<Tiers>,
    minter: Minter,
    writer: writer::Writer,
    waiters: durable::Waiters,
}

impl Log {
    pub(crate) fn new(tiers: Tiers, minter: Minter) -> Self {
        Self {
            tiers: Arc::new(tiers),
            minter,
            writer: writer::Writer::default(),
            waiters: durable::Waiters::default(),
        }
    }
}
