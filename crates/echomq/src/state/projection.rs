//! State that follows the log, and that fails rather than answer with older data than was asked for.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Folded;
use super::follower::{Follower, Source, Status};
use crate::model::error::{Result, error};
use crate::model::id::EventId;

/// A state that is kept current until its last clone is dropped.
///
/// ```
/// # use echomq::{Event, EventId, Fold};
/// # #[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)] struct Count(u64);
/// # impl Fold for Count {
/// #     const NAME: &str = "count"; const VERSION: u32 = 1; type Event = Event;
/// #     fn apply(&mut self, _: Event, _: EventId) { self.0 += 1 }
/// # }
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// let count = orders.fold::<Count>().follow().await?;
/// let id = orders.append([("sku", "A-1")]).await?;
/// count.wait_for(id, std::time::Duration::from_secs(5)).await?;
/// assert_eq!(count.read(|count| count.state.0)?, 1);
/// # Ok(()) }
/// ```
pub struct Projection<S> {
    folded: Arc<RwLock<Folded<S>>>,
    status: watch::Receiver<Status>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl<S: Send + Sync + 'static> Projection<S> {
    /// Builds the state, and then keeps it current in the background.
    pub(super) async fn start(source: impl Source<State = S>) -> Result<Self> {
        let (follower, status) = Follower::build(source).await?;
        let folded = Arc::clone(&follower.folded);
        Ok(Self { folded, status, _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(follower.run()))) })
    }
}

impl<S> Projection<S> {
    /// Looks at the state. It fails while the state is not following: with `Unavailable` until a lost
    /// connection is back or it has been built again after an erasure, and for good after an event that does not decode, a gap, or a failover
    /// that took back events which it had applied, unless it was told to [rebuild](crate::Folding::rebuild_after_rollback).
    pub fn read<T>(&self, look: impl FnOnce(&Folded<S>) -> T) -> Result<T> {
        self.check_following()?;
        Ok(self.read_unchecked(look))
    }

    /// Waits until the state includes this event, or fails with `Unavailable` after `timeout`.
    pub async fn wait_for(&self, id: EventId, timeout: Duration) -> Result<()> {
        let mut status = self.status.clone();
        let reached = status.wait_for(|status| status.reached >= id.entry());
        if tokio::time::timeout(timeout, reached).await.is_ok_and(|waited| waited.is_ok()) {
            return Ok(());
        }
        self.check_following()?;
        Err(error!(
            Unavailable,
            "the state had reached only {}, and not {id}, after {timeout:?}",
            self.status.borrow().reached
        ))
    }

    /// Looks at the state even while it is not following.
    pub(super) fn read_unchecked<T>(&self, look: impl FnOnce(&Folded<S>) -> T) -> T {
        look(&self.folded.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Waits until something has happened since this clone last asked. It fails once nothing more can.
    pub(super) async fn changed(&mut self) -> Result<()> {
        match self.status.changed().await {
            Ok(()) => Ok(()),
            Err(_) => self.check_following(),
        }
    }

    fn check_following(&self) -> Result<()> {
        // Only a task that has ended drops its end of the channel.
        let ended = self.status.has_changed().is_err();
        match self.status.borrow().error.clone() {
            Some(error) => Err(error),
            None if ended => {
                Err(error!(Invalid, "the state stopped following: its fold panicked, or its runtime ended"))
            }
            None => Ok(()),
        }
    }
}

impl<S> Clone for Projection<S> {
    fn clone(&self) -> Self {
        Self { folded: Arc::clone(&self.folded), status: self.status.clone(), _task: Arc::clone(&self._task) }
    }
}

impl<S> fmt::Debug for Projection<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Projection").field("reached", &self.status.borrow().reached).finish_non_exhaustive()
    }
}
