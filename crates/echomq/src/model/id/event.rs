//! An event's id, which prints in the branded form if the event has one.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use jiff::Timestamp;

use super::{BrandedId, EntryId, Snowflake};

/// An event's id, unique within its stream.
///
/// It prints branded if the event is, and as its entry id otherwise. Either form parses, and two ids
/// for the same entry are equal.
///
/// ```
/// use echomq::EventId;
///
/// let id: EventId = "EVT000xY9Wvvcd".parse()?;
/// assert_eq!(id, "1704117200000-1620567".parse()?);
/// assert_eq!(id.to_string(), "EVT000xY9Wvvcd");
/// # Ok::<(), echomq::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct EventId {
    entry: EntryId,
    branded: bool,
}

impl EventId {
    pub(crate) fn new(entry: EntryId, branded: bool) -> Self {
        Self { entry, branded }
    }

    /// Its id in Valkey.
    pub fn entry(self) -> EntryId {
        self.entry
    }

    /// Its branded form, unless it is the id of a plain entry.
    #[inline]
    pub fn branded(self) -> Option<BrandedId> {
        Snowflake::from_entry(self.entry).filter(|_| self.branded).map(BrandedId::event)
    }

    /// When it was minted, unless that is beyond the year 9999.
    #[inline]
    pub fn time(self) -> Option<Timestamp> {
        self.entry.time()
    }

    /// Its text for a message, with its time: `EVT000xY9Wvvcd at 2024-01-01T13:53:20Z`.
    ///
    /// An id that is only a count, such as `7-0`, or that lies beyond the year 9999, stands alone.
    pub fn with_time(self) -> String {
        format!("{self}{}", self.entry.time_suffix())
    }
}

impl From<EntryId> for EventId {
    fn from(entry: EntryId) -> Self {
        Self::new(entry, false)
    }
}

impl From<Snowflake> for EventId {
    fn from(snowflake: Snowflake) -> Self {
        Self::new(snowflake.entry(), true)
    }
}

impl PartialEq for EventId {
    fn eq(&self, other: &Self) -> bool {
        self.entry == other.entry
    }
}

impl Eq for EventId {}

impl PartialOrd for EventId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for EventId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.entry.cmp(&other.entry)
    }
}

impl Hash for EventId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.entry.hash(state);
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.branded() {
            Some(id) => id.fmt(f),
            None => self.entry.fmt(f),
        }
    }
}

impl fmt::Debug for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
