//! Consumer groups. Every event reaches every group at least once, whatever retention does.
//!
//! An event that a group has not finished is in exactly one of these places on the server:
//!
//! | place | holds |
//! |---|---|
//! | after the group's position | live events that nobody has been given |
//! | Valkey's pending list | live events that a member has |
//! | `owed` | ranges that left the server before the group read them |
//! | `held` | single events that have left the server, and who has each |
//! | `dead` | copies of those given up on |

mod admin;
mod desk;
mod handled;
mod member;
mod owed;
mod server;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use admin::{DeadLetter, GroupInfo};
pub(crate) use admin::{dead_letters, describe, redrive, remove};
pub use handled::Handled;

use crate::error::Result;
use crate::event::Event;
use crate::handler::{Pace, Verdict, pace_options};
use crate::id::At;
use crate::reconcile::Tiers;

/// Where a new group starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest event kept, in the archive if there is one.
    Beginning,
    /// With the next event to be appended.
    New,
    /// At this id or instant, inclusive.
    At(At),
    /// Nowhere: the group must be there already, or it is `NotFound`.
    Existing,
}

/// An event as a group's handler gets it.
#[derive(Clone, Debug)]
pub struct Delivery {
    event: Event,
    attempt: u32,
}

impl Delivery {
    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

impl Deref for Delivery {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.event
    }
}

/// One member of a consumer group. The members share the events; each group gets them all.
///
/// ```
/// use echomq::{Start, Verdict};
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// orders.append([("sku", "A-1")]).await?;
///
/// let billing = orders.group("billing", Start::Beginning).concurrency(8).drain();
/// billing.run(|order| async move {
///     match order.text("sku") {
///         Some(_) => Verdict::Done,
///         None => Verdict::GiveUp("no sku".into()),
///     }
/// }).await?;
/// # Ok(()) }
/// ```
#[must_use = "nothing happens until this is run or created"]
pub struct Group {
    tiers: Arc<Tiers>,
    name: String,
    start: Start,
    member: Option<String>,
    order_by: Option<String>,
    allow_gaps: bool,
    pace: Pace,
}

impl Group {
    pub(crate) fn new(tiers: Arc<Tiers>, name: String, start: Start) -> Self {
        Self { tiers, name, start, member: None, order_by: None, allow_gaps: false, pace: Pace::default() }
    }

    /// This member's name, which no other running member may have. One that restarts under the same
    /// name takes up its unfinished events at once. By default the name is random.
    pub fn member(self, name: impl Into<String>) -> Self {
        Self { member: Some(name.into()), ..self }
    }

    /// Within this member, runs events with the same value in this field one at a time and in order,
    /// for as long as none is retried.
    pub fn order_by(self, field: impl Into<String>) -> Self {
        Self { order_by: Some(field.into()), ..self }
    }

    /// Goes on when events that the group was due turn out to be gone for good. They are listed in
    /// [`GroupInfo::lost`] either way; by default, the member that finds a loss also stops with `HistoryMissing`.
    pub fn allow_gaps(self) -> Self {
        Self { allow_gaps: true, ..self }
    }

    pace_options!();

    /// Makes the group without consuming, so that retention waits for it from now on. False if it was there.
    pub async fn create(self) -> Result<bool> {
        let name = self.tiers.name().clone();
        member::Member::new(self)?.enter().await.map_err(|error| error.at(name))
    }

    /// Handles events until it is stopped or drained. It outlasts outages of the server and the store.
    ///
    /// If the future is dropped, the handlers are too, and peers take over as after a crash.
    pub async fn run<F>(self, handler: impl Fn(Delivery) -> F + Send + Sync) -> Result<()>
    where
        F: Future<Output: Into<Verdict>> + Send + 'static,
    {
        let name = self.tiers.name().clone();
        member::Member::new(self)?.run(handler).await.map_err(|error| error.at(name))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("stream", self.tiers.name())
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
