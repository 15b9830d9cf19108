//! Snowflakes, and the minter that hands them out in strictly increasing order.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;

use super::{At, EntryId};
use crate::error::{Result, error};

const EPOCH_MS: u64 = 1_704_067_200_000;
const LOW_BITS: u32 = 22;
const SEQUENCE_BITS: u32 = 12;
const LAST_SEQUENCE: u64 = (1 << SEQUENCE_BITS) - 1;
const LAST_NODE: u16 = 1023;

/// A 63-bit id: milliseconds since 2024, a 10-bit node and a 12-bit sequence.
///
/// ```
/// let flake = echomq::Snowflake::new(209715201620567)?;
/// assert_eq!(flake.time().to_string(), "2024-01-01T13:53:20Z");
/// assert_eq!(flake.entry().to_string(), "1704117200000-1620567");
/// # Ok::<(), echomq::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Snowflake(u64);

impl Snowflake {
    /// Checks that `bits` fits in 63 bits.
    pub fn new(bits: u64) -> Result<Self> {
        match i64::try_from(bits) {
            Ok(_) => Ok(Self(bits)),
            Err(_) => Err(error!(Invalid, "{bits} is out of range for a snowflake, which has 63 bits")),
        }
    }

    /// The smallest snowflake at or after an instant. Fails after 2093-09-06.
    pub fn min_for(instant: Timestamp) -> Result<Self> {
        let ms = At::from(instant).first().ms().max(EPOCH_MS);
        Self::from_entry(EntryId::new(ms, 0))
            .ok_or_else(|| error!(Invalid, "{instant} is after the last snowflake, in September 2093"))
    }

    /// The snowflake that an entry id stands for, if there is one.
    #[inline]
    pub fn from_entry(entry: EntryId) -> Option<Self> {
        let elapsed = entry.ms().checked_sub(EPOCH_MS)?;
        (elapsed >> (63 - LOW_BITS) == 0 && entry.seq() >> LOW_BITS == 0)
            .then(|| Self(elapsed << LOW_BITS | entry.seq()))
    }

    /// The number itself.
    pub fn get(self) -> u64 {
        self.0
    }

    /// Its entry id in Valkey.
    pub fn entry(self) -> EntryId {
        EntryId::new((self.0 >> LOW_BITS) + EPOCH_MS, self.0 & ((1 << LOW_BITS) - 1))
    }

    /// When it was minted.
    pub fn time(self) -> Timestamp {
        self.entry().time().unwrap_or(Timestamp::MAX)
    }

    /// The node that minted it.
    pub fn node(self) -> u16 {
        (self.0 >> SEQUENCE_BITS) as u16 & LAST_NODE
    }

    /// Its place among the ids of that node and millisecond.
    pub fn sequence(self) -> u16 {
        (self.0 & LAST_SEQUENCE) as u16
    }

    /// The id `steps` later on the same node: the sequence carries into the millisecond.
    pub(crate) fn advance(self, steps: u64) -> Option<Self> {
        let sequence = (self.0 & LAST_SEQUENCE).checked_add(steps)?;
        let carry = (sequence >> SEQUENCE_BITS).checked_mul(1 << LOW_BITS)?;
        Self::new((self.0 & !LAST_SEQUENCE | sequence & LAST_SEQUENCE).checked_add(carry)?).ok()
    }
}

impl fmt::Display for Snowflake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Mints strictly increasing snowflakes, across threads and when the clock steps back.
///
/// Clones share one sequence.
///
/// ```
/// let minter = echomq::Minter::for_node(7)?;
/// assert!(minter.mint()? < minter.mint()?);
/// # Ok::<(), echomq::Error>(())
/// ```
#[derive(Clone)]
pub struct Minter {
    node: u16,
    last: Arc<AtomicU64>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Minter {
    /// A minter for a node from 0 to 1023. The [default](Self::default) picks one at random.
    pub fn for_node(node: u16) -> Result<Self> {
        if node > LAST_NODE {
            return Err(error!(Invalid, "node {node} is out of range: use 0 to {LAST_NODE}"));
        }
        Ok(Self { node, ..Self::default() })
    }

    /// Reads the time from `clock` instead of the system.
    #[must_use]
    pub fn with_clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// The next id. Fails if the clock is outside 2024 to 2093.
    pub fn mint(&self) -> Result<Snowflake> {
        self.reserve(1)
    }

    /// The same node and clock, with a sequence of its own.
    pub(crate) fn fork(&self) -> Self {
        Self { last: Arc::default(), ..self.clone() }
    }

    /// Forgets ids minted from a clock that was wrong, which would otherwise keep every later one as far ahead.
    pub(crate) fn rewind(&self) {
        self.last.store(0, Ordering::Relaxed);
    }

    /// Takes `count` ids in a row and returns the first.
    pub(crate) fn reserve(&self, count: u64) -> Result<Snowflake> {
        let now = (self.clock)();
        let outside =
            || error!(Invalid, "this host's clock says {now}, outside the ids' range of 2024 to 2093");
        let ms = u64::try_from(now.as_millisecond()).map_err(|_| outside())?;
        let fresh = Snowflake::from_entry(EntryId::new(ms, u64::from(self.node) << SEQUENCE_BITS))
            .ok_or_else(outside)?;
        let mut first = fresh;
        self.last
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| {
                first = fresh.max(Snowflake(last).advance(1)?);
                Some(first.advance(count.saturating_sub(1))?.0)
            })
            .map_err(|_| outside())?;
        Ok(first)
    }
}

impl Default for Minter {
    fn default() -> Self {
        Self {
            node: super::entropy() as u16 & LAST_NODE,
            last: Arc::default(),
            clock: Arc::new(Timestamp::now),
        }
    }
}

impl fmt::Debug for Minter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Minter").field("node", &self.node).finish_non_exhaustive()
    }
}
