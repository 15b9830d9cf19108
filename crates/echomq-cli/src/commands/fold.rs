//! `emq fold`.

use super::table::History;
use crate::context::Context;
use crate::failure::Result;
use crate::field::{self, Wanted};
use crate::output::{Style, notice, progress};
use crate::totals::{Measure, Totals};

/// Count the events of each key, with exact sums, minimums and maximums
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq fold shop/orders --by sku --sum amount --as-of '2026-03-01 12:00'")]
pub struct Fold {
    /// The field that holds the key [default: one row for the whole stream]
    #[arg(long, value_name = "FIELD")]
    by: Option<String>,
    /// Add up this field
    #[arg(long, value_name = "FIELD")]
    sum: Vec<String>,
    /// Find this field's least number
    #[arg(long, value_name = "FIELD")]
    min: Vec<String>,
    /// Find this field's greatest number
    #[arg(long, value_name = "FIELD")]
    max: Vec<String>,
    #[command(flatten)]
    history: History,
    #[command(flatten)]
    style: Style,
}

impl Fold {
    pub async fn run(self, context: &Context) -> Result {
        let asked = [(Measure::Sum, self.sum), (Measure::Min, self.min), (Measure::Max, self.max)];
        let columns = asked
            .into_iter()
            .flat_map(|(measure, names)| names.into_iter().map(move |name| (measure, Wanted::new(name))));
        let mut totals = Totals::new(self.by.map(Wanted::new), columns.collect());
        let replay = self.history.open(context).await?;
        let spinner = progress::spinner("replaying");
        field::settle(totals.fields().collect(), replay.events()).await?;
        let mut events = replay.events().needing(totals.fields().map(|wanted| wanted.spelling().to_owned()));
        while let Some(batch) = events.next_batch().await? {
            batch.iter().try_for_each(|event| totals.add(event))?;
        }
        drop(spinner);
        events.gaps().iter().for_each(notice);
        let mut printer = context.printer(self.style);
        totals.print(&mut printer)?;
        printer.finish()
    }
}
