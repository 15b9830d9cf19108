//! What `emq table` and `emq fold` share: the flags that choose a part of a log, and the read of that part.

use echomq::{At, Condition, EntryId, Events, Stream, StreamName, Window};

use super::search::Search;
use crate::context::Context;
use crate::failure::Result;

#[derive(clap::Args)]
pub struct ReplayOptions {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The state as of this id or time, inclusive; a bare date is the end of that day
    #[arg(long, value_name = "AT")]
    as_of: Option<String>,
    #[command(flatten)]
    search: Search,
    /// Go on where history is missing
    #[arg(long)]
    allow_gaps: bool,
}

impl ReplayOptions {
    pub async fn open(&self, context: &Context) -> Result<Replay> {
        let as_of = match &self.as_of {
            Some(text) => context.locale().as_of(text)?,
            None => EntryId::MAX.into(),
        };
        let stream = context.existing_stream(&self.stream).await?;
        let conditions = self.search.conditions_for(&stream).await?;
        Ok(Replay { stream, as_of, conditions, allow_gaps: self.allow_gaps })
    }
}

/// A log from its beginning through `as_of`.
pub struct Replay {
    pub stream: Stream,
    pub as_of: At,
    pub conditions: Vec<Condition>,
    pub allow_gaps: bool,
}

impl Replay {
    pub fn matching_events(&self) -> Events {
        self.conditions.iter().cloned().fold(self.events(), Events::matching)
    }

    pub fn events(&self) -> Events {
        // A window with no start would pass over expired history, and give a state from only part of the log.
        // With a start, that is an error.
        let window = Window::ALL.after(EntryId::MIN).through(self.as_of);
        let events = self.stream.read(window);
        if self.allow_gaps { events.allow_gaps() } else { events }
    }
}
