//! Aligned columns for a person, printed a block of rows at a time.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Cells, Columns, printable};

const BLOCK_ROWS: usize = 200;
const BLOCK_BYTES: usize = 1 << 20;
/// A longer cell is shown whole, but does not widen its column.
const MAX_WIDTH: usize = 48;

#[derive(Default)]
pub struct Grid {
    columns: Columns,
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
    bytes: usize,
}

impl Grid {
    pub fn add(&mut self, cells: Cells<'_>, out: &mut impl Write) -> io::Result<()> {
        let row: Vec<_> =
            self.columns.arrange(cells).iter().map(|cell| printable(cell).into_owned()).collect();
        self.bytes += row.iter().map(String::len).sum::<usize>();
        self.rows.push(row);
        if self.rows.len() < BLOCK_ROWS && self.bytes < BLOCK_BYTES { Ok(()) } else { self.flush(out) }
    }

    /// The header comes again whenever the columns have changed.
    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        let header: Vec<_> = self.columns.names.iter().map(|name| printable(name).into_owned()).collect();
        let before = self.widths.clone();
        self.widths.resize(header.len(), 0);
        for row in self.rows.iter().chain([&header]) {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().min(MAX_WIDTH).max(*width);
            }
        }
        self.bytes = 0;
        for row in (self.widths != before).then_some(header).into_iter().chain(self.rows.drain(..)) {
            let pad = |(cell, width): (&String, &usize)| {
                cell.clone() + &" ".repeat(width.saturating_sub(cell.width()) + 2)
            };
            writeln!(out, "{}", row.iter().zip(&self.widths).map(pad).collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
