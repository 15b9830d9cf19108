//! Reads back what `emq read` prints as JSON: the same id, names, values and types.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use echomq::{EventId, NewEvent};
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::failure::{Result, failure};

#[derive(Deserialize)]
struct Printed {
    id: EventId,
    #[serde(deserialize_with = "fields")]
    fields: NewEvent,
}

#[derive(Deserialize)]
enum Wrapped<'a> {
    #[serde(rename = "$base64")]
    Bytes(String),
    #[serde(rename = "$json", borrow)]
    Json(&'a RawValue),
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

pub fn event(object: &str) -> Result<NewEvent> {
    let printed: Printed = serde_json::from_str(object).map_err(|cause| {
        failure!(Usage, "--restore takes what `emq read` prints, and this is not: {cause}")
    })?;
    Ok(printed.fields.with_id(printed.id))
}

fn fields<'de, D: Deserializer<'de>>(from: D) -> Result<NewEvent, D::Error> {
    from.deserialize_any(Fields)
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = NewEvent;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object, or a list of pairs")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<NewEvent, A::Error> {
        let mut event = NewEvent::new();
        while let Some((Name(name), value)) = members.next_entry()? {
            event = add(event, name.as_bytes(), value)?;
        }
        Ok(event)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pairs: A) -> Result<NewEvent, A::Error> {
        let mut event = NewEvent::new();
        while let Some((name, value)) = pairs.next_element::<(&RawValue, _)>()? {
            let name = match unwrap(name)? {
                Some(Wrapped::Bytes(text)) => BASE64_STANDARD.decode(text).map_err(Error::custom)?,
                _ => serde_json::from_str::<String>(name.get()).map_err(Error::custom)?.into_bytes(),
            };
            event = add(event, &name, value)?;
        }
        Ok(event)
    }
}

fn unwrap<E: Error>(value: &RawValue) -> Result<Option<Wrapped<'_>>, E> {
    let wrapped = crate::output::json::is_wrapper(value.get());
    wrapped.then(|| serde_json::from_str(value.get())).transpose().map_err(E::custom)
}

fn add<E: Error>(event: NewEvent, name: &[u8], value: &RawValue) -> Result<NewEvent, E> {
    match unwrap(value)? {
        Some(Wrapped::Bytes(text)) => Ok(event.field(name, BASE64_STANDARD.decode(text).map_err(E::custom)?)),
        Some(Wrapped::Json(inner)) => event.json_field(name, inner.get()).map_err(E::custom),
        None => event.json_field(name, value.get()).map_err(E::custom),
    }
}
