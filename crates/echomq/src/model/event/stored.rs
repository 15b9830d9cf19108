//! An event as it is read, from either tier.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::field::{Field, JSON_MARKER, KEEPS_TYPES, json_field_indexes, needs_escape};
use super::page::Page;
use super::path::{json_within, value_within};
use crate::model::id::{EntryId, EventId};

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
    pub(super) page: Arc<Page>,
    pub(super) row: usize,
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
        self.named_values().find(|(found, _)| *found == name).and_then(|(_, value)| value)
    }

    /// The value of the first field with this name, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The value of a field, or of a path such as `user.country` or `items.0.sku` into a field that holds JSON.
    ///
    /// A field with that very name wins. A JSON string comes without its quotes, and JSON `null` is `None`.
    pub fn value_at(&self, path: &str) -> Option<Cow<'_, [u8]>> {
        match self.get(path) {
            Some(b"null") if self.is_json(path) => None,
            Some(value) => Some(value.into()),
            None => value_within(path, |name| self.get(name)),
        }
    }

    /// The JSON text of a field or at a [path](Self::value_at), which shows its type. A field of plain text has none.
    pub fn json_at(&self, path: &str) -> Option<&str> {
        match self.fields().find(|field| field.name() == path.as_bytes()) {
            Some(field) => field.json(),
            None => json_within(path, |name| self.get(name)),
        }
    }

    fn is_json(&self, name: &str) -> bool {
        self.fields().find(|field| field.name == name.as_bytes()).is_some_and(|field| field.json)
    }

    /// Its fields in order, as the writer gave them.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        // On a plain entry the marker is shown as a field like any other, as a stock client would show it,
        // unless its writer asked to keep the types.
        let marker = self
            .json_marker()
            .filter(|marker| self.page.is_branded(self.row) || marker.starts_with(KEEPS_TYPES));
        self.fields_marked_by(marker)
    }

    /// The entry's pairs exactly as Valkey holds them, with the branded id, escapes and markers.
    #[inline]
    pub fn wire_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.page.pairs(self.row).filter_map(|(name, value)| Some((name, value?)))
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

    /// Leaves out of these events every field but the named ones, whichever tier they have come from.
    pub(crate) fn keep_only_fields(events: &mut [Self], names: &[&str]) {
        for events in events.chunk_by_mut(|left, right| {
            Arc::ptr_eq(&left.page, &right.page)
                && left.page.is_branded(left.row) == right.page.is_branded(right.row)
        }) {
            let branded = events[0].page.is_branded(events[0].row);
            let is_named = |name: &[u8]| names.iter().any(|named| named.as_bytes() == name);
            let page = Arc::new(events[0].page.keeping(|wire_name| match wire_name {
                JSON_MARKER => true,
                b"id" if branded => true,
                [b'~', escaped @ ..] if branded => is_named(escaped),
                name => is_named(name),
            }));
            events.iter_mut().for_each(|event| event.page = Arc::clone(&page));
        }
    }

    /// The memory that it shares with the other events of its page.
    pub(crate) fn page_memory(&self) -> usize {
        self.page.memory()
    }

    /// Returns the fields under the names that their writer gave. A value is `None` if the read left it out.
    #[inline]
    fn named_values(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let branded = self.page.is_branded(self.row);
        // A branded entry's first pair is its id.
        let mut pairs = self.page.pairs(self.row).skip(branded.into());
        std::iter::from_fn(move || {
            loop {
                match pairs.next()? {
                    // Behind the tilde stands either a name that had to be escaped, or a marker of ours.
                    ([b'~', escaped @ ..], value) if branded => {
                        if needs_escape(escaped) {
                            return Some((escaped, value));
                        }
                    }
                    (JSON_MARKER, Some(marker)) if marker.starts_with(KEEPS_TYPES) => {}
                    pair => return Some(pair),
                }
            }
        })
    }

    #[inline]
    pub(super) fn json_marker(&self) -> Option<&[u8]> {
        let (_, value) = self.page.pairs(self.row).rev().find(|(name, _)| *name == JSON_MARKER)?;
        value
    }

    #[inline]
    pub(super) fn fields_marked_by<'a>(
        &'a self,
        marker: Option<&'a [u8]>,
    ) -> impl Iterator<Item = Field<'a>> {
        let mut json_indexes = json_field_indexes(marker.unwrap_or_default());
        let mut next_json_index = marker.and_then(|_| json_indexes.next());
        let mut named_values = self.named_values().enumerate();
        // Printing an event is mostly this loop, and it compiles to less than a chain of adapters does.
        std::iter::from_fn(move || {
            loop {
                let (index, (name, value)) = named_values.next()?;
                let json = next_json_index == Some(index);
                if json {
                    next_json_index = json_indexes.next();
                }
                if let Some(value) = value {
                    return Some(Field { name, value, json });
                }
            }
        })
    }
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
