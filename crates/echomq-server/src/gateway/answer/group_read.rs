//! Answers `XREADGROUP`.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use echomq::internal::resp::encode::put_entry;
use echomq::internal::stock::{StockGroup, StockStream, StockWaiter};
use echomq::{EntryId, Window};

use super::answerer::{Answered, Answerer, Failure, send};
use super::range_read::time_left;
use super::{pending, reply};
use crate::gateway::budget::ALLOWANCE_BYTES;
use crate::gateway::relay::{Relay, no_memory};
use crate::gateway::request::GroupRead;
use crate::gateway::step::Step;

/// New entries are pending from the moment that they are read, so they are held whole. A stream gives about this much.
const MAX_NEW_BYTES: usize = 4 << 20;

/// What one stream has given.
enum Found {
    /// This is an array of entries, as it stands in the reply.
    Entries(Vec<u8>),
    /// The next entry will come after this id.
    NothingThrough(EntryId),
}

/// One key of a blocked read.
struct Watch {
    stream: Arc<StockStream>,
    waiter: StockWaiter,
}

impl Answerer<'_> {
    /// `result` is the reply to its opening, which has read those of its streams that have no history.
    pub(super) async fn answer_xreadgroup(
        &mut self,
        step: &Step,
        read: &GroupRead,
        result: &[u8],
        is_in_transaction: bool,
    ) -> Answered {
        let began = Instant::now();
        let block = read.block.filter(|_| !is_in_transaction);
        let mut held_before = self.relay.memory.bytes();
        let mut result = result.to_vec();
        let mut tops = vec![EntryId::MIN; step.keys.len()];
        let mut watches = Vec::new();
        loop {
            if let Some(reply) = gather(self.relay, step, read, &result, &mut tops).await? {
                return send(self.relay, reply).await;
            }
            let wait = time_left(block, began);
            if wait.is_zero() {
                return send(self.relay, reply::null_array(self.relay.state.uses_resp3)).await;
            }

            if watches.is_empty() {
                watches = self.watches(step).await?;
                held_before = self.relay.memory.bytes();
            }
            self.relay.flush().await?;
            tokio::select! {
                biased;
                // Whatever were read from now on would be pending for a consumer that is no longer there.
                () = self.has_left.cancelled() => return Err(io::Error::from(io::ErrorKind::ConnectionAborted).into()),
                woken = wait_for_any(&mut watches, &tops) => woken?,
                () = tokio::time::sleep(wait) => {}
            }

            // The server's own read does not tell a stream's top. It is read first, so that no entry can slip in between.
            for ((key, watch), top) in step.keys.iter().zip(&watches).zip(&mut tops) {
                if key.stream.is_none() {
                    *top = watch.stream.read(Window::ALL, false, None).await?.top();
                }
            }
            // This also shows whether the group, or the right to read it, has gone in the meantime.
            self.relay.memory.set(held_before);
            result = self.ask(&step.opening).await?.ok_or_else(no_memory)?;
        }
    }

    async fn watches(&mut self, step: &Step) -> Answered<Vec<Watch>> {
        self.make_room_for_handles(step)?;
        let streams = self.streams().await?;
        let mut watches = Vec::new();
        for key in &step.keys {
            let stream = key.stream.clone().map_or_else(|| streams.plain(&key.name), Ok)?;
            watches.push(Watch { waiter: stream.waiter(), stream });
        }
        Ok(watches)
    }
}

async fn wait_for_any(watches: &mut [Watch], tops: &[EntryId]) -> echomq::Result<()> {
    let waits = watches.iter_mut().zip(tops).map(|(watch, top)| Box::pin(watch.waiter.wait(*top)));
    futures::future::select_all(waits).await.0
}

/// Returns the reply, unless no stream has anything. It notes the top of each stream with history that has nothing.
async fn gather(
    relay: &mut Relay,
    step: &Step,
    read: &GroupRead,
    result: &[u8],
    tops: &mut [EntryId],
) -> Answered<Option<Vec<u8>>> {
    let uses_resp3 = relay.state.uses_resp3;
    let from_server = reply::streams_in(result, uses_resp3)?;
    // New entries are the consumer's as soon as they are read. From then on it must get them, whatever else fails.
    let mut has_delivered = has_new_entries(step, read, &from_server);
    let mut from_server = from_server.into_iter().peekable();
    let mut parts = Vec::new();
    for ((key, &after), top) in step.keys.iter().zip(&read.ids).zip(tops) {
        let servers_entries = from_server.next_if(|(name, _)| *name == key.name).map(|(_, entries)| entries);
        let found = match &key.stream {
            Some(stream) => read_one(relay, stream.group(step.group()), read, after, has_delivered).await,
            None => Ok(servers_entries
                .map_or(Found::NothingThrough(*top), |entries| Found::Entries(entries.to_vec()))),
        };
        match found {
            Ok(Found::Entries(entries)) => {
                has_delivered |= after.is_none();
                parts.extend([reply::stream_header(uses_resp3, &key.name), entries])
            }
            Ok(Found::NothingThrough(id)) => *top = id,
            // The next read meets the same trouble.
            Err(Failure::Refused(_)) if has_delivered && after.is_none() => {}
            // To leave out a consumer's pending entries would say that it has none.
            Err(Failure::Refused(error)) if has_delivered => {
                return Err(io::Error::other(error.escape_ascii().to_string()).into());
            }
            Err(failure) => return Err(failure),
        }
    }

    if parts.is_empty() {
        return Ok(None);
    }
    parts.insert(0, reply::streams_header(uses_resp3, parts.len() / 2));
    Ok(Some(parts.concat()))
}

/// Returns whether the server has delivered new entries of a stream that has no history.
fn has_new_entries(step: &Step, read: &GroupRead, from_server: &[reply::StreamPart<'_>]) -> bool {
    let answered: HashSet<_> = from_server.iter().map(|(name, _)| *name).collect();
    let mut keys = step.keys.iter().zip(&read.ids);
    keys.any(|(key, after)| key.stream.is_none() && after.is_none() && answered.contains(&key.name[..]))
}

async fn read_one(
    relay: &mut Relay,
    group: StockGroup<'_>,
    read: &GroupRead,
    after: Option<EntryId>,
    has_delivered: bool,
) -> Answered<Found> {
    let count = read.count.unwrap_or(u64::MAX);
    let memory = &mut relay.memory;
    if let Some(after) = after {
        let entries =
            group.read_own(&read.consumer, after, count, &mut |bytes| memory.grow(2 * bytes)).await?;
        return Ok(Found::Entries(pending::encode_entries(&entries, false, relay.state.uses_resp3)));
    }

    let held_before = memory.bytes();
    let max_bytes = if memory.grow_if_plenty(MAX_NEW_BYTES) { MAX_NEW_BYTES } else { ALLOWANCE_BYTES / 2 };
    let new = group.read_new(&read.consumer, count, read.no_ack, has_delivered, max_bytes).await;
    memory.set(held_before);

    let new = new?;
    if new.events.is_empty() {
        return Ok(Found::NothingThrough(new.top));
    }
    let mut entries = reply::header(b'*', new.events.len());
    for event in &new.events {
        put_entry(&mut entries, event);
    }
    // The entries were larger than they seemed. They stay pending, as they do for any consumer that is cut off.
    if !memory.grow(entries.len()) {
        return Err(no_memory().into());
    }
    Ok(Found::Entries(entries))
}
