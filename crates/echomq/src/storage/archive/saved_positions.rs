//! The copies of a stream's positions in its volume.
//!
//! Each copy has the next number, and is created only if that is absent. A saver takes its number before
//! it reads the server. So one that stalls with old positions finds its number taken, and cannot undo a seek.
//!
//! They lie under `snapshots`, where the documented bucket policy lets old ones be deleted.

use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::seal::{seal, unseal};
use super::volume::Volume;
use crate::model::error::{ErrorKind, Result};
use crate::model::history::Epoch;
use crate::model::positions::Positions;
use crate::model::retry::too_busy;

/// The copy before the newest stays, in case the newest is damaged.
const COPIES_KEPT: usize = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedPositions<P> {
    /// The epoch of the key that they were read from.
    pub(crate) epoch: Option<Epoch>,
    pub(crate) positions: P,
}

/// The numbers of the copies that a volume had when it was listed, in order.
#[derive(Clone)]
pub(crate) struct PositionCopies(Vec<u64>);

impl PositionCopies {
    /// Returns 0 if there is no copy.
    pub(crate) fn newest_number(&self) -> u64 {
        self.0.last().copied().unwrap_or(0)
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.newest_number().saturating_add(1)
    }

    /// Returns the copies that there are once the next one has been created.
    pub(crate) fn with_next(&self) -> Self {
        let kept = &self.0[self.0.len().saturating_sub(COPIES_KEPT - 1)..];
        Self([kept, &[self.next_number()]].concat())
    }
}

fn folder_of(manifest: &Manifest) -> String {
    format!("snapshots/{}/positions", manifest.history)
}

fn file_of(manifest: &Manifest, number: u64) -> String {
    format!("{}/{number:012}.json", folder_of(manifest))
}

impl Volume {
    pub(crate) async fn list_positions(&self, manifest: &Manifest) -> Result<PositionCopies> {
        let files = self.store.list(&self.object(&folder_of(manifest))).await?;
        let mut numbers: Vec<u64> =
            files.iter().filter_map(|file| file.strip_suffix(".json")?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(PositionCopies(numbers))
    }

    /// Saves the copy after those that were `listed`, and deletes old ones. Returns false if a rival was first.
    pub(crate) async fn create_positions(
        &self,
        manifest: &Manifest,
        listed: &PositionCopies,
        positions: &Positions,
    ) -> Result<bool> {
        let bytes = seal(&SavedPositions { epoch: manifest.epoch.clone(), positions })?;
        if !self.store.create(&self.object(&file_of(manifest, listed.next_number())), bytes.into()).await? {
            return Ok(false);
        }
        for &old in listed.0.iter().rev().skip(COPIES_KEPT - 1) {
            self.store.delete(&self.object(&file_of(manifest, old))).await?;
        }
        Ok(true)
    }

    /// Deletes every fold's snapshots, and every copy of the positions but those after the `listed` ones.
    pub(crate) async fn delete_saved_state(
        &self,
        manifest: &Manifest,
        listed: &PositionCopies,
    ) -> Result<()> {
        let own_folder = format!("{}/", folder_of(manifest));
        let is_newer_copy = |file: &String| {
            file.starts_with(&own_folder) && *file > file_of(manifest, listed.newest_number())
        };
        let names = self.store.list(&self.object("snapshots")).await?;
        let files = names.iter().map(|name| format!("snapshots/{name}")).filter(|file| !is_newer_copy(file));
        self.store.delete_all(&Vec::from_iter(files.map(|file| self.object(&file)))).await
    }

    /// Returns the newest copy that can be read. It is empty if there is none.
    pub(crate) async fn load_positions(&self, manifest: &Manifest) -> Result<Positions> {
        let saved = self.load_listed_positions(manifest, &self.list_positions(manifest).await?).await?;
        Ok(saved.map(|saved| saved.positions).unwrap_or_default())
    }

    pub(crate) async fn load_listed_positions(
        &self,
        manifest: &Manifest,
        listed: &PositionCopies,
    ) -> Result<Option<SavedPositions<Positions>>> {
        for &number in listed.0.iter().rev() {
            let file = file_of(manifest, number);
            // A copy that has gone since the listing was replaced by newer ones.
            let bytes = self.store.get(&self.object(&file)).await?.ok_or_else(too_busy)?;
            match unseal::<SavedPositions<Positions>>(&bytes) {
                Ok(saved) => return Ok(Some(saved)),
                // Older positions only repeat more work, whereas an error here would keep the stream from coming back.
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    tracing::error!(%error, file = self.url_of(&file), "these positions cannot be restored");
                }
                Err(error) => return Err(error.at(self.url_of(&file))),
            }
        }
        Ok(None)
    }
}
