//! Which archived events a read wants. Nothing here does I/O.

use std::sync::Arc;

use bytes::Bytes;

use crate::model::condition::Condition;
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, IdRange};

/// Which events of a range are wanted.
#[derive(Clone, Debug)]
pub(crate) enum Filter {
    All,
    /// Only these, which are in order.
    Ids(Arc<[EntryId]>),
    /// Only those with this value in this field.
    Key {
        field: Arc<str>,
        key: Bytes,
    },
}

impl Filter {
    /// Drops the events that have another key. Ids need no such check, since only those wanted are ever read.
    pub(crate) fn retain_matching(&self, events: &mut Vec<Event>) {
        if let Self::Key { field, key } = self {
            events.retain(|event| event.get(&**field) == Some(key));
        }
    }

    fn may_match(&self, stretch: Stretch) -> bool {
        let Self::Ids(ids) = self else {
            return true;
        };
        let first_not_below = ids.get(ids.partition_point(|id| *id < stretch.first));
        first_not_below.is_some_and(|id| *id <= stretch.last)
    }
}

/// The events of a segment or of a row group, as far as its index tells.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub(super) first: EntryId,
    pub(super) last: EntryId,
    pub(super) events: u64,
}

/// One read of the archive.
#[derive(Clone)]
pub(crate) struct Scan {
    pub(crate) range: IdRange,
    pub(crate) direction: Direction,
    pub(crate) filter: Filter,
    /// Events for which one of these does not hold may be left out. The caller must test those that it gets.
    pub(crate) conditions: Arc<[Condition]>,
    /// If these are given, other fields may be left out.
    pub(crate) fields: Option<Arc<[String]>>,
    /// If this is given, the scan may stop once it has this many events.
    pub(crate) limit: Option<u64>,
}

impl Scan {
    /// Asks for every event in a range, oldest first.
    pub(crate) fn of(range: IdRange) -> Self {
        Self {
            range,
            direction: Direction::Forward,
            filter: Filter::All,
            conditions: Arc::default(),
            fields: None,
            limit: None,
        }
    }

    pub(crate) fn everything() -> Self {
        Self::of(IdRange::new(EntryId::MIN, EntryId::MAX))
    }

    pub(super) fn may_want(&self, stretch: Stretch) -> bool {
        self.range.after < stretch.last
            && stretch.first <= self.range.through
            && self.filter.may_match(stretch)
    }

    pub(super) fn covers(&self, stretch: Stretch) -> bool {
        self.range.contains(stretch.first) && self.range.contains(stretch.last)
    }

    /// Returns the segments or row groups that it needs, in the order in which it needs them.
    pub(super) fn select<T>(
        &self,
        items: impl Iterator<Item = T>,
        stretch_of: impl Fn(&T) -> Stretch,
    ) -> Vec<T> {
        let mut selected: Vec<T> = items.filter(|item| self.may_want(stretch_of(item))).collect();
        if self.direction == Direction::Reverse {
            selected.reverse();
        }
        // Under a filter, there is no telling how many it will take to reach the limit.
        if let (Some(mut events_left), Filter::All, []) = (self.limit, &self.filter, &*self.conditions) {
            selected.retain(|item| {
                let is_needed = events_left > 0;
                let stretch = stretch_of(item);
                // One that lies at an end of the range is sure to give only one event.
                events_left =
                    events_left.saturating_sub(if self.covers(stretch) { stretch.events } else { 1 });
                is_needed
            });
        }
        selected
    }
}
