//! Reads text a line at a time, and counts the lines. A line may end with LF, CRLF or a bare CR.

use std::io::BufRead;

use memchr::memchr2;

use crate::failure::Result;
use crate::input::record::{MAX_RECORD_BYTES, bad_line};

pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub struct Lines<R> {
    source: R,
    /// The current line, with its ending.
    line: Vec<u8>,
    /// How much of the current line the caller has dealt with.
    consumed: usize,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(source: R) -> Self {
        Self { source, line: Vec::new(), consumed: 0, number: 0 }
    }

    pub fn source_mut(&mut self) -> &mut R {
        &mut self.source
    }

    /// Returns the number of the current line, counted from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Returns the part of the current line that has not been consumed.
    pub fn rest(&self) -> &[u8] {
        &self.line[self.consumed..]
    }

    /// Returns false for a last line that has no ending.
    pub fn is_line_ended(&self) -> bool {
        self.line.last().is_some_and(is_line_end)
    }

    pub fn consume(&mut self, length: usize) {
        self.consumed += length;
    }

    /// Passes over lines, so that the next one to be read has this number.
    pub fn skip_to(&mut self, number: u64) -> Result {
        while self.number + 1 < number && self.advance()? {}
        Ok(())
    }

    /// Passes over empty lines a buffer at a time, since a file may have a billion of them.
    pub fn skip_empty_lines(&mut self) -> Result {
        loop {
            let available = self.source.fill_buf().map_err(|cause| bad_line(self.number + 1, cause))?;
            let length = available.iter().position(|byte| !is_line_end(byte)).unwrap_or(available.len());
            let endings = &available[..length];
            let Some(&last) = endings.last() else {
                return Ok(());
            };
            let completes_crlf = self.line.ends_with(b"\r") && endings[0] == b'\n';
            let crlf_count =
                endings.iter().zip(&endings[1..]).filter(|pair| *pair == (&b'\r', &b'\n')).count();
            self.number += (length - crlf_count - usize::from(completes_crlf)) as u64;
            self.line.clear();
            self.line.push(last);
            self.source.consume(length);
        }
    }

    /// Moves to the next line. Returns false at the end of the text.
    ///
    /// A CR ends its line at once, because waiting to see whether an LF follows could block on a pipe.
    /// The LF of a CRLF then comes as a line of its own, which is not counted.
    pub fn advance(&mut self) -> Result<bool> {
        let follows_carriage_return = self.line.ends_with(b"\r");
        self.read_line()?;
        let completes_crlf = follows_carriage_return && self.line == b"\n";
        if !completes_crlf {
            self.number += 1;
        }
        Ok(!self.line.is_empty())
    }

    fn read_line(&mut self) -> Result {
        let number = self.number + 1;
        self.line.clear();
        self.consumed = 0;
        loop {
            let available = self.source.fill_buf().map_err(|cause| bad_line(number, cause))?;
            let line_end = memchr2(b'\n', b'\r', available);
            let is_complete = line_end.is_some() || available.is_empty();
            let length = line_end.map_or(available.len(), |position| position + 1);
            self.line.extend_from_slice(&available[..length]);
            self.source.consume(length);

            if self.line.len() > MAX_RECORD_BYTES {
                return Err(bad_line(number, "it is past an event's limit of 8 MiB"));
            }
            if is_complete {
                return Ok(());
            }
        }
    }
}
