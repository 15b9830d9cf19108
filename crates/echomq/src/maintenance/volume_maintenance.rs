//! Keeps a volume fit for years, by running the actions that tidy it: expire, merge, rewrite, publish the table
//! and clean up. It also finishes an erasure that was cut short.

use std::sync::Arc;
use std::time::Duration;

use super::actions::merge::MergeRule;
use super::actions::{clean_up, erase, expire, merge, table};
use crate::model::error::Result;
use crate::storage::archive::{Change, files_to_bundle, now_ms};
use crate::storage::sync::{StorageView, StreamStorage, SyncStatus, observe, reconcile_unless_gone};

const DEFAULT_GRACE: Duration = Duration::from_secs(3600);
/// The background archiver leaves an erasure to whoever began it for this long, unless its grace is shorter.
const TIME_FOR_ERASER: Duration = Duration::from_secs(60);

/// How thoroughly a volume is tidied.
#[derive(Clone, Copy)]
pub(super) struct VolumeMaintenance {
    pub(super) merge_rule: MergeRule,
    /// How long a retired file stays, for readers that planned their read before it was retired.
    pub(super) grace: Duration,
    /// Whether to list the volume's files and delete those that no commit names.
    pub(super) find_orphans: bool,
    /// Whether a caller is waiting for all the work to be done. Otherwise it is done in parts, between other streams' work.
    pub(super) is_awaited: bool,
}

impl VolumeMaintenance {
    pub(super) const ON_DEMAND: Self =
        Self { merge_rule: MergeRule::ON_DEMAND, grace: DEFAULT_GRACE, find_orphans: true, is_awaited: true };

    pub(super) const IN_BACKGROUND: Self = Self {
        merge_rule: MergeRule::IN_BACKGROUND,
        grace: DEFAULT_GRACE,
        find_orphans: false,
        is_awaited: false,
    };

    /// Decides from the view alone, so that an idle stream costs no request to the store.
    pub(super) fn is_due(self, view: &StorageView) -> bool {
        if !view.has_history() {
            return false;
        }
        self.find_orphans
            || has_ttl_changed(view)
            || self.time_to_finishing_erasure(view).is_some_and(|wait| wait.is_zero())
            || table::is_due(view)
            || expire::last_expired_id(&view.manifest, &view.live_state).is_some()
            || merge::choose_segments(&view.manifest, self.merge_rule).is_some()
            || !clean_up::files_past_grace(&view.manifest, self.grace).is_empty()
            || !files_to_bundle(&view.manifest).is_empty()
    }

    /// Returns how long it is until time alone makes something due, if it ever will.
    pub(super) fn due_in(self, view: &StorageView) -> Option<Duration> {
        let expiry = expire::time_to_next_expiry(&view.manifest, view.live_state.now_ms);
        let deletion = clean_up::time_to_next_deletion(&view.manifest, self.grace);
        expiry.into_iter().chain(deletion).chain(self.time_to_finishing_erasure(view)).min()
    }

    fn time_to_finishing_erasure(self, view: &StorageView) -> Option<Duration> {
        let erasures = &view.manifest.erasures;
        let patience = if self.is_awaited { Duration::ZERO } else { TIME_FOR_ERASER.min(self.grace) };
        let age = Duration::from_millis(now_ms().saturating_sub(erasures.begun_ms));
        erasures.is_unfinished().then(|| patience.saturating_sub(age))
    }

    /// Returns whether the merge or rewrite that is due takes much memory and time.
    pub(super) fn has_large_merge(self, view: &StorageView) -> bool {
        let places = merge::choose_segments(&view.manifest, self.merge_rule).unwrap_or_default();
        let rewritten =
            view.manifest.segments[places].iter().chain(table::next_outdated_segment(&view.manifest));
        let size = rewritten.map(merge::decoded_bytes).fold(0, u64::saturating_add);
        size >= merge::TINY_RUN_BYTES || view.manifest.erasures.is_unfinished()
    }

    /// Does what is due. None of it is urgent, so an action that loses its commit is left for the next sweep.
    /// Returns the size of the segments that it has rewritten for new columns.
    pub(super) async fn run(self, storage: &StreamStorage) -> Result<u64> {
        let mut view = observe(storage).await?;
        if view.status == SyncStatus::InSync
            && self.time_to_finishing_erasure(&view).is_some_and(|wait| wait.is_zero())
        {
            erase::finish(storage).await?;
            view = observe(storage).await?;
        }
        if view.status != SyncStatus::InSync || !self.is_due(&view) {
            return Ok(0);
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
            Err(error) if volume.is_plan_outdated(&manifest, &error) => return Ok(0),
            Err(error) => return Err(error),
        };
        let most_rewrites = if self.is_awaited { usize::MAX } else { 1 };
        let (mut manifest, rewritten_bytes) = table::update_segments(volume, manifest, most_rewrites).await?;

        // The table comes first, so that no file is deleted while it lists that file.
        if table::publish(volume, &manifest).await? {
            manifest = clean_up::delete_retired_files(volume, manifest, self.grace).await?;
            manifest = clean_up::bundle_retired_files(volume, manifest).await?;
            table::note_published(storage, &view, &manifest).await?;
        }
        if self.find_orphans {
            clean_up::delete_orphans(volume, &manifest).await?;
        }

        // The server is told of any new commits, so that the next client finds the tiers in sync.
        if manifest.commit > view.manifest.commit {
            reconcile_unless_gone(storage).await?;
        }
        Ok(rewritten_bytes)
    }
}

/// The volume must know of a TTL, or else a wipe would bring the key back without one.
fn has_ttl_changed(view: &StorageView) -> bool {
    view.manifest.is_under_pattern() && view.manifest.has_ttl != view.live_state.ttl.is_some()
}
