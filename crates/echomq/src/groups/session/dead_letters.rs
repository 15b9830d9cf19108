//! Lists a group's dead letters, with their events.

use std::sync::Arc;

use futures::{Stream, TryStreamExt, future, stream};

use super::event_copy;
use super::scripts::GroupScripts;
use crate::log::read_by_ids;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::EntryId;
use crate::model::items::Items;
use crate::storage::live::StoredDeadLetter;
use crate::storage::sync::StreamStorage;

/// The events of this many letters are read from the log together, and so are held in memory together.
const EVENTS_READ_AT_ONCE: usize = 16;

/// An event that a group gave up on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The event.
    pub event: Event,
    /// How many attempts were made.
    pub attempts: u32,
    /// Why the last one failed.
    pub error: String,
    /// Whether the letter held only an id, and the log has since lost that event. The event then has no fields.
    pub is_event_lost: bool,
}

/// The events of the letters that are skipped are not read.
pub(crate) fn dead_letters(storage: &Arc<StreamStorage>, group: &str, skip: u64) -> Items<DeadLetter> {
    let mut seen = 0;
    let stored = stored_letters(storage, group).try_filter(move |_| {
        seen += 1;
        future::ready(seen > skip)
    });
    let storage = Arc::clone(storage);
    let letters = stored
        .try_chunks(EVENTS_READ_AT_ONCE)
        .map_err(|stream::TryChunksError(_, error)| error)
        .and_then(move |stored| with_events(Arc::clone(&storage), stored));
    Items::new(letters.map_ok(|letters| stream::iter(letters.into_iter().map(Ok))).try_flatten())
}

/// If the group has given up on the event more than once, as after a seek, this is the latest letter.
pub(crate) async fn dead_letter(
    storage: &Arc<StreamStorage>,
    group: &str,
    id: EntryId,
) -> Result<Option<DeadLetter>> {
    let keep_latest =
        |found, letter: StoredDeadLetter| future::ok(if letter.id == id { Some(letter) } else { found });
    let latest = stored_letters(storage, group).try_fold(None, keep_latest).await?;
    Ok(with_events(Arc::clone(storage), Vec::from_iter(latest)).await?.pop())
}

fn stored_letters(
    storage: &StreamStorage,
    group: &str,
) -> impl Stream<Item = Result<StoredDeadLetter>> + Send + use<> {
    let scripts = GroupScripts::for_operator(&storage.live, group);
    let pages = stream::once(async move {
        let scripts = scripts?;
        scripts.require_group().await?;
        Result::<_>::Ok(scripts.live.dead_letter_pages(scripts.group.as_bytes()))
    });
    pages.try_flatten().map_ok(|page| stream::iter(page.into_iter().map(Ok))).try_flatten()
}

async fn with_events(storage: Arc<StreamStorage>, stored: Vec<StoredDeadLetter>) -> Result<Vec<DeadLetter>> {
    let without_copy = stored.iter().filter(|letter| letter.event_copy.is_none());
    let mut ids: Vec<_> = without_copy.map(|letter| letter.id).collect();
    ids.sort_unstable();
    ids.dedup();
    let from_log = read_by_ids(&storage, ids).await?;

    let mut letters = Vec::new();
    for StoredDeadLetter { id, attempts, error, event_copy, .. } in stored {
        let event = match event_copy {
            Some(copy) => Some(event_copy::decode(copy)?),
            None => from_log.iter().find(|event| event.entry() == id).cloned(),
        };
        let is_event_lost = event.is_none();
        let event = event.map_or_else(|| event_copy::without_fields(id), Ok)?;
        letters.push(DeadLetter { event, attempts, error, is_event_lost });
    }
    Ok(letters)
}
