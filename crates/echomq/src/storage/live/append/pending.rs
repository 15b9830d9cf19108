//! One append on its way to the server: its events, its conditions and its jobs.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use crate::model::event::NewEvent;
use crate::model::id::{BrandedId, EntryId, EventId};
use crate::model::keys::StreamKeys;

/// All of this lands, or none of it does.
#[derive(Default)]
pub(crate) struct PendingAppend {
    pub(crate) events: Vec<NewEvent>,
    /// Most appends have none, so they are boxed to keep those small.
    pub(crate) extras: Option<Box<Extras>>,
}

/// The conditions of an append, and what it does besides adding events.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// `0-0` expects that the stream has never had an event.
    pub(crate) expected_top: Option<EntryId>,
    pub(crate) expected_heads: Vec<ExpectedHead>,
    pub(crate) once: Option<OnceToken>,
    pub(crate) progress: Option<ProgressStep>,
    pub(crate) jobs: Vec<JobRow>,
    /// These are made before the new jobs are enqueued.
    pub(crate) job_changes: Vec<JobChange>,
    pub(crate) acks: Vec<AckedEvent>,
}

/// One member of one group.
pub(crate) struct GroupMember {
    pub(crate) stream: Arc<StreamKeys>,
    pub(crate) group: String,
    pub(crate) name: String,
    /// The events of its running handlers that an append has acked. This serves only to explain mistakes.
    pub(crate) acked_by_append: Mutex<HashSet<EntryId>>,
}

/// An event that this member must still hold, and that the append finishes.
#[derive(Clone)]
pub(crate) struct AckedEvent {
    pub(crate) member: Arc<GroupMember>,
    pub(crate) id: EventId,
}

/// The id that must be the last one with this key. `0-0` expects that there is none.
#[derive(Clone)]
pub(crate) struct ExpectedHead {
    pub(crate) key: Vec<u8>,
    pub(crate) id: EntryId,
}

/// The caller's own name for an append, and how long the server must remember it.
#[derive(Clone)]
pub(crate) struct OnceToken {
    pub(crate) token: String,
    pub(crate) window: Duration,
}

/// A named counter, which must be at `from` and is moved to `to`.
#[derive(Clone)]
pub(crate) struct ProgressStep {
    pub(crate) name: String,
    pub(crate) from: u64,
    pub(crate) to: u64,
}

/// A job to enqueue.
#[derive(Clone, Debug)]
pub(crate) struct JobRow {
    /// This is `None` only until the id has been minted.
    pub(crate) id: Option<BrandedId>,
    /// A minted id that turns out to be taken is replaced. The caller's own marks a duplicate instead.
    pub(crate) is_id_minted: bool,
    pub(crate) payload: Bytes,
    pub(crate) due: Due,
    /// A job that is waiting under this key is replaced.
    pub(crate) key: Option<String>,
}

/// Which job is meant. An id converts to one. So does text, which is always taken for a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobRef {
    /// The job with this id.
    Id(BrandedId),
    /// The job that was last enqueued with this [key](crate::NewJob::key).
    Key(String),
}

impl From<BrandedId> for JobRef {
    fn from(id: BrandedId) -> Self {
        Self::Id(id)
    }
}

impl From<String> for JobRef {
    fn from(key: String) -> Self {
        Self::Key(key)
    }
}

impl From<&str> for JobRef {
    fn from(key: &str) -> Self {
        Self::Key(key.to_owned())
    }
}

/// What to do with a job, if it is still waiting.
#[derive(Clone)]
pub(crate) struct JobChange {
    pub(crate) job: JobRef,
    /// With no new time, it is cancelled.
    pub(crate) due: Option<Due>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Due {
    After(Duration),
    At(Timestamp),
}

impl PendingAppend {
    /// Either every event of an append has an id of the caller's choice, or none has.
    pub(crate) fn has_given_ids(&self) -> bool {
        self.events.first().is_some_and(|event| event.id().is_some())
    }

    /// Returns whether it depends on what the log already holds.
    pub(crate) fn has_expectations(&self) -> bool {
        self.extras
            .as_ref()
            .is_some_and(|extras| extras.expected_top.is_some() || !extras.expected_heads.is_empty())
    }

    pub(crate) fn jobs(&self) -> &[JobRow] {
        self.extras.as_ref().map_or(&[], |extras| &extras.jobs)
    }

    pub(crate) fn job_changes(&self) -> &[JobChange] {
        self.extras.as_ref().map_or(&[], |extras| &extras.job_changes)
    }

    pub(crate) fn acks(&self) -> &[AckedEvent] {
        self.extras.as_ref().map_or(&[], |extras| &extras.acks)
    }

    /// Returns how many things it writes.
    pub(crate) fn item_count(&self) -> usize {
        self.events.len() + self.jobs().len() + self.job_changes().len() + self.acks().len()
    }

    pub(super) fn progress(&self) -> Option<&ProgressStep> {
        self.extras.as_ref()?.progress.as_ref()
    }
}
