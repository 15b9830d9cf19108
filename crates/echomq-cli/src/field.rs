//! Finds the field or path that a flag names. A field's case is ignored, as long as only one field fits.

use std::borrow::Cow;

use echomq::{Event, Events, Field};
use futures::TryStreamExt;

use crate::failure::{Result, failure};

/// Returns the field that `name` means, if there is one. `fields` may be called twice.
pub fn find<'a, I: Iterator<Item = Field<'a>>>(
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
        return Err(failure!(Usage, "{name:?} fits more than one field: {both}"));
    }
    Ok(first)
}

/// Returns whether the event has a field of exactly this name, or a value at this path.
pub fn is_in(event: &Event, name: &str) -> bool {
    event.get(name).is_some() || event.value_at(name).is_some()
}

/// Returns a field's name or a path as this event spells it, if the event has it.
pub fn spelling_in(event: &Event, name: &str) -> Result<Option<String>> {
    if is_in(event, name) {
        return Ok(Some(name.to_owned()));
    }
    let dots = name.rmatch_indices('.').map(|(dot, _)| dot);
    for (field_name, rest) in [name.len()].into_iter().chain(dots).map(|end| name.split_at(end)) {
        let found = find(|| event.fields(), field_name).map_err(|failure| failure.at(event.id()))?;
        let spelling = found.map(|field| format!("{}{rest}", String::from_utf8_lossy(field.name())));
        if spelling.as_ref().is_some_and(|spelling| is_in(event, spelling)) {
            return Ok(spelling);
        }
    }
    Ok(None)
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

/// Returns the fields' names with commas between them, for a message.
pub fn list_names<'a>(fields: impl Iterator<Item = Field<'a>>) -> String {
    let names: Vec<_> = fields.map(|field| String::from_utf8_lossy(field.name())).collect();
    names.join(", ")
}

/// A field's name from a flag. Some events may lack the field, but if all do, the name is mistyped.
pub struct FieldName {
    given: String,
    resolved: Option<String>,
}

impl FieldName {
    pub fn new(given: String) -> Self {
        Self { given, resolved: None }
    }

    pub fn as_given(&self) -> &str {
        &self.given
    }

    /// Returns the name as the events spell it, once [`resolve_names`] has found that.
    pub fn as_stored(&self) -> &str {
        self.resolved.as_deref().unwrap_or(&self.given)
    }

    /// As a key, a field that holds JSON's `null` has that text as its value.
    pub fn key_in<'a>(&self, event: &'a Event) -> Option<Cow<'a, [u8]>> {
        event.get(self.as_stored()).map(Cow::Borrowed).or_else(|| event.value_at(self.as_stored()))
    }
}

/// Takes each name's spelling from the first event that has the field.
/// This must come before the real read, because the archive picks its columns by exact name.
pub async fn resolve_names(mut unresolved: Vec<&mut FieldName>, mut events: Events) -> Result {
    let mut names_in_first_event = None;
    while !unresolved.is_empty()
        && let Some(event) = events.try_next().await?
    {
        names_in_first_event.get_or_insert_with(|| list_names(event.fields()));
        for name in &mut unresolved {
            name.resolved = spelling_in(&event, &name.given)?;
        }
        unresolved.retain(|name| name.resolved.is_none());
    }
    // If there are no events at all, nothing shows that a name is wrong.
    if let (Some(missing), Some(names)) = (unresolved.first(), names_in_first_event) {
        return Err(failure!(Usage, "no event has a field {:?}; the first one has: {names}", missing.given));
    }
    Ok(())
}
