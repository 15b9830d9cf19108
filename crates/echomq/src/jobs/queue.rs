//! The handle on one queue of jobs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::dead_jobs::{self, DeadJob};
use super::listing::{self, JobInfo, JobState};
use super::live_queue::LiveQueue;
use super::new_job::NewJob;
use super::worker::Worker;
use crate::log::{Landed, Log};
use crate::model::error::{Result, error};
use crate::model::id::BrandedId;
use crate::model::items::Items;
use crate::model::keys::StreamName;
use crate::storage::live::{Due, Extras, JobChange, JobRef, PendingAppend};
use crate::valkey::{Command, Value};

/// A queue of jobs.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let bus = echomq::Bus::ephemeral().await?;
/// let mail = bus.queue("mail")?;
/// mail.enqueue("welcome ada@example.com").await?;
/// mail.worker().drain().run(|job| async move { println!("{:?}", job.text()) }).await?;
/// assert_eq!(mail.info().await?.completed, 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Queue {
    live: LiveQueue,
    /// Jobs go through a stream's writer, which is what makes them land once. Nothing is ever appended to that stream.
    log: Arc<Log>,
}

/// What enqueueing one job came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Enqueued {
    /// Its id.
    pub id: BrandedId,
    /// Whether a job with that id was there already, so that nothing changed.
    pub duplicate: bool,
}

/// How many jobs a queue has in each state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name.
    pub name: String,
    /// Waiting for a worker.
    pub pending: u64,
    /// Not due yet, retries included.
    pub scheduled: u64,
    /// Held by a worker.
    pub active: u64,
    /// Given up on.
    pub dead: u64,
    /// How many have ever been completed.
    pub completed: u64,
    /// How many times a job has been given up on.
    pub failed: u64,
    /// Whether claims are stopped.
    pub paused: bool,
}

impl Queue {
    pub(crate) fn new(name: &str, open: impl FnOnce(StreamName) -> Arc<Log>) -> Result<Self> {
        let log = open(StreamName::new(name, "~jobs")?);
        let stream = &log.storage.live;
        let live = LiveQueue { name: name.into(), connector: stream.connector.clone(), route: stream.route };
        Ok(Self { live, log })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.live.name
    }

    /// Enqueues a job, once, whatever replies are lost.
    pub async fn enqueue(&self, job: impl Into<NewJob>) -> Result<Enqueued> {
        let enqueued = self.enqueue_all([job.into()]).await?.pop();
        enqueued.ok_or_else(|| error!(OutcomeUnknown, "the server's receipt names no job"))
    }

    /// Enqueues a batch, all or none.
    pub async fn enqueue_all<J: Into<NewJob>>(
        &self,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<Vec<Enqueued>> {
        let extras = Extras { jobs: jobs.into_iter().map(|job| job.into().0).collect(), ..Extras::default() };
        let landed = self.write(extras).await?;
        Ok(landed.jobs.into_iter().map(|job| Enqueued { id: job.id, duplicate: job.is_duplicate }).collect())
    }

    /// Deletes a job that is waiting, by its id or its [key](NewJob::key). False if it is running, dead or gone.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> echomq::Result<()> {
    /// # let mail = echomq::Bus::ephemeral().await?.queue("mail")?;
    /// mail.enqueue(echomq::NewJob::new("please pay").key("order-17").delay(Duration::from_secs(3600))).await?;
    /// assert!(mail.reschedule_in("order-17", Duration::from_secs(7200)).await?);
    /// assert!(mail.cancel("order-17").await?);
    /// # Ok(()) }
    /// ```
    pub async fn cancel(&self, job: impl Into<JobRef>) -> Result<bool> {
        self.change(JobChange { job: job.into(), due: None }).await
    }

    /// Makes a job that is waiting due at this instant, which may be earlier or later. False if it is not waiting.
    pub async fn reschedule(&self, job: impl Into<JobRef>, due: Timestamp) -> Result<bool> {
        self.change(JobChange { job: job.into(), due: Some(Due::At(due)) }).await
    }

    /// Like [`reschedule`](Self::reschedule), for a time this long from now by the server's clock.
    pub async fn reschedule_in(&self, job: impl Into<JobRef>, delay: Duration) -> Result<bool> {
        self.change(JobChange { job: job.into(), due: Some(Due::After(delay)) }).await
    }

    async fn change(&self, change: JobChange) -> Result<bool> {
        let landed = self.write(Extras { job_changes: vec![change], ..Extras::default() }).await?;
        Ok(landed.notes.absent_jobs.is_empty())
    }

    async fn write(&self, extras: Extras) -> Result<Landed> {
        let append = PendingAppend { events: Vec::new(), extras: Some(extras.into()) };
        self.log.appender.append(append, &[]).await.map_err(|error| self.live.name_in(error))
    }

    /// A worker, not yet running.
    pub fn worker(&self) -> Worker {
        Worker::new(self.live.clone())
    }

    /// Its counts.
    pub async fn info(&self) -> Result<QueueInfo> {
        let size_of = |set| Command::read("ZCARD").arg(self.live.key(set));
        let total_in = |hash| Command::read("HGET").arg(self.live.key(hash)).arg("count");
        let commands = [
            size_of("pending"),
            size_of("schedule"),
            size_of("active"),
            size_of("dead"),
            total_in("metrics:completed"),
            total_in("metrics:failed"),
            Command::read("HEXISTS").arg(self.live.key("meta")).arg("paused"),
        ];
        let replies = Value::Array(self.live.call_all(&commands).await?);
        let [pending, scheduled, active, dead, completed, failed, paused] = replies.tuple()?;
        Ok(QueueInfo {
            name: self.name().to_owned(),
            pending: pending.count()?,
            scheduled: scheduled.count()?,
            active: active.count()?,
            dead: dead.count()?,
            completed: completed.count()?,
            failed: failed.count()?,
            paused: paused.count()? == 1,
        })
    }

    /// Its jobs in one state, from this place in their list. The first is at 0. Scheduled jobs come by their due
    /// times. It is a look at a moving queue, so a job may be missed or listed twice.
    pub fn jobs(&self, state: JobState, place: u64) -> Items<JobInfo> {
        listing::list(self.live.clone(), state, place)
    }

    /// Its dead jobs, oldest first.
    pub fn dead_jobs(&self) -> Items<DeadJob> {
        dead_jobs::list(self.live.clone())
    }

    /// Makes a dead job pending again, with its attempts renewed. False if it was not dead.
    pub async fn retry(&self, id: BrandedId) -> Result<bool> {
        Ok(dead_jobs::retry(&self.live, &[id]).await? == 1)
    }

    /// Retries every dead job, and returns how many.
    pub async fn retry_all(&self) -> Result<u64> {
        dead_jobs::retry_all(&self.live).await
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.live.name).finish()
    }
}
