//! An entry's id, in Valkey's own form.

use std::fmt;

use jiff::Timestamp;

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

    /// Returns what follows the id in a message, such as ` at 2024-01-01T13:53:20Z`. An id that is only a count has none.
    pub(crate) fn time_suffix(self) -> String {
        const FIRST_PLAUSIBLE_MS: u64 = 1_000_000_000;
        let time = self.time().filter(|_| self.ms() >= FIRST_PLAUSIBLE_MS);
        time.map(|time| format!(" at {time}")).unwrap_or_default()
    }

    /// The id right after this one.
    pub fn successor(self) -> Option<Self> {
        self.bits().checked_add(1).map(Self::from_bits)
    }

    /// The id right before this one.
    pub fn predecessor(self) -> Option<Self> {
        self.bits().checked_sub(1).map(Self::from_bits)
    }

    /// Returns the id right before this one. No entry has the id `0-0`, so that can stand for itself.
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
        let dash = text.iter().position(|&byte| byte == b'-')?;
        Some(Self::new(parse_digits(&text[..dash])?, parse_digits(&text[dash + 1..])?))
    }

    pub(crate) fn write_to(self, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(digits.format(self.ms).as_bytes());
        out.push(b'-');
        out.extend_from_slice(digits.format(self.seq).as_bytes());
    }
}

/// Unlike `str::parse`, this takes no plus sign, and needs no check that the bytes are UTF-8.
fn parse_digits(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |sum, &digit| {
        let value = char::from(digit).to_digit(10)?;
        sum.checked_mul(10)?.checked_add(value.into())
    })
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
