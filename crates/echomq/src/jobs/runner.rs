//! A worker's loop. It claims only as many jobs as it can start, since a claim counts as an attempt.

use std::collections::HashSet;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::exchange::{Exchange, ExchangeReply, Lease};
use super::job::Job;
use super::live_queue::LiveQueue;
use crate::handler::{AttemptOutcome, HandlerLimits, HandlerSettings, RunningHandlers, Verdict};
use crate::model::error::{Result, error};
use crate::model::retry::Retry;
use crate::model::token::Token;
use crate::valkey::{BlockingConnection, Command, Doorbell};

pub(super) struct Runner<H> {
    queue: LiveQueue,
    settings: HandlerSettings,
    handler: H,
    stop: CancellationToken,
    doorbell: Doorbell,
    retry: Retry,
    name: Token,
    claim_number: u64,

    running: RunningHandlers<RunningJob>,
    /// The leases of the running jobs, which each heartbeat extends.
    leases: HashSet<Lease>,
    /// The server has yet to hear of these.
    outcomes: Vec<(Lease, AttemptOutcome)>,
    next_heartbeat: Instant,
    /// Once the worker is stopping, this is what it will return. It claims no job from then on.
    ending: Option<Result<()>>,
}

struct RunningJob {
    lease: Lease,
    attempt: u32,
}

/// What to wait for before the next exchange, besides a verdict, a heartbeat or the signal to stop.
enum Wait {
    /// There is a free handler and no job for it, so a new job or the end of this time is reason to ask again.
    ForJobs(Duration),
    Pause(Duration),
}

impl<H, F> Runner<H>
where
    H: Fn(Job) -> F,
    F: Future<Output: Into<Verdict>> + Send + 'static,
{
    pub(super) fn new(
        queue: LiveQueue,
        settings: HandlerSettings,
        limits: HandlerLimits,
        stop: CancellationToken,
        handler: H,
    ) -> Result<Self> {
        Ok(Self {
            doorbell: Doorbell::new(BlockingConnection::new(queue.connector.clone(), queue.route.slot)),
            queue,
            settings,
            handler,
            stop,
            retry: Retry::forever(),
            name: Token::random()?,
            claim_number: 1,
            running: RunningHandlers::new(limits),
            leases: HashSet::new(),
            outcomes: Vec::new(),
            next_heartbeat: Instant::now() + settings.heartbeat_interval(),
            ending: None,
        })
    }

    pub(super) async fn run(mut self) -> Result<()> {
        loop {
            if self.ending.is_none() && self.stop.is_cancelled() {
                self.ending = Some(Ok(()));
            }
            let wait = match self.exchange().await {
                Ok(reply) => {
                    let wait = self.act_on(reply);
                    if self.has_stopped() {
                        return self.ending.unwrap_or(Ok(()));
                    }
                    wait
                }
                // A worker that has been told to stop waits out an outage only while its handlers run.
                Err(error) if error.is_transient() && !self.has_stopped() => {
                    tracing::warn!(queue = &*self.queue.name, %error, "the worker is waiting for the server");
                    let pause = self.retry.next_pause();
                    self.next_heartbeat = self.next_heartbeat.max(Instant::now() + pause);
                    Wait::Pause(pause)
                }
                Err(error) => return Err(self.queue.name_in(error)),
            };
            self.wait(wait).await?;
        }
    }

    fn has_stopped(&self) -> bool {
        self.ending.is_some() && self.running.len() == 0
    }

    fn free_handlers(&self) -> usize {
        if self.ending.is_some() { 0 } else { self.settings.concurrency - self.running.len() }
    }

    async fn exchange(&mut self) -> Result<ExchangeReply> {
        let is_heartbeat_due = Instant::now() >= self.next_heartbeat;
        let leases_to_extend =
            if is_heartbeat_due { self.leases.iter().copied().collect() } else { Vec::new() };
        let exchange = Exchange {
            worker_name: &self.name,
            claim_number: self.claim_number,
            outcomes: &self.outcomes,
            leases_to_extend,
            max_claimed: self.free_handlers(),
        };
        let reply = exchange.send(&self.queue, &self.settings).await?;

        if reply.is_claim_number_used {
            self.claim_number += 1;
        }
        self.outcomes.clear();
        self.retry.reset();
        if is_heartbeat_due {
            self.next_heartbeat = Instant::now() + self.settings.heartbeat_interval();
        }
        Ok(reply)
    }

    fn act_on(&mut self, reply: ExchangeReply) -> Wait {
        for (lease, job) in reply.claimed {
            self.leases.insert(lease);
            let span = tracing::debug_span!("handler", queue = &*self.queue.name, id = %job.id, attempt = job.attempt);
            self.running.start(RunningJob { lease, attempt: job.attempt }, span, || {
                (self.handler)(job).map(Into::into)
            });
        }

        if let Some(id) = reply.foreign_id {
            let error = error!(
                Incompatible,
                "job {id} belongs to an EchoMQ lane or flow, or has no branded id, so this worker cannot run it; it \
                 was left as it was"
            );
            self.ending.get_or_insert(Err(self.queue.name_in(error)));
        }
        if self.settings.drain && reply.unfinished_count == 0 && self.running.len() == 0 {
            self.ending.get_or_insert(Ok(()));
        }

        let heartbeat_interval = self.settings.heartbeat_interval();
        if self.free_handlers() == 0 {
            Wait::Pause(heartbeat_interval)
        } else if reply.is_claim_number_used {
            // One reply holds only so many bytes, so there may be more jobs right now.
            Wait::Pause(Duration::ZERO)
        } else {
            Wait::ForJobs(reply.next_due_in.unwrap_or(heartbeat_interval).min(heartbeat_interval))
        }
    }

    async fn wait(&mut self, wait: Wait) -> Result<()> {
        let (Wait::ForJobs(time) | Wait::Pause(time)) = wait;
        let deadline = self.next_heartbeat.min(Instant::now() + time);
        let wait_for_wake =
            || Command::read("BLPOP").arg(self.queue.key("wake")).arg(Doorbell::LONGEST_WAIT.as_secs());
        tokio::select! {
            biased;
            verdicts = self.running.finished() => {
                for (job, verdict) in verdicts? {
                    self.leases.remove(&job.lease);
                    self.outcomes.push((job.lease, self.settings.outcome(verdict, job.attempt)));
                }
            }
            () = self.stop.cancelled(), if self.ending.is_none() => self.ending = Some(Ok(())),
            () = self.doorbell.wait(wait_for_wake), if matches!(wait, Wait::ForJobs(_)) => {}
            () = tokio::time::sleep_until(deadline) => {}
        }
        Ok(())
    }
}
