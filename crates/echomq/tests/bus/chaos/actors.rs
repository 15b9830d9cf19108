//! The clients of a fault run. They judge nothing: each only writes lines to the journal.
//!
//! | line | means |
//! |---|---|
//! | `try WRITER BATCH SIZE` | a batch is about to be sent |
//! | `ok WRITER BATCH FIRST LAST`, `refused WRITER BATCH` | how it ended, if that is known |
//! | `read DIRECTION AFTER THROUGH COUNT DIGEST` | a read of that range ended, with those ids |
//! | `handled ID` | a group's handler was given an event |
//! | `table ID DIGEST` | a table that reached that id had rows with those ids |
//! | `error TEXT` | a call failed in a way that no fault excuses |

use std::time::Duration;

use echomq::{Bus, EntryId, Error, ErrorKind, Group, NewEvent, Result, Start, Stream, Window};
use fastrand::Rng;

use super::checker::digest;
use crate::support::*;

pub const TIMEOUT: Duration = Duration::from_millis(500);

pub async fn act(role: &str) {
    let [actor, seed, url, archive, journal] = role.splitn(5, ' ').collect::<Vec<_>>()[..] else {
        panic!("{role}")
    };
    let (journal, mut rng) = (Journal::at(journal), Rng::with_seed(seed.parse().unwrap()));
    let builder =
        Bus::builder().url(url).archive(archive).archive_setting("AWS_TIMEOUT", "600ms").timeout(TIMEOUT);
    let bus = loop {
        match builder.clone().connect().await {
            Ok(bus) => break bus,
            Err(error) => excuse(&error, &journal).await,
        }
    };
    let stream = log(&bus);
    let _archiver =
        (actor == "archiver").then(|| bus.archiver().tick(MS * 15).max_delay(MS * 40).grace(MS * 50).spawn());
    for round in 0.. {
        let outcome = match actor {
            "writer" => write(&stream, seed, round, &mut rng, &journal).await,
            "reader" => read(&stream, &mut rng, &journal).await,
            "table" => table(&stream, &journal).await,
            "member" => {
                consume(stream.group("g", Start::Existing), &journal).await;
                Ok(())
            }
            // Sweeps on demand take no lease, so archivers really do race.
            _ => stream.sweep().await.map(|_| journal.write("swept")),
        };
        if let Err(error) = outcome {
            excuse(&error, &journal).await;
        }
        tokio::time::sleep(MS * rng.u32(..if actor == "archiver" { 200 } else { 10 })).await;
    }
}

async fn excuse(error: &Error, journal: &Journal) {
    if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) {
        journal.write(format_args!("error {error:?}"));
    }
    tokio::time::sleep(MS * 10).await;
}

async fn write(stream: &Stream, writer: &str, batch: u64, rng: &mut Rng, journal: &Journal) -> Result<()> {
    let size = rng.u64(1..60);
    let event = |n| {
        numbered(n)
            .field("writer", writer)
            .field("batch", batch.to_string())
            .field("k", rng.u8(..20).to_string())
    };
    let events: Vec<NewEvent> = (0..size).map(event).collect();
    journal.write(format_args!("try {writer} {batch} {size}"));
    let outcome = stream.append_all(events).await;
    match &outcome {
        Ok(ids) => journal.write(format_args!("ok {writer} {batch} {} {}", ids[0], ids[ids.len() - 1])),
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
        Err(_) => journal.write(format_args!("refused {writer} {batch}")),
    }
    outcome.map(drop)
}

async fn read(stream: &Stream, rng: &mut Rng, journal: &Journal) -> Result<()> {
    let Some(top) = stream.top().await? else { return Ok(()) };
    let after = if rng.bool() { EntryId::MIN } else { EntryId::new(top.entry().ms() - rng.u64(1..500), 0) };
    let (direction, events) =
        (["forwards", "backwards"][rng.usize(..2)], stream.read(Window::ALL.after(after).through(top)));
    let (mut events, mut ids) =
        (if direction == "backwards" { events.reverse() } else { events }, Vec::new());
    while let Some(batch) = events.next_batch().await? {
        ids.extend(batch.iter().map(|event| event.id()));
        tokio::time::sleep(MS * rng.u32(..15)).await;
    }
    journal.write(format_args!(
        "read {direction} {after} {top} {} {}",
        ids.len(),
        digest(ids.iter().copied())
    ));
    Ok(())
}

async fn table(stream: &Stream, journal: &Journal) -> Result<()> {
    let table = stream.table("k").follow().await?;
    loop {
        match table.read(|table| (table.id, digest(table.state.iter().map(|(_, row)| row.id())))) {
            Ok((Some(id), rows)) => journal.write(format_args!("table {id} {rows}")),
            Ok((None, _)) => {}
            Err(error) => excuse(&error, journal).await,
        }
        tokio::time::sleep(MS * 40).await;
    }
}

pub async fn consume(group: Group, journal: &Journal) {
    let handler = |event: echomq::Delivery| {
        journal.write(format_args!("handled {}", event.id()));
        async {}
    };
    if let Err(error) = group.concurrency(128).claim_after(MS * 200).max_attempts(1000).run(handler).await {
        excuse(&error, journal).await;
    }
}
