//! What groups and job workers share: a handler's verdicts, its options, and running it safely.

mod backoff;
mod limits;
mod options;
mod running;
mod verdict;

pub use backoff::Backoff;
pub(crate) use limits::{HandlerLimits, run_until_stopped};
pub(crate) use options::{AttemptOutcome, HandlerOptions, HandlerSettings, handler_options};
pub(crate) use running::RunningHandlers;
pub use verdict::Verdict;
