//! One stream's entries, as the array in a reply.
//!
//! An array's length goes first, so the entries must be counted before any is sent. A short reply is simply held.
//! The rest of a long one is counted, and then read as it is sent, as far ahead as the budget allows.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::time::Duration;

use echomq::internal::resp::encode::put_entry;
use echomq::internal::stock::StockRead;
use echomq::{EntryId, Error, ErrorKind, Event, Result};

use super::reply;
use crate::gateway::budget::{ALLOWANCE_BYTES, Reservation};
use crate::gateway::relay::Relay;
use crate::gateway::sockets::CHUNK_BYTES;

/// About how much of one reply is held before the rest is only counted.
const MAX_HELD_BYTES: usize = 2 << 20;
/// About what a page takes while it is being read.
const PAGE_BYTES: usize = 4 << 20;
const PAUSE_FOR_BUDGET: Duration = Duration::from_millis(25);
/// What was read ahead for a client is dropped once it has taken nothing for this long.
const PATIENCE_WITH_CLIENT: Duration = Duration::from_millis(250);

pub(super) struct CountedEntries {
    count: u64,
    /// The next entries, encoded.
    chunks: VecDeque<Chunk>,
    /// This gives the entries after those.
    read: StockRead,
}

struct Chunk {
    first_id: EntryId,
    count: u64,
    bytes: Vec<u8>,
}

impl Chunk {
    /// Encodes the first of these events, of which there must be at least one.
    fn of_first(events: &[Event]) -> Self {
        let mut chunk = Self { first_id: events[0].id().entry(), count: 0, bytes: Vec::new() };
        for event in events {
            put_entry(&mut chunk.bytes, event);
            chunk.count += 1;
            if chunk.bytes.len() >= CHUNK_BYTES {
                break;
            }
        }
        chunk
    }
}

impl CountedEntries {
    pub(super) async fn count(read: StockRead, memory: &mut Reservation) -> Result<Self> {
        let mut entries = Self { count: 0, chunks: VecDeque::new(), read };
        while let Some(events) = entries.read.next_page().await? {
            let has_room = |bytes| memory.bytes() < MAX_HELD_BYTES && memory.grow_if_plenty(bytes);
            if !entries.hold(&events, has_room) {
                break;
            }
        }
        entries.count =
            entries.chunks.iter().map(|chunk| chunk.count).sum::<u64>() + entries.read.count().await?;
        Ok(entries)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Returns false if there was no room for all of them. The rest are then read again later.
    fn hold(&mut self, mut events: &[Event], mut has_room: impl FnMut(usize) -> bool) -> bool {
        while !events.is_empty() {
            let chunk = Chunk::of_first(events);
            if !has_room(chunk.bytes.len()) {
                self.read.give_back(chunk.first_id, events.len() as u64);
                return false;
            }
            events = &events[chunk.count as usize..];
            self.chunks.push_back(chunk);
        }
        true
    }

    fn held_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes.len()).sum()
    }

    /// Once the length has been sent, a failure can only be shown by closing the connection.
    pub(super) async fn send(mut self, relay: &mut Relay) -> io::Result<()> {
        let held_for_others = relay.memory.bytes().saturating_sub(self.held_bytes());
        relay.write(&reply::header(b'*', self.count as usize)).await?;
        let mut still_to_send = self.count;
        while still_to_send > 0 {
            let Some(chunk) = self.chunks.pop_front() else {
                self.read_ahead(&mut relay.memory, held_for_others).await?;
                continue;
            };
            still_to_send = still_to_send.checked_sub(chunk.count).ok_or_else(count_has_changed)?;
            self.send_chunk(relay, &chunk, held_for_others).await?;
        }
        relay.memory.set(held_for_others);
        Ok(())
    }

    async fn read_ahead(&mut self, memory: &mut Reservation, held_for_others: usize) -> io::Result<()> {
        memory.set(held_for_others);
        // Clients that each held some of the budget and waited for more could wait for ever.
        while !memory.grow_if_plenty(PAGE_BYTES) && held_for_others <= ALLOWANCE_BYTES {
            tokio::time::sleep(PAUSE_FOR_BUDGET).await;
        }
        let events = self.read.next_page().await.map_err(cut_short)?.ok_or_else(count_has_changed)?;
        self.hold(&events, |_| true);
        memory.set(held_for_others + self.held_bytes());
        Ok(())
    }

    /// A client that stops reading keeps only this one chunk, and may then take as long as it likes.
    async fn send_chunk(
        &mut self,
        relay: &mut Relay,
        chunk: &Chunk,
        held_for_others: usize,
    ) -> io::Result<()> {
        let may_stall = held_for_others + chunk.bytes.len() <= ALLOWANCE_BYTES;
        let mut memory = relay.memory.take();
        let written = {
            let mut write = pin!(relay.write_unless_stalled(&chunk.bytes, may_stall));
            match tokio::time::timeout(PATIENCE_WITH_CLIENT, &mut write).await {
                Ok(written) => written,
                Err(_) => {
                    self.drop_chunks();
                    memory.set(held_for_others + chunk.bytes.len());
                    write.await
                }
            }
        };
        relay.memory = memory;
        written
    }

    fn drop_chunks(&mut self) {
        let chunks = std::mem::take(&mut self.chunks);
        if let Some(first) = chunks.front() {
            self.read.give_back(first.first_id, chunks.iter().map(|chunk| chunk.count).sum());
        }
    }
}

fn count_has_changed() -> io::Error {
    cut_short(Error::new(ErrorKind::HistoryMissing, "entries were deleted after they were counted"))
}

fn cut_short(error: Error) -> io::Error {
    tracing::warn!("closing a connection in the middle of a reply: {error}");
    io::Error::other(error)
}
