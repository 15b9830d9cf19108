//! The merge-read: the archive up to its last id, the live entries after it, and a check behind
//! every live page that the seam has not moved over it. No gap, no overlap.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::heads::{self, KeyPlan};
use super::seam::{self, Mark};
use crate::archive::{Filter, Scan};
use crate::connector::Aside;
use crate::error::{Error, Result, error, task_failed};
use crate::event::Event;
use crate::id::{EntryId, Gap, Window};
use crate::live::{LivePage, PageSize};
use crate::reconcile::{Tiers, View};
use crate::retry::Retry;

/// A follower with an end stops once the server's clock is this far past it.
const LATE_MS: u64 = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub(crate) window: Window,
    pub(crate) reverse: bool,
    pub(crate) follow: bool,
    pub(crate) limit: Option<u64>,
    pub(crate) fields: Option<Arc<[String]>>,
    /// Only these entries, in order.
    pub(crate) ids: Option<Arc<[EntryId]>>,
    pub(crate) key: Option<Bytes>,
    pub(crate) cursor: Option<String>,
}

impl Query {
    pub(crate) fn of(window: Window) -> Self {
        Self {
            window,
            reverse: false,
            follow: false,
            limit: None,
            fields: None,
            ids: None,
            key: None,
            cursor: None,
        }
    }
}

pub(crate) enum Step {
    /// Never empty.
    Events(Vec<Event>),
    /// Comes before any event within it. The read goes on.
    Gap(Gap),
    /// Everything through this id has been given. A follower now waits; any other read ends.
    Reached(EntryId),
    /// A follower has lost the server or the store, and keeps trying.
    Interrupted(Error),
    /// The server has lost events that a follower was given. The follower goes on.
    RolledBack(Error),
}

#[derive(Default)]
pub(crate) struct Cost {
    pub(crate) live_entries: AtomicU64,
    pub(crate) row_groups: AtomicU64,
}

/// A read that runs one step ahead of its consumer.
pub(crate) struct Steps {
    steps: mpsc::Receiver<Step>,
    task: Option<AbortOnDropHandle<Result<()>>>,
    pub(crate) cost: Arc<Cost>,
}

impl Steps {
    pub(crate) fn start(tiers: &Arc<Tiers>, query: Query) -> Self {
        let (out, steps) = mpsc::channel(1);
        let (tiers, cost) = (Arc::clone(tiers), Arc::<Cost>::default());
        let task = tokio::spawn(read(tiers, query, out, Arc::clone(&cost)));
        Self { steps, task: Some(AbortOnDropHandle::new(task)), cost }
    }

    /// The end comes from the task's own result, so a read that dies is never taken for a whole one.
    pub(crate) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Step>>> {
        if let Some(step) = std::task::ready!(self.steps.poll_recv(context)) {
            return Poll::Ready(Ok(Some(step)));
        }
        let Some(task) = &mut self.task else { return Poll::Ready(Ok(None)) };
        let ending = std::task::ready!(std::pin::Pin::new(task).poll(context));
        self.task = None;
        Poll::Ready(ending.map_err(task_failed).flatten().map(|()| None))
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Step>> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }
}

fn read(
    tiers: Arc<Tiers>,
    query: Query,
    out: mpsc::Sender<Step>,
    cost: Arc<Cost>,
) -> BoxFuture<'static, Result<()>> {
    Box::pin(async move {
        let mut retry = Retry::default();
        loop {
            match Reader::open(Arc::clone(&tiers), query.clone(), out.clone(), Arc::clone(&cost)).await {
                Ok(reader) => break reader.run().await,
                Err(error) if query.follow && error.is_transient() => {
                    drop(out.send(Step::Interrupted(error)).await)
                }
                Err(error) => break Err(error),
            }
            retry.pause().await;
        }
        .map_err(|error| error.at(tiers.name()))
    })
}

struct Reader {
    tiers: Arc<Tiers>,
    query: Query,
    view: View,
    /// What is left to read: `(after, through]`.
    after: EntryId,
    through: EntryId,
    /// Whether the lower end is "the oldest event kept".
    open: bool,
    mark: Option<Mark>,
    key: Option<KeyPlan>,
    reported: Vec<Gap>,
    size: PageSize,
    doorbell: Aside,
    out: mpsc::Sender<Step>,
    cost: Arc<Cost>,
}

impl Reader {
    async fn open(
        tiers: Arc<Tiers>,
        mut query: Query,
        out: mpsc::Sender<Step>,
        cost: Arc<Cost>,
    ) -> Result<Self> {
        if query.reverse && (query.follow || query.cursor.is_some()) {
            return Err(error!(Invalid, "a read in reverse can neither follow nor keep a cursor"));
        }
        if query.follow && tiers.live.connector.is_offline() {
            return Err(error!(Invalid, "following needs a server, and the bus is offline"));
        }
        let mut mark = None;
        if let Some(name) = &query.cursor
            && let Some((id, passed)) = super::cursor::load(&tiers.live, name).await?
        {
            (query.window.after, mark) = (Some(id), passed.map(|passed| (id, passed)));
        }
        let after = query.window.after.unwrap_or_default();
        let view = tiers.view(Some(after)).await?;
        let key = match &query.key {
            Some(key) => Some(heads::plan(&tiers, &view, key.clone()).await?),
            None => None,
        };
        let end = if query.follow { EntryId::MAX } else { view.top().max(view.manifest.gapped()) };
        let mark = mark.or((after >= view.facts.top).then_some((view.facts.top, view.facts.added)));
        let (through, open, doorbell) =
            (query.window.through.min(end), query.window.after.is_none(), tiers.live.aside());
        Ok(Self {
            tiers,
            query,
            view,
            after,
            through,
            open,
            mark,
            key,
            reported: Vec::new(),
            size: PageSize::default(),
            doorbell,
            out,
            cost,
        })
    }

    async fn run(mut self) -> Result<()> {
        let (end, mut retry) = (self.through, Retry::default());
        while self.after < self.through && self.query.limit != Some(0) && !self.out.is_closed() {
            match self.step().await {
                Ok(()) => retry = Retry::default(),
                Err(error) if self.query.follow && error.is_transient() => {
                    self.send(Step::Interrupted(error)).await;
                    retry.pause().await;
                }
                Err(error) => return Err(error),
            }
        }
        if self.query.limit != Some(0) && !self.query.follow {
            self.send(Step::Reached(end)).await;
        }
        Ok(())
    }

    /// Reads as much as comes from one place.
    async fn step(&mut self) -> Result<()> {
        if self.open {
            self.after = self.after.max(self.view.manifest.floor);
        }
        let (mut after, mut through) = self.up_to_next_gap().await;
        let filter = match (&self.key, &self.query.ids) {
            (Some(plan), _) => plan.narrow(&mut after, &mut through, self.query.reverse),
            (None, ids) => ids.clone().map_or(Filter::All, Filter::Ids),
        };
        let seam = self.view.manifest.last_entry();
        let archived = if self.query.reverse { through <= seam } else { after < seam };
        if after >= through {
            Ok(())
        } else if archived {
            self.read_archive(after, through.min(seam), filter).await
        } else if self.tiers.live.connector.is_offline() {
            self.pass(after.max(seam), through);
            Ok(())
        } else {
            self.read_live(after.max(seam), through, filter).await
        }
    }

    /// Reports the gaps that the read has come to, and returns what lies before the next one.
    async fn up_to_next_gap(&mut self) -> (EntryId, EntryId) {
        let (mut after, mut through, manifest) = (self.after, self.through, Arc::clone(&self.view.manifest));
        self.reported.retain(|gap| gap.overlaps(after, through));
        for gap in manifest.missing() {
            if !gap.overlaps(self.after, self.through) || self.reported.contains(&gap) {
                continue;
            }
            match self.query.reverse {
                false if gap.after > self.after => through = through.min(gap.after),
                true if gap.through < self.through => after = after.max(gap.through),
                _ => {
                    self.reported.push(gap.clone());
                    self.send(Step::Gap(gap)).await;
                }
            }
        }
        (after, through)
    }

    async fn read_archive(&mut self, after: EntryId, through: EntryId, filter: Filter) -> Result<()> {
        let Query { reverse, limit, ref fields, .. } = self.query;
        let scan = Scan { after, through, reverse, filter, fields: fields.clone(), limit };
        let volume = Arc::clone(self.tiers.volume_for(&self.view.facts)?);
        let mut blocks = volume.scan(&self.view.manifest, scan);
        while self.query.limit != Some(0) {
            match blocks.try_next().await {
                Ok(Some(events)) => {
                    self.cost.row_groups.fetch_add(1, Ordering::Relaxed);
                    self.emit(events).await;
                }
                Ok(None) => break,
                // The segment may have been merged or expired since the plan was made.
                Err(error) if volume.has_outdated(&self.view.manifest, &error) => {
                    return self.look_again(Some(EntryId::MIN)).await;
                }
                Err(error) => return Err(error),
            }
        }
        self.pass(after, through);
        Ok(())
    }

    async fn read_live(&mut self, after: EntryId, through: EntryId, filter: Filter) -> Result<()> {
        let LivePage { mut events, whole, facts } = self.fetch(after, through, &filter).await?;
        self.cost.live_entries.fetch_add(events.len() as u64, Ordering::Relaxed);
        let before = &self.view.facts;
        if facts.link != before.link || facts.epoch != before.epoch || facts.added < before.added {
            return self.look_again(Some(after)).await;
        }
        let settled = self.view.top();
        self.view.facts = facts;

        // A page in reverse vouches only for what is above its lowest entry, unless it reached the end.
        let end = events.last().map(Event::entry);
        let start = end.filter(|_| self.query.reverse && !whole).map_or(after, EntryId::before);
        if seam::needs_volume(&self.view, start, self.mark) {
            self.tiers.volume_for(&self.view.facts)?;
            return self.look_again(None).await;
        }
        let loss = seam::loss(&self.view, after, self.mark, self.open).filter(|_| start == after);
        let edge = self.view.facts.edge();
        if let Some(gap) = loss {
            // An archiver may have committed what is gone, and not yet said so.
            if self.view.has_history() && self.look_at_store().await? {
                return Ok(());
            }
            if self.query.reverse {
                filter.sift(&mut events);
                self.emit(events).await;
            }
            self.send(Step::Gap(gap)).await;
            self.pass(after, edge.min(through));
            return Ok(());
        }

        let count = events.len() as u64;
        self.mark = match (end, self.mark) {
            _ if self.query.reverse => self.mark,
            (Some(end), _) if end == self.view.facts.top => Some((end, self.view.facts.added)),
            (Some(end), Some((id, passed))) if id <= after => Some((end, passed + count)),
            _ => self.mark,
        };
        filter.sift(&mut events);
        self.emit(events).await;
        match end {
            Some(end) if !whole && self.query.reverse => self.pass(end.before(), through),
            Some(end) if !whole => self.pass(after, end),
            // Only entries that existed before the page was read are sure to be in it.
            _ if self.query.follow && through > settled => {
                return self.wait(end.unwrap_or(after).max(settled)).await;
            }
            _ => self.pass(after, through),
        }
        Ok(())
    }

    async fn fetch(&mut self, after: EntryId, through: EntryId, filter: &Filter) -> Result<LivePage> {
        let (live, reverse) = (&self.tiers.live, self.query.reverse);
        let Filter::Ids(ids) = filter else {
            if let (Some(limit), Filter::All) = (self.query.limit, filter) {
                self.size = self.size.at_most(limit);
            }
            return live.page(after, through, reverse, &mut self.size).await;
        };
        let mut ids: Vec<_> = ids.iter().copied().filter(|id| after < *id && *id <= through).collect();
        if reverse {
            ids.reverse();
        }
        live.pick(ids.into_iter()).await
    }

    async fn wait(&mut self, reached: EntryId) -> Result<()> {
        self.after = self.after.max(reached);
        if self.query.limit == Some(0)
            || self.through.ms() < self.view.facts.now_ms.saturating_sub(LATE_MS)
                && self.view.top() <= reached
        {
            self.after = self.through;
            return Ok(());
        }
        self.send(Step::Reached(self.after)).await;
        if self.view.top() > self.after {
            return Ok(());
        }
        self.doorbell.block(self.tiers.live.wait_past(self.after)).await
    }

    /// Whether the volume has moved on; if so, the view has too.
    async fn look_at_store(&mut self) -> Result<bool> {
        let moved =
            self.tiers.volume_for(&self.view.facts)?.refresh().await?.number > self.view.manifest.number;
        if moved {
            self.look_again(Some(EntryId::MIN)).await?;
        }
        Ok(moved)
    }

    async fn look_again(&mut self, after: Option<EntryId>) -> Result<()> {
        let view = self.tiers.view(after).await?;
        let removed = self.view.has_history() && view.manifest.history != self.view.manifest.history;
        let recounted = view.facts.added < self.view.facts.added || view.facts.epoch != self.view.facts.epoch;
        let shrunk = view.top() < self.view.top().min(self.through)
            || view.facts.added < self.view.facts.added && !view.has_history();
        if removed || shrunk && !self.query.follow {
            return Err(error!(
                HistoryMissing,
                "it was deleted or rolled back while events after {} through {} were still to be read",
                self.after,
                self.through.min(self.view.top())
            ));
        }
        if shrunk && view.top() < self.after {
            let taken_back = error!(
                HistoryMissing,
                "the server has lost the events after {} through {}, which had been read",
                view.top(),
                self.after
            );
            self.send(Step::RolledBack(taken_back)).await;
        }
        (self.view, self.mark) = (view, self.mark.filter(|_| !recounted));
        Ok(())
    }

    /// Notes that `(after, through]`, at the front of what is left, has been read.
    fn pass(&mut self, after: EntryId, through: EntryId) {
        if self.query.reverse {
            self.through = self.through.min(after);
        } else {
            self.after = self.after.max(through);
        }
    }

    async fn emit(&mut self, mut events: Vec<Event>) {
        if let Some(limit) = &mut self.query.limit {
            events.truncate((*limit).try_into().unwrap_or(usize::MAX));
            *limit -= events.len() as u64;
        }
        let Some(last) = events.last().map(Event::entry) else { return };
        self.pass(last.before(), last);
        self.open &= self.query.reverse;
        self.send(Step::Events(events)).await;
    }

    /// A consumer that has gone ends the read at the next step.
    async fn send(&self, step: Step) {
        if self.query.limit != Some(0) || matches!(step, Step::Events(_)) {
            drop(self.out.send(step).await);
        }
    }
}
