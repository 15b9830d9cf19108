//! Decides how a stream on a server stands to its volume. This is a pure function of the two.
//!
//! A key's name does not identify a log, so the decision starts from their epochs.

use crate::storage::archive::Manifest;
use crate::storage::live::LiveState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncStatus {
    /// Neither side knows of a history.
    NotArchived,
    /// The history is in a store that this client does not have.
    InAnotherStore,
    /// The server has been told of the last commit.
    InSync,
    /// The volume has commits that the server was not told of, or has forgotten in a failover.
    Unpublished,
    /// The server knows of commits that this manifest lacks. Usually the manifest is only out of date.
    ServerAhead,
    /// The server has a new epoch that the volume has yet to record.
    EpochClaimed,
    /// The server has lost the stream, and holds nothing that clashes with the volume.
    Wiped,
    /// A pattern's key has been made again with ids that the archive has passed, or is back from an earlier life.
    Reused,
    /// Another client has destroyed the marker group, and the key is otherwise as it was.
    MarkerMissing,
    /// An operator has detached the history, and our keys have yet to be deleted.
    Detaching,
    /// The key is a plain stream, though the volume still holds the history that it once had.
    Detached,
    /// They disagree for this reason, and only an operator can say which is right.
    Conflict(&'static str),
}

pub(super) const MARKER_LOST: &str = "its marker group (~emq:…) is gone, and none of its entries shows that it is \
    still the key that was archived; either a client destroyed that group, or the key was deleted and refilled";

impl SyncStatus {
    /// `server_address` names the deployment that `live_state` came from.
    pub(super) fn of(live_state: &LiveState, manifest: &Manifest, server_address: &str) -> Self {
        if live_state.published_commit > manifest.commit {
            return Self::ServerAhead;
        }
        if manifest.is_detached && !has_claim_on(live_state, manifest) {
            let has_our_keys = live_state.epoch == manifest.epoch || live_state.meta_epoch == manifest.epoch;
            return if has_our_keys { Self::Detaching } else { Self::Detached };
        }
        if manifest.epoch.is_some() && live_state.epoch == manifest.epoch {
            return Self::within_one_epoch(live_state, manifest);
        }
        if has_claim_on(live_state, manifest) {
            return Self::EpochClaimed;
        }
        if manifest.epoch.is_none() {
            return Self::without_history(live_state);
        }
        // A key that was renamed to a pattern's name brings the marker of its old name, and no meta hash.
        let marker_is_foreign = manifest.is_under_pattern() && !live_state.meta_is_current;
        if live_state.epoch.is_some() && !marker_is_foreign {
            // Where keys come and go, a rollback easily brings back an earlier life of one. No operator could keep up.
            let is_earlier_life = manifest.is_under_pattern()
                && live_state.is_under_pattern()
                && manifest.server_address == server_address;
            return if is_earlier_life {
                Self::Reused
            } else {
                Self::Conflict("the archive holds another log of this name")
            };
        }
        Self::without_marker(live_state, manifest, server_address)
    }

    fn within_one_epoch(live_state: &LiveState, manifest: &Manifest) -> Self {
        if !live_state.meta_is_current || live_state.published_commit < manifest.commit {
            return Self::Unpublished;
        }
        if live_state.top < manifest.last_archived_id() {
            return Self::Conflict("its top was set back below archived events");
        }
        Self::InSync
    }

    fn without_history(live_state: &LiveState) -> Self {
        // A pattern's key may go between the claim of its first epoch and the commit of that.
        let has_gone_already = live_state.is_under_pattern() && !live_state.meta_is_current;
        if live_state.store_url.is_some() && !has_gone_already {
            return Self::Conflict("its history was removed from the archive, but it is still on the server");
        }
        Self::NotArchived
    }

    /// The volume has a history, and the key has no epoch. That is a wipe, unless something speaks against it.
    fn without_marker(live_state: &LiveState, manifest: &Manifest, server_address: &str) -> Self {
        let may_hold_archived =
            live_state.first_id.is_some_and(|first_id| first_id <= manifest.last_archived_id());
        let has_our_state = live_state.meta_epoch == manifest.epoch;
        if has_our_state && live_state.epoch.is_none() {
            // Only a comparison with the archive can confirm this, and `observe` makes one.
            if may_hold_archived {
                return Self::MarkerMissing;
            }
            // A new key would hardly have lost exactly as many entries as the old one has had archived.
            if live_state.entries_removed() > 0 && live_state.entries_removed() == manifest.accounted_entries
            {
                return Self::Conflict(MARKER_LOST);
            }
        }
        // A closed history has no key on any server, so it can be read and continued from any address.
        if manifest.server_address != server_address && !has_our_state && !manifest.is_closed {
            return Self::Conflict("the archive holds a log of this name from another server");
        }
        let has_only_earlier_ids =
            live_state.entries_added > 0 && live_state.top <= manifest.last_archived_id();
        if manifest.is_under_pattern() && (may_hold_archived || has_only_earlier_ids) {
            return Self::Reused;
        }
        if may_hold_archived {
            return Self::Conflict("its key was deleted, and refilled with ids that the archive has passed");
        }
        Self::Wiped
    }
}

/// Returns whether the server has an open claim that was made on the volume as it still is.
fn has_claim_on(live_state: &LiveState, manifest: &Manifest) -> bool {
    let Some(claim) = &live_state.claim else {
        return false;
    };
    if claim.request.replaces != manifest.epoch {
        return false;
    }
    // With no epoch to compare, only the commit number shows that no history has begun and ended since.
    manifest.epoch.is_some() || claim.request.base_commit == manifest.commit
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::history::{CommitNumber, Epoch};
    use crate::model::id::EntryId;
    use crate::model::policy::Policy;
    use crate::storage::live::{Claim, OpenClaim};

    const HERE: &str = "db:6379";

    fn epoch(name: &str) -> Option<Epoch> {
        Some(Epoch::from_stored(name))
    }

    fn id(ms: u64) -> EntryId {
        EntryId::new(ms, 0)
    }

    /// A volume whose third commit archived the ids through 100.
    fn volume() -> Manifest {
        Manifest {
            commit: CommitNumber::new(3),
            epoch: epoch("first"),
            server_address: HERE.to_owned(),
            last_archived: Some(id(100).into()),
            ..Manifest::default()
        }
    }

    /// The server that has been told of that commit.
    fn server() -> LiveState {
        LiveState {
            epoch: epoch("first"),
            meta_is_current: true,
            store_url: Some("/archive".to_owned()),
            published_commit: CommitNumber::new(3),
            top: id(150),
            ..LiveState::default()
        }
    }

    fn claiming(replaces: Option<Epoch>, base_commit: u64) -> LiveState {
        let request = Claim { replaces, base_commit: CommitNumber::new(base_commit), ..Claim::default() };
        LiveState {
            epoch: epoch("second"),
            published_commit: CommitNumber::default(),
            claim: Some(OpenClaim { request, ..OpenClaim::default() }),
            ..server()
        }
    }

    fn status(live_state: LiveState, manifest: Manifest) -> SyncStatus {
        SyncStatus::of(&live_state, &manifest, HERE)
    }

    #[track_caller]
    fn assert_conflict(status: SyncStatus, cause: &str) {
        assert!(matches!(status, SyncStatus::Conflict(reason) if reason.contains(cause)), "{status:?}");
    }

    #[test]
    fn within_one_epoch_the_commit_numbers_say_who_is_ahead() {
        let told_of = |commit| LiveState { published_commit: CommitNumber::new(commit), ..server() };
        assert_eq!(status(told_of(2), volume()), SyncStatus::Unpublished);
        assert_eq!(status(told_of(3), volume()), SyncStatus::InSync);
        assert_eq!(status(told_of(4), volume()), SyncStatus::ServerAhead);
    }

    #[test]
    fn a_key_that_has_lost_its_meta_hash_must_be_told_again() {
        assert_eq!(
            status(LiveState { meta_is_current: false, ..server() }, volume()),
            SyncStatus::Unpublished
        );
    }

    #[test]
    fn a_top_below_the_last_archived_id_is_a_conflict_once_that_id_is_published() {
        assert_eq!(status(LiveState { top: id(100), ..server() }, volume()), SyncStatus::InSync);
        assert_conflict(status(LiveState { top: id(99), ..server() }, volume()), "set back");
    }

    #[test]
    fn a_key_with_no_epoch_is_wiped_unless_its_ids_clash_with_the_archive() {
        let refilled_from = |ms| LiveState { first_id: Some(id(ms)), ..LiveState::default() };
        assert_eq!(status(LiveState::default(), volume()), SyncStatus::Wiped);
        assert_eq!(status(refilled_from(101), volume()), SyncStatus::Wiped);
        assert_conflict(status(refilled_from(100), volume()), "refilled");
    }

    #[test]
    fn a_key_that_has_lost_only_its_marker_is_told_from_one_that_was_wiped() {
        let archived = || Manifest { accounted_entries: 10, ..volume() };
        let unmarked = |first_ms, entries_added| LiveState {
            epoch: None,
            meta_epoch: epoch("first"),
            meta_is_current: false,
            first_id: Some(id(first_ms)),
            length: 2,
            entries_added,
            ..server()
        };
        assert_eq!(status(unmarked(100, 11), archived()), SyncStatus::MarkerMissing);
        assert_conflict(status(unmarked(101, 12), archived()), "marker group");
        assert_eq!(status(unmarked(101, 2), archived()), SyncStatus::Wiped);
    }

    #[test]
    fn under_a_pattern_a_key_with_earlier_ids_is_reused_and_not_in_conflict() {
        let policy = Policy::archive().given_by(Some("key:run:*".parse().unwrap()));
        let under_pattern = || Manifest { policy: Some(policy.clone()), ..volume() };
        let refilled_from = |ms| LiveState { first_id: Some(id(ms)), ..LiveState::default() };
        assert_eq!(status(refilled_from(100), under_pattern()), SyncStatus::Reused);
        assert_eq!(status(refilled_from(101), under_pattern()), SyncStatus::Wiped);

        let renamed_here = LiveState { epoch: epoch("second"), ..refilled_from(100) };
        assert_eq!(status(renamed_here, under_pattern()), SyncStatus::Reused);
        assert_conflict(
            status(LiveState { epoch: epoch("second"), ..server() }, under_pattern()),
            "another log",
        );
    }

    #[test]
    fn a_detached_history_is_never_taken_for_a_wipe() {
        let detached = || Manifest { is_detached: true, ..volume() };
        assert_eq!(status(server(), detached()), SyncStatus::Detaching);
        assert_eq!(status(LiveState::default(), detached()), SyncStatus::Detached);
        assert_eq!(status(claiming(epoch("first"), 3), detached()), SyncStatus::EpochClaimed);
    }

    #[test]
    fn an_empty_server_at_another_address_is_not_taken_for_a_wipe() {
        assert_conflict(SyncStatus::of(&LiveState::default(), &volume(), "staging:6379"), "another server");
    }

    #[test]
    fn another_epoch_is_a_conflict_unless_it_was_claimed_to_replace_this_one() {
        assert_conflict(status(LiveState { epoch: epoch("second"), ..server() }, volume()), "another log");
        assert_conflict(status(claiming(epoch("older"), 3), volume()), "another log");
        assert_eq!(status(claiming(epoch("first"), 2), volume()), SyncStatus::EpochClaimed);
    }

    #[test]
    fn a_first_claim_lapses_if_a_history_has_begun_and_ended_since() {
        let ended = || Manifest { commit: CommitNumber::new(5), ..Manifest::default() };
        assert_eq!(status(claiming(None, 5), ended()), SyncStatus::EpochClaimed);
        assert_conflict(status(claiming(None, 0), ended()), "removed from the archive");
    }

    #[test]
    fn a_stream_that_neither_side_archives_is_not_archived() {
        let discarding = LiveState { epoch: epoch("first"), meta_is_current: true, ..LiveState::default() };
        assert_eq!(status(discarding, Manifest::default()), SyncStatus::NotArchived);
    }
}
