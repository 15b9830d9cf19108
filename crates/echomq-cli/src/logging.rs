//! Where the library's `tracing` events go: stderr, as text or as JSON.

use std::io;

use tracing::Level;

use crate::failure::{Result, failure};

/// For a command that runs for long.
pub fn daemon(level: Level, json: bool) -> Result {
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level).with_target(false);
    let started = if json { logs.json().flatten_event(true).try_init() } else { logs.try_init() };
    started.map_err(|cause| failure!(Failed, "cannot log: {cause}"))
}

/// For any other command.
pub fn warnings() -> Result {
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(Level::WARN);
    logs.with_target(false).without_time().try_init().map_err(|cause| failure!(Failed, "cannot log: {cause}"))
}
