//! A read as the caller builds and consumes it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::{Query, Step, Steps};
use crate::error::{Error, Result, error};
use crate::event::Event;
use crate::id::{EventId, Gap, Window};
use crate::reconcile::{Tiers, View};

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
    tiers: Arc<Tiers>,
    query: Query,
    allow_gaps: bool,
    steps: Option<Steps>,
    failed: bool,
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
    pub(crate) fn new(tiers: Arc<Tiers>, window: Window) -> Self {
        let (query, ready) = (Query::of(window), Vec::new().into_iter());
        Self {
            tiers,
            query,
            allow_gaps: false,
            steps: None,
            failed: false,
            ready,
            position: None,
            gaps: Vec::new(),
        }
    }

    /// Newest first.
    pub fn reverse(mut self) -> Self {
        self.query.reverse = true;
        self
    }

    /// Stops after this many events, and fetches no more than it needs.
    pub fn limit(mut self, events: u64) -> Self {
        self.query.limit = Some(events);
        self
    }

    /// Only the events with this value in the stream's [key field](crate::Policy::key_field), found without a scan.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.query.key = Some(Bytes::copy_from_slice(key.as_ref()));
        self
    }

    /// Says that only these fields are needed. Archived events then come without most others, and faster.
    pub fn needing<S: Into<String>>(mut self, fields: impl IntoIterator<Item = S>) -> Self {
        self.query.fields = Some(fields.into_iter().map(Into::into).collect());
        self
    }

    /// Waits for new events once it has caught up. It outlasts outages, and leaves nothing on the server.
    pub fn follow(mut self) -> Self {
        self.query.follow = true;
        self
    }

    /// Starts after the place that [`save_cursor`](Self::save_cursor) last saved under this name, if it has.
    pub fn cursor(mut self, name: impl Into<String>) -> Self {
        self.query.cursor = Some(name.into());
        self
    }

    /// Goes on past missing history, which is otherwise a `HistoryMissing` error. A damaged or
    /// missing segment is still an error.
    pub fn allow_gaps(mut self) -> Self {
        self.allow_gaps = true;
        self
    }

    /// The next events that are ready together; never none of them. Cheaper than one at a time.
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

    /// Saves the position under the [cursor](Self::cursor)'s name. Call it once the events so far have been dealt with.
    pub async fn save_cursor(&self) -> Result<()> {
        let name =
            self.query.cursor.as_ref().ok_or_else(|| error!(Invalid, "this read has no cursor to save"))?;
        let Some(position) = self.position else { return Ok(()) };
        super::cursor::save(&self.tiers.live, name, position.entry())
            .await
            .map_err(|error| error.at(self.tiers.name()))
    }

    /// The first thousand gaps that [`allow_gaps`](Self::allow_gaps) has let it pass.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    #[doc(hidden)]
    pub fn cost(&self) -> ReadCost {
        self.steps.as_ref().map_or_else(ReadCost::default, |Steps { cost, .. }| ReadCost {
            live_entries: cost.live_entries.load(Ordering::Relaxed),
            row_groups: cost.row_groups.load(Ordering::Relaxed),
        })
    }

    /// How many events it would give, without following. Whole segments and row groups are counted unread.
    pub async fn total(mut self) -> Result<u64> {
        let limit = self.query.limit;
        let mut total = self.skip_archived().await.map_err(|error| error.at(self.tiers.name()))?;
        self.query.limit = limit.map(|limit| limit.saturating_sub(total));
        (self.query.follow, self.query.fields) = (false, Some(Arc::default()));
        while let Some(events) = self.next_batch().await? {
            total += events.len() as u64;
        }
        Ok(limit.map_or(total, |limit| limit.min(total)))
    }

    /// Moves the start past the archive, if its index can count what lies there, and returns that count.
    async fn skip_archived(&mut self) -> Result<u64> {
        if self.query.key.is_some() || self.query.cursor.is_some() {
            return Ok(0);
        }
        let window = self.query.window;
        let View { facts, manifest, .. } = self.tiers.view(window.after).await?;
        let (after, through) =
            (window.after.unwrap_or(manifest.floor), window.through.min(manifest.last_entry()));
        // Which gaps a read meets before its limit is for the read itself to find.
        if after >= through
            || !self.allow_gaps && manifest.missing().any(|gap| gap.overlaps(after, window.through))
        {
            return Ok(0);
        }
        self.query.window.after = Some(through);
        self.tiers.volume_for(&facts)?.count(&manifest, after, through).await
    }

    /// Leaves `ready` empty only at the end.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        while self.ready.len() == 0 && !self.failed {
            let steps = self.steps.get_or_insert_with(|| Steps::start(&self.tiers, self.query.clone()));
            match ready!(steps.poll_next(context))? {
                None => break,
                Some(Step::Events(events)) => self.ready = events.into_iter(),
                Some(Step::Gap(gap)) if self.allow_gaps => {
                    self.gaps.extend(Some(gap).filter(|_| self.gaps.len() < MAX_LISTED_GAPS));
                }
                Some(Step::Gap(gap)) => {
                    self.failed = true;
                    return Poll::Ready(Err(Error::from_gap(gap).at(self.tiers.name())));
                }
                Some(Step::Reached(_)) => {}
                Some(Step::Interrupted(error) | Step::RolledBack(error)) => {
                    tracing::warn!(stream = %self.tiers.name(), %error, "following is interrupted")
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
            .field("stream", self.tiers.name())
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
