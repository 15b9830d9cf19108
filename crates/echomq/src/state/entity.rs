//! Entities, many to a stream: load one by key, decide, and append only if it has not changed since.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Folded;
use super::fold::decoded;
use crate::error::{ErrorKind, Result, error};
use crate::event::{Event, NewEvent};
use crate::id::{EntryId, EventId, Window};
use crate::log::{Append, Events, Log};
use crate::retry::Retry;

/// An entity's state and its rules, as pure functions. [`Given`](crate::Given) tests one with no server.
///
/// ```
/// use echomq::{Decider, Policy};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Default)]
/// struct Seat { taken: bool }
///
/// #[derive(Serialize, Deserialize)]
/// struct Booked { guest: String }
///
/// impl Decider for Seat {
///     type Command = String;
///     type Event = Booked;
///     type Error = &'static str;
///
///     fn decide(&self, guest: &String) -> Result<Vec<Booked>, &'static str> {
///         if self.taken { Err("taken") } else { Ok(vec![Booked { guest: guest.clone() }]) }
///     }
///
///     fn apply(&mut self, _: &Booked) {
///         self.taken = true;
///     }
/// }
///
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let seats = echomq::Bus::ephemeral().await?.stream("theatre", "seats")?;
/// seats.set_policy(Policy::archive().key_field("seat")).await?;
/// let seat = seats.entity::<Seat>("F-12");
/// assert!(seat.execute(&"Ada".into()).await?.is_ok());
/// assert_eq!(seat.execute(&"Grace".into()).await?.err(), Some("taken"));
/// # Ok(()) }
/// ```
pub trait Decider: Default + Send + Sync + 'static {
    /// What it can be asked to do.
    type Command: Sync + ?Sized;
    /// What can happen to it.
    type Event: Serialize + DeserializeOwned + Send + Sync;
    /// Why it may refuse.
    type Error: Send;

    /// The events that a command leads to. It may be called again after a conflict.
    fn decide(&self, command: &Self::Command) -> Result<Vec<Self::Event>, Self::Error>;

    /// Takes in one event.
    fn apply(&mut self, event: &Self::Event);

    /// Reads one event. Override it to upgrade old shapes.
    fn decode(event: &Event) -> Result<Self::Event> {
        event.decode()
    }
}

/// The events of one key, as a [`Decider`], whose example runs one.
pub struct Entity<D> {
    log: Arc<Log>,
    key: String,
    max_attempts: u32,
    allow_gaps: bool,
    decider: PhantomData<fn() -> D>,
}

impl<D: Decider> Entity<D> {
    pub(crate) fn new(log: Arc<Log>, key: String) -> Self {
        Self { log, key, max_attempts: 16, allow_gaps: false, decider: PhantomData }
    }

    /// How many times [`execute`](Self::execute) decides before it fails with `Conflict`. The default is 16.
    #[must_use]
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Loads the events that are there, though the stream has lost some, perhaps of this key.
    #[must_use]
    pub fn allow_gaps(self) -> Self {
        Self { allow_gaps: true, ..self }
    }

    /// Its state now. The id is its head, for [`Append::expect_key`].
    pub async fn load(&self) -> Result<Folded<D>> {
        let mut folded = Folded::default();
        self.catch_up(&mut folded).await?;
        Ok(folded)
    }

    /// Loads, decides, and appends if the key is still as loaded; otherwise decides again. The key
    /// field is added to events that lack it. It gives the state after them, or the decider's refusal.
    pub async fn execute(&self, command: &D::Command) -> Result<Result<Folded<D>, D::Error>> {
        let (mut folded, mut retry) = (Folded::<D>::default(), Retry::default());
        for attempt in 1.. {
            let field = self.catch_up(&mut folded).await?;
            let events = match folded.state.decide(command) {
                Ok(events) if events.is_empty() => break,
                Ok(events) => events,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let encoded = events.iter().map(|event| self.keyed(&field, event)).collect::<Result<_>>()?;
            match Append::new(Arc::clone(&self.log), encoded, Some).expect_key(&self.key, folded.id).await {
                Ok(ids) => {
                    events.iter().for_each(|event| folded.state.apply(event));
                    folded.id = ids.last().copied();
                    break;
                }
                Err(error) if error.kind() == ErrorKind::Conflict && attempt < self.max_attempts => {
                    retry.pause().await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Ok(folded))
    }

    /// Applies the key's events after those that `folded` has, and returns the key field.
    async fn catch_up(&self, folded: &mut Folded<D>) -> Result<String> {
        let named = |error: crate::Error| error.at(self.log.tiers.name());
        let (field, head) = self.log.key_head(self.key.as_bytes()).await.map_err(named)?;
        // A failover has taken back events that were applied.
        if head < folded.id.map(EventId::entry) {
            *folded = Folded::default();
        }
        let window = Window::ALL.after(folded.id.map_or(EntryId::MIN, EventId::entry));
        let events = Events::new(Arc::clone(&self.log.tiers), window).key(&self.key);
        let mut events = if self.allow_gaps { events.allow_gaps() } else { events };
        while let Some(batch) = events.next_batch().await? {
            for event in &batch {
                folded.state.apply(&decoded(event, D::decode).map_err(named)?);
            }
        }
        folded.id = head.map(EventId::from).max(folded.id).max(events.position());
        Ok(field)
    }

    fn keyed(&self, field: &str, event: &D::Event) -> Result<NewEvent> {
        let event = NewEvent::encode(event)?;
        let ours = event
            .fields()
            .find(|found| found.name() == field.as_bytes())
            .map(|found| found.value() == self.key.as_bytes());
        match ours {
            None => Ok(event.field(field, &self.key)),
            Some(true) => Ok(event),
            Some(false) => Err(error!(
                Invalid,
                "the entity {:?} decided on an event whose {field} is another key", self.key
            )),
        }
    }
}

impl<D> Clone for Entity<D> {
    fn clone(&self) -> Self {
        Self { log: Arc::clone(&self.log), key: self.key.clone(), ..*self }
    }
}

impl<D> fmt::Debug for Entity<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entity")
            .field("stream", self.log.tiers.name())
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}
