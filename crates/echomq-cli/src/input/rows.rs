//! Splits delimited text into rows of cells.
//!
//! The `csv` crate takes a quote that never closes as one long cell, which would swallow the rest of a
//! file in silence. Here it is an error.

use std::io::BufRead;

use memchr::{memchr, memchr2, memchr3};

use super::{MAX_RECORD, bad_input};
use crate::failure::{Result, failure};

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// Whether a space after a delimiter is part of the delimiter.
    pub spaced: bool,
}

#[derive(Clone, Default)]
pub struct Row {
    /// The line that it starts on.
    pub line: u64,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Row {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.text[std::mem::replace(start, end)..end]))
    }
}

pub struct Rows<R> {
    source: R,
    dialect: Dialect,
    /// The current line with its ending, and its number.
    line: Vec<u8>,
    number: u64,
    pub row: Row,
}

impl<R: BufRead> Rows<R> {
    pub fn new(source: R, dialect: Dialect) -> Self {
        Self { source, dialect, line: Vec::new(), number: 0, row: Row::default() }
    }

    pub fn source(&self) -> &R {
        &self.source
    }

    /// Passes over the lines above `line` without parsing them.
    pub fn skip_to(&mut self, line: u64) -> Result {
        while self.number + 1 < line && self.read_line()? {}
        Ok(())
    }

    /// Reads the next row that is not blank. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        while self.read_line()? {
            self.split()?;
            if !self.row.text.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The LF of a CRLF comes as an uncounted line of its own, so that a pipe is never read ahead.
    fn read_line(&mut self) -> Result<bool> {
        let after_return = self.line.ends_with(b"\r");
        self.line.clear();
        loop {
            let text = self.source.fill_buf().map_err(|cause| bad_input(&cause, self.number + 1))?;
            let end = memchr2(b'\n', b'\r', text);
            let taken = end.map_or(text.len(), |end| end + 1);
            self.line.extend_from_slice(&text[..taken]);
            self.source.consume(taken);
            if self.line.len() > MAX_RECORD {
                return Err(failure!(
                    Usage,
                    "line {}: it is past an event's limit of 8 MiB",
                    self.number + 1
                ));
            }
            if end.is_some() || taken == 0 {
                self.number += u64::from(!(after_return && self.line == b"\n"));
                return Ok(!self.line.is_empty());
            }
        }
    }

    fn split(&mut self) -> Result {
        let Dialect { delimiter, spaced } = self.dialect;
        self.row.line = self.number;
        self.row.text.clear();
        self.row.ends.clear();
        let mut at = 0;
        loop {
            let quoted = self.line.get(at) == Some(&b'"');
            if quoted {
                at = self.unquote(at + 1)?;
            }
            let rest = &self.line[at..];
            let end = memchr3(delimiter, b'\n', b'\r', rest);
            let cell = &rest[..end.unwrap_or(rest.len())];
            if !quoted {
                self.row.text.extend_from_slice(cell);
            } else if !cell.trim_ascii().is_empty() {
                return Err(failure!(
                    Usage,
                    "line {}: text follows a closing quote; inside a quoted cell, write a quote as \"\"",
                    self.row.line
                ));
            }
            self.row.ends.push(self.row.text.len());
            at += cell.len();
            if self.line.get(at) != Some(&delimiter) {
                return Ok(());
            }
            at += 1 + usize::from(spaced && self.line.get(at + 1) == Some(&b' '));
        }
    }

    /// Takes a quoted cell, over as many lines as it has. Returns the place after its closing quote.
    fn unquote(&mut self, mut at: usize) -> Result<usize> {
        loop {
            let rest = &self.line[at..];
            let quote = memchr(b'"', rest);
            self.row.text.extend_from_slice(&rest[..quote.unwrap_or(rest.len())]);
            match quote {
                Some(quote) if rest.get(quote + 1) == Some(&b'"') => {
                    self.row.text.push(b'"');
                    at += quote + 2;
                }
                Some(quote) => return Ok(at + quote + 1),
                None if self.row.text.len() <= MAX_RECORD && self.read_line()? => at = 0,
                None => {
                    let line = self.row.line;
                    return Err(failure!(
                        Usage,
                        "line {line}: a quote is not closed within an event's 8 MiB"
                    ));
                }
            }
        }
    }
}
