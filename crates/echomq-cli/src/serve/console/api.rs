//! The API's routes, and what they share: parameters, errors and a bound on the work under way.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use echomq::{Bus, Error, ErrorKind, Stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{history, summary};

/// Reads of history share the process with the archiver, so only a few run at once.
const READS_AT_ONCE: usize = 4;

pub type Answer = Result<Json<Value>, Problem>;

pub fn router(bus: Bus) -> Router {
    Router::new()
        .route("/api/events", get(history::events))
        .route("/api/histogram", get(history::histogram))
        .route("/api/table", get(history::table))
        .route("/api/dead", get(history::dead))
        .route_layer(from_fn_with_state(Arc::new(Semaphore::new(READS_AT_ONCE)), in_turn))
        .route("/api/overview", get(summary::overview))
        .route("/api/stream", get(summary::stream))
        .with_state(bus)
}

async fn in_turn(State(turns): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let _turn = turns.acquire().await;
    next.run(request).await
}

pub struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn invalid(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::HistoryMissing => StatusCode::GONE,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

/// Query parameters, refused in JSON like any other problem.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Bus> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Bus) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(Problem::invalid)
    }
}

/// The stream that the `stream` parameter names, which must exist.
pub struct Named(pub Stream);

impl FromRequestParts<Bus> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, bus: &Bus) -> Result<Self, Problem> {
        #[derive(serde::Deserialize)]
        struct Name {
            stream: String,
        }
        let Params(Name { stream: name }) = Params::from_request_parts(parts, bus).await?;
        let stream = bus.open(name.parse()?);
        if !stream.exists().await? {
            return Err(Problem(StatusCode::NOT_FOUND, format!("there is no stream {name}")));
        }
        Ok(Self(stream))
    }
}
