//! The archiver's cycle: read a slice, write a segment, commit, publish, trim. It may be killed
//! between any two steps, and any number may run at once.

use std::sync::Arc;

use serde::Serialize;

use super::tally::Tally;
use super::upkeep::{self, Upkeep};
use crate::archive::{Change, Encoder, Manifest};
use crate::blocking;
use crate::error::{Result, error};
use crate::event::Event;
use crate::id::Gap;
use crate::live::{Facts, Live, PageSize};
use crate::policy::Policy;
use crate::reconcile::{RACES, Standing, Tiers, View, too_busy};
use crate::retry::Retry;

const SLICE_EVENTS: usize = 128 << 10;
const SLICE_BYTES: usize = 24 << 20;
/// What holding a field in memory costs beyond its bytes.
const FIELD_OVERHEAD: usize = 16;

/// What a sweep did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sweep {
    /// Events written to the archive.
    pub archived: u64,
    /// The size of the segments that hold them.
    pub archived_bytes: u64,
    /// Events that left the server's memory.
    pub trimmed: u64,
    /// Gaps that it found and recorded.
    pub gaps: Vec<Gap>,
}

struct Slice {
    events: Vec<Event>,
    changes: Vec<Change>,
}

/// Archives everything up to the top, trims, and tidies the volume.
pub(crate) async fn sweep(tiers: &Tiers) -> Result<Sweep> {
    let done = cycle(tiers).await?;
    upkeep::run(tiers, Upkeep::ON_DEMAND).await?;
    Ok(done)
}

pub(super) async fn cycle(tiers: &Tiers) -> Result<Sweep> {
    let (mut done, mut retry, mut goal) = (Sweep::default(), Retry::default(), None);
    let mut stalled = 0;
    while stalled < RACES {
        let view = tiers.reconcile().await?;
        let Some(policy) = view.policy() else { return Ok(done) };
        let (goal, last) = (*goal.get_or_insert(view.facts.top), view.manifest.last_entry());
        // A rival that got past where this sweep was to end has done its work.
        let overtaken = stalled > 0 && last >= goal;
        if policy.get_discard() || overtaken || archive(tiers, &view, &mut done).await? {
            done.trimmed += tiers.live.trim(&view.facts).await?;
            metrics::counter!("emq_trimmed_events_total", "stream" => tiers.name().to_string())
                .increment(done.trimmed);
            return Ok(done);
        }
        let advanced = tiers
            .volume
            .as_ref()
            .and_then(|volume| volume.known())
            .is_some_and(|now| now.last_entry() > last);
        stalled = if advanced { 1 } else { stalled + 1 };
        retry.pause().await;
    }
    Err(too_busy())
}

/// False if a rival committed first, or the stream changed under it.
async fn archive(tiers: &Tiers, view: &View, done: &mut Sweep) -> Result<bool> {
    let (start, mut manifest) = (&view.facts, Arc::clone(&view.manifest));
    tiers.volume_for(start)?;
    if view.standing != Standing::Agreed {
        return Ok(false);
    }
    if !has_unarchived(start, &manifest) {
        return Ok(true);
    }
    // Entries read from one server are published to that server and no other.
    let live = tiers.live.pinned(start.link);
    let mut slices = Slices {
        live: &live,
        start,
        tally: Tally::new(&manifest, start),
        size: PageSize::default(),
        ended: false,
    };
    let Some(mut slice) = slices.next().await? else { return Ok(false) };
    loop {
        let last = slices.ended;
        let following = async { if last { Ok(None) } else { slices.next().await } };
        let (committed, following) =
            tokio::join!(commit(tiers, &live, start, &manifest, slice, done), following);
        match (committed?, following?) {
            (Some(_), None) => return Ok(last),
            (Some(next), Some(following)) => (manifest, slice) = (next, following),
            (None, _) => return Ok(false),
        }
    }
}

pub(super) fn has_unarchived(facts: &Facts, manifest: &Manifest) -> bool {
    facts.added > manifest.accounted || facts.top > manifest.last_entry().max(manifest.settled)
}

async fn commit(
    tiers: &Tiers,
    live: &Live,
    start: &Facts,
    base: &Manifest,
    slice: Slice,
    done: &mut Sweep,
) -> Result<Option<Arc<Manifest>>> {
    let (volume, Slice { events, mut changes }) = (tiers.volume_for(start)?, slice);
    let gap = |change: &Change| if let Change::Gap(gap) = change { Some(gap.clone()) } else { None };
    let (gaps, count, mut bytes): (Vec<_>, _, _) =
        (changes.iter().filter_map(gap).collect(), events.len() as u64, 0);
    if count > 0 {
        let key_field = base.key_field().map(str::to_owned);
        let encoded = blocking(move || Encoder::encode(&events, key_field.as_deref())).await??;
        let segment = volume.upload(base, &encoded).await?;
        bytes = segment.bytes;
        changes.push(Change::Add(segment));
    }
    let Some(manifest) = volume.commit(base, changes).await? else { return Ok(None) };

    metrics::counter!("emq_swept_events_total", "stream" => tiers.name().to_string()).increment(count);
    gaps.iter().for_each(|gap| tracing::error!(stream = %tiers.name(), "{gap}"));
    (done.archived, done.archived_bytes) = (done.archived + count, done.archived_bytes + bytes);
    done.gaps.extend(gaps);
    if !tiers.publish(live, start, &manifest, None).await? {
        return Ok(None);
    }
    // A long backlog frees memory as it goes.
    if manifest.last_entry() < start.top {
        done.trimmed += live.trim(&Facts { top: manifest.last_entry(), ..start.clone() }).await?;
    }
    Ok(Some(manifest))
}

/// Reads `(F, top]` in slices that are bounded in count and in bytes.
struct Slices<'a> {
    live: &'a Live,
    start: &'a Facts,
    tally: Tally,
    size: PageSize,
    ended: bool,
}

impl Slices<'_> {
    /// `None` if the key is no longer the one that the cycle began with.
    async fn next(&mut self) -> Result<Option<Slice>> {
        let (mut events, mut bytes, mut rereads) = (Vec::new(), 0, 0);
        let (top, mut latest) = (self.start.top, None);
        while self.tally.after < top && events.len() < SLICE_EVENTS && bytes < SLICE_BYTES {
            let mut size = self.size.at_most((SLICE_EVENTS - events.len()) as u64);
            let page = self.live.page(self.tally.after, top, false, &mut size).await?;
            self.size = size;
            if page.facts.epoch != self.start.epoch {
                return Ok(None);
            }
            if !self.tally.can_judge(page.events.first().map(Event::entry), &page.facts) {
                rereads += 1;
                if rereads > 1000 {
                    return Err(error!(Unavailable, "something else trims it faster than it can be read"));
                }
                continue;
            }
            let end = page.events.last().filter(|_| !page.whole).map_or(top, Event::entry);
            if self.tally.page(&page.facts, page.events.len(), end) {
                events.clear();
                bytes = 0;
            }
            bytes += page
                .events
                .iter()
                .flat_map(Event::wire_fields)
                .map(|(name, value)| name.len() + value.len() + FIELD_OVERHEAD)
                .sum::<usize>();
            events.extend(page.events);
            latest = Some(page.facts);
        }
        self.ended = self.tally.after >= top;
        if self.ended {
            self.tally.finish(self.start, latest.as_ref().unwrap_or(self.start));
        }
        Ok(Some(Slice { events, changes: self.tally.changes() }))
    }
}

/// What a sweep under `policy`, or under the stream's own, would do now. It writes nothing.
pub(crate) async fn preview(tiers: &Tiers, policy: Option<&Policy>) -> Result<Sweep> {
    let view = tiers.view(None).await?;
    let Some(policy) = policy.or(view.policy()) else { return Ok(Sweep::default()) };
    policy.check()?;
    let trimmed = tiers.live.would_trim(policy, &view.facts).await?;
    if policy.get_discard() {
        return Ok(Sweep { trimmed, ..Sweep::default() });
    }
    tiers.volume_for(&view.facts)?;
    Ok(Sweep { archived: tiers.unarchived(&view).await?, trimmed, ..Sweep::default() })
}
