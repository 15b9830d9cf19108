//! Opens the histories that were put behind a later one, when their key was used again.

use futures::TryStreamExt;

use super::commit::Change;
use super::manifest::Manifest;
use super::volume::Volume;
use crate::model::error::{Result, error};

impl Volume {
    /// Returns the volume as it was at the end of a history. The first history is number 1.
    pub(crate) async fn at_end_of_history(&self, latest: &Manifest, number: u64) -> Result<Self> {
        let mut histories = (1..).zip(self.earlier_histories(latest).await?);
        match histories.find(|(place, _)| *place == number) {
            Some((_, manifest)) => Ok(self.frozen_at(manifest)),
            None => Err(error!(Corrupt, "{} has no end of history {number}", self.url_of("log"))),
        }
    }

    /// No checkpoint holds an earlier history, so this replays the commit log from its start.
    pub(super) async fn earlier_histories(&self, latest: &Manifest) -> Result<Vec<Manifest>> {
        let mut ended: Vec<Manifest> = Vec::new();
        let mut manifest = Manifest::default();
        let mut records = self.records_through(latest.commit);
        while let Some(record) = records.try_next().await? {
            for change in &record.changes {
                match change {
                    Change::NextHistory => ended.push(manifest.clone()),
                    Change::RewriteEarlier { replaces, segment } => {
                        for history in ended.iter_mut().filter(|history| history.lists(replaces)) {
                            history.replace_segment(replaces, segment.clone())?;
                        }
                    }
                    _ => {}
                }
            }
            manifest.apply(&record)?;
        }
        Ok(ended)
    }
}
