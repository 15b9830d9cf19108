//! Writes RESP values to the end of a buffer.

use crate::model::event::Event;
use crate::model::id::EntryId;

/// Writes the line that starts a value: its type, such as `*` for an array, and its length.
#[inline(always)]
pub fn put_header(out: &mut Vec<u8>, kind: u8, length: usize) {
    let digit = |value: usize| b'0' + value as u8;
    // Nearly every length is short, and a copy of fixed size is several times faster.
    match length {
        0..10 => out.extend_from_slice(&[kind, digit(length), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(length / 10), digit(length % 10), b'\r', b'\n']),
        _ => {
            out.push(kind);
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// Writes a string.
#[inline(always)]
pub fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    put_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// Writes one string that is given in parts, which spares the caller from joining them.
#[inline(always)]
pub(crate) fn put_joined_string(out: &mut Vec<u8>, parts: &[&[u8]]) {
    put_header(out, b'$', parts.iter().map(|part| part.len()).sum());
    for part in parts.iter().filter(|part| !part.is_empty()) {
        out.extend_from_slice(part);
    }
    out.extend_from_slice(b"\r\n");
}

/// Writes an id as a string.
#[inline]
pub fn put_entry_id(out: &mut Vec<u8>, id: EntryId) {
    let mut ms = itoa::Buffer::new();
    let mut sequence = itoa::Buffer::new();
    put_joined_string(out, &[ms.format(id.ms()).as_bytes(), b"-", sequence.format(id.seq()).as_bytes()]);
}

/// Writes an event as `XRANGE` gives it, which is the same in RESP2 and RESP3.
pub fn put_entry(out: &mut Vec<u8>, event: &Event) {
    put_header(out, b'*', 2);
    put_entry_id(out, event.entry());
    put_header(out, b'*', 2 * event.wire_fields().count());
    for (name, value) in event.wire_fields() {
        put_string(out, name);
        put_string(out, value);
    }
}

/// Returns a whole command, as an array of strings.
pub fn command<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> Vec<u8> {
    const TYPICAL_FRAMING_BYTES: usize = 10;
    let words = Vec::from_iter(words);
    let mut out =
        Vec::with_capacity(words.iter().map(|word| word.as_ref().len() + TYPICAL_FRAMING_BYTES).sum());
    put_header(&mut out, b'*', words.len());
    for word in &words {
        put_string(&mut out, word.as_ref());
    }
    out
}

/// Returns an error reply. A line break in the message would end it early, so it becomes a space.
pub fn error(code: &str, message: &str) -> Vec<u8> {
    format!("-{code} {}\r\n", message.replace(['\r', '\n'], " ")).into_bytes()
}
