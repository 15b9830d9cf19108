//! Paths: a name such as `user.address.country` reaches into a field that holds JSON.
//!
//! At each level a field or member with that very name wins, so a name may have dots of its own.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::json::find_member;

/// Returns the ways to split a path into a name and what lies within that, with the longest name first.
fn splits(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let inner_splits = path.rmatch_indices('.').map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..])));
    [(path, None)].into_iter().chain(inner_splits)
}

/// Returns the names of the fields in which a path may start.
pub(crate) fn fields_of_path(path: &str) -> impl Iterator<Item = &str> {
    splits(path).map(|(name, _)| name)
}

/// Returns the value that a path with dots reaches inside one of the fields that `field_named` gives.
pub(crate) fn value_within<'a>(
    path: &str,
    field_named: impl Fn(&str) -> Option<&'a [u8]>,
) -> Option<Cow<'a, [u8]>> {
    let json = json_within(path, field_named)?;
    match json.as_bytes() {
        b"null" => None,
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Some(text.into()),
        [b'"', ..] => Some(serde_json::from_str::<String>(json).ok()?.into_bytes().into()),
        other => Some(other.into()),
    }
}

/// Like [`value_within`], but returns the JSON as it is written.
pub(super) fn json_within<'a>(path: &str, field_named: impl Fn(&str) -> Option<&'a [u8]>) -> Option<&'a str> {
    splits(path).find_map(|(name, rest)| {
        let rest = rest?;
        json_at(str::from_utf8(field_named(name)?).ok()?, rest)
    })
}

fn json_at<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    // Only the first name that is there is followed, so the work stays in proportion to the path's length.
    let (value, rest) = splits(path).find_map(|(name, rest)| Some((item_of(json, name)?, rest)))?;
    rest.map_or(Some(value), |rest| json_at(value, rest))
}

/// An object's members go by their names, and an array's items by their places, from 0.
fn item_of<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    match json.trim_ascii_start().as_bytes().first()? {
        b'{' => find_member(json, name),
        b'[' => {
            let place: usize = name.parse().ok()?;
            Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(place)?.get())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reaches_members_and_items_and_prefers_a_name_with_dots() {
        let json = br#"{"n": 1.50, "s": "a\u00e9", "x": null, "b.c": 1, "b": {"c": 2, "d": [{"e": true}]}}"#;
        let at = |path| {
            let value = value_within(path, |name| (name == "a").then_some(&json[..]))?;
            Some(String::from_utf8(value.into_owned()).unwrap())
        };
        for (path, value) in [("a.n", "1.50"), ("a.s", "aé"), ("a.b.c", "1"), ("a.b.d.0.e", "true")] {
            assert_eq!(at(path).as_deref(), Some(value));
        }
        for path in ["a.x", "a.n.m", "a.b.d.1", "b.n", "a.", "a"] {
            assert_eq!(at(path), None, "{path}");
        }
    }
}
