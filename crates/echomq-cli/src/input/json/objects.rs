//! Cuts JSON text into objects, so that a file of any size is parsed in bounded memory.
//!
//! The objects may be one to a line, pretty-printed one after another, or the elements of an array.

use super::scanner::Scanner;
use super::wrapper;
use crate::failure::Result;
use crate::input::record::bad_line;
use crate::input::text::Text;

pub struct Object<'a> {
    /// The line that the object starts on.
    pub line: u64,
    pub text: &'a str,
}

pub struct Objects {
    scanner: Scanner,
    /// With this path, each outermost object only wraps an array of events.
    records_path: Option<String>,
    in_array: bool,
    /// How many objects are open around the array of events that is being read.
    open_wrappers: usize,
    object: Vec<u8>,
}

impl Objects {
    pub fn new(text: Text, records_path: Option<String>) -> Self {
        Self {
            scanner: Scanner::new(text),
            records_path,
            in_array: false,
            open_wrappers: 0,
            object: Vec::new(),
        }
    }

    pub fn text_mut(&mut self) -> &mut Text {
        &mut self.scanner.text
    }

    pub fn next_object(&mut self) -> Result<Option<Object<'_>>> {
        if !self.skip_to_next_object()? {
            return Ok(None);
        }
        let line = self.scanner.line();
        self.scanner.read_value(&mut self.object)?;
        let text = str::from_utf8(&self.object).map_err(|cause| bad_line(line, cause))?;
        Ok(Some(Object { line, text }))
    }

    /// Passes over what may stand between objects. Returns false at the end of the text.
    fn skip_to_next_object(&mut self) -> Result<bool> {
        let scanner = &mut self.scanner;
        loop {
            let in_wrapper = self.open_wrappers > 0;
            match (scanner.peek()?, &self.records_path) {
                (None, _) if self.in_array || in_wrapper => {
                    return Err(bad_line(scanner.line(), "the array is not closed"));
                }
                (None, _) => return Ok(false),
                (Some(b'{'), Some(path)) if !in_wrapper => {
                    self.open_wrappers = wrapper::enter_array(scanner, path)?
                }
                (Some(b'{'), _) => return Ok(true),
                (Some(b']'), _) if in_wrapper => {
                    scanner.take_byte();
                    scanner.pass_through_closing(std::mem::take(&mut self.open_wrappers), |_| Ok(()))?;
                }
                (Some(b'['), _) if !self.in_array && !in_wrapper => {
                    scanner.take_byte();
                    self.in_array = true;
                }
                (Some(b']'), _) if self.in_array => {
                    scanner.take_byte();
                    self.in_array = false;
                }
                (Some(_), _) => return Err(scanner.expected("a JSON object")),
            }
        }
    }
}
