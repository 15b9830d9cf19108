//! The library's clients in a fault run. They judge nothing: each only writes lines to the journal.

use std::future::ready;
use std::path::PathBuf;
use std::time::Duration;

use echomq::{
    Bus, Delivery, EntryId, Error, ErrorKind, Event, Group, Job, Queue, Result, Selection, Start, Stream,
    Verdict, Window,
};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::journal::{Line, Recorder};
use super::scenario::Scenario;
use super::{gateway_app, shop, stock_actors};
use crate::support::*;

pub const TIMEOUT: Duration = Duration::from_millis(500);
pub const CLAIM_AFTER: Duration = Duration::from_millis(200);
/// The key whose events each name the one before, and are appended only if that is still the last.
pub const COUNTER: &str = "counter";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Actor {
    Writer,
    Counter,
    Member,
    OrderedMember,
    Reader,
    Follower,
    Table,
    Worker,
    Eraser,
    Archiver,
    StockProducer,
    StockMember,
    RoomOwner,
    /// This says which of the two it is.
    Gateway(usize),
    AppProducer,
    AppMember,
    AppQueueWorker,
    ShopCustomer,
    ShopFulfiller,
}

/// All that an actor's process is told.
#[derive(Serialize, Deserialize)]
pub struct Role {
    pub actor: Actor,
    pub scenario: Scenario,
    pub own_seed: u64,
    pub url: String,
    pub archive: String,
    pub journal: PathBuf,
    pub gateway_ports: [u16; 2],
}

pub struct Stage {
    pub name: String,
    pub scenario: Scenario,
    pub journal: Recorder,
    pub rng: Rng,
}

pub async fn act(role: Role) {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(tracing::Level::WARN).init();
    let mut stage = Stage {
        name: role.own_seed.to_string(),
        scenario: role.scenario,
        journal: Recorder::at(&role.journal),
        rng: Rng::with_seed(role.own_seed),
    };
    if matches!(role.actor, Actor::StockProducer | Actor::StockMember | Actor::RoomOwner) {
        return stock_actors::act(role.actor, &role.url, stage).await;
    }
    if matches!(role.actor, Actor::AppProducer | Actor::AppMember | Actor::AppQueueWorker) {
        return stock_actors::act_through_gateways(role.actor, role.gateway_ports, stage).await;
    }

    let builder = Bus::builder().url(role.url).archive(role.archive).timeout(TIMEOUT);
    let builder = builder.archive_setting("AWS_TIMEOUT", "600ms");
    let bus = loop {
        match builder.clone().connect().await {
            Ok(bus) => break bus,
            Err(error) => stage.excuse(&error).await,
        }
    };
    let stream = log(&bus);
    let is_archiver = matches!(role.actor, Actor::Archiver | Actor::Gateway(_));
    let _archiver =
        is_archiver.then(|| bus.archiver().tick(MS * 15).max_delay(MS * 40).grace(MS * 50).spawn());
    for round in 0.. {
        let outcome = match role.actor {
            Actor::Writer => stage.write(&stream, round).await,
            Actor::Counter => stage.count(&stream, round).await,
            Actor::Eraser => stage.erase(&stream, round).await,
            Actor::Reader => stage.read(&stream).await,
            Actor::Follower => stage.follow(&stream, round).await,
            Actor::Table => stage.table(&stream).await,
            Actor::Member => consume(stream.group("ours", Start::Existing), "ours", &stage.journal).await,
            Actor::OrderedMember => consume_in_order(ordered_group(&stream), &stage.journal).await,
            Actor::ShopCustomer => shop::trade(&bus, &mut stage).await,
            Actor::ShopFulfiller => shop::fulfil(&bus, false).await,
            Actor::Worker => work(&bus.queue("test").unwrap(), false, &stage.journal).await,
            Actor::Gateway(which) => gateway_app::serve(&bus, &builder, role.gateway_ports[which]).await,
            // Sweeps on demand take no lease, so archivers really do race.
            _ => stream.sweep().await.map(|_| stage.journal.write(Line::Swept)),
        };
        if let Err(error) = outcome {
            stage.excuse(&error).await;
        }
        tokio::time::sleep(MS * stage.rng.u32(..if is_archiver { 200 } else { 20 })).await;
    }
}

impl Stage {
    pub async fn excuse(&self, error: &Error) {
        let is_excused = match error.kind() {
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => true,
            ErrorKind::HistoryMissing => self.scenario.rolls_back(),
            _ => false,
        };
        if is_excused {
            tracing::warn!(%error, "an actor goes on");
        } else {
            self.journal.write(Line::Error(format!("{error:?}")));
        }
        tokio::time::sleep(MS * 10).await;
    }

    async fn write(&mut self, stream: &Stream, round: u64) -> Result<()> {
        let (batch, size, has_job) = ((self.name.clone(), round), self.rng.u64(1..60), self.rng.u8(..4) == 0);
        let event = |n| {
            let key = self.rng.u8(..20).to_string();
            numbered(n).field("writer", &self.name).field("batch", round.to_string()).field("k", key)
        };
        let mut append = stream.append_all((0..size).map(event));
        if has_job {
            append = append.enqueue(serde_json::to_string(&batch).unwrap());
        }
        self.journal.write(Line::Tried { batch: batch.clone(), size, has_job });
        let outcome = append.await;
        self.note_outcome(round, outcome.as_ref().map(|ids| ids.iter().map(|id| id.entry()).collect()));
        outcome.map(drop)
    }

    /// Appends some events under a key of their own, leaves the other actors a moment to meet them, and erases them.
    async fn erase(&mut self, stream: &Stream, round: u64) -> Result<()> {
        let (key, size) = (format!("secret-{}-{round}", self.name), self.rng.u64(1..5));
        let event = |n| with_key(n, &key).field("writer", &self.name).field("batch", round.to_string());
        self.journal.write(Line::Tried { batch: (self.name.clone(), round), size, has_job: false });
        let ids: Vec<_> =
            stream.append_all((0..size).map(event)).await?.iter().map(|id| id.entry()).collect();
        tokio::time::sleep(MS * self.rng.u32(..600)).await;

        self.journal.write(Line::Erasing { ids: ids.clone() });
        let erased = loop {
            match stream.erase(&Selection::Key(key.clone().into())).await {
                Ok(erased) => break erased,
                Err(error) => self.excuse(&error).await,
            }
        };
        let still_read =
            ids_of(&stream.read(..).key(&key).allow_gaps().next_batch().await?.unwrap_or_default());
        self.journal.write(Line::Erased { ids, found_all: erased.events == size, still_read });
        Ok(())
    }

    fn note_outcome(&self, round: u64, outcome: Result<Vec<EntryId>, &Error>) {
        let batch = (self.name.clone(), round);
        match outcome {
            Ok(ids) => self.journal.write(Line::Appended { batch, ids }),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
            Err(_) => self.journal.write(Line::Refused { batch }),
        }
    }

    async fn count(&mut self, stream: &Stream, round: u64) -> Result<()> {
        let mut read = stream.read(..).key(COUNTER).reverse().limit(1).allow_gaps();
        let last = read.next_batch().await?.map(|events| events[0].id());
        if !read.gaps().is_empty() {
            let batch = (self.name.clone(), round);
            self.journal.write(Line::CounterWarned { batch, told: read.gaps().to_vec() });
        }
        let event =
            numbered(0).field("writer", &self.name).field("batch", round.to_string()).field("k", COUNTER);
        let event = event.field("previous", last.map_or(EntryId::MIN, |id| id.entry()).to_string());

        self.journal.write(Line::Tried { batch: (self.name.clone(), round), size: 1, has_job: false });
        let outcome = stream.append(event).expect_key(COUNTER, last).await;
        self.note_outcome(round, outcome.as_ref().map(|id| vec![id.entry()]));
        match outcome {
            Ok(_) => self.journal.write(Line::Counted),
            // The other counter was first.
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Returns where a read starts: at the beginning, or a little before the top.
    fn pick_start(&mut self, top: EntryId) -> EntryId {
        if self.rng.u8(..3) == 0 { EntryId::MIN } else { EntryId::new(top.ms() - self.rng.u64(1..500), 0) }
    }

    async fn read(&mut self, stream: &Stream) -> Result<()> {
        let Some(through) = stream.top().await?.map(|top| top.entry()) else { return Ok(()) };
        let (after, is_reverse) = (self.pick_start(through), self.rng.bool());
        let events = stream.read(Window::ALL.after(after).through(through)).allow_gaps();
        let mut events = if is_reverse { events.reverse() } else { events };
        let mut ids = Vec::new();
        while let Some(batch) = events.next_batch().await? {
            ids.extend(ids_of(&batch));
            tokio::time::sleep(MS * self.rng.u32(..15)).await;
        }
        self.journal.write(Line::Read { after, through, is_reverse, ids, told: events.gaps().to_vec() });
        Ok(())
    }

    async fn follow(&mut self, stream: &Stream, round: u64) -> Result<()> {
        let Some(top) = stream.top().await? else { return Ok(()) };
        let after = self.pick_start(top.entry());
        let mut events = stream.read(Window::ALL.after(after)).follow().allow_gaps();
        let mut gaps_written = 0;
        while let Some(batch) = events.next_batch().await? {
            let told = events.gaps()[gaps_written..].to_vec();
            gaps_written += told.len();
            let follower = format!("{}/{round}", self.name);
            self.journal.write(Line::Followed { follower, after, told, ids: ids_of(&batch) });
        }
        Ok(())
    }

    async fn table(&self, stream: &Stream) -> Result<()> {
        let table = stream.table("k").allow_gaps().follow().await?;
        loop {
            match table
                .read(|table| (table.id, table.state.iter().map(|(_, row)| row.id().entry()).collect()))
            {
                Ok((Some(id), rows)) => self.journal.write(Line::Table { reached: id.entry(), rows }),
                Ok((None, _)) => {}
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(MS * 40).await;
        }
    }
}

fn ids_of(events: &[Event]) -> Vec<EntryId> {
    events.iter().map(|event| event.id().entry()).collect()
}

/// What the group loses is on record in its `lost`, which the checker is given.
pub async fn consume(group: Group, name: &str, journal: &Recorder) -> Result<()> {
    let handler = |event: Delivery| {
        journal.write(Line::Handled { group: name.to_owned(), id: event.id().entry() });
        async {}
    };
    group.concurrency(128).claim_after(CLAIM_AFTER).max_attempts(1000).allow_gaps().run(handler).await
}

pub const ORDERED_GROUP: &str = "ordered";

pub fn ordered_group(stream: &Stream) -> Group {
    stream.group(ORDERED_GROUP, Start::Beginning).order_by("k").across_members()
}

/// Some attempts fail, since a retry is what lets a later event overtake.
pub async fn consume_in_order(group: Group, journal: &Recorder) -> Result<()> {
    let handler = |event: Delivery| {
        let id = event.id().entry();
        journal.write(Line::Handled { group: ORDERED_GROUP.to_owned(), id });
        if fastrand::u8(..50) == 0 {
            return ready(Verdict::RetryAfter(MS * 3, "the fault run says so".into()));
        }
        journal.write(Line::Finished { id });
        ready(Verdict::Done)
    };
    group.concurrency(128).claim_after(CLAIM_AFTER).max_attempts(1000).allow_gaps().run(handler).await
}

pub async fn work(queue: &Queue, until_drained: bool, journal: &Recorder) -> Result<()> {
    let handler = |job: Job| {
        journal.write(Line::JobRan { batch: serde_json::from_slice(job.payload()).unwrap() });
        async {}
    };
    let worker = queue.worker().concurrency(16).claim_after(CLAIM_AFTER).max_attempts(1000);
    if until_drained { worker.drain() } else { worker }.run(handler).await
}
