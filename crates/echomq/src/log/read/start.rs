//! Starts a read: it opens a reader, gives it a plan if it is for one key, and runs it as a task.

use std::sync::Arc;

use super::key_plan::PlannedRead;
use super::query::Query;
use super::reader::Reader;
use super::task::{ReadOutput, ReadStep, ReadTask};
use crate::log::index::plan_key_read;
use crate::model::error::Result;
use crate::model::id::IdRange;
use crate::model::retry::Retry;
use crate::storage::sync::StreamStorage;

/// Reads one key's events in a range, by a plan that has been made already.
pub(crate) fn start_planned_read(
    storage: &Arc<StreamStorage>,
    planned: &PlannedRead,
    range: IdRange,
) -> ReadTask {
    ReadTask::spawn(storage.name(), |output| {
        Reader::planned(Arc::clone(storage), planned, range, output).run()
    })
}

pub(crate) fn start_read(storage: &Arc<StreamStorage>, query: Query) -> ReadTask {
    ReadTask::spawn(storage.name(), |output| read(Arc::clone(storage), query, output))
}

async fn read(storage: Arc<StreamStorage>, query: Query, output: ReadOutput) -> Result<()> {
    let mut retry = Retry::forever();
    loop {
        match open(&storage, &query, &output).await {
            Ok(reader) => return reader.run().await,
            // A follower outlasts outages, even one that is under way when it starts.
            Err(error) if query.follow && error.is_transient() => {
                output.send(ReadStep::Interrupted(error.clone())).await;
                retry.after_failure(error).await?;
            }
            Err(error) => return Err(error),
        }
    }
}

async fn open(storage: &Arc<StreamStorage>, query: &Query, output: &ReadOutput) -> Result<Reader> {
    let mut reader = Reader::open(Arc::clone(storage), query.clone(), output.clone()).await?;
    if let Some(key) = &query.key {
        let plan = plan_key_read(storage, reader.view(), key).await?;
        reader.restrict_to_key(plan);
    }
    Ok(reader)
}
