//! A stream's events: a page of them, their counts over time, a table made of them, and dead letters.
//!
//! Every answer is bounded in rows and in bytes. Those that give events say which gaps they passed.

use axum::Json;
use axum::extract::State;
use echomq::{At, Bus, EntryId, Event, Events, Rows, Stream, Window};
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Answer, Named, Params, Problem};
use crate::output::json::text;
use crate::time::Locale;

const MAX_ROWS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;
const MAX_BUCKETS: u64 = 240;
/// A table is held whole while it is made.
const MAX_TABLE_KEYS: usize = 100_000;
const MAX_TABLE_BYTES: usize = 64 << 20;
const UTC: Locale = Locale { zone: TimeZone::UTC, order: None };

/// The rows of one answer.
struct Page {
    rows: Vec<Value>,
    limit: usize,
    bytes: usize,
    more: bool,
}

impl Page {
    fn new(limit: Option<usize>) -> Result<Self, Problem> {
        match limit.unwrap_or(50) {
            limit @ 1..=MAX_ROWS => Ok(Self { rows: Vec::new(), limit, bytes: 0, more: false }),
            _ => Err(Problem::invalid(format_args!("limit must be from 1 to {MAX_ROWS}"))),
        }
    }

    /// Gives the event's row, unless the page was full.
    fn add(&mut self, event: &Event) -> Option<&mut Value> {
        self.more = self.rows.len() == self.limit || self.bytes >= MAX_BYTES;
        if self.more {
            return None;
        }
        self.bytes += event.size();
        // Values go as text, since a browser would round a long number.
        let fields: Vec<_> = event.fields().map(|field| [text(field.name()), text(field.value())]).collect();
        let id = event.id();
        self.rows.push(json!({"id": id, "entry": id.entry(), "ms": id.entry().ms(), "fields": fields}));
        self.rows.last_mut()
    }
}

fn point(text: &Option<String>) -> Result<Option<At>, Problem> {
    text.as_ref().map(|text| UTC.point(text).map_err(Problem::invalid)).transpose()
}

fn read(stream: &Stream, window: Window, key: &Option<String>) -> Events {
    key.iter().fold(stream.read(window).allow_gaps(), Events::key)
}

#[derive(Deserialize)]
pub struct EventsParams {
    from: Option<String>,
    after: Option<String>,
    to: Option<String>,
    key: Option<String>,
    #[serde(default)]
    reverse: bool,
    limit: Option<usize>,
}

pub async fn events(Named(stream): Named, Params(params): Params<EventsParams>) -> Answer {
    let window = point(&params.from)?.into_iter().fold(Window::ALL, Window::since);
    let window = point(&params.after)?.into_iter().fold(window, Window::after);
    let window = point(&params.to)?.into_iter().fold(window, Window::before);
    let mut page = Page::new(params.limit)?;
    let events = read(&stream, window, &params.key).limit(page.limit as u64 + 1);
    let mut events = if params.reverse { events.reverse() } else { events };
    while let Some(event) = events.try_next().await?
        && page.add(&event).is_some()
    {}
    Ok(Json(json!({"events": page.rows, "more": page.more, "gaps": events.gaps()})))
}

#[derive(Deserialize)]
pub struct HistogramParams {
    from_ms: u64,
    to_ms: u64,
    buckets: Option<u64>,
    key: Option<String>,
}

pub async fn histogram(
    State(bus): State<Bus>,
    Named(stream): Named,
    Params(HistogramParams { from_ms, to_ms, buckets, key }): Params<HistogramParams>,
) -> Answer {
    let buckets = buckets.unwrap_or(60);
    if from_ms >= to_ms || !(1..=MAX_BUCKETS).contains(&buckets) {
        return Err(Problem::invalid(format_args!(
            "from_ms must be below to_ms, and buckets from 1 to {MAX_BUCKETS}"
        )));
    }
    let width = (to_ms - from_ms).div_ceil(buckets);
    let oldest_live = bus.connector().xrange(stream.name().key(), EntryId::MIN..=EntryId::MAX, 1).await?;
    let edge = oldest_live.first().map_or(EntryId::MAX, |event| event.id().entry());
    let window = Window::from(EntryId::new(from_ms, 0)..EntryId::new(to_ms, 0));
    let mut counts = vec![[0u64; 2]; (to_ms - from_ms).div_ceil(width) as usize];

    // The archive counts a bucket from its index. What has no such index is read once for all buckets.
    if key.is_none() {
        for (start, [archived, _]) in (from_ms..to_ms).step_by(width as usize).zip(&mut counts) {
            let (start, end) =
                (EntryId::new(start, 0), EntryId::new(start.saturating_add(width), 0).min(edge));
            if start < end {
                *archived = read(&stream, window.since(start).before(end), &None).total().await?;
            }
        }
    }
    let rest = if key.is_none() { window.since(edge) } else { window };
    let mut events = read(&stream, rest, &key).needing([""; 0]);
    while let Some(batch) = events.next_batch().await? {
        for id in batch.iter().map(|event| event.id().entry()) {
            counts[((id.ms() - from_ms) / width) as usize][usize::from(id >= edge)] += 1;
        }
    }
    let buckets =
        Value::from_iter(counts.iter().map(|[archived, live]| json!({"archived": archived, "live": live})));
    Ok(Json(json!({"from_ms": from_ms, "to_ms": to_ms, "width_ms": width, "buckets": buckets})))
}

#[derive(Deserialize)]
pub struct TableParams {
    by: String,
    as_of: Option<String>,
    key: Option<String>,
    limit: Option<usize>,
}

pub async fn table(Named(stream): Named, Params(params): Params<TableParams>) -> Answer {
    let as_of = params.as_of.map(|text| UTC.as_of(&text).map_err(Problem::invalid)).transpose()?;
    let window = as_of.into_iter().fold(Window::ALL.after(EntryId::MIN), Window::through);
    let (mut page, mut rows, mut bytes) = (Page::new(params.limit)?, Rows::new(&params.by), 0);
    // Newest first, each row is written once, so its size is counted once.
    let mut events = read(&stream, window, &params.key).reverse();
    while let Some(batch) = events.next_batch().await? {
        bytes += batch.iter().filter(|event| rows.apply(event)).map(Event::size).sum::<usize>();
        if rows.len() > MAX_TABLE_KEYS || bytes > MAX_TABLE_BYTES {
            return Err(Problem::invalid(format_args!(
                "the table by {:?} has over {MAX_TABLE_KEYS} keys or {} MiB; `emq table` has no such limit",
                params.by,
                MAX_TABLE_BYTES >> 20
            )));
        }
    }
    let more = rows.iter().any(|(_, event)| page.add(event).is_none());
    Ok(Json(json!({"events": page.rows, "more": more, "keys": rows.len(), "gaps": events.gaps()})))
}

#[derive(Deserialize)]
pub struct DeadParams {
    group: String,
    limit: Option<usize>,
}

pub async fn dead(Named(stream): Named, Params(params): Params<DeadParams>) -> Answer {
    let (mut page, mut letters) = (Page::new(params.limit)?, stream.dead_letters(&params.group));
    while let Some(letter) = letters.try_next().await?
        && let Some(row) = page.add(&letter.event)
    {
        (row["attempts"], row["error"]) = (letter.attempts.into(), letter.error.into());
    }
    Ok(Json(json!({"events": page.rows, "more": page.more})))
}
