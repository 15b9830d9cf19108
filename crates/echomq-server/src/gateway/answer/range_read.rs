//! Answers `XRANGE`, `XREVRANGE` and `XREAD`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use echomq::internal::stock::{Later, StockStream};
use echomq::{EntryId, Error, ErrorKind, Result, Window};

use super::answerer::{Answered, Answerer, require_acceptance, send};
use super::entries::CountedEntries;
use super::reply;
use crate::gateway::relay::Relay;
use crate::gateway::request::{Opening, parse_id, parse_window, window_after};
use crate::gateway::step::Step;

/// A blocked read looks again this often, for entries that were appended and trimmed before it saw them.
const LOOK_AGAIN_INTERVAL: Duration = Duration::from_secs(1);

/// One stream of an `XREAD`, and the id after which it is read.
struct Position {
    stream: Arc<StockStream>,
    after: EntryId,
    later: Later,
    /// The stream has nothing to give up to this id, though it may have hidden entries there.
    read_through: EntryId,
}

pub(super) async fn answer_range(
    relay: &mut Relay,
    stream: &StockStream,
    [start, end]: [&[u8]; 2],
    is_reverse: bool,
    count: Option<u64>,
    later: Later,
) -> Answered {
    let window = parse_window(start, end)?.through(later.last_visible_id());
    let read = stream.read(window, is_reverse, count).await?;
    Ok(CountedEntries::count(read, &mut relay.memory).await?.send(relay).await?)
}

/// Returns whether the server's own reply to an `XREVRANGE` has left nothing out.
pub(super) fn is_whole(page: &[u8], count: u64, stream: &StockStream) -> bool {
    let oldest_id = || {
        let entries = reply::elements(page).ok()?;
        reply::as_id(reply::elements(entries.last()?).ok()?.first()?)
    };
    // Most streams have never lost an entry from their middle, and then the entries need not be looked at.
    let is_above_doubt = |doubt| doubt == EntryId::MIN || oldest_id().is_some_and(|oldest| oldest > doubt);
    page.starts_with(&reply::header(b'*', count as usize))
        && stream.trusted_after().is_some_and(is_above_doubt)
}

/// Returns how long a read that began then may still wait. A `block` of zero means for ever.
pub(super) fn time_left(block: Option<Duration>, began: Instant) -> Duration {
    match block {
        None => Duration::ZERO,
        Some(Duration::ZERO) => Duration::MAX,
        Some(timeout) => timeout.saturating_sub(began.elapsed()),
    }
}

impl Answerer<'_> {
    /// `later` is empty outside a transaction.
    pub(super) async fn answer_xread(
        &mut self,
        step: &Step,
        ids: &[Vec<u8>],
        count: Option<u64>,
        block: Option<Duration>,
        later: &[Later],
    ) -> Answered {
        let began = Instant::now();
        let block = block.filter(|_| later.is_empty());
        let mut positions = self.positions(step, ids, later).await?;

        while !self.send_new_entries(&mut positions, count).await? {
            let wait = time_left(block, began).min(LOOK_AGAIN_INTERVAL);
            if wait.is_zero() {
                return send(self.relay, reply::null_array(self.relay.state.uses_resp3)).await;
            }

            let wait_began = Instant::now();
            let doorbell = doorbell(&positions, wait);
            self.server.send(&doorbell.command).await?;
            require_acceptance(self.relay, &doorbell).await?;
            // Only `CLIENT UNBLOCK` ends a wait early with nothing, and that must end the client's read too.
            if reply::is_null(self.relay.first_line_of_reply().await?) && wait_began.elapsed() < wait {
                return Ok(self.relay.pass_value().await?);
            }
            self.relay.drop_value().await?;
        }
        Ok(())
    }

    async fn positions(&mut self, step: &Step, ids: &[Vec<u8>], later: &[Later]) -> Answered<Vec<Position>> {
        self.make_room_for_handles(step)?;
        let streams = self.streams().await?;
        let mut positions = Vec::new();
        for (place, (key, id)) in step.keys.iter().zip(ids).enumerate() {
            // No stream of ours can have this name.
            if key.name.is_empty() {
                if streams.bus().connector().xrange("", EntryId::MIN..=EntryId::MAX, 1).await?.is_empty() {
                    continue;
                }
                let problem = "a stream at the empty key cannot be read together with an archived one";
                return Err(Error::new(ErrorKind::Invalid, problem).into());
            }
            let stream = key.stream.clone().map_or_else(|| streams.plain(&key.name), Ok)?;
            let later = later.get(place).copied().unwrap_or_default();
            let after = resolve_xread_id(&stream, id, later).await?;
            positions.push(Position { stream, after, later, read_through: after });
        }
        Ok(positions)
    }

    /// Sends the reply to an `XREAD`. If no stream has anything new, it sends nothing and returns false.
    async fn send_new_entries(&mut self, positions: &mut [Position], count: Option<u64>) -> Answered<bool> {
        let mut found = Vec::new();
        for position in positions {
            let window = window_after(position.after).through(position.later.last_visible_id());
            let read = position.stream.read(window, false, count).await?;
            position.read_through = position.after.max(read.top());
            let entries = CountedEntries::count(read, &mut self.relay.memory).await?;
            if !entries.is_empty() {
                found.push((position.stream.name().key(), entries));
            }
        }
        if found.is_empty() {
            return Ok(false);
        }

        let uses_resp3 = self.relay.state.uses_resp3;
        self.relay.write(&reply::streams_header(uses_resp3, found.len())).await?;
        for (key, entries) in found {
            self.relay.write(&reply::stream_header(uses_resp3, key)).await?;
            entries.send(self.relay).await?;
        }
        Ok(true)
    }
}

/// Returns the id after which an `XREAD` reads. `$` asks for what is new, and `+` for the last entry.
async fn resolve_xread_id(stream: &StockStream, id: &[u8], later: Later) -> Result<EntryId> {
    if id != b"$" && id != b"+" {
        return parse_id(id);
    }
    let mut newest = stream.read(Window::ALL.through(later.last_visible_id()), true, Some(1)).await?;
    if id == b"$" {
        return Ok(newest.top());
    }
    let newest_id = newest.next_page().await?.and_then(|events| Some(events.first()?.id().entry()));
    Ok(newest_id.and_then(EntryId::predecessor).unwrap_or(EntryId::MIN))
}

/// A blocking read can skip trimmed entries, so it serves only to say when to look again.
fn doorbell(positions: &[Position], wait: Duration) -> Opening {
    // Rounding up keeps the server's timeout from looking like an early end, and from being zero.
    let ms = (wait.as_millis() + 1).to_string();
    let options = ["XREAD", "COUNT", "1", "BLOCK", &ms, "STREAMS"].map(Vec::from);
    let keys = positions.iter().map(|position| position.stream.name().key().to_vec());
    let ids = positions.iter().map(|position| position.read_through.to_string().into_bytes());
    Opening::new(options.into_iter().chain(keys).chain(ids))
}
