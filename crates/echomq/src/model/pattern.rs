//! A glob over the names of streams.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::error::{Error, Result, error};
use crate::model::glob::Glob;
use crate::model::keys::{FENCE, PATTERNS, StreamName, is_own_key};

const MAX_PATTERN_BYTES: usize = 256;

/// A pattern of raw keys that matches one of these is far wider than its writer can have meant.
const EXAMPLES_OF_OWN_KEYS: [&str; 4] =
    [FENCE, PATTERNS, "emq:{q}:stream:s", "emq:{q}:stream:s:group:g:dead"];

/// Which streams are meant: `queue/name` or `key:<raw key>`, with `*`, `?` and `[a-z]` in it.
///
/// As in a [`StreamName`], a bare name is in the queue `default`. No pattern matches EchoMQ's own keys.
///
/// ```
/// let rooms: echomq::StreamPattern = "key:chat:*".parse()?;
/// assert!(rooms.matches(&"key:chat:7".parse()?));
/// assert!(!rooms.matches(&"shop/orders".parse()?));
/// # Ok::<(), echomq::Error>(())
/// ```
#[derive(Clone)]
pub struct StreamPattern(Arc<Parsed>);

struct Parsed {
    text: String,
    target: Target,
}

enum Target {
    RawKeys(Glob),
    InQueues { queue: Glob, name: Glob },
}

impl StreamPattern {
    /// Whether it covers this stream.
    pub fn matches(&self, stream: &StreamName) -> bool {
        match &self.0.target {
            Target::RawKeys(glob) => glob.matches(stream.key()) && !is_own_key(stream.key()),
            Target::InQueues { queue, name } => stream
                .queue_and_name()
                .is_some_and(|parts| queue.matches(parts.0.as_bytes()) && name.matches(parts.1.as_bytes())),
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0.text
    }
}

impl FromStr for StreamPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(error!(Invalid, "a pattern can have at most {MAX_PATTERN_BYTES} bytes"));
        }
        let refused = |reason: &str| error!(Invalid, "{text:?} cannot be a pattern: {reason}");
        if let Some(glob) = text.strip_prefix("key:") {
            let target = Target::RawKeys(parse_for_raw_keys(glob).map_err(refused)?);
            return Ok(Self(Arc::new(Parsed { text: text.to_owned(), target })));
        }

        let (queue, name) = text.split_once('/').unwrap_or(("default", text));
        let target = Target::InQueues {
            queue: parse_for_names(queue).map_err(refused)?,
            name: parse_for_names(name).map_err(refused)?,
        };
        // The two ways to write the default queue must not make two patterns.
        let text = if queue == "default" { name } else { text }.to_owned();
        Ok(Self(Arc::new(Parsed { text, target })))
    }
}

fn parse_for_raw_keys(text: &str) -> Result<Glob, &'static str> {
    if text.is_empty() {
        return Err("nothing follows key:");
    }
    let glob = Glob::parse(text)?;
    let literal_start: Vec<u8> = glob.literal_bytes().map_while(|byte| byte).collect();
    if is_own_key(&literal_start) || EXAMPLES_OF_OWN_KEYS.iter().any(|key| glob.matches(key.as_bytes())) {
        return Err(
            "it would take in EchoMQ's own keys; give it a prefix, as in key:chat:*, or write queue/* \
                    for the streams of a queue",
        );
    }
    Ok(glob)
}

fn parse_for_names(text: &str) -> Result<Glob, &'static str> {
    if text.is_empty() {
        return Err("its queue or its name is empty");
    }
    let glob = Glob::parse(text)?;
    let is_in_no_name = |byte: u8| b"{}:/ ".contains(&byte) || byte.is_ascii_control();
    if glob.literal_bytes().flatten().any(is_in_no_name) {
        return Err(
            "no queue or name holds white space or any of { } : /; for existing keys, start it with key:",
        );
    }
    Ok(glob)
}

impl PartialEq for StreamPattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for StreamPattern {}

impl fmt::Display for StreamPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for StreamPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for StreamPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for StreamPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, stream: &str) -> bool {
        pattern.parse::<StreamPattern>().unwrap().matches(&stream.parse().unwrap())
    }

    #[test]
    fn a_pattern_is_written_as_the_names_that_it_matches_are() {
        assert!(matches("shop/*", "shop/orders") && !matches("shop/*", "shops/orders"));
        assert!(matches("*/log", "a/log") && matches("*/log", "log") && !matches("*/log", "key:a/log"));
        assert!(matches("*", "orders") && !matches("*", "shop/orders") && !matches("*", "key:orders"));
        assert_eq!("default/a*".parse::<StreamPattern>().unwrap(), "a*".parse().unwrap());
    }

    #[test]
    fn no_pattern_matches_our_own_keys() {
        assert!(matches("key:*:events", "key:user:7:events") && !matches("key:*:events", "shop/events"));
        assert!(!matches("shop/*", "key:emq:{shop}:stream:orders:group:g:dead"));
        for pattern in ["key:*", "key:emq:*", "key:*:dead", "key:emq:{shop}:*", "key:{*"] {
            let error = pattern.parse::<StreamPattern>().unwrap_err();
            assert!(error.to_string().contains("own keys"), "{error}");
        }
    }

    #[test]
    fn a_raw_key_without_its_prefix_is_refused_with_a_hint() {
        assert!("chat:*".parse::<StreamPattern>().unwrap_err().to_string().contains("start it with key:"));
    }
}
