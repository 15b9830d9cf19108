//! Takes JSON apart without parsing its values, so that numbers keep their digits.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::model::error::{Error, Result, error};

const MAX_DEPTH: usize = 128;

pub(super) fn bad_json(cause: serde_json::Error) -> Error {
    error!(Invalid, "bad JSON: {cause}").caused_by(cause)
}

/// Calls `visit` with the name and the JSON text of each member of an object, in order.
pub(super) fn for_each_member<'a>(
    object: &'a str,
    visit: impl FnMut(&str, &'a str) -> Result<()>,
) -> Result<()> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(MemberVisitor(visit)).map_err(bad_json)?;
    parser.end().map_err(bad_json)
}

/// Returns the JSON text of an object's first member with this name. Text that is no valid object has none.
pub(super) fn find_member<'a>(object: &'a str, wanted: &str) -> Option<&'a str> {
    let mut found = None;
    let parsed = for_each_member(object, |name, value| {
        found = found.or((name == wanted).then_some(value));
        Ok(())
    });
    parsed.ok().and(found)
}

struct MemberVisitor<F>(F);

/// serde borrows a name that has no escapes only if it is asked to, as here.
#[derive(serde::Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, F: FnMut(&str, &'de str) -> Result<()>> Visitor<'de> for MemberVisitor<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((MemberName(name), value)) = members.next_entry::<MemberName<'de>, &RawValue>()? {
            (self.0)(&name, value.get()).map_err(serde::de::Error::custom)?;
        }
        Ok(())
    }
}

/// Removes the optional white space from valid JSON, and refuses it if it nests too deep.
pub(super) fn compact(json: &str) -> Result<Cow<'_, str>> {
    if !json.starts_with(['{', '[']) {
        return Ok(json.into());
    }
    let mut compacted = String::with_capacity(json.len());
    // The event around this value is the first level.
    let mut depth = 1;
    let mut in_string = false;
    let mut after_backslash = false;
    for character in json.chars() {
        match character {
            _ if after_backslash => after_backslash = false,
            '\\' => after_backslash = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' | '[' if depth == MAX_DEPTH => {
                return Err(error!(Invalid, "JSON is nested past the limit of {MAX_DEPTH} levels"));
            }
            '{' | '[' => depth += 1,
            '}' | ']' => depth -= 1,
            ' ' | '\t' | '\n' | '\r' => continue,
            _ => {}
        }
        compacted.push(character);
    }
    Ok(compacted.into())
}
