//! Finds the field or path that a person means by a name. A field's case is ignored, as long as only one field fits.

use std::collections::BTreeSet;

use crate::model::error::{Result, error};
use crate::model::event::{Event, Field};

/// Names are checked against this many of the newest events. Reading them all would cost more than a search does.
pub const SAMPLE_EVENTS: u64 = 100;

/// Returns the field that `name` means, if there is one. `fields` may be called twice.
pub fn find_field<'a, I: Iterator<Item = Field<'a>>>(
    fields: impl Fn() -> I,
    name: &str,
) -> Result<Option<Field<'a>>> {
    if let Some(exact) = fields().find(|field| field.name() == name.as_bytes()) {
        return Ok(Some(exact));
    }
    let mut matches = fields().filter(|field| equals_ignoring_case(field.name(), name));
    let first = matches.next();
    if let (Some(first), Some(second)) = (first, matches.next()) {
        let both = list_names([first, second].into_iter());
        return Err(error!(Invalid, "{name:?} fits more than one field: {both}"));
    }
    Ok(first)
}

/// Returns a field's name or a path as this event spells it, if the event has it.
pub fn spelling_in(event: &Event, name: &str) -> Result<Option<String>> {
    if is_in(event, name) {
        return Ok(Some(name.to_owned()));
    }
    let dots = name.rmatch_indices('.').map(|(dot, _)| dot);
    for (field_name, rest) in [name.len()].into_iter().chain(dots).map(|end| name.split_at(end)) {
        let found =
            find_field(|| event.fields(), field_name).map_err(|error| error.at(event.id().with_time()))?;
        let spelling = found.map(|field| format!("{}{rest}", String::from_utf8_lossy(field.name())));
        if spelling.as_ref().is_some_and(|spelling| is_in(event, spelling)) {
            return Ok(spelling);
        }
    }
    Ok(None)
}

/// Returns the name as the sample spells it. One that none of its events has is kept, since older ones may have it.
pub fn spelling_among(sample: &[Event], name: &str) -> Result<String> {
    if !sample.iter().any(|event| is_in(event, name)) {
        for event in sample {
            if let Some(spelling) = spelling_in(event, name)? {
                return Ok(spelling);
            }
        }
    }
    Ok(name.to_owned())
}

/// Returns a warning if none of the newest events has exactly this name or path.
pub fn warning_if_absent(sample: &[Event], name: &str) -> Option<String> {
    if sample.is_empty() || sample.iter().any(|event| is_in(event, name)) {
        return None;
    }
    let advice = match name.contains(['.', '[']) {
        true => "; a path is written like user.country or items.0.sku, with its members in their own case",
        false => "",
    };
    Some(describe_absence(sample, name) + advice)
}

/// Says that none of the newest events has this name, and which names they do have.
pub fn describe_absence(sample: &[Event], name: &str) -> String {
    let fields = sample.iter().flat_map(Event::fields);
    let names: BTreeSet<_> = fields.map(|field| String::from_utf8_lossy(field.name())).collect();
    let (count, names) = (sample.len(), Vec::from_iter(names).join(", "));
    format!("none of the newest {count} events has {name:?}; their fields are: {names:.500}")
}

/// Returns the fields' names with commas between them, for a message.
pub fn list_names<'a>(fields: impl Iterator<Item = Field<'a>>) -> String {
    let names: Vec<_> = fields.map(|field| String::from_utf8_lossy(field.name())).collect();
    names.join(", ")
}

/// Returns whether the event has a field of exactly this name, or a value at this path.
fn is_in(event: &Event, name: &str) -> bool {
    event.get(name).is_some() || event.value_at(name).is_some()
}

fn equals_ignoring_case(field_name: &[u8], name: &str) -> bool {
    if field_name.is_ascii() {
        return field_name.eq_ignore_ascii_case(name.as_bytes());
    }
    let Ok(field_name) = str::from_utf8(field_name) else {
        return false;
    };
    let lowercase = field_name.chars().flat_map(char::to_lowercase);
    lowercase.eq(name.chars().flat_map(char::to_lowercase))
}
