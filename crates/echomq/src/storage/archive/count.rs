//! Counts and looks up archived events by the indexes. Only the row groups at the two ends of a range are read.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;

use super::manifest::Manifest;
use super::selection::{Filter, Scan};
use super::volume::Volume;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, IdRange};

impl Volume {
    /// Returns the archived event with the greatest id that is not after `id`.
    pub(crate) async fn last_through(
        self: &Arc<Self>,
        manifest: &Manifest,
        id: EntryId,
    ) -> Result<Option<Event>> {
        let range = IdRange::new(EntryId::MIN, id.min(manifest.last_archived_id()));
        match self.last_in(manifest, Scan::of(range)).await {
            Err(error) if self.is_plan_outdated(manifest, &error) => {
                self.last_in(&*self.refresh().await?, Scan::of(range)).await
            }
            found => found,
        }
    }

    async fn last_in(self: &Arc<Self>, manifest: &Manifest, scan: Scan) -> Result<Option<Event>> {
        let newest_first = Scan { direction: Direction::Reverse, limit: Some(1), ..scan };
        let mut row_groups = self.scan(manifest, newest_first);
        while let Some(events) = row_groups.try_next().await? {
            if let Some(event) = events.first() {
                return Ok(Some(event.detached()));
            }
        }
        Ok(None)
    }

    /// Returns the id of a key's last archived event.
    pub(crate) async fn last_id_of_key(
        self: &Arc<Self>,
        manifest: &Manifest,
        key_field: &str,
        key: &[u8],
    ) -> Result<Option<EntryId>> {
        let of_key = Scan {
            filter: Filter::Key { field: key_field.into(), key: Bytes::copy_from_slice(key) },
            fields: Some([key_field.to_owned()].into()),
            ..Scan::everything()
        };
        Ok(self.last_in(manifest, of_key).await?.as_ref().map(Event::entry))
    }

    pub(crate) async fn count(self: &Arc<Self>, manifest: &Manifest, range: IdRange) -> Result<u64> {
        // A later manifest may have to do the counting, and it must not add what has been archived since.
        let range = IdRange::new(range.after, range.through.min(manifest.last_archived_id()));
        match self.count_with(manifest, range).await {
            Err(error) if self.is_plan_outdated(manifest, &error) => {
                self.count_with(&*self.refresh().await?, range).await
            }
            counted => counted,
        }
    }

    async fn count_with(self: &Arc<Self>, manifest: &Manifest, range: IdRange) -> Result<u64> {
        let scan = Scan::of(range);
        let mut count = 0;
        for segment in manifest.segments_in(range) {
            if manifest.erasures.unfinished_in(segment.range()).next().is_some() {
                count += self.count_by_reading(manifest, segment.range().within(range)).await?;
                continue;
            }
            if scan.covers(segment.stretch()) {
                count += segment.count;
                continue;
            }
            for row_group in &self.footer(segment).await?.row_groups {
                if scan.covers(row_group.stretch()) {
                    count += row_group.rows;
                } else if scan.may_want(row_group.stretch()) {
                    let overlap = IdRange::new(
                        range.after.max(row_group.first.before()),
                        range.through.min(row_group.last),
                    );
                    count += self.count_by_reading(manifest, overlap).await?;
                }
            }
        }
        Ok(count)
    }

    async fn count_by_reading(self: &Arc<Self>, manifest: &Manifest, range: IdRange) -> Result<u64> {
        let ids_only = Scan { fields: Some(Arc::new([])), ..Scan::of(range) };
        self.scan(manifest, ids_only).try_fold(0, async |count, events| Ok(count + events.len() as u64)).await
    }
}
