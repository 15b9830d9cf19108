//! Lists a queue's jobs in one state, for an operator.

use futures::{TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::live_queue::LiveQueue;
use crate::model::error::Result;
use crate::model::id::BrandedId;
use crate::model::items::Items;
use crate::valkey::{Command, Value};

/// A payload can be large, so pages are small.
pub(super) const JOBS_PER_PAGE: u64 = 16;
const ROW_FIELDS: [&str; 5] = ["payload", "attempts", "retried_at", "last_error", "key"];

/// Where a job stands. A completed one is deleted, so it has no state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// Waiting for a worker.
    Pending,
    /// Not due yet, which includes a retry.
    Scheduled,
    /// Held by a worker.
    Active,
    /// Given up on.
    Dead,
}

impl JobState {
    fn stored_name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Scheduled => "schedule",
            Self::Active => "active",
            Self::Dead => "dead",
        }
    }
}

/// One job, as [`Queue::jobs`](crate::Queue::jobs) lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its id.
    pub id: BrandedId,
    /// The [key](crate::NewJob::key) that it was enqueued with.
    pub key: Option<String>,
    /// Its payload.
    pub payload: Vec<u8>,
    /// How many attempts have begun since it was enqueued, or last retried by hand.
    pub attempts: u32,
    /// Why the last attempt failed.
    pub error: Option<String>,
    /// When it is due, if it is scheduled.
    pub due: Option<Timestamp>,
}

pub(super) fn list(queue: LiveQueue, state: JobState, place: u64) -> Items<JobInfo> {
    let pages = stream::try_unfold((queue, place), move |(queue, place)| async move {
        let jobs = page_at(&queue, state, place).await?;
        let next = (queue, place.saturating_add(JOBS_PER_PAGE));
        Result::<_>::Ok(jobs.map(|jobs| (stream::iter(jobs.into_iter().map(Ok)), next)))
    });
    Items::new(pages.try_flatten())
}

/// Returns `None` past the end of the list.
async fn page_at(queue: &LiveQueue, state: JobState, place: u64) -> Result<Option<Vec<JobInfo>>> {
    let set = queue.key(state.stored_name());
    // The server takes a place as a signed number.
    let place = place.min(i64::MAX as u64 - JOBS_PER_PAGE);
    let read_ids = Command::read("ZRANGE").arg(&set).arg(place).arg(place + JOBS_PER_PAGE - 1);
    let ids: Vec<BrandedId> = queue.call(read_ids).await?.list(|id| id.text()?.parse())?;
    if ids.is_empty() {
        return Ok(None);
    }
    let jobs = read_rows(queue, &ids).await?;

    // The scores are read last, so that a job which has moved on meanwhile is left out.
    let read_scores: Vec<_> =
        ids.iter().map(|id| Command::read("ZSCORE").arg(&set).arg(id.to_string())).collect();
    let mut still_there = Vec::new();
    for (job, score) in jobs.into_iter().zip(queue.call_all(&read_scores).await?) {
        if let Some(score) = score.maybe(Value::count)? {
            let due = Timestamp::from_millisecond(score as i64).ok().filter(|_| state == JobState::Scheduled);
            still_there.push(JobInfo { due, ..job });
        }
    }
    Ok(Some(still_there))
}

/// A row does not say when its job is due.
pub(super) async fn read_rows(queue: &LiveQueue, ids: &[BrandedId]) -> Result<Vec<JobInfo>> {
    let reads: Vec<_> =
        ids.iter().map(|&id| Command::read("HMGET").arg(queue.row_key(id)).args(ROW_FIELDS)).collect();
    ids.iter().zip(queue.call_all(&reads).await?).map(|(&id, row)| parse_row(id, row)).collect()
}

fn parse_row(id: BrandedId, row: Value) -> Result<JobInfo> {
    let [payload, attempts, retried_at, last_error, key] = row.tuple()?;
    let attempts_since_retry = attempts.count()?.saturating_sub(retried_at.count()?);
    Ok(JobInfo {
        id,
        key: key.maybe(Value::text)?,
        payload: payload.maybe(Value::bytes)?.unwrap_or_default().into(),
        attempts: attempts_since_retry.try_into().unwrap_or(u32::MAX),
        error: last_error.maybe(Value::text)?,
        due: None,
    })
}
