//! Reads parts of a segment, from the caches or the store, and checks each before anything uses it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::bloom_filter::Sbbf;

use super::manifest::Manifest;
use super::segment::{Column, Footer, Part, Segment};
use super::volume::Volume;
use crate::model::error::{Error, Result, error};

impl Volume {
    pub(super) async fn footer(&self, segment: &Segment) -> Result<Arc<Footer>> {
        if let Some(footer) = self.store.footers.get(&segment.file) {
            return Ok(footer);
        }
        let bytes = self.read_parts(segment, vec![segment.footer]).await?.swap_remove(0);
        let footer = Footer::parse(&bytes).map_err(|error| self.damaged(segment, error))?;
        let memory = footer.memory();
        Ok(self.store.footers.insert(&segment.file, footer, memory))
    }

    /// Returns the columns of a segment's fields, and the fields that lack one only because of their names.
    pub(crate) async fn columns_of(&self, segment: &Segment) -> Result<(Vec<Column>, Vec<String>)> {
        let footer = self.footer(segment).await?;
        Ok((footer.columns.clone(), footer.clashes.clone()))
    }

    /// Returns each row group's bloom filter, if the segment has filters for this field.
    pub(super) async fn bloom_filters(
        &self,
        segment: &Segment,
        footer: &Footer,
        field: &str,
    ) -> Result<Option<Arc<[Option<Sbbf>]>>> {
        let part = match &segment.blooms {
            Some((key_field, part)) if key_field == field => *part,
            _ => return Ok(None),
        };
        if let Some(filters) = self.store.bloom_filters.get(&segment.file) {
            return Ok(Some(filters));
        }
        let bytes = self.read_parts(segment, vec![part]).await?.swap_remove(0);
        let filters =
            footer.parse_bloom_filters(part, bytes).map_err(|error| self.damaged(segment, error))?;
        Ok(Some(self.store.bloom_filters.insert(&segment.file, filters, part.length as usize)))
    }

    /// The parts must lie side by side, since they are fetched in one request.
    pub(super) async fn read_parts(&self, segment: &Segment, parts: Vec<Part>) -> Result<Vec<Bytes>> {
        if let Some(cache) = &self.store.disk_cache
            && let Some(cached) = cache.get_all(&self.folder, segment, parts.clone()).await?
        {
            return Ok(cached);
        }

        let start = parts.iter().map(|part| part.offset).min().unwrap_or_default();
        let end = parts.iter().map(|part| part.end()).max().unwrap_or_default();
        let bytes = self.read_range(segment, start..end).await?;
        let checked = parts.iter().map(|part| part.cut_from(&bytes, start)).collect::<Result<Vec<_>>>();
        let checked = checked.map_err(|error| self.damaged(segment, error))?;

        if let Some(cache) = &self.store.disk_cache {
            cache.put_all(&self.folder, segment, parts.into_iter().zip(checked.clone()).collect()).await?;
            // An erasure may have replaced this segment, and cleared the caches, while the parts were on their way.
            let is_replaced = |latest: &Arc<Manifest>| !latest.segments_in(segment.range()).contains(segment);
            if let Some(latest) =
                self.cached_manifest().filter(|latest| latest.erasures.has_any() && is_replaced(latest))
            {
                self.store.forget_cached(&self.folder, &latest.segments).await?;
            }
        }
        Ok(checked)
    }

    async fn read_range(&self, segment: &Segment, range: Range<u64>) -> Result<Bytes> {
        let object = self.object(&segment.file);
        let error = match self.store.get_range(&object, range.clone()).await {
            Ok(Some(bytes)) => return Ok(bytes),
            Ok(None) => return Err(self.missing(segment).await?),
            Err(error) => error,
        };
        // To the store, a file that was cut short is just a bad request. With no bytes, it fails its checksum.
        match self.store.size(&object).await {
            Ok(Some(size)) if size < range.end => Ok(Bytes::new()),
            _ => Err(error),
        }
    }

    /// Returns the error for a segment whose file is gone. That is a loss only if the latest commit counts on it.
    pub(super) async fn missing(&self, segment: &Segment) -> Result<Error> {
        let name = self.describe(segment);
        Ok(if self.refresh().await?.lists(&segment.file) {
            error!(HistoryMissing, "{name} is missing; put it back from a copy, or read around its range")
        } else {
            error!(Unavailable, "{name} was rewritten or expired while it was being read; try again")
        })
    }

    /// Returns whether work that was planned with `manifest`, and failed with `error`, is worth planning again.
    pub(crate) fn is_plan_outdated(&self, manifest: &Manifest, error: &Error) -> bool {
        error.is_transient() && self.cached_manifest().is_some_and(|latest| latest.commit > manifest.commit)
    }

    pub(super) fn damaged(&self, segment: &Segment, error: Error) -> Error {
        error.at(format_args!("{} is damaged", self.describe(segment)))
    }

    fn describe(&self, segment: &Segment) -> String {
        format!("the segment {} (events {} to {})", self.url_of(&segment.file), segment.first, segment.last)
    }
}
