//! Appends as the server sees them. A batch lands at most once, however often it is sent (law 2).
//!
//! A batch reaches the server in one of two forms: a call of `lua/append.lua` (`script.rs`), or a watched
//! transaction (`transaction.rs`). Either way, the same atomic step stores a receipt in the writer's record.

mod batch;
mod pending;
mod receipt;
mod repeat;
mod script;
mod transaction;
mod writer_record;

pub(crate) use batch::Batch;
pub use pending::JobRef;
pub(crate) use pending::{
    AckedEvent, Due, ExpectedHead, Extras, GroupMember, JobChange, JobRow, OnceToken, PendingAppend,
    ProgressStep,
};
pub(crate) use receipt::{LandingNotes, Outcome, Receipt};
pub use repeat::Repeat;
pub(crate) use script::MAX_CLOCK_LEAD;
pub(crate) use transaction::{Watched, transaction_has_run};
pub(crate) use writer_record::BatchId;
