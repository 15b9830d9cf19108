//! The latest event for each value of a field, as of an instant.

use echomq::internal::spelling::{list_names, spelling_in};
use echomq::{EntryId, Events, Gap, Rows, Window};
use futures::stream;
use serde_json::json;

use super::error::{ApiError, ApiResult};
use super::events::read_past_gaps;
use super::params::Params;
use super::rows::{Page, event_row};
use super::state::Console;

/// A table is held whole while it is made.
const MAX_KEYS: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;

pub(super) async fn table(console: Console, params: Params) -> ApiResult {
    let _turn = console.turn_to_read().await;
    let stream = params.stream(&console.bus).await?;
    let mut by: String = params.required("by")?;
    let (mut page, offset) = (Page::new(&params)?, params.offset()?);
    // The window has a start, so that history which has expired is listed as a gap.
    let mut window = Window::ALL.after(EntryId::MIN);
    if let Some(as_of) = params.last_point("as_of")? {
        window = window.through(as_of);
    }
    let (key, conditions) = (params.text("key")?, params.conditions(&stream).await?);
    let events = || read_past_gaps(&stream, window, key, &conditions);

    let (mut rows, mut gaps) = replay(events(), &by).await?;
    // The exact name is tried first, since a stream may have both `amount` and `Amount`.
    if rows.is_empty()
        && let Some(spelling) = other_spelling(events(), &by, &params).await?
    {
        by = spelling;
        (rows, gaps) = replay(events(), &by).await?;
    }
    let wanted: Vec<_> =
        rows.iter().skip(offset).take(page.limit + 1).map(|(_, event)| Ok(event.clone())).collect();
    page.fill(stream::iter(wanted), |event| (event_row(&event), event.size())).await?;
    Ok(json!({"events": page.rows, "more": page.has_more, "keys": rows.len(), "by": by, "gaps": gaps}))
}

async fn replay(events: Events, by: &str) -> ApiResult<(Rows, Vec<Gap>)> {
    let mut rows = Rows::new(by);
    let mut bytes = 0;
    // Newest first, each row is written once, so its size is counted once.
    let mut events = events.reverse();
    while let Some(batch) = events.next_batch().await? {
        for event in &batch {
            if rows.apply(event) {
                bytes += event.size();
            }
        }
        if rows.len() > MAX_KEYS || bytes > MAX_BYTES {
            return Err(ApiError::invalid(format_args!(
                "the table by {by:?} has over {MAX_KEYS} keys or {} MiB; `emq table` has no such limit",
                MAX_BYTES >> 20
            )));
        }
    }
    Ok((rows, events.gaps().to_vec()))
}

/// Returns the name as the first event that has it spells it. If none has, that gives a warning.
async fn other_spelling(mut events: Events, name: &str, params: &Params) -> ApiResult<Option<String>> {
    let mut names_in_first_event = None;
    while let Some(batch) = events.next_batch().await? {
        for event in &batch {
            names_in_first_event.get_or_insert_with(|| list_names(event.fields()));
            if let Some(spelling) = spelling_in(event, name)? {
                return Ok(Some(spelling));
            }
        }
    }
    if let Some(names) = names_in_first_event {
        params.warn(format!("no event has a field {name:?}; the first one has: {names:.500}"));
    }
    Ok(None)
}
