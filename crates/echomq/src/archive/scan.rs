//! Reads ranges of a volume: only the row groups that matter, fetched ahead and checked before use.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use super::segment::{Block, Footer, Part, Wanted};
use super::{Manifest, Segment, Volume};
use crate::blocking;
use crate::error::{Error, Result, error, task_failed};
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

/// An open segment.
struct Source {
    volume: Arc<Volume>,
    segment: Segment,
    footer: Arc<Footer>,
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

    /// Checks every byte and row of a segment in the store itself, past every cache.
    pub(crate) async fn verify(&self, segment: &Segment) -> Result<()> {
        let Some(file) = self.store.get(&self.object(&segment.file)).await? else {
            return Err(self.missing(segment).await?);
        };
        let described = segment.clone();
        let check = move || {
            let cut = |part: Part| {
                let bytes =
                    file.get(part.offset as usize..part.end() as usize).filter(|bytes| part.holds(bytes));
                bytes
                    .map(|bytes| file.slice_ref(bytes))
                    .ok_or_else(|| error!(Corrupt, "a checksum does not match"))
            };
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

    async fn footer(&self, segment: &Segment) -> Result<Arc<Footer>> {
        if let Some(footer) = self.store.footers.get(&segment.file) {
            return Ok(footer);
        }
        let tail = self.parts(segment, vec![segment.footer]).await?.swap_remove(0);
        let footer = Footer::parse(&tail).map_err(|error| self.damaged(segment, error))?;
        let memory = footer.memory();
        Ok(self.store.footers.put(&segment.file, footer, memory))
    }

    /// Checked parts that lie side by side, from the cache or in one request.
    async fn parts(&self, segment: &Segment, parts: Vec<Part>) -> Result<Vec<Bytes>> {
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
        let cut = |part: &Part| {
            let found = bytes
                .get((part.offset - start) as usize..(part.end() - start) as usize)
                .filter(|found| part.holds(found));
            found
                .map(|found| bytes.slice_ref(found))
                .ok_or_else(|| self.damaged(segment, error!(Corrupt, "a checksum does not match")))
        };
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

    fn damaged(&self, segment: &Segment, cause: Error) -> Error {
        cause.at(format_args!("{} is damaged", self.describe(segment)))
    }
}

impl Scan {
    /// A short read is likely to be one of many through the same row groups.
    fn pages(&self) -> bool {
        self.limit.is_some_and(|limit| limit <= 8192)
            && self.fields.is_none()
            && matches!(self.filter, Filter::All)
    }
}

enum Held {
    Bytes(Bytes),
    Events(Arc<[Event]>),
}

impl Source {
    fn block(&self, at: usize) -> &Block {
        &self.footer.blocks[at]
    }

    fn memo_key(&self, at: usize) -> String {
        format!("{}#{at}", self.segment.file)
    }

    /// Drops the row groups whose bloom filters show that they lack a key.
    async fn rule_out(&self, blocks: &mut Vec<usize>, field: &str, key: &[u8]) -> Result<()> {
        let Some((_, part)) = self.segment.blooms.as_ref().filter(|(name, _)| name == field) else {
            return Ok(());
        };
        let memo = &self.volume.store.blooms;
        let blooms = match memo.get(&self.segment.file) {
            Some(blooms) => blooms,
            None => {
                let bytes = self.volume.parts(&self.segment, vec![*part]).await?.swap_remove(0);
                let blooms = self
                    .footer
                    .blooms(*part, bytes)
                    .map_err(|error| self.volume.damaged(&self.segment, error))?;
                memo.put(&self.segment.file, blooms, part.length as usize)
            }
        };
        blocks.retain(|&at| {
            self.block(at).loose_keys || blooms[at].as_ref().is_none_or(|bloom| bloom.check(key))
        });
        Ok(())
    }

    async fn fetch(self: Arc<Self>, run: Vec<usize>, paging: bool) -> Result<Vec<(Arc<Self>, usize, Held)>> {
        let decoded = |&at: &usize| {
            self.volume.store.blocks.get(&self.memo_key(at)).filter(|_| paging).map(Held::Events)
        };
        let held = match run.iter().map(decoded).collect::<Option<Vec<_>>>() {
            Some(held) => held,
            None => {
                let parts = run.iter().map(|&at| self.block(at).part).collect();
                self.volume.parts(&self.segment, parts).await?.into_iter().map(Held::Bytes).collect()
            }
        };
        Ok(run.into_iter().zip(held).map(|(at, held)| (Arc::clone(&self), at, held)).collect())
    }

    async fn events(self: Arc<Self>, at: usize, held: Held, scan: Scan) -> Result<Vec<Event>> {
        let mut events = match held {
            Held::Events(all) => excerpt(&all, &scan),
            Held::Bytes(bytes) if scan.pages() => {
                let all = self.decode(at, bytes, Wanted::EVERYTHING).await?;
                let memory = all.iter().map(|event| event.size() + 128).sum();
                excerpt(&self.volume.store.blocks.put(&self.memo_key(at), all, memory), &scan)
            }
            Held::Bytes(bytes) => {
                let wanted = Wanted {
                    after: scan.after,
                    through: scan.through,
                    filter: scan.filter.clone(),
                    fields: scan.fields,
                };
                self.decode(at, bytes, wanted).await?
            }
        };
        scan.filter.sift(&mut events);
        if scan.reverse {
            events.reverse();
        }
        Ok(events)
    }

    async fn decode(&self, at: usize, bytes: Bytes, wanted: Wanted) -> Result<Vec<Event>> {
        let footer = Arc::clone(&self.footer);
        blocking(move || footer.decode(at, bytes, &wanted))
            .await?
            .map_err(|error| self.volume.damaged(&self.segment, error))
    }
}

/// As much of a decoded row group as a scan can use.
fn excerpt(all: &[Event], scan: &Scan) -> Vec<Event> {
    let rest = &all[all.partition_point(|event| event.entry() <= scan.after)..];
    let within = &rest[..rest.partition_point(|event| event.entry() <= scan.through)];
    let count = within.len().min(scan.limit.map_or(usize::MAX, |limit| limit as usize));
    if scan.reverse { within[within.len() - count..].to_vec() } else { within[..count].to_vec() }
}
