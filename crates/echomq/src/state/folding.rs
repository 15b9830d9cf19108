//! Runs a fold: it replays the log from the newest snapshot that fits.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::watch;

use super::fold::{Fold, Folded};
use super::follower::{Settings, Source, Status};
use super::projection::Projection;
use super::snapshot::Snapshots;
use crate::log::{Query, ReadStep, start_read};
use crate::model::condition::Condition;
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::id::{At, EntryId, EventId, Window};
use crate::storage::sync::{StreamStorage, observe_after};

const DEFAULT_SNAPSHOT_EVERY: u64 = 100_000;
const ARCHIVE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A fold that runs when it is awaited. It fails if history that it needs is gone. [`Fold`] has an example.
#[must_use = "nothing is folded until this is awaited"]
pub struct Folding<F> {
    settings: Settings,
    snapshot_every: Option<u64>,
    fold: PhantomData<fn() -> F>,
}

impl<F: Fold> Folding<F> {
    pub(crate) fn new(storage: Arc<StreamStorage>) -> Self {
        Self {
            settings: Settings::new(storage),
            snapshot_every: Some(DEFAULT_SNAPSHOT_EVERY),
            fold: PhantomData,
        }
    }

    /// Stops at this id or instant, inclusive.
    pub fn as_of(mut self, point: impl Into<At>) -> Self {
        self.settings.through = point.into().last();
        self
    }

    /// Folds only the events for which this holds. Of several conditions, all must hold.
    /// Such a fold neither saves nor uses snapshots.
    pub fn matching(mut self, condition: Condition) -> Self {
        self.settings.conditions.push(condition);
        self
    }

    /// Folds the events that are there, though some are missing.
    pub fn allow_gaps(mut self) -> Self {
        self.settings.allow_gaps = true;
        self
    }

    /// Has [`follow`](Self::follow) build the state again by itself when a failover or a wipe takes back events that it
    /// has applied. Reads fail with `Unavailable` meanwhile. Without this, they fail for good with `HistoryMissing`.
    pub fn rebuild_after_rollback(mut self) -> Self {
        self.settings.rebuilds = true;
        self
    }

    /// Saves a snapshot after this many archived events, 100,000 by default. With `None`, snapshots
    /// are neither saved nor used.
    pub fn snapshot_every(self, events: impl Into<Option<u64>>) -> Self {
        Self { snapshot_every: events.into().map(|events| events.max(1)), ..self }
    }

    /// Folds to now, then keeps the state current in the background. It goes on saving snapshots.
    pub async fn follow(self) -> Result<Projection<F>> {
        Projection::start(self).await
    }

    fn snapshot_interval(&self) -> Option<u64> {
        self.snapshot_every.filter(|_| self.settings.conditions.is_empty())
    }

    /// The window always has a start, so that history which has expired is a gap, and is not quietly left out.
    fn query_after(&self, folded: &Folded<F>) -> Query {
        let after = folded.id.map_or(EntryId::MIN, EventId::entry);
        let fields = F::FIELDS.map(|fields| fields.iter().map(|field| (*field).to_owned()).collect());
        let conditions = self.settings.conditions.as_slice().into();
        Query { fields, conditions, ..Query::of(Window::between(after, self.settings.through)) }
    }

    async fn replay(&self) -> Result<Folded<F>> {
        Ok(self.replay_and_save().await?.0)
    }

    /// It also returns whether it ends less than one interval after a snapshot.
    async fn replay_and_save(&self) -> Result<(Folded<F>, bool)> {
        let named = |error: Error| error.at(self.settings.storage.name());
        let view = observe_after(&self.settings.storage, EntryId::MIN).await.map_err(named)?;
        let mut snapshots = match self.snapshot_interval() {
            Some(every) => {
                Snapshots::<F>::open(&self.settings.storage, &view, every, self.settings.allow_gaps).await
            }
            None => None,
        };
        let mut folded = match &snapshots {
            Some(snapshots) => snapshots.newest_through(self.settings.through).await,
            None => Folded::default(),
        };
        let mut read = start_read(&self.settings.storage, self.query_after(&folded));
        while let Some(step) = read.next().await? {
            match step {
                ReadStep::Events(mut events) => {
                    Folded::<F>::hide_unlisted_fields(&mut events);
                    for event in &events {
                        folded.apply(event).map_err(named)?;
                        if let Some(snapshots) = &mut snapshots
                            && snapshots.is_due_after(event.entry())
                        {
                            snapshots.save(&folded).await;
                        }
                    }
                }
                // A state that has passed a gap is not what a strict fold would give, so it is not saved.
                ReadStep::Gap(_) if self.settings.allow_gaps => snapshots = None,
                ReadStep::Gap(gap) | ReadStep::RolledBack(gap) => return Err(named(Error::from_gap(gap))),
                ReadStep::Reached(_) | ReadStep::Interrupted(_) | ReadStep::Erased => {}
            }
        }
        Ok((folded, snapshots.is_some_and(|snapshots| snapshots.has_kept_up())))
    }

    /// Saves a snapshot each time that enough more events have been applied, and have then been archived.
    ///
    /// The running state is mostly ahead of the archive, where a failover can still take its events back.
    /// So each snapshot is made apart from it, from the one before.
    async fn save_snapshots_while_following(&self, every: u64, mut status: watch::Receiver<Status>) {
        let mut interval = every;
        let mut last_try_at = 0;
        loop {
            let is_due = |status: &Status| status.applied - last_try_at >= interval && status.error.is_none();
            let Ok(due_at) = status.wait_for(is_due).await.map(|status| status.clone()) else {
                return;
            };
            last_try_at = due_at.applied;
            let saved = self.save_snapshot_once_archived(due_at.reached).await;
            let is_saved = saved.unwrap_or_else(|error| {
                tracing::warn!(fold = F::NAME, %error, "a snapshot was left out");
                false
            });
            // While none can be saved, each try replays more. Trying half as often keeps the total work in proportion.
            interval = if is_saved { every } else { interval.saturating_mul(2) };
        }
    }

    async fn save_snapshot_once_archived(&self, through: EntryId) -> Result<bool> {
        loop {
            let live_state = self.settings.storage.live.read_state_without_groups().await?;
            if live_state.last_archived_id() >= through {
                break;
            }
            if live_state.policy.is_none_or(|policy| policy.get_discard()) {
                return Ok(false);
            }
            tokio::time::sleep(ARCHIVE_CHECK_INTERVAL).await;
        }
        let settings = Settings { through, allow_gaps: false, ..self.settings.clone() };
        Ok(Self { settings, ..*self }.replay_and_save().await?.1)
    }
}

impl<F: Fold> Source for Folding<F> {
    type State = F;

    fn settings(&self) -> &Settings {
        &self.settings
    }

    async fn build(&self) -> Result<(Folded<F>, Query)> {
        let folded = self.replay().await?;
        let query = self.query_after(&folded);
        Ok((folded, query))
    }

    fn apply(&self, folded: &mut Folded<F>, mut events: Vec<Event>) -> Result<()> {
        Folded::<F>::hide_unlisted_fields(&mut events);
        events.iter().try_for_each(|event| folded.apply(event))
    }

    async fn upkeep(&self, status: watch::Receiver<Status>) -> Infallible {
        if let (Some(every), Some(_)) = (self.snapshot_interval(), &self.settings.storage.volume) {
            self.save_snapshots_while_following(every, status).await;
        }
        std::future::pending().await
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
            .field("stream", self.settings.storage.name())
            .field("fold", &F::NAME)
            .finish_non_exhaustive()
    }
}
