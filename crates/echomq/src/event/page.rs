//! Many entries in one buffer, so that reading allocates per page and not per field.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Event;
use crate::error::{Result, error};
use crate::id::{BrandedId, EntryId, EventId};

/// Where a name or a value lies in its page's buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// A value that a read of chosen fields did not decode.
    pub(crate) const LEFT_OUT: Self = Self { start: 1, end: 0 };

    /// [`PageBuilder::finish`] refuses a buffer so large that this would truncate.
    pub(crate) fn new(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    /// Appends `bytes` to `buffer` and points at them.
    pub(crate) fn push(buffer: &mut Vec<u8>, bytes: &[u8]) -> Self {
        buffer.extend_from_slice(bytes);
        Self::new(buffer.len() - bytes.len()..buffer.len())
    }

    #[inline]
    fn of(self, buffer: &[u8]) -> Option<&[u8]> {
        buffer.get(self.start as usize..self.end as usize)
    }
}

struct Row {
    id: EntryId,
    pairs: Range<u32>,
    branded: bool,
}

pub(super) struct Page {
    buffer: Bytes,
    rows: Vec<Row>,
    pairs: Vec<(Span, Span)>,
}

impl Page {
    #[inline]
    pub(super) fn id(&self, row: usize) -> EventId {
        EventId::new(self.rows[row].id, self.rows[row].branded)
    }

    #[inline]
    pub(super) fn is_branded(&self, row: usize) -> bool {
        self.rows[row].branded
    }

    #[inline]
    pub(super) fn pairs(&self, row: usize) -> impl DoubleEndedIterator<Item = (&[u8], Option<&[u8]>)> {
        let Range { start, end } = self.rows[row].pairs;
        let buffer = &*self.buffer;
        self.pairs[start as usize..end as usize]
            .iter()
            .map(move |(name, value)| (name.of(buffer).unwrap_or_default(), value.of(buffer)))
    }

    pub(super) fn memory(&self) -> usize {
        self.buffer.len() + size_of_val(&self.rows[..]) + size_of_val(&self.pairs[..])
    }

    pub(super) fn copy_row(&self, row: usize) -> Self {
        let size = self.pairs(row).map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len)).sum();
        let mut buffer = Vec::with_capacity(size);
        let pairs: Vec<_> = self
            .pairs(row)
            .map(|(name, value)| {
                (
                    Span::push(&mut buffer, name),
                    value.map_or(Span::LEFT_OUT, |value| Span::push(&mut buffer, value)),
                )
            })
            .collect();
        let rows = vec![Row { pairs: 0..pairs.len() as u32, ..self.rows[row] }];
        Self { buffer: buffer.into(), rows, pairs }
    }
}

/// Collects a page's entries; the buffer that their spans point into comes last.
#[derive(Default)]
pub(crate) struct PageBuilder {
    rows: Vec<Row>,
    pairs: Vec<(Span, Span)>,
}

impl PageBuilder {
    pub(crate) fn with_capacity(rows: usize, pairs: usize) -> Self {
        Self { rows: Vec::with_capacity(rows), pairs: Vec::with_capacity(pairs) }
    }

    pub(crate) fn pair(&mut self, name: Span, value: Span) {
        self.pairs.push((name, value));
    }

    /// Makes an entry of the pairs since the last one.
    pub(crate) fn entry(&mut self, id: EventId) {
        let start = self.rows.last().map_or(0, |row| row.pairs.end);
        let pairs = start..self.pairs.len() as u32;
        self.rows.push(Row { id: id.entry(), pairs, branded: id.branded().is_some() });
    }

    /// Like [`entry`](Self::entry), where only the first pair can tell whether it is branded.
    pub(crate) fn wire_entry(&mut self, id: EntryId, buffer: &[u8]) {
        let start = self.rows.last().map_or(0, |row| row.pairs.end as usize);
        let branded = self.pairs.get(start).is_some_and(|(name, value)| {
            name.of(buffer) == Some(b"id")
                && value
                    .of(buffer)
                    .and_then(BrandedId::from_bytes)
                    .is_some_and(|brand| brand.brand() == "EVT" && brand.snowflake().entry() == id)
        });
        self.entry(EventId::new(id, branded));
    }

    pub(crate) fn finish(self, buffer: Bytes) -> Result<Vec<Event>> {
        if u32::try_from(buffer.len()).is_err() {
            return Err(error!(Incompatible, "an entry of more than 4 GiB cannot be read"));
        }
        let page = Arc::new(Page { buffer, rows: self.rows, pairs: self.pairs });
        Ok((0..page.rows.len()).map(|row| Event { page: Arc::clone(&page), row }).collect())
    }
}
