//! Deletes hide events from the gateway's clients, and take nothing out of the log.
//!
//! `storage/live/lua/include/hidden.lua` says how that is recorded, and `maintenance/actions/settle_deletes.rs`
//! frees the memory once the archive has the events.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::pending::PendingFilter;
use super::stream::{Later, StockStream};
use crate::groups::stock_scripts::MAX_IDS_PER_CALL;
use crate::log::spans_of;
use crate::maintenance::{archive_only, settle_deletes};
use crate::model::error::{Error, ErrorKind, Result, error, task_failed};
use crate::model::id::EntryId;
use crate::storage::live::Hiding;

/// A `DEL` waits this long for its events to be archived, so that the key is really gone when it returns.
const TIME_TO_DRAIN_KEY: Duration = Duration::from_secs(3);

/// What a delete does about the groups that have yet to finish an event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum References {
    /// It stays on their pending lists.
    #[default]
    Keep,
    /// It is taken off them.
    Delete,
    /// It is not deleted.
    Spare,
}

/// What became of one id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deletion {
    /// The event is hidden now.
    Deleted,
    /// There was no such event.
    NotFound,
    /// A group has yet to finish it.
    Spared,
}

impl StockStream {
    /// Does what `XDEL` and `XDELEX` do.
    pub async fn delete(
        &self,
        ids: &[EntryId],
        references: References,
        later: Later,
    ) -> Result<Vec<Deletion>> {
        let mut deletions = Vec::new();
        for ids in ids.chunks(MAX_IDS_PER_CALL) {
            let spared = self.treat_references(ids, references).await?;
            let may_go = |id: &&EntryId| !spared.contains(id) && **id <= later.last_visible_id();
            let mut hidden = self.hide(&Vec::from_iter(ids.iter().filter(may_go).copied())).await?;
            // An id that is given twice is deleted the first time.
            deletions.extend(ids.iter().map(|id| match id {
                _ if spared.contains(id) => Deletion::Spared,
                _ if hidden.remove(id) => Deletion::Deleted,
                _ => Deletion::NotFound,
            }));
        }
        Ok(deletions)
    }

    /// Does what `XACKDEL` does. It deletes only the events that were pending in this group.
    pub async fn ack_and_delete(
        &self,
        group: &[u8],
        ids: &[EntryId],
        references: References,
    ) -> Result<Vec<Deletion>> {
        let scripts = self.group(group).scripts;
        let mut deletions = Vec::new();
        for ids in ids.chunks(MAX_IDS_PER_CALL) {
            let were_pending = scripts.ack_each(ids).await?;
            let acked: Vec<_> =
                ids.iter().zip(&were_pending).filter(|(_, was)| **was).map(|(id, _)| *id).collect();
            let mut of_acked = self.delete(&acked, references, Later::default()).await?.into_iter();
            for was_pending in were_pending {
                deletions.push(match was_pending.then(|| of_acked.next()).flatten() {
                    None => Deletion::NotFound,
                    Some(Deletion::Spared) => Deletion::Spared,
                    // An event that was pending counts as deleted even if it had been before.
                    Some(_) => Deletion::Deleted,
                });
            }
        }
        Ok(deletions)
    }

    /// Does what `DEL` does. Returns false if the stream had been deleted already.
    pub async fn delete_key(&self, later: Later) -> Result<bool> {
        let live = &self.storage.live;
        let live_state = match live.read_state().await {
            // The same transaction has since put another type of value there.
            Err(error) if error.kind() == ErrorKind::Invalid => return Ok(true),
            read => read?,
        };
        if !live_state.exists {
            return Ok(false);
        }
        if !live_state.meta_is_current && !self.reconcile().await?.meta_is_current {
            // This is a pattern's new key that has had no entry, so it has nothing to lose.
            return live.delete_if_never_written().await;
        }

        let last_id = self.last_id_before(later).await?.unwrap_or(EntryId::MAX);
        let hidden = live.hide_all(last_id, later.count, later.sets_expiry).await?;
        let was_there = hidden.ok_or_else(|| self.has_changed())?;
        self.check_unarchived_soon();
        for group in &live_state.groups {
            self.group(&group.name).scripts.remove().await?;
        }
        self.drain_key().await?;
        Ok(was_there)
    }

    /// If the store is slow or down, the key stays for now as an empty stream, and the archiver finishes this.
    async fn drain_key(&self) -> Result<()> {
        let turn = Arc::clone(&self.resources.background_saves).acquire_owned();
        let storage = Arc::clone(&self.storage);
        let drain = async {
            let turn = turn.await.map_err(task_failed)?;
            // The work goes on in its own task, so that a timeout does not waste an upload.
            let work = async move {
                let _turn = turn;
                archive_only(&storage).await?;
                settle_deletes(&storage).await
            };
            tokio::spawn(work.in_current_span()).await.map_err(task_failed)?
        };
        if let Ok(Err(error)) = tokio::time::timeout(TIME_TO_DRAIN_KEY, drain).await {
            tracing::warn!(stream = %self.name(), %error, "a deleted key stays until its events are archived");
        }
        Ok(())
    }

    /// Returns those of the events that must stay because a group has yet to finish them.
    async fn treat_references(&self, ids: &[EntryId], references: References) -> Result<BTreeSet<EntryId>> {
        let mut spared = BTreeSet::new();
        if references == References::Keep {
            return Ok(spared);
        }
        for group in self.storage.live.read_state().await?.groups {
            let group = self.group(&group.name);
            if references == References::Delete {
                group.scripts.ack_each(ids).await?;
                continue;
            }
            // An event goes from undelivered to pending, so in this order it cannot slip between the two looks.
            let standing = group.scripts.describe().await?;
            for &id in ids {
                let only_this = PendingFilter { first: id, last: id, ..PendingFilter::default() };
                let is_undelivered = id > standing.last_delivered
                    || standing.undelivered.iter().any(|range| range.contains(id));
                if is_undelivered || group.pending(only_this, 1).next().await?.is_some() {
                    spared.insert(id);
                }
            }
        }
        Ok(spared)
    }

    /// Returns the ids of the events that it has hidden.
    async fn hide(&self, ids: &[EntryId]) -> Result<BTreeSet<EntryId>> {
        let live = &self.storage.live;
        let mut outcomes = live.hide_entries(ids).await?;
        if outcomes.is_none() {
            if live.read_state_without_groups().await?.entries_added == 0 {
                return Ok(BTreeSet::new());
            }
            // Its history may have been detached a moment ago, and then a delete is a real one.
            let live_state = self.reconcile().await?;
            if !live_state.meta_is_current && live_state.entries_added > 0 {
                return live.delete_unprotected(ids).await;
            }
            outcomes = live.hide_entries(ids).await?;
        }
        let outcomes = outcomes.ok_or_else(|| self.has_changed())?;
        let with_outcome = |wanted| {
            ids.iter().zip(&outcomes).filter(move |(_, outcome)| **outcome == wanted).map(|(id, _)| *id)
        };

        let mut hidden: BTreeSet<_> = with_outcome(Hiding::Done).collect();
        if !hidden.is_empty() {
            self.check_unarchived_soon();
        }
        let archived = BTreeSet::from_iter(with_outcome(Hiding::AskArchive));
        if !archived.is_empty() {
            hidden.extend(self.hide_archived(&Vec::from_iter(archived)).await?);
        }
        Ok(hidden)
    }

    async fn hide_archived(&self, ids: &[EntryId]) -> Result<Vec<EntryId>> {
        let live = &self.storage.live;
        let epoch = live.read_state_without_groups().await?.epoch;
        let _turn = self.resources.archive_reads.acquire().await.map_err(task_failed)?;
        let spans = spans_of(&self.storage, ids).await?;
        if spans.is_empty() {
            return Ok(Vec::new());
        }
        let were_visible =
            live.hide_archived(epoch.as_ref(), &spans).await?.ok_or_else(|| self.has_changed())?;
        Ok(spans
            .iter()
            .zip(were_visible)
            .filter(|(_, was_visible)| *was_visible)
            .map(|(span, _)| span.through)
            .collect())
    }

    fn has_changed(&self) -> Error {
        error!(Unavailable, "{}: its key was lost or replaced meanwhile; try again", self.name())
    }
}
