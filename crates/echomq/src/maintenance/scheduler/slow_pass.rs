//! Goes round all streams at a fixed pace, for the changes that ring no doorbell: a new group, a seek, a notice
//! that was lost, and everything on a server that does not track keys.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use super::watched::{Looking, Watched};
use crate::maintenance::watchlist::ListedStream;
use crate::model::keys::StreamName;
use crate::storage::live::Probe;

/// A look sees everything, and costs the server about ten commands.
const LOOKS_PER_TICK: usize = 2;
/// A probe costs one, and sees events come and go, and groups being made.
const PROBES_PER_TICK: usize = 40;
const PROBES_PER_TICK_WITHOUT_TRACKING: usize = 5000;
const PROBES_AT_ONCE: usize = 64;
/// A primary that does not answer holds up the other probes for no longer than this.
const PROBING_TIMEOUT: Duration = Duration::from_secs(2);

type Streams = BTreeMap<StreamName, Watched>;

#[derive(Default)]
pub(super) struct SlowPass {
    last_looked_at: Option<StreamName>,
    last_probed: Option<StreamName>,
    /// Whether the last try to arm a doorbell failed.
    pub(super) lacks_tracking: bool,
}

impl SlowPass {
    pub(super) fn next_to_look_at(&mut self, streams: &Streams) -> Vec<StreamName> {
        let next = take_next(streams, &mut self.last_looked_at, LOOKS_PER_TICK);
        next.map(|watched| watched.stream.storage.name().clone()).collect()
    }

    /// Returns one tick's probing, which gives the streams that have changed since they were last looked at.
    pub(super) fn probe_next(&mut self, streams: &Streams) -> impl Future<Output = Vec<StreamName>> + use<> {
        let count = if self.lacks_tracking { PROBES_PER_TICK_WITHOUT_TRACKING } else { PROBES_PER_TICK };
        let next = take_next(streams, &mut self.last_probed, count);
        let with_last_probe =
            |watched: &Watched| Some((Arc::clone(&watched.stream), watched.recollection.last_look?.probe));
        find_changed(next.filter_map(with_last_probe).collect())
    }
}

/// Moves `last` on by `count` streams, going round at the end. Returns those that are not being looked at anyway.
fn take_next<'a>(
    streams: &'a Streams,
    last: &mut Option<StreamName>,
    count: usize,
) -> impl Iterator<Item = &'a Watched> + use<'a> {
    let start = last.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
    let round = streams.range::<StreamName, _>((start, Bound::Unbounded)).chain(streams);
    let next: Vec<_> = round.take(count.min(streams.len())).collect();
    *last = next.last().map(|(name, _)| (*name).clone());
    let is_resting = |watched: &&Watched| matches!(watched.looking, Looking::Idle | Looking::At(_));
    next.into_iter()
        .map(|(_, watched)| watched)
        .filter(is_resting)
        .filter(|watched| watched.look_failures.in_a_row == 0)
}

async fn find_changed(streams: Vec<(Arc<ListedStream>, Probe)>) -> Vec<StreamName> {
    let probes = futures::stream::iter(streams).map(changed_since).buffer_unordered(PROBES_AT_ONCE);
    let changed: Vec<_> = probes.take_until(tokio::time::sleep(PROBING_TIMEOUT)).collect().await;
    changed.into_iter().flatten().collect()
}

/// A probe that fails counts as a change, so that a look meets the trouble and reports it.
async fn changed_since((stream, last): (Arc<ListedStream>, Probe)) -> Option<StreamName> {
    let is_unchanged = stream.storage.live.probe().await.is_ok_and(|probe| probe == last);
    (!is_unchanged).then(|| stream.storage.name().clone())
}
