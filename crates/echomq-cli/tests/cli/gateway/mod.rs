//! The gateway, through a client that shows each reply's bytes.

mod access;
mod connection;
mod differential;
mod discovery;
mod scale;

use std::time::Duration;

use testkit::{Port, eventually};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::harness::{Emq, Running};

struct Gateway {
    daemon: Running,
    port: Port,
}

impl Gateway {
    async fn start(emq: &Emq) -> Self {
        let port = Port::reserve();
        let daemon = emq.spawn(&format!("serve --log-level error --resp 127.0.0.1:{}", port.number()));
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

    /// One reply's bytes, escaped.
    async fn reply(&mut self) -> String {
        let (mut bytes, mut values) = (Vec::new(), 1);
        let read = async {
            while values > 0 {
                let start = bytes.len();
                assert!(self.0.read_until(b'\n', &mut bytes).await.unwrap() > 0, "the connection closed");
                let length = str::from_utf8(&bytes[start + 1..])
                    .ok()
                    .and_then(|text| text.trim().parse::<usize>().ok());
                match (bytes[start], length) {
                    (b'*' | b'>' | b'~', Some(length)) => values += length,
                    (b'%', Some(length)) => values += 2 * length,
                    (b'$' | b'=', Some(length)) => {
                        let body = bytes.len();
                        bytes.resize(body + length + 2, 0);
                        self.0.read_exact(&mut bytes[body..]).await.unwrap();
                    }
                    _ => {}
                }
                values -= 1;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), read).await.expect("a reply");
        bytes.escape_ascii().to_string()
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
