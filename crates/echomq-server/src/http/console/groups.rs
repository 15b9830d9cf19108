//! A group's members, its pending events and its dead letters, a page at a time.

use echomq::DeadLetter;
use futures::{TryStreamExt, future, stream};
use serde_json::{Value, json};

use super::error::ApiResult;
use super::params::Params;
use super::rows::{Page, event_row};
use super::state::Console;

pub(super) async fn members(console: Console, params: Params) -> ApiResult {
    let stream = params.stream(&console.bus).await?;
    let mut page = Page::new(&params)?;
    let members = stream.members(&params.required::<String>("group")?).await?;
    let wanted = stream::iter(members.into_iter().skip(params.offset()?).map(Ok));
    page.fill(wanted, |member| {
        let row = json!({"name": member.name, "pending": member.pending, "idle_ms": member.idle.as_millis()});
        (row, member.name.len())
    })
    .await?;
    Ok(json!({"members": page.rows, "more": page.has_more}))
}

pub(super) async fn pending(console: Console, params: Params) -> ApiResult {
    let _turn = console.turn_to_read().await;
    let stream = params.stream(&console.bus).await?;
    let (mut page, offset) = (Page::new(&params)?, params.offset()?);
    // `skip` would pass over an error too.
    let mut seen = 0;
    let wanted = stream.pending(&params.required::<String>("group")?).try_filter(move |_| {
        seen += 1;
        future::ready(seen > offset)
    });
    page.fill(wanted, |pending| {
        let row = json!({
            "id": pending.id,
            "ms": pending.id.entry().ms(),
            "member": pending.member,
            "waits_for_key": pending.is_waiting_for_key,
            "idle_ms": pending.idle.map(|idle| idle.as_millis()),
            "attempts": pending.attempts,
            "error": pending.error,
        });
        (row, pending.error.map_or(0, |error| error.len()))
    })
    .await?;
    Ok(json!({"events": page.rows, "more": page.has_more}))
}

pub(super) async fn dead_letters(console: Console, params: Params) -> ApiResult {
    let _turn = console.turn_to_read().await;
    let stream = params.stream(&console.bus).await?;
    let mut page = Page::new(&params)?;
    let letters = stream.dead_letters_from(&params.required::<String>("group")?, params.offset()? as u64);
    page.fill(letters, |letter| {
        (add_failure(event_row(&letter.event), &letter), letter.event.size() + letter.error.len())
    })
    .await?;
    Ok(json!({"events": page.rows, "more": page.has_more}))
}

pub(super) fn add_failure(mut row: Value, letter: &DeadLetter) -> Value {
    row["attempts"] = letter.attempts.into();
    row["error"] = letter.error.as_str().into();
    row["event_lost"] = letter.is_event_lost.into();
    row
}
