//! A stream's events: a page of them, which may be part of a search, and one event by itself.

use std::time::Duration;

use echomq::{Condition, Event, EventId, Events, Gap, Stream, Window};
use futures::TryStreamExt;
use serde_json::json;

use super::error::{ApiError, ApiResult};
use super::groups::add_failure;
use super::params::Params;
use super::rows::{Page, event_row};
use super::state::Console;

/// The console shows what there is, and lists the gaps beside it.
pub(super) fn read_past_gaps(
    stream: &Stream,
    window: Window,
    key: Option<&str>,
    conditions: &[Condition],
) -> Events {
    let events = conditions.iter().cloned().fold(stream.read(window).allow_gaps(), Events::matching);
    match key {
        Some(key) => events.key(key),
        None => events,
    }
}

pub(super) async fn events(console: Console, params: Params) -> ApiResult {
    let _turn = console.turn_to_read().await;
    let stream = params.stream(&console.bus).await?;
    let mut page = Page::new(&params)?;
    let conditions = params.conditions(&stream).await?;
    // One more event than fits shows whether there is another page.
    let mut events = read_past_gaps(&stream, params.window()?, params.text("key")?, &conditions)
        .limit(page.limit as u64 + 1);
    if params.flag("reverse")? {
        events = events.reverse();
    }
    if let Some(ms) = params.optional("within_ms")? {
        events = events.time_limit(Duration::from_millis(ms));
    }
    page.fill(&mut events, |event| (event_row(&event), event.size())).await?;

    let next = match page.rows.last() {
        Some(last) if page.has_more => last["entry"].clone(),
        _ => json!(events.stopped_at()),
    };
    Ok(json!({"events": page.rows, "more": !next.is_null(), "next": next, "gaps": events.gaps()}))
}

/// An id that the log lacks is no error, since its neighbours and its dead letters still say something.
pub(super) async fn event(console: Console, params: Params) -> ApiResult {
    let _turn = console.turn_to_read().await;
    let stream = params.stream(&console.bus).await?;
    let id: EventId = params.required("id")?;

    let mut gaps = Vec::new();
    let mut event = first_of(stream.read(id..=id), &mut gaps).await?;
    let previous = first_of(stream.read(..id).reverse(), &mut gaps).await?;
    let next = first_of(stream.read(Window::ALL.after(id)), &mut gaps).await?;
    let mut failures = Vec::new();
    for group in stream.groups().await?.into_iter().filter(|group| group.dead > 0) {
        if let Some(letter) = stream.dead_letter(&group.name, id).await? {
            failures.push(add_failure(json!({"group": group.name}), &letter));
            // The letter keeps a copy of an event that retention has discarded.
            event = event.or((!letter.is_event_lost).then_some(letter.event));
        }
    }
    Ok(json!({
        "event": event.as_ref().map(event_row),
        "previous": previous.as_ref().map(Event::id),
        "next": next.as_ref().map(Event::id),
        "failures": failures,
        "gaps": gaps,
    }))
}

/// Adds the gaps that lie before that event to `gaps`, unless they are there already.
async fn first_of(events: Events, gaps: &mut Vec<Gap>) -> echomq::Result<Option<Event>> {
    let mut events = events.allow_gaps().limit(1);
    let first = events.try_next().await?;
    for gap in events.take_gaps() {
        if gaps.iter().all(|known| known.through != gap.through) {
            gaps.push(gap);
        }
    }
    Ok(first)
}

/// The page asks this, so that what is typed there means the same as on the command line.
pub(super) async fn point(_: Console, params: Params) -> ApiResult {
    let (entry, point) = match (params.point("at")?, params.last_point("as_of")?) {
        (Some(point), None) => (point.first(), point),
        (None, Some(point)) => (point.last(), point),
        _ => return Err(ApiError::invalid("give either at or as_of")),
    };
    Ok(json!({"entry": entry, "ms": entry.ms(), "is_id": point.first() == point.last()}))
}
