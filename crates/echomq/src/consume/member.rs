//! One member's loop: show life, get events, count attempts, start handlers, settle.
//!
//! It takes its own unfinished events first, then what the group is owed, then new ones.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::desk::{Desk, Item};
use super::owed::{self, Feed};
use super::server::{Fetched, Owned, Range, Server};
use super::{Delivery, Group, Start};
use crate::connector::Doorbell;
use crate::error::{Error, ErrorKind, Result, error, task_failed};
use crate::event::Event;
use crate::handler::{Running, Verdict};
use crate::id::{EntryId, Gap, GapCause, token};
use crate::keys::check_name;
use crate::live::PageSize;
use crate::retry::Retry;

/// Prefetching aims at about this much work, so that slow handlers leave the rest to peers.
const PREFETCH_TIME: Duration = Duration::from_millis(100);
/// Handlers that get through this many events in that time have their next page read ahead.
const READ_AHEAD_FROM: usize = 256;
/// How often a draining member looks whether its peers have finished.
const DRAIN_CHECK: Duration = Duration::from_millis(50);

pub(super) struct Member {
    group: Group,
    server: Server,
    desk: Desk,
    running: Running<Item>,
    entered: bool,
    /// An id that the group had finished everything through; none before the first heartbeat.
    finished: Option<EntryId>,
    claims: u64,
    claim_cursor: EntryId,
    next_sync: Instant,
    /// Whether the last heartbeat may have left events for us to take over.
    more_to_claim: bool,
    /// Ours, and yet to be read.
    backlog: VecDeque<Owned>,
    loading: Option<Loading>,
    owed: Option<Range>,
    feed: Option<Feed>,
    /// The next page, asked for while the last one is being handled.
    ahead: Option<AbortOnDropHandle<Result<Fetched>>>,
    /// The position at which the stream had nothing more.
    dry_at: Option<EntryId>,
    size: PageSize,
    prefetch: (usize, Instant),
    /// Set once it is stopping, to what it will return.
    ending: Option<Result<()>>,
}

/// A read in the background, and those of its events that are still ours.
type Loading = (AbortOnDropHandle<Result<Vec<Event>>>, BTreeMap<EntryId, Owned>);

/// What the loop does after a turn.
enum Next {
    Turn,
    Wait,
    Pause(Duration),
    Leave,
}

impl Member {
    pub(super) fn new(group: Group) -> Result<Self> {
        let member =
            group.member.clone().unwrap_or_else(|| format!("emq-{}-{}", std::process::id(), &token()[..8]));
        super::admin::check_group(&group.name)?;
        check_name("member", &member)?;
        Ok(Self {
            server: Server { live: group.tiers.live.clone(), group: group.name.clone(), member },
            desk: Desk::new(group.order_by.clone()),
            group,
            running: Running::new(),
            entered: false,
            finished: None,
            claims: 0,
            claim_cursor: EntryId::MIN,
            next_sync: Instant::now(),
            more_to_claim: false,
            backlog: VecDeque::new(),
            loading: None,
            owed: None,
            feed: None,
            ahead: None,
            dry_at: None,
            size: PageSize::default(),
            prefetch: (1, Instant::now()),
            ending: None,
        })
    }

    pub(super) async fn run<F>(mut self, handler: impl Fn(Delivery) -> F + Send + Sync) -> Result<()>
    where
        F: Future<Output: Into<Verdict>> + Send + 'static,
    {
        let (mut stop, mut doorbell) = (self.group.pace.take_stop(), Doorbell::new(self.server.live.aside()));
        let mut retry = Retry::default();
        self.enter().await?;
        loop {
            if self.ending.is_none() && futures::poll!(&mut stop).is_ready() {
                self.ending = Some(Ok(()));
            }
            let next = match self.turn(&handler).await {
                Ok(Next::Leave) => return self.ending.unwrap_or(Ok(())),
                Ok(next) => next,
                Err(error) => self.recover(error, &mut retry)?,
            };
            let deadline = match next {
                Next::Pause(pause) => Instant::now() + pause,
                _ => self.deadline(),
            };
            let (working, dry_at) = (self.entered && self.ending.is_none(), self.dry_at);
            let listening = working && dry_at.is_some() && self.is_hungry();
            let woken = tokio::select! {
                biased;
                verdicts = self.running.finished() => {
                    verdicts?.into_iter().for_each(|(item, verdict)| self.desk.finished(item, verdict, &self.group.pace));
                    if self.entered { retry = Retry::default() }
                    Ok(())
                }
                () = &mut stop, if self.ending.is_none() => { self.ending = Some(Ok(())); Ok(()) }
                Some(loaded) = async { Some((&mut self.loading.as_mut()?.0).await) }, if working => self.loaded(loaded.map_err(task_failed).flatten()).await,
                Some(met) = async { Some(self.feed.as_mut().filter(|feed| feed.is_starved())?.fill().await) }, if working => self.fed(met).await,
                Some(fetched) = async { Some(self.ahead.as_mut()?.await) } => {
                    self.ahead = None;
                    fetched.map_err(task_failed).flatten().map(|fetched| { self.fetched(fetched); })
                }
                () = doorbell.ring(|| self.server.live.wait_past(dry_at.unwrap_or_default())), if listening => { self.dry_at = None; Ok(()) }
                () = tokio::task::yield_now(), if matches!(next, Next::Turn) => Ok(()),
                () = tokio::time::sleep_until(deadline) => { self.dry_at = None; Ok(()) }
            };
            if let Err(error) = woken
                && let Next::Pause(pause) = self.recover(error, &mut retry)?
            {
                tokio::time::sleep(pause).await;
            }
        }
    }

    /// Reconciles, and makes the group if it is not there. Returns whether it made it.
    pub(super) async fn enter(&mut self) -> Result<bool> {
        let tiers = Arc::clone(&self.group.tiers);
        let (facts, floor) = match tiers.reconcile().await {
            Ok(view) => (view.facts, view.manifest.floor),
            // A group that exists need not wait for the store: whoever repairs the stream later owes it what it missed.
            Err(error) if error.is_transient() => {
                let facts = tiers.live.facts().await?;
                if !facts.groups.iter().any(|group| group.name == self.group.name) {
                    return Err(error);
                }
                (facts, EntryId::MIN)
            }
            Err(error) => return Err(error),
        };
        let start = match (self.finished, self.group.start) {
            // The server has lost the group. Where it has lost the stream too, all that is there now is new.
            (Some(finished), _) if facts.last.is_none() && facts.top < finished => "oldest".to_owned(),
            (Some(finished), _) => finished.to_string(),
            (None, Start::Existing) => "existing".to_owned(),
            (None, Start::New) => "new".to_owned(),
            (None, Start::Beginning) if facts.last.is_none() => "oldest".to_owned(),
            (None, Start::Beginning) => floor.to_string(),
            (None, Start::At(at)) => at.first().before().to_string(),
        };
        self.server.live = tiers.live.pinned(facts.link);
        let made =
            self.server.join(&start, self.finished.is_some()).await.map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    error!(NotFound, "it has no group {}; say where a new one starts", self.group.name)
                }
                _ => error,
            })?;
        (self.entered, self.next_sync, self.dry_at) = (true, Instant::now(), None);
        Ok(made)
    }

    /// Trouble with the server or the store is waited out. Anything else stops the member gracefully.
    fn recover(&mut self, error: Error, retry: &mut Retry) -> Result<Next> {
        (self.feed, self.loading, self.ahead) = (None, None, None);
        if self.ending.is_some() && self.running.len() == 0 {
            return Err(self.ending.take().and_then(Result::err).unwrap_or(error));
        }
        if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NotFound) {
            tracing::warn!(stream = %self.group.tiers.name(), group = self.group.name, %error, "the member is backing off");
            self.entered = false;
        } else if !matches!(self.ending, Some(Err(_))) {
            self.ending = Some(Err(error));
        }
        Ok(Next::Pause(retry.next_pause()))
    }

    fn free(&self) -> usize {
        if self.ending.is_some() { 0 } else { self.group.pace.concurrency - self.running.len() }
    }

    fn is_hungry(&self) -> bool {
        self.wants(self.free())
    }

    fn wants(&self, events: usize) -> bool {
        self.desk.is_hungry(events) && self.loading.is_none() && self.ahead.is_none()
    }

    fn deadline(&self) -> Instant {
        let retry =
            self.desk.next_retry().filter(|due| self.free() > 0 && *due > Instant::now() - PREFETCH_TIME);
        let drain = (self.group.pace.drain && self.running.len() == 0).then(|| Instant::now() + DRAIN_CHECK);
        retry.into_iter().chain(drain).fold(self.next_sync, Instant::min)
    }

    async fn turn<F>(&mut self, handler: &(impl Fn(Delivery) -> F + Sync)) -> Result<Next>
    where
        F: Future<Output: Into<Verdict>> + Send + 'static,
    {
        if !self.entered {
            self.enter().await?;
        }
        if Instant::now() >= self.next_sync
            || self.more_to_claim && self.is_hungry() && self.backlog.is_empty()
        {
            self.sync().await?;
        }
        let refilled = self.is_hungry() && self.refill().await?;

        // A step would wait behind the page that is on its way, so verdicts are gathered for it meanwhile.
        if self.ahead.is_some() && self.running.len() > 0 {
            return Ok(Next::Wait);
        }
        let starting = self.desk.pick(self.free());
        if !starting.is_empty() || self.desk.has_news() {
            let allowed = self
                .server
                .step(self.claims, self.desk.first_attempts(), &starting, &self.desk.acks, &self.desk.notes)
                .await;
            if allowed.is_ok() {
                self.desk.acks.clear();
                self.desk.notes.clear();
                self.dry_at = self.dry_at.filter(|_| !self.group.pace.drain);
            }
            if !matches!(allowed, Ok(true)) {
                self.desk.put_back(starting);
                self.next_sync = Instant::now();
                return allowed.map(|_| Next::Turn);
            }
            self.read_ahead().await;
            for mut item in starting {
                self.desk.started(&mut item);
                let delivery = Delivery { event: item.event.clone(), attempt: item.attempts };
                self.running.start(item, || handler(delivery));
            }
        }
        if self.ending.is_some() && self.running.len() == 0 {
            self.catch_up().await?;
            return self.server.leave().await.map(|()| Next::Leave);
        }
        let more = refilled
            || self.dry_at.is_none() && self.owed.is_none()
            || self.more_to_claim
            || !self.backlog.is_empty();
        Ok(if more && self.is_hungry() { Next::Turn } else { Next::Wait })
    }

    async fn sync(&mut self) -> Result<()> {
        // What is on its way is ours already, and would be taken for missing.
        self.catch_up().await?;
        let wanted = if self.is_hungry() && self.backlog.is_empty() { self.appetite().get() } else { 0 };
        let synced = self
            .server
            .sync(self.group.pace.lease, self.finished.is_none(), wanted, self.claim_cursor)
            .await?;
        let mut missing = self.desk.compare(synced.owned);
        if let Some((_, loading)) = &mut self.loading {
            loading.retain(|id, _| missing.binary_search_by_key(id, |owned| owned.id).is_ok());
            missing.retain(|owned| !loading.contains_key(&owned.id));
        }
        self.more_to_claim = wanted == 0 || synced.taken > 0 || synced.cursor != EntryId::MIN;
        (self.claims, self.claim_cursor, self.finished) =
            (synced.claims, synced.cursor, Some(synced.finished));
        (self.backlog, self.owed, self.dry_at) = (missing.into(), synced.owed, None);
        self.next_sync = Instant::now() + self.group.pace.heartbeat();
        Ok(())
    }

    fn appetite(&self) -> PageSize {
        self.size.at_most(self.prefetch.0.max(self.free()) as u64)
    }

    /// Returns whether it got anywhere.
    async fn refill(&mut self) -> Result<bool> {
        let size = self.appetite();
        if !self.backlog.is_empty() {
            let count = size.get().min(self.backlog.len());
            let owned: BTreeMap<_, _> = self.backlog.drain(..count).map(|owned| (owned.id, owned)).collect();
            let load = owed::load(
                Arc::clone(&self.group.tiers),
                self.server.clone(),
                owned.keys().copied().collect(),
            );
            self.loading = Some((AbortOnDropHandle::new(tokio::spawn(load)), owned));
            return Ok(true);
        }
        if let Some(owed) = self.owed {
            self.feed.take_if(|feed| !feed.serves(owed));
            let feed = self.feed.get_or_insert_with(|| Feed::start(&self.group.tiers, owed));
            let Some((range, events)) = feed.front(owed, size.get()) else { return Ok(false) };
            let taken;
            (taken, self.owed) = self.server.take(range, &events).await?;
            if taken {
                self.got(&events);
                self.desk.add(events);
            }
            return Ok(true);
        }
        self.feed = None;
        if self.desk.release_deferred() || self.dry_at.is_some() {
            return Ok(self.dry_at.is_none());
        }
        let fetched = self.server.fetch(size).await?;
        Ok(self.fetched(fetched))
    }

    /// Keeps the server busy while the handlers are, if they are quick and the stream has more.
    async fn read_ahead(&mut self) {
        let older_work =
            self.more_to_claim || !self.backlog.is_empty() || self.owed.is_some() || self.desk.has_deferred();
        let worthwhile = self.dry_at.is_none() && self.prefetch.0 >= READ_AHEAD_FROM;
        if worthwhile && !older_work && self.ending.is_none() && self.wants(self.group.pace.concurrency) {
            let (server, size) = (self.server.clone(), self.appetite());
            self.ahead = Some(AbortOnDropHandle::new(tokio::spawn(async move { server.fetch(size).await })));
            // Otherwise it would be sent only behind the handlers that are about to start.
            tokio::task::yield_now().await;
        }
    }

    /// Takes in the page that is being read ahead, if one is.
    async fn catch_up(&mut self) -> Result<()> {
        if let Some(fetch) = self.ahead.take() {
            self.fetched(fetch.await.map_err(task_failed)??);
        }
        Ok(())
    }

    /// Returns whether there is now more to do before its events, if any, can start.
    fn fetched(&mut self, fetched: Fetched) -> bool {
        let Some(events) = fetched.events else {
            self.size.learn(0, fetched.bytes);
            self.next_sync = Instant::now();
            return true;
        };
        if self.group.pace.drain && events.is_empty() && fetched.owed.is_none() && fetched.outstanding == 0 {
            self.ending = Some(Ok(()));
        }
        self.got(&events);
        self.owed = fetched.owed;
        self.dry_at =
            (events.len() < fetched.asked).then(|| events.last().map_or(fetched.position, Event::entry));
        if self.owed.is_some() {
            self.desk.defer(events)
        } else {
            self.desk.add(events)
        }
        self.owed.is_some()
    }

    /// Adapts to the size of events and to the pace of the handlers.
    fn got(&mut self, events: &[Event]) {
        let sample = events.iter().step_by(8).map(|event| event.size() + 64);
        self.size.learn(events.len().div_ceil(8), sample.sum::<usize>().max(1));
        let (count, since) = self.prefetch;
        let count = if since.elapsed() < PREFETCH_TIME { count.min(events.len()) * 2 } else { count / 2 };
        self.prefetch = (count.max(1), Instant::now());
    }

    async fn loaded(&mut self, events: Result<Vec<Event>>) -> Result<()> {
        let (mut wanted, events) =
            (self.loading.take().map(|(_, wanted)| wanted).unwrap_or_default(), events?);
        self.got(&events);
        for event in events {
            if let Some(owned) = wanted.remove(&event.entry()) {
                self.desk.resume(event, owned, &self.group.pace);
            }
        }
        let gone: Vec<_> = wanted.into_keys().collect();
        let (Some(first), Some(&last)) = (gone.first(), gone.last()) else { return Ok(()) };
        self.lose(Gap::new(first.before(), last, Some(gone.len() as u64), GapCause::Removed), &gone).await
    }

    async fn fed(&mut self, met: Result<Option<Gap>>) -> Result<()> {
        match met? {
            Some(gap) => self.lose(gap, &[]).await,
            None => Ok(()),
        }
    }

    async fn lose(&mut self, gap: Gap, ids: &[EntryId]) -> Result<()> {
        if !self.server.lose(&gap, ids).await? {
            return Ok(());
        }
        tracing::error!(stream = %self.group.tiers.name(), group = self.group.name, "{gap}");
        let place = format!(
            "the group {} has lost events, and will go on without them when it next runs",
            self.group.name
        );
        if self.group.allow_gaps { Ok(()) } else { Err(Error::from_gap(gap).at(place)) }
    }
}
