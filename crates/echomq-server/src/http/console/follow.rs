//! Follows a stream as server-sent events, from any point in its history.
//!
//! Each message that moves the client on has an id. A browser sends the last one back when it reconnects, and the
//! read resumes there, so the daemon keeps nothing for a client that has gone.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event as Message, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use echomq::{EntryId, EventId, Events, Window};
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::error::{ApiError, ApiResult};
use super::events::read_past_gaps;
use super::params::Params;
use super::rows::event_row;
use super::state::Console;

pub(crate) const PATH: &str = "/api/follow";

const RECONNECT_AFTER: Duration = Duration::from_secs(1);
/// A gap with no event after it is reported within this time.
const GAP_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const START_PREFIX: &str = "after:";

/// Where a client stands, which is what a message's id says.
#[derive(Clone, Copy)]
enum Place {
    /// It has had no event yet, and wants those after this point.
    Start(EntryId),
    /// It has had this event. If the log has since taken that back, the client is told.
    Event(EventId),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(after) => write!(f, "{START_PREFIX}{after}"),
            Self::Event(id) => write!(f, "{id}"),
        }
    }
}

impl FromStr for Place {
    type Err = echomq::Error;

    fn from_str(id: &str) -> echomq::Result<Self> {
        match id.strip_prefix(START_PREFIX) {
            Some(entry) => entry.parse().map(Self::Start),
            None => id.parse().map(Self::Event),
        }
    }
}

pub(super) async fn follow(
    State(console): State<Console>,
    headers: HeaderMap,
    params: Params,
) -> ApiResult<Response> {
    params.warn_of_others_than("stream from after key where access_token");
    let slot = Arc::clone(&console.followers).try_acquire_owned().map_err(|_| ApiError {
        status: StatusCode::TOO_MANY_REQUESTS,
        message: "too many clients are following; --http-max-followers raises the bound".to_owned(),
    })?;
    let messages = match open(&console, &headers, &params).await {
        Ok((place, events)) => {
            let ready = message("ready", &json!({"warnings": params.warnings()})).id(place.to_string());
            stream::iter([ready]).chain(Follower { events, _slot: slot }.into_messages()).left_stream()
        }
        // A browser gives up for good on any status but 200, and an outage is no reason for that.
        Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE => {
            stream::iter([failure(&error)]).right_stream()
        }
        Err(error) => return Err(error),
    };
    let messages = messages.take_until(console.stop.clone().cancelled_owned()).map(Ok::<_, Infallible>);
    // Without this header, nginx would hold messages back until its buffer is full.
    let unbuffered = [(header::HeaderName::from_static("x-accel-buffering"), "no")];
    Ok((unbuffered, Sse::new(messages).keep_alive(KeepAlive::default())).into_response())
}

async fn open(console: &Console, headers: &HeaderMap, params: &Params) -> ApiResult<(Place, Events)> {
    let (stream, place) = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        // After a wipe the stream may be absent for a while, and the client must outlast that.
        Some(id) => {
            let place = String::from_utf8_lossy(id.as_bytes()).parse();
            (
                console.bus.open(params.required("stream")?),
                place.map_err(|cause| ApiError::invalid(format_args!("Last-Event-ID: {cause}")))?,
            )
        }
        None => {
            let stream = params.stream(&console.bus).await?;
            let after = match (params.point("after")?, params.point("from")?) {
                (Some(_), Some(_)) => return Err(ApiError::invalid("give either from or after")),
                (Some(after), None) => Some(after.last()),
                (None, Some(from)) => from.first().predecessor(),
                (None, None) => stream.top().await?.map(EventId::entry),
            };
            (stream, Place::Start(after.unwrap_or(EntryId::MIN)))
        }
    };
    let (key, conditions) = (params.text("key")?, params.conditions(&stream).await?);
    if key.is_some() {
        // A stream with no key field must be refused with a status, or a browser would try for ever.
        read_past_gaps(&stream, Window::ALL.after(EntryId::MAX), key, &[]).next_batch().await?;
    }
    let read = |window| read_past_gaps(&stream, window, key, &conditions).follow();
    let events = match place {
        Place::Start(after) => read(Window::ALL.after(after)),
        Place::Event(last) => read(Window::ALL).resume_after(last),
    };
    Ok((place, events))
}

/// It reads only when the connection takes more, so a slow client holds no more than a page or two.
struct Follower {
    events: Events,
    _slot: OwnedSemaphorePermit,
}

impl Follower {
    fn into_messages(self) -> impl Stream<Item = Message> {
        let batches = stream::unfold(Some(self), async |follower| {
            let mut follower = follower?;
            let waited = tokio::time::timeout(GAP_CHECK_INTERVAL, follower.events.next_batch()).await;
            // A gap comes before the events that follow it.
            let mut notices =
                Vec::from_iter(follower.events.take_gaps().iter().map(|gap| message("gap", &json!(gap))));
            let (batch, goes_on) = match waited {
                Ok(Ok(Some(batch))) => (batch, true),
                Ok(Ok(None)) => (Vec::new(), false),
                Ok(Err(error)) => {
                    notices.push(failure(&error.into()));
                    (Vec::new(), false)
                }
                Err(_nothing_yet) => (Vec::new(), true),
            };
            let events = batch.into_iter().map(|event| {
                Message::default().id(event.id().to_string()).data(event_row(&event).to_string())
            });
            Some((stream::iter(notices.into_iter().chain(events)), goes_on.then_some(follower)))
        });
        batches.flatten()
    }
}

fn message(kind: &str, data: &Value) -> Message {
    Message::default().event(kind).retry(RECONNECT_AFTER).data(data.to_string())
}

/// It is not called `error`, since a browser has an event of that name for a lost connection.
fn failure(error: &ApiError) -> Message {
    message("failure", &json!({"error": error.message, "status": error.status.as_u16()}))
}
