//! A daemon under producers that know nothing of it, and the longest that its scripts hold the server.

use std::time::{Duration, Instant};

use echomq::{Bus, Policy, Start};
use testkit::{Minio, Stock, Valkey};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::daemon::{Daemon, Store, time_until};
use crate::data::{NAMES, rows};
use crate::measure::Outcome;
use crate::report::Target::AtMost;
use crate::report::{Report, Rounds, Target};

const KEY: &str = "room:busy";

pub fn targets(report: &Report) -> Vec<(&'static str, Rounds, Target)> {
    let value = |case: &str| report.values(case);
    vec![
        ("full speed, on a folder: appends refused", value("full speed, on a folder: refused"), AtMost(0.0)),
        ("full speed, on a folder: peak MiB", value("full speed, on a folder: peak memory"), AtMost(400.0)),
        ("full speed, on MinIO: appends refused", value("full speed, on MinIO: refused"), AtMost(0.0)),
        ("full speed, on MinIO: peak MiB", value("full speed, on MinIO: peak memory"), AtMost(400.0)),
        (
            "4 KB events at 5,000 a second: appends refused",
            value("4 KB events, on MinIO: refused"),
            AtMost(0.0),
        ),
        ("`MAXLEN ~ 1000` at 10,000 a second: events lost", value("capped, on MinIO: lost"), AtMost(0.0)),
        (
            "ms of the longest script, 1 M pending entries",
            value("longest script: pending entries"),
            AtMost(25.0),
        ),
        ("ms of the longest script, 1 M keys", value("longest script: keys"), AtMost(25.0)),
    ]
}

/// One stock producer.
struct Load {
    /// The pipelines that it sends in turn, each with `events_per_pipeline` appends.
    pipelines: Vec<Vec<u8>>,
    events_per_pipeline: u64,
    /// With no pace, it sends the next pipeline as soon as the last is answered.
    events_per_second: Option<u64>,
}

impl Load {
    fn new(
        options: &[&str],
        padding: usize,
        events_per_pipeline: u64,
        events_per_second: Option<u64>,
    ) -> Self {
        let events: Vec<_> = rows(100_000.min(events_per_pipeline * 100)).collect();
        let encode = |events: &[[String; 4]]| {
            let mut pipeline = redis::pipe();
            for event in events {
                pipeline
                    .cmd("XADD")
                    .arg(KEY)
                    .arg(options)
                    .arg("*")
                    .arg(Vec::from_iter(NAMES.iter().zip(event)));
                if padding > 0 {
                    pipeline.arg("padding").arg("x".repeat(padding));
                }
            }
            pipeline.get_packed_pipeline()
        };
        let pipelines = events.chunks(events_per_pipeline as usize).map(encode).collect();
        Self { pipelines, events_per_pipeline, events_per_second }
    }

    /// Returns how many appends were taken, and how many refused.
    async fn run(&self, server: &Valkey, time: Duration) -> Outcome<(u64, u64)> {
        let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", server.port())).await?);
        socket.get_ref().set_nodelay(true)?;
        let (mut sent, mut refused, mut line) = (0, 0, Vec::new());
        let began = Instant::now();
        for pipeline in self.pipelines.iter().cycle().take_while(|_| began.elapsed() < time) {
            if let Some(pace) = self.events_per_second {
                tokio::time::sleep_until((began + Duration::from_secs_f64(sent as f64 / pace as f64)).into())
                    .await;
            }
            socket.write_all(pipeline).await?;
            sent += self.events_per_pipeline;
            // An id takes two lines, and an error takes one.
            let mut answered = 0;
            while answered < self.events_per_pipeline {
                line.clear();
                socket.read_until(b'\n', &mut line).await?;
                let kind = *line.first().ok_or("the server hung up")?;
                answered += u64::from(kind != b'$');
                refused += u64::from(kind == b'-');
            }
        }
        Ok((sent - refused, refused))
    }
}

pub async fn run(report: &mut Report, is_tiny: bool) -> Outcome {
    let time = Duration::from_secs(if is_tiny { 1 } else { 60 });
    let minio = Minio::start().await.ok_or("the benchmark needs MinIO")?;
    let on_minio = |prefix| Store { url: Some(minio.url(prefix)), env: minio.env() };

    let full_speed = Load::new(&[], 0, 1000, None);
    under_maxmemory(report, "full speed, on a folder", Store::default(), &full_speed, time).await?;
    under_maxmemory(report, "full speed, on MinIO", on_minio("full"), &full_speed, time).await?;
    under_maxmemory(
        report,
        "4 KB events, on MinIO",
        on_minio("large"),
        &Load::new(&[], 4000, 50, Some(5000)),
        time / 2,
    )
    .await?;
    capped(report, on_minio("capped"), time / 2).await?;

    let events = if is_tiny { 5000 } else { 1_000_000 };
    report.note("longest script: pending entries", "ms", longest_script(events, false).await?);
    report.note("longest script: keys", "ms", longest_script(events, true).await?);
    Ok(())
}

/// Returns a daemon that has found the stream.
async fn start_on_stream(server: Valkey, store: Store, policy: Policy) -> Outcome<Daemon> {
    let daemon = Daemon::start(server, store, policy).await?;
    daemon.stock.run::<()>(&["XADD", KEY, "*", "first", "yes"]).await;
    let stream = daemon.stream(KEY)?;
    time_until("the stream to be found", async || {
        stream.info().await.is_ok_and(|info| info.archive_url.is_some())
    })
    .await?;
    Ok(daemon)
}

async fn under_maxmemory(
    report: &mut Report,
    name: &str,
    store: Store,
    load: &Load,
    time: Duration,
) -> Outcome {
    let server = Valkey::with(&["--maxmemory", "64mb"]).await;
    // Ten thousand events of 4 KB would take most of the server by themselves.
    let max_len = if load.events_per_second.is_some() { 1000 } else { 10_000 };
    let daemon = start_on_stream(server, store, Policy::archive().max_len(max_len)).await?;
    let (taken, refused) = load.run(&daemon.server, time).await?;

    report.note(&format!("{name}: taken"), "events/s", taken as f64 / time.as_secs_f64());
    report.note(&format!("{name}: refused"), "events", refused as f64);
    report.note(&format!("{name}: peak memory"), "MiB", daemon.peak_mib());
    let server_peak = daemon.server_figure("used_memory_peak").await? / f64::from(1 << 20);
    report.note(&format!("{name}: the server's peak memory"), "MiB", server_peak);
    assert_eq!(daemon.stream(KEY)?.read(..).total().await?, taken + 1);
    Ok(())
}

/// Counts what is lost after the first second, by which time the daemon has seen the producer trim.
async fn capped(report: &mut Report, store: Store, time: Duration) -> Outcome {
    let daemon = start_on_stream(Valkey::start().await, store, Policy::archive()).await?;
    let stream = daemon.stream(KEY)?;
    let load = Load::new(&["MAXLEN", "~", "1000"], 0, 20, Some(10_000));
    let first_second = async {
        tokio::time::sleep(Duration::from_secs(1).min(time / 2)).await;
        stream.top().await
    };
    let (produced, seen_trimming) = tokio::join!(load.run(&daemon.server, time), first_second);
    let (taken, seen_trimming) = (produced?.0, seen_trimming?.ok_or("the stream is empty")?.entry());

    stream.sweep().await?;
    let info = stream.info().await?;
    let lost = |is_late: bool| -> u64 {
        info.gaps
            .iter()
            .filter(|gap| (gap.through > seen_trimming) == is_late)
            .filter_map(|gap| gap.count)
            .sum()
    };
    assert_eq!(info.total + lost(false) + lost(true), taken + 1);
    report.note("capped, on MinIO: taken", "events/s", taken as f64 / time.as_secs_f64());
    report.note("capped, on MinIO: lost", "events", lost(true) as f64);
    report.note("capped, on MinIO: lost in the first second", "events", lost(false) as f64);
    Ok(())
}

/// Sweeps a stream whose every event is pending, or has a key of its own, and then starts a member on it.
async fn longest_script(events: u64, has_keys: bool) -> Outcome<f64> {
    let server = Valkey::with(&["--slowlog-log-slower-than", "200", "--slowlog-max-len", "100000"]).await;
    let (stock, archive) = (server.client().await, tempfile::tempdir()?);
    let bus =
        Bus::builder().url(server.url()).archive(archive.path().display().to_string()).connect().await?;
    let stream = bus.open(format!("key:{KEY}").parse()?);
    let policy = Policy::archive().key_field(has_keys.then_some("key"));
    stream.set_policy(policy.clone()).await?;
    stock.run::<()>(&["XGROUP", "CREATE", KEY, "app", "0"]).await;
    for first in (0..events).step_by(5000) {
        let mut pipeline = redis::pipe();
        for key in first..first + 5000 {
            pipeline.cmd("XADD").arg(&[KEY, "*", "key"]).arg(key).ignore();
        }
        if !has_keys {
            pipeline.cmd("XREADGROUP").arg(&["GROUP", "app", "stock", "STREAMS", KEY, ">"]).ignore();
        }
        pipeline.exec_async(&mut stock.connection()).await?;
    }

    // The first sweep saves the group's position while all of its entries are still live.
    assert_eq!(stream.sweep().await?.archived, events);
    stream.set_policy(policy.max_len(1000).pass_groups(true)).await?;
    assert_eq!(stream.sweep().await?.trimmed, events - 1000);
    if has_keys {
        stream.append([("key", "new")]).expect_key("new", None).await?;
    } else {
        let member = stream.group("app", Start::Existing).run(async |_| {});
        assert!(tokio::time::timeout(Duration::from_secs(3), member).await.is_err(), "the member ended");
    }
    slowest_script_ms(&stock).await
}

async fn slowest_script_ms(stock: &Stock) -> Outcome<f64> {
    let mut slowest_micros = 0;
    for entry in stock.run::<Vec<Vec<redis::Value>>>(&["SLOWLOG", "GET", "-1"]).await {
        let command: Vec<Vec<u8>> = redis::from_redis_value_ref(&entry[3])?;
        if command[0].starts_with(b"EVAL") {
            slowest_micros = redis::from_redis_value_ref::<u64>(&entry[2])?.max(slowest_micros);
        }
    }
    Ok(slowest_micros as f64 / 1e3)
}
