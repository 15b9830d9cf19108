//! A table's first rows as one delimiter splits them, and what they show about that delimiter and the header.

use super::quoting::Dialect;
use super::rows::{Row, Rows, is_blank};

const SAMPLE_ROWS: usize = 200;

pub struct Sample {
    pub dialect: Dialect,
    pub rows: Vec<Row>,
    /// The most common number of cells among the rows that the delimiter splits at all.
    pub width: usize,
    rows_of_that_width: usize,
}

/// How well a delimiter fits. A greater score is better, and the first field counts most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    splits_all_rows_evenly: bool,
    pub rows_in_favour: usize,
}

impl Sample {
    pub fn read(text: &[u8], delimiter: u8, first_line: u64) -> Self {
        let plain = Self::read_as(text, Dialect { delimiter, space_after_delimiter: false }, first_line);
        if plain.has_space_after_most_delimiters() {
            return Self::read_as(text, Dialect { delimiter, space_after_delimiter: true }, first_line);
        }
        plain
    }

    fn read_as(text: &[u8], dialect: Dialect, first_line: u64) -> Self {
        let rows = first_rows(text, dialect, first_line);
        let count_with = |width| rows.iter().filter(|row| row.width() == width).count();
        let widths = rows.iter().map(Row::width).filter(|width| *width > 1);
        let commonest = widths.max_by_key(|width| (count_with(*width), *width));
        Self {
            dialect,
            width: commonest.unwrap_or(1),
            rows_of_that_width: commonest.map_or(0, count_with),
            rows,
        }
    }

    /// "Most" is at least three in four, among the delimiters that have a value after them.
    fn has_space_after_most_delimiters(&self) -> bool {
        let mut values = 0;
        let mut values_with_space = 0;
        for cell in self.rows.iter().flat_map(|row| row.cells().skip(1)) {
            values += usize::from(!cell.is_empty());
            values_with_space += usize::from(cell.starts_with(b" "));
        }
        4 * values_with_space >= 3 * values
    }

    pub fn score(&self) -> Score {
        let splits_first_row = self.rows.first().is_some_and(|row| row.width() > 1);
        let splits_most_rows = 2 * self.rows_of_that_width > self.rows.len();
        // A character that is in only a few rows is punctuation, in a table of one column.
        let rows_in_favour = if splits_first_row || splits_most_rows { self.rows_of_that_width } else { 0 };
        let splits_all_rows_evenly = rows_in_favour > 1 && rows_in_favour == self.rows.len();
        Score { splits_all_rows_evenly, rows_in_favour }
    }

    /// Returns the header, if there are rows above it and they are clearly a title.
    pub fn header_below_title(&self) -> Option<&Row> {
        let (above, rest) = self.rows.split_at(self.first_row_that_names_all_columns()?);
        let (header, below) = rest.split_first()?;
        let last_title_row = above.last()?;
        if header.cells().any(is_number_or_time) {
            return None;
        }
        let blank_row_sets_title_off = last_title_row.line + 1 < header.line;
        let title_is_single_cells = above.iter().all(|row| count_filled_cells(row) == 1);
        let table_has_numbers = below.iter().any(|row| row.cells().any(is_number_or_time));
        let is_title = blank_row_sets_title_off || (title_is_single_cells && table_has_numbers);
        is_title.then_some(header)
    }

    /// Returns the second row if it looks like the real header, below one that only names groups of columns.
    pub fn lower_of_two_headers(&self) -> Option<&Row> {
        let [upper, lower, below @ ..] = &self.rows[..] else { return None };
        let has_numbers = |row: &Row| row.cells().any(is_number_or_time);
        let only_lower_names_all =
            upper.width() == self.width && self.first_row_that_names_all_columns() == Some(1);
        (only_lower_names_all && !has_numbers(lower) && below.iter().any(has_numbers)).then_some(lower)
    }

    fn first_row_that_names_all_columns(&self) -> Option<usize> {
        let columns_in_use = self.columns_in_use();
        self.rows.iter().position(|row| {
            // The first column needs no name, because a data frame writes its index under an empty one.
            let mut later_cells = row.cells().zip(&columns_in_use).skip(1);
            let lacks_a_name = later_cells.any(|(cell, in_use)| *in_use && is_blank(cell));
            row.width() >= self.width && !lacks_a_name
        })
    }

    /// Says for each column whether any row has a value in it.
    fn columns_in_use(&self) -> Vec<bool> {
        let mut columns = vec![false; self.width];
        for row in self.rows.iter().filter(|row| row.width() == self.width) {
            for (in_use, cell) in columns.iter_mut().zip(row.cells()) {
                *in_use |= !is_blank(cell);
            }
        }
        columns
    }
}

/// Leaves out the rows that fail to parse. The delimiter on trial may be the wrong one, and if it is the
/// right one, the import itself meets the same failure and reports it.
fn first_rows(text: &[u8], dialect: Dialect, first_line: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    let Ok(mut reader) = Rows::starting_at(text, dialect, first_line) else {
        return rows;
    };
    for _ in 0..SAMPLE_ROWS {
        match reader.next_row() {
            Ok(Some(row)) => rows.push(row.clone()),
            Ok(None) => break,
            Err(_) => continue,
        }
    }
    rows
}

fn count_filled_cells(row: &Row) -> usize {
    row.cells().filter(|cell| !is_blank(cell)).count()
}

pub fn is_number_or_time(cell: &[u8]) -> bool {
    let has_digit = cell.iter().any(u8::is_ascii_digit);
    has_digit && cell.iter().all(|byte| b"0123456789+-.,:/ TZ".contains(byte))
}
