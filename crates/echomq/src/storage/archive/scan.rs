//! Reads a range of a volume. It touches only the row groups that matter, and works ahead of its reader.
//!
//! The work passes through three stages, each of which runs several tasks at once: open a segment and
//! choose its row groups, fetch those, and decode them.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use super::manifest::Manifest;
use super::open_segment::{OpenSegment, RowGroupRun};
use super::segment::Segment;
use super::selection::Scan;
use super::volume::Volume;
use crate::model::error::{Result, task_failed};
use crate::model::event::Event;

const SEGMENTS_OPENED_AHEAD: usize = 4;
const FETCHES_AHEAD: usize = 6;
const DECODES_AHEAD: usize = 2;

impl Volume {
    /// Returns the events of a scan, a row group at a time. A row group may yield none.
    pub(crate) fn scan(
        self: &Arc<Self>,
        manifest: &Manifest,
        scan: Scan,
    ) -> BoxStream<'static, Result<Vec<Event>>> {
        let lists: Arc<[_]> = manifest.erasures.unfinished_in(scan.range).cloned().collect();
        if lists.is_empty() {
            return self.scan_files(manifest, scan);
        }
        // Until an erasure has finished, segments may still hold its events, and their counts are too high.
        let volume = Arc::clone(self);
        let drop_erased = move |mut events: Vec<Event>| {
            let (volume, lists) = (Arc::clone(&volume), Arc::clone(&lists));
            async move {
                let erased = volume.listed_among(&lists, events.iter().map(Event::entry).collect()).await?;
                events.retain(|event| !erased.contains(&event.entry()));
                Ok(events)
            }
        };
        self.scan_files(manifest, Scan { limit: None, ..scan }).and_then(drop_erased).boxed()
    }

    /// Like [`scan`](Self::scan), with any erased events that the files still hold.
    pub(crate) fn scan_files(
        self: &Arc<Self>,
        manifest: &Manifest,
        scan: Scan,
    ) -> BoxStream<'static, Result<Vec<Event>>> {
        let segments = scan.select(manifest.segments_in(scan.range).iter(), |segment| segment.stretch());
        let cached: Vec<_> =
            segments.iter().map_while(|segment| self.cached_events(segment, &scan)).collect();
        let segments: Vec<Segment> = segments.into_iter().skip(cached.len()).cloned().collect();
        let cached = (!cached.is_empty()).then(|| Ok(cached.concat()));
        let volume = Arc::clone(self);
        let scan = Arc::new(scan);

        let opens = stream::iter(segments)
            .map(move |segment| Ok(OpenSegment::plan(Arc::clone(&volume), segment, Arc::clone(&scan))));
        let runs = flatten(run_ahead(opens, SEGMENTS_OPENED_AHEAD));
        let row_groups = flatten(run_ahead(runs.map_ok(RowGroupRun::fetch), FETCHES_AHEAD));
        let decoded = run_ahead(row_groups.map_ok(|row_group| row_group.into_events()), DECODES_AHEAD);
        stream::iter(cached).chain(decoded).boxed()
    }
}

/// Runs up to `count` of a stream's futures as tasks, so that they go on while the reader is busy.
/// The results keep their order.
fn run_ahead<T, F>(
    futures: impl Stream<Item = Result<F>> + Send + 'static,
    count: usize,
) -> BoxStream<'static, Result<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let start = |future: Result<F>| {
        let task = future.map(|future| AbortOnDropHandle::new(tokio::spawn(future)));
        async { task?.await.map_err(task_failed)? }
    };
    futures.map(start).buffered(count).boxed()
}

fn flatten<T: Send + 'static>(lists: BoxStream<'static, Result<Vec<T>>>) -> BoxStream<'static, Result<T>> {
    lists.map_ok(|list| stream::iter(list).map(Ok)).try_flatten().boxed()
}
