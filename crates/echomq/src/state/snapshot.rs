//! Snapshots of a fold, in the store. They are only a cache: whatever goes wrong with one is logged,
//! and the log is replayed instead.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fold, Folded};
use crate::model::error::{Error, Result, error};
use crate::model::id::{EntryId, EventId};
use crate::storage::archive::{Volume, seal, unseal};
use crate::storage::sync::{StorageView, StreamStorage};

const MAX_SNAPSHOTS: usize = 16;

#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    /// Its own place in the store, so that a file copied to another is not believed.
    object: String,
    id: EventId,
    state: S,
}

pub(super) struct Snapshots<F> {
    volume: Arc<Volume>,
    erasure_generation: u64,
    folder: String,
    /// The ids of those in the store, in order.
    saved: Vec<EntryId>,
    /// No snapshot may be later than this, since a failover can take back unarchived events, and a
    /// replay stops at a gap that has not been accepted.
    latest_allowed: EntryId,
    every: u64,
    events_applied: u64,
    /// How many of those were applied when the last snapshot was saved.
    events_saved: u64,
    fold: PhantomData<fn() -> F>,
}

impl<F: Fold> Snapshots<F> {
    pub(super) async fn open(
        storage: &StreamStorage,
        view: &StorageView,
        every: u64,
        allow_gaps: bool,
    ) -> Option<Self> {
        let volume = storage.volume.as_ref()?;
        let manifest = &view.manifest;
        // A replay that allows gaps would leave out expired events, which a snapshot includes.
        let would_differ_from_replay = allow_gaps && manifest.floor > EntryId::MIN;
        if manifest.last_archived.is_none() || would_differ_from_replay {
            return None;
        }
        let name = &sha1_smol::Sha1::from(F::NAME).digest().to_string()[..20];
        let mut folder =
            volume.object(&format!("snapshots/{}/{name}-v{}", manifest.epoch.as_ref()?, F::VERSION));
        let erasure_generation = manifest.erasures.mark.generation;
        if erasure_generation > 0 {
            folder = format!("{folder}-g{erasure_generation}");
        }
        let files = volume.store.list(&folder).await.inspect_err(warn::<F>).ok()?;
        let mut saved: Vec<EntryId> =
            files.iter().filter_map(|file| file.strip_suffix(".json")?.parse().ok()).collect();
        saved.sort();
        let accepted = volume.accepted_gaps(manifest).await.inspect_err(warn::<F>).ok()?;
        let stopping_gaps = manifest.gaps.iter().filter(|gap| !accepted.contains(gap));
        let latest_allowed =
            stopping_gaps.map(|gap| gap.after).fold(manifest.last_archived_id(), EntryId::min);
        Some(Self {
            volume: Arc::clone(volume),
            erasure_generation,
            folder,
            saved,
            latest_allowed,
            every,
            events_applied: 0,
            events_saved: 0,
            fold: PhantomData,
        })
    }

    fn object(&self, id: EntryId) -> String {
        format!("{}/{id}.json", self.folder)
    }

    pub(super) async fn newest_through(&self, through: EntryId) -> Folded<F> {
        for &id in self.saved.iter().rev().filter(|id| **id <= through.min(self.latest_allowed)) {
            match self.load(id).await {
                Ok(folded) => return folded,
                Err(error) => warn::<F>(&error.at(self.volume.store.url_of(&self.object(id)))),
            }
        }
        Folded::default()
    }

    async fn load(&self, id: EntryId) -> Result<Folded<F>> {
        let bytes = self
            .volume
            .store
            .get(&self.object(id))
            .await?
            .ok_or_else(|| error!(NotFound, "it has been pruned"))?;
        match unseal::<Snapshot<F>>(&bytes)? {
            Snapshot { object, id: found, state } if object == self.object(id) => {
                Ok(Folded { state, id: Some(found) })
            }
            _ => Err(error!(Corrupt, "it belongs elsewhere")),
        }
    }

    /// Counts one more event, and returns whether to save a snapshot after it.
    pub(super) fn is_due_after(&mut self, id: EntryId) -> bool {
        self.events_applied += 1;
        self.events_applied.is_multiple_of(self.every) && id <= self.latest_allowed
    }

    pub(super) fn has_kept_up(&self) -> bool {
        self.events_applied - self.events_saved < self.every
    }

    pub(super) async fn save(&mut self, folded: &Folded<F>) {
        match self.try_save(folded).await {
            Ok(()) => self.events_saved = self.events_applied,
            Err(error) => {
                warn::<F>(&error);
                // The next one would most likely fail too, so this replay saves no more.
                self.latest_allowed = EntryId::MIN;
            }
        }
    }

    async fn try_save(&mut self, Folded { state, id }: &Folded<F>) -> Result<()> {
        let Some(id) = *id else { return Ok(()) };
        let object = self.object(id.entry());
        let bytes = seal(&Snapshot { object: object.clone(), id, state })?;
        if unseal::<Snapshot<F>>(&bytes)?.state != *state {
            return Err(error!(Invalid, "its state does not come back equal from JSON"));
        }
        self.volume.store.put(&object, bytes.into()).await?;
        // An erasure that began during the replay may have deleted the snapshots already, and missed this one.
        if self.volume.refresh().await?.erasures.mark.generation != self.erasure_generation {
            self.volume.store.delete(&object).await?;
            return Err(error!(Conflict, "events have been erased since the replay began"));
        }
        if let Err(index) = self.saved.binary_search(&id.entry()) {
            self.saved.insert(index, id.entry());
        }
        while let Some(index) = least_useful(&self.saved) {
            let pruned = self.saved.remove(index);
            self.volume.store.delete(&self.object(pruned)).await?;
        }
        Ok(())
    }
}

/// If there are too many, returns the one whose neighbours are closest together for its age.
/// Those that are kept then thin out towards the past. The oldest and the newest always stay.
fn least_useful(saved: &[EntryId]) -> Option<usize> {
    if saved.len() <= MAX_SNAPSHOTS {
        return None;
    }
    let newest_ms = saved.last()?.ms();
    let usefulness = |index: usize| {
        let earlier_ms = saved[index - 1].ms();
        let hole_if_removed = saved[index + 1].ms() - earlier_ms + 1;
        let age = newest_ms - earlier_ms + 1;
        hole_if_removed as f64 / age as f64
    };
    (1..saved.len() - 1).min_by(|&left, &right| usefulness(left).total_cmp(&usefulness(right)))
}

fn warn<F: Fold>(error: &Error) {
    tracing::warn!(fold = F::NAME, %error, "going on without a snapshot");
}
