//! What commands and loads cost as an entity grows, on MinIO behind a proxy that counts its requests.

use std::time::Instant;

use echomq::{Bus, Decider, NewEvent, Policy, Snapshot, Stream};
use serde::{Deserialize, Serialize};
use testkit::{FaultyStore, Minio, Valkey};

use crate::measure::Outcome;
use crate::report::Target::AtMost;
use crate::report::{Report, Rounds, Target};

const SNAPSHOT_EVERY: u64 = 100;
/// This many events of other keys follow each event of an entity that is spread out.
const OTHERS_BETWEEN: u64 = 999;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Counter(u64);

#[derive(Serialize, Deserialize)]
struct Added {
    n: u64,
}

impl Decider for Counter {
    type Command = u64;
    type Event = Added;
    type Error = &'static str;

    fn decide(&self, &n: &u64) -> Result<Vec<Added>, &'static str> {
        Ok(vec![Added { n }])
    }

    fn apply(&mut self, added: &Added) {
        self.0 += added.n;
    }
}

impl Snapshot for Counter {
    const NAME: &str = "counter";
    const VERSION: u32 = 1;
}

pub fn targets(report: &Report) -> Vec<(&'static str, Rounds, Target)> {
    let ratio = |case: &str, base: &str| report.values(case) / report.values(base);
    vec![
        (
            "a command on a cached entity of 50,000 events / of 5",
            ratio("command, cached, 50,000 events", "command, cached, 5 events"),
            AtMost(1.5),
        ),
        (
            "its first load with snapshots / a command on one of 5",
            ratio("first load, 50,000 events, snapshots", "command, cached, 5 events"),
            AtMost(10.0),
        ),
        (
            "its first load with snapshots / a load of one of 5",
            ratio("first load, 50,000 events, snapshots", "load, 5 events"),
            AtMost(10.0),
        ),
        ("loading 33 events / 32", ratio("load, 33 events", "load, 32 events"), AtMost(2.0)),
        (
            "loading 100 events in 100 segments, warm / in memory",
            ratio("load, 100 events in 100 segments, warm", "load, 100 events in memory"),
            AtMost(10.0),
        ),
        (
            "store requests for commands on keys in memory",
            report.values("commands: store requests"),
            AtMost(0.0),
        ),
    ]
}

pub async fn run(report: &mut Report, is_tiny: bool, rounds: usize) -> Outcome {
    let minio = Minio::start().await.ok_or("the benchmark needs MinIO")?;
    let (proxy, server, folder) =
        (FaultyStore::before(&minio).await, Valkey::start().await, tempfile::tempdir()?);
    let connect = async |settings: Vec<(String, String)>, name: &str| {
        let builder =
            Bus::builder().url(server.url()).archive(minio.url("entities")).dir(folder.path().join(name));
        settings
            .into_iter()
            .fold(builder, |builder, (name, value)| builder.archive_setting(name, value))
            .connect()
            .await
    };
    let (service, archiver) =
        (connect(proxy.env(), "service").await?, connect(minio.env(), "archiver").await?);
    let (many, spread, trials) = if is_tiny { (500, 4, 5) } else { (50_000, 100, 200) };

    // These are archived and stay in memory too, as the recent events of a service are.
    let live = archiver.stream("bench", "live")?;
    live.set_policy(Policy::archive().key_field("key")).await?;
    add_events(&live, (0..many).map(|_| "long".to_owned())).await?;
    for step in 0..spread {
        let sizes = [5, 32, 33, spread].into_iter().filter(|size| step < *size);
        add_events(&live, sizes.map(|size| format!("of {size}")).chain(others())).await?;
    }
    live.sweep().await?;
    let archived = spread_over_segments(&archiver, spread).await?;

    let mut case = Case { report, trials, live: service.open(live.name().clone()) };
    case.first_load_without_snapshots(many).await?;
    for round in 0..rounds {
        case.loads(spread).await?;
        let cold = connect(proxy.env(), &format!("cold {round}")).await?.open(archived.name().clone());
        case.archived_loads(&cold, spread).await?;
        case.commands(&live, &proxy, round).await?;
    }
    Ok(())
}

fn others() -> impl Iterator<Item = String> {
    (0..OTHERS_BETWEEN).map(|_| format!("other {}", fastrand::u32(..10_000)))
}

async fn add_events(stream: &Stream, keys: impl Iterator<Item = String>) -> Outcome {
    let events: Vec<_> = keys.map(|key| NewEvent::new().field("n", "1").field("key", key)).collect();
    for batch in events.chunks(NewEvent::MAX_BATCH_LEN) {
        stream.append_all(batch.to_vec()).await?;
    }
    Ok(())
}

/// Each segment gets one event of the key `spread`.
async fn spread_over_segments(bus: &Bus, segments: u64) -> Outcome<Stream> {
    let stream = bus.stream("bench", "archived")?;
    stream.set_policy(Policy::archive().max_len(0).exact(true).key_field("key")).await?;
    for _ in 0..segments {
        // A sweep merges segments of less than 1 MiB, so the other events carry text that does not compress.
        let padded = |key| {
            NewEvent::new()
                .field("key", key)
                .field("note", String::from_iter((0..2000).map(|_| fastrand::alphanumeric())))
        };
        stream.append_all(others().map(padded)).await?;
        add_events(&stream, ["spread".to_owned()].into_iter()).await?;
        stream.sweep().await?;
    }
    assert_eq!(stream.segments().await?.len() as u64, segments);
    Ok(stream)
}

struct Case<'a> {
    report: &'a mut Report,
    trials: usize,
    live: Stream,
}

impl Case<'_> {
    /// Notes the median time of the trials, each of which is told its number.
    async fn time(
        &mut self,
        name: &str,
        trials: usize,
        mut trial: impl AsyncFnMut(usize) -> Outcome,
    ) -> Outcome {
        let mut times = Vec::new();
        for number in 0..trials {
            let began = Instant::now();
            trial(number).await?;
            times.push(began.elapsed());
        }
        times.sort();
        self.report.note(name, "µs", times[trials / 2].as_secs_f64() * 1e6);
        Ok(())
    }

    async fn time_load(
        &mut self,
        name: &str,
        trials: usize,
        stream: &Stream,
        key: &str,
        events: u64,
    ) -> Outcome {
        let entity = stream.entity::<Counter>(key);
        self.time(name, trials, async |_| {
            assert_eq!(entity.load().await?.state.0, events);
            Ok(())
        })
        .await
    }

    async fn first_load_without_snapshots(&mut self, events: u64) -> Outcome {
        self.time_load("load, 50,000 events, no snapshots", 3, &self.live.clone(), "long", events).await
    }

    async fn loads(&mut self, spread: u64) -> Outcome {
        let live = self.live.clone();
        for size in [5, 32, 33] {
            self.time_load(
                &format!("load, {size} events"),
                self.trials,
                &live,
                &format!("of {size}"),
                size.min(spread),
            )
            .await?;
        }
        self.time_load("load, 100 events in memory", self.trials, &live, &format!("of {spread}"), spread)
            .await
    }

    async fn archived_loads(&mut self, stream: &Stream, spread: u64) -> Outcome {
        self.time_load("load, 100 events in 100 segments, cold", 1, stream, "spread", spread).await?;
        self.time_load("load, 100 events in 100 segments, warm", self.trials, stream, "spread", spread).await
    }

    /// `archivers_stream` is another client's handle, whose sweeps the service hears of only from the server.
    async fn commands(&mut self, archivers_stream: &Stream, proxy: &FaultyStore, round: usize) -> Outcome {
        let with_snapshots = self.live.entities::<Counter>().snapshot_every(SNAPSHOT_EVERY);
        let cached = with_snapshots.clone().cached(10_000);
        let small_key = |trial| format!("small {round} {trial}");
        add_events(&self.live, (0..self.trials * 5).map(|event| small_key(event / 5))).await?;
        for key in (0..self.trials).map(small_key).chain(["long".to_owned()]) {
            cached.get(key).load().await?;
        }
        archivers_stream.sweep().await?;
        proxy.clear();

        let execute = async |key: String| Outcome::Ok(cached.get(key).execute(&1).await?.map(drop)?);
        self.time("command, cached, 5 events", self.trials, async |trial| execute(small_key(trial)).await)
            .await?;
        self.time("command, cached, 50,000 events", self.trials, async |_| execute("long".to_owned()).await)
            .await?;

        // This is the worst case, in which one more event would bring the next snapshot.
        self.live.entities::<Counter>().snapshot_every(1).get("long").load().await?;
        add_events(&self.live, (1..SNAPSHOT_EVERY).map(|_| "long".to_owned())).await?;
        let expected =
            self.live.entities::<Counter>().snapshot_every(u64::MAX).get("long").load().await?.state.0;
        self.time("first load, 50,000 events, snapshots", self.trials, async |_| {
            assert_eq!(with_snapshots.get("long").load().await?.state.0, expected);
            Ok(())
        })
        .await?;

        self.live.entity::<Counter>(small_key(0)).execute(&1).await??;
        self.report.note("commands: store requests", "requests", proxy.requests().len() as f64);
        Ok(())
    }
}
