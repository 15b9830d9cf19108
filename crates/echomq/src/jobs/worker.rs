//! A worker as the caller builds it.

use std::fmt;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::live_queue::LiveQueue;
use super::runner::Runner;
use crate::handler::{HandlerOptions, Verdict, handler_options, run_until_stopped};
use crate::model::error::Result;

/// Runs the jobs of a [`Queue`](crate::Queue). Any number of workers share them.
///
/// ```
/// use echomq::Verdict;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let mail = echomq::Bus::ephemeral().await?.queue("mail")?;
/// mail.enqueue_all(["ada@example.com", "nobody"]).await?;
///
/// mail.worker().concurrency(4).drain().run(|job| async move {
///     if job.payload().contains(&b'@') { Verdict::Done } else { Verdict::GiveUp("no address".into()) }
/// }).await?;
/// assert_eq!(mail.info().await?.dead, 1);
/// # Ok(()) }
/// ```
#[must_use = "no job is claimed until this is run"]
pub struct Worker {
    queue: LiveQueue,
    options: HandlerOptions,
}

impl Worker {
    pub(super) fn new(queue: LiveQueue) -> Self {
        Self { queue, options: HandlerOptions::default() }
    }

    handler_options!();

    /// Runs jobs until it is stopped or drained. It outlasts outages of the server.
    ///
    /// If the future is dropped, the handlers are too, and their jobs run again once the lease ends.
    pub async fn run<F>(self, handler: impl Fn(Job) -> F + Send + Sync) -> Result<()>
    where
        F: Future<Output: Into<Verdict>> + Send + 'static,
    {
        let (settings, stop) = (self.options.settings, CancellationToken::new());
        let run = |limits| {
            let runner = Runner::new(self.queue, settings, limits, stop.clone(), handler);
            async { runner?.run().await }.boxed()
        };
        run_until_stopped(self.options, stop.clone(), run).await
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.queue.name).finish_non_exhaustive()
    }
}
