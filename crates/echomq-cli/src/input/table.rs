//! CSV and TSV: a row is an event, the header names its fields, and cell text is stored as it is.

use echomq::NewEvent;

use super::rows::Rows;
use super::text::Text;
use super::{MAX_RECORD, Options, Record, bad_input, layout};
use crate::failure::{Result, failure};

pub struct Table {
    rows: Rows<Text>,
    /// An empty name is a column that must have no values.
    names: Vec<String>,
    header_line: u64,
    titled: bool,
}

impl Table {
    pub fn open(mut text: Text, usual: Option<u8>, options: &Options) -> Result<Self> {
        let is_end = |byte: &u8| b"\r\n".contains(byte);
        let needed = options.header_line.unwrap_or(1).saturating_add(1);
        let enough = |seen: &[u8]| {
            seen.len() > MAX_RECORD
                || seen.split(is_end).filter(|line| !line.is_empty()).count() as u64 > needed
        };
        let (seen, ended) = text.preview(enough).map_err(|cause| bad_input(&cause, 1))?;
        let whole = seen.iter().rposition(is_end).filter(|_| !ended).unwrap_or(seen.len());
        let layout = layout::find(&seen[..whole], usual, options.delimiter, options.header_line)?;
        let mut rows = Rows::new(text, layout.dialect);
        rows.skip_to(layout.header_line)?;
        let mut names = Vec::new();
        if rows.advance()? {
            names.extend(rows.row.cells().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()));
        }
        if let Some(index) = names.first_mut().filter(|name| name.is_empty()) {
            "column1".clone_into(index);
        }
        if names.iter().any(|name| name.contains('\0')) {
            let line = rows.row.line;
            return Err(failure!(Usage, "line {line}: this is binary data, not a header"));
        }
        Ok(Self { header_line: rows.row.line, rows, names, titled: layout.titled })
    }

    pub fn text(&self) -> &Text {
        self.rows.source()
    }

    /// The header's line, if a title above it was passed over.
    pub fn title_end(&self) -> Option<u64> {
        self.titled.then_some(self.header_line)
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        if !self.rows.advance()? {
            return Ok(None);
        }
        let (row, mut event) = (&self.rows.row, NewEvent::new());
        let mut fits = self.names.iter().skip(row.width()).all(String::is_empty);
        for (place, cell) in row.cells().enumerate() {
            match self.names.get(place).filter(|name| !name.is_empty()) {
                Some(name) => event = event.field(name, cell),
                None => fits &= cell.trim_ascii().is_empty(),
            }
        }
        if !fits {
            return Err(failure!(
                Usage,
                "line {}: the row has {} cells, but the header on line {} names {} columns; mend the row, or \
                 give --header-line or --delimiter",
                row.line,
                row.width(),
                self.header_line,
                self.names.iter().filter(|name| !name.is_empty()).count()
            ));
        }
        Ok(Some(Record { line: row.line, event }))
    }
}
