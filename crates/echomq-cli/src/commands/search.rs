//! The flag `--where`, which `emq read`, `emq table` and `emq fold` share.

use std::collections::BTreeSet;

use echomq::{Condition, Event, Stream};
use futures::TryStreamExt;

use crate::failure::Result;
use crate::field;
use crate::output::notice;

/// Names are checked against this many of the newest events. Reading them all would cost more than the search does.
const SAMPLE_EVENTS: u64 = 100;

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
            let name = spelling_in(&sample, condition.name())?;
            conditions.push(condition.clone().with_name(name));
        }
        Ok(conditions)
    }
}

pub async fn newest_events(stream: &Stream) -> Result<Vec<Event>> {
    Ok(stream.read(..).reverse().allow_gaps().limit(SAMPLE_EVENTS).try_collect().await?)
}

/// A name that none of the events has is kept, since older ones may have it.
fn spelling_in(sample: &[Event], name: &str) -> Result<String> {
    if !sample.iter().any(|event| field::is_in(event, name)) {
        for event in sample {
            if let Some(spelling) = field::spelling_in(event, name)? {
                return Ok(spelling);
            }
        }
        warn_if_absent(sample, name);
    }
    Ok(name.to_owned())
}

pub fn warn_if_absent(sample: &[Event], name: &str) {
    if sample.is_empty() || sample.iter().any(|event| field::is_in(event, name)) {
        return;
    }
    let fields = sample.iter().flat_map(Event::fields);
    let names: BTreeSet<_> = fields.map(|field| String::from_utf8_lossy(field.name())).collect();
    let names = Vec::from_iter(names).join(", ");
    let advice = match name {
        "_time" => "; --from, --to and --as-of choose events by their own time",
        _ if name.contains(['.', '[']) => {
            "; a path is written like user.country or items.0.sku, with its members in their own case"
        }
        _ => "",
    };
    notice(format_args!(
        "none of the newest {} events has {name:?}; their fields are: {names:.500}{advice}",
        sample.len()
    ));
}
