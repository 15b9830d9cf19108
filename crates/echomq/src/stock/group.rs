//! The handle on one group of a stream: making, moving and removing it, acknowledging, and its figures.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::stream::{Later, StockStream};
use super::tiers::server_has_all_after;
use crate::groups::stock_scripts::{MAX_IDS_PER_CALL, StockScripts};
use crate::model::error::Result;
use crate::model::id::{EntryId, IdRange};
use crate::storage::live::LiveState;
use crate::storage::sync::save_positions_after_change;

/// Up to this many live entries are counted one by one, since the server's own figure for lag can be wrong.
const MAX_COUNTED: u64 = 5000;

/// A consumer group as its stock members see it.
pub struct StockGroup<'a> {
    pub(super) stream: &'a StockStream,
    pub(super) scripts: StockScripts,
}

/// What `XINFO` says of a group, over both tiers.
#[derive(Clone, Copy, Debug)]
pub struct GroupFigures {
    /// The last id that it was given, or that it was put at.
    pub last_delivered: EntryId,
    /// How many events its members have.
    pub pending: u64,
    /// Whether any of those is missing from the server's own list.
    pub has_trimmed_pending: bool,
    /// How many events it has yet to be given. This is `None` if the store cannot be reached.
    pub lag: Option<u64>,
    /// How many of the entries ever added it is past. This is known whenever the lag is.
    pub entries_read: Option<u64>,
}

impl StockStream {
    /// Returns the handle on a group, which need not exist.
    pub fn group(&self, name: &[u8]) -> StockGroup<'_> {
        let scripts = StockScripts { live: self.storage.live.clone(), group: Bytes::copy_from_slice(name) };
        StockGroup { stream: self, scripts }
    }

    /// Saves the positions in the background, so that a wipe does not undo what a client has just done to a group.
    fn save_positions_soon(&self) {
        if let Ok(turn) = Arc::clone(&self.resources.background_saves).try_acquire_owned() {
            let storage = Arc::clone(&self.storage);
            tokio::spawn(async move {
                save_positions_after_change(&storage).await;
                drop(turn);
            });
        }
    }
}

impl StockGroup<'_> {
    /// Makes it after this id, or else at the top. Returns false if it is there already.
    pub async fn create(&self, after: Option<EntryId>, later: Later) -> Result<bool> {
        self.place(true, after, later).await
    }

    /// Call this once a client's own command has made it at `$`. If the key is new, it then starts after the history.
    pub async fn note_made_at_top(&self) -> Result<()> {
        self.scripts.note_starts_new().await
    }

    /// Moves it after this id, or else to the top. Its pending events stay.
    pub async fn set_position(&self, after: Option<EntryId>, later: Later) -> Result<()> {
        self.place(false, after, later).await.map(drop)
    }

    async fn place(&self, is_creating: bool, after: Option<EntryId>, later: Later) -> Result<bool> {
        let after = after.or(self.stream.last_id_before(later).await?);
        let is_placed = self.scripts.place(is_creating, after, self.stream.sees_only_live()).await?;
        if is_placed {
            self.stream.save_positions_soon();
        }
        Ok(is_placed)
    }

    /// Returns false if it was not there.
    pub async fn destroy(&self) -> Result<bool> {
        let was_there = self.scripts.remove().await?;
        if was_there {
            self.stream.save_positions_soon();
        }
        Ok(was_there)
    }

    /// Acknowledges those of these events that the server's own list does not have, and returns how many.
    ///
    /// Call it after the `XACK`. An event moves only from the server's list to ours, so in that order none is missed.
    pub async fn ack_trimmed(&self, ids: &[EntryId]) -> Result<u64> {
        let mut count = 0;
        for ids in ids.chunks(MAX_IDS_PER_CALL) {
            count += self.scripts.ack_trimmed(ids).await?;
        }
        Ok(count)
    }

    /// `servers_lag` is the server's own figure, which spares counting a long run of live entries.
    pub async fn figures(&self, servers_lag: Option<u64>, later: Later) -> Result<GroupFigures> {
        let standing = self.scripts.describe().await?;
        let live_state = self.stream.storage.live.read_state_without_groups().await?;
        let lag = match self.count_lag(&standing.undelivered, &live_state, servers_lag, later).await {
            Ok(lag) => Some(lag),
            Err(error) if error.is_transient() => None,
            Err(error) => return Err(error),
        };
        Ok(GroupFigures {
            last_delivered: standing.last_delivered,
            pending: standing.pending_count,
            has_trimmed_pending: standing.trimmed_pending_count > 0,
            lag,
            entries_read: lag.map(|lag| live_state.entries_added.saturating_sub(later.count + lag)),
        })
    }

    async fn count_lag(
        &self,
        undelivered: &[IdRange],
        live_state: &LiveState,
        servers_lag: Option<u64>,
        later: Later,
    ) -> Result<u64> {
        if let ([range], Some(lag)) =
            (undelivered, servers_lag.filter(|lag| (MAX_COUNTED..=live_state.length).contains(lag)))
            && range.after >= server_has_all_after(live_state)
            && !live_state.has_hidden
        {
            return Ok(lag);
        }

        let mut lag = 0;
        for range in undelivered {
            let range = range.within(IdRange::new(EntryId::MIN, later.last_visible_id()));
            lag += self
                .stream
                .read_for_group(range, live_state.clone())
                .await?
                .count_allowing_gaps(true)
                .await?;
        }
        Ok(lag)
    }
}

impl fmt::Debug for StockGroup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StockGroup").field(&self.scripts.group).finish()
    }
}
