//! Handlers in flight. Each is a task of its own, so none can stall a heartbeat, and a panic is a verdict.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;
use tokio::task::JoinSet;

use super::Verdict;
use crate::error::{Result, task_failed};

/// `T` is whatever the caller needs back with each verdict.
pub(crate) struct Running<T>(JoinSet<(T, Verdict)>);

fn panicked(payload: Box<dyn Any + Send>) -> Verdict {
    let message =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Verdict::Retry(format!("the handler panicked: {}", message.unwrap_or("no message")))
}

impl<T: Send + 'static> Running<T> {
    pub(crate) fn new() -> Self {
        Self(JoinSet::new())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// `call` runs here and now, so handlers are called in order whatever their futures then do.
    pub(crate) fn start<F: Future<Output: Into<Verdict>> + Send + 'static>(
        &mut self,
        ticket: T,
        call: impl FnOnce() -> F,
    ) {
        let called = catch_unwind(AssertUnwindSafe(call));
        self.0.spawn(async move {
            let verdict = match called {
                Ok(work) => AssertUnwindSafe(work.map(Into::into)).catch_unwind().await,
                Err(payload) => Err(payload),
            };
            (ticket, verdict.unwrap_or_else(panicked))
        });
    }

    /// Waits for a verdict, for ever if nothing is running, and returns all that are in.
    pub(crate) async fn finished(&mut self) -> Result<Vec<(T, Verdict)>> {
        let Some(first) = self.0.join_next().await else { return std::future::pending().await };
        let mut verdicts = vec![first.map_err(task_failed)?];
        verdicts.append(&mut self.already_finished()?);
        Ok(verdicts)
    }

    pub(crate) fn already_finished(&mut self) -> Result<Vec<(T, Verdict)>> {
        std::iter::from_fn(|| self.0.try_join_next()).map(|joined| joined.map_err(task_failed)).collect()
    }
}
