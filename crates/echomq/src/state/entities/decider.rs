//! An entity's rules.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::error::Result;
use crate::model::event::Event;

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

/// A [`Decider`] whose state can be saved, for [`Entities::snapshot_every`](crate::Entities::snapshot_every).
///
/// Snapshots hold it as JSON. One is kept only if it reads back equal, which is what `PartialEq` is for.
pub trait Snapshot: Decider + PartialEq + Serialize + DeserializeOwned {
    /// Names its snapshots.
    const NAME: &'static str;
    /// Change this whenever `apply`, `decode` or the state changes meaning, so that old snapshots are not used.
    const VERSION: u32;
}
