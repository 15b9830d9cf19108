//! An event's fields as a serde data model: a map whose values are text or JSON.

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::Error;

use super::buffered_text::decode_with_text_parsed;
use super::field::{Field, JSON_MARKER, WHOLE_VALUE};
use super::stored::Event;
use crate::model::error::error;

impl Event {
    /// Reads the fields as a serde type. It undoes [`NewEvent::encode`](crate::NewEvent::encode), and it
    /// parses plain text where the type asks for a number, a boolean or a structure.
    pub fn decode<T: DeserializeOwned>(&self) -> crate::model::error::Result<T> {
        let decoded = decode(self, &[]).or_else(|error| {
            let attempt = |parsed_indexes: &[usize]| decode(self, parsed_indexes);
            decode_with_text_parsed(&self.own_fields(self.json_marker()).collect::<Vec<_>>(), &error, attempt)
                .ok_or(error)
        });
        decoded.map_err(|cause| {
            error!(
                Invalid,
                "event {} is not a {}: {cause}",
                self.id().with_time(),
                std::any::type_name::<T>()
            )
            .caused_by(cause)
        })
    }

    /// A plain entry shows its marker among its fields, and the caller's type knows nothing of that.
    fn own_fields<'a>(&'a self, marker: Option<&'a [u8]>) -> impl Iterator<Item = Field<'a>> {
        let branded = self.id().branded().is_some();
        self.fields_marked_by(marker).filter(move |field| branded || field.name != JSON_MARKER)
    }
}

/// The fields at `parsed_indexes` are taken for JSON, though they are not marked so.
fn decode<T: DeserializeOwned>(event: &Event, parsed_indexes: &[usize]) -> Result<T, Error> {
    let marker = event.json_marker();
    let mut fields = event.own_fields(marker);
    if marker == Some(WHOLE_VALUE) {
        return serde_json::from_slice(fields.next().map_or(b"", |field| field.value));
    }
    let members = fields.enumerate().map(|(index, field)| {
        let json = field.json || parsed_indexes.contains(&index);
        (Value { bytes: field.name, json: false }, Value { bytes: field.value, json })
    });
    T::deserialize(Fields(MapDeserializer::new(members)))
}

/// Presents a whole event as a map.
struct Fields<'de, I: Iterator<Item = (Value<'de>, Value<'de>)>>(MapDeserializer<'de, I, Error>);

impl<'de, I: Iterator<Item = (Value<'de>, Value<'de>)>> Deserializer<'de> for Fields<'de, I> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(MapAccessDeserializer::new(self.0))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// Presents one name or value, as JSON if it is marked so and otherwise as text.
struct Value<'de> {
    bytes: &'de [u8],
    json: bool,
}

/// Runs a deserializer method on the value as JSON.
macro_rules! parse {
    ($value:ident.$method:ident($($argument:expr),*)) => {{
        let mut parser = serde_json::Deserializer::from_slice($value.bytes);
        let parsed = parser.$method($($argument),*)?;
        parser.end().map(|()| parsed)
    }};
}

/// Text cannot be any of these, so it is parsed whether it is marked or not.
macro_rules! always_parsed {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Error> {
            parse!(self.$method($($name,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match str::from_utf8(self.bytes) {
            _ if self.json => parse!(self.deserialize_any(visitor)),
            Ok(text) => visitor.visit_borrowed_str(text),
            Err(_) => visitor.visit_borrowed_bytes(self.bytes),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.json && self.bytes == b"null" { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.json {
            parse!(self.deserialize_newtype_struct(name, visitor))
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match str::from_utf8(self.bytes) {
            Ok(text) if !self.json => visitor.visit_enum(BorrowedStrDeserializer::new(text)),
            _ => parse!(self.deserialize_enum(name, variants, visitor)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    always_parsed! {
        deserialize_bool() deserialize_f32() deserialize_f64() deserialize_unit() deserialize_seq()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_map() deserialize_tuple(length: usize) deserialize_unit_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    forward_to_deserialize_any! { char str string bytes byte_buf identifier }
}

impl<'de> IntoDeserializer<'de, Error> for Value<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
