//! What a read is asked for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::model::condition::Condition;
use crate::model::id::{Direction, EntryId, Window};

#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub(crate) window: Window,
    pub(crate) direction: Direction,
    /// Whether it waits for new events once it has caught up.
    pub(crate) follow: bool,
    pub(crate) limit: Option<u64>,
    /// If this is given, the read ends early once it has taken so long, and says where.
    pub(crate) time_limit: Option<Duration>,
    /// If these are given, archived events may come without their other fields.
    pub(crate) fields: Option<Arc<[String]>>,
    /// If these are given, only they are read. They must be in order.
    pub(crate) ids: Option<Arc<[EntryId]>>,
    /// If this is given, only the events with this value in the key field are read.
    pub(crate) key: Option<Bytes>,
    /// Only the events for which all of these hold are given.
    pub(crate) conditions: Arc<[Condition]>,
    /// If this is given, the read ends with `Erased` once the log has had a later erasure than this one.
    pub(crate) erasure_generation: Option<u64>,
    /// A cursor of this name, if one has been saved, replaces the start of the window.
    pub(crate) cursor: Option<String>,
    /// Whether the window starts after an event that the consumer has been given, which the log must still have.
    pub(crate) resumes: bool,
}

impl Query {
    /// Asks for every event in a window, oldest first.
    pub(crate) fn of(window: Window) -> Self {
        Self {
            window,
            direction: Direction::Forward,
            follow: false,
            limit: None,
            time_limit: None,
            fields: None,
            ids: None,
            key: None,
            conditions: Arc::default(),
            erasure_generation: None,
            cursor: None,
            resumes: false,
        }
    }
}
