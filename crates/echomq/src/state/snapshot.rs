//! Snapshots of a fold, in the store. They are only a cache: whatever goes wrong with one is logged,
//! and the log is replayed instead.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fold, Folded};
use crate::archive::{Store, seal, unseal};
use crate::error::{Result, error};
use crate::id::{EntryId, EventId};
use crate::reconcile::{Tiers, View};

const KEPT: usize = 16;

#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    /// Its own place in the store, so that a file copied to another is not believed.
    object: String,
    id: EventId,
    state: S,
}

pub(super) struct Snapshots<F> {
    store: Arc<Store>,
    folder: String,
    /// The ids of those in the store, in order.
    saved: Vec<EntryId>,
    /// None may be later. A failover can take back unarchived events, and a replay stops at a gap.
    limit: EntryId,
    every: u64,
    since: u64,
    fold: PhantomData<fn() -> F>,
}

impl<F: Fold> Snapshots<F> {
    pub(super) async fn open(tiers: &Tiers, view: &View, every: u64, allow_gaps: bool) -> Option<Self> {
        let (volume, manifest) = (tiers.volume.as_ref()?, &view.manifest);
        // A replay that allows gaps would leave out expired events, which a snapshot includes.
        if manifest.last.is_none() || allow_gaps && manifest.floor > EntryId::MIN {
            return None;
        }
        let name = &sha1_smol::Sha1::from(F::NAME).digest().to_string()[..20];
        let folder = volume.object(&format!("snapshots/{}/{name}-v{}", manifest.epoch.as_ref()?, F::VERSION));
        let files = volume.store.list(&folder).await.inspect_err(|error| warn::<F>(error)).ok()?;
        let mut saved: Vec<EntryId> =
            files.iter().filter_map(|file| file.strip_suffix(".json")?.parse().ok()).collect();
        saved.sort();
        let limit = manifest.gaps.iter().map(|gap| gap.after).fold(manifest.last_entry(), EntryId::min);
        Some(Self {
            store: Arc::clone(&volume.store),
            folder,
            saved,
            limit,
            every,
            since: 0,
            fold: PhantomData,
        })
    }

    fn object(&self, id: EntryId) -> String {
        format!("{}/{id}.json", self.folder)
    }

    pub(super) async fn newest_through(&self, through: EntryId) -> Folded<F> {
        for &id in self.saved.iter().rev().filter(|id| **id <= through.min(self.limit)) {
            match self.load(id).await {
                Ok(folded) => return folded,
                Err(error) => warn::<F>(&error.at(self.store.url_of(&self.object(id)))),
            }
        }
        Folded::default()
    }

    async fn load(&self, id: EntryId) -> Result<Folded<F>> {
        let bytes =
            self.store.get(&self.object(id)).await?.ok_or_else(|| error!(NotFound, "it has been pruned"))?;
        match unseal::<Snapshot<F>>(&bytes)? {
            Snapshot { object, id: found, state } if object == self.object(id) => {
                Ok(Folded { state, id: Some(found) })
            }
            _ => Err(error!(Corrupt, "it belongs elsewhere")),
        }
    }

    /// Counts one more event.
    pub(super) fn is_due(&mut self, id: EntryId) -> bool {
        self.since += 1;
        self.since.is_multiple_of(self.every) && id <= self.limit
    }

    pub(super) async fn save(&mut self, folded: &Folded<F>) {
        if let Err(error) = self.try_save(folded).await {
            warn::<F>(&error);
            self.limit = EntryId::MIN;
        }
    }

    async fn try_save(&mut self, Folded { state, id }: &Folded<F>) -> Result<()> {
        let Some(id) = *id else { return Ok(()) };
        let object = self.object(id.entry());
        let bytes = seal(&Snapshot { object: object.clone(), id, state })?;
        if unseal::<Snapshot<F>>(&bytes)?.state != *state {
            return Err(error!(Invalid, "its state does not come back equal from JSON"));
        }
        self.store.put(&object, bytes.into()).await?;
        if let Err(place) = self.saved.binary_search(&id.entry()) {
            self.saved.insert(place, id.entry());
        }
        while let Some(place) = least_useful(&self.saved) {
            let pruned = self.saved.remove(place);
            self.store.delete(&self.object(pruned)).await?;
        }
        Ok(())
    }
}

/// The one whose neighbours are closest for its age, so that those kept thin out towards the past.
fn least_useful(saved: &[EntryId]) -> Option<usize> {
    let newest = saved.last().filter(|_| saved.len() > KEPT)?.ms();
    let worth = |place: usize| {
        (saved[place + 1].ms() - saved[place - 1].ms() + 1) as f64
            / (newest - saved[place - 1].ms() + 1) as f64
    };
    (1..saved.len() - 1).min_by(|&a, &b| worth(a).total_cmp(&worth(b)))
}

fn warn<F: Fold>(error: &crate::Error) {
    tracing::warn!(fold = F::NAME, %error, "going on without a snapshot");
}
