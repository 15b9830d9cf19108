//! Enqueueing, counting and retrying jobs.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use futures::{TryStreamExt, stream};
use serde::Serialize;

use super::{NewJob, Worker};
use crate::connector::{Command, Connector, Script, Value};
use crate::error::{Result, error};
use crate::id::BrandedId;
use crate::items::Items;
use crate::keys::{self, StreamName};
use crate::live::{Live, Part, Terms};
use crate::log::Log;

static RETRY: Script = Script::draining(&[include_str!("retry.lua")]);

const PAGE: usize = 16;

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
    name: Arc<str>,
    /// Jobs go through a stream's writer, for its receipts. Nothing is ever appended to that stream.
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

/// A job that was given up on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadJob {
    /// Its id.
    pub id: BrandedId,
    /// Its payload.
    pub payload: Vec<u8>,
    /// How many attempts were made.
    pub attempts: u32,
    /// Why the last one failed.
    pub error: String,
}

impl Queue {
    pub(crate) fn new(name: &str, open: impl FnOnce(StreamName) -> Arc<Log>) -> Result<Self> {
        Ok(Self { log: open(StreamName::new(name, "~jobs")?), name: name.into() })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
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
        let terms = Terms { jobs: jobs.into_iter().map(|job| job.into().0).collect(), ..Terms::default() };
        let landed = self.log.append(Part { events: Vec::new(), terms: Some(terms.into()) }, &[]).await;
        let jobs = landed.map_err(|error| self.named(error))?.jobs;
        Ok(jobs.into_iter().map(|(id, new)| Enqueued { id, duplicate: !new }).collect())
    }

    /// A worker, not yet running.
    pub fn worker(&self) -> Worker {
        Worker::new(self.clone())
    }

    /// Its counts.
    pub async fn info(&self) -> Result<QueueInfo> {
        let sets =
            ["pending", "schedule", "active", "dead"].map(|set| Command::read("ZCARD").arg(self.key(set)));
        let totals = ["metrics:completed", "metrics:failed"]
            .map(|hash| Command::read("HGET").arg(self.key(hash)).arg("count"));
        let paused = Command::read("HEXISTS").arg(self.key("meta")).arg("paused");
        let counts =
            Value::Array(self.pipeline(sets.into_iter().chain(totals).chain([paused]).collect()).await?)
                .list(Value::count)?;
        let count = |place: usize| counts.get(place).copied().unwrap_or_default();
        let [pending, scheduled, active, dead, completed, failed, paused] = std::array::from_fn(count);
        Ok(QueueInfo {
            name: self.name().to_owned(),
            pending,
            scheduled,
            active,
            dead,
            completed,
            failed,
            paused: paused == 1,
        })
    }

    /// Its dead jobs, oldest first.
    pub fn dead_jobs(&self) -> Items<DeadJob> {
        let pages = stream::try_unfold((self.clone(), None), async |(queue, after)| {
            let ids = queue.dead_ids(after).await?;
            let read = |id| {
                Command::read("HMGET").arg(queue.row(id)).args([
                    "payload",
                    "attempts",
                    "retried_at",
                    "last_error",
                ])
            };
            let Some(&last) = ids.last() else { return Result::Ok(None) };
            let rows = queue.pipeline(ids.iter().map(read).collect()).await?;
            let jobs = ids.into_iter().zip(rows).map(|(id, row)| {
                let [payload, attempts, retried_at, error] = row.tuple()?;
                let (payload, error) = (payload.maybe(Value::bytes)?, error.maybe(Value::text)?);
                let attempts = attempts.count()?.saturating_sub(retried_at.count()?);
                Ok(DeadJob {
                    id,
                    payload: payload.unwrap_or_default().into(),
                    attempts: attempts.try_into().unwrap_or(u32::MAX),
                    error: error.unwrap_or_default(),
                })
            });
            Ok(Some((stream::iter(jobs), (queue, Some(last)))))
        });
        Items::new(pages.try_flatten())
    }

    /// Makes a dead job pending again, with its attempts renewed. False if it was not dead.
    pub async fn retry(&self, id: BrandedId) -> Result<bool> {
        Ok(self.revive(&[id]).await? == 1)
    }

    /// Retries every dead job, and returns how many.
    pub async fn retry_all(&self) -> Result<u64> {
        let (mut total, mut ids) = (0, self.dead_ids(None).await?);
        while let Some(&last) = ids.last() {
            total += self.revive(&ids).await?;
            ids = self.dead_ids(Some(last)).await?;
        }
        Ok(total)
    }

    async fn revive(&self, ids: &[BrandedId]) -> Result<u64> {
        let keys = ["dead", "pending", "wake"]
            .map(|key| self.key(key))
            .into_iter()
            .chain(ids.iter().map(|id| self.row(id)));
        let retry = RETRY.call(keys).args(ids.iter().map(BrandedId::to_string));
        self.live().call(retry).await.map_err(|error| self.named(error))?.count()
    }

    async fn dead_ids(&self, after: Option<BrandedId>) -> Result<Vec<BrandedId>> {
        let start = after.map_or_else(|| "-".to_owned(), |id| format!("({id}"));
        let range = Command::read("ZRANGE")
            .arg(self.key("dead"))
            .args([&start, "+", "BYLEX", "LIMIT", "0"])
            .arg(PAGE);
        self.live().call(range).await.map_err(|error| self.named(error))?.list(|id| id.text()?.parse())
    }

    async fn pipeline(&self, commands: Vec<Command>) -> Result<Vec<Value>> {
        let answer = self.live().connector.pipeline(self.live().route, &commands).await;
        answer
            .and_then(|answer| answer.replies.iter().map(|reply| reply.value()).collect())
            .map_err(|error| self.named(error))
    }

    pub(super) fn live(&self) -> &Live {
        &self.log.tiers.live
    }

    pub(super) fn key(&self, suffix: &str) -> String {
        keys::of_queue(&self.name, suffix)
    }

    fn row(&self, id: &BrandedId) -> String {
        keys::of_queue(&self.name, format_args!("job:{id}"))
    }

    pub(super) fn named(&self, error: crate::Error) -> crate::Error {
        error.at(format_args!("queue {}", self.name))
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.name).finish()
    }
}

pub(crate) async fn queue_names(connector: &Connector) -> Result<Vec<String>> {
    // The pattern passes over job rows and streams, which are most of our keys.
    let keys = connector.scan("emq:{*}:[padms][ec]*", None).await?;
    let queue = |key: &bytes::Bytes| {
        let (name, rest) = str::from_utf8(key).ok()?.strip_prefix("emq:{")?.split_once("}:")?;
        let of_jobs = ["pending", "active", "dead", "schedule", "metrics:completed"].contains(&rest);
        (of_jobs && keys::check_name("queue", name).is_ok()).then(|| name.to_owned())
    };
    Ok(keys.iter().filter_map(queue).collect::<BTreeSet<_>>().into_iter().collect())
}
