//! Reads back an event that `emq read` printed as JSON, with the same id, names, values and types.
//!
//! [`crate::output::json`] describes that form, and its two wrappers.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use echomq::{EventId, NewEvent};
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::failure::{Result, failure};
use crate::output::json::looks_like_wrapper;

#[derive(Deserialize)]
pub struct Printed {
    pub id: EventId,
    #[serde(deserialize_with = "deserialize_fields")]
    pub fields: NewEvent,
}

#[derive(Deserialize)]
enum Wrapper<'a> {
    #[serde(rename = "$base64")]
    Base64(String),
    #[serde(rename = "$json", borrow)]
    Json(&'a RawValue),
}

/// Serde borrows a `Cow` only as a field of a struct. This saves an allocation for each name.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

pub fn parse_event(object: &str) -> Result<Printed> {
    serde_json::from_str(object)
        .map_err(|cause| failure!(Usage, "--restore takes what `emq read` prints, and this is not: {cause}"))
}

fn deserialize_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NewEvent, D::Error> {
    deserializer.deserialize_any(FieldsVisitor)
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = NewEvent;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object, or a list of pairs")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<NewEvent, A::Error> {
        let mut event = NewEvent::new();
        while let Some((Name(name), value)) = members.next_entry()? {
            event = add_field(event, name.as_bytes(), value)?;
        }
        Ok(event)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pairs: A) -> Result<NewEvent, A::Error> {
        let mut event = NewEvent::new();
        while let Some((name, value)) = pairs.next_element::<(&RawValue, &RawValue)>()? {
            event = add_field(event, &parse_name(name)?, value)?;
        }
        Ok(event)
    }
}

fn parse_name<E: Error>(name: &RawValue) -> Result<Vec<u8>, E> {
    if let Some(Wrapper::Base64(encoded)) = parse_wrapper(name)? {
        return BASE64_STANDARD.decode(encoded).map_err(E::custom);
    }
    let text: String = serde_json::from_str(name.get()).map_err(E::custom)?;
    Ok(text.into_bytes())
}

fn add_field<E: Error>(event: NewEvent, name: &[u8], value: &RawValue) -> Result<NewEvent, E> {
    match parse_wrapper(value)? {
        Some(Wrapper::Base64(encoded)) => {
            let bytes = BASE64_STANDARD.decode(encoded).map_err(E::custom)?;
            Ok(event.field(name, bytes))
        }
        Some(Wrapper::Json(inner)) => event.json_field(name, inner.get()).map_err(E::custom),
        None => event.json_field(name, value.get()).map_err(E::custom),
    }
}

/// Returns `None` for an ordinary value.
fn parse_wrapper<E: Error>(value: &RawValue) -> Result<Option<Wrapper<'_>>, E> {
    if !looks_like_wrapper(value.get()) {
        return Ok(None);
    }
    serde_json::from_str(value.get()).map(Some).map_err(E::custom)
}
