//! The field or path that a flag names, which may be written in another case than the events have it in.

use std::borrow::Cow;

use echomq::internal::spelling::{list_names, spelling_in};
use echomq::{Event, Events};
use futures::TryStreamExt;

use crate::failure::{Result, failure};

/// A key field and a time field are never paths. This ends a message about one that is missing.
pub const FLATTEN_ADVICE: &str = "; `emq append --flatten` makes fields of nested members";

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
