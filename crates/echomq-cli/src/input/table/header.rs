//! The names of a table's columns, and how a row becomes an event under them.

use std::borrow::Cow;

use echomq::NewEvent;

use super::rows::{Row, is_blank};
use crate::failure::{Failure, Result};
use crate::input::record::bad_line;

#[derive(Default)]
pub struct Header {
    /// This is `None` if the user gave the names.
    pub line: Option<u64>,
    /// A column that has no name of its own has an empty one. The last name is never empty.
    pub names: Vec<String>,
}

/// Returns the name of a column that has none, such as `column2`. `place` counts from 0.
pub fn name_by_place(place: usize) -> String {
    format!("column{}", place + 1)
}

impl Header {
    pub fn from_row(row: &Row) -> Result<Self> {
        if row.cells().any(|cell| cell.contains(&0)) {
            return Err(bad_line(row.line, "this is binary data, not a header"));
        }
        let names = Vec::from_iter(row.cells().map(|cell| String::from_utf8_lossy(cell).into_owned()));
        Ok(Self { line: Some(row.line), ..Self::from_flag(&names) })
    }

    pub fn from_flag(names: &[String]) -> Self {
        let mut names = Vec::from_iter(names.iter().map(|name| name.trim().to_owned()));
        // A data frame writes its index as a first column with no name.
        if let Some(first_name) = names.first_mut().filter(|name| name.is_empty()) {
            *first_name = name_by_place(0);
        }
        while names.pop_if(|name| name.is_empty()).is_some() {}
        Self { line: None, names }
    }

    /// The cells that a row lacks at its end count as empty. A column with no name gives a field only where it has a value.
    pub fn event_from(&self, row: &Row) -> Result<NewEvent> {
        if !row.cells().skip(self.names.len()).all(is_blank) {
            return Err(self.mismatch_with(row));
        }
        let cells = row.cells().chain(std::iter::repeat(&b""[..]));
        let fields = self.names.iter().zip(cells).enumerate().filter_map(|(place, (name, cell))| match name
            .as_bytes()
        {
            b"" if is_blank(cell) => None,
            b"" => Some((Cow::Owned(name_by_place(place).into_bytes()), cell)),
            name => Some((Cow::Borrowed(name), cell)),
        });
        Ok(fields.collect())
    }

    fn mismatch_with(&self, row: &Row) -> Failure {
        let (cells, columns) = (row.width(), self.names.len());
        let problem = match self.line {
            Some(line) => format!(
                "the header on line {line} names {columns} columns; mend the row, or give --header-line or --delimiter"
            ),
            None => format!("--columns names {columns}; mend the row, or give --delimiter"),
        };
        bad_line(row.line, format_args!("the row has {cells} cells, but {problem}"))
    }
}
