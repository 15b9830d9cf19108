//! The flag `--where`, which `emq read`, `emq table` and `emq fold` share.

use echomq::internal::spelling::{self, SAMPLE_EVENTS};
use echomq::{Condition, Event, Stream};
use futures::TryStreamExt;

use crate::failure::Result;
use crate::field;
use crate::output::notice;

#[derive(clap::Args)]
pub struct Search {
    /// Only the events for which this holds: NAME=VALUE, or != < <= > >=; a.b reaches into JSON
    #[arg(long = "where", value_name = "COND")]
    conditions: Vec<Condition>,
}

impl Search {
    /// Returns the conditions, with each name in the case that the stream's newest events have it in.
    pub async fn conditions_for(&self, stream: &Stream) -> Result<Vec<Condition>> {
        if self.conditions.is_empty() {
            return Ok(Vec::new());
        }
        let sample = newest_events(stream).await?;
        let mut conditions = Vec::new();
        for condition in &self.conditions {
            let name = spelling::spelling_among(&sample, condition.name())?;
            warn_if_absent(&sample, &name);
            conditions.push(condition.clone().with_name(name));
        }
        Ok(conditions)
    }
}

pub async fn newest_events(stream: &Stream) -> Result<Vec<Event>> {
    Ok(stream.read(..).reverse().allow_gaps().limit(SAMPLE_EVENTS).try_collect().await?)
}

pub fn warn_if_absent(sample: &[Event], name: &str) {
    if let Some(warning) = spelling::warning_if_absent(sample, name) {
        let advice =
            if name == "_time" { "; --from, --to and --as-of choose events by their own time" } else { "" };
        notice(warning + advice);
    }
}

/// With such a key field, every read by key is empty.
pub fn warn_if_key_field_is_absent(sample: &[Event], key_field: &str) {
    if !sample.is_empty() && sample.iter().all(|event| event.get(key_field).is_none()) {
        notice(spelling::describe_absence(sample, key_field) + field::FLATTEN_ADVICE);
    }
}
