//! Folds: state that is computed by applying a log's events in order.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::EventId;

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
    /// The only fields that it reads, if it reads few. It is given no others, and the archive does not decode them.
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

/// Calls the caller's own decoder, and makes sure that its error names the event.
pub(super) fn decode_with<T>(decode: impl FnOnce(&Event) -> Result<T>, event: &Event) -> Result<T> {
    decode(event).map_err(|error| {
        let id = event.id().to_string();
        if error.to_string().contains(&id) {
            error
        } else {
            error.at(format_args!("event {}", event.id().with_time()))
        }
    })
}

impl<F: Fold> Folded<F> {
    /// The archive leaves out the fields that a fold does not list. Doing so for live events too keeps its answer
    /// from changing as they are archived.
    pub(super) fn hide_unlisted_fields(events: &mut [Event]) {
        if let Some(fields) = F::FIELDS {
            Event::keep_only_fields(events, fields);
        }
    }

    pub(super) fn apply(&mut self, event: &Event) -> Result<()> {
        let decoded = decode_with(F::decode, event).map_err(|error| match F::FIELDS {
            Some(fields) => {
                error.at(format_args!("the fold {} is given only its FIELDS, {fields:?}", F::NAME))
            }
            None => error,
        })?;
        self.state.apply(decoded, event.id());
        self.id = Some(event.id());
        Ok(())
    }
}
