//! Parses the stream commands as Valkey and Redis do, and finds a harmless form of each. Nothing here does I/O.
//!
//! No protocol error is worded here. A command that the server is sure to refuse has no request, and is sent on
//! as it is. One with an option that we do not know is refused by name, unless the server refuses it first.

mod append;
mod delete;
mod group;
mod ids;
mod parse;
mod pending;
mod range_read;
mod types;

pub(super) use ids::{is, parse_id, parse_window, window_after};
pub(super) use parse::{RESERVED_GROUP_PREFIX, parse};
pub(super) use types::{GroupRead, Opening, Parsed, Request, StreamInfo};
