//! CSV with a column for every field of every row. The header is known only at the end, so rows wait
//! in a temporary file.

use std::borrow::Cow;
use std::io::{self, Seek, Write};

use tempfile::SpooledTempFile;

use super::{Cells, Columns, printable};

pub struct Sheet {
    columns: Columns,
    rows: csv::Writer<SpooledTempFile>,
    raw: bool,
    terminal: bool,
}

impl Sheet {
    pub fn new(raw: bool, terminal: bool) -> Self {
        let rows = csv::WriterBuilder::new().flexible(true).from_writer(SpooledTempFile::new(8 << 20));
        Self { columns: Columns::default(), rows, raw, terminal }
    }

    pub fn add(&mut self, cells: Cells<'_>) -> io::Result<()> {
        let row = self.columns.arrange(cells);
        self.rows.write_record(row.iter().map(|cell| cell.as_bytes())).map_err(into_io)
    }

    pub fn finish(self, out: impl Write) -> io::Result<()> {
        let Self { columns: Columns { names, .. }, rows, raw, terminal } = self;
        if names.is_empty() {
            return Ok(());
        }
        let mut spool = rows.into_inner().map_err(csv::IntoInnerError::into_error)?;
        spool.rewind()?;
        let mut rows = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(spool);
        let (mut out, mut row) = (csv::Writer::from_writer(out), csv::StringRecord::from(names.as_slice()));
        loop {
            for cell in row.iter().chain(std::iter::repeat("")).take(names.len()) {
                let cell = if raw || !is_formula(cell) { Cow::from(cell) } else { format!("'{cell}").into() };
                let shown = if terminal { printable(&cell) } else { Cow::from(&*cell) };
                out.write_field(shown.as_bytes()).map_err(into_io)?;
            }
            out.write_record(None::<&[u8]>).map_err(into_io)?;
            if !rows.read_record(&mut row).map_err(into_io)? {
                return out.flush();
            }
        }
    }
}

/// Keeps the kind of an I/O error, so that a closed pipe is still known as one.
fn into_io(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

fn is_formula(cell: &str) -> bool {
    let is_number = || cell.parse::<f64>().is_ok() && cell.contains(|digit: char| digit.is_ascii_digit());
    cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_number()
}
