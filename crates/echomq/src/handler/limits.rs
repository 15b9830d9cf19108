//! The limits on how long handlers may run, and on how long stopping may take.

use std::future::pending;
use std::sync::PoisonError;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::options::HandlerOptions;
use super::verdict::Verdict;
use crate::model::error::{Result, error};

/// Once its handlers have been cut off, a runner has this long to tell the server.
const TIME_TO_SETTLE: Duration = Duration::from_secs(2);

/// What ends a handler that does not end by itself.
#[derive(Clone)]
pub(crate) struct HandlerLimits {
    timeout: Option<Duration>,
    /// This is cancelled when the deadline for stopping has passed.
    cut_off: Option<CancellationToken>,
}

impl HandlerLimits {
    /// Completes with the verdict on a handler that has run out of time.
    pub(super) async fn reached(self) -> Verdict {
        let timeout = self.timeout.map(tokio::time::sleep);
        let cut_off = self.cut_off.as_ref().map(CancellationToken::cancelled);
        Verdict::Retry(tokio::select! {
            Some(()) = OptionFuture::from(timeout) => {
                format!("the handler did not finish in {:?}", self.timeout.unwrap_or_default())
            }
            Some(()) = OptionFuture::from(cut_off) => "the handler was cut off by the deadline for stopping".to_owned(),
            else => pending().await,
        })
    }

    pub(super) fn are_set(&self) -> bool {
        self.timeout.is_some() || self.cut_off.is_some()
    }
}

/// Runs a member or a worker under the caller's options for stopping.
///
/// `run` is given the limits for its handlers, and must stop gracefully once `stop` has been cancelled.
pub(crate) async fn run_until_stopped<F: Future<Output = Result<()>>>(
    options: HandlerOptions,
    stop: CancellationToken,
    run: impl FnOnce(HandlerLimits) -> F,
) -> Result<()> {
    let cut_off = CancellationToken::new();
    let limits =
        HandlerLimits { timeout: options.timeout, cut_off: options.stop_within.map(|_| cut_off.clone()) };
    let callers_signal =
        options.stop.map(|signal| signal.into_inner().unwrap_or_else(PoisonError::into_inner));

    let stopping_is_overdue = async {
        tokio::select! {
            Some(()) = OptionFuture::from(callers_signal) => stop.cancel(),
            () = stop.cancelled() => {}
        }
        let Some(deadline) = options.stop_within else {
            return pending().await;
        };
        tokio::time::sleep(deadline).await;
        cut_off.cancel();
        // A handler that blocks its thread cannot be dropped, and the server may not answer.
        tokio::time::sleep(TIME_TO_SETTLE).await;
        error!(
            Unavailable,
            "it had not settled its work {deadline:?} after it was told to stop; others will take that over"
        )
    };
    tokio::select! {
        biased;
        error = stopping_is_overdue => Err(error),
        result = run(limits) => result,
    }
}
