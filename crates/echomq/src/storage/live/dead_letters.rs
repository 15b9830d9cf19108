//! Reads a group's dead letters as the server holds them. `groups/lua/settle.lua` writes them.

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};

use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::EntryId;
use crate::valkey::Value;

/// The stored names of the two streams that hold a group's dead letters, with the older letters first.
///
/// Every letter in the first has a copy of its event, which the first release requires. One in the second
/// has a copy only if the archive will not have the event.
pub(crate) const DEAD_LETTER_KEYS: [&str; 2] = ["dead", "later:dead"];

/// Letters that hold whole events may be large, so pages are small until the letters prove to be small too.
const SMALL_PAGE: usize = 16;
const LARGE_PAGE: usize = 256;

pub(crate) struct StoredDeadLetter {
    /// Its own id in the stream of dead letters.
    pub(super) letter_id: EntryId,
    pub(crate) id: EntryId,
    pub(crate) attempts: u32,
    pub(crate) error: String,
    pub(crate) event_copy: Option<Bytes>,
}

impl StoredDeadLetter {
    fn parse(entry: &Event) -> Result<Self> {
        let field = |name| Bytes::copy_from_slice(entry.get(name).unwrap_or_default());
        Ok(Self {
            letter_id: entry.entry(),
            id: Value::Bytes(field("entry")).entry_id()?,
            attempts: Value::Bytes(field("attempts")).count()?.try_into().unwrap_or(u32::MAX),
            error: Value::Bytes(field("error")).text()?,
            event_copy: Some(field("event")).filter(|copy| !copy.is_empty()),
        })
    }
}

impl LiveStream {
    /// Reads a group's dead letters in pages, in the order in which it gave up on them.
    pub(crate) fn dead_letter_pages(
        &self,
        group: &[u8],
    ) -> impl Stream<Item = Result<Vec<StoredDeadLetter>>> + Send + use<> {
        let pages_by_key =
            DEAD_LETTER_KEYS.map(|name| Ok(pages_of(self.clone(), self.keys.group_key(group, name))));
        let pages_by_key: [Result<_>; 2] = pages_by_key;
        stream::iter(pages_by_key).try_flatten()
    }
}

pub(super) fn pages_of(
    live: LiveStream,
    key: String,
) -> impl Stream<Item = Result<Vec<StoredDeadLetter>>> + Send {
    stream::try_unfold(Some((EntryId::MIN, SMALL_PAGE)), move |next_page| {
        let (live, key) = (live.clone(), key.clone());
        async move {
            let Some((start, size)) = next_page else {
                return Ok(None);
            };
            let entries = live.connector.xrange(key, start..=EntryId::MAX, size).await?;
            let letters = entries.iter().map(StoredDeadLetter::parse).collect::<Result<Vec<_>>>()?;

            let has_copies = letters.iter().any(|letter| letter.event_copy.is_some());
            let next_size = if has_copies { SMALL_PAGE } else { LARGE_PAGE };
            let next_start = entries.get(size - 1).and_then(|last| last.entry().successor());
            Ok(Some((letters, next_start.map(|start| (start, next_size)))))
        }
    })
}
