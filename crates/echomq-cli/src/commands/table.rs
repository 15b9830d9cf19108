//! `emq table`: prints the latest event for each key.

use super::replay::{Replay, ReplayOptions};
use crate::context::Context;
use crate::failure::Result;
use crate::field::{self, FieldName};
use crate::output::{Style, notice, progress};

/// Print the latest event for each key, sorted by key
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  emq table shop/orders --by order --as-of 2026-03-01\n\n--where chooses events, not rows: a row is its key's latest event that matches."
)]
pub struct Table {
    /// The field or path that holds the key
    #[arg(long, value_name = "FIELD")]
    by: String,
    #[command(flatten)]
    replay: ReplayOptions,
    #[command(flatten)]
    style: Style,
}

impl Table {
    pub async fn run(self, context: &Context) -> Result {
        let replay = self.replay.open(context).await?;
        let mut key_field = FieldName::new(self.by);

        let spinner = progress::spinner("replaying");
        field::resolve_names(vec![&mut key_field], replay.events()).await?;
        let mut table = replay.stream.table(key_field.as_stored()).as_of(replay.as_of);
        for condition in &replay.conditions {
            table = table.matching(condition.clone());
        }
        if replay.allow_gaps {
            table = table.allow_gaps();
        }
        let rows = table.await?.state;
        if replay.allow_gaps {
            report_gaps(&replay).await?;
        }
        drop(spinner);

        let mut printer = context.printer(self.style);
        rows.iter().try_for_each(|(_, event)| printer.event(event))?;
        printer.finish()
    }
}

/// A table does not say which gaps it passed, so the log is read again. A read of no fields is cheap.
async fn report_gaps(replay: &Replay) -> Result {
    let no_fields: [&str; 0] = [];
    let mut events = replay.events().needing(no_fields);
    while events.next_batch().await?.is_some() {}
    events.gaps().iter().for_each(notice);
    Ok(())
}
