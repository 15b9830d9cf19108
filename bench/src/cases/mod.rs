//! Each contender's way through each path. Every case checks its own result.

mod bare;
mod command;
mod jetstream;
mod ours;
mod stock;

use crate::measure::{Outcome, Sample, Task};

pub const KEY: &str = "emq:{bench}:stream:log";
/// Events in a batch, a pipeline or a page, for everyone.
pub const BATCH: usize = 1000;
pub const IN_FLIGHT: usize = 64;

pub async fn run(task: &Task) -> Outcome<Sample> {
    match task.case.split_once(": ").ok_or("a case is named `contender: path`")? {
        ("echomq", path) => ours::run(task, path).await,
        ("emq", path) => command::run(task, path),
        ("JetStream", path) => jetstream::run(task, path).await,
        ("redis crate", path) => stock::run(task, path).await,
        (_, path) => bare::run(task, path),
    }
}
