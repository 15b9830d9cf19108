//! Opens a history that was put behind a later one, when its key was used again.

use futures::TryStreamExt;

use super::commit::Change;
use super::manifest::Manifest;
use super::volume::Volume;
use crate::model::error::{Result, error};

impl Volume {
    /// Returns the volume as it was at the end of a history. The first history is number 1.
    ///
    /// No checkpoint holds an earlier history, so this replays the commit log from its start.
    pub(crate) async fn at_end_of_history(&self, latest: &Manifest, number: u64) -> Result<Self> {
        let mut manifest = Manifest::default();
        let mut records = self.records_through(latest.commit);
        while let Some(record) = records.try_next().await? {
            let ends_a_history = record.changes.iter().any(|change| matches!(change, Change::NextHistory));
            if ends_a_history && manifest.earlier_histories + 1 == number {
                return Ok(self.frozen_at(manifest));
            }
            manifest.apply(&record)?;
        }
        Err(error!(Corrupt, "{} has no end of history {number}", self.url_of("log")))
    }
}
