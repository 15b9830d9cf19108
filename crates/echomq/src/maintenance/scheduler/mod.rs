//! The background archiver's one scheduler. Its cost follows the work, and not the number of streams.
//!
//! A **look** reads one stream on the server, trims it, and makes a plan. It never waits for the store. The plan
//! asks for **work** that does: a sweep, a tail reader or tidying. A stream is looked at when its doorbell rings,
//! when its plan has a deadline, and after any work. An idle one has no task, timer or connection.
//!
//! | file | does |
//! |---|---|
//! | `urgency`, `plan` | decide what a stream needs, and by when; they do no I/O |
//! | `pace`, `pool` | decide when a stream is looked at, and whose turn it is; they do no I/O either |
//! | `look`, `work` | carry one look or one piece of work out |
//! | `slow_pass` | goes round all streams, for the changes that ring no doorbell |
//! | `watched`, `work_pools`, `main_loop` | hold each stream's state, and put all of these together |

mod look;
mod main_loop;
mod pace;
mod plan;
mod pool;
mod slow_pass;
mod urgency;
mod watched;
mod work;
mod work_pools;

pub(super) use main_loop::run;
