//! Builds the parts of replies, and takes the server's replies apart so that some of their values can be replaced.

use std::borrow::Cow;

use echomq::internal::resp::encode::{put_entry, put_entry_id, put_header, put_string};
use echomq::internal::resp::{Extent, Line, NotResp, parse_integer};
use echomq::{EntryId, Event};

pub(super) fn integer(number: u64) -> Vec<u8> {
    format!(":{number}\r\n").into_bytes()
}

pub(super) fn string(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_string(&mut out, bytes);
    out
}

pub(super) fn id(id: EntryId) -> Vec<u8> {
    let mut out = Vec::new();
    put_entry_id(&mut out, id);
    out
}

pub(super) fn entry(event: &Event) -> Vec<u8> {
    let mut out = Vec::new();
    put_entry(&mut out, event);
    out
}

pub(super) fn header(kind: u8, length: usize) -> Vec<u8> {
    let mut out = Vec::new();
    put_header(&mut out, kind, length);
    out
}

pub(super) fn array(items: impl IntoIterator<Item = Vec<u8>, IntoIter: ExactSizeIterator>) -> Vec<u8> {
    let items = items.into_iter();
    let mut out = header(b'*', items.len());
    items.for_each(|item| out.extend(item));
    out
}

/// RESP2 has one null in place of a string, and another in place of an array.
pub(super) fn null(uses_resp3: bool) -> Vec<u8> {
    if uses_resp3 { b"_\r\n".to_vec() } else { b"$-1\r\n".to_vec() }
}

pub(super) fn null_array(uses_resp3: bool) -> Vec<u8> {
    if uses_resp3 { b"_\r\n".to_vec() } else { b"*-1\r\n".to_vec() }
}

pub(super) fn is_null(value: &[u8]) -> bool {
    matches!(value, b"_\r\n" | b"*-1\r\n" | b"$-1\r\n")
}

/// In RESP3 the reply to a read of several streams is a map from key to entries. In RESP2 it is an array of such pairs.
pub(super) fn streams_header(uses_resp3: bool, streams: usize) -> Vec<u8> {
    header(if uses_resp3 { b'%' } else { b'*' }, streams)
}

/// Returns what stands in front of one stream's entries in such a reply.
pub(super) fn stream_header(uses_resp3: bool, key: &[u8]) -> Vec<u8> {
    if uses_resp3 { string(key) } else { [header(b'*', 2), string(key)].concat() }
}

/// A key, and the array of its entries.
pub(super) type StreamPart<'a> = (&'a [u8], &'a [u8]);

/// Takes apart the reply to a read of several streams.
pub(super) fn streams_in(value: &[u8], uses_resp3: bool) -> Result<Vec<StreamPart<'_>>, NotResp> {
    let mut keys_and_entries = elements(value)?;
    if !uses_resp3 {
        keys_and_entries =
            keys_and_entries.into_iter().map(elements).collect::<Result<Vec<_>, _>>()?.concat();
    }
    keys_and_entries.chunks_exact(2).map(|pair| Ok((as_string(pair[0]).ok_or(NotResp)?, pair[1]))).collect()
}

/// Returns the values in an array, or the names and values of a map in turn.
pub(super) fn elements(value: &[u8]) -> Result<Vec<&[u8]>, NotResp> {
    let mut rest = &value[Line::first(value).ok_or(NotResp)?.size..];
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let mut extent = Extent::default();
        let (element, after) = rest.split_at(extent.advance(rest)?);
        if !extent.is_complete() {
            return Err(NotResp);
        }
        elements.push(element);
        rest = after;
    }
    Ok(elements)
}

pub(super) fn as_count(value: &[u8]) -> Option<u64> {
    parse_integer(Line::first(value).filter(|line| line.kind == b':')?.text)?.try_into().ok()
}

pub(super) fn as_string(value: &[u8]) -> Option<&[u8]> {
    let line = Line::first(value).filter(|line| line.kind == b'$')?;
    value[line.size..].get(..line.length().ok()??)
}

pub(super) fn as_id(value: &[u8]) -> Option<EntryId> {
    str::from_utf8(as_string(value)?).ok()?.parse().ok()
}

/// Named values, as `XINFO` gives them. Those that we do not know stay as they are.
pub(super) struct Record<'a> {
    header: &'a [u8],
    fields: Vec<(&'a [u8], Cow<'a, [u8]>)>,
}

impl<'a> Record<'a> {
    pub(super) fn parse(value: &'a [u8]) -> Result<Self, NotResp> {
        let header = &value[..Line::first(value).ok_or(NotResp)?.size];
        let fields = elements(value)?.chunks_exact(2).map(|pair| (pair[0], Cow::Borrowed(pair[1]))).collect();
        Ok(Self { header, fields })
    }

    pub(super) fn get(&self, name: &str) -> Result<&[u8], NotResp> {
        let field = self.fields.iter().find(|(field, _)| as_string(field) == Some(name.as_bytes()));
        Ok(&field.ok_or(NotResp)?.1)
    }

    pub(super) fn name(&self) -> Result<Vec<u8>, NotResp> {
        Ok(as_string(self.get("name")?).ok_or(NotResp)?.to_vec())
    }

    /// It does nothing if this server has no such field.
    pub(super) fn set(&mut self, name: &str, value: Vec<u8>) {
        if let Some(field) =
            self.fields.iter_mut().find(|(field, _)| as_string(field) == Some(name.as_bytes()))
        {
            field.1 = Cow::Owned(value);
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = self.header.to_vec();
        for (name, value) in &self.fields {
            out.extend_from_slice(name);
            out.extend_from_slice(value);
        }
        out
    }
}
