//! The three stages of a scan, for one segment: choosing row groups, fetching them, and decoding them.

use std::sync::Arc;

use bytes::Bytes;

use super::segment::{Footer, MAX_ROW_GROUP_ROWS, RowGroup, Segment};
use super::selection::{Filter, Scan};
use super::volume::Volume;
use crate::model::condition::Comparison;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::Direction;
use crate::model::tasks::blocking;

/// Neighbouring row groups are fetched in one request of up to this size.
const MAX_FETCH_BYTES: u64 = 2 << 20;

/// A segment whose footer has been read, for one scan.
pub(super) struct OpenSegment {
    volume: Arc<Volume>,
    segment: Segment,
    footer: Arc<Footer>,
    scan: Arc<Scan>,
}

/// Neighbouring row groups, in the scan's order.
pub(super) struct RowGroupRun {
    segment: Arc<OpenSegment>,
    indexes: Vec<usize>,
}

pub(super) struct FetchedRowGroup {
    segment: Arc<OpenSegment>,
    index: usize,
    content: Content,
}

enum Content {
    Encoded(Bytes),
    /// An earlier read has left all its events in the cache.
    Decoded(Arc<[Event]>),
}

impl OpenSegment {
    /// Opens a segment, and returns the row groups that the scan needs from it.
    pub(super) async fn plan(
        volume: Arc<Volume>,
        segment: Segment,
        scan: Arc<Scan>,
    ) -> Result<Vec<RowGroupRun>> {
        let footer = volume.footer(&segment).await?;
        let open = Arc::new(Self { volume, segment, footer, scan });
        let mut needed =
            open.scan.select(0..open.footer.row_groups.len(), |&index| open.row_group(index).stretch());
        if let Filter::Key { field, key } = &open.scan.filter {
            open.drop_row_groups_without_key(&mut needed, field, key).await?;
        }
        for condition in open.scan.conditions.iter() {
            needed.retain(|&index| open.footer.may_match(index, condition));
            // A bloom filter knows only one way to write a number or a time, and nothing of what lies within other fields.
            let is_one_text = condition.comparison == Comparison::Equal && condition.compares_text();
            if is_one_text && !condition.name().contains('.') && !needed.is_empty() {
                open.drop_row_groups_without_key(&mut needed, condition.name(), &condition.value).await?;
            }
        }

        let mut runs: Vec<RowGroupRun> = Vec::new();
        let mut run_bytes = 0;
        for index in needed {
            let bytes = open.row_group(index).part.length;
            match runs.last_mut() {
                Some(run) if run.ends_beside(index) && run_bytes + bytes <= MAX_FETCH_BYTES => {
                    run.indexes.push(index);
                    run_bytes += bytes;
                }
                _ => {
                    runs.push(RowGroupRun { segment: Arc::clone(&open), indexes: vec![index] });
                    run_bytes = bytes;
                }
            }
        }
        Ok(runs)
    }

    fn row_group(&self, index: usize) -> &RowGroup {
        &self.footer.row_groups[index]
    }

    async fn drop_row_groups_without_key(
        &self,
        indexes: &mut Vec<usize>,
        field: &str,
        key: &[u8],
    ) -> Result<()> {
        let Some(blooms) = self.volume.bloom_filters(&self.segment, &self.footer, field).await? else {
            return Ok(());
        };
        indexes.retain(|&index| {
            let may_be_in_column = blooms[index].as_ref().is_none_or(|bloom| bloom.check(key));
            may_be_in_column || self.row_group(index).has_keys_outside_column
        });
        Ok(())
    }

    /// A short, plain read is likely to be one of many that page through the same row groups.
    /// So those are decoded whole, and kept.
    fn is_paging(&self) -> bool {
        let is_short = self.scan.limit.is_some_and(|limit| limit <= MAX_ROW_GROUP_ROWS as u64);
        let is_search = matches!(self.scan.filter, Filter::Key { .. }) || !self.scan.conditions.is_empty();
        is_short && self.scan.fields.is_none() && !is_search
    }

    fn cache_key(&self, index: usize) -> String {
        format!("{}#{index}", self.segment.file)
    }

    async fn fetch(&self, indexes: &[usize]) -> Result<Vec<Bytes>> {
        let parts = indexes.iter().map(|&index| self.row_group(index).part).collect();
        self.volume.read_parts(&self.segment, parts).await
    }

    async fn decode(&self, index: usize, bytes: Bytes, scan: Arc<Scan>) -> Result<Vec<Event>> {
        let footer = Arc::clone(&self.footer);
        let decoded = blocking(move || footer.decode(index, bytes, &scan)).await?;
        decoded.map_err(|error| self.volume.damaged(&self.segment, error))
    }

    async fn decode_and_cache(&self, index: usize, bytes: Bytes) -> Result<Arc<[Event]>> {
        let events = self.decode(index, bytes, Arc::new(Scan::everything())).await?;
        let memory = events.first().map_or(0, Event::page_memory) + size_of_val(&events[..]);
        Ok(self.volume.store.decoded_row_groups.insert(&self.cache_key(index), events, memory))
    }

    /// Whoever reads a row group a second time is paging, and will soon want the next one.
    fn decode_next_in_background(self: &Arc<Self>, index: usize) {
        let next = match self.scan.direction {
            Direction::Forward => Some(index + 1).filter(|next| *next < self.footer.row_groups.len()),
            Direction::Reverse => index.checked_sub(1),
        };
        let Some(next) = next else {
            return;
        };
        // An empty item marks the work as begun, so that every further page does not begin it again.
        let cache = &self.volume.store.decoded_row_groups;
        let begun_key = format!("{}, begun", self.cache_key(next));
        if cache.contains(&begun_key) || cache.contains(&self.cache_key(next)) {
            return;
        }
        cache.insert(&begun_key, Vec::new(), 0);

        let open = Arc::clone(self);
        tokio::spawn(async move {
            let decoded =
                async { open.decode_and_cache(next, open.fetch(&[next]).await?.swap_remove(0)).await };
            if let Err(error) = decoded.await {
                tracing::debug!(%error, "reading ahead failed; a read that needs those rows will say why");
            }
        });
    }

    /// Returns as much of a whole row group as the scan can use.
    fn excerpt(&self, events: &[Event]) -> Vec<Event> {
        let range = self.scan.range;
        let rest = &events[events.partition_point(|event| event.entry() <= range.after)..];
        let in_range = &rest[..rest.partition_point(|event| event.entry() <= range.through)];
        if let Filter::Ids(ids) = &self.scan.filter {
            // These few are copied, or they would each keep a whole row group in memory.
            let find = |id| in_range.binary_search_by_key(id, Event::entry).ok();
            return ids.iter().filter_map(find).map(|index| in_range[index].detached()).collect();
        }
        let count = in_range.len().min(self.scan.limit.map_or(usize::MAX, |limit| limit as usize));
        match self.scan.direction {
            Direction::Forward => in_range[..count].to_vec(),
            Direction::Reverse => in_range[in_range.len() - count..].to_vec(),
        }
    }
}

impl RowGroupRun {
    fn ends_beside(&self, index: usize) -> bool {
        self.indexes.last().is_some_and(|last| last.abs_diff(index) == 1)
    }

    pub(super) async fn fetch(self) -> Result<Vec<FetchedRowGroup>> {
        let contents = match self.cached_contents() {
            Some(contents) => contents,
            None => self.segment.fetch(&self.indexes).await?.into_iter().map(Content::Encoded).collect(),
        };
        let fetched = self.indexes.into_iter().zip(contents);
        Ok(fetched
            .map(|(index, content)| FetchedRowGroup { segment: Arc::clone(&self.segment), index, content })
            .collect())
    }

    /// Returns `None` unless the cache has every row group of the run.
    fn cached_contents(&self) -> Option<Vec<Content>> {
        if !self.segment.is_paging() {
            return None;
        }
        let cache = &self.segment.volume.store.decoded_row_groups;
        self.indexes
            .iter()
            .map(|&index| cache.get(&self.segment.cache_key(index)).map(Content::Decoded))
            .collect()
    }
}

impl FetchedRowGroup {
    pub(super) async fn into_events(self) -> Result<Vec<Event>> {
        let Self { segment, index, content } = self;
        let mut events = match content {
            Content::Decoded(all) => {
                segment.decode_next_in_background(index);
                segment.excerpt(&all)
            }
            Content::Encoded(bytes) if segment.is_paging() => {
                segment.excerpt(&segment.decode_and_cache(index, bytes).await?)
            }
            Content::Encoded(bytes) => segment.decode(index, bytes, Arc::clone(&segment.scan)).await?,
        };
        segment.scan.filter.retain_matching(&mut events);
        segment.volume.cache_events(&segment.segment, &segment.scan, &events);
        if segment.scan.direction == Direction::Reverse {
            events.reverse();
        }
        Ok(events)
    }
}
