//! Events as they are written and as they are read, and the mapping between fields and the wire.

mod decode;
mod new;
mod page;

use std::fmt;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};

pub use new::NewEvent;
pub(crate) use page::{PageBuilder, Span};

use crate::error::{Result, error};
use crate::id::{EntryId, EventId};

/// The marker that lists which of an entry's values are JSON text.
const JSON_MARKER: &[u8] = b"~json";
/// The marker's value when the first field holds the whole event, which is not a JSON object.
const WHOLE_VALUE: &[u8] = b"*";

/// One event of a log.
///
/// It shares memory with the page it was read in, so it is cheap to clone. To keep a few events of
/// many for long, keep their [`detached`](Self::detached) copies.
///
/// ```
/// # use futures::TryStreamExt;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// let id = orders.append([("sku", "A-1")]).await?;
/// let event = orders.read(..).try_next().await?.unwrap();
/// assert_eq!((event.id(), event.text("sku")), (id, Some("A-1")));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Event {
    page: Arc<page::Page>,
    row: usize,
}

impl Event {
    /// Its id.
    #[inline]
    pub fn id(&self) -> EventId {
        self.page.id(self.row)
    }

    /// The value of the first field with this name.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        let name = name.as_ref();
        self.named().find(|(found, _)| *found == name).and_then(|(_, value)| value)
    }

    /// The value of the first field with this name, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// Its fields in order, as the writer gave them.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.marked(self.marker().filter(|_| self.page.is_branded(self.row)))
    }

    /// The entry's pairs exactly as Valkey holds them, with the branded id, escapes and markers.
    #[inline]
    pub fn wire_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.page.pairs(self.row).filter_map(|(name, value)| Some((name, value?)))
    }

    /// Reads the fields as a serde type. It undoes [`NewEvent::encode`], and it parses plain text
    /// where the type asks for a number, a boolean or a structure.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        decode::decode(self).map_err(|cause| {
            error!(Invalid, "event {} is not a {}: {cause}", self.id(), std::any::type_name::<T>())
        })
    }

    /// A copy that holds no memory but its own.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { page: Arc::new(self.page.copy_row(self.row)), row: 0 }
    }

    #[inline]
    pub(crate) fn entry(&self) -> EntryId {
        self.id().entry()
    }

    /// The bytes in the names and values of its [wire fields](Self::wire_fields).
    pub fn size(&self) -> usize {
        self.wire_fields().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// The memory that it shares with the other events of its page.
    pub(crate) fn page_memory(&self) -> usize {
        self.page.memory()
    }

    /// Fields under their users' names. A value is `None` if the read left it out.
    #[inline]
    fn named(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let branded = self.page.is_branded(self.row);
        self.page.pairs(self.row).skip(branded.into()).filter_map(move |(name, value)| match name {
            [b'~', escaped @ ..] if branded => needs_escape(escaped).then_some((escaped, value)),
            _ => Some((name, value)),
        })
    }

    #[inline]
    fn marker(&self) -> Option<&[u8]> {
        self.page.pairs(self.row).rev().find(|(name, _)| *name == JSON_MARKER)?.1
    }

    #[inline]
    fn marked<'a>(&'a self, marker: Option<&'a [u8]>) -> impl Iterator<Item = Field<'a>> {
        let mut places =
            marker.into_iter().flat_map(|marker| marker.split(|&byte| byte == b',')).filter_map(|place| {
                if place == WHOLE_VALUE { Some(0) } else { str::from_utf8(place).ok()?.parse().ok() }
            });
        let mut next = places.next();
        self.named().enumerate().filter_map(move |(place, (name, value))| {
            let json = next == Some(place);
            if json {
                next = places.next();
            }
            Some(Field { name, value: value?, json })
        })
    }
}

/// Whether a user's field name takes a `~` in front on a branded entry.
#[inline]
fn needs_escape(name: &[u8]) -> bool {
    name == b"id" || name.starts_with(b"~")
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id() && self.wire_fields().eq(other.wire_fields())
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        write!(f, "{} ", self.id())?;
        f.debug_map().entries(self.fields().map(|field| (text(field.name), text(field.value)))).finish()
    }
}

/// One field of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    name: &'a [u8],
    value: &'a [u8],
    json: bool,
}

impl<'a> Field<'a> {
    /// Its name.
    pub fn name(self) -> &'a [u8] {
        self.name
    }

    /// Its value.
    pub fn value(self) -> &'a [u8] {
        self.value
    }

    /// The value as one line of JSON, if it was written as a number, boolean, null, array or object.
    #[inline]
    pub fn json(self) -> Option<&'a str> {
        // Any client can write the marker, so it is checked rather than trusted.
        let text = str::from_utf8(self.json.then_some(self.value)?).ok()?;
        (!text.contains(['\n', '\r']) && serde_json::from_str::<IgnoredAny>(text).is_ok()).then_some(text)
    }
}
