//! Names, and the Valkey keys that they stand for. All keys of a stream share its cluster slot.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use crate::error::{Error, Result, error};

pub(crate) const FENCE: &str = "{emq}:version";
pub(crate) const SLOTS: usize = 16384;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Checks the name of a queue, stream, group or the like.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let forbidden = |c: char| "{}:/".contains(c) || c.is_whitespace() || c.is_control();
    if name.is_empty() || name.len() > 128 || name.contains(forbidden) {
        let shown: String = name.chars().take(140).collect();
        return Err(error!(
            Invalid,
            "{shown:?} cannot name a {what}: use 1 to 128 bytes without white space, control characters \
             or any of {{ }} : /"
        ));
    }
    Ok(())
}

/// The cluster slot of a key.
pub(crate) fn slot(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        rest.iter().position(|&byte| byte == b'}').filter(|&close| close > 0).map(|close| &rest[..close])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS as u16
}

/// Any bytes as text that is safe inside a key.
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
        self.parts().map(|(queue, _)| queue)
    }

    fn parts(&self) -> Option<(&str, &str)> {
        let (queue, name) = str::from_utf8(&self.0).ok()?.strip_prefix("emq:{")?.split_once("}:stream:")?;
        (check_name("", queue).is_ok() && check_name("", name).is_ok()).then_some((queue, name))
    }

    /// The stream whose settings are at this key.
    pub(crate) fn from_meta_key(key: &[u8]) -> Option<Self> {
        let base = str::from_utf8(key).ok()?.strip_suffix(":meta")?;
        let name = match base.split_once("}:raw:") {
            Some((_, escaped)) => Self::from_key(unescape(escaped)).ok()?,
            None => Self::from_key(base).ok()?,
        };
        (StreamKeys::new(name.clone()).of("meta").as_bytes() == key).then_some(name)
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
                error!(Invalid, "{cause}; for an existing key, write key:{text}")
            } else {
                cause
            }
        })
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.parts(), str::from_utf8(&self.0)) {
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
        let branded = name.parts().is_some();
        let prefix = if branded {
            String::from_utf8_lossy(name.key()).into_owned()
        } else {
            // Every slot has a number below 110,000 that hashes to it.
            let mut digits = itoa::Buffer::new();
            let tag =
                (0u32..).find(|&tag| self::slot(digits.format(tag).as_bytes()) == slot).unwrap_or_default();
            format!("emq:{{{tag}}}:raw:{}", escape(name.key()))
        };
        Self { name, slot, branded, prefix }
    }

    pub(crate) fn stream(&self) -> &[u8] {
        self.name.key()
    }

    pub(crate) fn of(&self, suffix: &str) -> String {
        format!("{}:{suffix}", self.prefix)
    }

    pub(crate) fn of_group(&self, group: &[u8], suffix: &str) -> String {
        format!("{}:group:{}:{suffix}", self.prefix, escape(group))
    }
}

/// A key of a job queue.
pub(crate) fn of_queue(queue: &str, suffix: impl fmt::Display) -> String {
    format!("emq:{{{queue}}}:{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_for_a_raw_key_shares_its_slot_and_leads_back_to_it() {
        for key in [&b"orders"[..], b"a{b}c", b"a{}c", b"}{", b"{", b"x:meta", b"a}:raw:b", b"\xff\x00"] {
            let keys = StreamKeys::new(StreamName::from_key(key).unwrap());
            assert_eq!(slot(keys.of("meta").as_bytes()), slot(key));
            assert_eq!(StreamName::from_meta_key(keys.of("meta").as_bytes()), Some(keys.name));
        }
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
