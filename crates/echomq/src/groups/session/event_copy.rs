//! The copy of an event that a dead letter holds. It has the form of a reply to `XRANGE` with that one entry.

use bytes::Bytes;

use crate::model::error::{Result, error};
use crate::model::event::{Event, PageBuilder};
use crate::model::id::EntryId;
use crate::valkey::Reply;
use crate::valkey::resp::encode::{put_entry, put_header};

pub(super) fn encode(event: &Event) -> Vec<u8> {
    let mut copy = Vec::new();
    put_header(&mut copy, b'*', 1);
    put_entry(&mut copy, event);
    copy
}

pub(crate) fn decode(copy: Bytes) -> Result<Event> {
    let damaged = || error!(Corrupt, "the server's copy of a dead letter is damaged");
    let mut events = Reply::new(copy).events().map_err(|cause| damaged().caused_by(cause))?;
    events.pop().ok_or_else(damaged)
}

/// Returns what stands in for an event of which only the id is left.
pub(super) fn without_fields(id: EntryId) -> Result<Event> {
    let mut page = PageBuilder::default();
    page.entry(id.into());
    Ok(page.finish(Bytes::new())?.swap_remove(0))
}
