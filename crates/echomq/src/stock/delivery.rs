//! Gives a stock member new events: first those that the group is owed, in order, and then the live ones.

use bytes::Bytes;

use super::group::StockGroup;
use super::pending::PendingFilter;
use super::read::StockRead;
use super::stream::StockStream;
use crate::groups::stock_scripts::{ClaimOptions, MAX_IDS_PER_CALL, NextWork, Removals};
use crate::model::error::{ErrorKind, Result, task_failed};
use crate::model::event::Event;
use crate::model::id::{EntryId, IdRange};
use crate::model::retry::Retry;
use crate::storage::live::RELEASED;

/// About what a reply spends on an event beyond its fields.
const FRAMING_BYTES: usize = 64;
/// Entries may have any size. With no sample to go by, this many are read first.
const FIRST_PAGE_WITHOUT_SAMPLE: usize = 16;
/// The sample is only the stream's two ends, and those may be far smaller than the rest.
const MAX_FIRST_PAGE: usize = 128;
const MAX_LIVE_PAGE: usize = 256;

/// The events that a member has been given for the first time.
#[derive(Clone, Debug, Default)]
pub struct NewEntries {
    /// These are pending for it now, unless it asked for `NOACK`.
    pub events: Vec<Event>,
    /// If there are none, the next one will come after this id.
    pub top: EntryId,
}

/// One read of new events, as it fills.
struct Delivery<'a> {
    group: &'a StockGroup<'a>,
    consumer: &'a [u8],
    no_ack: bool,
    follows_entries: bool,
    count: usize,
    max_bytes: usize,
    bytes: usize,
    new: NewEntries,
}

impl StockGroup<'_> {
    /// Does what `XREADGROUP` does with `>`, without waiting. It stops early once it has about `max_bytes`.
    ///
    /// `follows_entries` says that the reply has entries of another stream, and so cannot become an error.
    pub async fn read_new(
        &self,
        consumer: &[u8],
        count: u64,
        no_ack: bool,
        follows_entries: bool,
        max_bytes: usize,
    ) -> Result<NewEntries> {
        let count = count.try_into().unwrap_or(usize::MAX);
        let mut delivery = Delivery {
            group: self,
            consumer,
            no_ack,
            follows_entries,
            count,
            max_bytes,
            bytes: 0,
            new: NewEntries::default(),
        };
        match delivery.fill().await {
            // These are the member's already, so it must get them. Its next read meets the same trouble.
            Err(error) if !delivery.new.events.is_empty() && error.kind() != ErrorKind::OutcomeUnknown => {
                tracing::debug!(stream = %self.stream.name(), %error, "a group's read ends early");
            }
            filled => filled?,
        }
        Ok(delivery.new)
    }
}

impl Delivery<'_> {
    async fn fill(&mut self) -> Result<()> {
        let mut retry = Retry::for_race();
        while self.room() > 0 {
            let asked_for = self.room().min(MAX_LIVE_PAGE);
            let turn = self.group.stream.resources.live_reads.acquire().await.map_err(task_failed)?;
            let (work, top) = self.group.scripts.read_new(self.consumer, asked_for, self.no_ack).await?;
            drop(turn);
            self.new.top = top;
            let delivered_before = self.new.events.len();
            let may_go_on = match work {
                NextWork::Reconcile => self.reconcile(asked_for).await?,
                NextWork::Released => self.take_released().await?,
                NextWork::Backlog { range, removals } => self.take_backlog(range, removals).await?,
                NextWork::Live(events) => {
                    let has_more = events.len() == asked_for;
                    self.add(events);
                    has_more
                }
            };
            if !may_go_on {
                break;
            }
            if self.new.events.len() == delivered_before {
                retry.again_at_once()?;
            }
        }
        Ok(())
    }

    /// Returns how many more events may be taken in one step, judging by the size of those so far.
    fn room(&self) -> usize {
        let taken = self.new.events.len();
        let sample_bytes = self.group.stream.standing.live_state.end_entry_bytes as usize;
        let that_fit = match (taken, sample_bytes) {
            (0, 0) => FIRST_PAGE_WITHOUT_SAMPLE,
            (0, _) => (self.max_bytes / (sample_bytes + FRAMING_BYTES)).clamp(1, MAX_FIRST_PAGE),
            _ => self.max_bytes.saturating_sub(self.bytes) / (self.bytes / taken),
        };
        that_fit.min(self.count - taken)
    }

    fn add(&mut self, events: Vec<Event>) {
        self.bytes += events.iter().map(|event| event.size() + FRAMING_BYTES).sum::<usize>();
        self.new.events.extend(events);
    }

    /// Returns false if the read must end here.
    async fn reconcile(&mut self, count: usize) -> Result<bool> {
        let live_state = self.group.stream.reconcile().await?;
        // Its history has been detached since it was looked up, and the member may have been waiting all along.
        if live_state.exists && live_state.store_url.is_none() {
            self.add(self.group.scripts.read_unprotected(self.consumer, count, self.no_ack).await?);
            return Ok(false);
        }
        Ok(live_state.meta_is_current)
    }

    async fn take_released(&mut self) -> Result<bool> {
        let group = self.group;
        let wanted = self.room().min(FIRST_PAGE_WITHOUT_SAMPLE.max(self.new.events.len())) as u64;
        let released = PendingFilter {
            consumer: Some(Bytes::from_static(RELEASED.as_bytes())),
            ..PendingFilter::default()
        };
        let ids: Vec<_> =
            group.pending(released, wanted).take(wanted).await?.iter().map(|entry| entry.id).collect();
        let taken = group
            .claim_from(Some(RELEASED.as_bytes()), self.consumer, &ids, ClaimOptions::default(), &mut |_| {
                true
            })
            .await?;
        if self.no_ack {
            group.scripts.ack_each(&Vec::from_iter(taken.claimed.iter().map(|entry| entry.id))).await?;
        }
        self.add(taken.claimed.into_iter().filter_map(|entry| entry.event).collect());
        Ok(true)
    }

    /// The events are read first and taken afterwards, so that a member never has ids that it cannot be shown.
    /// Returns false if the read must end here.
    async fn take_backlog(&mut self, mut backlog: IdRange, removals: Removals) -> Result<bool> {
        let StockGroup { stream, scripts } = self.group;
        let mut read = read_backlog(stream, backlog, removals).await?;
        while self.room() > 0 {
            let mut events = Vec::new();
            while events.is_empty() && !read.is_done() {
                let page = read.step(self.room().min(MAX_IDS_PER_CALL) as u64).await?;
                // A loss is told only once, so it must not get lost behind a reply that has events.
                if !page.gaps.is_empty() && (self.follows_entries || !self.new.events.is_empty()) {
                    return Ok(false);
                }
                for gap in &page.gaps {
                    if let Some(loss) = scripts.record_loss(gap).await? {
                        return Err(loss.at(stream.name()));
                    }
                }
                events = page.events;
            }

            // If the rest of the range holds no event, taking it removes it from the backlog.
            let through = events.last().map_or(backlog.through, Event::entry);
            let (is_taken, next) = scripts
                .take_backlog(self.consumer, IdRange::new(backlog.after, through), &events, self.no_ack)
                .await?;
            if is_taken {
                self.add(events);
            }
            let Some(next) = next else {
                break;
            };
            if !is_taken || next != IdRange::new(through, backlog.through) {
                read = read_backlog(stream, next, removals).await?;
            }
            backlog = next;
        }
        Ok(true)
    }
}

/// What was archived when the stream was looked up is archived still, so most of a backlog needs no newer state.
async fn read_backlog(stream: &StockStream, range: IdRange, removals: Removals) -> Result<StockRead> {
    let known = &stream.standing.live_state;
    let known_removals =
        Removals { has_hidden: known.has_hidden, erasure_generation: known.erasure.generation };
    let is_known_enough =
        known.meta_is_current && known_removals == removals && range.through <= known.last_archived_id();
    let live_state =
        if is_known_enough { known.clone() } else { stream.storage.live.read_state_without_groups().await? };
    stream.read_for_group(range, live_state).await
}
