//! Both tiers of a stream, as seen together at one moment.

use std::sync::Arc;

use super::status::SyncStatus;
use crate::model::history::ErasureMark;
use crate::model::id::EntryId;
use crate::model::policy::Policy;
use crate::storage::archive::Manifest;
use crate::storage::live::{ClaimKind, LiveState};

#[derive(Clone)]
pub(crate) struct StorageView {
    pub(crate) live_state: LiveState,
    /// This is empty if the stream has no history, or none that this client can reach.
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) status: SyncStatus,
}

impl StorageView {
    pub(super) fn new(live_state: LiveState, manifest: Arc<Manifest>, status: SyncStatus) -> Self {
        // A detached history is no part of the stream on the server.
        let manifest = if status == SyncStatus::Detached { Arc::default() } else { manifest };
        Self { live_state, manifest, status }
    }

    pub(crate) fn has_history(&self) -> bool {
        self.manifest.epoch.is_some()
    }

    /// Returns whether the key was deleted, expired or evicted, and so is not to be made again.
    ///
    /// Our state for the key outlives it, which is what tells that from a wipe.
    pub(crate) fn is_gone(&self) -> bool {
        let Self { live_state, manifest, status } = self;
        // Only its first id shows whether a pattern's new key goes on with the history, so until then it is left alone.
        let is_undecided = manifest.is_under_pattern() && live_state.entries_added == 0;
        // A key that was made again would have no TTL, and so would stay for ever.
        let would_outlive_its_ttl = manifest.has_ttl && !live_state.exists;
        let was_meant_to_go = self.has_outlived_its_key() || would_outlive_its_ttl;
        *status == SyncStatus::Wiped && was_meant_to_go && (!live_state.exists || is_undecided)
    }

    /// For a stream whose key has been lost, returns whether that was by something other than a wipe.
    pub(super) fn has_outlived_its_key(&self) -> bool {
        self.live_state.meta_epoch.is_some() || self.manifest.is_closed
    }

    /// Returns the latest erasure that either tier knows of.
    pub(crate) fn erasure(&self) -> ErasureMark {
        let (on_server, in_store) = (self.live_state.erasure, self.manifest.erasures.mark);
        if on_server.generation > in_store.generation { on_server } else { in_store }
    }

    /// Returns whether the manifest lacks an erasure, and so may lead to cached copies of its events.
    pub(crate) fn misses_erasure(&self) -> bool {
        self.live_state.erasure.generation > self.manifest.erasures.mark.generation
            && self.live_state.published_commit > self.manifest.commit
    }

    /// Returns the greatest id that either tier has seen.
    pub(crate) fn top(&self) -> EntryId {
        self.live_state.top.max(self.manifest.last_archived_id())
    }

    /// Returns how many entries may have left this very key without that being a new gap.
    pub(crate) fn explained_removals(&self) -> u64 {
        match self.status {
            // The manifest's count is of a key that is gone.
            SyncStatus::Wiped => 0,
            SyncStatus::EpochClaimed => match &self.live_state.claim {
                Some(claim) if claim.request.keeps_count => self.manifest.accounted_entries,
                // What was removed before the stream was adopted or attached was never ours to keep.
                Some(claim) if claim.request.kind != ClaimKind::Restore => claim.entries_removed,
                // After a wipe, whatever has already left the new key was ours to keep, and so is a gap.
                _ => 0,
            },
            SyncStatus::InAnotherStore => self.live_state.accounted_entries,
            _ => self.manifest.explained_removals(),
        }
    }

    /// Returns the policy in force. A change reaches the volume first, so its copy is normally the newer one.
    pub(crate) fn policy(&self) -> Option<&Policy> {
        if self.has_history() && self.status != SyncStatus::ServerAhead {
            self.manifest.policy.as_ref()
        } else {
            self.live_state.policy.as_ref()
        }
    }
}
