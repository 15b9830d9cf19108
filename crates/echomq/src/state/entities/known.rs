//! An entity's state from earlier, and what shows whether it may still be built on.
//!
//! Ordinarily a key only gains events at its end, so an earlier state needs just those after its id.
//! Whatever can change a key's earlier events also changes the log's version, or the connection.

use serde::{Deserialize, Serialize};

use crate::log::KeyLookup;
use crate::model::history::Epoch;
use crate::model::id::{EntryId, EventId};
use crate::state::fold::Folded;
use crate::valkey::ConnectionId;

/// While this stays the same, one server's log has only grown.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LogVersion {
    /// This changes when the stream is deleted or wiped.
    pub(super) epoch: Epoch,
    /// This rises when a repair finds that the archive has other events than the server.
    repaired_through: EntryId,
    key_field: String,
    pub(super) erasure_generation: u64,
}

#[derive(Clone, PartialEq)]
pub(super) struct Origin {
    pub(super) version: LogVersion,
    /// A failover or a restart can take events back, and later ones may get the same ids. Either ends the connection.
    pub(super) connection: ConnectionId,
}

impl Origin {
    /// Returns `None` for a stream that has no epoch yet.
    pub(super) fn of(lookup: &KeyLookup) -> Option<Self> {
        let live_state = &lookup.read.view.live_state;
        let version = LogVersion {
            epoch: live_state.epoch.clone().filter(|_| live_state.meta_is_current)?,
            repaired_through: live_state.absent_through,
            key_field: lookup.key_field.clone(),
            erasure_generation: lookup.read.view.erasure().generation,
        };
        Some(Self { version, connection: live_state.connection })
    }
}

#[derive(Clone, Default)]
pub(super) struct KnownState<D> {
    pub(super) folded: Folded<D>,
    /// This is `None` if the state must not be built on, as when it has passed a gap.
    pub(super) origin: Option<Origin>,
    pub(super) events_since_snapshot: u64,
}

impl<D> KnownState<D> {
    pub(super) fn last_id(&self) -> EntryId {
        self.folded.id.map_or(EntryId::MIN, EventId::entry)
    }

    /// The state must have been known before the lookup was made.
    pub(super) fn can_be_built_on(&self, lookup: &KeyLookup) -> bool {
        self.origin.is_some()
            && self.origin == Origin::of(lookup)
            && self.last_id() <= lookup.last_id.unwrap_or_default()
    }
}
