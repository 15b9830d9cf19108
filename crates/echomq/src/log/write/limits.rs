//! Refuses an append that is past a limit or makes no sense, before any of it is sent.

use crate::model::error::{Result, error};
use crate::model::event::NewEvent;
use crate::model::keys::{StreamKeys, StreamName};
use crate::storage::live::{Extras, JobRef, JobRow, PendingAppend};

const MAX_NAME_BYTES: usize = 1024;
/// The server keeps each token's fingerprint among the tokens, under this prefix.
const RESERVED_TOKEN_PREFIX: &str = "~fingerprint:";

/// Returns the append's size in bytes, if it may be sent.
pub(super) fn check(append: &PendingAppend, stream: &StreamKeys) -> Result<usize> {
    let count = append.item_count();
    if count > NewEvent::MAX_BATCH_LEN {
        return Err(error!(Invalid, "a batch of {count} is past the limit of 10,000"));
    }

    let mut bytes = 0;
    for event in &append.events {
        check_event(event, stream)?;
        bytes += event.size();
    }
    check_given_ids(&append.events)?;
    if let Some(extras) = &append.extras {
        check_names(extras)?;
        bytes += extras.expected_heads.iter().map(|head| head.key.len()).sum::<usize>();
    }
    for job in append.jobs() {
        check_job(job, stream)?;
        bytes += job.payload.len() + job.key.as_ref().map_or(0, String::len);
    }
    if stream.name.queue().is_none() && !append.job_changes().is_empty() {
        return Err(error!(Invalid, "a raw key is in no queue, so it has no jobs to change"));
    }
    for ack in append.acks() {
        check_ack(&ack.member.stream.name, &stream.name)?;
    }

    if bytes > NewEvent::MAX_BATCH_BYTES {
        return Err(error!(Invalid, "a batch of {bytes} bytes is past the limit of 64 MiB"));
    }
    Ok(bytes)
}

fn check_event(event: &NewEvent, stream: &StreamKeys) -> Result<()> {
    event.check()?;
    // Valkey has no empty entries, but a branded one always has its id as a field.
    if event.field_count() == 0 && !event.is_branded_in(stream.branded) {
        return Err(error!(Invalid, "a plain entry needs at least one field"));
    }
    Ok(())
}

/// The server cannot take back an append whose later ids it refuses, so only the first may be in doubt.
fn check_given_ids(events: &[NewEvent]) -> Result<()> {
    for [earlier, later] in events.array_windows() {
        match (earlier.id(), later.id()) {
            (None, None) => {}
            (Some(earlier), Some(later)) if earlier < later => {}
            (earlier, later) => {
                return Err(error!(
                    Invalid,
                    "given ids must rise through the whole batch, but {earlier:?} is followed by {later:?}"
                ));
            }
        }
    }
    Ok(())
}

fn check_names(extras: &Extras) -> Result<()> {
    let token = extras.once.as_ref().map(|once| &once.token);
    let counter = extras.progress.as_ref().map(|step| &step.name);
    if token.into_iter().chain(counter).any(|name| name.is_empty() || name.len() > MAX_NAME_BYTES) {
        return Err(error!(Invalid, "a token or a counter's name must be 1 to {MAX_NAME_BYTES} bytes"));
    }
    let new_keys = extras.jobs.iter().filter_map(|job| job.key.as_ref());
    let changed_keys = extras.job_changes.iter().filter_map(|change| match &change.job {
        JobRef::Key(key) => Some(key),
        JobRef::Id(_) => None,
    });
    if new_keys.chain(changed_keys).any(|key| key.is_empty() || key.len() > MAX_NAME_BYTES) {
        return Err(error!(Invalid, "a job's key must be 1 to {MAX_NAME_BYTES} bytes"));
    }
    if token.is_some_and(|token| token.starts_with(RESERVED_TOKEN_PREFIX)) {
        return Err(error!(Invalid, "a token must not start with {RESERVED_TOKEN_PREFIX:?}"));
    }
    Ok(())
}

/// One script can touch both streams only if they lie in one slot of a cluster, and a queue's keys always do.
fn check_ack(cause: &StreamName, target: &StreamName) -> Result<()> {
    if cause == target || (cause.queue().is_some() && cause.queue() == target.queue()) {
        return Ok(());
    }
    Err(error!(
        Invalid,
        "an append cannot ack an event of {cause}, since the two streams are not in one queue"
    ))
}

fn check_job(job: &JobRow, stream: &StreamKeys) -> Result<()> {
    if stream.name.queue().is_none() {
        return Err(error!(Invalid, "a raw key is in no queue, so jobs cannot be enqueued with its events"));
    }
    if job.payload.len() > NewEvent::MAX_BYTES {
        return Err(error!(Invalid, "a payload of {} bytes is past the limit of 8 MiB", job.payload.len()));
    }
    if let Some(id) = job.id.filter(|id| id.brand() != "JOB") {
        return Err(error!(Invalid, "{id} is not a job's id, which starts with JOB"));
    }
    Ok(())
}
