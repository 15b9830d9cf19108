//! An event's place in its stream, in Valkey's form and in ours.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use jiff::Timestamp;

use super::{BrandedId, Snowflake};
use crate::error::{Error, Result, error};

/// A stream entry's id as Valkey writes it: `<milliseconds>-<sequence>`, any two `u64`s.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    ms: u64,
    seq: u64,
}

impl EntryId {
    /// `0-0`, which is before every entry.
    pub const MIN: Self = Self::new(0, 0);
    /// The greatest id.
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    /// An id from its two halves.
    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    /// The first half: Unix milliseconds, unless the writer chose otherwise.
    pub fn ms(self) -> u64 {
        self.ms
    }

    /// The second half.
    pub fn seq(self) -> u64 {
        self.seq
    }

    /// The first half as an instant, unless it is beyond the year 9999.
    #[inline]
    pub fn time(self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.ms.try_into().ok()?).ok()
    }

    /// The id right after this one.
    pub fn successor(self) -> Option<Self> {
        self.bits().checked_add(1).map(Self::from_bits)
    }

    /// The id right before this one.
    pub fn predecessor(self) -> Option<Self> {
        self.bits().checked_sub(1).map(Self::from_bits)
    }

    /// The id right before this one, where `0-0` means "before everything" too.
    pub(crate) fn before(self) -> Self {
        self.predecessor().unwrap_or(Self::MIN)
    }

    fn bits(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    fn from_bits(bits: u128) -> Self {
        Self::new((bits >> 64) as u64, bits as u64)
    }

    pub(crate) fn from_bytes(text: &[u8]) -> Option<Self> {
        fn number(digits: &[u8]) -> Option<u64> {
            digits.first()?;
            digits.iter().try_fold(0u64, |sum, &digit| {
                sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
            })
        }
        let dash = text.iter().position(|&byte| byte == b'-')?;
        Some(Self::new(number(&text[..dash])?, number(&text[dash + 1..])?))
    }

    pub(crate) fn write_to(self, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(digits.format(self.ms).as_bytes());
        out.push(b'-');
        out.extend_from_slice(digits.format(self.seq).as_bytes());
    }
}

impl FromStr for EntryId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(text.as_bytes())
            .ok_or_else(|| error!(Invalid, "{text:?} is not an entry id, such as 1704117200000-0"))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

impl fmt::Debug for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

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

impl FromStr for EventId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(entry) = EntryId::from_bytes(text.as_bytes()) {
            return Ok(entry.into());
        }
        match BrandedId::from_bytes(text.as_bytes()) {
            Some(id) if id.brand() == "EVT" => Ok(id.snowflake().into()),
            Some(id) => Err(error!(Invalid, "{id} is a {} id; an event's id starts with EVT", id.brand())),
            None => Err(error!(
                Invalid,
                "{text:?} is not an event id, or is out of range: expected the likes of EVT000xY9Wvvcd or \
                 1704117200000-0"
            )),
        }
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

serde_as_text!(EntryId);
serde_as_text!(EventId);
