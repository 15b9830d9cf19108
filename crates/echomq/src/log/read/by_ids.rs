//! Reads events by their ids, from whichever tier has them.

use std::sync::Arc;

use super::query::Query;
use super::start::start_read;
use super::task::ReadStep;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{EntryId, Window};
use crate::storage::sync::StreamStorage;

/// Reads those of these events that the log has. The ids must be in order.
/// Gaps are passed over, since the caller can tell exactly which events were not found.
pub(crate) async fn read_by_ids(storage: &Arc<StreamStorage>, ids: Vec<EntryId>) -> Result<Vec<Event>> {
    let (Some(first), Some(&last)) = (ids.first(), ids.last()) else {
        return Ok(Vec::new());
    };
    let window = Window::between(first.before(), last);
    // The limit marks this as a short read, for which the archive keeps the row groups that it decodes.
    let limit = Some(ids.len() as u64);
    let mut read = start_read(storage, Query { limit, ids: Some(ids.into()), ..Query::of(window) });
    let mut found = Vec::new();
    while let Some(step) = read.next().await? {
        if let ReadStep::Events(events) = step {
            found.extend(events);
        }
    }
    Ok(found)
}
