//! The job queues, and the jobs of one.

use echomq::internal::lossless_text;
use echomq::{Bus, JobState, QueueInfo, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::error::{ApiError, ApiResult};
use super::params::Params;
use super::rows::Page;
use super::state::Console;

const MAX_LISTED: usize = 500;
const REQUESTS_AT_ONCE: usize = 16;

pub(super) async fn list(console: Console, _: Params) -> ApiResult {
    let names = console.queue_names.fresh().await.value.clone()?;
    let (queues, unlisted) = count_jobs(&console.bus, names).await?;
    Ok(json!({"queues": queues, "unlisted": unlisted}))
}

/// Returns the counts of as many queues as an answer lists, and how many queues that leaves out.
pub(super) async fn count_jobs(bus: &Bus, names: Vec<String>) -> Result<(Vec<QueueInfo>, usize)> {
    let unlisted = names.len().saturating_sub(MAX_LISTED);
    let queues = stream::iter(names).take(MAX_LISTED).map(|name| {
        let queue = bus.queue(&name);
        async move { queue?.info().await }
    });
    Ok((queues.buffered(REQUESTS_AT_ONCE).try_collect().await?, unlisted))
}

pub(super) async fn jobs(console: Console, params: Params) -> ApiResult {
    let _turn = console.turn_to_read().await;
    let queue = console.bus.queue(&params.required::<String>("queue")?)?;
    let state: JobState = serde_json::from_value(params.required::<String>("state")?.into())
        .map_err(|cause| ApiError::invalid(format_args!("state: {cause}")))?;
    let info = queue.info().await?;
    if info.pending + info.scheduled + info.active + info.dead + info.completed + info.failed == 0 {
        return Err(ApiError::not_found(format_args!(
            "the queue {} has no jobs, and has finished none",
            queue.name()
        )));
    }
    let mut page = Page::new(&params)?;
    page.fill(queue.jobs(state, params.offset()? as u64), |job| {
        let row = json!({
            "id": job.id,
            "ms": job.id.snowflake().time().as_millisecond(),
            "key": job.key,
            "payload": lossless_text(&job.payload),
            "attempts": job.attempts,
            "error": job.error,
            "due_ms": job.due.map(|due| due.as_millisecond()),
        });
        (row, job.payload.len())
    })
    .await?;
    Ok(json!({"queue": info, "jobs": page.rows, "more": page.has_more}))
}
