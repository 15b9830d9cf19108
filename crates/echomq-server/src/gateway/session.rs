//! One client's connection. Commands and replies flow freely, up to a step that must have the connection alone.
//!
//! Such a step waits for every reply before it, and the commands after it wait for the step. So it
//! sees the client's earlier writes, and none of its later ones.

use std::io;
use std::pin::pin;
use std::time::Duration;

use echomq::Socket;
use echomq::internal::resp::encode;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::answer::Answerer;
use super::batch::Batch;
use super::budget::Budgets;
use super::databases::Databases;
use super::forwarder::{Forwarder, Pause};
use super::relay::Relay;
use super::replies::{Expected, pass_replies};
use super::sockets::{CHUNK_BYTES, ClientInput, Received, ServerOutput};

/// How long a client that has stopped sending may still be answered.
const LINGER_TIME: Duration = Duration::from_secs(2);

struct Session<'a> {
    client: ClientInput,
    server: ServerOutput,
    relay: Relay,
    forwarder: Forwarder<'a>,
    databases: &'a Databases,
    batch: Batch,
    /// This is cancelled once the client has stopped sending.
    has_left: CancellationToken,
}

pub(super) async fn run(
    client: Box<dyn Socket>,
    server: Box<dyn Socket>,
    databases: &Databases,
    budgets: &Budgets,
) -> io::Result<()> {
    let (from_client, to_client) = tokio::io::split(client);
    let (from_server, to_server) = tokio::io::split(server);
    let mut session = Session {
        client: ClientInput::new(from_client, budgets.input.reservation()),
        server: ServerOutput(to_server),
        relay: Relay::new(from_server, to_client, budgets.replies.reservation()),
        forwarder: Forwarder::new(databases, &budgets.input),
        databases,
        batch: Batch::default(),
        has_left: CancellationToken::new(),
    };
    while let Some(pause) = session.flow_until_pause().await? {
        if let Some(last_words) = session.do_during(pause).await? {
            return session.end_with(&last_words).await;
        }
        session.forwarder.catch_up(&session.relay.state);
    }
    Ok(())
}

impl Session<'_> {
    /// Returns once there is a reason to pause and every command before it has been answered.
    /// It returns `None` if the connection has ended instead.
    async fn flow_until_pause(&mut self) -> io::Result<Option<Pause>> {
        // The forwarder bounds this queue, by pausing.
        let (expected_sender, expected) = mpsc::unbounded_channel();
        let mut relaying = pin!(pass_replies(&mut self.relay, expected));
        let forwarding = forward(
            &mut self.client,
            &mut self.server,
            &mut self.forwarder,
            &mut self.batch,
            &expected_sender,
        );
        let pause = tokio::select! {
            pause = forwarding => pause?,
            ended = &mut relaying => return ended.map(|()| None),
        };
        // Closing the queue is what lets the relay finish, once it has passed on the last reply.
        drop(expected_sender);
        while_receiving(&mut self.client, &self.has_left, relaying).await?;
        Ok(Some(pause))
    }

    /// Returns an error reply if the connection must end with that.
    async fn do_during(&mut self, pause: Pause) -> io::Result<Option<Vec<u8>>> {
        if self.relay.state.is_logged_in {
            self.client.set_logged_in(true);
        }
        let mut answerer = Answerer {
            server: &mut self.server,
            relay: &mut self.relay,
            databases: self.databases,
            has_left: &self.has_left,
        };
        // These futures are large, and most connections never need them.
        match pause {
            Pause::CatchUp => {}
            Pause::Step(step) => {
                while_receiving(&mut self.client, &self.has_left, Box::pin(answerer.answer(&step))).await?
            }
            Pause::Exec(exec) => {
                while_receiving(&mut self.client, &self.has_left, Box::pin(answerer.exec(&exec))).await?
            }
            Pause::CheckLogin => return self.check_login().await,
            Pause::Malformed(problem) => return Ok(Some(protocol_error(problem))),
            Pause::NoMemory => {
                return Ok(Some(encode::error(
                    "OOM",
                    "the gateway has no memory left for input of this size; try again",
                )));
            }
        }
        Ok(None)
    }

    /// A server that asks for no password takes every client as logged in, so only the server can tell.
    async fn check_login(&mut self) -> io::Result<Option<Vec<u8>>> {
        if !self.client.is_logged_in() && !self.relay.state.has_lost_track {
            self.server.send(&encode::command(["PING"])).await?;
            let is_refused = self.relay.first_line_of_reply().await?.starts_with(b"-NOAUTH");
            if is_refused {
                return self.refuse_stranger().await;
            }
            self.relay.drop_value().await?;
        }
        self.client.set_logged_in(true);
        Ok(None)
    }

    /// The server's refusal of our `PING` has yet to be taken.
    async fn refuse_stranger(&mut self) -> io::Result<Option<Vec<u8>>> {
        let problem = match self.client.commands.peek() {
            // The command is small, and the server would refuse it in the very same words.
            Ok(Some(_)) => {
                self.client.commands.take();
                return self.relay.pass_value().await.map(|()| None);
            }
            Ok(None) => "unauthenticated command length",
            Err(problem) => problem,
        };
        self.relay.drop_value().await?;
        Ok(Some(protocol_error(problem)))
    }

    async fn end_with(mut self, error: &[u8]) -> io::Result<()> {
        let end = async {
            self.relay.write(error).await?;
            self.relay.close().await?;
            self.client.discard_rest().await
        };
        tokio::time::timeout(LINGER_TIME, end).await?
    }
}

fn protocol_error(problem: &str) -> Vec<u8> {
    encode::error("ERR", &format!("Protocol error: {problem}"))
}

async fn forward(
    client: &mut ClientInput,
    server: &mut ServerOutput,
    forwarder: &mut Forwarder<'_>,
    batch: &mut Batch,
    expected_sender: &mpsc::UnboundedSender<Expected>,
) -> io::Result<Pause> {
    loop {
        let pause = forwarder.fill(batch, client).await;
        // The relay must know what to expect before the reply can arrive.
        for expected in batch.expected.drain(..) {
            expected_sender.send(expected).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        let needs_more_input = !batch.is_full();
        server.send(&batch.commands).await?;
        batch.commands.clear();
        batch.commands.shrink_to(2 * CHUNK_BYTES);
        if let Some(pause) = pause {
            return Ok(pause);
        }

        if needs_more_input {
            match client.receive_rest_of_command().await? {
                Received::More => {}
                Received::NeedsLogin => return Ok(Pause::CheckLogin),
                Received::NoRoom => return Ok(Pause::NoMemory),
                Received::End => {
                    // The relay goes on until the server closes its side too, and that ends the session.
                    server.close().await?;
                    return std::future::pending().await;
                }
            }
        }
    }
}

/// Does `work` while it keeps taking the client's input. If the client stops sending, the work gets a last moment.
async fn while_receiving(
    client: &mut ClientInput,
    has_left: &CancellationToken,
    work: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        done = &mut work => return done,
        closed = client.receive_until_closed() => closed?,
    }
    has_left.cancel();
    tokio::time::timeout(LINGER_TIME, work).await?
}
