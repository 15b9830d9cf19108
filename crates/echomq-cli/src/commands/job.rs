//! `emq job`.

use std::time::Duration;

use echomq::{BrandedId, DeadJob, NewJob, QueueInfo};
use futures::{StreamExt, TryStreamExt};

use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::report::{Report, print_list, report};
use crate::output::{Style, json, notice, say};
use crate::time;
use crate::worker::{self, Item, Worker};

/// The work queue
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq job add mail 'welcome ada@example.com'")]
pub enum Job {
    /// Enqueue a job, and print its id
    #[command(after_help = "Example:\n  emq job add mail '{\"to\":\"ada@example.com\"}' --delay 10m")]
    Add {
        /// The queue's name
        queue: String,
        /// Any text
        payload: String,
        /// Make it due after this long
        #[arg(long, value_name = "DURATION", value_parser = time::duration)]
        delay: Option<Duration>,
    },
    /// Take jobs, and print each or hand it to a command
    #[command(after_help = "Example:\n  emq job work mail --exec ./send-mail --concurrency 4")]
    Work(Work),
    /// Count the jobs of every queue, or show one queue with its dead jobs
    #[command(after_help = "Example:\n  emq job ls mail --json")]
    Ls {
        /// The queue's name
        queue: Option<String>,
        /// Show at most this many dead jobs
        #[arg(long, value_name = "N", default_value_t = 100)]
        count: usize,
    },
    /// Make dead jobs pending again
    #[command(after_help = "Example:\n  emq job retry mail JOB0NgWEfAEJfs")]
    Retry {
        /// The queue's name
        queue: String,
        /// [default: every dead job]
        id: Option<BrandedId>,
    },
}

#[derive(clap::Args)]
pub struct Work {
    /// The queue's name
    queue: String,
    /// The lease: others take over the jobs of a worker that has been silent for this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time::duration)]
    claim_after: Duration,
    #[command(flatten)]
    work: worker::Options,
}

impl Job {
    pub async fn run(self, context: &Context) -> Result {
        let bus = context.bus().await?;
        match self {
            Self::Add { queue, payload, delay } => {
                let job = delay.into_iter().fold(NewJob::new(payload), NewJob::delay);
                say(bus.queue(&queue)?.enqueue(job).await?.id)
            }
            Self::Work(Work { queue, claim_after, work }) => {
                let worker = Worker::new(&work, context.printer(Style::default()))?;
                let jobs = bus.queue(&queue)?.worker().claim_after(claim_after).until(worker.stopped());
                let jobs = jobs.concurrency(work.concurrency()).max_attempts(work.max_attempts);
                let jobs = if work.drain { jobs.drain() } else { jobs };
                let outcome = jobs.run(|job| worker.handle(Item::Job(job))).await;
                outcome.map_err(Into::into).and(worker.finish().await)
            }
            Self::Ls { queue: None, .. } => {
                let mut rows = Vec::new();
                for name in bus.queues().await? {
                    rows.push(describe(&bus.queue(&name)?.info().await?));
                }
                print_list(&rows, context.json)
            }
            Self::Ls { queue: Some(name), count } => {
                let queue = bus.queue(&name)?;
                let dead: Vec<_> = queue.dead_jobs().take(count).map_ok(describe_dead).try_collect().await?;
                describe(&queue.info().await?).list("dead_jobs", dead).print(context.json)
            }
            Self::Retry { queue, id } => {
                let retried = match id {
                    None => bus.queue(&queue)?.retry_all().await?,
                    Some(id) if bus.queue(&queue)?.retry(id).await? => 1,
                    Some(id) => return Err(failure!(Failed, "{id} is not a dead job of {queue}")),
                };
                notice(format_args!("jobs made pending again: {retried}"));
                Ok(())
            }
        }
    }
}

fn describe(info: &QueueInfo) -> Report {
    report! {
        queue: info.name,
        pending: info.pending,
        scheduled: info.scheduled,
        active: info.active,
        dead: info.dead,
        completed: info.completed,
        failed: info.failed,
        paused: info.paused,
    }
}

fn describe_dead(job: DeadJob) -> Report {
    report! { id: job.id, attempts: job.attempts, last_error: job.error, payload: json::text(&job.payload) }
}
