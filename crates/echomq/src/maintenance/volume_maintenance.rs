//! Keeps a volume fit for years, by running the actions that tidy it: expire, merge and clean up.

use std::sync::Arc;
use std::time::Duration;

use super::actions::merge::MergeRule;
use super::actions::{clean_up, expire, merge};
use crate::model::error::Result;
use crate::storage::archive::{Change, files_to_bundle};
use crate::storage::sync::{StorageView, StreamStorage, SyncStatus, observe, reconcile_unless_gone};

const DEFAULT_GRACE: Duration = Duration::from_secs(3600);

/// How thoroughly a volume is tidied.
#[derive(Clone, Copy)]
pub(super) struct VolumeMaintenance {
    pub(super) merge_rule: MergeRule,
    /// How long a retired file stays, for readers that planned their read before it was retired.
    pub(super) grace: Duration,
    /// Whether to list the volume's files and delete those that no commit names.
    pub(super) find_orphans: bool,
}

impl VolumeMaintenance {
    pub(super) const ON_DEMAND: Self =
        Self { merge_rule: MergeRule::ON_DEMAND, grace: DEFAULT_GRACE, find_orphans: true };

    pub(super) const IN_BACKGROUND: Self =
        Self { merge_rule: MergeRule::IN_BACKGROUND, grace: DEFAULT_GRACE, find_orphans: false };

    /// Decides from the view alone, so that an idle stream costs no request to the store.
    pub(super) fn is_due(self, view: &StorageView) -> bool {
        if !view.has_history() {
            return false;
        }
        self.find_orphans
            || has_ttl_changed(view)
            || expire::last_expired_id(&view.manifest, &view.live_state).is_some()
            || merge::choose_segments(&view.manifest, self.merge_rule).is_some()
            || !clean_up::files_past_grace(&view.manifest, self.grace).is_empty()
            || !files_to_bundle(&view.manifest).is_empty()
    }

    /// Returns how long it is until time alone makes something due, if it ever will.
    pub(super) fn due_in(self, view: &StorageView) -> Option<Duration> {
        let expiry = expire::time_to_next_expiry(&view.manifest, view.live_state.now_ms);
        let deletion = clean_up::time_to_next_deletion(&view.manifest, self.grace);
        expiry.into_iter().chain(deletion).min()
    }

    /// Returns whether the merge that is due takes much memory and time.
    pub(super) fn has_large_merge(self, view: &StorageView) -> bool {
        let places = merge::choose_segments(&view.manifest, self.merge_rule).unwrap_or_default();
        let sizes = view.manifest.segments[places].iter().map(merge::decoded_bytes);
        sizes.fold(0, u64::saturating_add) >= merge::TINY_RUN_BYTES
    }

    /// Does what is due. None of it is urgent, so an action that loses its commit is left for the next sweep.
    pub(super) async fn run(self, storage: &StreamStorage) -> Result<()> {
        let view = observe(storage).await?;
        if view.status != SyncStatus::InSync || !self.is_due(&view) {
            return Ok(());
        }
        let volume = storage.volume_for(&view.live_state)?;

        let mut manifest = Arc::clone(&view.manifest);
        if has_ttl_changed(&view) {
            let change = Change::HasTtl(view.live_state.ttl.is_some());
            manifest = volume.commit(&manifest, vec![change]).await?.unwrap_or(manifest);
        }
        let manifest = expire::expire(volume, manifest, &view.live_state).await?;
        let manifest = match merge::merge(volume, Arc::clone(&manifest), self.merge_rule).await {
            Ok(merged) => merged,
            // A rival has replaced the segments that were being read, and so is doing this work already.
            Err(error) if volume.is_plan_outdated(&manifest, &error) => return Ok(()),
            Err(error) => return Err(error),
        };
        let manifest = clean_up::delete_retired_files(volume, manifest, self.grace).await?;
        let manifest = clean_up::bundle_retired_files(volume, manifest).await?;
        if self.find_orphans {
            clean_up::delete_orphans(volume, &manifest).await?;
        }

        // The server is told of any new commits, so that the next client finds the tiers in sync.
        if manifest.commit > view.manifest.commit {
            reconcile_unless_gone(storage).await?;
        }
        Ok(())
    }
}

/// The volume must know of a TTL, or else a wipe would bring the key back without one.
fn has_ttl_changed(view: &StorageView) -> bool {
    view.manifest.is_under_pattern() && view.manifest.has_ttl != view.live_state.ttl.is_some()
}
