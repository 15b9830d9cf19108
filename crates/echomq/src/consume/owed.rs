//! Events that a member gets from the merged log rather than from `XREADGROUP`. They are read in the
//! background, so that a slow store never stalls a heartbeat.

use std::collections::VecDeque;
use std::sync::Arc;

use super::server::{Range, Server};
use crate::error::Result;
use crate::event::Event;
use crate::id::{EntryId, Gap, Window};
use crate::log::{Query, Step, Steps};
use crate::reconcile::Tiers;

/// A read of an owed range. Every member reads it, and takes whichever parts it comes to first.
pub(super) struct Feed {
    steps: Steps,
    /// What `events` starts after, and where the read ends.
    range: Range,
    events: VecDeque<Event>,
    ended: bool,
}

impl Feed {
    pub(super) fn start(tiers: &Arc<Tiers>, range: Range) -> Self {
        Self {
            steps: Steps::start(tiers, Query::of(Window::between(range.0, range.1))),
            range,
            events: VecDeque::new(),
            ended: false,
        }
    }

    pub(super) fn serves(&self, (after, _): Range) -> bool {
        self.range.0 <= after && after < self.range.1
    }

    pub(super) fn is_starved(&self) -> bool {
        self.events.is_empty() && !self.ended
    }

    /// Waits for more. Returns a gap that it has come to.
    pub(super) async fn fill(&mut self) -> Result<Option<Gap>> {
        match self.steps.next().await? {
            Some(Step::Events(events)) => self.events = events.into(),
            Some(Step::Gap(gap)) => return Ok(Some(gap)),
            Some(Step::Reached(_) | Step::Interrupted(_) | Step::RolledBack(_)) => {}
            None => self.ended = true,
        }
        Ok(None)
    }

    /// The front of what is owed, with up to `count` events; `None` if they have yet to be read.
    pub(super) fn front(&mut self, (after, through): Range, count: usize) -> Option<(Range, Vec<Event>)> {
        while self.events.pop_front_if(|event| event.entry() <= after).is_some() {}
        self.range.0 = after;
        let events: Vec<_> =
            self.events.iter().take(count).take_while(|event| event.entry() <= through).cloned().collect();
        let end = match events.last() {
            Some(last) => last.entry(),
            None if self.is_starved() => return None,
            None => through.min(self.range.1),
        };
        Some(((after, end), events))
    }
}

/// Those of these events that still exist, in order.
pub(super) async fn load(tiers: Arc<Tiers>, server: Server, mut ids: Vec<EntryId>) -> Result<Vec<Event>> {
    let mut found = server.copies(&ids).await?;
    ids.retain(|id| found.binary_search_by_key(id, Event::entry).is_err());
    if let (Some(first), Some(&last)) = (ids.first(), ids.last()) {
        let window = Window::between(first.before(), last);
        let mut steps = Steps::start(&tiers, Query { ids: Some(ids.into()), ..Query::of(window) });
        while let Some(step) = steps.next().await? {
            if let Step::Events(events) = step {
                found.extend(events);
            }
        }
    }
    found.sort_by_key(Event::entry);
    Ok(found)
}
