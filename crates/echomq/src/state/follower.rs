//! The task that keeps a projection or a table current, and builds it again after an erasure.
//! It does so after a rollback too, if it is told to.

use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock};

use tokio::sync::watch;

use super::fold::Folded;
use crate::log::{Query, ReadStep, start_read};
use crate::model::condition::Condition;
use crate::model::error::{Error, ErrorKind, Result, error};
use crate::model::event::Event;
use crate::model::id::{EntryId, EventId, GapCause};
use crate::model::retry::Retry;
use crate::storage::sync::{StreamStorage, observe_after};

const MAX_REBUILDS_IN_A_ROW: u32 = 8;

/// A kind of state that can follow a log.
pub(super) trait Source: Send + Sync + 'static {
    type State: Send + Sync;

    fn settings(&self) -> &Settings;

    /// Returns the state as of now, and the query that it is the result of.
    fn build(&self) -> impl Future<Output = Result<(Folded<Self::State>, Query)>> + Send;

    fn apply(&self, folded: &mut Folded<Self::State>, events: Vec<Event>) -> Result<()>;

    /// This runs beside the following, for as long as that does.
    fn upkeep(&self, _status: watch::Receiver<Status>) -> impl Future<Output = Infallible> + Send {
        std::future::pending()
    }
}

/// What folds and tables are told alike.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) storage: Arc<StreamStorage>,
    pub(super) through: EntryId,
    pub(super) allow_gaps: bool,
    pub(super) rebuilds: bool,
    pub(super) conditions: Vec<Condition>,
}

impl Settings {
    pub(super) fn new(storage: Arc<StreamStorage>) -> Self {
        Self { storage, through: EntryId::MAX, allow_gaps: false, rebuilds: false, conditions: Vec::new() }
    }
}

#[derive(Clone, Default)]
pub(super) struct Status {
    /// The state includes every event through this id.
    pub(super) reached: EntryId,
    /// How many events have been applied while following.
    pub(super) applied: u64,
    /// Why it is not following just now.
    pub(super) error: Option<Error>,
}

pub(super) struct Follower<S: Source> {
    source: S,
    pub(super) folded: Arc<RwLock<Folded<S::State>>>,
    report: watch::Sender<Status>,
    first_query: Query,
}

/// Returns the state as of now, and the query that goes on where it ends.
async fn build_for_following<S: Source>(source: &S) -> Result<(Folded<S::State>, Query)> {
    // This is read first, so that an erasure during the building is noticed too.
    let storage = &source.settings().storage;
    let view = observe_after(storage, EntryId::MAX).await.map_err(|error| error.at(storage.name()))?;
    let (folded, query) = source.build().await?;
    let query = Query {
        window: folded.id.map_or(query.window, |id| query.window.after(id)),
        follow: true,
        resumes: folded.id.is_some(),
        erasure_generation: Some(view.erasure().generation),
        ..query
    };
    Ok((folded, query))
}

/// A rollback comes without a range if the read was not following, or if the whole stream has been removed.
fn is_rollback(error: &Error) -> bool {
    error.kind() == ErrorKind::HistoryMissing
        && error.gap().is_none_or(|gap| gap.cause == GapCause::RolledBack)
}

impl<S: Source> Follower<S> {
    pub(super) async fn build(source: S) -> Result<(Self, watch::Receiver<Status>)> {
        let (folded, first_query) = build_for_following(&source).await?;
        let reached = first_query.window.after.unwrap_or_default();
        let (report, status) = watch::channel(Status { reached, ..Status::default() });
        Ok((Self { source, folded: Arc::new(RwLock::new(folded)), report, first_query }, status))
    }

    pub(super) async fn run(self) {
        let error = tokio::select! {
            error = self.follow_until_failure() => error,
            never = self.source.upkeep(self.report.subscribe()) => match never {},
        };
        self.report
            .send_modify(|status| status.error = Some(error.at(self.source.settings().storage.name())));
    }

    async fn follow_until_failure(&self) -> Error {
        let mut query = self.first_query.clone();
        // A history that is missing for another reason stays so, and must not be replayed without end.
        let mut retry = Retry::tries(MAX_REBUILDS_IN_A_ROW);
        loop {
            let Err(mut error) = self.follow_through_erasures(query, &mut retry).await;
            query = loop {
                if !self.source.settings().rebuilds || !is_rollback(&error) {
                    return error;
                }
                self.report_rebuilding(&error);
                if let Err(error) = retry.after_failure(error).await {
                    return error;
                }
                match self.rebuild().await {
                    Ok(query) => break query,
                    Err(again) => error = again,
                }
            };
        }
    }

    async fn follow_through_erasures(&self, mut query: Query, rebuilds: &mut Retry) -> Result<Infallible> {
        loop {
            self.follow(query, rebuilds).await?;
            self.report_unavailable(error!(Unavailable, "the state is being built again after an erasure"));
            query = self.rebuild().await?;
        }
    }

    /// Returns when events have been erased, which the state may include.
    async fn follow(&self, query: Query, rebuilds: &mut Retry) -> Result<()> {
        let settings = self.source.settings();
        let mut read = start_read(&settings.storage, query);
        while let Some(step) = read.next().await? {
            match step {
                ReadStep::Events(events) => {
                    let count = events.len() as u64;
                    let mut folded = self.folded.write().unwrap_or_else(PoisonError::into_inner);
                    self.source.apply(&mut folded, events)?;
                    self.report_progress(folded.id.map(EventId::entry).unwrap_or_default(), count);
                }
                ReadStep::Reached(reached) => {
                    rebuilds.reset();
                    self.report_progress(reached, 0);
                }
                ReadStep::Interrupted(error) => self
                    .report
                    .send_modify(|status| status.error = Some(error.at("it has lost its connection"))),
                ReadStep::RolledBack(gap) => {
                    return Err(Error::from_gap(gap).at("the state must be built again"));
                }
                ReadStep::Erased => return Ok(()),
                ReadStep::Gap(gap) if settings.allow_gaps => tracing::warn!("{gap}"),
                ReadStep::Gap(gap) => return Err(Error::from_gap(gap)),
            }
        }
        Err(error!(Invalid, "it has followed to the end of its range"))
    }

    fn report_progress(&self, reached: EntryId, applied: u64) {
        self.report.send_modify(|status| {
            *status = Status { reached, applied: status.applied + applied, error: None }
        });
    }

    fn report_rebuilding(&self, cause: &Error) {
        tracing::warn!(stream = %self.source.settings().storage.name(), %cause, "building the state again");
        let error = error!(Unavailable, "the state is being built again after a rollback");
        self.report_unavailable(error.caused_by(cause.clone()));
    }

    fn report_unavailable(&self, error: Error) {
        self.report
            .send_modify(|status| *status = Status { reached: EntryId::MIN, error: Some(error), ..*status });
    }

    /// It outlasts outages, as following does.
    async fn rebuild(&self) -> Result<Query> {
        let mut retry = Retry::forever();
        let (folded, query) = loop {
            match build_for_following(&self.source).await {
                Err(error) if error.is_transient() => retry.after_failure(error).await?,
                built => break built?,
            }
        };
        *self.folded.write().unwrap_or_else(PoisonError::into_inner) = folded;
        self.report_progress(query.window.after.unwrap_or_default(), 0);
        Ok(query)
    }
}
