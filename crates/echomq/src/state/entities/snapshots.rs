//! Snapshots of entities. They are only a cache: whatever goes wrong with one is logged, and the events are read instead.
//!
//! They are kept on the server, and each is saved over the connection that its events were read on. So a failover
//! that takes back an event takes back every snapshot that includes it, and a snapshot need not wait for the archive.

use serde::{Deserialize, Serialize};

use super::decider::Snapshot;
use super::known::{KnownState, LogVersion, Origin};
use crate::model::error::{Error, Result, error};
use crate::model::id::EventId;
use crate::state::fold::Folded;
use crate::storage::archive::{seal, unseal};
use crate::storage::live::LiveStream;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    version: LogVersion,
    id: EventId,
    state: S,
}

/// This hides the need for serde, which only an entity with snapshots has.
pub(super) struct Snapshots<D> {
    pub(super) every: u64,
    name: &'static str,
    version: u32,
    encode: fn(&Stored<&D>) -> Result<Vec<u8>>,
    decode: fn(&[u8]) -> Result<Stored<D>>,
}

impl<D: Snapshot> Snapshots<D> {
    pub(super) fn every(events: u64) -> Self {
        let encode = |stored: &Stored<&D>| {
            let bytes = seal(stored)?;
            if unseal::<Stored<D>>(&bytes)?.state != *stored.state {
                return Err(error!(Invalid, "its state does not come back equal from JSON"));
            }
            Ok(bytes)
        };
        Self {
            every: events.max(1),
            name: D::NAME,
            version: D::VERSION,
            encode,
            decode: |bytes| unseal(bytes),
        }
    }
}

impl<D> Snapshots<D> {
    /// The length in front keeps a name from running into a key.
    fn stored_name(&self, key: &str) -> String {
        format!("{}:{}:v{}:{key}", self.name.len(), self.name, self.version)
    }

    /// Only an error of the server is returned, since the load that follows would meet it too.
    pub(super) async fn load(
        &self,
        live: &LiveStream,
        key: &str,
        origin: &Origin,
    ) -> Result<Option<KnownState<D>>> {
        let Some(bytes) = live.entity_snapshot(&self.stored_name(key)).await? else {
            return Ok(None);
        };
        let stored = (self.decode)(&bytes).inspect_err(|error| self.warn(error)).ok();
        Ok(stored.filter(|stored| stored.version == origin.version).map(|Stored { id, state, .. }| {
            KnownState {
                folded: Folded { state, id: Some(id) },
                origin: Some(origin.clone()),
                events_since_snapshot: 0,
            }
        }))
    }

    pub(super) async fn save(&self, live: &LiveStream, key: &str, known: &KnownState<D>) {
        let (Some(origin), Some(id)) = (&known.origin, known.folded.id) else {
            return;
        };
        let encoded =
            (self.encode)(&Stored { version: origin.version.clone(), id, state: &known.folded.state });
        let live = live.pinned_to(origin.connection);
        let save = async {
            let version = &origin.version;
            live.save_entity_snapshot(
                &version.epoch,
                version.erasure_generation,
                &self.stored_name(key),
                &encoded?,
            )
            .await
        };
        if let Err(error) = save.await {
            self.warn(&error);
        }
    }

    fn warn(&self, error: &Error) {
        tracing::warn!(entity = self.name, %error, "going on without a snapshot");
    }
}
