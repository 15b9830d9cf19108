//! `emq table`.

use std::collections::BTreeMap;

use echomq::{EntryId, Event, StreamName, Window};

use crate::context::Context;
use crate::failure::Result;
use crate::field::Wanted;
use crate::output::{Style, notice, progress};

/// Print the latest event for each key, sorted by key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq table shop/orders --by order --as-of 2026-03-01")]
pub struct Table {
    /// The field that holds the key
    #[arg(long, value_name = "FIELD")]
    by: String,
    #[command(flatten)]
    history: History,
    #[command(flatten)]
    style: Style,
}

/// The part of a log that a state is made from.
#[derive(clap::Args)]
pub struct History {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The state as of this id or time, inclusive; a bare date is the end of that day
    #[arg(long, value_name = "AT")]
    as_of: Option<String>,
    /// Go on where history is missing
    #[arg(long)]
    allow_gaps: bool,
}

impl History {
    pub async fn replay(&self, context: &Context, mut apply: impl FnMut(&Event) -> Result) -> Result {
        // With a start, history that has expired is an error rather than a state made from part of the log.
        let mut window = Window::ALL.after(EntryId::MIN);
        if let Some(text) = &self.as_of {
            window = window.through(context.locale().as_of(text)?);
        }
        let mut events = context.existing(&self.stream).await?.read(window);
        if self.allow_gaps {
            events = events.allow_gaps();
        }
        let _spinner = progress::spinner("replaying");
        while let Some(batch) = events.next_batch().await? {
            batch.iter().try_for_each(&mut apply)?;
        }
        events.gaps().iter().for_each(notice);
        Ok(())
    }
}

impl Table {
    pub async fn run(self, context: &Context) -> Result {
        let (mut by, mut latest) = (Wanted::new(self.by), BTreeMap::new());
        let keep = |event: &Event| {
            if let Some(key) = by.value_in(event)? {
                latest.insert(key.value().to_vec(), event.detached());
            }
            Ok(())
        };
        self.history.replay(context, keep).await?;
        by.check_seen()?;
        let mut printer = context.printer(self.style);
        latest.values().try_for_each(|event| printer.event(event))?;
        printer.finish()
    }
}
