//! Field names given in flags: they match regardless of case when only one name fits.

use echomq::{Event, Events, Field};
use futures::TryStreamExt;

use crate::failure::{Result, failure};

/// The value of the field that `wanted` names, if there is one.
pub fn find<'a, I: Iterator<Item = Field<'a>>>(
    fields: impl Fn() -> I,
    wanted: &str,
) -> Result<Option<Field<'a>>> {
    if let Some(exact) = fields().find(|field| field.name() == wanted.as_bytes()) {
        return Ok(Some(exact));
    }
    let lower = |text: &'_ str| text.chars().flat_map(char::to_lowercase).collect::<String>();
    let mut fitting = fields().filter(|field| match str::from_utf8(field.name()) {
        Ok(name) if name.is_ascii() => name.eq_ignore_ascii_case(wanted),
        Ok(name) => lower(name) == lower(wanted),
        Err(_) => false,
    });
    match (fitting.next(), fitting.next()) {
        (Some(one), Some(other)) => {
            Err(failure!(Usage, "{wanted:?} fits more than one field: {}", names([one, other].into_iter())))
        }
        (only, _) => Ok(only),
    }
}

/// The names, for a message about a miss.
pub fn names<'a>(fields: impl Iterator<Item = Field<'a>>) -> String {
    fields.map(|field| String::from_utf8_lossy(field.name())).collect::<Vec<_>>().join(", ")
}

/// A field that some events may lack, but not all: that is a mistyped name.
pub struct Wanted {
    name: String,
    spelling: Option<String>,
}

impl Wanted {
    pub fn new(name: String) -> Self {
        Self { name, spelling: None }
    }

    /// As it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// As the events have it, once that is [settled](settle).
    pub fn spelling(&self) -> &str {
        self.spelling.as_deref().unwrap_or(&self.name)
    }

    pub fn value_in<'a>(&self, event: &'a Event) -> Option<Field<'a>> {
        event.fields().find(|field| field.name() == self.spelling().as_bytes())
    }
}

/// Takes each name's spelling from the first event that has it, since the archive picks columns by exact name.
pub async fn settle(mut unseen: Vec<&mut Wanted>, mut events: Events) -> Result {
    let mut first = None;
    while !unseen.is_empty()
        && let Some(event) = events.try_next().await?
    {
        first.get_or_insert_with(|| names(event.fields()));
        for wanted in &mut unseen {
            let found = find(|| event.fields(), &wanted.name).map_err(|failure| failure.at(event.id()))?;
            wanted.spelling = found.map(|field| String::from_utf8_lossy(field.name()).into_owned());
        }
        unseen.retain(|wanted| wanted.spelling.is_none());
    }
    match unseen.first().zip(first) {
        Some((wanted, names)) => {
            Err(failure!(Usage, "no event has a field {:?}; the first one has: {names}", wanted.name))
        }
        None => Ok(()),
    }
}
