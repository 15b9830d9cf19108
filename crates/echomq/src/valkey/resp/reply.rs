//! One whole reply, which has not been parsed yet.

use bytes::Bytes;

use super::line::Line;
use super::reader::Reader;
use super::value::Value;
use crate::model::error::Result;
use crate::model::event::Event;

#[derive(Clone)]
pub(crate) struct Reply(Bytes);

impl Reply {
    /// Stands for a reply that passed its command's size limit and was dropped. No real reply is empty.
    pub(super) const OVERSIZED: Self = Self(Bytes::new());

    pub(crate) fn new(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub(crate) fn is_oversized(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    /// Returns the server's words, if the reply is an error.
    pub(crate) fn error_text(&self) -> Option<&str> {
        if !self.0.starts_with(b"-") {
            return None;
        }
        let line = Line::first(&self.0)?;
        Some(str::from_utf8(line.text).unwrap_or("ERR"))
    }

    /// Returns the first word of an error, such as `NOSCRIPT`.
    pub(crate) fn error_code(&self) -> Option<&str> {
        self.error_text()?.split(' ').next()
    }

    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.0)
    }

    pub(crate) fn value(&self) -> Result<Value> {
        self.reader().value()
    }

    /// Returns the keys that have changed, if this is a tracking notice. It has none after a flush.
    pub(crate) fn invalidated_keys(&self) -> Result<Option<Vec<Bytes>>> {
        const NOTICE_START: &[u8] = b">2\r\n$10\r\ninvalidate\r\n";
        const NULL: &[u8] = b"_\r\n";
        match self.0.strip_prefix(NOTICE_START) {
            None => Ok(None),
            Some(NULL) => Ok(Some(Vec::new())),
            Some(keys) => Self(self.0.slice_ref(keys)).value()?.list(Value::bytes).map(Some),
        }
    }

    /// Parses it as the reply to `XRANGE`.
    pub(crate) fn events(&self) -> Result<Vec<Event>> {
        self.reader().events()
    }
}
