//! The work queue, on EchoMQ's own keys. A job is run at least once, and only its holder can settle it.
//!
//! Jobs are enqueued by the append script, so that they can land together with events.
//! `storage/live/append/lua/enqueue_jobs.lua` does that part.

mod dead_jobs;
mod exchange;
mod job;
mod listing;
mod live_queue;
mod new_job;
mod queue;
mod runner;
mod worker;

pub use dead_jobs::DeadJob;
pub use job::Job;
pub use listing::{JobInfo, JobState};
pub(crate) use live_queue::queue_names;
pub use new_job::NewJob;
pub use queue::{Enqueued, Queue, QueueInfo};
pub use worker::Worker;
