//! An event on its way in: its fields, the limits on them, and their form on the wire.

use std::fmt;

use serde::Serialize;
use serde_json::value::RawValue;

use super::field::{Field, JSON_MARKER, KEEPS_TYPES, WHOLE_VALUE, needs_escape};
use super::json::{self, bad_json};
use super::page::Span;
use super::page_builder::PageBuilder;
use super::stored::Event;
use crate::model::error::{Result, error};
use crate::model::id::{EntryId, EventId};

/// An event to append: ordered fields, and perhaps an id of the caller's choice.
///
/// Arrays and vectors of pairs convert to one.
///
/// ```
/// use echomq::NewEvent;
///
/// #[derive(serde::Serialize)]
/// struct Placed { sku: &'static str, quantity: u32 }
///
/// let by_hand = NewEvent::new().field("sku", "A-1").json_field("quantity", "3")?;
/// let typed = NewEvent::encode(&Placed { sku: "A-1", quantity: 3 })?;
/// assert!(by_hand.fields().eq(typed.fields()));
/// # Ok::<(), echomq::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct NewEvent {
    /// All fields share this one allocation. Each is a byte that says whether it is JSON, the lengths
    /// of its name and its value in four bytes each, and then the name and the value.
    packed: Vec<u8>,
    count: usize,
    size: usize,
    id: Option<EventId>,
    origin: Origin,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Origin {
    /// The caller gave the fields one by one.
    #[default]
    Fields,
    /// A serde value, whose types must survive even on a plain entry.
    Object,
    /// A serde value that is not an object, held whole in the first field.
    Scalar,
    /// Fields that are read back with their types, even from a plain entry.
    TypedFields,
}

impl NewEvent {
    /// The most bytes that an event's names and values may add up to.
    pub const MAX_BYTES: usize = 8 << 20;
    /// The most fields that an event may have.
    pub const MAX_FIELDS: usize = 1000;
    /// The most events and jobs in one atomic batch.
    pub const MAX_BATCH_LEN: usize = 10_000;
    /// The most bytes in one atomic batch.
    pub const MAX_BATCH_BYTES: usize = 64 << 20;

    /// An event with no fields yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a field.
    #[must_use]
    pub fn field(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.push(name.as_ref(), value.as_ref(), false);
        self
    }

    /// Adds a field whose value is given as JSON, so that it is read back with its type and digits.
    pub fn json_field(mut self, name: impl AsRef<[u8]>, json: &str) -> Result<Self> {
        let value: &RawValue = serde_json::from_str(json).map_err(bad_json)?;
        self.push_json(name.as_ref(), value.get())?;
        Ok(self)
    }

    /// A field for each member of a JSON object, in order.
    pub fn from_json(object: &str) -> Result<Self> {
        let mut event = Self { packed: Vec::with_capacity(object.len() + 48), ..Self::default() };
        json::for_each_member(object, |name, value| event.push_json(name.as_bytes(), value))?;
        Ok(event)
    }

    /// A field for each member of a serde value, which [`Event::decode`](super::Event::decode) gives back.
    ///
    /// The value goes through JSON, which has no NaN or infinity: those are stored as `null`.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let json = serde_json::to_string(value).map_err(|cause| {
            error!(Invalid, "a {} cannot be an event: {cause}", std::any::type_name::<T>()).caused_by(cause)
        })?;
        if json.starts_with('{') {
            return Ok(Self { origin: Origin::Object, ..Self::from_json(&json)? });
        }
        let mut event = Self { origin: Origin::Scalar, ..Self::default() };
        event.push(b"value", json::compact(&json)?.as_bytes(), true);
        Ok(event)
    }

    /// Appends it under this id or not at all. A branded id makes a branded entry, and an entry id
    /// a plain one. In one batch, either every event has an id or none does.
    #[must_use]
    pub fn with_id(self, id: impl Into<EventId>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Has its JSON values read back with their types from a plain entry too, as on a raw key, where they would be text.
    /// Stock clients then see one more field, `~json`.
    #[must_use]
    pub fn keep_types(self) -> Self {
        let origin = if self.origin == Origin::Scalar { Origin::Scalar } else { Origin::TypedFields };
        Self { origin, ..self }
    }

    /// The id given by [`with_id`](Self::with_id).
    pub fn id(&self) -> Option<EventId> {
        self.id
    }

    /// Its fields so far.
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let mut rest = self.packed.as_slice();
        std::iter::from_fn(move || {
            let (&json, body) = rest.split_first()?;
            let (&name_length, body) = body.split_first_chunk()?;
            let (&value_length, body) = body.split_first_chunk()?;
            let (name, body) = body.split_at(u32::from_le_bytes(name_length) as usize);
            let (value, body) = body.split_at(u32::from_le_bytes(value_length) as usize);
            rest = body;
            Some(Field { name, value, json: json == 1 })
        })
    }

    /// The bytes in its names and values, as the limits count them.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Fails as an append would, if the event is past a limit.
    pub fn check(&self) -> Result<()> {
        if self.size > Self::MAX_BYTES {
            return Err(error!(Invalid, "an event of {} bytes is past the limit of 8 MiB", self.size));
        }
        if self.count > Self::MAX_FIELDS {
            return Err(error!(Invalid, "an event with {} fields is past the limit of 1,000", self.count));
        }
        if self.id.is_some_and(|id| id.entry() == EntryId::MIN) {
            return Err(error!(Invalid, "no event can have the id 0-0"));
        }
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&[u8]> {
        self.fields().find(|field| field.name == name.as_bytes()).map(|field| field.value)
    }

    /// Returns the event as a read will give it, if it is appended under this id.
    pub(crate) fn as_stored(&self, id: EventId) -> Result<Event> {
        let branded = id.branded().is_some();
        let mut page = PageBuilder::default();
        let mut buffer = Vec::new();
        let mut add_pair = |name: &[u8], value: &[u8]| {
            page.pair(Span::push(&mut buffer, name), Span::push(&mut buffer, value));
        };
        if let Some(brand) = id.branded() {
            add_pair(b"id", &brand.to_bytes());
        }
        for (name, value) in self.wire_fields(branded) {
            add_pair(&name.concat(), value);
        }
        let mut marker_value = Vec::new();
        if let Some(marker_name) = self.wire_marker(branded, &mut marker_value) {
            add_pair(marker_name, &marker_value);
        }
        page.entry(id);
        Ok(page.finish(buffer.into())?.swap_remove(0))
    }

    /// Returns whether its entry will be branded. A given id decides that, and otherwise the stream does.
    pub(crate) fn is_branded_in(&self, is_stream_branded: bool) -> bool {
        self.id.map_or(is_stream_branded, |id| id.branded().is_some())
    }

    pub(crate) fn field_count(&self) -> usize {
        self.count
    }

    /// Returns its pairs as they go on the wire, without the branded id and the marker.
    /// Each name comes in two parts, of which the first is the escape if it needs one.
    pub(crate) fn wire_fields(&self, branded: bool) -> impl Iterator<Item = ([&[u8]; 2], &[u8])> {
        self.fields().map(move |field| {
            let prefix: &[u8] = if branded && needs_escape(field.name) { b"~" } else { b"" };
            ([prefix, field.name], field.value)
        })
    }

    /// Writes the marker's value to `out` and returns its name, if the entry takes one.
    pub(crate) fn wire_marker(&self, branded: bool, out: &mut Vec<u8>) -> Option<&'static [u8]> {
        out.clear();
        if self.origin == Origin::Scalar {
            out.extend_from_slice(WHOLE_VALUE);
        } else if branded || self.origin != Origin::Fields {
            for (index, _) in self.fields().enumerate().filter(|(_, field)| field.json) {
                if !out.is_empty() {
                    out.push(b',');
                } else if !branded && self.origin == Origin::TypedFields {
                    out.extend_from_slice(KEEPS_TYPES);
                }
                out.extend_from_slice(itoa::Buffer::new().format(index).as_bytes());
            }
        }
        (!out.is_empty()).then_some(JSON_MARKER)
    }

    fn push(&mut self, name: &[u8], value: &[u8], json: bool) {
        self.count += 1;
        self.size = self.size.saturating_add(name.len() + value.len());
        if self.size > Self::MAX_BYTES || self.count > Self::MAX_FIELDS {
            return; // `check` refuses the event, so there is no need to hold more of it.
        }
        if self.packed.capacity() == 0 {
            self.packed.reserve(192);
        }
        self.packed.push(json.into());
        self.packed.extend_from_slice(&(name.len() as u32).to_le_bytes());
        self.packed.extend_from_slice(&(value.len() as u32).to_le_bytes());
        self.packed.extend_from_slice(name);
        self.packed.extend_from_slice(value);
    }

    /// A JSON string is stored as its text, so that stock clients see no quotes. Other values stay JSON.
    fn push_json(&mut self, name: &[u8], json: &str) -> Result<()> {
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !text.contains('\\') => self.push(name, text.as_bytes(), false),
            Some(_) => {
                let text: String = serde_json::from_str(json)
                    .map_err(|cause| error!(Invalid, "{cause}").caused_by(cause))?;
                self.push(name, text.as_bytes(), false);
            }
            None => self.push(name, json::compact(json)?.as_bytes(), true),
        }
        Ok(())
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for NewEvent {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut event = Self::new();
        for (name, value) in pairs {
            event.push(name.as_ref(), value.as_ref(), false);
        }
        event
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>, const COUNT: usize> From<[(N, V); COUNT]> for NewEvent {
    fn from(pairs: [(N, V); COUNT]) -> Self {
        pairs.into_iter().collect()
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> From<Vec<(N, V)>> for NewEvent {
    fn from(pairs: Vec<(N, V)>) -> Self {
        pairs.into_iter().collect()
    }
}

impl fmt::Debug for NewEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.fields().map(|field| (text(field.name), text(field.value)))).finish()
    }
}
