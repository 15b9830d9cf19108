//! How the reader takes a newer view of the tiers, and tells its consumer what the log has lost between the two.

use super::{Reader, is_same_log};
use crate::log::read::holes::HoleFinder;
use crate::log::read::rollback::{Whereabouts, overtaken_by_repair};
use crate::log::read::task::ReadStep;
use crate::model::error::{Result, error};
use crate::model::id::{EntryId, IdRange};
use crate::model::retry::too_busy;
use crate::storage::sync::{StorageView, SyncStatus, observe_after};

impl Reader {
    /// Takes a new view that is good for reading what lies after `after`.
    pub(super) async fn renew_view_after(&mut self, after: EntryId) -> Result<()> {
        let view = observe_after(&self.storage, after).await?;
        self.adopt_view(view).await
    }

    /// Goes on with a newer view, unless the log has lost what this read was to give.
    pub(super) async fn adopt_view(&mut self, new: StorageView) -> Result<()> {
        let old = &self.view;
        let remaining = self.progress.remaining;
        if self.is_planned && !is_same_log(&old.live_state, &new.live_state) {
            self.notify(ReadStep::Interrupted(too_busy())).await;
            self.progress.pass(remaining);
            return Ok(());
        }
        let history_has_ended = old.has_history() && new.manifest.history != old.manifest.history;
        let count_has_fallen = new.live_state.entries_added < old.live_state.entries_added;
        let top_has_fallen = new.top() < old.top().min(remaining.through);
        // With a history, the count also falls when a wiped stream is restored, and that loses nothing archived.
        let was_rolled_back = top_has_fallen || (count_has_fallen && !new.has_history());

        if history_has_ended && new.status == SyncStatus::Detached {
            let after = remaining.after;
            return Err(error!(
                HistoryMissing,
                "it was detached from its history; read it again after {after}"
            ));
        }
        if history_has_ended || (was_rolled_back && !self.query.follow) {
            return Err(error!(
                HistoryMissing,
                "it was deleted or rolled back while events after {} through {} were still to be read",
                remaining.after,
                remaining.through.min(old.top())
            ));
        }

        self.check_last_given(&new).await?;
        if let Some(run) = &self.live_run
            && let Some(gap) = overtaken_by_repair(&self.view, &new, IdRange::new(run.since, remaining.after))
        {
            self.notify(ReadStep::RolledBack(gap)).await;
        }

        // Counts are of the entries of one key, so they mean nothing for another.
        if count_has_fallen || new.live_state.epoch != self.view.live_state.epoch {
            self.forget_counts();
        }
        self.view = new;
        Ok(())
    }

    /// Tells the consumer if the log no longer has the last event that it was given.
    pub(super) async fn check_last_given(&mut self, view: &StorageView) -> Result<()> {
        let Some(last_given) = &self.last_given else {
            return Ok(());
        };
        match last_given.find(&self.storage, view).await? {
            // If the counts speak against it, keeping it would only have it looked for again at every page.
            Whereabouts::NotTakenBack if !last_given.cannot_have_been_in(&view.live_state) => return Ok(()),
            Whereabouts::NotTakenBack | Whereabouts::Archived => {}
            Whereabouts::TakenBack(mut gap) => {
                if let Some(run) = &self.live_run {
                    gap = run.widen(gap, self.view.live_state.last_archived_id());
                }
                // New events may get ids among those that were taken back.
                self.progress.remaining.after = gap.after;
                self.forget_counts();
                self.notify(ReadStep::RolledBack(gap)).await;
            }
        }
        self.last_given = None;
        self.live_run = None;
        Ok(())
    }

    fn forget_counts(&mut self) {
        self.mark = None;
        self.entry_count = None;
        self.holes = HoleFinder::default();
    }
}
