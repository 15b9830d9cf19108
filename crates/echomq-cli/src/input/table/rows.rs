//! Splits delimited text into rows of cells with the `csv` crate, and notes the line of each row.

use std::collections::VecDeque;
use std::io::BufRead;

use csv::ByteRecord;

use super::lines::Lines;
use super::quoting::{self, Dialect};
use crate::failure::Result;
use crate::input::record::bad_line;

pub fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii().is_empty()
}

#[derive(Clone, Default)]
pub struct Row {
    /// The line that the row starts on.
    pub line: u64,
    /// Whether a line ending follows it.
    pub is_ended: bool,
    cells: ByteRecord,
}

impl Row {
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter()
    }
}

pub struct Rows<R> {
    lines: Lines<R>,
    dialect: Dialect,
    /// It is fed one whole row at a time, so it never waits on a pipe and never holds more than a row.
    splitter: csv::Reader<VecDeque<u8>>,
    row_text: Vec<u8>,
    row: Row,
}

impl<R: BufRead> Rows<R> {
    /// Starts reading at `first_line`. The lines above it are not parsed, so they may hold anything.
    pub fn starting_at(source: R, dialect: Dialect, first_line: u64) -> Result<Self> {
        let mut lines = Lines::new(source);
        lines.skip_to(first_line)?;
        // The splitter skips an empty line. Without one, it would take U+FEFF in the first cell for a mark.
        let empty_line = VecDeque::from([b'\n']);
        let splitter = csv::ReaderBuilder::new()
            .delimiter(dialect.delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(empty_line);
        Ok(Self { lines, dialect, splitter, row_text: Vec::new(), row: Row::default() })
    }

    pub fn source_mut(&mut self) -> &mut R {
        self.lines.source_mut()
    }

    /// Returns the next row that has something in it.
    pub fn next_row(&mut self) -> Result<Option<&Row>> {
        loop {
            self.lines.skip_empty_lines()?;
            if !self.lines.advance()? {
                return Ok(None);
            }
            self.row.line = self.lines.number();
            quoting::copy_row(&mut self.lines, self.dialect, &mut self.row_text)?;
            self.row.is_ended = self.lines.is_line_ended();
            if is_blank(&self.row_text) {
                continue;
            }
            self.split_row_text()?;
            if !is_blank(self.row.cells.as_slice()) {
                return Ok(Some(&self.row));
            }
        }
    }

    fn split_row_text(&mut self) -> Result {
        let input = self.splitter.get_mut();
        input.extend(&self.row_text);
        // The last row may have no line ending, and the splitter must not run out of input to find its end.
        input.push_back(b'\n');
        match self.splitter.read_byte_record(&mut self.row.cells) {
            Ok(true) => Ok(()),
            Ok(false) => Err(bad_line(self.row.line, "the row cannot be split into cells")),
            Err(cause) => Err(bad_line(self.row.line, cause)),
        }
    }
}
