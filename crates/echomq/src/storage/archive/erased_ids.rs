//! Writes and reads the lists of erased ids.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::erasures::ErasedList;
use super::manifest::Manifest;
use super::seal::{seal, unseal};
use super::volume::Volume;
use crate::model::error::{Result, error};
use crate::model::id::{EntryId, IdRange};
use crate::model::token::Token;

impl Volume {
    /// The ids must be in order. They count as erased only once a commit names the list.
    pub(crate) async fn upload_erased_ids(&self, ids: &[EntryId]) -> Result<ErasedList> {
        let file = format!("erased/{}.json", Token::random()?);
        self.store.put(&self.object(&file), seal(&ids)?.into()).await?;
        let range = ids.first().zip(ids.last()).map(|(first, last)| IdRange::new(first.before(), *last));
        Ok(ErasedList { file, range: range.unwrap_or_default(), count: ids.len() as u64 })
    }

    pub(crate) async fn erased_ids(&self, list: &ErasedList) -> Result<Arc<[EntryId]>> {
        if let Some(ids) = self.store.erased_ids.get(&list.file) {
            return Ok(ids);
        }
        let url = self.url_of(&list.file);
        let Some(bytes) = self.store.get(&self.object(&list.file)).await? else {
            return Err(error!(
                HistoryMissing,
                "the list of erased ids {url} is missing; put it back from a copy"
            ));
        };
        let ids: Vec<EntryId> = unseal(&bytes).map_err(|error| error.at(url))?;
        let memory = size_of_val(&ids[..]);
        Ok(self.store.erased_ids.insert(&list.file, ids, memory))
    }

    /// Returns those of these ids that have been erased. Only the lists whose range holds one of them are read.
    pub(crate) async fn erased_among(
        &self,
        manifest: &Manifest,
        ids: Vec<EntryId>,
    ) -> Result<BTreeSet<EntryId>> {
        let mut erased = self.listed_among(&manifest.erasures.finished, ids.clone()).await?;
        erased.extend(self.listed_among(&manifest.erasures.unfinished, ids).await?);
        Ok(erased)
    }

    pub(super) async fn listed_among(
        &self,
        lists: &[ErasedList],
        ids: Vec<EntryId>,
    ) -> Result<BTreeSet<EntryId>> {
        let mut found = BTreeSet::new();
        for list in lists {
            if ids.iter().any(|id| list.range.contains(*id)) {
                let listed = self.erased_ids(list).await?;
                found.extend(ids.iter().filter(|id| listed.binary_search(id).is_ok()));
            }
        }
        Ok(found)
    }
}
