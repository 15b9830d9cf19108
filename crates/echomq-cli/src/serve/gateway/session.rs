//! One client's connection: commands and replies flow freely, up to a read that may need the archive.
//!
//! Such a read waits for every reply before it, and the commands after it wait for the read. So it
//! sees the client's earlier writes and none of its later ones.

use std::io;
use std::time::Duration;

use echomq::Socket;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::answer::Answerer;
use super::command::{Command, Expect};
use super::read::Read;
use super::replies::Replies;
use super::requests::{Malformed, Requests};
use super::{CHUNK, Databases, frames};

/// A run of ordinary commands takes one place. It must exceed the commands in a batch.
const MAX_EXPECTED: usize = 1 << 18;
/// How long a client that has stopped sending may still be answered.
const LINGER: Duration = Duration::from_secs(2);

pub struct Upstream(WriteHalf<Box<dyn Socket>>);

impl Upstream {
    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }
}

/// Why commands stopped flowing.
enum Halt {
    Read(Read, Vec<u8>),
    Malformed(Malformed),
}

pub async fn run(client: TcpStream, server: Box<dyn Socket>, databases: &Databases) -> io::Result<()> {
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), tokio::io::split(server));
    let (mut requests, mut upstream) = (Requests::new(from_client), Upstream(to_server));
    let mut replies = Replies::new(from_server, to_client);
    let mut passed = None;
    loop {
        let (expect, expected) = mpsc::channel(MAX_EXPECTED);
        let halt = {
            let mut relay = std::pin::pin!(replies.relay(expected));
            // The queue outlives `forward`, so until then the relay ends only with the connection.
            let halt = tokio::select! {
                halt = forward(&mut requests, &mut upstream, &expect, passed.take()) => halt?,
                ended = &mut relay => return ended,
            };
            drop(expect);
            while_reading_ahead(&mut requests, relay).await?;
            halt
        };
        match halt {
            Halt::Read(read, raw) if replies.state.can_read() => {
                let answerer = Answerer { upstream: &mut upstream, replies: &mut replies, databases };
                while_reading_ahead(&mut requests, answerer.answer(&read, &raw)).await?;
            }
            Halt::Read(_, raw) => passed = Some(raw),
            Halt::Malformed(problem) => {
                replies.write(&frames::error("ERR", &format!("Protocol error: {problem}"))).await?;
                replies.close().await?;
                return tokio::time::timeout(LINGER, requests.discard()).await?;
            }
        }
    }
}

/// Sends commands upstream a batch at a time, starting with a read that turned out not to be ours.
async fn forward(
    requests: &mut Requests,
    upstream: &mut Upstream,
    queue: &mpsc::Sender<Expect>,
    passed: Option<Vec<u8>>,
) -> io::Result<Halt> {
    let mut expected = Vec::from_iter(passed.is_some().then_some(Expect::Replies(1)));
    let mut batch = passed.unwrap_or_default();
    loop {
        let halt = gather(requests, &mut batch, &mut expected);
        for expect in expected.drain(..) {
            queue.send(expect).await.map_err(io::Error::other)?;
        }
        upstream.send(&batch).await?;
        if let Some(halt) = halt {
            return Ok(halt);
        }
        if batch.len() < CHUNK && !requests.fill().await? {
            // The server answers what it has, releases a blocked command, and closes.
            upstream.0.shutdown().await?;
            return std::future::pending().await;
        }
        batch.clear();
        batch.shrink_to(2 * CHUNK);
    }
}

fn gather(requests: &mut Requests, batch: &mut Vec<u8>, expected: &mut Vec<Expect>) -> Option<Halt> {
    while batch.len() < CHUNK {
        let raw = match requests.peek() {
            Ok(raw) => raw?,
            Err(problem) => return Some(Halt::Malformed(problem)),
        };
        match (Command::of(raw), expected.last_mut()) {
            (Command::Read(read), _) => {
                let halt = Halt::Read(read, raw.to_vec());
                requests.take();
                return Some(halt);
            }
            (Command::Pass(Expect::Replies(more)), Some(Expect::Replies(count))) => *count += more,
            (Command::Pass(expect), _) => expected.push(expect),
        }
        batch.extend_from_slice(raw);
        requests.take();
    }
    None
}

async fn while_reading_ahead(
    requests: &mut Requests,
    work: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
        done = &mut work => return done,
        ended = requests.read_ahead() => ended?,
    }
    tokio::time::timeout(LINGER, work).await?
}
