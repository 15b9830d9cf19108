//! JSON, an object at a time: one a line, pretty-printed one after another, or in an array of any size.

use std::io::BufRead;

use super::text::Text;
use super::{MAX_RECORD, bad_input};
use crate::failure::{Result, failure};

pub struct Objects {
    text: Text,
    lines: LineCount,
    in_array: bool,
    object: Vec<u8>,
}

struct LineCount {
    line: u64,
    after_return: bool,
}

impl LineCount {
    fn see(&mut self, byte: u8) {
        self.line += u64::from(byte == b'\r' || byte == b'\n' && !self.after_return);
        self.after_return = byte == b'\r';
    }
}

/// Follows brackets and quotes to find where an object ends. The parser judges the rest.
#[derive(Default)]
struct Nesting {
    depth: usize,
    quoted: bool,
    escaped: bool,
}

impl Nesting {
    fn ends_with(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.quoted = !self.quoted,
            b'\\' => self.escaped = true,
            // No string holds a line break, so the fault is reported here rather than far below.
            b'\n' if self.quoted => return true,
            _ if self.quoted => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        self.depth == 0
    }
}

impl Objects {
    pub fn new(text: Text) -> Self {
        Self { text, lines: LineCount { line: 1, after_return: false }, in_array: false, object: Vec::new() }
    }

    pub fn text(&self) -> &Text {
        &self.text
    }

    /// The next object's first line and its text.
    pub fn next_object(&mut self) -> Result<Option<(u64, &str)>> {
        if !self.find_start()? {
            return Ok(None);
        }
        let (line, mut nesting) = (self.lines.line, Nesting::default());
        self.object.clear();
        loop {
            let text = self.text.fill_buf().map_err(|cause| bad_input(&cause, self.lines.line))?;
            let end = text.iter().position(|&byte| {
                self.lines.see(byte);
                nesting.ends_with(byte)
            });
            let taken = end.map_or(text.len(), |end| end + 1);
            self.object.extend_from_slice(&text[..taken]);
            self.text.consume(taken);
            if end.is_some() {
                let object =
                    str::from_utf8(&self.object).map_err(|cause| failure!(Usage, "line {line}: {cause}"))?;
                return Ok(Some((line, object)));
            }
            if taken == 0 {
                return Err(failure!(Usage, "line {line}: the input ends before the object is closed"));
            }
            if self.object.len() > MAX_RECORD {
                return Err(failure!(Usage, "line {line}: the object is not closed within an event's 8 MiB"));
            }
        }
    }

    fn find_start(&mut self) -> Result<bool> {
        loop {
            let line = self.lines.line;
            let text = self.text.fill_buf().map_err(|cause| bad_input(&cause, line))?;
            match text {
                [] if self.in_array => return Err(failure!(Usage, "line {line}: the array is not closed")),
                [] => return Ok(false),
                [b'{', ..] => return Ok(true),
                [b'[', ..] if !self.in_array => self.in_array = true,
                [b']', ..] if self.in_array => self.in_array = false,
                [byte @ (b' ' | b'\t' | b'\r' | b'\n' | b',' | 0x1e), ..] => self.lines.see(*byte),
                _ => {
                    let found = String::from_utf8_lossy(&text[..text.len().min(30)]);
                    let found = found.lines().next().unwrap_or_default();
                    return Err(failure!(Usage, "line {line}: expected a JSON object, and found {found:?}"));
                }
            }
            self.text.consume(1);
        }
    }
}
