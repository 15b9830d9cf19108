//! One client's connection. Commands and replies flow freely, up to a read that may need the archive.
//!
//! Such a read waits for every reply before it, and the commands after it wait for the read. So it
//! sees the client's earlier writes, and none of its later ones.

use std::io;
use std::pin::pin;
use std::time::Duration;

use echomq::Socket;
use echomq::internal::resp::{ProtocolError, command_words, encode};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::answer::Answerer;
use super::command::{Command, Expected};
use super::databases::Databases;
use super::range_read::RangeRead;
use super::relay::Relay;
use super::sockets::{CHUNK_BYTES, ClientInput, ServerOutput};

/// A run of ordinary commands takes one place in this queue. It must have more places than a pipeline can
/// have commands, since a pipeline is sent only once all of it is queued.
const MAX_EXPECTED: usize = 1 << 18;
/// How long a client that has stopped sending may still be answered.
const LINGER_TIME: Duration = Duration::from_secs(2);

/// Why commands have stopped flowing.
enum Pause {
    Read { read: RangeRead, command: Vec<u8> },
    Malformed(ProtocolError),
}

/// Commands that are sent to the server together.
#[derive(Default)]
struct Pipeline {
    commands: Vec<u8>,
    expected: Vec<Expected>,
}

pub(super) async fn run(client: TcpStream, server: Box<dyn Socket>, databases: &Databases) -> io::Result<()> {
    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = tokio::io::split(server);
    let mut client = ClientInput::new(from_client);
    let mut server = ServerOutput(to_server);
    let mut relay = Relay::new(from_server, to_client);

    let mut first_pipeline = Pipeline::default();
    loop {
        let pipeline = std::mem::take(&mut first_pipeline);
        let Some(pause) = flow_until_pause(&mut client, &mut server, &mut relay, pipeline, databases).await?
        else {
            return Ok(());
        };
        match pause {
            Pause::Read { read, command } if relay.state.can_answer_reads() => {
                let answerer = Answerer { server: &mut server, relay: &mut relay, databases };
                while_receiving(&mut client, answerer.answer(&read, &command)).await?;
            }
            // Inside a transaction, for one, the read is the server's to answer like any other command.
            Pause::Read { command, .. } => first_pipeline.add(&command, Expected::Replies(1)),
            Pause::Malformed(problem) => {
                relay.write(&encode::error("ERR", &format!("Protocol error: {problem}"))).await?;
                relay.close().await?;
                return tokio::time::timeout(LINGER_TIME, client.discard_rest()).await?;
            }
        }
    }
}

/// Returns once there is a reason to pause and every command before it has been answered.
/// It returns `None` if the connection has ended instead.
async fn flow_until_pause(
    client: &mut ClientInput,
    server: &mut ServerOutput,
    relay: &mut Relay,
    first_pipeline: Pipeline,
    databases: &Databases,
) -> io::Result<Option<Pause>> {
    let (expected_sender, expected) = mpsc::channel(MAX_EXPECTED);
    let mut relaying = pin!(relay.pass_replies(expected));
    let pause = tokio::select! {
        pause = forward_commands(client, server, &expected_sender, first_pipeline, databases) => pause?,
        ended = &mut relaying => return ended.map(|()| None),
    };
    // Closing the queue is what lets the relay finish, once it has passed on the last reply.
    drop(expected_sender);
    while_receiving(client, relaying).await?;
    Ok(Some(pause))
}

async fn forward_commands(
    client: &mut ClientInput,
    server: &mut ServerOutput,
    expected_sender: &mpsc::Sender<Expected>,
    mut pipeline: Pipeline,
    databases: &Databases,
) -> io::Result<Pause> {
    loop {
        let pause = pipeline.fill_from(client, databases);
        // The relay must know what to expect before the reply can arrive.
        for expected in pipeline.expected.drain(..) {
            expected_sender.send(expected).await.map_err(io::Error::other)?;
        }
        server.send(&pipeline.commands).await?;
        if let Some(pause) = pause {
            return Ok(pause);
        }

        let needs_more_input = !pipeline.is_full();
        if needs_more_input && !client.receive().await? {
            // The relay goes on until the server closes its side too, and that ends the session.
            server.close().await?;
            return std::future::pending().await;
        }
        pipeline.commands.clear();
        pipeline.commands.shrink_to(2 * CHUNK_BYTES);
    }
}

impl Pipeline {
    fn is_full(&self) -> bool {
        self.commands.len() >= CHUNK_BYTES
    }

    /// Takes the commands that have arrived whole, and stops at one that needs a pause.
    fn fill_from(&mut self, client: &mut ClientInput, databases: &Databases) -> Option<Pause> {
        let mut last_noticed = Vec::new();
        while !self.is_full() {
            let command = match client.commands.peek() {
                Ok(Some(command)) => command,
                Ok(None) => break,
                Err(problem) => return Some(Pause::Malformed(problem)),
            };
            match Command::classify(command) {
                Command::Forward(expected) => self.add(command, expected),
                Command::MayMakeStream { key_place } => {
                    // A producer's pipeline mostly names one key again and again.
                    if let Some(key) =
                        command_words(command).nth(key_place).filter(|key| *key != last_noticed)
                    {
                        databases.notice_write(key);
                        key.clone_into(&mut last_noticed);
                    }
                    self.add(command, Expected::Replies(1));
                }
                Command::Read(read) => {
                    let command = command.to_vec();
                    client.commands.take();
                    return Some(Pause::Read { read, command });
                }
            }
            client.commands.take();
        }
        None
    }

    fn add(&mut self, command: &[u8], expected: Expected) {
        self.commands.extend_from_slice(command);
        match (self.expected.last_mut(), expected) {
            (Some(Expected::Replies(count)), Expected::Replies(more)) => *count += more,
            _ => self.expected.push(expected),
        }
    }
}

/// Does `work` while it keeps taking the client's input. If the client stops sending, the work gets a last moment.
async fn while_receiving(
    client: &mut ClientInput,
    work: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        done = &mut work => return done,
        closed = client.receive_until_closed() => closed?,
    }
    tokio::time::timeout(LINGER_TIME, work).await?
}
