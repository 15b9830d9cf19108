//! Reads a range of the archive backlog from the log.
//!
//! Every member reads the whole range, and takes whichever parts it comes to first. The read runs in the
//! background, so that a slow store never holds up a heartbeat.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::log::{Query, ReadStep, ReadTask, start_read};
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{Gap, IdRange, Window};
use crate::storage::sync::StreamStorage;

pub(super) struct BacklogReader {
    read: ReadTask,
    /// The part of the range that has not been passed. `events` holds its first events.
    range: IdRange,
    events: VecDeque<Event>,
    has_ended: bool,
}

/// A range at the front of the backlog, and all the events that the log has in it.
pub(super) struct BacklogFront {
    pub(super) range: IdRange,
    pub(super) events: Vec<Event>,
}

impl BacklogReader {
    pub(super) fn start(storage: &Arc<StreamStorage>, range: IdRange) -> Self {
        let read = start_read(storage, Query::of(Window::between(range.after, range.through)));
        Self { read, range, events: VecDeque::new(), has_ended: false }
    }

    /// Returns whether the backlog, which peers move too, still starts within what this reads.
    pub(super) fn covers_front_of(&self, backlog: IdRange) -> bool {
        self.range.after <= backlog.after && backlog.after < self.range.through
    }

    pub(super) fn is_waiting_for_events(&self) -> bool {
        self.events.is_empty() && !self.has_ended
    }

    /// Waits for the read's next step, and returns the gap if it is one. This is safe to cancel.
    pub(super) async fn receive(&mut self) -> Result<Option<Gap>> {
        match self.read.next().await? {
            Some(ReadStep::Events(events)) => self.events = events.into(),
            Some(ReadStep::Gap(gap)) => return Ok(Some(gap)),
            Some(
                ReadStep::Reached(_) | ReadStep::Interrupted(_) | ReadStep::RolledBack(_) | ReadStep::Erased,
            ) => {}
            None => self.has_ended = true,
        }
        Ok(None)
    }

    /// Returns up to `limit` events from the front of `backlog`, or `None` if they have yet to be read.
    pub(super) fn front(&mut self, backlog: IdRange, limit: usize) -> Option<BacklogFront> {
        // Whatever lies before the backlog has been taken, by this member or by a peer.
        while self.events.pop_front_if(|event| event.entry() <= backlog.after).is_some() {}
        self.range.after = backlog.after;

        let in_backlog = self.events.iter().take_while(|event| event.entry() <= backlog.through);
        let events: Vec<_> = in_backlog.take(limit).cloned().collect();
        let through = match events.last() {
            Some(last) => last.entry(),
            None if self.is_waiting_for_events() => return None,
            // The rest of the range holds no event, and taking it removes it from the backlog.
            None => backlog.through.min(self.range.through),
        };
        Some(BacklogFront { range: IdRange::new(backlog.after, through), events })
    }
}
