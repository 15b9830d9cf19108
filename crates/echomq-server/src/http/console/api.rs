//! The API's routes and their parameters, which docs/http-api.md describes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use serde_json::json;

use super::error::{ApiError, ApiResult};
use super::params::Params;
use super::state::Console;
use super::{events, follow, groups, histogram, queues, streams, summary, table};

pub(crate) fn routes(console: Console) -> Router {
    Router::new()
        .route("/api/overview", json_route("pattern after limit", summary::overview))
        .route("/api/streams", json_route("pattern attention sort descending offset limit", streams::list))
        .route("/api/doctor", json_route("", streams::doctor))
        .route("/api/stream", json_route("stream", summary::stream))
        .route(
            "/api/events",
            json_route("stream from after to key where reverse limit within_ms", events::events),
        )
        .route("/api/event", json_route("stream id", events::event))
        .route("/api/point", json_route("at as_of", events::point))
        .route("/api/histogram", json_route("stream from_ms to_ms buckets key", histogram::histogram))
        .route("/api/table", json_route("stream by as_of key where offset limit", table::table))
        .route("/api/members", json_route("stream group offset limit", groups::members))
        .route("/api/pending", json_route("stream group offset limit", groups::pending))
        .route("/api/dead", json_route("stream group offset limit", groups::dead_letters))
        .route("/api/queues", json_route("", queues::list))
        .route("/api/jobs", json_route("queue state offset limit", queues::jobs))
        .route(follow::PATH, get(follow::follow))
        .route("/api/{*unknown}", get(async || ApiError::not_found("there is no such route")))
        .with_state(console)
}

/// Makes a route that takes these parameters, and adds any warnings to its answer or its error.
fn json_route<Answer>(
    parameters: &'static str,
    handler: impl Fn(Console, Params) -> Answer + Copy + Send + Sync + 'static,
) -> MethodRouter<Console>
where
    Answer: Future<Output = ApiResult> + Send + 'static,
{
    get(move |State(console): State<Console>, params: Params| async move {
        params.warn_of_others_than(parameters);
        let (status, mut body) = match handler(console, params.clone()).await {
            Ok(answer) => (StatusCode::OK, answer),
            Err(error) => (error.status, json!({"error": error.message})),
        };
        let warnings = params.warnings();
        if !warnings.is_empty() {
            body["warnings"] = warnings.into();
        }
        (status, Json(body))
    })
}
