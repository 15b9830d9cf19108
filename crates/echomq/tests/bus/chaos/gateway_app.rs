//! An application of a fault run that knows only the ports of two gateways, and takes whichever answers.
//!
//! It has a stream that its producer caps, and a queue whose consumers delete what they have finished.

use std::collections::HashSet;

use echomq::{Bus, BusBuilder, EntryId, Stream};
use redis::RedisResult;
use redis::streams::{StreamAutoClaimReply, StreamId, StreamRangeReply, StreamReadReply};
use testkit::Stock;
use tokio::net::TcpListener;

use super::actors::Stage;
use super::journal::{Line, Recorder};
use super::scenario::Scenario;
use super::server::persist;
use crate::support::*;

pub const CAPPED: &str = "capped";
pub const QUEUE: &str = "queue";
const GROUP: &str = "app";

pub fn streams(bus: &Bus) -> [Stream; 2] {
    [raw(bus, CAPPED), raw(bus, QUEUE)]
}

/// Serves until the process is killed. The process before this one may still have the port for a moment.
pub async fn serve(bus: &Bus, builder: &BusBuilder, port: u16) -> echomq::Result<()> {
    let Ok(listener) = TcpListener::bind(("127.0.0.1", port)).await else { return Ok(()) };
    echomq_server::Gateway::new(listener, bus.clone(), builder.clone()).await?.run().await
}

pub async fn produce(client: &Stock, stage: &mut Stage) -> RedisResult<()> {
    loop {
        let (key, trim) = match stage.rng.u8(..4) {
            0 => (CAPPED, &["MAXLEN", "0"][..]),
            1 => (CAPPED, &["MAXLEN", "~", "20"][..]),
            _ => (QUEUE, &[][..]),
        };
        let mut pipeline = redis::pipe();
        if stage.rng.bool() {
            pipeline.atomic();
        }
        for _ in 0..stage.rng.u8(1..12) {
            pipeline.cmd("XADD").arg(key).arg(trim).arg(&["*", "n", "0"]);
        }
        let ids: Vec<String> = pipeline.query_async(&mut client.connection()).await?;
        stage.journal.write(Line::AppAppended {
            key: key.to_owned(),
            ids: ids.iter().map(|id| id.parse().unwrap()).collect(),
        });
        tokio::time::sleep(MS * stage.rng.u32(..20)).await;
    }
}

/// Each life of a consumer has a new name, so only a claim can rescue what the last one left.
pub async fn consume(client: &Stock, key: &str, stage: &mut Stage) -> RedisResult<()> {
    let created = client.try_run::<()>(&["XGROUP", "CREATE", key, GROUP, "0", "MKSTREAM"]).await;
    if created.as_ref().is_err_and(|error| error.code() != Some("BUSYGROUP")) {
        return created;
    }
    loop {
        // A consumer that falls behind is what makes trims pass the group.
        tokio::time::sleep(MS * stage.rng.u32(..60)).await;
        consume_some(client, key, &stage.name, "200", &stage.journal).await?;
    }
}

/// Returns how many events it has handled.
async fn consume_some(
    client: &Stock,
    key: &str,
    name: &str,
    min_idle_ms: &str,
    journal: &Recorder,
) -> RedisResult<usize> {
    let claimed: StreamAutoClaimReply =
        client.try_run(&["XAUTOCLAIM", key, GROUP, name, min_idle_ms, "0"]).await?;
    let read = ["XREADGROUP", "GROUP", GROUP, name, "COUNT", "40", "BLOCK", "20", "STREAMS", key, ">"];
    let read: StreamReadReply = client.try_run(&read).await?;
    let entries = claimed.claimed.iter().chain(read.keys.iter().flat_map(|key| &key.ids));
    let texts: Vec<&str> = entries.map(|entry| &*entry.id).collect();
    if texts.is_empty() {
        return Ok(claimed.deleted_ids.len());
    }
    let ids: Vec<EntryId> = texts.iter().map(|id| id.parse().unwrap()).collect();
    journal.write(Line::AppHandled { key: key.to_owned(), ids: ids.clone() });

    let mut finish = redis::pipe();
    finish.atomic().cmd("XACK").arg(key).arg(GROUP).arg(&texts);
    if key == QUEUE {
        finish.cmd("XDEL").arg(key).arg(&texts);
    }
    finish.exec_async(&mut client.connection()).await?;
    if key == QUEUE {
        journal.write(Line::AppDeleted { ids });
    }
    Ok(texts.len())
}

/// Has the groups finish through a gateway of the run's own, and returns the ids that the queue still shows.
pub async fn finish(bus: &Bus, builder: &BusBuilder, journal: &Recorder) -> Vec<EntryId> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    for stream in streams(bus) {
        persist(async || stream.sweep().await).await;
    }
    let gateway = tokio::spawn(
        echomq_server::Gateway::new(listener, bus.clone(), builder.clone()).await.unwrap().run(),
    );
    let client = Stock::connect(&url).await.unwrap();
    for key in [CAPPED, QUEUE] {
        // A group is told of each gap once, and then goes on.
        let is_told_of_gap = |error: &redis::RedisError| error.code() == Some("NOHISTORY");
        while match consume_some(&client, key, "last", "0", journal).await {
            Err(error) if is_told_of_gap(&error) => true,
            handled => handled.unwrap() > 0,
        } {}
    }
    let shown = client.try_run::<StreamRangeReply>(&["XRANGE", QUEUE, "-", "+"]).await;
    gateway.abort();
    // A rollback may have left a gap, and what is shown is not checked after one.
    shown
        .map_or(Vec::new(), |shown| shown.ids.iter().map(|StreamId { id, .. }| id.parse().unwrap()).collect())
}

/// Returns a sentence for each thing that is wrong.
pub async fn check(
    bus: &Bus,
    scenario: Scenario,
    journal: &[Line],
    shown_in_queue: &[EntryId],
) -> Vec<String> {
    let mut broken = Vec::new();
    for (key, stream) in [CAPPED, QUEUE].into_iter().zip(streams(bus)) {
        let log: HashSet<_> =
            events(stream.read(..).allow_gaps()).await.iter().map(|event| event.id().entry()).collect();
        let (mut appended, mut handled) = (HashSet::new(), HashSet::new());
        for line in journal {
            match line {
                Line::AppAppended { key: its_key, ids } if its_key == key => appended.extend(ids),
                Line::AppHandled { key: its_key, ids } if its_key == key => handled.extend(ids),
                _ => {}
            }
        }
        if let Some(missed) = log.iter().find(|id| !handled.contains(*id)) {
            broken.push(format!("law 5: the group of {key} at the gateway never got {missed}"));
        }
        // Only a server that goes back in time may lose events. No trim or delete through a gateway may.
        let gaps = stream.info().await.unwrap().gaps;
        let lost = appended.iter().chain(&handled).find(|id: &&EntryId| !log.contains(*id));
        if !scenario.rolls_back() && (lost.is_some() || !gaps.is_empty()) {
            broken
                .push(format!("law 3: {key} has lost {lost:?} through a gateway, and has the gaps {gaps:?}"));
        }
    }

    let is_deleted = |id: &&EntryId| {
        journal.iter().any(|line| matches!(line, Line::AppDeleted { ids } if ids.contains(id)))
    };
    if let Some(id) = shown_in_queue.iter().find(is_deleted).filter(|_| !scenario.rolls_back()) {
        broken.push(format!("{id} was deleted through a gateway, and is shown again"));
    }
    broken
}
