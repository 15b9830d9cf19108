//! Looks into the objects that an event's fields hold.

use std::collections::BTreeMap;

use echomq::NewEvent;
use serde_json::value::RawValue;

use crate::failure::Result;

/// Wrappers are shallow, and each level that is searched is parsed again.
const MAX_WRAPPER_DEPTH: usize = 3;

/// Gives each member of a nested object a field of its own, such as `user.id`. Arrays and empty objects stay as they are.
pub fn flatten(event: &NewEvent) -> Result<NewEvent> {
    add_members(NewEvent::new(), b"", event)
}

fn add_members(mut flat: NewEvent, prefix: &[u8], object: &NewEvent) -> Result<NewEvent> {
    // An object that is past a limit does not hold all its members.
    object.check()?;
    for member in object.fields() {
        flat.check()?;
        let name = [prefix, member.name()].concat();
        flat = match member.json() {
            Some(json) if json.starts_with("{\"") => {
                add_members(flat, &[&name[..], b"."].concat(), &NewEvent::from_json(json)?)?
            }
            Some(json) => flat.json_field(name, json)?,
            None => flat.field(name, member.value()),
        };
    }
    Ok(flat)
}

/// Returns the path of the largest array of objects within an object, if it has any.
pub fn path_of_objects(object: &str) -> Option<String> {
    largest_array_in(object, MAX_WRAPPER_DEPTH).map(|(_, path)| path)
}

/// Returns the array's size in bytes, and its path.
fn largest_array_in(object: &str, levels: usize) -> Option<(usize, String)> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    let array_at = |(name, value): (String, &RawValue)| match value.get().strip_prefix('[') {
        Some(items) => items.trim_ascii_start().starts_with('{').then_some((items.len(), name)),
        None if levels > 1 => {
            largest_array_in(value.get(), levels - 1).map(|(size, path)| (size, format!("{name}.{path}")))
        }
        None => None,
    };
    members.into_iter().filter_map(array_at).max()
}
