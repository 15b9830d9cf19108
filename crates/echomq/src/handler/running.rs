//! Handlers in flight. Each is a task of its own, so none can stall a heartbeat, and a panic is a verdict.

use std::any::Any;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;
use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use super::Verdict;
use super::limits::HandlerLimits;
use crate::model::error::{Result, task_failed};

/// `T` is whatever the caller needs back with each verdict. `V` is a verdict, or something that can hold one.
pub(crate) struct RunningHandlers<T, V = Verdict> {
    tasks: JoinSet<(T, V)>,
    limits: HandlerLimits,
}

fn panicked(payload: Box<dyn Any + Send>) -> Verdict {
    let message =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Verdict::Retry(format!("the handler panicked: {}", message.unwrap_or("no message")))
}

impl<T: Send + 'static, V: From<Verdict> + Send + 'static> RunningHandlers<T, V> {
    pub(crate) fn new(limits: HandlerLimits) -> Self {
        Self { tasks: JoinSet::new(), limits }
    }

    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    /// `call` runs here and now, so handlers are called in order whatever their futures then do.
    pub(crate) fn start<F: Future<Output = V> + Send + 'static>(
        &mut self,
        context: T,
        span: Span,
        call: impl FnOnce() -> F,
    ) {
        let called = span.in_scope(|| catch_unwind(AssertUnwindSafe(call)));
        let work = match called {
            Ok(work) => AssertUnwindSafe(work).catch_unwind().instrument(span),
            Err(payload) => {
                self.tasks.spawn(ready((context, panicked(payload).into())));
                return;
            }
        };
        let work = work.map(|verdict| verdict.unwrap_or_else(|payload| panicked(payload).into()));
        // Most handlers have no limit, and their tasks stay small.
        if !self.limits.are_set() {
            self.tasks.spawn(work.map(|verdict| (context, verdict)));
            return;
        }
        let limits = self.limits.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                verdict = work => (context, verdict),
                verdict = limits.reached() => (context, verdict.into()),
            }
        });
    }

    /// Waits for a verdict, and returns all that are in. If nothing is running, it waits for ever.
    pub(crate) async fn finished(&mut self) -> Result<Vec<(T, V)>> {
        let Some(first) = self.tasks.join_next().await else { return std::future::pending().await };
        let mut verdicts = vec![first.map_err(task_failed)?];
        while let Some(next) = self.tasks.try_join_next() {
            verdicts.push(next.map_err(task_failed)?);
        }
        Ok(verdicts)
    }
}
