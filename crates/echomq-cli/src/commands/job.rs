//! `emq job`: adds, cancels, runs, lists and retries the jobs of a queue.

use std::time::Duration;

use echomq::internal::lossless_text;
use echomq::internal::time;
use echomq::{BrandedId, Bus, DeadJob, JobRef, NewJob, QueueInfo};
use futures::{StreamExt, TryStreamExt};

use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::report::{Report, print_list, report};
use crate::output::{Style, notice, say};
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
        /// A name of your own for it; a job that is waiting under this key is replaced
        #[arg(long)]
        key: Option<String>,
    },
    /// Delete a job that is waiting
    #[command(after_help = "Example:\n  emq job cancel mail --key remind-order-17")]
    Cancel(WaitingJob),
    /// Make a job that is waiting due at another time
    #[command(after_help = "Example:\n  emq job reschedule mail --key remind-order-17 --delay 2h")]
    Reschedule {
        #[command(flatten)]
        job: WaitingJob,
        /// Make it due this long from now
        #[arg(long, value_name = "DURATION", value_parser = time::duration)]
        delay: Duration,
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
pub struct WaitingJob {
    /// The queue's name
    queue: String,
    /// The job's id
    #[arg(required_unless_present = "key", conflicts_with = "key")]
    id: Option<BrandedId>,
    /// The key that it was added with
    #[arg(long)]
    key: Option<String>,
}

#[derive(clap::Args)]
pub struct Work {
    /// The queue's name
    queue: String,
    /// The lease: others take over the jobs of a worker that has been silent for this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time::duration)]
    claim_after: Duration,
    #[command(flatten)]
    options: worker::Options,
}

impl Job {
    pub async fn run(self, context: &Context) -> Result {
        let bus = context.bus().await?;
        match self {
            Self::Add { queue, payload, delay, key } => add(&bus, &queue, payload, delay, key).await,
            Self::Cancel(job) => job.report("cancelled", bus.queue(&job.queue)?.cancel(job.to_ref()).await?),
            Self::Reschedule { job, delay } => {
                job.report("rescheduled", bus.queue(&job.queue)?.reschedule_in(job.to_ref(), delay).await?)
            }
            Self::Work(work) => work.run(&bus, context).await,
            Self::Ls { queue: None, .. } => list_queues(&bus, context).await,
            Self::Ls { queue: Some(queue), count } => show_queue(&bus, &queue, count, context).await,
            Self::Retry { queue, id } => retry(&bus, &queue, id).await,
        }
    }
}

impl WaitingJob {
    fn to_ref(&self) -> JobRef {
        self.id.map_or_else(|| self.key.clone().unwrap_or_default().into(), JobRef::from)
    }

    fn report(&self, change: &str, was_waiting: bool) -> Result {
        let name = match self.id {
            Some(id) => format!("the job {id}"),
            None => format!("the job with the key {:?}", self.key.as_deref().unwrap_or_default()),
        };
        if !was_waiting {
            let queue = &self.queue;
            return Err(failure!(
                Failed,
                "{name} is not waiting in {queue}; it may be running, finished or dead, or have another name"
            ));
        }
        notice(format_args!("{change} {name}"));
        Ok(())
    }
}

impl Work {
    async fn run(self, bus: &Bus, context: &Context) -> Result {
        let worker = Worker::new(&self.options, context.printer(Style::default()))?;
        let mut jobs = bus
            .queue(&self.queue)?
            .worker()
            .concurrency(self.options.concurrency())
            .max_attempts(self.options.max_attempts)
            .claim_after(self.claim_after)
            .until(worker.stopped());
        if self.options.drain {
            jobs = jobs.drain();
        }
        let outcome = jobs.run(|job| worker.handle(Item::Job(job))).await;
        let finished = worker.finish().await;
        outcome?;
        finished
    }
}

async fn add(
    bus: &Bus,
    queue_name: &str,
    payload: String,
    delay: Option<Duration>,
    key: Option<String>,
) -> Result {
    let mut job = NewJob::new(payload);
    if let Some(delay) = delay {
        job = job.delay(delay);
    }
    if let Some(key) = key {
        job = job.key(key);
    }
    let enqueued = bus.queue(queue_name)?.enqueue(job).await?;
    say(enqueued.id)
}

async fn list_queues(bus: &Bus, context: &Context) -> Result {
    let mut rows = Vec::new();
    for name in bus.queues().await? {
        let info = bus.queue(&name)?.info().await?;
        rows.push(describe(&info));
    }
    print_list(&rows, context.report_format())
}

async fn show_queue(bus: &Bus, queue_name: &str, max_dead_jobs: usize, context: &Context) -> Result {
    let queue = bus.queue(queue_name)?;
    let dead_jobs: Vec<DeadJob> = queue.dead_jobs().take(max_dead_jobs).try_collect().await?;
    let report = describe(&queue.info().await?).list("dead_jobs", dead_jobs.into_iter().map(describe_dead));
    report.print(context.report_format())
}

async fn retry(bus: &Bus, queue_name: &str, id: Option<BrandedId>) -> Result {
    let queue = bus.queue(queue_name)?;
    let count = match id {
        None => queue.retry_all().await?,
        Some(id) => {
            let was_dead = queue.retry(id).await?;
            if !was_dead {
                return Err(failure!(Failed, "{id} is not a dead job of {queue_name}"));
            }
            1
        }
    };
    notice(format_args!("jobs made pending again: {count}"));
    Ok(())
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
    report! { id: job.id, attempts: job.attempts, last_error: job.error, payload: lossless_text(&job.payload) }
}
