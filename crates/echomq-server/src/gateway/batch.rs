//! Gathers commands for one write to the server, with what it will send for them.

use std::sync::Arc;

use super::replies::Expected;
use super::sockets::CHUNK_BYTES;

/// Commands that are sent to the server together.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) commands: Vec<u8>,
    pub(super) expected: Vec<Expected>,
}

impl Batch {
    pub(super) fn is_full(&self) -> bool {
        self.commands.len() >= CHUNK_BYTES
    }

    /// Returns whether the command has taken a place of its own among those that are expected.
    pub(super) fn add(&mut self, command: &[u8], expected: Expected) -> bool {
        self.commands.extend_from_slice(command);
        match (self.expected.last_mut(), expected) {
            (Some(Expected::Replies(count)), Expected::Replies(more)) => *count += more,
            (
                Some(Expected::Appends { stream, wish, count }),
                Expected::Appends { stream: next, wish: more, .. },
            ) if Arc::ptr_eq(stream, &next) && *wish == more => *count += 1,
            (_, expected) => {
                self.expected.push(expected);
                return true;
            }
        }
        false
    }
}
