//! Lists a group's pending events in order, from the server's list and from ours as one.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use super::group::StockGroup;
use crate::groups::stock_scripts::{MAX_IDS_PER_CALL, PendingEntry, StockScripts};
use crate::model::error::{Result, error};
use crate::model::id::EntryId;

/// Our list gets its index on first use, a step at a time. This is time enough for millions of events.
const TIME_FOR_INDEX: Duration = Duration::from_secs(20);

/// Which pending events to list.
#[derive(Clone, Debug)]
pub struct PendingFilter {
    /// The lowest id.
    pub first: EntryId,
    /// The highest id.
    pub last: EntryId,
    /// Whose they must be.
    pub consumer: Option<Bytes>,
    /// How long they must have been idle.
    pub min_idle_ms: u64,
}

impl Default for PendingFilter {
    fn default() -> Self {
        Self { first: EntryId::MIN, last: EntryId::MAX, consumer: None, min_idle_ms: 0 }
    }
}

/// Gives pending events by their ids. One that moves between the lists meanwhile is still given once.
pub struct PendingList<'a> {
    scripts: &'a StockScripts,
    filter: PendingFilter,
    page_size: usize,
    ready: VecDeque<PendingEntry>,
    has_ended: bool,
}

impl StockGroup<'_> {
    /// `expected` says about how many will be taken.
    pub fn pending(&self, filter: PendingFilter, expected: u64) -> PendingList<'_> {
        let page_size = expected.clamp(1, MAX_IDS_PER_CALL as u64) as usize;
        PendingList {
            scripts: &self.scripts,
            has_ended: filter.first > filter.last,
            filter,
            page_size,
            ready: VecDeque::new(),
        }
    }

    /// Returns how many events each consumer has, and the lowest and the highest of all their ids.
    pub async fn count_pending(&self) -> Result<(BTreeMap<Bytes, u64>, Option<[EntryId; 2]>)> {
        let mut counts = BTreeMap::new();
        let mut ends: Option<[EntryId; 2]> = None;
        let mut pending = self.pending(PendingFilter::default(), u64::MAX);
        while let Some(entry) = pending.next().await? {
            ends = Some([ends.map_or(entry.id, |[lowest, _]| lowest), entry.id]);
            *counts.entry(entry.consumer).or_default() += 1;
        }
        Ok((counts, ends))
    }

    /// Returns whether any of its pending events is missing from the server's own list.
    pub async fn has_trimmed_pending(&self) -> Result<bool> {
        Ok(self.scripts.describe().await?.trimmed_pending_count > 0)
    }

    /// Drops what a consumer still has after the server has deleted it, and returns how many events that was.
    pub async fn drop_pending_of(&self, consumer: &[u8]) -> Result<u64> {
        let filter =
            PendingFilter { consumer: Some(Bytes::copy_from_slice(consumer)), ..PendingFilter::default() };
        let mut pending = self.pending(filter, u64::MAX);
        let mut count = 0;
        loop {
            let ids: Vec<_> =
                pending.take(MAX_IDS_PER_CALL as u64).await?.iter().map(|entry| entry.id).collect();
            if ids.is_empty() {
                return Ok(count);
            }
            count += self.scripts.ack_trimmed(&ids).await?;
        }
    }
}

impl PendingList<'_> {
    /// Returns `None` at the end.
    pub async fn next(&mut self) -> Result<Option<PendingEntry>> {
        while self.ready.is_empty() && !self.has_ended {
            self.read_page().await?;
        }
        Ok(self.ready.pop_front())
    }

    /// Returns fewer than `count` only at the end.
    pub async fn take(&mut self, count: u64) -> Result<Vec<PendingEntry>> {
        let mut entries = Vec::new();
        while (entries.len() as u64) < count
            && let Some(entry) = self.next().await?
        {
            entries.push(entry);
        }
        Ok(entries)
    }

    async fn read_page(&mut self) -> Result<()> {
        let PendingFilter { first, last, consumer, min_idle_ms } = &self.filter;
        let list_once_indexed = async {
            loop {
                if let Some(lists) =
                    self.scripts.list_pending([*first, *last], self.page_size, consumer.as_deref()).await?
                {
                    return Result::<_>::Ok(lists);
                }
            }
        };
        let lists = tokio::time::timeout(TIME_FOR_INDEX, list_once_indexed).await;
        let lists =
            lists.map_err(|_| error!(Unavailable, "its pending events are still being indexed"))??;

        // A list that is full says nothing of what lies beyond its last item.
        let known_through =
            lists.iter().filter_map(|list| list.get(self.page_size - 1)).map(|entry| entry.id).min();
        let mut entries = lists.concat();
        entries.sort_by_key(|entry| entry.id);
        entries.dedup_by_key(|entry| entry.id);
        entries.retain(|entry| {
            let is_known = known_through.is_none_or(|through| entry.id <= through);
            is_known
                && entry.idle_ms >= *min_idle_ms
                && consumer.as_ref().is_none_or(|name| *name == entry.consumer)
        });
        self.ready = entries.into();

        match known_through.and_then(EntryId::successor).filter(|next| next <= last) {
            Some(next) => self.filter.first = next,
            None => self.has_ended = true,
        }
        self.page_size = MAX_IDS_PER_CALL;
        Ok(())
    }
}

impl fmt::Debug for PendingList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PendingList").field(&self.filter).finish()
    }
}
