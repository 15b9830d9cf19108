//! A field, and the rules by which a stream entry keeps its name and its type.

use serde::de::IgnoredAny;

/// The name of the pair that lists which of an entry's values are JSON text, as in `0,3`.
pub(super) const JSON_MARKER: &[u8] = b"~json";
/// The marker's value when the first field holds the whole event, which is not a JSON object.
pub(super) const WHOLE_VALUE: &[u8] = b"*";
/// A plain entry's marker starts with this if its fields are to be read with their types.
/// The first release shows such a marker as a field, and reads its first number as if the sign were not there.
pub(super) const KEEPS_TYPES: &[u8] = b"+";

/// Returns whether a field's name takes a `~` in front on a branded entry, because it could pass for ours.
#[inline]
pub(super) fn needs_escape(name: &[u8]) -> bool {
    name == b"id" || name.starts_with(b"~")
}

/// Returns the indexes of the fields that a marker's value lists.
#[inline]
pub(super) fn json_field_indexes(marker: &[u8]) -> impl Iterator<Item = usize> {
    marker.split(|&byte| byte == b',').filter_map(|item| match item {
        WHOLE_VALUE => Some(0),
        digits => str::from_utf8(digits).ok()?.parse().ok(),
    })
}

/// One field of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: &'a [u8],
    pub(super) json: bool,
}

impl<'a> Field<'a> {
    /// Its name.
    pub fn name(self) -> &'a [u8] {
        self.name
    }

    /// Its value.
    pub fn value(self) -> &'a [u8] {
        self.value
    }

    /// The value as one line of JSON, if it was written as a number, boolean, null, array or object.
    #[inline]
    pub fn json(self) -> Option<&'a str> {
        // Any client can write the marker, so it is checked rather than trusted.
        let text = str::from_utf8(self.json.then_some(self.value)?).ok()?;
        let is_one_line = !text.contains(['\n', '\r']);
        (is_one_line && serde_json::from_str::<IgnoredAny>(text).is_ok()).then_some(text)
    }
}
