//! Keeps a volume fit for years: merges small segments, expires old ones, deletes what no longer counts.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;

use crate::archive::{Change, Encoder, Manifest, Scan, Segment, Volume};
use crate::blocking;
use crate::error::Result;
use crate::id::EntryId;
use crate::live::Facts;
use crate::reconcile::{Standing, Tiers, View};

/// A merged segment is built in memory.
const MERGED_BYTES: u64 = 48 << 20;
const MERGED_EVENTS: u64 = 2 << 20;
const FAN_IN: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Upkeep {
    /// Segments below this size are merged.
    pub(super) small: u64,
    /// How long a replaced file stays for readers that planned with it.
    pub(super) grace: Duration,
    pub(super) find_orphans: bool,
}

impl Upkeep {
    /// Someone is waiting, so only merges that are quick.
    pub(super) const ON_DEMAND: Self =
        Self { small: 1 << 20, grace: Duration::from_secs(3600), find_orphans: true };
    pub(super) const BACKGROUND: Self =
        Self { small: MERGED_BYTES / 3, find_orphans: false, ..Self::ON_DEMAND };

    /// Decided from what is already known, so that an idle stream costs no store request.
    pub(super) fn is_due(self, View { facts, manifest, .. }: &View) -> bool {
        self.find_orphans
            || expiry(manifest, facts).is_some()
            || !self.overdue(manifest).is_empty()
            || self.run_to_merge(manifest).is_some()
    }

    fn overdue(self, manifest: &Manifest) -> Vec<String> {
        let now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
        let overdue = manifest
            .retired
            .iter()
            .filter(|(_, since)| Duration::from_millis(now.saturating_sub(*since)) >= self.grace);
        overdue.map(|(file, _)| file.clone()).collect()
    }

    /// A run in which no segment is more than a third of the whole, so each event is rewritten only a few times.
    fn run_to_merge(self, manifest: &Manifest) -> Option<Range<usize>> {
        // Expiry takes whole segments, so none may span much of the time that events are kept for.
        let kept_for = manifest.policy.as_ref().and_then(|policy| policy.get_archive_for());
        let span = kept_for.map_or(u128::MAX, |age| age.as_millis() / 4);
        (0..manifest.segments.len()).find_map(|start| {
            let first = manifest.segments[start].first.entry().ms();
            let (mut bytes, mut events, mut largest, mut best) = (0, 0, 0, None);
            for (taken, segment) in (1..).zip(&manifest.segments[start..]) {
                (bytes, events, largest) =
                    (bytes + segment.bytes, events + segment.count, largest.max(segment.bytes));
                let too_long = u128::from(segment.last.entry().ms() - first) > span;
                if segment.bytes >= self.small || bytes > MERGED_BYTES || events > MERGED_EVENTS || too_long {
                    break;
                }
                if largest * 3 <= bytes && (taken >= FAN_IN || bytes >= MERGED_BYTES * 2 / 3) {
                    best = Some(start..start + taken);
                }
            }
            best
        })
    }
}

/// The last id of the segments that are past their time and have left memory.
fn expiry(manifest: &Manifest, facts: &Facts) -> Option<EntryId> {
    let age = manifest.policy.as_ref()?.get_archive_for()?;
    let cutoff = facts.now_ms.checked_sub(age.as_millis().try_into().ok()?)?;
    let lasts = manifest.segments.iter().map(|segment| segment.last.entry());
    lasts.take_while(|last| last.ms() < cutoff && *last <= facts.edge()).last()
}

/// A step that loses its commit to a rival is simply left for next time.
pub(super) async fn run(tiers: &Tiers, upkeep: Upkeep) -> Result<()> {
    let view = tiers.view(None).await?;
    if view.standing != Standing::Agreed || !view.has_history() || !upkeep.is_due(&view) {
        return Ok(());
    }
    let (volume, mut manifest) = (tiers.volume_for(&view.facts)?, Arc::clone(&view.manifest));
    if let Some(through) = expiry(&manifest, &view.facts) {
        manifest = volume.commit(&manifest, vec![Change::Expire { through }]).await?.unwrap_or(manifest);
    }
    if let Some(run) = upkeep.run_to_merge(&manifest) {
        manifest = match merge(volume, &manifest, &manifest.segments[run]).await {
            Err(error) if volume.has_outdated(&manifest, &error) => return Ok(()),
            merged => merged?,
        };
    }
    let overdue = upkeep.overdue(&manifest);
    for file in &overdue {
        volume.store.delete(&volume.object(file)).await?;
    }
    if !overdue.is_empty() {
        manifest = volume.commit(&manifest, vec![Change::Deleted(overdue)]).await?.unwrap_or(manifest);
    }
    if upkeep.find_orphans && manifest.epoch.is_some() {
        volume.delete_orphans(&manifest).await?;
    }
    if manifest.number > view.manifest.number {
        tiers.reconcile().await?;
    }
    Ok(())
}

/// Returns the latest manifest, with the merge in it unless rivals kept winning.
async fn merge(volume: &Arc<Volume>, manifest: &Manifest, run: &[Segment]) -> Result<Arc<Manifest>> {
    let mut names = Vec::new();
    for segment in run {
        names.extend(volume.columns(segment).await?);
    }
    let (after, through) = (run[0].first.entry().before(), run[run.len() - 1].last.entry());
    let mut encoder = Encoder::new(names.iter().map(String::as_bytes), manifest.key_field());
    let mut blocks = volume.scan(manifest, Scan::of(after, through));
    while let Some(events) = blocks.try_next().await? {
        encoder = blocking(move || encoder.push(&events).map(|()| encoder)).await??;
    }
    let encoded = blocking(move || encoder.finish()).await??;
    // A busy stream commits while this encodes, so the upload is named for the latest commit.
    let mut base = volume.refresh().await?;
    for _ in 0..3 {
        if base.overlapping(after, through) != run {
            break;
        }
        let merged = volume.upload(&base, &encoded).await?;
        match volume.commit(&base, vec![Change::Merge(merged)]).await? {
            Some(next) => return Ok(next),
            None => base = volume.refresh().await?,
        }
    }
    Ok(base)
}
