//! A job as the caller builds it.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use crate::log::Append;
use crate::model::id::BrandedId;
use crate::storage::live::{Due, JobChange, JobRef, JobRow};

/// A job to enqueue. Text and bytes convert to one that is due now.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let mail = echomq::Bus::ephemeral().await?.queue("mail")?;
/// mail.enqueue(echomq::NewJob::new("remind ada").delay(std::time::Duration::from_secs(3600))).await?;
/// assert_eq!(mail.info().await?.scheduled, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct NewJob(pub(super) JobRow);

impl NewJob {
    /// A job with this payload, due now, whose id will be minted.
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        Self(JobRow {
            id: None,
            is_id_minted: true,
            payload: Bytes::from(payload.into()),
            due: Due::After(Duration::ZERO),
            key: None,
        })
    }

    /// Gives it a `JOB` id of your choice. While a job with that id is waiting, running or dead,
    /// enqueueing it again changes nothing.
    #[must_use]
    pub fn with_id(self, id: BrandedId) -> Self {
        Self(JobRow { id: Some(id), is_id_minted: false, ..self.0 })
    }

    /// Gives it a name of your choice, of up to 1,024 bytes, by which it can be [cancelled](crate::Queue::cancel)
    /// or moved. If a job with this key is waiting, this one replaces it. One that is running or dead stays.
    #[must_use]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self(JobRow { key: Some(key.into()), ..self.0 })
    }

    /// Makes it due after a delay, by the server's clock.
    #[must_use]
    pub fn delay(self, delay: Duration) -> Self {
        Self(JobRow { due: Due::After(delay), ..self.0 })
    }

    /// Makes it due at an instant.
    #[must_use]
    pub fn at(self, instant: Timestamp) -> Self {
        Self(JobRow { due: Due::At(instant), ..self.0 })
    }
}

macro_rules! payloads {
    ($($type:ty),+) => {$(
        impl From<$type> for NewJob {
            fn from(payload: $type) -> Self {
                Self::new(payload)
            }
        }
    )+};
}

payloads!(&str, String, &[u8], Vec<u8>);

impl<T> Append<T> {
    /// Also enqueues a job in the stream's queue, in the same atomic step: both happen or neither does.
    pub fn enqueue(self, job: impl Into<NewJob>) -> Self {
        self.with_extras(|extras| extras.jobs.push(job.into().0))
    }

    /// Also cancels a job in the stream's queue, in the same atomic step. If that job is not waiting, the append
    /// lands all the same. It comes before the append's own jobs are enqueued.
    pub fn cancel_job(self, job: impl Into<JobRef>) -> Self {
        self.with_extras(|extras| extras.job_changes.push(JobChange { job: job.into(), due: None }))
    }
}
