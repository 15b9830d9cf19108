//! What a daemon costs with many streams under one pattern, on MinIO behind a proxy that counts its requests.

use std::ops::Range;
use std::time::{Duration, Instant};

use echomq::Policy;
use testkit::{Fault, FaultyStore, Minio, Valkey};

use crate::daemon::{Daemon, Store, time_until};
use crate::measure::{Outcome, cpu_micros_of};
use crate::report::Target::AtMost;
use crate::report::{Report, Rounds, Target};

struct Sizes {
    streams: u64,
    keys: u64,
    idle_time: Duration,
    /// How often the quick cases are repeated.
    trials: u64,
    /// These streams are each swept this many times, once in a tick.
    swept_streams: u64,
    sweeps: u64,
}

const FULL: Sizes = Sizes {
    streams: 10_000,
    keys: 100_000,
    idle_time: Duration::from_secs(30),
    trials: 5,
    swept_streams: 10,
    sweeps: 140,
};
const TINY: Sizes = Sizes {
    streams: 100,
    keys: 1000,
    idle_time: Duration::from_secs(1),
    trials: 1,
    swept_streams: 2,
    sweeps: 2,
};

pub fn targets(report: &Report) -> Vec<(&'static str, Rounds, Target)> {
    let value = |case: &str| report.values(case);
    let growth = |figure: &str| {
        value(&format!("idle, all streams: {figure}")) / value(&format!("idle, a tenth: {figure}"))
    };
    vec![
        (
            "10,000 idle streams: server commands a second",
            value("idle, all streams: commands"),
            AtMost(200.0),
        ),
        ("10,000 idle streams: % of a core", value("idle, all streams: CPU"), AtMost(1.0)),
        ("10,000 idle streams: peak MiB", value("idle, all streams: peak memory"), AtMost(150.0)),
        ("10,000 idle streams: store requests", value("idle, all streams: store requests"), AtMost(0.0)),
        ("ten times the streams: commands", growth("commands"), AtMost(2.0)),
        ("ten times the streams: CPU", growth("CPU"), AtMost(2.0)),
        ("ten times the streams: memory", growth("peak memory"), AtMost(2.0)),
        (
            "seconds to find a new key among 100,000, the worst",
            value("finding a new key, the worst"),
            AtMost(10.0),
        ),
        (
            "seconds to archive an idle stream's event, the worst",
            value("archiving an event, the worst"),
            AtMost(2.0),
        ),
        ("ms for `/metrics`, the worst", value("a scrape, the worst"), AtMost(100.0)),
        ("the same with the store down", value("a scrape with the store down, the worst"), AtMost(100.0)),
        ("store requests for each small sweep", value("small sweeps: requests each"), AtMost(2.5)),
        ("lists among them", value("small sweeps: lists"), AtMost(0.0)),
    ]
}

pub async fn run(report: &mut Report, is_tiny: bool) -> Outcome {
    let sizes = if is_tiny { TINY } else { FULL };
    let minio = Minio::start().await.ok_or("the benchmark needs MinIO")?;
    let proxy = FaultyStore::before(&minio).await;
    let store = Store { url: Some(minio.url("many")), env: proxy.env() };
    // With this limit, each event takes its stream over it.
    let daemon =
        Daemon::start(Valkey::start().await, store, Policy::archive().max_len(0).exact(true)).await?;
    let mut case = Case { report, daemon, proxy, sizes, events: 0 };

    let (tenth, all) = (case.sizes.streams / 10, case.sizes.streams);
    case.add_streams(0..tenth).await?;
    case.idle("a tenth").await?;
    case.add_streams(tenth..all).await?;
    case.idle("all streams").await?;
    case.scrapes("a scrape, the worst").await?;
    case.events_on_idle_streams().await?;
    case.small_sweeps().await?;
    case.new_keys().await?;

    case.proxy.set_rule(|_| Fault::Stall(Duration::from_secs(600)));
    case.add_one_to_each(0..tenth).await?;
    case.scrapes("a scrape with the store down, the worst").await
}

struct Case<'a> {
    report: &'a mut Report,
    daemon: Daemon,
    proxy: FaultyStore,
    sizes: Sizes,
    /// How many events have been added to all the streams together.
    events: u64,
}

impl Case<'_> {
    async fn add_one_to_each(&mut self, rooms: Range<u64>) -> Outcome {
        let mut pipeline = redis::pipe();
        for room in rooms {
            pipeline.cmd("XADD").arg(format!("room:{room}")).arg(&["*", "text", "hello"]).ignore();
            self.events += 1;
        }
        Ok(pipeline.exec_async(&mut self.daemon.stock.connection()).await?)
    }

    async fn wait_until_archived(&self) -> Outcome<Duration> {
        self.daemon.wait_for_gauge("emq_archived_events", self.events).await
    }

    async fn add_streams(&mut self, rooms: Range<u64>) -> Outcome {
        self.proxy.clear();
        self.add_one_to_each(rooms.clone()).await?;
        let count = (rooms.end - rooms.start) as f64;
        let seconds = self.wait_until_archived().await?.as_secs_f64();
        self.report.note("new streams found and archived", "streams/s", count / seconds);
        self.report.note(
            "a new stream's requests, with its first sweep",
            "requests",
            self.proxy.requests().len() as f64 / count,
        );
        Ok(())
    }

    async fn idle(&mut self, name: &str) -> Outcome {
        // The last sweeps are followed by a look or two, which are no part of being idle.
        tokio::time::sleep(self.sizes.idle_time / 6).await;
        let cpu = || [self.daemon.process.pid(), self.daemon.server.pid()].map(cpu_micros_of);
        self.proxy.clear();
        let (commands_before, cpu_before) =
            (self.daemon.server_figure("total_commands_processed").await?, cpu());
        tokio::time::sleep(self.sizes.idle_time).await;
        let commands = self.daemon.server_figure("total_commands_processed").await? - commands_before;
        let cpu_after = cpu();

        let seconds = self.sizes.idle_time.as_secs_f64();
        let percent = |process: usize| (cpu_after[process] - cpu_before[process]) / 1e4 / seconds;
        for (figure, unit, value) in [
            ("commands", "a second", commands / seconds),
            ("CPU", "% of a core", percent(0)),
            ("the server's CPU", "% of a core", percent(1)),
            ("peak memory", "MiB", self.daemon.peak_mib()),
            ("store requests", "requests", self.proxy.requests().len() as f64),
        ] {
            self.report.note(&format!("idle, {name}: {figure}"), unit, value);
        }
        Ok(())
    }

    async fn scrapes(&mut self, name: &str) -> Outcome {
        let mut worst = Duration::ZERO;
        for _ in 0..self.sizes.trials * 4 {
            let began = Instant::now();
            let metrics = self.daemon.scrape().await?;
            worst = worst.max(began.elapsed());
            assert!(metrics.contains("emq_oldest_unarchived_seconds{stream=\"key:room:*\"}"), "{metrics}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.report.note(name, "ms", worst.as_secs_f64() * 1e3);
        Ok(())
    }

    async fn events_on_idle_streams(&mut self) -> Outcome {
        let mut worst = Duration::ZERO;
        for _ in 0..self.sizes.trials * 4 {
            let room = fastrand::u64(..self.sizes.streams);
            self.add_one_to_each(room..room + 1).await?;
            worst = worst.max(self.wait_until_archived().await?);
        }
        self.report.note("archiving an event, the worst", "s", worst.as_secs_f64());
        Ok(())
    }

    /// There are enough sweeps for each stream to be merged twice. The files that merges retire go an hour later.
    async fn small_sweeps(&mut self) -> Outcome {
        self.proxy.clear();
        for _ in 0..self.sizes.sweeps {
            self.add_one_to_each(0..self.sizes.swept_streams).await?;
            self.wait_until_archived().await?;
        }
        let requests = self.proxy.requests();
        let sweeps = (self.sizes.sweeps * self.sizes.swept_streams) as f64;
        let lists = requests.iter().filter(|request| request.path.contains("list-type")).count();
        self.report.note("small sweeps: requests each", "requests", requests.len() as f64 / sweeps);
        self.report.note("small sweeps: lists", "requests", lists as f64);
        Ok(())
    }

    async fn new_keys(&mut self) -> Outcome {
        let mut pipeline = redis::pipe();
        for key in self.daemon.stock.run::<u64>(&["DBSIZE"]).await..self.sizes.keys {
            pipeline.set(format!("session:{key}"), key).ignore();
        }
        pipeline.exec_async(&mut self.daemon.stock.connection()).await?;

        let mut worst = Duration::ZERO;
        for room in (self.sizes.streams..).take(self.sizes.trials as usize * 2) {
            self.add_one_to_each(room..room + 1).await?;
            let has_marker = async || {
                let groups: Vec<redis::Value> =
                    self.daemon.stock.run(&["XINFO", "GROUPS", &format!("room:{room}")]).await;
                !groups.is_empty()
            };
            worst = worst.max(time_until("a new key to be found", has_marker).await?);
        }
        self.report.note("finding a new key, the worst", "s", worst.as_secs_f64());
        Ok(())
    }
}
