//! RESP2 replies. A reply is first only delimited; pages of entries are then indexed in place.

use std::collections::HashMap;
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};

use crate::error::{Error, ErrorKind, Result, error};
use crate::event::{Event, PageBuilder, Span};
use crate::id::{EntryId, EventId};

const MAX_DEPTH: usize = 16;
const QUEUED: &[u8] = b"+QUEUED\r\n";
const MAX_LINE: usize = 1 << 20;
/// Smaller replies are copied out, so that they do not keep the read buffer from being reused.
const SHARE_FROM: usize = 16 << 10;

#[cold]
fn malformed() -> Error {
    error!(Incompatible, "the server's reply is not what Valkey or Redis would send")
}

/// The line that starts at `at`: its type byte, its text, and where the next one starts.
fn line(buffer: &[u8], at: usize) -> Option<(u8, &[u8], usize)> {
    let (&kind, rest) = buffer.get(at..)?.split_first()?;
    let end = rest.iter().position(|&byte| byte == b'\n')?;
    Some((kind, &rest[..end.saturating_sub(1)], at + end + 2))
}

/// Like [`line`], for one with a length below 100. Nearly all of a page's are, so this is most of its cost.
#[inline(always)]
fn short_header(buffer: &[u8], at: usize) -> Option<(u8, usize, usize)> {
    let value = |digit: u8| usize::from(digit - b'0');
    match *buffer.get(at..)?.first_chunk()? {
        [kind, ones @ b'0'..=b'9', b'\r', b'\n', _] => Some((kind, value(ones), at + 4)),
        [kind, tens @ b'0'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n'] => {
            Some((kind, 10 * value(tens) + value(ones), at + 5))
        }
        _ => None,
    }
}

/// A length, or `None` for the negative one that means nil.
fn length(digits: &[u8]) -> Result<Option<usize>> {
    if digits.starts_with(b"-") {
        return Ok(None);
    }
    if digits.len() > 10 || !digits.iter().all(u8::is_ascii_digit) {
        return Err(malformed());
    }
    Ok(Some(digits.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'))))
}

/// Finds where each reply ends, looking at every byte once however the reply arrives.
#[derive(Default)]
pub(super) struct Scanner {
    at: usize,
    open: usize,
    oversized: bool,
}

impl Scanner {
    /// Takes the next reply off `buffer` once it is whole. One past `limit` is dropped as it comes.
    pub(super) fn next(&mut self, buffer: &mut BytesMut, limit: usize) -> Result<Option<Reply>> {
        if self.at == 0 && self.open == 0 {
            // A transaction has one of these for each command.
            if buffer.starts_with(QUEUED) {
                buffer.advance(QUEUED.len());
                return Ok(Some(Reply(Bytes::from_static(QUEUED))));
            }
            self.open = 1;
        }
        while self.open > 0 {
            match short_header(buffer, self.at) {
                Some((b'$', size, next)) => (self.at, self.open) = (next + size + 2, self.open - 1),
                Some((b'*', items, next)) => (self.at, self.open) = (next, self.open - 1 + items),
                _ if self.pass_line(buffer)? => {}
                _ => break,
            }
        }
        self.oversized |= self.at > limit;
        if self.open > 0 || self.at > buffer.len() {
            if self.oversized {
                let seen = self.at.min(buffer.len());
                buffer.advance(seen);
                self.at -= seen;
            }
            return Ok(None);
        }
        let Self { at, oversized, .. } = std::mem::take(self);
        let whole = buffer.split_to(at);
        Ok(Some(Reply(match at {
            _ if oversized => Bytes::new(),
            ..SHARE_FROM => Bytes::copy_from_slice(&whole),
            _ => whole.freeze(),
        })))
    }

    /// False if the line has not all arrived.
    fn pass_line(&mut self, buffer: &[u8]) -> Result<bool> {
        let Some((kind, text, next)) = line(buffer, self.at) else {
            return if buffer.len() > self.at + MAX_LINE { Err(malformed()) } else { Ok(false) };
        };
        (self.at, self.open) = (next, self.open - 1);
        match kind {
            b'$' => self.at += length(text)?.map_or(0, |size| size + 2),
            b'*' => self.open += length(text)?.unwrap_or(0),
            b'+' | b'-' | b':' => {}
            _ => return Err(malformed()),
        }
        Ok(true)
    }
}

/// One whole reply, not yet parsed.
#[derive(Clone)]
pub(crate) struct Reply(Bytes);

impl Reply {
    /// Whether it passed its command's size limit and was dropped.
    pub(crate) fn is_oversized(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    /// The server's words, if it is an error.
    pub(crate) fn refusal(&self) -> Option<&str> {
        match line(&self.0, 0)? {
            (b'-', text, _) => Some(str::from_utf8(text).unwrap_or("ERR")),
            _ => None,
        }
    }

    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader { buffer: &self.0, at: 0 }
    }

    pub(crate) fn value(&self) -> Result<Value> {
        self.reader().value()
    }

    pub(crate) fn events(&self) -> Result<Vec<Event>> {
        self.reader().events()
    }

    /// An event as a reply of one entry, for keeping a copy of it on the server.
    pub(crate) fn pack(event: &Event) -> Vec<u8> {
        let mut out = b"*1\r\n*2\r\n".to_vec();
        put_bulk(&mut out, &[event.entry().to_string().as_bytes()]);
        put_header(&mut out, b'*', event.wire_fields().count() * 2);
        for (name, value) in event.wire_fields() {
            put_bulk(&mut out, &[name]);
            put_bulk(&mut out, &[value]);
        }
        out
    }

    pub(crate) fn unpack(packed: Bytes) -> Result<Event> {
        let event = Self(packed).events().ok().and_then(|mut events| events.pop());
        event.ok_or_else(|| error!(Corrupt, "the server's copy of a dead letter is damaged"))
    }
}

#[inline(always)]
pub(super) fn put_header(out: &mut Vec<u8>, kind: u8, count: usize) {
    let digit = |value: usize| b'0' + value as u8;
    match count {
        0..10 => out.extend_from_slice(&[kind, digit(count), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(count / 10), digit(count % 10), b'\r', b'\n']),
        _ => [&[kind], itoa::Buffer::new().format(count).as_bytes(), b"\r\n"]
            .iter()
            .for_each(|part| out.extend_from_slice(part)),
    }
}

#[inline(always)]
pub(super) fn put_bulk(out: &mut Vec<u8>, parts: &[&[u8]]) {
    put_header(out, b'$', parts.iter().map(|part| part.len()).sum());
    parts.iter().filter(|part| !part.is_empty()).for_each(|part| out.extend_from_slice(part));
    out.extend_from_slice(b"\r\n");
}

/// Walks through one reply.
pub(crate) struct Reader<'a> {
    buffer: &'a Bytes,
    at: usize,
}

impl<'a> Reader<'a> {
    fn line(&mut self) -> Result<(u8, &'a [u8])> {
        let (kind, text, next) = line(self.buffer, self.at).ok_or_else(malformed)?;
        self.at = next;
        match kind {
            b'-' => Err(server_error(&String::from_utf8_lossy(text))),
            _ => Ok((kind, text)),
        }
    }

    #[inline(always)]
    fn take(&mut self, size: usize) -> Result<Range<usize>> {
        let range = self.at..self.at + size;
        self.at = range.end + 2;
        if self.at > self.buffer.len() { Err(malformed()) } else { Ok(range) }
    }

    /// The length of the array or string that starts here; `None` is nil.
    #[inline(always)]
    fn header(&mut self, expected: u8) -> Result<Option<usize>> {
        match short_header(self.buffer, self.at) {
            Some((kind, length, next)) if kind == expected => {
                self.at = next;
                Ok(Some(length))
            }
            _ => match self.line()? {
                (b'$', b"-1") => Ok(None),
                (kind, text) if kind == expected => length(text),
                _ => Err(malformed()),
            },
        }
    }

    /// Steps into an array and returns its length; nil counts as empty.
    #[inline(always)]
    pub(crate) fn array(&mut self) -> Result<usize> {
        Ok(self.header(b'*')?.unwrap_or(0))
    }

    #[inline(always)]
    fn bulk(&mut self) -> Result<Range<usize>> {
        let size = self.header(b'$')?.ok_or_else(malformed)?;
        self.take(size)
    }

    pub(crate) fn bytes(&mut self) -> Result<&'a [u8]> {
        Ok(&self.buffer[self.bulk()?])
    }

    /// Passes over this many values, and fails as parsing them would if one holds an error.
    pub(crate) fn skip(&mut self, mut values: usize) -> Result<()> {
        while values > 0 {
            values -= 1;
            match self.line()? {
                (b'$', text) => self.at += length(text)?.map_or(0, |size| size + 2),
                (b'*', text) => values += length(text)?.unwrap_or(0),
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn value(&mut self) -> Result<Value> {
        self.nested(0)
    }

    fn nested(&mut self, depth: usize) -> Result<Value> {
        Ok(match self.line()? {
            (b'+', text) => Value::Bytes(self.buffer.slice_ref(text)),
            (b':', text) => Value::Int(parse(text)?),
            (b'$' | b'*', b"-1") => Value::Nil,
            (b'$', text) => Value::Bytes(self.buffer.slice(self.take(parse::<u32>(text)? as usize)?)),
            (b'*', text) if depth < MAX_DEPTH => {
                Value::Array((0..parse::<u32>(text)?).map(|_| self.nested(depth + 1)).collect::<Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }

    /// An array of stream entries. Those that were trimmed while pending have no fields, and are left out.
    pub(crate) fn events(&mut self) -> Result<Vec<Event>> {
        let count = self.array()?;
        let rows = count.min(self.buffer.len() / 16);
        let mut page = PageBuilder::with_capacity(rows, rows * 5);
        for _ in 0..count {
            self.array()?;
            let id = EntryId::from_bytes(self.bytes()?).ok_or_else(malformed)?;
            let pairs = self.array()? / 2;
            for _ in 0..pairs {
                page.pair(Span::new(self.bulk()?), Span::new(self.bulk()?));
            }
            if pairs > 0 {
                page.wire_entry(id, self.buffer);
            }
        }
        page.finish(self.buffer.clone())
    }

    /// The entries in an `XREAD` or `XREADGROUP` reply for one stream.
    pub(crate) fn stream_events(&mut self) -> Result<Vec<Event>> {
        if self.array()? == 0 {
            return Ok(Vec::new());
        }
        self.array()?;
        self.bulk()?;
        self.events()
    }
}

fn parse<T: std::str::FromStr>(text: &[u8]) -> Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}

/// A parsed reply. An error anywhere in it fails the parse instead.
#[derive(Clone, Debug, Default)]
pub(crate) enum Value {
    #[default]
    Nil,
    Int(i64),
    Bytes(Bytes),
    Array(Vec<Value>),
}

impl Value {
    pub(crate) fn optional(self) -> Option<Self> {
        if matches!(self, Self::Nil) { None } else { Some(self) }
    }

    pub(crate) fn bytes(self) -> Result<Bytes> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(malformed()),
        }
    }

    pub(crate) fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    /// A count, sent as an integer or as digits; nil is zero.
    pub(crate) fn count(self) -> Result<u64> {
        match self {
            Self::Nil => Ok(0),
            Self::Int(number) => number.try_into().map_err(|_| malformed()),
            other => parse(&other.bytes()?),
        }
    }

    pub(crate) fn entry_id(self) -> Result<EntryId> {
        EntryId::from_bytes(&self.bytes()?).ok_or_else(malformed)
    }

    pub(crate) fn event_id(self) -> Result<EventId> {
        parse(&self.bytes()?)
    }

    /// Applies `read` unless the value is nil.
    pub(crate) fn maybe<T>(self, read: fn(Self) -> Result<T>) -> Result<Option<T>> {
        self.optional().map(read).transpose()
    }

    pub(crate) fn items(self) -> Result<Vec<Self>> {
        match self {
            Self::Nil => Ok(Vec::new()),
            Self::Array(items) => Ok(items),
            _ => Err(malformed()),
        }
    }

    pub(crate) fn list<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.items()?.into_iter().map(read).collect()
    }

    /// The first `N` items of an array, padded with nils.
    pub(crate) fn tuple<const N: usize>(self) -> Result<[Self; N]> {
        let mut items = self.items()?.into_iter();
        Ok(std::array::from_fn(|_| items.next().unwrap_or_default()))
    }

    /// An array of names and values.
    pub(crate) fn record(self) -> Result<Record> {
        let mut items = self.items()?.into_iter();
        let mut record = HashMap::new();
        while let (Some(name), Some(value)) = (items.next(), items.next()) {
            record.insert(name.text()?, value);
        }
        Ok(Record(record))
    }
}

/// Named values, such as a hash's.
pub(crate) struct Record(HashMap<String, Value>);

impl Record {
    /// The value under `name`, or nil.
    pub(crate) fn take(&mut self, name: &str) -> Value {
        self.0.remove(name).unwrap_or_default()
    }

    pub(crate) fn into_values(self) -> impl Iterator<Item = Value> {
        self.0.into_values()
    }
}

/// Sorts a server's error by what the caller should do. Our scripts raise the `EMQ…` codes.
pub(super) fn server_error(text: &str) -> Error {
    let (code, rest) = text.split_once(' ').unwrap_or((text, ""));
    let own = |kind| Error::new(kind, rest.split(" script: ").next().unwrap_or(rest));
    match code {
        "EMQINVALID" => own(ErrorKind::Invalid),
        "EMQCONFLICT" => own(ErrorKind::Conflict),
        "EMQINCOMPATIBLE" => own(ErrorKind::Incompatible),
        "WRONGTYPE" => {
            error!(Invalid, "a key holds another type of value than expected (WRONGTYPE); use another name")
        }
        "OOM" => Error::server_full(),
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" => error!(Denied, "the server refused: {text}"),
        _ if ["ACL failure", "user executing the script", "without any password"]
            .iter()
            .any(|s| text.contains(s)) =>
        {
            error!(Denied, "the server refused: {text}")
        }
        "NOGROUP" => error!(NotFound, "there is no such stream or group"),
        "ERR" if !text.contains("non local key") && !text.contains("max number of clients") => {
            error!(Invalid, "the server refused: {text}")
        }
        _ => error!(Unavailable, "the server cannot serve now: {text}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PAGE: &[u8] =
        b"*2\r\n*2\r\n$3\r\n1-1\r\n*2\r\n$1\r\na\r\n$4\r\n\r\n\r\n\r\n*2\r\n$3\r\n1-2\r\n*-1\r\n";

    fn scan(input: &[u8], chunk: usize, limit: usize) -> Result<Vec<Reply>> {
        let (mut scanner, mut buffer, mut replies) = (Scanner::default(), BytesMut::new(), Vec::new());
        for part in input.chunks(chunk) {
            buffer.extend_from_slice(part);
            while let Some(reply) = scanner.next(&mut buffer, limit)? {
                replies.push(reply);
            }
        }
        Ok(replies)
    }

    #[test]
    fn replies_are_the_same_however_they_are_cut() {
        for chunk in 1..PAGE.len() {
            let replies = scan(&[PAGE, b":7\r\n"].concat(), chunk, usize::MAX).unwrap();
            let events = replies[0].events().unwrap();
            assert_eq!((events.len(), events[0].get("a")), (1, Some(&b"\r\n\r\n"[..])));
            assert_eq!(replies[1].value().unwrap().count().unwrap(), 7);
        }
    }

    #[test]
    fn an_oversized_reply_is_dropped_and_the_next_is_whole() {
        for chunk in 1..PAGE.len() {
            let replies = scan(&[PAGE, b":7\r\n"].concat(), chunk, 12).unwrap();
            assert!(replies[0].is_oversized());
            assert_eq!(replies[1].value().unwrap().count().unwrap(), 7);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]
        #[test]
        fn a_damaged_reply_never_panics(place in 0..PAGE.len(), byte: u8) {
            let mut damaged = PAGE.to_vec();
            damaged[place] = byte;
            for reply in scan(&damaged, 7, usize::MAX).unwrap_or_default() {
                drop(reply.value());
                prop_assert!(reply.events().unwrap_or_default().len() <= 2);
            }
        }
    }
}
