//! Decides whether a page of live entries can be trusted, from the live state read right behind it.
//!
//! A sweep or another client may trim at any moment, and the server then skips those entries without
//! a word. But an ordinary trim takes entries from the oldest end. So nothing was trimmed from under a page
//! if either of these holds:
//!
//! - The oldest entry still lies at or before the page's start.
//! - A [`CountMark`] shows that every entry ever removed lay at or before that start.
//!
//! If neither does, the entries are in a commit that the reader has yet to see, or they are lost.
//!
//! Where entries may have gone from the middle, the archived ones are read from the archive, and
//! `holes.rs` counts the rest.

use crate::model::id::{EntryId, Gap, GapCause};
use crate::storage::live::{CountMark, LiveState};
use crate::storage::sync::StorageView;

/// Returns whether entries after `after` may have been trimmed.
pub(super) fn may_be_trimmed_after(
    live_state: &LiveState,
    after: EntryId,
    marks: &[Option<CountMark>],
) -> bool {
    let removed = live_state.entries_removed();
    if removed == 0 || after >= live_state.removed_through() {
        return false;
    }
    let explains_removals = |mark: &CountMark| mark.id <= after && removed <= mark.entries;
    !marks.iter().chain([&live_state.last_trim]).flatten().any(explains_removals)
}

/// Returns whether what follows `after` must be read with a newer manifest than the view has.
pub(super) fn needs_newer_manifest(view: &StorageView, after: EntryId, mark: Option<CountMark>) -> bool {
    let live_state = &view.live_state;
    if live_state.published_commit <= view.manifest.commit {
        return false;
    }
    if after < live_state.last_gap_end {
        return true;
    }
    // Archived entries that are all still on the server can be read from there, which spares the store.
    let server_may_lack_some = after < live_state.absent_through
        || after < live_state.erasure.through
        || after < live_state.max_deleted_id
        || live_state.may_have_holes
        || may_be_trimmed_after(live_state, after, &[mark]);
    after < live_state.last_archived_id() && server_may_lack_some
}

/// Returns whether the server surely has every event after `after`, even those that are archived.
pub(super) fn server_has_all_after(view: &StorageView, after: EntryId) -> bool {
    let live_state = &view.live_state;
    let is_in_sync =
        live_state.meta_is_current && view.manifest.last_archived_id() <= live_state.last_archived_id();
    let last_missing = live_state.absent_through.max(live_state.max_deleted_id).max(live_state.last_gap_end);
    is_in_sync
        && after >= last_missing
        && after >= view.erasure().through
        && !live_state.may_have_holes
        && !may_be_trimmed_after(live_state, after, &[])
}

/// Returns the entries after `after` that have left the server, and are neither archived nor a recorded gap.
///
/// `from_oldest_kept` says that the reader asked only for what is kept, and has been given nothing yet.
pub(super) fn find_loss(
    view: &StorageView,
    after: EntryId,
    mark: Option<CountMark>,
    from_oldest_kept: bool,
) -> Option<Gap> {
    let live_state = &view.live_state;
    // Nobody has promised to keep the trimmed entries of a stream that is not archived.
    if from_oldest_kept && live_state.store_url.is_none() && !view.has_history() {
        return None;
    }
    let archive_mark = archive_mark(view, from_oldest_kept);
    if !may_be_trimmed_after(live_state, after, &[archive_mark, mark]) {
        return None;
    }
    // Only for a reader who stands right at the seam is every unexplained removal one that it has lost.
    let count = archive_mark
        .filter(|seam| seam.id == after)
        .map(|seam| live_state.entries_removed().saturating_sub(seam.entries));
    let through = live_state.removed_through().max(live_state.max_deleted_id);
    Some(Gap::new(after, through, count, GapCause::Removed))
}

/// Returns the seam, and how many entries the archive accounts for, from whichever tier knows the later commit.
pub(super) fn archive_mark(view: &StorageView, from_oldest_kept: bool) -> Option<CountMark> {
    let live_state = &view.live_state;
    let server_is_ahead = live_state.meta_is_current && live_state.published_commit > view.manifest.commit;
    let (last_archived, entries) = if server_is_ahead {
        (live_state.last_archived, live_state.accounted_entries)
    } else {
        (view.manifest.last_archived, view.explained_removals())
    };
    let id = match last_archived {
        Some(id) => id.entry(),
        // Nothing is archived yet. What was trimmed before the stream was adopted is no loss to this reader.
        None if from_oldest_kept => EntryId::MIN,
        None if view.has_history() => view.manifest.origin(),
        None => return None,
    };
    Some(CountMark { id, entries })
}

/// Returns the reader's mark after a forward page that was read from `after`, and found to be complete.
pub(super) fn advance_mark(
    mark: Option<CountMark>,
    after: EntryId,
    page: PageEnd,
    live_state: &LiveState,
) -> Option<CountMark> {
    if page.last_id == live_state.top {
        return Some(mark_at_top(live_state));
    }
    match mark {
        Some(mark) if mark.id <= after => {
            Some(CountMark { id: page.last_id, entries: mark.entries + page.entries })
        }
        unchanged => unchanged,
    }
}

/// The last id of a page, and how many entries the page held.
pub(super) struct PageEnd {
    pub(super) last_id: EntryId,
    pub(super) entries: u64,
}

/// Every entry ever added lies at or before the top.
pub(super) fn mark_at_top(live_state: &LiveState) -> CountMark {
    CountMark { id: live_state.top, entries: live_state.entries_added }
}

/// Returns the gap that the next sweep of an archived stream would record at the seam.
pub(crate) fn unrecorded_gap(view: &StorageView) -> Option<Gap> {
    if view.live_state.has_tail_reader {
        return None;
    }
    let seam = view.manifest.last_archived_id().max(view.live_state.last_archived_id());
    find_loss(view, seam, None, true)
}

/// Returns whether the server may lack entries after `after`, given how many were added up to that id.
pub(crate) fn may_have_skipped(view: &StorageView, after: EntryId, entries_passed: Option<u64>) -> bool {
    if after < view.live_state.absent_through {
        return true;
    }
    let manifest = &view.manifest;
    let seam = manifest.last_archived.map_or(manifest.origin(), |id| id.entry());
    // The archive's count includes the entries lost in gaps, so it helps only a reader who is past those.
    let archive_mark =
        CountMark { id: seam.max(manifest.last_gap_end()), entries: view.explained_removals() };
    let own_mark = entries_passed.map(|entries| CountMark { id: after, entries });
    may_be_trimmed_after(&view.live_state, after, &[own_mark, view.has_history().then_some(archive_mark)])
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::model::history::{CommitNumber, Epoch};
    use crate::storage::archive::Manifest;
    use crate::storage::sync::SyncStatus;

    const ADDED: u64 = 12;

    /// The ids leave room between them, so that their distance says nothing of how many entries there were.
    fn id(number: u64) -> EntryId {
        EntryId::new(10 * number, 0)
    }

    /// The reader's manifest has the first `seen` entries, and the server knows that `published` are archived.
    fn view(seen: u64, published: u64, trimmed: u64) -> StorageView {
        let last = |count| (count > 0).then(|| id(count).into());
        let live_state = LiveState {
            exists: true,
            entries_added: ADDED,
            length: ADDED - trimmed,
            first_id: (trimmed < ADDED).then(|| id(trimmed + 1)),
            top: id(ADDED),
            meta_is_current: true,
            store_url: Some("/archive".to_owned()),
            published_commit: CommitNumber::new(1 + published),
            last_archived: last(published),
            accounted_entries: published,
            ..LiveState::default()
        };
        let manifest = Manifest {
            commit: CommitNumber::new(1 + seen),
            epoch: Some(Epoch::from_stored("epoch")),
            last_archived: last(seen),
            accounted_entries: seen,
            ..Manifest::default()
        };
        StorageView { live_state, manifest: Arc::new(manifest), status: SyncStatus::InSync }
    }

    fn is_trusted(view: &StorageView, after: EntryId, mark: Option<CountMark>) -> bool {
        !needs_newer_manifest(view, after, mark) && find_loss(view, after, mark, false).is_none()
    }

    proptest! {
        #![proptest_config(crate::model::testing::seeded(5000))]

        #[test]
        fn a_page_is_never_trusted_if_entries_were_trimmed_from_under_it(
            (seen, published, read) in (0..=ADDED).prop_flat_map(|seen| (Just(seen), seen..=ADDED, seen..=ADDED)),
            trimmed in 0..=ADDED,
        ) {
            let view = view(seen, published, trimmed);
            let has_missed_some = trimmed > read;
            // With an exact count the answer is exact. Without one, it may only err towards doubt.
            let exact_mark = Some(CountMark { id: id(read), entries: read });
            prop_assert_eq!(is_trusted(&view, id(read), exact_mark), !has_missed_some);
            prop_assert!(!(has_missed_some && is_trusted(&view, id(read), None)));
            prop_assert!(!has_missed_some || may_have_skipped(&view, id(read), Some(read)));
        }
    }

    #[test]
    fn a_sweep_under_a_reader_sends_it_back_to_the_volume() {
        assert!(needs_newer_manifest(&view(2, 8, 6), id(4), None));
    }

    #[test]
    fn archived_entries_that_are_still_live_need_no_newer_manifest() {
        assert!(is_trusted(&view(2, 8, 3), id(4), None));
    }

    #[test]
    fn archived_entries_come_from_the_volume_if_a_trim_may_have_taken_some_from_the_middle() {
        let mut view = view(2, 8, 3);
        view.live_state.may_have_holes = true;
        assert!(needs_newer_manifest(&view, id(4), None));
    }

    #[test]
    fn a_trim_right_up_to_the_seam_is_no_loss() {
        assert!(is_trusted(&view(5, 5, 5), id(5), None));
        assert_eq!(unrecorded_gap(&view(5, 5, 5)), None);
    }

    #[test]
    fn a_trim_past_the_seam_is_a_gap_with_an_exact_count() {
        let expected = Gap::new(id(5), id(9).before(), Some(3), GapCause::Removed);
        assert_eq!(unrecorded_gap(&view(5, 5, 8)), Some(expected));
    }

    #[test]
    fn a_mark_follows_the_reader_page_by_page_and_is_exact_at_the_top() {
        let live_state = view(0, 0, 0).live_state;
        let page = |last| PageEnd { last_id: id(last), entries: 3 };
        let start = Some(CountMark { id: id(2), entries: 2 });
        assert_eq!(
            advance_mark(start, id(2), page(5), &live_state),
            Some(CountMark { id: id(5), entries: 5 })
        );
        assert_eq!(advance_mark(None, id(2), page(5), &live_state), None);
        assert_eq!(
            advance_mark(None, id(9), page(ADDED), &live_state),
            Some(CountMark { id: id(ADDED), entries: ADDED })
        );
    }
}
