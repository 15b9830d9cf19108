//! Gives each stream and group a metric label that no other has.
//!
//! A name is any bytes, and a label is text. Prometheus drops a series whose labels repeat another's.

use crate::model::keys::StreamName;
use crate::model::pattern::StreamPattern;
use crate::model::policy::Policy;

/// Returns the label of a stream, which for any ordinary name is that name.
pub fn stream_label(name: &StreamName) -> String {
    match name.queue() {
        Some(_) => label(name.to_string().as_bytes()),
        None => label(&[b"key:", name.key()].concat()),
    }
}

/// Returns the label under which all of a pattern's streams are summed.
pub fn pattern_label(pattern: &StreamPattern) -> String {
    label(pattern.as_str().as_bytes())
}

/// Returns the label under which the work on a stream with this policy is counted.
pub(crate) fn counter_label(name: &StreamName, policy: Option<&Policy>) -> String {
    policy.and_then(Policy::pattern).map_or_else(|| stream_label(name), pattern_label)
}

pub(crate) fn label(name: &[u8]) -> String {
    // Bytes that are not text become `\xff` and the like. Text that looks like that must be escaped too.
    let text = match str::from_utf8(name) {
        Ok(text) if !text.contains(r"\x") => text.to_owned(),
        _ => name.escape_ascii().to_string(),
    };
    // The Prometheus exporter reads a backslash as an escape, so it would print `a\b` and `a\\b` alike.
    text.replace('\\', r"\\")
}
