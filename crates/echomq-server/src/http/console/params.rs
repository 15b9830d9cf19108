//! A request's query parameters, and the warnings that they give rise to.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use echomq::internal::spelling::{self, SAMPLE_EVENTS};
use echomq::internal::time::{Locale, TimeError};
use echomq::{At, Bus, Condition, Stream, Window};
use futures::TryStreamExt;
use jiff::tz::TimeZone;

use super::error::{ApiError, ApiResult};

const UTC: Locale = Locale { zone: TimeZone::UTC, order: None };
const MAX_CONDITIONS: usize = 32;
const MAX_WARNINGS: usize = 50;

#[derive(Clone)]
pub(super) struct Params {
    pairs: Arc<[(String, String)]>,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl<State: Sync> FromRequestParts<State> for Params {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &State) -> ApiResult<Self> {
        let Query::<Vec<_>>(pairs) = Query::try_from_uri(&parts.uri).map_err(ApiError::invalid)?;
        Ok(Self { pairs: pairs.into(), warnings: Arc::default() })
    }
}

impl Params {
    /// An unknown parameter is no error, since programs that send one have always been answered.
    pub(super) fn warn_of_others_than(&self, known_names: &str) {
        let known = Vec::from_iter(known_names.split_whitespace());
        for (name, _) in self.pairs.iter().filter(|(name, _)| !known.contains(&name.as_str())) {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            self.warn(format!(
                "the parameter {name:?} is unknown, and was ignored; this route takes: {known}"
            ));
        }
    }

    pub(super) fn warn(&self, warning: String) {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if warnings.len() < MAX_WARNINGS {
            warnings.push(warning);
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn all(&self, name: &str) -> Vec<&str> {
        self.pairs.iter().filter(|(given, _)| given == name).map(|(_, value)| value.as_str()).collect()
    }

    pub(super) fn text(&self, name: &str) -> ApiResult<Option<&str>> {
        match self.all(name)[..] {
            [] => Ok(None),
            [value] => Ok(Some(value)),
            _ => Err(ApiError::invalid(format_args!("{name} is given more than once"))),
        }
    }

    pub(super) fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> ApiResult<Option<T>> {
        let parsed = self.text(name)?.map(str::parse).transpose();
        parsed.map_err(|cause| ApiError::invalid(format_args!("{name}: {cause}")))
    }

    pub(super) fn required<T: FromStr<Err: Display>>(&self, name: &str) -> ApiResult<T> {
        self.optional(name)?.ok_or_else(|| ApiError::invalid(format_args!("the parameter {name} is missing")))
    }

    pub(super) fn flag(&self, name: &str) -> ApiResult<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    /// Returns how many rows of a list are to be passed over.
    pub(super) fn offset(&self) -> ApiResult<usize> {
        Ok(self.optional("offset")?.unwrap_or(0))
    }

    pub(super) fn limit(&self, default: usize, most: usize) -> ApiResult<usize> {
        let limit = self.optional("limit")?.unwrap_or(default);
        if !(1..=most).contains(&limit) {
            return Err(ApiError::invalid(format_args!("limit must be from 1 to {most}")));
        }
        Ok(limit)
    }

    /// Reads an id or a time as the command line does. A bare date is the start of its day.
    pub(super) fn point(&self, name: &str) -> ApiResult<Option<At>> {
        self.text(name)?.map(|text| UTC.point(text).map_err(|error| bad_point(text, error))).transpose()
    }

    /// Like [`point`](Self::point), but a bare date is the end of its day.
    pub(super) fn last_point(&self, name: &str) -> ApiResult<Option<At>> {
        self.text(name)?.map(|text| UTC.as_of(text).map_err(|error| bad_point(text, error))).transpose()
    }

    /// Returns the window that `from` or `after` starts, and `to` ends.
    pub(super) fn window(&self) -> ApiResult<Window> {
        let mut window = Window::ALL;
        if let Some(from) = self.point("from")? {
            window = window.since(from);
        }
        if let Some(after) = self.point("after")? {
            window = window.after(after);
        }
        if let Some(to) = self.point("to")? {
            window = window.before(to);
        }
        Ok(window)
    }

    /// Returns the stream that `stream` names, which must exist.
    pub(super) async fn stream(&self, bus: &Bus) -> ApiResult<Stream> {
        let stream = bus.open(self.required("stream")?);
        if !stream.exists().await? {
            return Err(ApiError::not_found(format_args!("there is no stream {}", stream.name())));
        }
        Ok(stream)
    }

    /// Returns each `where`, with its name in the case that the stream's newest events have it in.
    pub(super) async fn conditions(&self, stream: &Stream) -> ApiResult<Vec<Condition>> {
        let given = self.all("where").into_iter().map(str::parse).collect::<Result<Vec<Condition>, _>>()?;
        if given.is_empty() {
            return Ok(given);
        }
        if given.len() > MAX_CONDITIONS {
            return Err(ApiError::invalid(format_args!(
                "a search takes at most {MAX_CONDITIONS} conditions"
            )));
        }
        let sample: Vec<_> =
            stream.read(..).reverse().allow_gaps().limit(SAMPLE_EVENTS).try_collect().await?;
        let mut conditions = Vec::new();
        for condition in given {
            let name = spelling::spelling_among(&sample, condition.name())?;
            if let Some(warning) = spelling::warning_if_absent(&sample, &name) {
                self.warn(warning);
            }
            conditions.push(condition.with_name(name));
        }
        Ok(conditions)
    }
}

/// The library's own advice for an ambiguous date is a flag, which cannot be given here.
fn bad_point(text: &str, error: echomq::Error) -> ApiError {
    match UTC.instant(text) {
        Err(TimeError::Order) => ApiError::invalid(format_args!(
            "{text:?} could be day-first or month-first; write it like 2026-03-01"
        )),
        _ => ApiError::invalid(error),
    }
}
