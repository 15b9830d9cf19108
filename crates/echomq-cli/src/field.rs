//! Field names given in flags: they match regardless of case when only one name fits.

use echomq::{Event, Field};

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
    seen: bool,
    first_miss: Option<String>,
}

impl Wanted {
    pub fn new(name: String) -> Self {
        Self { name, seen: false, first_miss: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn value_in<'a>(&mut self, event: &'a Event) -> Result<Option<Field<'a>>> {
        let found = find(|| event.fields(), &self.name).map_err(|failure| failure.at(event.id()))?;
        self.seen |= found.is_some();
        if !self.seen {
            self.first_miss.get_or_insert_with(|| names(event.fields()));
        }
        Ok(found)
    }

    pub fn check_seen(&self) -> Result {
        match self.first_miss.as_ref().filter(|_| !self.seen) {
            Some(names) => {
                Err(failure!(Usage, "no event has a field {:?}; the first one has: {names}", self.name))
            }
            None => Ok(()),
        }
    }
}
