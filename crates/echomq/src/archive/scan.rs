//! Plans reads of a volume: only the row groups that matter, fetched and decoded ahead of the reader.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use super::segment::BLOCK_ROWS;
use super::source::Source;
use super::{Manifest, Segment, Volume};
use crate::error::{Result, task_failed};
use crate::event::Event;
use crate::id::EntryId;

/// Neighbouring row groups are fetched in one request of up to this size.
const FETCH_BYTES: u64 = 2 << 20;
const FOOTERS_AHEAD: usize = 4;
const FETCHES_AHEAD: usize = 6;
const DECODES_AHEAD: usize = 2;

/// Which events of a range are wanted.
#[derive(Clone, Debug, Default)]
pub(crate) enum Filter {
    #[default]
    All,
    /// These, in order.
    Ids(Arc<[EntryId]>),
    Key {
        field: Arc<str>,
        key: Bytes,
    },
}

impl Filter {
    /// Whether any wanted id lies in `first..=last`.
    fn may_hit(&self, first: EntryId, last: EntryId) -> bool {
        match self {
            Self::Ids(ids) => ids.get(ids.partition_point(|id| *id < first)).is_some_and(|id| *id <= last),
            _ => true,
        }
    }

    /// Drops the events that have another key.
    pub(crate) fn sift(&self, events: &mut Vec<Event>) {
        if let Self::Key { field, key } = self {
            events.retain(|event| event.get(&**field) == Some(key));
        }
    }
}

/// A read of `(after, through]`.
#[derive(Clone)]
pub(crate) struct Scan {
    pub(crate) after: EntryId,
    pub(crate) through: EntryId,
    pub(crate) reverse: bool,
    pub(crate) filter: Filter,
    /// If given, other fields may be left out.
    pub(crate) fields: Option<Arc<[String]>>,
    /// If given, the scan may stop once it has this many events.
    pub(crate) limit: Option<u64>,
}

impl Scan {
    pub(crate) fn of(after: EntryId, through: EntryId) -> Self {
        Self { after, through, reverse: false, filter: Filter::All, fields: None, limit: None }
    }

    /// A short read is likely to be one of many through the same row groups.
    pub(super) fn pages(&self) -> bool {
        self.limit.is_some_and(|limit| limit <= BLOCK_ROWS as u64)
            && self.fields.is_none()
            && matches!(self.filter, Filter::All)
    }

    fn touches(&self, first: EntryId, last: EntryId) -> bool {
        self.after < last && first <= self.through && self.filter.may_hit(first, last)
    }

    fn covers(&self, first: EntryId, last: EntryId) -> bool {
        self.after < first && last <= self.through
    }

    /// Puts items in reading order, and drops those beyond the limit.
    fn arrange<T>(&self, mut items: Vec<T>, rows: impl Fn(&T) -> (EntryId, EntryId, u64)) -> Vec<T> {
        if self.reverse {
            items.reverse();
        }
        if let (Some(mut left), Filter::All) = (self.limit, &self.filter) {
            items.retain(|item| {
                let ((first, last, count), keep) = (rows(item), left > 0);
                left = left.saturating_sub(if self.covers(first, last) { count } else { 1 });
                keep
            });
        }
        items
    }
}

/// Runs up to `count` of a stream's jobs as tasks, so that they go on while the reader is away.
fn ahead<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    jobs: impl Stream<Item = Result<F>> + Send + 'static,
    count: usize,
) -> BoxStream<'static, Result<T>> {
    let start = |job: Result<F>| {
        let task = job.map(|job| AbortOnDropHandle::new(tokio::spawn(job)));
        async { task?.await.map_err(task_failed)? }
    };
    jobs.map(start).buffered(count).boxed()
}

fn flatten<T: Send + 'static>(lists: BoxStream<'static, Result<Vec<T>>>) -> BoxStream<'static, Result<T>> {
    lists.map_ok(|list| stream::iter(list).map(Ok)).try_flatten().boxed()
}

impl Volume {
    /// The events of a range, a row group at a time. A row group may yield none.
    pub(crate) fn scan(
        self: &Arc<Self>,
        manifest: &Manifest,
        scan: Scan,
    ) -> BoxStream<'static, Result<Vec<Event>>> {
        let segments = manifest.overlapping(scan.after, scan.through).iter();
        let segments =
            segments.filter(|segment| scan.touches(segment.first.entry(), segment.last.entry())).collect();
        let segments =
            scan.arrange(segments, |segment| (segment.first.entry(), segment.last.entry(), segment.count));
        let segments: Vec<Segment> = segments.into_iter().cloned().collect();

        let (volume, planned, fetched) = (Arc::clone(self), scan.clone(), scan.clone());
        let plans =
            stream::iter(segments).map(move |segment| Ok(Arc::clone(&volume).plan(segment, planned.clone())));
        let fetches = flatten(ahead(plans, FOOTERS_AHEAD))
            .map_ok(move |(source, run)| source.fetch(run, fetched.pages()));
        let decodes = flatten(ahead(fetches, FETCHES_AHEAD))
            .map_ok(move |(source, block, held)| source.events(block, held, scan.clone()));
        ahead(decodes, DECODES_AHEAD)
    }

    /// How many archived events lie in `(after, through]`. Only the row groups at its ends are read.
    pub(crate) async fn count(
        self: &Arc<Self>,
        manifest: &Manifest,
        after: EntryId,
        through: EntryId,
    ) -> Result<u64> {
        let through = through.min(manifest.last_entry());
        match self.count_in(manifest, after, through).await {
            Err(error) if self.has_outdated(manifest, &error) => {
                self.count_in(&*self.refresh().await?, after, through).await
            }
            counted => counted,
        }
    }

    async fn count_in(
        self: &Arc<Self>,
        manifest: &Manifest,
        after: EntryId,
        through: EntryId,
    ) -> Result<u64> {
        let (scan, mut count) = (Scan { fields: Some(Arc::new([])), ..Scan::of(after, through) }, 0);
        for segment in manifest.overlapping(after, through) {
            if scan.covers(segment.first.entry(), segment.last.entry()) {
                count += segment.count;
                continue;
            }
            for block in self
                .footer(segment)
                .await?
                .blocks
                .iter()
                .filter(|block| scan.touches(block.first, block.last))
            {
                count += if scan.covers(block.first, block.last) {
                    block.rows
                } else {
                    let edge = Scan {
                        after: after.max(block.first.before()),
                        through: through.min(block.last),
                        ..scan.clone()
                    };
                    self.scan(manifest, edge)
                        .try_fold(0, async |sum, events| Ok(sum + events.len() as u64))
                        .await?
                };
            }
        }
        Ok(count)
    }

    /// The names of a segment's field columns.
    pub(crate) async fn columns(&self, segment: &Segment) -> Result<Vec<String>> {
        Ok(self.footer(segment).await?.field_columns().map(str::to_owned).collect())
    }

    /// The runs of neighbouring row groups that a scan needs from one segment.
    async fn plan(self: Arc<Self>, segment: Segment, scan: Scan) -> Result<Vec<(Arc<Source>, Vec<usize>)>> {
        let source = Arc::new(Source { footer: self.footer(&segment).await?, volume: self, segment });
        let blocks = &source.footer.blocks;
        let mut needed: Vec<_> =
            (0..blocks.len()).filter(|&at| scan.touches(blocks[at].first, blocks[at].last)).collect();
        if let Filter::Key { field, key } = &scan.filter {
            source.rule_out(&mut needed, field, key).await?;
        }
        let mut runs: Vec<(Arc<Source>, Vec<usize>)> = Vec::new();
        let mut bytes = 0;
        for at in scan.arrange(needed, |&at| (blocks[at].first, blocks[at].last, blocks[at].rows)) {
            bytes += blocks[at].part.length;
            match runs.last_mut() {
                Some((_, run))
                    if bytes <= FETCH_BYTES && run.last().is_some_and(|last| last.abs_diff(at) == 1) =>
                {
                    run.push(at)
                }
                _ => {
                    runs.push((Arc::clone(&source), vec![at]));
                    bytes = blocks[at].part.length;
                }
            }
        }
        Ok(runs)
    }
}
