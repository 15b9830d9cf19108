//! Folds: replaying a log into a value, from the newest snapshot that fits.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Projection;
use super::snapshot::Snapshots;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::id::{At, EntryId, EventId, Window};
use crate::log::{Query, Step, Steps};
use crate::reconcile::Tiers;

/// What a fold can be over: the raw [`Event`], or any serde type.
pub trait FromEvent: Sized {
    /// Reads one event.
    fn from_event(event: &Event) -> Result<Self>;
}

impl FromEvent for Event {
    fn from_event(event: &Event) -> Result<Self> {
        Ok(event.clone())
    }
}

impl<T: DeserializeOwned> FromEvent for T {
    fn from_event(event: &Event) -> Result<Self> {
        event.decode()
    }
}

/// State that is derived from a log, one event at a time.
///
/// Snapshots hold it as JSON. One is kept only if it reads back equal, which is what `PartialEq` is for.
///
/// ```
/// use echomq::{EventId, Fold};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Deserialize)]
/// struct Paid { cents: u64 }
///
/// #[derive(Default, PartialEq, Serialize, Deserialize)]
/// struct Revenue { cents: u64 }
///
/// impl Fold for Revenue {
///     const NAME: &str = "revenue";
///     const VERSION: u32 = 1;
///     type Event = Paid;
///
///     fn apply(&mut self, paid: Paid, _: EventId) {
///         self.cents += paid.cents;
///     }
/// }
///
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let payments = echomq::Bus::ephemeral().await?.stream("shop", "payments")?;
/// let ids = payments.append_all([[("cents", "250")], [("cents", "100")]]).await?;
/// assert_eq!(payments.fold::<Revenue>().await?.state.cents, 350);
/// assert_eq!(payments.fold::<Revenue>().as_of(ids[0]).await?.state.cents, 250);
/// # Ok(()) }
/// ```
pub trait Fold: Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Names its snapshots.
    const NAME: &'static str;
    /// Change this whenever `apply`, `decode` or the state changes meaning, so that old snapshots are not used.
    const VERSION: u32;
    /// The only fields that it reads, if it reads few. The archive then decodes no others.
    const FIELDS: Option<&'static [&'static str]> = None;

    /// What it is a fold over.
    type Event: FromEvent;

    /// Takes in one event. It must depend on nothing but the state and the event.
    fn apply(&mut self, event: Self::Event, id: EventId);

    /// Reads one event. Override it to upgrade old shapes. An error stops the fold; nothing is skipped.
    fn decode(event: &Event) -> Result<Self::Event> {
        Self::Event::from_event(event)
    }
}

/// A state, and how far into the log it reaches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Folded<S> {
    /// The state.
    pub state: S,
    /// The last event that it includes.
    pub id: Option<EventId>,
}

/// Has a decoder's error name its event.
pub(super) fn decoded<T>(event: &Event, decode: impl FnOnce(&Event) -> Result<T>) -> Result<T> {
    let named = |error: Error| error.to_string().contains(&event.id().to_string());
    decode(event).map_err(|error| {
        if named(error.clone()) { error } else { error.at(format_args!("event {}", event.id())) }
    })
}

impl<F: Fold> Folded<F> {
    pub(super) fn apply(&mut self, event: &Event) -> Result<()> {
        self.state.apply(decoded(event, F::decode)?, event.id());
        self.id = Some(event.id());
        Ok(())
    }
}

/// A fold that runs when it is awaited. It fails if history that it needs is gone. [`Fold`] has an example.
#[must_use = "nothing is folded until this is awaited"]
pub struct Folding<F> {
    tiers: Arc<Tiers>,
    through: EntryId,
    allow_gaps: bool,
    every: Option<u64>,
    fold: PhantomData<fn() -> F>,
}

impl<F: Fold> Folding<F> {
    pub(crate) fn new(tiers: Arc<Tiers>) -> Self {
        Self { tiers, through: EntryId::MAX, allow_gaps: false, every: Some(100_000), fold: PhantomData }
    }

    /// Stops at this id or instant, inclusive.
    pub fn as_of(self, point: impl Into<At>) -> Self {
        Self { through: point.into().last(), ..self }
    }

    /// Folds the events that are there, though some are missing.
    pub fn allow_gaps(self) -> Self {
        Self { allow_gaps: true, ..self }
    }

    /// Saves a snapshot after this many archived events, 100,000 by default. With `None`, snapshots
    /// are neither saved nor used.
    pub fn snapshot_every(self, events: impl Into<Option<u64>>) -> Self {
        Self { every: events.into().map(|events| events.max(1)), ..self }
    }

    /// Folds to now, then keeps the state current in the background.
    pub async fn follow(self) -> Result<Projection<F>> {
        let (query, folded) = (Self::query(), self.replay().await?);
        let query = Query { window: query.window.through(self.through), ..query };
        Ok(Projection::start(&self.tiers, query, folded, self.allow_gaps, Folded::apply))
    }

    fn query() -> Query {
        let fields = F::FIELDS.map(|fields| fields.iter().map(|field| (*field).to_owned()).collect());
        Query { fields, ..Query::of(Window::ALL.after(EntryId::MIN)) }
    }

    async fn replay(&self) -> Result<Folded<F>> {
        let named = |error: Error| error.at(self.tiers.name());
        let view = self.tiers.view(Some(EntryId::MIN)).await.map_err(named)?;
        let mut snapshots = match self.every {
            Some(every) => Snapshots::<F>::open(&self.tiers, &view, every, self.allow_gaps).await,
            None => None,
        };
        let mut folded = match &snapshots {
            Some(snapshots) => snapshots.newest_through(self.through).await,
            None => Folded::default(),
        };
        let window = Window::between(folded.id.map_or(EntryId::MIN, EventId::entry), self.through);
        let mut steps = Steps::start(&self.tiers, Query { window, ..Self::query() });
        while let Some(step) = steps.next().await? {
            match step {
                Step::Events(events) => {
                    for event in &events {
                        folded.apply(event).map_err(named)?;
                        if let Some(snapshots) = &mut snapshots
                            && snapshots.is_due(event.entry())
                        {
                            snapshots.save(&folded).await;
                        }
                    }
                }
                // A state that has passed a gap is not what a strict fold would give, so it is not saved.
                Step::Gap(_) if self.allow_gaps => snapshots = None,
                Step::Gap(gap) => return Err(named(Error::from_gap(gap))),
                Step::Reached(_) | Step::Interrupted(_) | Step::RolledBack(_) => {}
            }
        }
        Ok(folded)
    }
}

impl<F: Fold> IntoFuture for Folding<F> {
    type Output = Result<Folded<F>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.replay().await })
    }
}

impl<F: Fold> fmt::Debug for Folding<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Folding")
            .field("stream", self.tiers.name())
            .field("fold", &F::NAME)
            .finish_non_exhaustive()
    }
}
