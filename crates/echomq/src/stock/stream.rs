//! The handle on one stream that has a history, or is to have one.

use std::fmt;
use std::sync::Arc;

use super::resources::Resources;
use super::tiers::server_is_whole_after;
use super::watched_answer::KeyWatch;
use crate::model::error::{ErrorKind, Result};
use crate::model::id::{Direction, EntryId, IdRange};
use crate::model::keys::StreamName;
use crate::storage::live::{FollowerDoorbell, LiveState};
use crate::storage::sync::{AbsentStream, StreamStorage, apply_patterns, view_from_memory};

/// A stream as a stock client sees it.
pub struct StockStream {
    pub(super) storage: Arc<StreamStorage>,
    pub(super) standing: Standing,
    pub(super) resources: Arc<Resources>,
    watch: Arc<KeyWatch>,
    /// A read that the server answers in full, and that stays after this id, has missed nothing.
    trusted_after: Option<EntryId>,
}

/// What was known of a stream when it was looked up.
#[derive(Default)]
pub(super) struct Standing {
    pub(super) live_state: LiveState,
    pub(super) takes_wishes: bool,
    pub(super) sees_only_live: bool,
}

/// What a transaction has done to a stream after one of its commands.
///
/// Our part of that command is done only after the transaction, and must leave those entries out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Later {
    /// The id of the first entry that it has appended.
    pub first_id: Option<EntryId>,
    /// How many entries it has appended.
    pub count: u64,
    /// Whether it has set the key's expiry. This is known only behind a `DEL`.
    pub sets_expiry: bool,
}

impl Later {
    /// Returns the greatest id that the command can have seen.
    pub fn last_visible_id(self) -> EntryId {
        self.first_id.map_or(EntryId::MAX, EntryId::before)
    }
}

impl StockStream {
    pub(super) fn new(
        storage: Arc<StreamStorage>,
        standing: Standing,
        watch: Arc<KeyWatch>,
        resources: Arc<Resources>,
    ) -> Self {
        let live_state = &standing.live_state;
        let is_trusted = live_state.meta_is_current && view_from_memory(&storage, live_state).is_some();
        let trusted_after = (is_trusted && !live_state.has_hidden).then(|| server_is_whole_after(live_state));
        Self { storage, standing, resources, watch, trusted_after }
    }

    /// Its name and key.
    pub fn name(&self) -> &StreamName {
        self.storage.name()
    }

    /// Whether its clients' trims are to become wishes. If not, they go to the server as they are.
    pub fn takes_wishes(&self) -> bool {
        self.standing.takes_wishes
    }

    /// Whether its clients are to see only what is in memory.
    pub fn sees_only_live(&self) -> bool {
        self.standing.sees_only_live
    }

    /// Whether its clients have deleted any of its events.
    pub fn has_hidden(&self) -> bool {
        self.standing.live_state.has_hidden
    }

    /// The last archived id, which no entry may be added at or before.
    pub fn last_archived_id(&self) -> EntryId {
        self.standing.live_state.last_archived_id()
    }

    /// Whether its key may be made again with earlier ids. That begins a new history, which only a pattern allows.
    pub fn may_start_ids_again(&self) -> bool {
        self.standing.live_state.is_under_pattern()
    }

    /// Returns an id after which the server had every event a moment ago, and none of them was hidden.
    ///
    /// Trims take the oldest entries. So a read in reverse that reaches its count above this id is whole.
    pub fn trusted_after(&self) -> Option<EntryId> {
        self.trusted_after
    }

    /// What `XLEN` gives: the entries in memory that are not hidden. It also returns the greatest id that is hidden.
    pub async fn count_visible(&self) -> Result<(u64, EntryId)> {
        self.storage.live.count_visible().await
    }

    /// How many groups it has, without the marker group.
    pub async fn count_groups(&self) -> Result<u64> {
        Ok(self.storage.live.read_state().await?.groups.len() as u64)
    }

    /// Returns a way to wait for new entries that needs no right of the client's.
    pub fn waiter(&self) -> StockWaiter {
        StockWaiter {
            storage: Arc::clone(&self.storage),
            doorbell: FollowerDoorbell::short_lived(&self.storage.live),
        }
    }

    /// Returns the id of the last entry before those that a transaction has appended later, if it has appended any.
    /// Clients get to see this id, so it must be a real one.
    pub(super) async fn last_id_before(&self, later: Later) -> Result<Option<EntryId>> {
        if later.first_id.is_none() {
            return Ok(None);
        }
        let live = &self.storage.live;
        let earlier =
            live.first_in(IdRange::new(EntryId::MIN, later.last_visible_id()), Direction::Reverse).await?;
        let last_archived = live.read_state_without_groups().await?.last_archived_id();
        Ok(Some(
            earlier
                .map_or(EntryId::MIN, |event| event.entry())
                .max(last_archived)
                .min(later.last_visible_id()),
        ))
    }

    /// Joins a new key to its history, or gives it its pattern's policy. This needs the store.
    pub(super) async fn reconcile(&self) -> Result<LiveState> {
        self.watch.expire();
        let view = apply_patterns(&self.storage, AbsentStream::Leave).await;
        Ok(view.map_err(|error| error.at(self.name()))?.live_state)
    }

    /// Returns its state as of now, after reconciling if its key is new.
    pub(super) async fn reconciled_state(&self) -> Result<LiveState> {
        let live_state = self.storage.live.read_state_without_groups().await?;
        let needs_no_history = self.sees_only_live() && !live_state.has_hidden;
        if !live_state.exists || live_state.meta_is_current || needs_no_history {
            return Ok(live_state);
        }
        match self.reconcile().await {
            // A user who may only read can do so without reconciling.
            Err(error) if error.kind() == ErrorKind::Denied => Ok(live_state),
            reconciled => reconciled,
        }
    }
}

impl fmt::Debug for StockStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StockStream").field(self.name()).finish()
    }
}

/// Waits for a stream's new entries.
pub struct StockWaiter {
    storage: Arc<StreamStorage>,
    doorbell: FollowerDoorbell,
}

impl StockWaiter {
    /// Returns when there may be an entry after `after`, and at the latest after a few seconds.
    pub async fn wait(&mut self, after: EntryId) -> Result<()> {
        self.doorbell.wait(&self.storage.live, after).await
    }
}

impl fmt::Debug for StockWaiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StockWaiter").field(self.storage.name()).finish()
    }
}
