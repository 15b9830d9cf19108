//! Finds events that have left the middle of the stream, before a sweep has recorded them as a gap.
//!
//! The seam's check sees only what goes from the oldest end. `XDEL`, and Redis 8's trims with `ACKED`, can
//! take any entry. Such a loss is found by counting, since every entry that was added must be somewhere.

use super::seam;
use crate::model::error::Result;
use crate::model::id::{EntryId, Gap, GapCause, IdRange};
use crate::storage::live::{CountMark, LiveState};
use crate::storage::sync::{StorageView, StreamStorage};

/// Looks for unarchived events that are missing from a stream with a history.
#[derive(Default)]
pub(super) struct HoleFinder {
    /// The server's count of removed entries at the last search. Until that rises, no new hole can be there.
    searched_at_removals: u64,
    found: Option<Gap>,
}

impl HoleFinder {
    /// Returns the gap that was found, until the manifest has taken it over.
    pub(super) fn gap(&self, view: &StorageView) -> Option<Gap> {
        self.found.clone().filter(|gap| gap.through > view.manifest.counted_through)
    }

    /// Searches if there is reason to, for a reader who needs the events after `after`.
    /// Returns whether it has found a gap.
    pub(super) async fn search(
        &mut self,
        storage: &StreamStorage,
        view: &StorageView,
        after: EntryId,
    ) -> Result<bool> {
        let live_state = &view.live_state;
        let Some(seam) = seam::archive_mark(view, false).filter(|_| view.has_history()) else {
            return Ok(false);
        };
        let counted_through = seam.id.max(view.manifest.counted_through);
        let last_hole = last_possible_hole(live_state, seam.id);
        let removals = live_state.entries_removed();
        if last_hole <= after.max(counted_through) || removals == self.searched_at_removals {
            return Ok(false);
        }

        let live = storage.live.pinned_to(live_state.connection);
        let still_live = live.count(IdRange::new(seam.id, live_state.top), u64::MAX).await?;
        let missing = live_state.entries_added.saturating_sub(seam.entries + still_live);
        // The count is void if a sweep or a trim has passed the seam meanwhile. The seam's check deals with those.
        let later_state = live.read_state_without_groups().await?;
        let seam_has_held = later_state.published_commit == live_state.published_commit
            && !seam::may_be_trimmed_after(&later_state, seam.id, &[Some(seam)]);
        if !seam_has_held {
            return Ok(false);
        }

        self.searched_at_removals = removals;
        self.found =
            (missing > 0).then(|| Gap::new(counted_through, last_hole, Some(missing), GapCause::Removed));
        Ok(self.found.is_some())
    }
}

/// Returns the gap that the next sweep of an archived stream would record for entries gone from its middle.
pub(crate) async fn unrecorded_hole(storage: &StreamStorage, view: &StorageView) -> Result<Option<Gap>> {
    if view.live_state.has_tail_reader {
        return Ok(None);
    }
    let mut finder = HoleFinder::default();
    finder.search(storage, view, EntryId::MIN).await?;
    Ok(finder.gap(view))
}

/// Returns an id after which no unarchived entry can be missing from the middle.
fn last_possible_hole(live_state: &LiveState, last_archived: EntryId) -> EntryId {
    // A trim with `ACKED` spares whatever lies beyond the marker group.
    let marker_spares_unarchived =
        live_state.marker_position.is_some_and(|position| position <= last_archived);
    if live_state.may_have_holes && !marker_spares_unarchived {
        live_state.top
    } else {
        live_state.max_deleted_id
    }
}

/// Counts the entries that a forward read is given, from an id at which their number was known exactly.
///
/// This serves a stream with no history, which has no other count to go by.
#[derive(Clone, Copy)]
pub(super) struct EntryCount {
    since: EntryId,
    entries: u64,
}

impl EntryCount {
    pub(super) fn starting_at(mark: CountMark) -> Self {
        Self { since: mark.id, entries: mark.entries }
    }

    pub(super) fn add(&mut self, entries: usize) {
        self.entries += entries as u64;
    }

    /// Returns what a trim has taken from the middle, once every live entry through the top has been counted.
    pub(super) fn shortfall(self, live_state: &LiveState) -> Option<Gap> {
        // On such a stream, an entry that was deleted by its id was meant to go, and is no loss.
        if !live_state.may_have_holes || live_state.max_deleted_id > self.since {
            return None;
        }
        let missing = live_state.entries_added.saturating_sub(self.entries);
        (missing > 0).then(|| Gap::new(self.since, live_state.top, Some(missing), GapCause::Removed))
    }
}
