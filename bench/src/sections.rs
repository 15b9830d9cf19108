//! The servers, and the order in which the cases run on them. Within a round, contenders take turns.

use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use testkit::{Child, FaultyStore, Minio, Port, Valkey, eventually};
use tokio::process::Command;

use crate::cases::KEY;
use crate::measure::{Outcome, Sample, Task};
use crate::placement::{cores, pin};
use crate::report::Report;

const RATE: &str = "events/s";
const MICROS: &str = "µs";

pub struct Run {
    pub report: Report,
    rounds: usize,
    /// Events for most cases. The others take a multiple or a fraction of it.
    events: u64,
    folder: TempDir,
}

/// A server that is not Valkey.
struct Service {
    child: Child,
    port: Port,
}

impl Service {
    async fn start(command: impl FnOnce(u16) -> Command) -> Self {
        let port = Port::reserve();
        let mut command = command(port.number());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = Child::spawn(command);
        eventually("a server to listen", async || {
            std::net::TcpStream::connect(("127.0.0.1", port.number())).is_ok()
        })
        .await;
        Self { child, port }
    }

    fn serving(&self, task: &Task) -> Task {
        Task { port: self.port.number(), server: self.child.pid(), ..task.clone() }
    }
}

/// JetStream writes to disk, so Valkey does. Neither compacts its files during a measurement.
async fn durable_valkey() -> Valkey {
    Valkey::with(&["--appendonly", "yes", "--appendfsync", "everysec", "--auto-aof-rewrite-percentage", "0"])
        .await
}

async fn gateway(task: &Task) -> Outcome<Service> {
    let mut emq = Command::new(crate::measure::emq()?);
    emq.args(["--url", &task.url(), "--archive", &task.archive, "--dir"]).arg(&task.folder);
    Ok(Service::start(|port| {
        emq.args(["serve", "--resp", &format!("127.0.0.1:{port}")]);
        emq
    })
    .await)
}

impl Run {
    pub fn new(tiny: bool, rounds: usize) -> Outcome<Self> {
        let events = if tiny { 2000 } else { 100_000 };
        Ok(Self { report: Report::default(), rounds, events, folder: tempfile::tempdir()? })
    }

    /// A task on a server, with a new, empty archive.
    fn task(&self, server: &Valkey, events: u64) -> Outcome<Task> {
        let archive = tempfile::tempdir_in(&self.folder)?.keep().display().to_string();
        Ok(Task {
            events,
            port: server.port(),
            server: server.pid(),
            archive,
            folder: self.folder.path().into(),
            ..Task::default()
        })
    }

    async fn measure(
        &mut self,
        task: &Task,
        case: &str,
        suffix: &str,
        unit: &'static str,
    ) -> Outcome<Sample> {
        let sample = prepare(task, case).await?;
        let Sample { value, client_micros, server_micros, .. } = sample;
        eprintln!("{case}{suffix}: {value:.0} {unit}; CPU {client_micros:.2} + {server_micros:.2} µs");
        self.report.add(&format!("{case}{suffix}"), unit, sample);
        Ok(sample)
    }

    /// The paths through the live tier.
    pub async fn wire(&mut self) -> Outcome {
        let program = testkit::program("nats-server").ok_or("the benchmark needs nats-server")?;
        for _ in 0..self.rounds {
            let valkey = durable_valkey().await;
            let store = tempfile::tempdir_in(&self.folder)?;
            let nats = Service::start(|port| {
                let mut command = Command::new(&program);
                command
                    .args(["--jetstream", "--addr", "127.0.0.1", "--port", &port.to_string(), "--store_dir"])
                    .arg(store.path());
                command
            })
            .await;
            let task = self.task(&valkey, self.events)?;
            let stock = valkey.client().await;
            let few = Task { events: self.events / 20, ..task.clone() };
            let peer = nats.serving(&task);
            let gateway = gateway(&task).await?;
            // A server's first load is its slowest, so nobody is timed on it.
            prepare(&few, "bare socket: batch append").await?;
            prepare(&nats.serving(&few), "JetStream: batch append").await?;
            stock.run::<()>(&["FLUSHALL", "SYNC"]).await;
            self.latency(&few, &valkey).await?;
            for (task, case, unit) in [
                (&Task { events: self.events / 5, ..task.clone() }, "echomq: jobs", "jobs/s"),
                (&task, "echomq: single appends", RATE),
                (&peer, "JetStream: single appends", RATE),
                (&task, "redis crate: batch append", RATE),
                (&gateway.serving(&task), "gateway: batch append", RATE),
                (&task, "bare socket: batch append", RATE),
                (&task, "emq: append --file", RATE),
                (&task, "echomq: 8 processes", RATE),
            ] {
                self.measure(task, case, "", unit).await?;
                let written: u64 = stock.run(&["XLEN", KEY]).await;
                assert!(
                    written == task.events || case.starts_with("JetStream") || case.ends_with("jobs"),
                    "{case} wrote {written}"
                );
                stock.run::<()>(&["FLUSHALL", "SYNC"]).await;
            }
            drop(gateway);
            for (task, case) in [
                (&task, "echomq: batch append"),
                (&peer, "JetStream: batch append"),
                (&task, "echomq: live replay"),
                (&task, "bare socket: live replay"),
                (&task, "redis crate: live replay"),
                (&peer, "JetStream: live replay, pulled"),
                (&peer, "JetStream: live replay, pushed"),
                (&task, "echomq: group consume"),
                (&task, "bare socket: group consume"),
                (&task, "redis crate: group consume"),
                (&peer, "JetStream: group consume"),
            ] {
                self.measure(task, case, "", RATE).await?;
            }
            self.measure(&few, "echomq: group consume, one at a time", "", RATE).await?;
            let sample = self
                .measure(&Task { events: self.events / 200, ..task }, "echomq: append to handler", "", MICROS)
                .await?;
            self.report.note("echomq: append to handler, 99th percentile", MICROS, sample.tail);
        }
        Ok(())
    }

    /// Left to itself, the kernel keeps a client and a server on one core in some runs and on two in others,
    /// which changes the round trip. So each placement is measured.
    async fn latency(&mut self, task: &Task, valkey: &Valkey) -> Outcome {
        let cores = cores()?;
        let stock = valkey.client().await;
        let first = cores[0];
        let last = cores[cores.len() - 1];
        pin(valkey.pid(), &[first])?;
        for (suffix, core) in [(", one core", first), (", two cores", last)] {
            for case in ["echomq: append latency", "redis crate: append latency"] {
                self.measure(&Task { core: Some(core), ..task.clone() }, case, suffix, MICROS).await?;
                assert_eq!(stock.run::<u64>(&["XLEN", KEY]).await, task.events);
                stock.run::<()>(&["FLUSHALL", "SYNC"]).await;
            }
        }
        pin(valkey.pid(), &cores)
    }

    /// The paths into and out of an archive in a folder.
    pub async fn archive(&mut self) -> Outcome {
        let valkey = durable_valkey().await;
        let task = self.task(&valkey, self.events * 10)?;
        let stock = valkey.client().await;
        prepare(&task, "echomq: fill").await?;
        let memory: f64 = stock.run(&["MEMORY", "USAGE", KEY, "SAMPLES", "0"]).await;
        self.report.note("size in Valkey", "bytes/event", memory / task.events as f64);
        let untrimmed = durable_valkey().await;
        let direct = self.task(&untrimmed, task.events)?;
        prepare(&direct, "echomq: fill").await?;
        for _ in 0..self.rounds {
            let sample = self.measure(&task, "echomq: archiving", "", RATE).await?;
            self.report.note("size in the archive", "bytes/event", sample.tail);
        }
        prepare(&task, "echomq: trim").await?;
        let gateway = gateway(&task).await?;
        for _ in 0..self.rounds {
            self.measure(&task, "echomq: archive replay", "", RATE).await?;
            self.measure(&task, "emq: read", "", RATE).await?;
            self.measure(&gateway.serving(&task), "gateway: paging", "", RATE).await?;
            self.measure(&direct, "bare socket: paging", "", RATE).await?;
        }
        Ok(())
    }

    /// Reads from MinIO with no cache, and with 30 ms added to each request.
    pub async fn remote(&mut self) -> Outcome {
        let valkey = Valkey::start().await;
        let minio = Minio::start().await.ok_or("the benchmark needs MinIO")?;
        let task =
            Task { archive: minio.url("bench"), env: minio.env(), ..self.task(&valkey, self.events * 10)? };
        for step in ["echomq: fill", "echomq: archiving", "echomq: trim"] {
            prepare(&task, step).await?;
        }
        let distance = FaultyStore::before(&minio).await;
        distance.set_delay(Duration::from_millis(30));
        let task = Task { env: distance.env(), ..task };
        for _ in 0..self.rounds {
            self.measure(&task, "echomq: archive replay", ", MinIO + 30 ms", RATE).await?;
            self.measure(&task, "echomq: cold window", ", MinIO + 30 ms", MICROS).await?;
        }
        Ok(())
    }

    /// The same reads and sweeps on a log, and on one ten times as long.
    pub async fn growth(&mut self) -> Outcome {
        let short = Valkey::start().await;
        let long = Valkey::start().await;
        let logs = [
            (self.task(&short, self.events * 10)?, ", short log"),
            (self.task(&long, self.events * 100)?, ", long log"),
        ];
        for (task, _) in &logs {
            prepare(task, "echomq: fill").await?;
        }
        for (case, unit) in [
            ("echomq: sweep", RATE),
            ("echomq: replay", RATE),
            ("echomq: window", MICROS),
            ("echomq: one key", MICROS),
        ] {
            for (task, suffix) in logs.iter().filter(|_| case == "echomq: one key") {
                self.measure(task, "echomq: index keys", suffix, RATE).await?;
            }
            for (task, suffix) in logs.iter().cycle().take(2 * self.rounds) {
                self.measure(task, case, suffix, unit).await?;
            }
        }
        Ok(())
    }
}

async fn prepare(task: &Task, case: &str) -> Outcome<Sample> {
    Task { case: case.to_owned(), ..task.clone() }.run().await
}
