//! Archived events that were read ahead for groups.
//!
//! A member asks for a few events at a time, and a row group is decoded whole. So what is left of it is kept for
//! the next request, whichever member of whichever group makes that.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::model::event::Event;
use crate::model::history::Epoch;
use crate::model::id::{EntryId, IdRange};
use crate::model::tasks::lock;

const MAX_BYTES: usize = 48 << 20;
const MAX_PAGES: usize = 256;
/// Events may expire from the archive, and must not be served for long after that.
const LIFETIME: Duration = Duration::from_secs(30);

/// An epoch and the generation of its last erasure. An epoch is random, so it names the stream as well.
pub(super) type LogVersion = (Epoch, u64);

/// The oldest page is first.
#[derive(Default)]
pub(super) struct PageCache(Mutex<VecDeque<CachedPage>>);

struct CachedPage {
    version: LogVersion,
    /// `events` are all that the log has in this range.
    range: IdRange,
    events: Vec<Event>,
    bytes: usize,
    read_at: Instant,
}

impl PageCache {
    /// Returns up to `limit` events from the start of `range`, and the id through which those are all that there are.
    pub(super) fn get(
        &self,
        version: &LogVersion,
        range: IdRange,
        limit: usize,
    ) -> Option<(Vec<Event>, EntryId)> {
        let mut pages = lock(&self.0);
        pages.retain(|page| page.read_at.elapsed() < LIFETIME);
        let holds_start =
            |page: &&CachedPage| page.range.after <= range.after && range.after < page.range.through;
        let page = pages.iter().filter(holds_start).find(|page| page.version == *version)?;

        let first = page.events.partition_point(|event| event.entry() <= range.after);
        let wanted = page.events[first..].iter().take_while(|event| event.entry() <= range.through);
        let events: Vec<_> = wanted.take(limit).cloned().collect();
        let through = match events.get(limit - 1) {
            Some(last) => last.entry(),
            None => page.range.through.min(range.through),
        };
        Some((events, through))
    }

    pub(super) fn add(&self, version: LogVersion, range: IdRange, events: Vec<Event>, bytes: usize) {
        let mut pages = lock(&self.0);
        pages.push_back(CachedPage { version, range, events, bytes, read_at: Instant::now() });
        while pages.len() > MAX_PAGES || pages.iter().map(|page| page.bytes).sum::<usize>() > MAX_BYTES {
            pages.pop_front();
        }
    }
}
