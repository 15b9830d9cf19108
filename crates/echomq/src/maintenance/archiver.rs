//! The public handles on the background archiver.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::settings::Settings;
use super::watchlist::{CurrentWatchlist, Watchlist};
use super::{discovery, scheduler};
use crate::model::error::{Result, task_failed};
use crate::storage::sync::Catalog;

const SHORTEST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_secs(86_400);

/// Sweeps every stream that has a policy, its own or a pattern's. Any number may run, in any processes.
///
/// Its cost follows the work: a stream is looked at when it changes, and an idle one hardly at all.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let bus = echomq::Bus::ephemeral().await?;
/// let archiver = bus.archiver().spawn();
/// // … the rest of the program …
/// archiver.stop().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "nothing is swept until this is spawned"]
pub struct Archiver {
    catalog: Catalog,
    settings: Settings,
    current_watchlist: CurrentWatchlist,
}

impl Archiver {
    pub(crate) fn new(catalog: Catalog, current_watchlist: CurrentWatchlist) -> Self {
        Self { catalog, settings: Settings::default(), current_watchlist }
    }

    /// The least time between two sweeps of a stream, unless its events are many or at risk. It also paces the
    /// search for new streams. The default is a second.
    pub fn tick(mut self, tick: Duration) -> Self {
        self.settings.tick = tick.clamp(SHORTEST_TICK, LONGEST_TICK);
        self
    }

    /// The age at which an event is due to be archived. It is about how much history the loss of the
    /// server can cost, and how much work groups and cursors then repeat. The default is a minute.
    ///
    /// A policy's own [`max_delay`](crate::Policy::max_delay) wins, and a pattern always has one.
    pub fn max_delay(mut self, max_delay: Duration) -> Self {
        self.settings.max_delay = max_delay;
        self
    }

    /// How long merged and expired files stay for queries that still use them. The default is an hour.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.volume_maintenance.grace = grace;
        self
    }

    /// Starts it on the current runtime. It reports failures through `tracing` and `metrics`, and keeps trying.
    pub fn spawn(self) -> ArchiverHandle {
        let stop = CancellationToken::new();
        let (watchlist, found) = Watchlist::new(self.catalog);
        self.current_watchlist.set(&watchlist);
        let scheduling = scheduler::run(Arc::clone(&watchlist), found, self.settings, stop.clone());
        let task = tokio::spawn(async move {
            tokio::select! {
                () = scheduling => {}
                () = discovery::run(&watchlist, &self.settings) => {}
            }
        });
        ArchiverHandle { stop, task: AbortOnDropHandle::new(task) }
    }
}

impl fmt::Debug for Archiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Archiver").field("tick", &self.settings.tick).finish_non_exhaustive()
    }
}

/// A running [`Archiver`]. Dropping it ends the archiver at once, which is safe at any step.
#[derive(Debug)]
#[must_use = "dropping this ends the archiver"]
pub struct ArchiverHandle {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl ArchiverHandle {
    /// Lets the sweeps that have begun finish, and then ends the archiver.
    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        self.task.await.map_err(task_failed)
    }
}
