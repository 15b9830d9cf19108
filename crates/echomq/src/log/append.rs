//! An append as the caller builds it: its events, its conditions and its limits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::{Durability, Log};
use crate::error::{Result, error};
use crate::event::NewEvent;
use crate::id::{BrandedId, EntryId, EventId};
use crate::live::{Outcome, Part, Terms};
use crate::reconcile::{RACES, too_busy};

const ONCE_WINDOW: Duration = Duration::from_secs(600);
const MAX_TOKEN: usize = 1024;

/// An append that is sent when it is awaited. It lands once and whole, or not at all.
///
/// If the future is dropped it may still land, once and whole.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// let placed = orders.append([("type", "placed")]).expect(None).await?;
/// let paid = orders.append([("type", "paid")]).expect(placed).once("payment-17").await?;
/// assert_eq!(orders.append([("type", "paid")]).once("payment-17").await?, paid);
/// # Ok(()) }
/// ```
#[must_use = "nothing is appended until this is awaited"]
pub struct Append<T> {
    log: Arc<Log>,
    part: Part,
    waits: Vec<Durability>,
    output: fn(Vec<EventId>) -> Option<T>,
}

fn or_none(id: impl Into<Option<EventId>>) -> EntryId {
    id.into().map_or(EntryId::MIN, EventId::entry)
}

impl<T> Append<T> {
    pub(crate) fn new(log: Arc<Log>, events: Vec<NewEvent>, output: fn(Vec<EventId>) -> Option<T>) -> Self {
        Self { log, part: Part { events, terms: None }, waits: Vec::new(), output }
    }

    pub(crate) fn with_terms(mut self, change: impl FnOnce(&mut Terms)) -> Self {
        change(self.part.terms.get_or_insert_default());
        self
    }

    /// Fails with `Conflict` unless this is the last id ever appended, or `None` and there has been none.
    pub fn expect(self, top: impl Into<Option<EventId>>) -> Self {
        self.with_terms(|terms| terms.top = Some(or_none(top)))
    }

    /// Fails with `Conflict` unless this is the last event with this key, or `None` and there is none.
    /// It may be given for several keys, and needs a [key field](crate::Policy::key_field).
    pub fn expect_key(self, key: impl AsRef<[u8]>, head: impl Into<Option<EventId>>) -> Self {
        self.with_terms(|terms| terms.keys.push((key.as_ref().to_vec(), or_none(head))))
    }

    /// A repeat with this token within ten minutes appends nothing, and returns the first ids.
    pub fn once(self, token: impl Into<String>) -> Self {
        self.once_within(token, ONCE_WINDOW)
    }

    /// Like [`once`](Self::once), with a window of your choice.
    pub fn once_within(self, token: impl Into<String>, window: Duration) -> Self {
        self.with_terms(|terms| terms.once = Some((token.into(), window)))
    }

    /// Moves a named counter from `from` to `to` in the same step, or fails with `Conflict` if it is
    /// not at `from`. Counters start at 0 and never expire, so an import can resume after any delay
    /// from [`Stream::progress`](crate::Stream::progress).
    pub fn progress(self, name: impl Into<String>, from: u64, to: u64) -> Self {
        self.with_terms(|terms| terms.progress = Some((name.into(), from, to)))
    }

    /// Also waits until the append is this durable, or fails with `OutcomeUnknown`. Given more than
    /// once, it waits for each.
    pub fn wait_for(mut self, durability: Durability) -> Self {
        self.waits.push(durability);
        self
    }
}

impl<T: Send + 'static> IntoFuture for Append<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { log, part, waits, output } = self;
        Box::pin(async move {
            let landed = log.append(part, &waits).await.map_err(|error| error.at(log.tiers.name()))?;
            output(landed.ids)
                .ok_or_else(|| error!(Conflict, "that token was first used for a batch of another size"))
        })
    }
}

impl<T> fmt::Debug for Append<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Append").field("events", &self.part.events.len()).finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct Landed {
    pub(crate) ids: Vec<EventId>,
    /// Each job's id, and whether it is new.
    pub(crate) jobs: Vec<(BrandedId, bool)>,
}

impl Log {
    pub(crate) async fn append(&self, mut part: Part, waits: &[Durability]) -> Result<Landed> {
        let bytes = self.check(&part)?;
        if part.events.is_empty() && part.terms.is_none() {
            return Ok(Landed::default());
        }
        for &durability in waits {
            Box::pin(self.check_durability(durability)).await?;
        }
        for _ in 0..RACES {
            for job in part.terms.iter_mut().flat_map(|terms| &mut terms.jobs).filter(|job| job.minted) {
                job.id = Some(BrandedId::job(self.minter.mint()?));
            }
            let sent = self.submit(part, bytes).await?;
            part = sent.part;
            match sent.outcome {
                Outcome::Refused(error) => return Err(error),
                Outcome::HeadsBehind => Box::pin(super::heads::catch_up(&self.tiers)).await?,
                Outcome::JobIdTaken => {}
                Outcome::Landed { ids, known_jobs } => {
                    for &durability in waits {
                        Box::pin(self.await_durability(durability, &sent.batch)).await?;
                    }
                    let jobs = part.jobs().iter().enumerate();
                    let jobs = jobs.filter_map(|(place, job)| {
                        Some((job.id?, known_jobs.binary_search(&place).is_err()))
                    });
                    return Ok(Landed { ids, jobs: jobs.collect() });
                }
            }
        }
        Err(too_busy())
    }

    /// Refuses a part that is past a limit or makes no sense, and returns its size.
    fn check(&self, part: &Part) -> Result<usize> {
        let (events, jobs) = (&part.events, part.jobs());
        if events.len() + jobs.len() > NewEvent::MAX_BATCH_LEN {
            return Err(error!(
                Invalid,
                "a batch of {} is past the limit of 10,000",
                events.len() + jobs.len()
            ));
        }
        let mut bytes = 0;
        for event in events {
            event.check()?;
            let branded = event.id().map_or(self.tiers.live.keys.branded, |id| id.branded().is_some());
            if !branded && event.fields().next().is_none() {
                return Err(error!(Invalid, "a plain entry needs at least one field"));
            }
            bytes += event.size();
        }
        if let Some([a, b]) = events
            .array_windows()
            .find(|[a, b]| (a.id().is_some() || b.id().is_some()) && (a.id().is_none() || a.id() >= b.id()))
        {
            return Err(error!(
                Invalid,
                "given ids must rise through the whole batch, but {:?} is followed by {:?}",
                a.id(),
                b.id()
            ));
        }
        if let Some(terms) = &part.terms {
            let names =
                terms.once.iter().map(|(token, _)| token).chain(terms.progress.iter().map(|(name, ..)| name));
            if names.into_iter().any(|name| name.is_empty() || name.len() > MAX_TOKEN) {
                return Err(error!(Invalid, "a token or a counter's name must be 1 to {MAX_TOKEN} bytes"));
            }
            bytes += terms.keys.iter().map(|(key, _)| key.len()).sum::<usize>();
        }
        for job in jobs {
            if self.tiers.name().queue().is_none() {
                return Err(error!(
                    Invalid,
                    "a raw key is in no queue, so jobs cannot be enqueued with its events"
                ));
            }
            if job.payload.len() > NewEvent::MAX_BYTES {
                return Err(error!(
                    Invalid,
                    "a payload of {} bytes is past the limit of 8 MiB",
                    job.payload.len()
                ));
            }
            if let Some(id) = job.id.filter(|id| id.brand() != "JOB") {
                return Err(error!(Invalid, "{id} is not a job's id, which starts with JOB"));
            }
            bytes += job.payload.len();
        }
        if bytes > NewEvent::MAX_BATCH_BYTES {
            return Err(error!(Invalid, "a batch of {bytes} bytes is past the limit of 64 MiB"));
        }
        Ok(bytes)
    }
}
