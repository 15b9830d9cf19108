//! Runs a read as a task, one step ahead of its consumer, so that fetching and consuming overlap.

use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::model::error::{Error, Result, task_failed};
use crate::model::event::Event;
use crate::model::id::{EntryId, Gap};
use crate::model::keys::StreamName;

pub(crate) enum ReadStep {
    /// The next events, of which there is at least one.
    Events(Vec<Event>),
    /// The read has come to a gap, and goes on. This comes before any event that lies within the gap.
    Gap(Gap),
    /// Everything through this id has been given. A follower now waits, and any other read ends.
    Reached(EntryId),
    /// A follower has lost the server or the store, and keeps trying. A planned read ends here, and needs a new plan.
    Interrupted(Error),
    /// The log has lost events that the consumer was given. The read goes on from before them.
    RolledBack(Gap),
    /// Events have been erased since the generation that the query names. The read ends here.
    Erased,
}

/// What a read has fetched so far.
#[derive(Default)]
pub(super) struct CostCounters {
    pub(super) live_entries: AtomicU64,
    pub(super) row_groups: AtomicU64,
}

/// The task's end of a read.
#[derive(Clone)]
pub(crate) struct ReadOutput {
    steps: mpsc::Sender<ReadStep>,
    pub(super) cost: Arc<CostCounters>,
    pub(super) stopped_at: Arc<OnceLock<EntryId>>,
}

impl ReadOutput {
    /// If the consumer has gone, the step is dropped, and the reader stops before its next one.
    pub(super) async fn send(&self, step: ReadStep) {
        drop(self.steps.send(step).await);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.steps.is_closed()
    }
}

/// The consumer's end of a read. Dropping it stops the task.
pub(crate) struct ReadTask {
    steps: mpsc::Receiver<ReadStep>,
    task: Option<AbortOnDropHandle<Result<()>>>,
    pub(super) cost: Arc<CostCounters>,
    /// How far the read had come when its time ran out, if it did.
    pub(super) stopped_at: Arc<OnceLock<EntryId>>,
}

impl ReadTask {
    pub(in crate::log) fn spawn<F>(stream: &StreamName, read: impl FnOnce(ReadOutput) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, steps) = mpsc::channel(1);
        let cost = Arc::<CostCounters>::default();
        let stopped_at = Arc::default();
        let span = tracing::debug_span!("read", %stream);
        let stream = stream.clone();
        // The future is large, and spawning would copy it several times if it were not boxed.
        let read = Box::pin(read(ReadOutput {
            steps: sender,
            cost: Arc::clone(&cost),
            stopped_at: Arc::clone(&stopped_at),
        }));
        let task = tokio::spawn(async move { read.await.map_err(|error| error.at(stream)) }.instrument(span));
        Self { steps, task: Some(AbortOnDropHandle::new(task)), cost, stopped_at }
    }

    /// The end comes from the task's own result, so a read that dies is never taken for a complete one.
    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<ReadStep>>> {
        if let Some(step) = ready!(self.steps.poll_recv(context)) {
            return Poll::Ready(Ok(Some(step)));
        }
        if let Some(task) = &mut self.task {
            let ending = ready!(Pin::new(task).poll(context));
            self.task = None;
            ending.map_err(task_failed)??;
        }
        Poll::Ready(Ok(None))
    }

    /// This is safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Option<ReadStep>> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }
}
