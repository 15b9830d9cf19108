//! A read as the caller builds and consumes it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;

use super::query::Query;
use super::start::start_read;
use super::task::{ReadStep, ReadTask};
use crate::model::condition::Condition;
use crate::model::error::{Error, Result, error};
use crate::model::event::Event;
use crate::model::id::{Direction, EntryId, EventId, Gap, IdRange, Window};
use crate::storage::sync::{self, StorageView, StreamStorage};

/// Past this many, the gaps that a read has passed are no longer listed.
const MAX_LISTED_GAPS: usize = 1000;

/// A range of a log, from the archive and the live tier as one [`futures::Stream`], in bounded memory.
///
/// It starts when first polled, so set its options before that. It ends at the top as of then, unless
/// it [follows](Self::follow), and it ends after an error.
///
/// ```
/// use futures::TryStreamExt;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// let ids = orders.append_all([[("n", "1")], [("n", "2")], [("n", "3")]]).await?;
///
/// let mut newest = orders.read(ids[0]..ids[2]).reverse().limit(1);
/// while let Some(event) = newest.try_next().await? {
///     assert_eq!(event.text("n"), Some("2"));
/// }
/// # Ok(()) }
/// ```
#[must_use = "nothing is read until this is polled"]
pub struct Events {
    storage: Arc<StreamStorage>,
    query: Query,
    allow_gaps: bool,
    /// This is `None` until the read is first polled.
    task: Option<ReadTask>,
    has_failed: bool,
    /// These have arrived, and have yet to be given out.
    ready: std::vec::IntoIter<Event>,
    position: Option<EventId>,
    gaps: Vec<Gap>,
}

/// What a read has had to fetch so far. It is for our own tests, and no part of the API.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadCost {
    /// Entries from the server.
    pub live_entries: u64,
    /// Row groups from the archive.
    pub row_groups: u64,
}

impl Events {
    pub(crate) fn new(storage: Arc<StreamStorage>, window: Window) -> Self {
        Self {
            storage,
            query: Query::of(window),
            allow_gaps: false,
            task: None,
            has_failed: false,
            ready: Vec::new().into_iter(),
            position: None,
            gaps: Vec::new(),
        }
    }

    /// Newest first.
    pub fn reverse(mut self) -> Self {
        self.query.direction = Direction::Reverse;
        self
    }

    /// Stops after this many events, and fetches no more than it needs.
    pub fn limit(mut self, events: u64) -> Self {
        self.query.limit = Some(events);
        self
    }

    /// Ends early once it has taken about this long, so that a search can show its progress between parts.
    /// It always reads at least one page or segment. [`stopped_at`](Self::stopped_at) says where to go on.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.query.time_limit = Some(limit);
        self
    }

    /// Only the events with this value in the stream's [key field](crate::Policy::key_field), found without a scan.
    /// A gap stops it only if the key may have had events there.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.query.key = Some(Bytes::copy_from_slice(key.as_ref()));
        self
    }

    /// Only the events for which this holds. Of several conditions, all must hold.
    ///
    /// The archive skips row groups by their statistics, and decodes the other fields only of the rows that match.
    pub fn matching(mut self, condition: Condition) -> Self {
        self.query.conditions = self.query.conditions.iter().cloned().chain([condition]).collect();
        self
    }

    /// Says that only these fields are needed. Archived events then come without most others, and faster.
    pub fn needing<S: Into<String>>(mut self, fields: impl IntoIterator<Item = S>) -> Self {
        self.query.fields = Some(fields.into_iter().map(Into::into).collect());
        self
    }

    /// Waits for new events once it has caught up. It outlasts outages, and leaves nothing on the server.
    ///
    /// If the log loses events that it has given out, as in a failover, that is a gap.
    pub fn follow(mut self) -> Self {
        self.query.follow = true;
        self
    }

    /// Starts after the place that [`save_cursor`](Self::save_cursor) last saved under this name, if it has.
    pub fn cursor(mut self, name: impl Into<String>) -> Self {
        self.query.cursor = Some(name.into());
        self
    }

    /// Starts after an event that an earlier read gave, such as the last one that a read model has stored.
    /// With `None` it starts at the beginning, and fails if that has expired.
    ///
    /// If the log no longer has that event, as after a failover, that is a gap with the cause
    /// [`RolledBack`](crate::GapCause::RolledBack). A window that merely starts after it cannot tell.
    pub fn resume_after(mut self, last: impl Into<Option<EventId>>) -> Self {
        let last = last.into();
        self.query.resumes = last.is_some();
        self.query.window.after = Some(last.map_or(EntryId::MIN, EventId::entry));
        self
    }

    /// Goes on past missing history, which is otherwise a `HistoryMissing` error. A damaged or
    /// missing segment is still an error.
    pub fn allow_gaps(mut self) -> Self {
        self.allow_gaps = true;
        self
    }

    /// The next events that are ready together, or `None` at the end. This is cheaper than taking one at a time.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Event>>> {
        std::future::poll_fn(|context| self.poll_fill(context)).await?;
        let batch: Vec<_> = std::mem::take(&mut self.ready).collect();
        self.position = batch.last().map(Event::id).or(self.position);
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    /// The last event given out. To resume, read [after](Window::after) it, or in reverse [before](Window::before) it.
    pub fn position(&self) -> Option<EventId> {
        self.position
    }

    /// Once the read has ended: how far it had looked, if its [time limit](Self::time_limit) ended it.
    /// To go on, read [after](Window::after) this, or in reverse [before](Window::before) it.
    pub fn stopped_at(&self) -> Option<EntryId> {
        self.task.as_ref()?.stopped_at.get().copied()
    }

    /// Saves the position under the [cursor](Self::cursor)'s name. Call it once the events so far have been dealt with.
    pub async fn save_cursor(&self) -> Result<()> {
        let name =
            self.query.cursor.as_ref().ok_or_else(|| error!(Invalid, "this read has no cursor to save"))?;
        let Some(position) = self.position else { return Ok(()) };
        self.storage
            .live
            .save_cursor(name, position.entry())
            .await
            .map_err(|error| error.at(self.storage.name()))
    }

    /// The first thousand gaps that [`allow_gaps`](Self::allow_gaps) has let it pass.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Takes the [gaps](Self::gaps) out of that list, which makes room for later ones. A long-lived follower needs this.
    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps)
    }

    #[doc(hidden)]
    pub fn cost(&self) -> ReadCost {
        self.task.as_ref().map_or_else(ReadCost::default, |ReadTask { cost, .. }| ReadCost {
            live_entries: cost.live_entries.load(Ordering::Relaxed),
            row_groups: cost.row_groups.load(Ordering::Relaxed),
        })
    }

    /// How many events it would give, without following or a time limit. Whole segments and row groups are counted unread.
    pub async fn total(mut self) -> Result<u64> {
        let limit = self.query.limit;
        let mut total = self.skip_archived().await.map_err(|error| error.at(self.storage.name()))?;
        self.query.limit = limit.map(|limit| limit.saturating_sub(total));
        self.query.follow = false;
        self.query.time_limit = None;
        // Counting needs no fields.
        self.query.fields = Some(Arc::default());
        while let Some(events) = self.next_batch().await? {
            total += events.len() as u64;
        }
        Ok(limit.map_or(total, |limit| limit.min(total)))
    }

    /// Moves the start past the archive, if its index can count what lies there, and returns that count.
    async fn skip_archived(&mut self) -> Result<u64> {
        if self.query.key.is_some() || !self.query.conditions.is_empty() || self.query.cursor.is_some() {
            return Ok(0);
        }
        let window = self.query.window;
        let StorageView { live_state, manifest, .. } = match window.after {
            Some(after) => sync::observe_after(&self.storage, after).await?,
            None => sync::observe(&self.storage).await?,
        };
        let after = window.after.unwrap_or(manifest.floor);
        let archived = IdRange::new(after, window.through.min(manifest.last_archived_id()));
        // Whether a read meets a gap before its limit is for the read itself to find.
        let has_gap = manifest.missing_ranges().any(|gap| gap.overlaps(IdRange::new(after, window.through)));
        if archived.is_empty() || (has_gap && !self.allow_gaps) {
            return Ok(0);
        }
        self.query.window.after = Some(archived.through);
        self.storage.volume_for(&live_state)?.count(&manifest, archived).await
    }

    /// Leaves `ready` empty only at the end.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        while self.ready.len() == 0 && !self.has_failed {
            let task = self.task.get_or_insert_with(|| start_read(&self.storage, self.query.clone()));
            match ready!(task.poll_next(context))? {
                None => break,
                Some(ReadStep::Events(events)) => self.ready = events.into_iter(),
                Some(ReadStep::Gap(gap) | ReadStep::RolledBack(gap)) if self.allow_gaps => {
                    if self.gaps.len() < MAX_LISTED_GAPS {
                        self.gaps.push(gap);
                    }
                }
                Some(ReadStep::Gap(gap) | ReadStep::RolledBack(gap)) => {
                    self.has_failed = true;
                    return Poll::Ready(Err(Error::from_gap(gap).at(self.storage.name())));
                }
                Some(ReadStep::Reached(_) | ReadStep::Erased) => {}
                Some(ReadStep::Interrupted(error)) => {
                    tracing::warn!(stream = %self.storage.name(), %error, "following is interrupted")
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl futures::Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ready.len() == 0 {
            ready!(self.poll_fill(context))?;
        }
        let event = self.ready.next();
        self.position = event.as_ref().map(Event::id).or(self.position);
        Poll::Ready(event.map(Ok))
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("stream", self.storage.name())
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
