//! Lists a group's dead letters, with their events.

use std::sync::Arc;

use futures::{TryStreamExt, stream};

use super::event_copy;
use super::scripts::GroupScripts;
use crate::log::read_by_ids;
use crate::model::error::Result;
use crate::model::event::Event;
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

pub(crate) fn dead_letters(storage: &Arc<StreamStorage>, group: &str) -> Items<DeadLetter> {
    let scripts = GroupScripts::for_operator(&storage.live, group);
    let pages = stream::once(async move {
        let scripts = scripts?;
        scripts.require_group().await?;
        Result::<_>::Ok(scripts.live.dead_letter_pages(scripts.group.as_bytes()))
    });
    let storage = Arc::clone(storage);
    let stored =
        pages.try_flatten().map_ok(|page| stream::iter(page.into_iter().map(Result::<_>::Ok))).try_flatten();
    let letters = stored
        .try_chunks(EVENTS_READ_AT_ONCE)
        .map_err(|stream::TryChunksError(_, error)| error)
        .and_then(move |stored| with_events(Arc::clone(&storage), stored));
    Items::new(letters.map_ok(|letters| stream::iter(letters.into_iter().map(Ok))).try_flatten())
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
