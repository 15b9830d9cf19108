//! Where to look for one key's events. Nothing here does I/O.

use std::sync::Arc;

use bytes::Bytes;

use crate::model::id::{Direction, EntryId, IdRange};
use crate::storage::archive::Filter;
use crate::storage::live::KeyHead;
use crate::storage::sync::StorageView;

/// The key heads list some of a key's events, and name the ranges in which the rest must be searched for.
#[derive(Clone)]
pub(crate) struct KeyPlan {
    search: Filter,
    listed_ids: Arc<[EntryId]>,
    searched: Vec<IdRange>,
    /// Events were missing from these ranges when the heads passed them, so nobody knows their keys.
    unseen: Vec<IdRange>,
}

/// A plan, and the view that it was made with. A read that starts from this leaves the store alone wherever it can.
pub(crate) struct PlannedRead {
    pub(crate) plan: KeyPlan,
    pub(crate) view: StorageView,
}

impl KeyPlan {
    pub(crate) fn searching_all(key_field: &str, key: Bytes) -> Self {
        Self {
            search: Filter::Key { field: key_field.into(), key },
            listed_ids: Arc::new([]),
            searched: vec![IdRange::new(EntryId::MIN, EntryId::MAX)],
            unseen: Vec::new(),
        }
    }

    pub(crate) fn from_head(key_field: &str, key: Bytes, mut head: KeyHead) -> Self {
        head.unlisted.push(IdRange::new(head.indexed_through, EntryId::MAX));
        Self {
            listed_ids: head.ids.into(),
            searched: IdRange::join(head.unlisted),
            unseen: IdRange::join(head.unseen),
            ..Self::searching_all(key_field, key)
        }
    }

    /// Returns whether the key may ever have had an event in this range. If not, a gap there is none of its concern.
    pub(crate) fn may_have_events_in(&self, range: IdRange) -> bool {
        self.no_event_through(range.after).min(self.no_unseen_through(range.after)) < range.through
            && !range.is_empty()
    }

    /// Returns an id up to which no event of the key, after `after`, was ever taken into the heads.
    pub(super) fn no_event_through(&self, after: EntryId) -> EntryId {
        let next_listed = self.listed_ids.get(self.listed_ids.partition_point(|id| *id <= after));
        next_listed.map_or(EntryId::MAX, |id| id.before()).min(next_start(&self.searched, after))
    }

    pub(super) fn no_unseen_through(&self, after: EntryId) -> EntryId {
        next_start(&self.unseen, after)
    }

    /// Returns as much of the front of `range` as one filter serves, and that filter.
    pub(super) fn next_part(&self, mut range: IdRange, direction: Direction) -> (IdRange, Filter) {
        for edge in self.searched.iter().flat_map(|searched| [searched.after, searched.through]) {
            if range.after < edge && edge < range.through {
                match direction {
                    Direction::Forward => range.through = edge,
                    Direction::Reverse => range.after = edge,
                }
            }
        }
        let is_searched = self.searched.iter().any(|searched| searched.contains(range.through));
        let filter =
            if is_searched { self.search.clone() } else { Filter::Ids(Arc::clone(&self.listed_ids)) };
        (range, filter)
    }
}

/// Returns the id after which the next of these ranges starts, for a reader who stands after `after`.
fn next_start(ranges: &[IdRange], after: EntryId) -> EntryId {
    let next = ranges.iter().find(|range| range.through > after);
    next.map_or(EntryId::MAX, |range| range.after.max(after))
}
