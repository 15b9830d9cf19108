//! The gateway against a direct connection to the same server, and under clients that stop reading.

use std::time::{Duration, Instant};

use echomq::Policy;
use echomq::internal::resp::encode::command;
use echomq::internal::resp::{Extent, Line};
use futures::future::try_join_all;
use testkit::Valkey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::daemon::{Daemon, Store, time_until};
use crate::data::{NAMES, rows};
use crate::measure::{Outcome, cpu_micros_of};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Report, Rounds, Target};

const PIPELINE: usize = 1000;
const GROUP_COUNT: &str = "100";
const CONNECTIONS: usize = 20;

/// The daemon's pattern covers the keys that start with `room:`.
const PLAIN: &str = "plain";
const LIVE: &str = "room:live";
const ARCHIVED: &str = "room:archived";

pub fn targets(report: &Report) -> Vec<(&'static str, Rounds, Target)> {
    let ratio =
        |case: &str| report.values(&format!("gateway: {case}")) / report.values(&format!("direct: {case}"));
    vec![
        ("no policy: pipelined `XADD … MAXLEN ~`", ratio("no policy, XADD"), AtLeast(0.8)),
        ("no policy: pipelined `XREVRANGE COUNT 10`", ratio("no policy, XREVRANGE"), AtLeast(0.8)),
        ("no policy: pipelined `XLEN`", ratio("no policy, XLEN"), AtLeast(0.8)),
        ("archived: pipelined `XADD … MAXLEN ~`", ratio("capped XADD"), AtLeast(0.7)),
        ("`XREVRANGE COUNT 10` within memory, pipelined", ratio("XREVRANGE, pipelined"), AtLeast(0.5)),
        ("the same from 20 connections", ratio("XREVRANGE, 20 connections"), AtLeast(0.5)),
        ("`XREADGROUP COUNT 100` with `XACK`, caught up", ratio("group, live"), AtLeast(0.6)),
        ("the same from the archive / from memory", ratio("group, archive"), AtLeast(1.0)),
        ("1,000 stalled clients: peak MiB", report.values("stalled clients: peak memory"), AtMost(512.0)),
    ]
}

/// A client that does as little as it can, so that it is the two paths that are compared.
struct Client {
    socket: TcpStream,
    input: Vec<u8>,
}

impl Client {
    async fn connect(port: u16) -> Outcome<Self> {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, input: Vec::new() })
    }

    /// Sends commands, waits for this many replies, and returns the last. An error reply fails it.
    async fn exchange(&mut self, commands: &[u8], replies: usize) -> Outcome<&[u8]> {
        self.socket.write_all(commands).await?;
        self.input.clear();
        let (mut start, mut end) = (0, 0);
        for _ in 0..replies {
            start = end;
            let mut extent = Extent::default();
            end += extent.advance(&self.input[end..])?;
            while !extent.is_complete() {
                self.input.reserve(64 << 10);
                if self.socket.read_buf(&mut self.input).await? == 0 {
                    return Err("the connection was closed".into());
                }
                end += extent.advance(&self.input[end..])?;
            }
            if self.input[start] == b'-' {
                return Err(String::from_utf8_lossy(&self.input[start..end]).into());
            }
        }
        Ok(&self.input[start..end])
    }
}

fn appends(key: &str, options: &[&str]) -> Vec<u8> {
    let append = |row: [String; 4]| {
        let fields = NAMES.iter().zip(&row).flat_map(|(name, value)| [*name, value]);
        command(["XADD", key].iter().chain(options).copied().chain(["*"]).chain(fields))
    };
    rows(PIPELINE as u64).flat_map(append).collect()
}

/// Sends the same pipeline from each connection for this long, and returns the commands a second.
async fn rate(
    port: u16,
    connections: usize,
    pipeline: &[u8],
    commands: usize,
    time: Duration,
) -> Outcome<f64> {
    let mut clients = try_join_all((0..connections).map(|_| Client::connect(port))).await?;
    let began = Instant::now();
    let counts = clients.iter_mut().map(|client| async move {
        let mut count = 0;
        while began.elapsed() < time {
            client.exchange(pipeline, commands).await?;
            count += commands;
        }
        Outcome::Ok(count)
    });
    Ok(try_join_all(counts).await?.iter().sum::<usize>() as f64 / began.elapsed().as_secs_f64())
}

/// Has a new group read and acknowledge the whole stream, and returns the events a second.
async fn group_rate(port: u16, key: &str, events: usize) -> Outcome<f64> {
    let mut client = Client::connect(port).await?;
    client.exchange(&command(["XGROUP", "CREATE", key, "app", "0"]), 1).await?;
    let read = command(["XREADGROUP", "GROUP", "app", "one", "COUNT", GROUP_COUNT, "STREAMS", key, ">"]);
    let began = Instant::now();
    let mut acked = 0;
    while acked < events {
        let ids = ids_in(client.exchange(&read, 1).await?).ok_or("the stream is short")?;
        let ack = command([&b"XACK"[..], key.as_bytes(), b"app"].into_iter().chain(ids.iter().copied()));
        let expected = format!(":{}\r\n", ids.len());
        acked += ids.len();
        assert_eq!(client.exchange(&ack, 1).await?, expected.as_bytes());
    }
    let rate = events as f64 / began.elapsed().as_secs_f64();
    client.exchange(&command(["XGROUP", "DESTROY", key, "app"]), 1).await?;
    Ok(rate)
}

/// Returns the ids in the reply to a read of one stream.
fn ids_in(mut reply: &[u8]) -> Option<Vec<&[u8]>> {
    fn take_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        rest.split_off(..Line::first(rest)?.size)?.strip_suffix(b"\r\n")
    }
    const LINES_BEFORE_ENTRIES: usize = 5;
    for _ in 0..LINES_BEFORE_ENTRIES {
        take_line(&mut reply)?;
    }
    let mut ids = Vec::new();
    while !reply.is_empty() {
        let [_entry_header, _id_length, id] = [(); 3].map(|()| take_line(&mut reply));
        ids.push(id?);
        reply = &reply[Extent::default().advance(reply).ok()?..];
    }
    Some(ids)
}

pub async fn run(report: &mut Report, is_tiny: bool) -> Outcome {
    let (rounds, events, time) =
        if is_tiny { (1, 5000, Duration::from_millis(100)) } else { (5, 200_000, Duration::from_secs(2)) };
    let daemon = Daemon::start(Valkey::start().await, Store::default(), Policy::archive()).await?;
    let (direct, gateway) = (daemon.server.port(), daemon.gateway_port());
    for key in [PLAIN, LIVE, ARCHIVED] {
        fill(&daemon, key, events).await?;
    }
    daemon.stream(ARCHIVED)?.set_policy(Policy::archive().max_len(0).exact(true)).await?;
    for key in [LIVE, ARCHIVED] {
        daemon.stream(key)?.sweep().await?;
    }

    let capped = ["MAXLEN", "~", "1000"];
    let newest = |key| command(["XREVRANGE", key, "+", "-", "COUNT", "10"]);
    for round in 0..rounds {
        // The direct producer's stream has no policy, so that nothing but the server is at work for it.
        let capped_key = format!("room:capped:{round}");
        let pipelined = [
            ("no policy, XADD", appends("capped", &capped), appends("capped", &capped)),
            ("no policy, XREVRANGE", newest(PLAIN).repeat(PIPELINE), newest(PLAIN).repeat(PIPELINE)),
            (
                "no policy, XLEN",
                command(["XLEN", PLAIN]).repeat(PIPELINE),
                command(["XLEN", PLAIN]).repeat(PIPELINE),
            ),
            ("XREVRANGE, pipelined", newest(LIVE).repeat(PIPELINE), newest(LIVE).repeat(PIPELINE)),
            ("capped XADD", appends("capped", &capped), appends(&capped_key, &capped)),
        ];
        for (case, to_server, to_gateway) in pipelined {
            report.note(
                &format!("direct: {case}"),
                "commands/s",
                rate(direct, 1, &to_server, PIPELINE, time).await?,
            );
            report.note(
                &format!("gateway: {case}"),
                "commands/s",
                rate(gateway, 1, &to_gateway, PIPELINE, time).await?,
            );
        }
        let capped_stream = daemon.stream(&capped_key)?;
        time_until("the trim", async || capped_stream.info().await.is_ok_and(|info| info.live <= 1000))
            .await?;
        assert!(capped_stream.info().await?.gaps.is_empty());

        for (path, port, archived_key) in [("direct", direct, PLAIN), ("gateway", gateway, ARCHIVED)] {
            let many = rate(port, CONNECTIONS, &newest(LIVE), 1, time).await?;
            report.note(&format!("{path}: XREVRANGE, 20 connections"), "commands/s", many);
            report.note(&format!("{path}: group, live"), "events/s", group_rate(port, LIVE, events).await?);
            report.note(
                &format!("{path}: group, archive"),
                "events/s",
                group_rate(port, archived_key, events).await?,
            );
        }
    }
    drop(daemon);
    stalled_clients(report, if is_tiny { (20, 5000) } else { (1000, 2_000_000) }).await
}

async fn fill(daemon: &Daemon, key: &str, events: usize) -> Outcome {
    let (mut client, pipeline) = (Client::connect(daemon.server.port()).await?, appends(key, &[]));
    for _ in 0..events / PIPELINE {
        client.exchange(&pipeline, PIPELINE).await?;
    }
    Ok(())
}

/// Each client asks for the whole archive and reads none of it. The daemon has a process of its own for this.
async fn stalled_clients(report: &mut Report, (clients, events): (usize, usize)) -> Outcome {
    let mut daemon =
        Daemon::start(Valkey::start().await, Store::default(), Policy::archive().max_len(1000)).await?;
    fill(&daemon, ARCHIVED, events).await?;
    daemon.stream(ARCHIVED)?.sweep().await?;
    // The peak of archiving those events is not what is being measured.
    daemon.restart().await?;

    let mut stalled = Vec::new();
    for _ in 0..clients {
        let mut client = Client::connect(daemon.gateway_port()).await?;
        client.socket.write_all(&command(["XRANGE", ARCHIVED, "-", "+"])).await?;
        stalled.push(client);
    }
    for client in &stalled {
        client.socket.readable().await?;
    }
    // The daemon goes on until the kernel's buffers are full.
    let mut cpu_micros = cpu_micros_of(daemon.process.pid());
    time_until("the daemon to come to rest", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let earlier = std::mem::replace(&mut cpu_micros, cpu_micros_of(daemon.process.pid()));
        cpu_micros - earlier < 50_000.0
    })
    .await?;
    report.note("stalled clients: peak memory", "MiB", daemon.peak_mib());

    let began = Instant::now();
    let mut reader = Client::connect(daemon.gateway_port()).await?;
    let reply = reader.exchange(&command(["XRANGE", ARCHIVED, "-", "+"]), 1).await?;
    assert!(reply.starts_with(format!("*{events}\r\n").as_bytes()));
    report.note(
        "stalled clients: another's replay",
        "events/s",
        events as f64 / began.elapsed().as_secs_f64(),
    );
    Ok(())
}
