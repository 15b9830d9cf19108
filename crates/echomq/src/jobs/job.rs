//! A job on its way to a worker's handler.

use bytes::Bytes;

use crate::model::id::BrandedId;

/// A job, as its handler gets it.
#[derive(Clone, Debug)]
pub struct Job {
    pub(super) id: BrandedId,
    pub(super) payload: Bytes,
    pub(super) attempt: u32,
    pub(super) key: Option<String>,
}

impl Job {
    /// Its id.
    pub fn id(&self) -> BrandedId {
        self.id
    }

    /// The [key](crate::NewJob::key) that it was enqueued with.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Its payload.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Its payload, if that is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.payload).ok()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}
