//! Keeps the events that scans have found by their ids, so that loading an entity again opens no segment.
//!
//! An event is kept under its segment's file, so one whose segment has been replaced or has expired is never found.

use super::segment::Segment;
use super::selection::{Filter, Scan};
use super::volume::Volume;
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId};

/// About what an event takes in the cache beyond its page.
const OVERHEAD_BYTES: usize = 256;

/// Returns the scan's ids, if it is of the kind whose events are kept.
fn kept_ids(scan: &Scan) -> Option<&[EntryId]> {
    let is_whole = scan.fields.is_none()
        && scan.limit.is_none()
        && scan.direction == Direction::Forward
        && scan.conditions.is_empty();
    match &scan.filter {
        Filter::Ids(ids) if is_whole => Some(ids),
        _ => None,
    }
}

fn cache_key(segment: &Segment, id: EntryId) -> String {
    format!("{}#{id}", segment.file)
}

impl Volume {
    /// Returns all that the scan wants from a segment, or `None` unless the cache has it all.
    pub(super) fn cached_events(&self, segment: &Segment, scan: &Scan) -> Option<Vec<Event>> {
        let ids = kept_ids(scan)?;
        let from_first = &ids[ids.partition_point(|id| *id < segment.first.entry())..];
        let in_segment = from_first.iter().take_while(|id| **id <= segment.last.entry());
        let cached =
            |id: &EntryId| self.store.single_events.get(&cache_key(segment, *id)).as_deref().cloned();
        in_segment.filter(|id| scan.range.contains(**id)).map(cached).collect()
    }

    pub(super) fn cache_events(&self, segment: &Segment, scan: &Scan, events: &[Event]) {
        if kept_ids(scan).is_none() {
            return;
        }
        for event in events.iter().map(Event::detached) {
            let bytes = event.page_memory() + OVERHEAD_BYTES;
            self.store.single_events.insert(&cache_key(segment, event.entry()), event, bytes);
        }
    }
}
