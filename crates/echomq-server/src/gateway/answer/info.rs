//! Answers `XINFO`. It starts from the server's own reply, drops the marker group, and replaces what history changes.

use bytes::Bytes;
use echomq::internal::stock::{GroupFigures, Later, PendingEntry, PendingFilter, StockGroup, StockStream};
use echomq::{EntryId, Event, Timestamp, Window};

use super::answerer::{Answered, no_room};
use super::pending;
use super::reply::{self, Record};
use crate::gateway::relay::Relay;
use crate::gateway::request::{RESERVED_GROUP_PREFIX, StreamInfo};

pub(super) async fn describe_groups(
    relay: &mut Relay,
    stream: &StockStream,
    result: &[u8],
    later: Later,
) -> Answered<Vec<u8>> {
    let mut groups = clients_groups(result)?;
    for record in &mut groups {
        let figures = correct_position(relay, record, &stream.group(&record.name()?), later).await?;
        record.set("pending", reply::integer(figures.pending));
    }
    Ok(reply::array(groups.iter().map(Record::encode)))
}

pub(super) async fn describe_consumers(group: &StockGroup<'_>, result: &[u8]) -> Answered<Vec<u8>> {
    if !group.has_trimmed_pending().await? {
        return Ok(result.to_vec());
    }
    let (counts, _) = group.count_pending().await?;
    let mut consumers = records(result)?;
    for record in &mut consumers {
        record.set("pending", reply::integer(counts.get(&record.name()?[..]).copied().unwrap_or(0)));
    }
    Ok(reply::array(consumers.iter().map(Record::encode)))
}

pub(super) async fn describe_stream(
    relay: &mut Relay,
    stream: &StockStream,
    result: &[u8],
    form: StreamInfo,
    later: Later,
) -> Answered<Vec<u8>> {
    let mut record = Record::parse(result)?;
    let (length, last_hidden) = stream.count_visible().await?;
    record.set("length", reply::integer(length.saturating_sub(later.count)));
    let max_deleted_id =
        reply::as_id(record.get("max-deleted-entry-id")?).unwrap_or_default().max(last_hidden);
    record.set("max-deleted-entry-id", reply::id(max_deleted_id));

    let oldest_count = if let StreamInfo::Full(count) = form { count } else { 1 };
    let oldest = read_end(relay, stream, false, oldest_count, later).await?;
    record.set(
        "recorded-first-entry-id",
        reply::id(oldest.first().map_or(EntryId::MIN, |event| event.id().entry())),
    );

    if let StreamInfo::Full(count) = form {
        record.set("entries", reply::array(oldest.iter().map(reply::entry)));
        let groups = describe_groups_in_full(relay, stream, record.get("groups")?, count, later).await?;
        record.set("groups", groups);
    } else {
        let newest = read_end(relay, stream, true, 1, later).await?;
        for (name, events) in [("first-entry", oldest), ("last-entry", newest)] {
            record.set(name, events.first().map_or(reply::null(relay.state.uses_resp3), reply::entry));
        }
        record.set("groups", reply::integer(stream.count_groups().await?));
    }
    Ok(record.encode())
}

async fn read_end(
    relay: &mut Relay,
    stream: &StockStream,
    is_newest: bool,
    count: u64,
    later: Later,
) -> Answered<Vec<Event>> {
    let mut read = stream.read(Window::ALL.through(later.last_visible_id()), is_newest, Some(count)).await?;
    let mut events = Vec::new();
    while let Some(page) = read.next_page().await? {
        // Each event is held as it was read, as it is encoded, and in the whole reply.
        if !relay.memory.grow(page.iter().map(|event| 3 * (event.size() + size_of::<Event>())).sum()) {
            return Err(no_room());
        }
        events.extend(page);
    }
    Ok(events)
}

async fn describe_groups_in_full(
    relay: &mut Relay,
    stream: &StockStream,
    list: &[u8],
    count: u64,
    later: Later,
) -> Answered<Vec<u8>> {
    let mut groups = clients_groups(list)?;
    for record in &mut groups {
        let group = stream.group(&record.name()?);
        let figures = correct_position(relay, record, &group, later).await?;
        if figures.has_trimmed_pending {
            record.set("pel-count", reply::integer(figures.pending));
            record.set("pending", list_pending(relay, &group, None, count).await?);
            let consumers =
                describe_consumers_in_full(relay, &group, record.get("consumers")?, count).await?;
            record.set("consumers", consumers);
        }
    }
    Ok(reply::array(groups.iter().map(Record::encode)))
}

async fn describe_consumers_in_full(
    relay: &mut Relay,
    group: &StockGroup<'_>,
    list: &[u8],
    count: u64,
) -> Answered<Vec<u8>> {
    let (counts, _) = group.count_pending().await?;
    let mut consumers = records(list)?;
    for record in &mut consumers {
        let name = Bytes::from(record.name()?);
        record.set("pel-count", reply::integer(counts.get(&name).copied().unwrap_or(0)));
        record.set("pending", list_pending(relay, group, Some(name), count).await?);
    }
    Ok(reply::array(consumers.iter().map(Record::encode)))
}

/// Unlike `XPENDING`, this gives the time of each delivery. One consumer's list does not repeat its name.
async fn list_pending(
    relay: &mut Relay,
    group: &StockGroup<'_>,
    consumer: Option<Bytes>,
    count: u64,
) -> Answered<Vec<u8>> {
    let now_ms = Timestamp::now().as_millisecond().unsigned_abs();
    let names_consumer = consumer.is_none();
    let row = move |entry: PendingEntry| {
        let mut values = vec![reply::id(entry.id)];
        values.extend(names_consumer.then(|| reply::string(&entry.consumer)));
        values.extend([now_ms.saturating_sub(entry.idle_ms), entry.delivery_count].map(reply::integer));
        values
    };
    pending::list_as(relay, group, PendingFilter { consumer, ..PendingFilter::default() }, count, row).await
}

async fn correct_position(
    relay: &mut Relay,
    record: &mut Record<'_>,
    group: &StockGroup<'_>,
    later: Later,
) -> Answered<GroupFigures> {
    let figures = group.figures(reply::as_count(record.get("lag")?), later).await?;
    let if_known = |count: Option<u64>| count.map_or(reply::null(relay.state.uses_resp3), reply::integer);
    record.set("last-delivered-id", reply::id(figures.last_delivered));
    record.set("lag", if_known(figures.lag));
    record.set("entries-read", if_known(figures.entries_read));
    Ok(figures)
}

fn records(list: &[u8]) -> Answered<Vec<Record<'_>>> {
    Ok(reply::elements(list)?.into_iter().map(Record::parse).collect::<Result<_, _>>()?)
}

fn clients_groups(list: &[u8]) -> Answered<Vec<Record<'_>>> {
    let mut groups = records(list)?;
    groups.retain(|group| !group.name().is_ok_and(|name| name.starts_with(RESERVED_GROUP_PREFIX)));
    Ok(groups)
}
