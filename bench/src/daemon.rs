//! A real `emq serve` with its default options, on a server and a store of its own.

use std::process::Stdio;
use std::time::{Duration, Instant};

use echomq::{Bus, Policy, Stream, StreamName};
use tempfile::TempDir;
use testkit::{Child, Port, Stock, Valkey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::measure::{Outcome, emq};

/// Where the archive is, and the variables that lead there. The default is a new folder.
#[derive(Default)]
pub struct Store {
    pub url: Option<String>,
    pub env: Vec<(String, String)>,
}

pub struct Daemon {
    pub process: Child,
    pub stock: Stock,
    /// The benchmark's own client of the same server and store.
    pub bus: Bus,
    pub server: Valkey,
    spawn: Box<dyn Fn() -> Child + Send + Sync>,
    port: Port,
    gateway_port: Port,
    _folder: TempDir,
}

impl Daemon {
    /// Starts it with this policy on the pattern `key:room:*`.
    pub async fn start(server: Valkey, store: Store, policy: Policy) -> Outcome<Self> {
        let (folder, port) = (tempfile::tempdir()?, Port::reserve());
        let archive = store.url.unwrap_or_else(|| folder.path().join("archive").display().to_string());
        let mut builder = Bus::builder().url(server.url()).archive(&archive);
        for (name, value) in &store.env {
            builder = builder.archive_setting(name, value);
        }
        let bus = builder.connect().await?;
        bus.set_pattern_policy(&"key:room:*".parse()?, policy).await?;

        let (url, gateway_port, dir) = (server.url(), Port::reserve(), folder.path().to_owned());
        let [http, resp] = [&port, &gateway_port].map(|port| format!("127.0.0.1:{}", port.number()));
        let program = emq()?;
        let spawn = move || {
            let mut command = std::process::Command::new(&program);
            command.args(["--url", &url, "--archive", &archive, "--dir"]).arg(&dir);
            command.args(["serve", "--log-level", "warn", "--http", &http, "--resp", &resp]);
            command.envs(store.env.clone()).stdout(Stdio::null());
            Child::spawn(command)
        };
        let daemon = Self {
            process: spawn(),
            spawn: Box::new(spawn),
            stock: server.client().await,
            bus,
            server,
            port,
            gateway_port,
            _folder: folder,
        };
        daemon.wait_for_gauge("emq_scrape_complete", 1).await?;
        Ok(daemon)
    }

    pub async fn restart(&mut self) -> Outcome {
        self.process.kill();
        self.process = (self.spawn)();
        self.wait_for_gauge("emq_scrape_complete", 1).await.map(drop)
    }

    pub fn gateway_port(&self) -> u16 {
        self.gateway_port.number()
    }

    pub fn stream(&self, key: &str) -> Outcome<Stream> {
        Ok(self.bus.open(StreamName::from_key(key)?))
    }

    pub async fn scrape(&self) -> Outcome<String> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port.number())).await?;
        socket.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await?;
        let mut response = String::new();
        socket.read_to_string(&mut response).await?;
        Ok(response)
    }

    /// Waits until the metric of this name has this value, and returns how long that took.
    pub async fn wait_for_gauge(&self, name: &str, value: u64) -> Outcome<Duration> {
        let has_value = |line: &str| line.starts_with(name) && line.ends_with(&format!(" {value}"));
        time_until(name, async || self.scrape().await.is_ok_and(|metrics| metrics.lines().any(has_value)))
            .await
    }

    /// Returns a number from the server's `INFO`.
    pub async fn server_figure(&self, name: &str) -> Outcome<f64> {
        let info: String = self.stock.run(&["INFO", "everything"]).await;
        let figure = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(figure.ok_or("the server has no such figure")?.parse()?)
    }

    pub fn peak_mib(&self) -> f64 {
        self.process.peak_memory() as f64 / f64::from(1 << 20)
    }
}

/// Polls until `condition` holds, and returns how long that took.
pub async fn time_until(what: &str, mut condition: impl AsyncFnMut() -> bool) -> Outcome<Duration> {
    let began = Instant::now();
    while !condition().await {
        if began.elapsed() > Duration::from_secs(1200) {
            return Err(format!("gave up waiting for {what}").into());
        }
        tokio::time::sleep(
            (began.elapsed() / 50).clamp(Duration::from_millis(2), Duration::from_millis(500)),
        )
        .await;
    }
    Ok(began.elapsed())
}
