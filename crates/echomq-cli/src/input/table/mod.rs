//! Reads CSV and TSV. Each row is an event, the header names its fields, and cell text is stored as it is.

mod doubts;
mod header;
mod layout;
mod lines;
mod quoting;
mod rows;
mod sample;

use std::collections::VecDeque;

use doubts::Doubts;
use header::Header;
use lines::is_line_end;
use rows::{Row, Rows};

use super::options::Options;
use super::record::{MAX_RECORD_BYTES, Record, bad_line};
use super::text::Text;
use crate::failure::{Result, failure};

pub struct Table {
    rows: Rows<Text>,
    header: Header,
    /// The rows that have been read and may yet prove to be among the last, which `--skip-last` leaves out.
    held_rows: VecDeque<Row>,
    rows_to_hold: usize,
    may_be_growing: bool,
    doubts: Doubts,
}

impl Table {
    /// `expected_delimiter` is the one that the format or the file's name suggests.
    pub fn open(mut text: Text, expected_delimiter: Option<u8>, options: &Options) -> Result<Self> {
        if options.records.is_some() {
            return Err(failure!(Usage, "--records is for JSON, and this is a table"));
        }
        let start = peek_first_lines(&mut text, options.header_line.unwrap_or(1));
        let layout = layout::find(start, expected_delimiter, options)?;
        let mut rows = Rows::starting_at(text, layout.dialect, layout.first_line)?;
        let header = match &options.columns[..] {
            [] => rows.next_row()?.map(Header::from_row).transpose()?.unwrap_or_default(),
            names => Header::from_flag(names),
        };
        let mut rows_to_skip = options.skip_first;
        while rows_to_skip > 0 && rows.next_row()?.is_some() {
            rows_to_skip -= 1;
        }

        let mut doubts = Doubts::default();
        doubts.note_header(&header, layout.has_title);
        Ok(Self {
            rows,
            header,
            held_rows: VecDeque::new(),
            rows_to_hold: options.skip_last.into(),
            may_be_growing: options.may_be_growing,
            doubts,
        })
    }

    pub fn text_mut(&mut self) -> &mut Text {
        self.rows.source_mut()
    }

    pub fn take_assumptions(&mut self) -> Vec<String> {
        std::mem::take(&mut self.doubts.messages)
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while let Some(row) = self.rows.next_row()? {
            if self.rows_to_hold == 0 {
                // Once this row is whole, the file would no longer start with what was imported.
                if self.may_be_growing && !row.is_ended && row.width() < self.header.names.len() {
                    let problem = "the last row is short and has no line ending, so it may be half written; try again, or end the line";
                    return Err(bad_line(row.line, problem));
                }
                return record_from(row, &self.header, &mut self.doubts).map(Some);
            }
            self.held_rows.push_back(row.clone());
            if self.held_rows.len() > self.rows_to_hold
                && let Some(row) = self.held_rows.pop_front()
            {
                return record_from(&row, &self.header, &mut self.doubts).map(Some);
            }
        }
        self.doubts.note_end(self.held_rows.drain(..).next().map(|row| row.line));
        Ok(None)
    }
}

fn record_from(row: &Row, header: &Header, doubts: &mut Doubts) -> Result<Record> {
    let event = header.event_from(row)?;
    doubts.note_row(row, header);
    Ok(Record { line: row.line, event })
}

/// Returns the whole lines that have arrived, once a second line below the header has begun.
/// It waits for no more than that, so that the rows of a slow pipe are not held up.
fn peek_first_lines(text: &mut Text, header_line: u64) -> &[u8] {
    let lines_wanted = header_line.saturating_add(2);
    let mut lines_begun = 0;
    let mut at_line_start = true;
    text.peek_until(MAX_RECORD_BYTES + 1, |piece| {
        for byte in piece {
            lines_begun += u64::from(at_line_start && !is_line_end(byte));
            at_line_start = is_line_end(byte);
        }
        lines_begun >= lines_wanted
    });

    let arrived = text.buffered();
    match arrived.iter().rposition(is_line_end) {
        Some(last_line_end) if !text.has_ended() => &arrived[..last_line_end],
        _ => arrived,
    }
}
