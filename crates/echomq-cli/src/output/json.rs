//! An event as one line of JSON that loses nothing.
//!
//! Bytes that are not UTF-8 are `{"$base64":…}`, and a JSON value that could pass for such a wrapper is
//! itself wrapped as `{"$json":…}`. Where names repeat or are not UTF-8, `fields` is a list of pairs.

use std::borrow::Cow;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use echomq::{Event, EventId, Field};
use jiff::tz::Offset;
use serde_json::Value;

use super::is_control;

pub fn event(out: &mut Vec<u8>, event: &Event, more: &[(&str, Value)]) {
    let id = event.id();
    out.extend_from_slice(b"{\"id\":\"");
    self::id(out, id);
    out.extend_from_slice(b"\",\"entry\":\"");
    self::id(out, id.entry().into());
    if id.time().is_some() {
        out.extend_from_slice(b"\",\"time\":\"");
        time(out, id);
        out.extend_from_slice(b"\",\"fields\":");
    } else {
        out.extend_from_slice(b"\",\"time\":null,\"fields\":");
    }
    let start = out.len();
    if !as_object(out, event) {
        out.truncate(start);
        as_pairs(out, event);
    }
    for (name, value) in more {
        out.push(b',');
        bytes(out, name.as_bytes());
        out.push(b':');
        raw(out, &value.to_string());
    }
    out.push(b'}');
}

/// False if the names do not suit an object.
fn as_object(out: &mut Vec<u8>, event: &Event) -> bool {
    let (mut few, mut many) = ([&[][..]; 16], None);
    out.push(b'{');
    for (place, field) in event.fields().enumerate() {
        let name = field.name();
        // Comparing with a few names is faster than hashing.
        let repeated = few[..place.min(few.len())].contains(&name)
            || place >= few.len() && !many.get_or_insert_with(HashSet::new).insert(name);
        if let Some(slot) = few.get_mut(place) {
            *slot = name;
        }
        if place > 0 {
            out.push(b',');
        }
        if repeated || !string(out, name) {
            return false;
        }
        out.push(b':');
        value(out, field);
    }
    out.push(b'}');
    true
}

fn as_pairs(out: &mut Vec<u8>, event: &Event) {
    out.push(b'[');
    for (place, field) in event.fields().enumerate() {
        out.extend_from_slice(if place > 0 { b",[" } else { b"[" });
        bytes(out, field.name());
        out.push(b',');
        value(out, field);
        out.push(b']');
    }
    out.push(b']');
}

#[inline]
fn value(out: &mut Vec<u8>, field: Field<'_>) {
    match field.json() {
        Some(json) if is_wrapper(json) => raw(out, &format!("{{\"$json\":{json}}}")),
        Some(json) => raw(out, json),
        None => bytes(out, field.value()),
    }
}

pub fn is_wrapper(json: &str) -> bool {
    let members = json.strip_prefix('{').unwrap_or_default().trim_start();
    members.starts_with("\"$base64\"") || members.starts_with("\"$json\"")
}

/// A string, or the wrapper for binary data.
#[inline]
pub fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    if !string(out, bytes) {
        out.extend_from_slice(text(bytes).as_bytes());
    }
}

/// The bytes as text, or else the text of their wrapper.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    let wrapped = |_| format!("{{\"$base64\":\"{}\"}}", BASE64_STANDARD.encode(bytes)).into();
    str::from_utf8(bytes).map_or_else(wrapped, Cow::from)
}

/// Writes nothing, and returns false, unless the bytes are UTF-8.
#[inline]
fn string(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    if !needs_no_escape(bytes) {
        return str::from_utf8(bytes).map(|text| raw(out, &Value::from(text).to_string())).is_ok();
    }
    out.push(b'"');
    out.extend_from_slice(bytes);
    out.push(b'"');
    true
}

/// Looks at eight bytes at a time, since this is much of the cost of printing.
#[inline]
fn needs_no_escape(bytes: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    // Each term has the high bit of some byte set only if one of the eight is of its kind.
    let is_plain = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        let has = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let (control, past_tilde) = (word.wrapping_sub(ONES * 0x20), word | word.wrapping_add(ONES));
        (control | past_tilde | has(b'"') | has(b'\\')) & (ONES * 0x80) == 0
    };
    match bytes.last_chunk() {
        Some(last) => bytes.as_chunks().0.iter().all(is_plain) && is_plain(last),
        None => bytes.iter().all(|&byte| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\')),
    }
}

/// Valid JSON, with the control characters that JSON allows raw escaped too.
pub fn raw(out: &mut Vec<u8>, mut json: &str) {
    while let Some((place, control)) = json.char_indices().find(|(_, letter)| is_control(*letter)) {
        out.extend_from_slice(&json.as_bytes()[..place]);
        // Below DEL, a raw control character in valid JSON is white space between tokens.
        if control >= '\x7f' {
            out.extend_from_slice(format!("\\u{:04x}", u32::from(control)).as_bytes());
        }
        json = &json[place + control.len_utf8()..];
    }
    out.extend_from_slice(json.as_bytes());
}

pub fn id(out: &mut Vec<u8>, id: EventId) {
    match id.branded() {
        Some(branded) => out.extend_from_slice(&branded.to_bytes()),
        None => {
            let mut digits = itoa::Buffer::new();
            out.extend_from_slice(digits.format(id.entry().ms()).as_bytes());
            out.push(b'-');
            out.extend_from_slice(digits.format(id.entry().seq()).as_bytes());
        }
    }
}

/// RFC 3339 with three decimals, so that times sort as text. Nothing for an id beyond the year 9999.
pub fn time(out: &mut Vec<u8>, id: EventId) {
    let Some(at) = id.time().map(|instant| Offset::UTC.to_datetime(instant)) else { return };
    let two = |part: i16| [b'0' + (part / 10) as u8, b'0' + (part % 10) as u8];
    let mut text = *b"0000-00-00T00:00:00.000Z";
    let small = [(5, at.month()), (8, at.day()), (11, at.hour()), (14, at.minute()), (17, at.second())];
    for (start, part) in small {
        text[start..start + 2].copy_from_slice(&two(part.into()));
    }
    text[..4].copy_from_slice([two(at.year() / 100), two(at.year() % 100)].as_flattened());
    text[20..23]
        .copy_from_slice(&[two(at.millisecond() / 100), two(at.millisecond() % 100)].as_flattened()[1..]);
    out.extend_from_slice(&text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_at_any_place_is_judged_as_it_is_alone() {
        for (length, byte) in (1..20).flat_map(|length| (0..=255).map(move |byte| (length, byte))) {
            let plain = (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte);
            for (place, filler) in (0..length).flat_map(|place| b" #]~".map(|filler| (place, filler))) {
                let mut bytes = vec![filler; length];
                bytes[place] = byte;
                assert_eq!(needs_no_escape(&bytes), plain, "{bytes:?}");
            }
        }
    }

    #[test]
    fn times_print_as_jiff_prints_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (id, mut text) =
                (EventId::from(echomq::EntryId::new(random.u64(..250_000_000_000_000), 0)), Vec::new());
            time(&mut text, id);
            assert_eq!(text, format!("{:.3}", id.time().unwrap()).as_bytes());
        }
    }
}
