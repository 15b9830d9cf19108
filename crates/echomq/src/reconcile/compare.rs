//! Holds the live entries against archived ones that the server was never told of.
//!
//! After a crash they match. After a failover the server may lack some, or hold others in their
//! place, and publishing blindly would let those be trimmed unseen.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::TryStreamExt;

use super::{Tiers, View};
use crate::archive::{Change, Encoder, Manifest, Scan};
use crate::blocking;
use crate::error::Result;
use crate::event::Event;
use crate::id::{EntryId, Gap, GapCause};
use crate::live::{ClaimKind, Live, PageSize};

/// Strays are saved in files of about this much data.
const ASIDE_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Differences {
    /// The last id up to which the server has every archived event.
    lacking_after: Option<EntryId>,
    /// Live entries that the archive lacks, and that have not been set aside yet.
    strays: Vec<Event>,
    all_strays: u64,
    /// Whether there are more strays than one file should hold.
    cut_short: bool,
}

impl Tiers {
    /// Returns the manifest to publish, or `None` if the caller must look again.
    pub(super) async fn compare(&self, view: &View) -> Result<Option<Arc<Manifest>>> {
        let (manifest, live) = (&view.manifest, self.live.pinned(view.facts.link));
        let (published, last) = (view.facts.last.filter(|_| view.facts.current), manifest.last_entry());
        let published = published.map_or(EntryId::MIN, |id| id.entry());
        let Some(epoch) = manifest.epoch.as_ref().filter(|_| published < last) else {
            return Ok(Some(Arc::clone(manifest)));
        };
        live.raise_top(epoch, last).await?;

        let volume = self.volume_for(&view.facts)?;
        let found = match self.differences(&live, view, published).await {
            Err(error) if volume.has_outdated(manifest, &error) => return Ok(None),
            found => found?,
        };
        // The entries of an attached key were never counted, not even those that the archive has.
        let attached = view.facts.claim.as_ref().is_some_and(|claim| claim.kind == ClaimKind::Attach);
        if found.lacking_after.is_none() && found.all_strays == 0 && !attached {
            return Ok(Some(Arc::clone(manifest)));
        }
        let mut changes = Vec::new();
        if let (Some(first), Some(end)) = (found.strays.first(), found.strays.last()) {
            let gap = Gap::new(
                first.entry().before(),
                end.entry(),
                Some(found.strays.len() as u64),
                GapCause::SetAside,
            );
            let strays = found.strays;
            let file =
                volume.set_aside(manifest, &blocking(move || Encoder::encode(&strays, None)).await??).await?;
            tracing::warn!(stream = %self.name(), file = volume.url_of(&file.file), "{gap}");
            changes.extend([Change::Aside(file), Change::Gap(gap)]);
        }
        if found.cut_short {
            return volume.commit(manifest, changes).await.map(|_| None);
        }

        // A server that never had some events has not counted them as added either.
        let Some(present) = added_through(&live, last).await? else { return Ok(None) };
        let accounted = if attached { present } else { present.min(manifest.accounted + found.all_strays) };
        if accounted != manifest.accounted || found.all_strays > 0 || view.facts.top < last {
            changes.push(Change::Tally { accounted, settled: last, floor: manifest.floor });
            let after = found.lacking_after.or(Some(published).filter(|_| found.all_strays > 0));
            changes.extend(after.map(|after| Change::Repair { after, through: last }));
        }
        if changes.is_empty() {
            Ok(Some(Arc::clone(manifest)))
        } else {
            volume.commit(manifest, changes).await
        }
    }

    async fn differences(&self, live: &Live, view: &View, published: EntryId) -> Result<Differences> {
        let (manifest, last) = (&view.manifest, view.manifest.last_entry());
        let mut found = Differences::default();
        // Only what is still live can be compared; archived events before that are lacking as it is.
        let mut after = published.max(view.facts.edge()).min(last);
        let volume = self.volume_for(&view.facts)?;
        let mut matched = published.max(manifest.absent);
        if matched < after && volume.count(manifest, matched, after).await? > 0 {
            found.lacking_after = Some(matched);
        }
        let mut archive = volume.scan(manifest, Scan::of(after, last));
        let (mut archived, mut size, mut bytes) = (VecDeque::new(), PageSize::default(), 0);
        while after < last {
            let page = live.page(after, last, false, &mut size).await?;
            after = page.events.last().filter(|_| !page.whole).map_or(last, Event::entry);
            for entry in page.events {
                let twin = loop {
                    match archived.pop_front_if(|event: &mut Event| event.id() <= entry.id()) {
                        Some(event) if event == entry => break true,
                        Some(_) => drop(found.lacking_after.get_or_insert(matched)),
                        None if !archived.is_empty() => break false,
                        None => match archive.try_next().await? {
                            Some(events) => archived.extend(events),
                            None => break false,
                        },
                    }
                };
                if twin {
                    matched = entry.entry();
                    continue;
                }
                found.all_strays += 1;
                let saved = |gap: &Gap| {
                    gap.cause == GapCause::SetAside
                        && gap.after < entry.entry()
                        && entry.entry() <= gap.through
                };
                // Entries from before the floor have expired from the archive; they were in it.
                if !manifest.gaps.iter().any(saved) && entry.entry() > manifest.floor {
                    bytes += entry.size() + 128;
                    found.strays.push(entry.detached());
                }
                if bytes > ASIDE_BYTES {
                    return Ok(Differences { cut_short: true, ..found });
                }
            }
        }
        if matched < last {
            found.lacking_after.get_or_insert(matched);
        }
        Ok(found)
    }
}

/// How many of the server's added entries are not live after `id`. `None` if a trim disturbed the count.
async fn added_through(live: &Live, id: EntryId) -> Result<Option<u64>> {
    let before = live.facts().await?;
    if before.edge() >= id {
        return Ok(Some(before.removed()));
    }
    let later = live.count(id, before.top, u64::MAX).await?;
    Ok((live.facts().await?.edge() < id).then(|| before.added.saturating_sub(later)))
}
