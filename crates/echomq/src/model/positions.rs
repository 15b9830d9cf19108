//! Where a stream's groups and cursors stand. This is saved in the store, so that it survives a wipe.
//!
//! The names of the fields are part of the stored format. The names of groups and cursors are escaped,
//! since a stock client may give a group any bytes as its name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::id::{EntryId, IdRange};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Positions {
    pub(crate) groups: BTreeMap<String, GroupPosition>,
    /// The last id that each cursor has read.
    pub(crate) cursors: BTreeMap<String, EntryId>,
    /// The events that the gateway's clients have deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) hidden: Vec<IdRange>,
    /// Whether some group stands further back here than on the server, until its acks' events are archived.
    #[serde(skip)]
    pub(crate) is_held_back: bool,
}

/// A group has finished every event through `last_delivered`, except for those that the other fields name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupPosition {
    pub(crate) last_delivered: EntryId,
    /// Its archive backlog.
    pub(crate) owed: Vec<IdRange>,
    /// The events that its members have.
    pub(crate) unfinished: Vec<EntryId>,
    pub(crate) dead: Vec<SavedDeadLetter>,
    /// The field by which it keeps order across its members.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) order_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedDeadLetter {
    pub(crate) id: EntryId,
    pub(crate) attempts: u32,
    pub(crate) error: String,
}

impl Positions {
    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.cursors.is_empty() && self.hidden.is_empty()
    }

    /// Drops whatever lies beyond the last archived id.
    ///
    /// A wipe takes the later events away, and new ones may then get ids among theirs.
    /// A position that came back beyond that id would skip those.
    pub(crate) fn clamped_to(mut self, last_archived: EntryId) -> Self {
        for cursor in self.cursors.values_mut() {
            *cursor = last_archived.min(*cursor);
        }
        let archived = IdRange::new(EntryId::MIN, last_archived);
        self.hidden = IdRange::join(self.hidden.iter().map(|range| range.within(archived)).collect());
        for group in self.groups.values_mut() {
            group.last_delivered = group.last_delivered.min(last_archived);
            for range in &mut group.owed {
                range.through = range.through.min(last_archived);
            }
            group.owed = IdRange::join(std::mem::take(&mut group.owed));
            group.unfinished.retain(|id| *id <= last_archived);
            group.dead.retain(|letter| letter.id <= last_archived);
        }
        self
    }
}

impl GroupPosition {
    /// Has the group be given every event of a range again, once.
    pub(crate) fn owe_again(&mut self, range: IdRange) {
        self.owed.push(range);
        self.unfinished.retain(|id| !range.contains(*id));
        self.dead.retain(|letter| !range.contains(letter.id));
    }

    /// Returns all that the group is owed once it has been put back at the last archived id.
    pub(crate) fn backlog_through(&self, last_archived: EntryId) -> Vec<IdRange> {
        let never_delivered = IdRange::new(self.last_delivered, last_archived);
        IdRange::join(self.owed.iter().copied().chain([never_delivered]).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(ms: u64) -> EntryId {
        EntryId::new(ms, 0)
    }

    fn group(last_delivered: u64, owed: &[(u64, u64)], unfinished: &[u64], dead: &[u64]) -> GroupPosition {
        let letter = |ms: &u64| SavedDeadLetter { id: id(*ms), attempts: 1, error: String::new() };
        GroupPosition {
            last_delivered: id(last_delivered),
            owed: owed.iter().map(|(after, through)| IdRange::new(id(*after), id(*through))).collect(),
            unfinished: unfinished.iter().copied().map(id).collect(),
            dead: dead.iter().map(letter).collect(),
            order_by: None,
        }
    }

    #[test]
    fn nothing_is_kept_beyond_the_last_archived_id() {
        let positions = |group, cursor| Positions {
            groups: [("g".to_owned(), group)].into(),
            cursors: [("c".to_owned(), id(cursor))].into(),
            hidden: vec![IdRange::new(id(2), id(cursor))],
            is_held_back: false,
        };
        let ahead = positions(group(20, &[(1, 3), (8, 12), (14, 15)], &[5, 13], &[10, 16]), 11);
        assert_eq!(ahead.clamped_to(id(10)), positions(group(10, &[(1, 3), (8, 10)], &[5], &[10]), 10));
    }

    #[test]
    fn a_group_is_owed_its_old_backlog_and_all_that_it_was_never_given() {
        let backlog = group(8, &[(1, 3), (6, 9)], &[], &[]).backlog_through(id(12));
        assert_eq!(backlog, [IdRange::new(id(1), id(3)), IdRange::new(id(6), id(12))]);
    }
}
