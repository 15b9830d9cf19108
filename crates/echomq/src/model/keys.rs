//! Names, and the Valkey keys that they stand for. All keys of a stream share its cluster slot.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use crate::model::error::{Error, Result, error};
use crate::model::id::{EntryId, EventId, Snowflake};

/// The key of the version fence.
pub(crate) const FENCE: &str = "{emq}:version";
/// The key of the pattern policies. It lies in the fence's slot, and under the prefix that ACLs already allow.
pub(crate) const PATTERNS: &str = "emq:{emq}:patterns";
/// The key that a running archiver keeps alive.
pub(crate) const ARCHIVER_HEARTBEAT: &str = "emq:{emq}:archiver";

const CLUSTER_SLOTS: u16 = 16384;
const MAX_NAME_BYTES: usize = 128;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Names become parts of keys and of paths, so they must not hold the characters that divide those.
pub(crate) fn is_valid_name(name: &str) -> bool {
    let is_forbidden =
        |letter: char| "{}:/".contains(letter) || letter.is_whitespace() || letter.is_control();
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(is_forbidden)
}

/// Checks the name of a queue, stream, group or the like. `what` says which of those it is.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if is_valid_name(name) {
        return Ok(());
    }
    let shown: String = name.chars().take(140).collect();
    Err(error!(
        Invalid,
        "{shown:?} cannot name a {what}: use 1 to {MAX_NAME_BYTES} bytes without white space, control \
         characters or any of {{ }} : /"
    ))
}

/// Returns the cluster slot of a key, as Valkey computes it.
pub(crate) fn slot(key: &[u8]) -> u16 {
    let hashed = hash_tag(key).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed) % CLUSTER_SLOTS
}

/// Returns what stands between a key's first `{` and the next `}`, unless that is empty.
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let open = key.iter().position(|&byte| byte == b'{')?;
    let rest = &key[open + 1..];
    let close = rest.iter().position(|&byte| byte == b'}')?;
    (close > 0).then_some(&rest[..close])
}

/// For each slot, the smallest number whose digits hash to it. Every slot has one below 110,000.
static HASH_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![0; usize::from(CLUSTER_SLOTS)];
    let mut digits = itoa::Buffer::new();
    for number in (0..110_000).rev() {
        tags[usize::from(slot(digits.format(number).as_bytes()))] = number;
    }
    tags
});

/// Returns whether a key lies where we name the keys. That includes the streams of queues.
pub(crate) fn is_own_key(key: &[u8]) -> bool {
    key.starts_with(b"emq:{") || key.starts_with(b"{emq}")
}

/// Writes any bytes as text that is safe inside a key.
pub(crate) fn escape(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

pub(crate) fn unescape(text: &str) -> Vec<u8> {
    percent_decode(text.as_bytes()).collect()
}

/// Which stream is meant: `queue/name`, a bare `name` in the queue `default`, or `key:<raw key>`.
///
/// ```
/// let name: echomq::StreamName = "shop/orders".parse()?;
/// assert_eq!(name.key(), b"emq:{shop}:stream:orders");
/// assert_eq!(name, "key:emq:{shop}:stream:orders".parse()?);
/// # Ok::<(), echomq::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamName(Arc<[u8]>);

impl StreamName {
    /// A stream in a queue. Each name is 1 to 128 bytes without `{ } : /`, white space or control characters.
    pub fn new(queue: &str, name: &str) -> Result<Self> {
        check_name("queue", queue)?;
        check_name("stream", name)?;
        Ok(Self(format!("emq:{{{queue}}}:stream:{name}").as_bytes().into()))
    }

    /// Whatever stream is at this key.
    pub fn from_key(key: impl AsRef<[u8]>) -> Result<Self> {
        match key.as_ref() {
            [] => Err(error!(Invalid, "a stream's key cannot be empty")),
            key => Ok(Self(key.into())),
        }
    }

    /// Its key in Valkey.
    pub fn key(&self) -> &[u8] {
        &self.0
    }

    /// Its queue, unless it is a raw key.
    pub fn queue(&self) -> Option<&str> {
        self.queue_and_name().map(|(queue, _)| queue)
    }

    pub(crate) fn queue_and_name(&self) -> Option<(&str, &str)> {
        let (queue, name) = str::from_utf8(&self.0).ok()?.strip_prefix("emq:{")?.split_once("}:stream:")?;
        (is_valid_name(queue) && is_valid_name(name)).then_some((queue, name))
    }

    /// Returns the stream whose meta hash is at this key, if there can be one.
    pub(crate) fn from_meta_key(key: &[u8]) -> Option<Self> {
        let base = str::from_utf8(key).ok()?.strip_suffix(":meta")?;
        let name = match base.split_once("}:raw:") {
            Some((_, escaped)) => Self::from_key(unescape(escaped)).ok()?,
            None => Self::from_key(base).ok()?,
        };
        // Other keys end in `:meta` too, such as a job queue's, so the name must lead back to this very key.
        let meta_key = StreamKeys::new(name.clone()).state_key("meta");
        (meta_key.as_bytes() == key).then_some(name)
    }
}

impl FromStr for StreamName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(key) = text.strip_prefix("key:") {
            return Self::from_key(key);
        }
        let (queue, name) = text.split_once('/').unwrap_or(("default", text));
        Self::new(queue, name).map_err(|cause| {
            if text.contains(':') {
                error!(Invalid, "{cause}; for an existing key, write key:{text}").caused_by(cause)
            } else {
                cause
            }
        })
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.queue_and_name(), str::from_utf8(&self.0)) {
            (Some(("default", name)), _) => f.write_str(name),
            (Some((queue, name)), _) => write!(f, "{queue}/{name}"),
            (None, Ok(key)) => write!(f, "key:{key}"),
            (None, Err(_)) => write!(f, "key:{}", self.0.escape_ascii()),
        }
    }
}

impl fmt::Debug for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for StreamName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The keys that hold a stream and our state for it.
#[derive(Debug)]
pub(crate) struct StreamKeys {
    pub(crate) name: StreamName,
    pub(crate) slot: u16,
    /// Whether our appends to it are branded; on a raw key they are plain.
    pub(crate) branded: bool,
    prefix: String,
}

impl StreamKeys {
    pub(crate) fn new(name: StreamName) -> Self {
        let slot = slot(name.key());
        let branded = name.queue_and_name().is_some();
        let prefix = if branded {
            String::from_utf8_lossy(name.key()).into_owned()
        } else {
            // A raw key's name is not ours to choose, so our keys take a hash tag that lands in its slot.
            format!("emq:{{{}}}:raw:{}", HASH_TAGS[usize::from(slot)], escape(name.key()))
        };
        Self { name, slot, branded, prefix }
    }

    pub(crate) fn stream(&self) -> &[u8] {
        self.name.key()
    }

    /// Only the entry itself can tell whether it is branded. This returns the form that we would have written.
    pub(crate) fn as_written(&self, id: EntryId) -> EventId {
        Snowflake::from_entry(id).filter(|_| self.branded).map_or(id.into(), EventId::from)
    }

    /// Returns the key of one piece of our state for the stream, such as `meta`.
    pub(crate) fn state_key(&self, suffix: &str) -> String {
        format!("{}:{suffix}", self.prefix)
    }

    /// Returns the key of one piece of our state for a group, such as `dead`.
    pub(crate) fn group_key(&self, group: &[u8], suffix: &str) -> String {
        format!("{}:group:{}:{suffix}", self.prefix, escape(group))
    }
}

/// Returns one of a job queue's keys, such as `pending`.
pub(crate) fn queue_key(queue: &str, suffix: impl fmt::Display) -> String {
    format!("emq:{{{queue}}}:{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_for_a_raw_key_shares_its_slot_and_leads_back_to_it() {
        for key in [&b"orders"[..], b"a{b}c", b"a{}c", b"}{", b"{", b"x:meta", b"a}:raw:b", b"\xff\x00"] {
            let keys = StreamKeys::new(StreamName::from_key(key).unwrap());
            assert_eq!(slot(keys.state_key("meta").as_bytes()), slot(key));
            assert_eq!(StreamName::from_meta_key(keys.state_key("meta").as_bytes()), Some(keys.name));
        }
    }

    #[test]
    fn every_slot_has_a_hash_tag() {
        assert!((0..).zip(&*HASH_TAGS).all(|(wanted, tag)| slot(tag.to_string().as_bytes()) == wanted));
    }

    #[test]
    fn slots_are_valkeys() {
        assert_eq!(slot(b"123456789"), 0x31C3);
        assert_eq!(slot(b"{user1000}.following"), slot(b"user1000"));
    }

    #[test]
    fn a_job_queues_meta_key_is_no_streams() {
        assert_eq!(StreamName::from_meta_key(b"emq:{shop}:meta"), None);
    }
}
