//! `emq policy`: sets, shows, lists and removes the policies of streams and of patterns.

mod command;
mod of_pattern;
mod of_stream;
mod options;

pub use command::Policy;
pub use options::{describe, describe_for_pattern};
