//! Compares the live entries with archived events that the server was never told of.
//!
//! After a crash they match. After a failover, the server may lack some of those events, and may hold
//! other entries in their range. Such an entry is a stray: publishing would let it be trimmed unarchived.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::view::StorageView;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, Gap, GapCause, IdRange};
use crate::storage::archive::{Manifest, Scan, Volume};
use crate::storage::live::{LiveStream, PageSize};

/// A comparison stops once its strays take about this much memory, so that they can be set aside.
const MAX_STRAY_BYTES: usize = 16 << 20;

/// About what holding an event in memory costs beyond its fields.
const EVENT_OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Differences {
    /// If the server lacks archived events, this is the id up to which it has them all.
    pub(super) server_lacks_after: Option<EntryId>,
    /// How many live entries were found in the archive.
    pub(super) matched_count: u64,
    /// The strays that have not been set aside yet.
    pub(super) new_strays: Vec<Event>,
    /// How many strays there are, with those that an earlier comparison set aside.
    pub(super) stray_count: u64,
    /// Whether the comparison stopped early, with as many strays as one file should hold.
    pub(super) is_partial: bool,
}

/// Compares the two tiers from `published`, the last id that the server was told of, to the last archived id.
pub(super) async fn compare(
    live: &LiveStream,
    volume: &Arc<Volume>,
    view: &StorageView,
    published: EntryId,
) -> Result<Differences> {
    let manifest = &view.manifest;
    let last_archived = manifest.last_archived_id();
    let mut differences = Differences::default();

    // What this server knows that it lacks is owed to its groups already. The manifest cannot stand in for
    // that, since the server may have gone back to before a repair that the manifest records.
    let mut matched_through = published.max(view.live_state.absent_through);

    // Only entries that are still live can be compared. The server lacks any archived event before those.
    let mut read_through = published.max(view.live_state.removed_through()).min(last_archived);
    if matched_through < read_through
        && volume.count(manifest, IdRange::new(matched_through, read_through)).await? > 0
    {
        differences.server_lacks_after = Some(matched_through);
    }

    let mut archive =
        ArchivedEvents::new(volume.scan(manifest, Scan::of(IdRange::new(read_through, last_archived))));
    let mut page_size = PageSize::default();
    let mut stray_bytes = 0;
    while read_through < last_archived {
        let page = live
            .unchecked_page(IdRange::new(read_through, last_archived), Direction::Forward, &mut page_size)
            .await?;
        read_through = page.covers_through(last_archived);

        // A replica that was behind may still have events that the archive has since erased.
        let erased = volume.erased_among(manifest, page.events.iter().map(Event::entry).collect()).await?;
        for entry in page.events {
            let search = archive.advance_to(&entry).await?;
            if search.skipped_others {
                differences.server_lacks_after.get_or_insert(matched_through);
            }
            if search.found || erased.contains(&entry.entry()) {
                matched_through = entry.entry();
                differences.matched_count += 1;
                continue;
            }

            differences.stray_count += 1;
            if needs_setting_aside(manifest, entry.entry()) {
                stray_bytes += entry.size() + EVENT_OVERHEAD;
                differences.new_strays.push(entry.detached());
            }
            if stray_bytes > MAX_STRAY_BYTES {
                differences.is_partial = true;
                return Ok(differences);
            }
        }
    }

    if matched_through < last_archived {
        differences.server_lacks_after.get_or_insert(matched_through);
    }
    Ok(differences)
}

fn needs_setting_aside(manifest: &Manifest, stray: EntryId) -> bool {
    // An entry at or below the floor is no longer in the archive only because it has expired from there.
    if stray <= manifest.floor {
        return false;
    }
    let holds_stray =
        |gap: &Gap| gap.cause == GapCause::SetAside && gap.after < stray && stray <= gap.through;
    !manifest.gaps.iter().any(holds_stray)
}

/// The archive's side of the comparison, read in step with the live entries.
struct ArchivedEvents {
    row_groups: BoxStream<'static, Result<Vec<Event>>>,
    unread: VecDeque<Event>,
}

struct Search {
    /// Whether the archive has the very same event.
    found: bool,
    /// Whether archived events were passed on the way, which the server therefore lacks.
    skipped_others: bool,
}

impl ArchivedEvents {
    fn new(row_groups: BoxStream<'static, Result<Vec<Event>>>) -> Self {
        Self { row_groups, unread: VecDeque::new() }
    }

    /// Moves past every archived event whose id is not after the entry's.
    async fn advance_to(&mut self, entry: &Event) -> Result<Search> {
        let mut skipped_others = false;
        while self.has_more().await? {
            let Some(archived) = self.unread.pop_front_if(|archived| archived.id() <= entry.id()) else {
                break;
            };
            if archived == *entry {
                return Ok(Search { found: true, skipped_others });
            }
            skipped_others = true;
        }
        Ok(Search { found: false, skipped_others })
    }

    async fn has_more(&mut self) -> Result<bool> {
        while self.unread.is_empty() {
            match self.row_groups.try_next().await? {
                Some(events) => self.unread.extend(events),
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}
