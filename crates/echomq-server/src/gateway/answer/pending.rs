//! Words the replies to `XPENDING`, `XCLAIM` and `XAUTOCLAIM`.

use echomq::EntryId;
use echomq::internal::stock::{ClaimOptions, Entry, PendingEntry, PendingFilter, StockGroup};

use super::answerer::{Answered, no_room};
use super::reply;
use crate::gateway::relay::Relay;

/// Returns `None` if the server's own summary is right.
pub(super) async fn summarize(relay: &mut Relay, group: &StockGroup<'_>) -> Answered<Option<Vec<u8>>> {
    if !group.has_trimmed_pending().await? {
        return Ok(None);
    }
    let uses_resp3 = relay.state.uses_resp3;
    let (counts, Some([lowest, highest])) = group.count_pending().await? else {
        let nothing = [
            reply::integer(0),
            reply::null(uses_resp3),
            reply::null(uses_resp3),
            reply::null_array(uses_resp3),
        ];
        return Ok(Some(reply::array(nothing)));
    };
    let by_consumer = counts.iter().map(|(consumer, count)| {
        reply::array([reply::string(consumer), reply::string(count.to_string().as_bytes())])
    });
    let total = reply::integer(counts.values().sum());
    Ok(Some(reply::array([total, reply::id(lowest), reply::id(highest), reply::array(by_consumer)])))
}

pub(super) async fn list(
    relay: &mut Relay,
    group: &StockGroup<'_>,
    filter: &PendingFilter,
    count: u64,
) -> Answered<Vec<u8>> {
    let row = |entry: PendingEntry| {
        let PendingEntry { id, consumer, idle_ms, delivery_count, .. } = entry;
        vec![reply::id(id), reply::string(&consumer), reply::integer(idle_ms), reply::integer(delivery_count)]
    };
    list_as(relay, group, filter.clone(), count, row).await
}

/// Returns an array of up to `count` pending events, each with the values that `row` gives for it.
pub(super) async fn list_as(
    relay: &mut Relay,
    group: &StockGroup<'_>,
    filter: PendingFilter,
    count: u64,
    row: impl Fn(PendingEntry) -> Vec<Vec<u8>>,
) -> Answered<Vec<u8>> {
    let mut pending = group.pending(filter, count);
    let mut rows = Vec::new();
    while (rows.len() as u64) < count
        && let Some(entry) = pending.next().await?
    {
        let row = reply::array(row(entry));
        if !relay.memory.grow(2 * row.len()) {
            return Err(no_room());
        }
        rows.push(row);
    }
    Ok(reply::array(rows))
}

pub(super) async fn claim(
    relay: &mut Relay,
    group: &StockGroup<'_>,
    consumer: &[u8],
    ids: &[EntryId],
    options: ClaimOptions,
) -> Answered<Vec<u8>> {
    let memory = &mut relay.memory;
    let claimed = group.claim(consumer, ids, options, &mut |bytes| memory.grow(2 * bytes)).await?;
    Ok(encode_entries(&claimed, options.just_id, relay.state.uses_resp3))
}

pub(super) async fn auto_claim(
    relay: &mut Relay,
    group: &StockGroup<'_>,
    consumer: &[u8],
    start: EntryId,
    count: u64,
    options: ClaimOptions,
) -> Answered<Vec<u8>> {
    let memory = &mut relay.memory;
    let outcome =
        group.auto_claim(consumer, start, count, options, &mut |bytes| memory.grow(2 * bytes)).await?;
    let claimed = encode_entries(&outcome.claimed, options.just_id, relay.state.uses_resp3);
    Ok(reply::array([
        reply::id(outcome.next),
        claimed,
        reply::array(outcome.deleted.into_iter().map(reply::id)),
    ]))
}

pub(super) fn encode_entries(entries: &[Entry], just_id: bool, uses_resp3: bool) -> Vec<u8> {
    reply::array(entries.iter().map(|entry| match &entry.event {
        Some(event) => reply::entry(event),
        None if just_id => reply::id(entry.id),
        None => reply::array([reply::id(entry.id), reply::null_array(uses_resp3)]),
    }))
}
