//! Lists a queue's dead jobs, and makes them pending again.

use futures::{TryStreamExt, stream};

use super::listing::{JOBS_PER_PAGE, read_rows};
use super::live_queue::LiveQueue;
use crate::model::error::Result;
use crate::model::id::BrandedId;
use crate::model::items::Items;
use crate::valkey::{Command, Script};

static RETRY: Script = Script::allow_oom(&[include_str!("lua/retry.lua")]);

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

pub(super) fn list(queue: LiveQueue) -> Items<DeadJob> {
    let pages = stream::try_unfold((queue, None), async |(queue, after)| {
        let ids = page_of_ids(&queue, after).await?;
        let Some(&last) = ids.last() else {
            return Result::<_>::Ok(None);
        };
        let jobs = read_rows(&queue, &ids).await?.into_iter().map(|job| {
            Ok(DeadJob {
                id: job.id,
                payload: job.payload,
                attempts: job.attempts,
                error: job.error.unwrap_or_default(),
            })
        });
        Ok(Some((stream::iter(jobs), (queue, Some(last)))))
    });
    Items::new(pages.try_flatten())
}

/// Returns how many of these jobs were dead.
pub(super) async fn retry(queue: &LiveQueue, ids: &[BrandedId]) -> Result<u64> {
    let queue_keys = ["dead", "pending", "wake"].map(|suffix| queue.key(suffix));
    let row_keys = ids.iter().map(|&id| queue.row_key(id));
    let retry = RETRY.call(queue_keys.into_iter().chain(row_keys)).args(ids.iter().map(BrandedId::to_string));
    queue.call(retry).await?.count()
}

/// It goes through the ids once, so a job that dies again meanwhile is left for the next time.
pub(super) async fn retry_all(queue: &LiveQueue) -> Result<u64> {
    let mut total = 0;
    let mut ids = page_of_ids(queue, None).await?;
    while let Some(&last) = ids.last() {
        total += retry(queue, &ids).await?;
        ids = page_of_ids(queue, Some(last)).await?;
    }
    Ok(total)
}

async fn page_of_ids(queue: &LiveQueue, after: Option<BrandedId>) -> Result<Vec<BrandedId>> {
    let start = after.map_or_else(|| "-".to_owned(), |id| format!("({id}"));
    let read = Command::read("ZRANGE")
        .arg(queue.key("dead"))
        .args([&start, "+", "BYLEX", "LIMIT", "0"])
        .arg(JOBS_PER_PAGE);
    queue.call(read).await?.list(|id| id.text()?.parse())
}
