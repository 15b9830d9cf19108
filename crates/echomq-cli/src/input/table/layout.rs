//! Finds a table's delimiter and header from its first rows, or says which flag settles them.

use std::cmp::Reverse;

use super::lines::is_line_end;
use super::quoting::Dialect;
use super::rows::Row;
use super::sample::{Sample, is_number_or_time};
use crate::failure::{Result, failure};
use crate::input::options::Options;

const COMMON_DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Layout {
    pub dialect: Dialect,
    /// The header is the first row on or after this line.
    pub first_line: u64,
    /// Whether the rows above the header were taken to be a title.
    pub has_title: bool,
}

/// `start` is the first lines of the text. `expected_delimiter` is the one that the format or name suggests.
pub fn find(start: &[u8], expected_delimiter: Option<u8>, options: &Options) -> Result<Layout> {
    let declared_delimiter = declared_delimiter(start);
    let line_after_declaration = if declared_delimiter.is_some() { 2 } else { 1 };
    let first_line = options.header_line.unwrap_or(line_after_declaration);

    let sample = match options.delimiter.or(declared_delimiter) {
        Some(delimiter) => Sample::read(start, delimiter, first_line),
        // With no header to go by, the name of the file is too weak a hint: `Anna;8,78` is often called `.csv`.
        None if !options.columns.is_empty() => {
            sample_with_best_delimiter(start, None, first_line, Some(options.columns.len()))?
        }
        None => sample_with_best_delimiter(start, expected_delimiter, first_line, None)?,
    };
    let untitled = Layout { dialect: sample.dialect, first_line, has_title: false };
    if options.header_line.is_some() || !options.columns.is_empty() {
        return Ok(untitled);
    }
    if let Some(header) = sample.header_below_title() {
        return Ok(Layout { first_line: header.line, has_title: true, ..untitled });
    }
    if let Some(first_row) = sample.rows.first() {
        refuse_data_as_header(first_row)?;
        if let Some(lower) = sample.lower_of_two_headers() {
            let (upper, lower) = (first_row.line, lower.line);
            return Err(failure!(
                Usage,
                "lines {upper} and {lower} both look like headers; give --header-line {lower}, or {upper}"
            ));
        }
    }
    Ok(untitled)
}

/// Reads a first line such as `sep=;`, which is how a file tells Excel its delimiter.
fn declared_delimiter(start: &[u8]) -> Option<u8> {
    const PREFIX: &[u8] = b"sep=";
    let line = start.split(is_line_end).next()?;
    let unquoted = line.strip_prefix(b"\"").unwrap_or(line);
    let (prefix, rest) = unquoted.split_at_checked(PREFIX.len())?;
    let delimiter = rest.first().copied().filter(u8::is_ascii)?;
    prefix.eq_ignore_ascii_case(PREFIX).then_some(delimiter)
}

fn sample_with_best_delimiter(
    start: &[u8],
    expected_delimiter: Option<u8>,
    first_line: u64,
    expected_width: Option<usize>,
) -> Result<Sample> {
    let fit = |sample: &Sample| (sample.width > 1 && Some(sample.width) == expected_width, sample.score());
    let is_expected = |sample: &Sample| Some(sample.dialect.delimiter) == expected_delimiter;
    let mut samples = COMMON_DELIMITERS.map(|delimiter| Sample::read(start, delimiter, first_line));
    samples.sort_by_key(|sample| Reverse((fit(sample), is_expected(sample))));
    let [best, runner_up, ..] = samples;

    let is_tie = fit(&best) == fit(&runner_up) && best.score().rows_in_favour > 0;
    // Files named `.csv` often have semicolons, so the name loses its say if the other finds more columns.
    let expectation_breaks_tie = is_expected(&best) && best.width >= runner_up.width;
    if is_tie && !expectation_breaks_tie {
        let one = char::from(best.dialect.delimiter);
        let other = char::from(runner_up.dialect.delimiter);
        return Err(failure!(Usage, "both {one:?} and {other:?} could separate the cells; give --delimiter"));
    }
    Ok(best)
}

/// A year or a date may name a column, but not the first one. A time of day never names a column.
fn refuse_data_as_header(row: &Row) -> Result {
    let starts_with_number = row.cells().next().is_some_and(is_number_or_time);
    let has_time_of_day = row.cells().any(|cell| is_number_or_time(cell) && cell.contains(&b':'));
    if starts_with_number || has_time_of_day {
        let line = row.line;
        return Err(failure!(
            Usage,
            "line {line}: this looks like data, not the names of columns; name them with --columns, or give \
             --header-line {line} if it is a header"
        ));
    }
    Ok(())
}
