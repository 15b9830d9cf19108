//! Moves through JSON text without parsing it, and counts its lines.

use std::io::BufRead;

use crate::failure::{Failure, Result, failure};
use crate::input::record::{MAX_RECORD_BYTES, bad_line};
use crate::input::text::Text;

/// A JSON text sequence (RFC 7464) has this byte before each object.
const RECORD_SEPARATOR: u8 = 0x1e;

/// How much of some unexpected text a message quotes.
const QUOTED_BYTES: usize = 30;

pub struct Scanner {
    pub text: Text,
    lines: LineCounter,
}

impl Scanner {
    pub fn new(text: Text) -> Self {
        Self { text, lines: LineCounter { line: 1, follows_carriage_return: false } }
    }

    pub fn line(&self) -> u64 {
        self.lines.line
    }

    /// Passes over white space and commas, and returns the next byte without taking it.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        self.skip_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | RECORD_SEPARATOR))
    }

    /// Takes the byte that [`peek`](Self::peek) has returned.
    pub fn take_byte(&mut self) {
        self.lines.follows_carriage_return = false;
        self.text.consume(1);
    }

    /// Returns the first byte that is not skipped, or `None` at the end of the text.
    pub fn skip_while(&mut self, is_skipped: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            let available = self.text.fill_buf().map_err(|cause| bad_line(self.lines.line, cause))?;
            let length = available.iter().position(|&byte| !is_skipped(byte)).unwrap_or(available.len());
            let next = available.get(length).copied();
            available[..length].iter().for_each(|&byte| self.lines.count(byte));
            self.text.consume(length);
            if next.is_some() || length == 0 {
                return Ok(next);
            }
        }
    }

    /// Copies the object or the string that starts here.
    pub fn read_value(&mut self, value: &mut Vec<u8>) -> Result {
        let first_line = self.line();
        value.clear();
        self.pass_through_closing(0, |piece| {
            value.extend_from_slice(piece);
            if value.len() > MAX_RECORD_BYTES {
                let problem = "the object is not closed within an event's 8 MiB; if it only wraps the events, give --records";
                return Err(bad_line(first_line, problem));
            }
            Ok(())
        })
    }

    /// Goes to the end of the `depth` objects that are open here. With none, it passes one object, array or string.
    pub fn pass_through_closing(
        &mut self,
        depth: usize,
        mut on_piece: impl FnMut(&[u8]) -> Result,
    ) -> Result {
        let first_line = self.line();
        let mut nesting = Nesting { depth, ..Nesting::default() };
        loop {
            let available = self.text.fill_buf().map_err(|cause| bad_line(self.lines.line, cause))?;
            if available.is_empty() {
                return Err(bad_line(first_line, "the input ends before the object is closed"));
            }
            let end = available.iter().position(|&byte| {
                self.lines.count(byte);
                nesting.is_closed_by(byte)
            });
            let length = end.map_or(available.len(), |position| position + 1);
            on_piece(&available[..length])?;
            self.text.consume(length);
            if end.is_some() {
                return Ok(());
            }
        }
    }

    /// Returns a failure that quotes the text which comes next.
    pub fn expected(&self, what: &str) -> Failure {
        let text = self.text.buffered();
        let start = String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]);
        let found = start.lines().next().unwrap_or_default();
        failure!(Usage, "line {}: expected {what}, and found {found:?}", self.line())
    }
}

/// Counts lines that end with LF, CRLF or a bare CR.
struct LineCounter {
    line: u64,
    follows_carriage_return: bool,
}

impl LineCounter {
    fn count(&mut self, byte: u8) {
        let is_bare_line_feed = byte == b'\n' && !self.follows_carriage_return;
        self.line += u64::from(byte == b'\r' || is_bare_line_feed);
        self.follows_carriage_return = byte == b'\r';
    }
}

/// Follows brackets and quotes only far enough to find where a value ends. The parser checks the rest.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    follows_backslash: bool,
}

impl Nesting {
    /// Takes the next byte, and says whether the value ends with it.
    fn is_closed_by(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.follows_backslash => self.follows_backslash = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.follows_backslash = true,
            // A string cannot hold a line break. Stopping here lets the parser report the unclosed string
            // on its own line, rather than far below.
            b'\n' if self.in_string => return true,
            _ if self.in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        self.depth == 0 && !self.in_string
    }
}
