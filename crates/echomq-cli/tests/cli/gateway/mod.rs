//! The gateway, through a client that shows each reply's bytes.

mod access;
mod adopting;
mod connection;
mod deletes;
mod differential;
mod differential_groups;
mod discovery;
mod frameworks;
mod groups;
mod limits;
mod outages;
mod scale;
mod trims;
mod value;

use std::time::Duration;

use testkit::{Port, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use self::value::Value;
use crate::harness::{Emq, Running};

struct Gateway {
    daemon: Running,
    port: Port,
}

impl Gateway {
    async fn start(emq: &Emq) -> Self {
        Self::with(emq, "").await
    }

    /// Starts one with more options of `emq serve`.
    async fn with(emq: &Emq, options: &str) -> Self {
        let port = Port::reserve();
        let daemon =
            emq.spawn(&format!("serve --log-level error --resp 127.0.0.1:{} {options}", port.number()));
        let address = ("127.0.0.1", port.number());
        eventually("the gateway to listen", async || TcpStream::connect(address).await.is_ok()).await;
        Self { daemon, port }
    }

    async fn client(&self) -> Wire {
        Wire::connect(self.port.number()).await
    }
}

/// A server whose key `s` had the entries `1-0` to `5-0`, of which the last is still live.
async fn swept() -> Emq {
    let emq = Emq::start().await;
    let mut direct = Wire::connect(emq.server.port()).await;
    for id in 1..=5 {
        direct.ask(&format!("XADD s {id} f secret")).await;
    }
    emq.sweep_down_to("key:s", 1).await;
    emq
}

/// Adds the entries `{n}-0` with the field `n`, for each of these numbers.
async fn fill(wire: &mut Wire, key: &str, options: &str, numbers: std::ops::RangeInclusive<u64>) {
    for chunk in Vec::from_iter(numbers).chunks(1000) {
        let appends = chunk.iter().map(|n| format!("XADD {key} {options}{n}-0 n {n}"));
        wire.send(&Vec::from_iter(appends).join("; ")).await;
        for n in chunk {
            assert_eq!(wire.value().await.text(), format!("{n}-0"));
        }
    }
}

/// Returns the numbers in the field `n` of all that `emq read` gives.
async fn logged(emq: &Emq, key: &str) -> Vec<u64> {
    let events = emq.rows(&format!("read key:{key}")).await;
    events.iter().map(|event| event["fields"]["n"].as_str().unwrap().parse().unwrap()).collect()
}

/// Waits until the server itself holds this many entries.
async fn await_length(emq: &Emq, key: &str, length: u64) {
    let stock = emq.server.client().await;
    eventually("the stream to shrink", async || stock.run::<u64>(&["XLEN", key]).await == length).await;
}

fn encode<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> Vec<u8> {
    let mut command = redis::Cmd::new();
    for word in words {
        command.arg(word.as_ref());
    }
    command.get_packed_command()
}

struct Wire(BufReader<TcpStream>);

impl Wire {
    async fn connect(port: u16) -> Self {
        Self(BufReader::new(TcpStream::connect(("127.0.0.1", port)).await.unwrap()))
    }

    async fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    /// Sends commands, separated by `; `, in one write.
    async fn send(&mut self, commands: &str) {
        let commands = commands.split("; ").flat_map(|command| encode(command.split(' ')));
        self.write(&commands.collect::<Vec<_>>()).await;
    }

    async fn ask(&mut self, command: &str) -> String {
        self.send(command).await;
        self.reply().await
    }

    /// Sends commands, and returns the reply to the last one.
    async fn get(&mut self, commands: &str) -> Value {
        self.send(commands).await;
        for _ in commands.matches("; ") {
            self.value().await;
        }
        self.value().await
    }

    /// One reply's bytes, escaped.
    async fn reply(&mut self) -> String {
        self.value().await.to_string()
    }

    async fn value(&mut self) -> Value {
        tokio::time::timeout(Duration::from_secs(60), Value::read(&mut self.0)).await.expect("a reply")
    }

    /// All that is left, up to the end of the connection.
    async fn rest(mut self) -> String {
        let mut bytes = Vec::new();
        let read = tokio::time::timeout(Duration::from_secs(60), self.0.read_to_end(&mut bytes)).await;
        read.expect("the connection to close").unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// How many of [`swept`]'s entries a reply holds.
fn secrets(reply: &str) -> usize {
    reply.matches("secret").count()
}

async fn await_blocked(emq: &Emq, clients: usize) {
    let (stock, line) = (emq.server.client().await, format!("blocked_clients:{clients}\r"));
    eventually(&line, async || stock.run::<String>(&["INFO", "clients"]).await.contains(&line)).await;
}
