//! `emq fold`: replays a log into counts and totals for each key.

mod numbers;
mod print;
mod totals;

use numbers::NumberForm;
use totals::{Aggregate, Column, Totals};

use super::replay::ReplayOptions;
use crate::context::Context;
use crate::failure::Result;
use crate::field::{self, FieldName};
use crate::output::{Style, notice, progress};

/// Count the events of each key, with exact sums, minimums and maximums
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq fold shop/orders --by sku --sum amount --as-of '2026-03-01 12:00'")]
pub struct Fold {
    /// The field or path that holds the key [default: one row for the whole stream]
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
    number_form: NumberForm,
    #[command(flatten)]
    replay: ReplayOptions,
    #[command(flatten)]
    style: Style,
}

impl Fold {
    pub async fn run(self, context: &Context) -> Result {
        let mut totals = Totals::new(self.by.clone().map(FieldName::new), self.columns());
        let replay = self.replay.open(context).await?;
        if self.number_form.decimal_comma && !replay.conditions.is_empty() {
            notice("--decimal-comma does not apply to --where, for which a value like 8,78 is no number");
        }

        let spinner = progress::spinner("replaying");
        field::resolve_names(totals.field_names().collect(), replay.events()).await?;
        let needed_fields = totals.field_names().map(|name| name.as_stored().to_owned());
        let mut events = replay.matching_events().needing(needed_fields);
        while let Some(batch) = events.next_batch().await? {
            batch.iter().try_for_each(|event| totals.add(event))?;
        }
        drop(spinner);
        events.gaps().iter().for_each(notice);

        let mut printer = context.printer(self.style);
        print::print_totals(&totals, &mut printer)?;
        printer.finish()
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        for (aggregate, names) in
            [(Aggregate::Sum, &self.sum), (Aggregate::Min, &self.min), (Aggregate::Max, &self.max)]
        {
            for name in names {
                columns.push(Column {
                    aggregate,
                    field: FieldName::new(name.clone()),
                    form: self.number_form.clone(),
                });
            }
        }
        columns
    }
}
