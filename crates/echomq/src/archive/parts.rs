//! A segment's bytes, checked against their checksums before anything uses them.

use std::sync::Arc;

use bytes::Bytes;

use super::segment::{Footer, Part, Wanted};
use super::{Manifest, Segment, Volume};
use crate::blocking;
use crate::error::{Error, Result, error};

impl Volume {
    /// Checks every byte and row of a segment in the store itself, past every cache.
    pub(crate) async fn verify(&self, segment: &Segment) -> Result<()> {
        let Some(file) = self.store.get(&self.object(&segment.file)).await? else {
            return Err(self.missing(segment).await?);
        };
        let described = segment.clone();
        let check = move || {
            let cut = |part: Part| part.cut(&file, 0);
            let (footer, mut last, mut count) = (Footer::parse(&cut(described.footer)?)?, None, 0);
            described.blooms.iter().try_for_each(|(_, part)| cut(*part).map(drop))?;
            for (index, block) in footer.blocks.iter().enumerate() {
                for event in footer.decode(index, cut(block.part)?, &Wanted::EVERYTHING)? {
                    if last.map_or(event.id() != described.first, |last| event.id() <= last) {
                        return Err(error!(Corrupt, "{} is out of place", event.id()));
                    }
                    (last, count) = (Some(event.id()), count + 1);
                }
            }
            let as_committed =
                (last, count, file.len() as u64) == (Some(described.last), described.count, described.bytes);
            if as_committed { Ok(()) } else { Err(error!(Corrupt, "it is not as its commit describes it")) }
        };
        blocking(check).await?.map_err(|error| self.damaged(segment, error))
    }

    pub(super) async fn footer(&self, segment: &Segment) -> Result<Arc<Footer>> {
        if let Some(footer) = self.store.footers.get(&segment.file) {
            return Ok(footer);
        }
        let tail = self.parts(segment, vec![segment.footer]).await?.swap_remove(0);
        let footer = Footer::parse(&tail).map_err(|error| self.damaged(segment, error))?;
        let memory = footer.memory();
        Ok(self.store.footers.put(&segment.file, footer, memory))
    }

    /// Checked parts that lie side by side, from the cache or in one request.
    pub(super) async fn parts(&self, segment: &Segment, parts: Vec<Part>) -> Result<Vec<Bytes>> {
        if self.store.cache.is_some() {
            let (store, file, parts) = (Arc::clone(&self.store), segment.file.clone(), parts.clone());
            let cached = move || parts.iter().map(|part| store.cache.as_ref()?.get(&file, *part)).collect();
            if let Some(cached) = blocking(cached).await? {
                return Ok(cached);
            }
        }
        let start = parts.iter().map(|part| part.offset).min().unwrap_or_default();
        let end = parts.iter().map(|part| part.end()).max().unwrap_or_default();
        let object = self.object(&segment.file);
        let bytes = match self.store.get_range(&object, start..end).await {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Err(self.missing(segment).await?),
            // To the store, a file that was cut short is just a bad request.
            Err(_)
                if self.store.size(&object).await.is_ok_and(|size| size.is_some_and(|size| size < end)) =>
            {
                Bytes::new()
            }
            Err(error) => return Err(error),
        };
        let cut = |part: &Part| part.cut(&bytes, start).map_err(|error| self.damaged(segment, error));
        let found: Vec<_> = parts.iter().map(cut).collect::<Result<_>>()?;
        self.cache_parts(segment, parts.into_iter().zip(found.clone()).collect()).await?;
        Ok(found)
    }

    pub(super) async fn cache_parts(&self, segment: &Segment, parts: Vec<(Part, Bytes)>) -> Result<()> {
        if self.store.cache.is_none() {
            return Ok(());
        }
        let (store, file) = (Arc::clone(&self.store), segment.file.clone());
        blocking(move || {
            store
                .cache
                .iter()
                .for_each(|cache| parts.iter().for_each(|(part, bytes)| cache.put(&file, *part, bytes)))
        })
        .await
    }

    fn describe(&self, segment: &Segment) -> String {
        format!("the segment {} (events {} to {})", self.url_of(&segment.file), segment.first, segment.last)
    }

    /// A file that is gone is a loss only if the latest commit still counts on it.
    async fn missing(&self, segment: &Segment) -> Result<Error> {
        let name = self.describe(segment);
        Ok(if self.refresh().await?.segments.contains(segment) {
            error!(HistoryMissing, "{name} is missing; put it back from a copy, or read around its range")
        } else {
            error!(Unavailable, "{name} was merged or expired while it was being read; try again")
        })
    }

    /// Whether work that was planned with `manifest`, and failed so, is worth planning again.
    pub(crate) fn has_outdated(&self, manifest: &Manifest, error: &Error) -> bool {
        error.is_transient() && self.known().is_some_and(|latest| latest.number > manifest.number)
    }

    pub(super) fn damaged(&self, segment: &Segment, cause: Error) -> Error {
        cause.at(format_args!("{} is damaged", self.describe(segment)))
    }
}
