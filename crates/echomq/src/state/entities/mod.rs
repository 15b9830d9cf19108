//! Entities, many to a stream: load one by key, decide, and append only if it has not changed since.
//!
//! | file | does |
//! |---|---|
//! | `decider.rs` | has the traits that the caller's type implements |
//! | `handles.rs`, `command.rs` | let the caller build a load or a command |
//! | `loader.rs` | brings an entity up to date, from `cache.rs`, `snapshots.rs` or nothing |
//! | `known.rs` | says when a state from earlier may still be built on |
//! | `execution.rs` | loads, decides and appends, until no rival gets in between |
//! | `turns.rs` | keeps the commands of one process from being each other's rivals |
//! | `encoding.rs` | makes sure that what is appended can be loaded again |

mod cache;
mod command;
mod decider;
mod encoding;
mod execution;
mod handles;
mod known;
mod loader;
mod snapshots;
mod turns;

pub use command::Command;
pub use decider::{Decider, Snapshot};
pub use execution::{Executed, Recorded};
pub use handles::{Entities, Entity};
