//! Finds a table's delimiter and header from its first rows, or says which flag settles them.

use std::cmp::Reverse;

use super::rows::{Dialect, Row, Rows};
use crate::failure::{Result, failure};

const SAMPLE_ROWS: usize = 200;

pub struct Layout {
    pub dialect: Dialect,
    pub header_line: u64,
    /// Whether rows above the header were taken to be a title.
    pub titled: bool,
}

/// The first rows, as one delimiter splits them.
struct Reading {
    dialect: Dialect,
    rows: Vec<Row>,
    /// The most common width, and how many rows have it.
    width: usize,
    support: usize,
}

impl Reading {
    fn of(sample: &[u8], delimiter: u8, first_line: u64) -> Self {
        let read = |spaced| {
            let dialect = Dialect { delimiter, spaced };
            let (mut reader, mut rows) = (Rows::new(sample, dialect), Vec::new());
            // A row that fails here fails again in the real read, which reports it.
            if reader.skip_to(first_line).is_ok() {
                for _ in 0..SAMPLE_ROWS {
                    match reader.advance() {
                        Ok(true) => rows.push(reader.row.clone()),
                        Ok(false) => break,
                        Err(_) => {}
                    }
                }
            }
            let count = |width| rows.iter().filter(|row| row.width() == width).count();
            let widths = rows.iter().map(Row::width).filter(|&width| width > 1);
            let (support, width) = widths.map(|width| (count(width), width)).max().unwrap_or((0, 1));
            Self { dialect, rows, width, support }
        };
        let tight = read(false);
        let cells = || tight.rows.iter().flat_map(|row| row.cells().skip(1)).filter(|cell| !cell.is_empty());
        let padded = cells().filter(|cell| cell.starts_with(b" ")).count();
        if 4 * padded >= 3 * cells().count() { read(true) } else { tight }
    }

    /// Whether every row has the same width, and then how many do.
    fn score(&self) -> (bool, usize) {
        // A delimiter in a few rows only is punctuation in a table of one column.
        let in_first = self.rows.first().is_some_and(|row| row.width() > 1);
        let support = if in_first || 2 * self.support > self.rows.len() { self.support } else { 0 };
        (support > 1 && support == self.rows.len(), support)
    }

    /// The place of the first row that names every column in use, if what is above it is clearly a title.
    fn header(&self) -> Option<usize> {
        let mut used = vec![false; self.width];
        for row in self.rows.iter().filter(|row| row.width() == self.width) {
            used.iter_mut().zip(row.cells()).for_each(|(used, cell)| *used |= is_filled(cell));
        }
        // Data frames write their index under an empty name.
        let names_all = |row: &Row| {
            row.width() >= self.width
                && row.cells().zip(&used).skip(1).all(|(cell, used)| is_filled(cell) || !used)
        };
        let place = self.rows.iter().position(names_all)?;
        let (above, [header, below @ ..]) = self.rows.split_at(place) else { return None };
        let set_off = above.last().is_none_or(|title| title.line + 1 < header.line);
        let captions = above.iter().all(|row| row.cells().filter(|cell| is_filled(cell)).count() == 1);
        let contrast = below.iter().any(|row| row.cells().any(is_figure));
        (place == 0 || !header.cells().any(is_figure) && (set_off || captions && contrast)).then_some(place)
    }
}

fn is_filled(cell: &[u8]) -> bool {
    !cell.trim_ascii().is_empty()
}

/// A number, a date or a time.
fn is_figure(cell: &[u8]) -> bool {
    cell.iter().any(u8::is_ascii_digit) && cell.iter().all(|byte| b"0123456789+-.,:/ TZ".contains(byte))
}

/// `sample` is whole lines. `usual` is the delimiter that the file's name suggests.
pub fn find(
    sample: &[u8],
    usual: Option<u8>,
    delimiter: Option<u8>,
    header_line: Option<u64>,
) -> Result<Layout> {
    let first = sample.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let declared = match first.strip_prefix(b"\"").unwrap_or(first) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', declared, ..] if declared.is_ascii() => Some(*declared),
        _ => None,
    };
    let first_line = header_line.unwrap_or(1 + u64::from(declared.is_some()));
    let candidates = delimiter.or(declared).map_or(b",;\t|".to_vec(), |only| vec![only]);
    let mut readings: Vec<_> = candidates.iter().map(|&one| Reading::of(sample, one, first_line)).collect();
    readings.sort_by_key(|reading| Reverse((reading.score(), Some(reading.dialect.delimiter) == usual)));
    let best = &readings[0];
    if let Some(rival) = readings.get(1).filter(|rival| rival.score() == best.score() && best.score().1 > 0)
        && (Some(best.dialect.delimiter) != usual || rival.width > best.width)
    {
        let [one, other] = [best, rival].map(|reading| char::from(reading.dialect.delimiter));
        return Err(failure!(Usage, "both {one:?} and {other:?} could separate the cells; give --delimiter"));
    }
    let place = if header_line.is_some() { 0 } else { best.header().unwrap_or(0) };
    let header = best.rows.get(place);
    if let Some(row) = header.filter(|row| header_line.is_none() && is_data(row)) {
        let line = row.line;
        return Err(failure!(
            Usage,
            "line {line}: this looks like data, not the names of columns; add a header, or give \
             --header-line {line} if it is one"
        ));
    }
    let header_line = header.filter(|_| place > 0).map_or(first_line, |row| row.line);
    Ok(Layout { dialect: best.dialect, header_line, titled: place > 0 })
}

/// Years and dates do name columns, but never the first one.
fn is_data(row: &Row) -> bool {
    row.cells().next().is_some_and(is_figure)
        || row.cells().any(|cell| is_figure(cell) && cell.contains(&b':'))
}
