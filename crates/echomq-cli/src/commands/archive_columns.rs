//! `emq archive columns`: a stream's fields, and the types that they could have in the table.

use echomq::{ColumnInfo, StreamName};

use crate::context::Context;
use crate::failure::Result;
use crate::output::report::{Report, print_list, report};
use crate::output::{notice, progress};

pub async fn print(name: &StreamName, context: &Context) -> Result {
    let stream = context.existing_stream(name).await?;
    let spinner = progress::spinner("reading");
    let columns = stream.columns().await?;
    drop(spinner);
    print_list(&Vec::from_iter(columns.iter().map(describe)), context.report_format())?;
    notice("`emq policy set --column FIELD=TYPE` gives a field its type in the table");
    Ok(())
}

fn describe(column: &ColumnInfo) -> Report {
    report! {
        field: column.field,
        values: column.values,
        fits: column.fits,
        column: column.column,
        column_type: column.column_type,
        misfits: column.misfits,
    }
}
