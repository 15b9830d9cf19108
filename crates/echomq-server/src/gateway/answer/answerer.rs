//! What every answer has to work with, and the ways in which one can fail.

use std::io;
use std::sync::Arc;

use echomq::internal::resp::{NotResp, encode};
use echomq::internal::stock::StockStreams;
use echomq::{Error, ErrorKind};
use tokio_util::sync::CancellationToken;

use crate::gateway::databases::Databases;
use crate::gateway::relay::Relay;
use crate::gateway::request::Opening;
use crate::gateway::sockets::ServerOutput;
use crate::gateway::step::Step;

/// About what a handle on a stream takes.
const HANDLE_BYTES: usize = 2048;

/// It has the client's connection to itself.
pub(in crate::gateway) struct Answerer<'a> {
    pub(in crate::gateway) server: &'a mut ServerOutput,
    pub(in crate::gateway) relay: &'a mut Relay,
    pub(in crate::gateway) databases: &'a Databases,
    /// This is cancelled once the client has stopped sending.
    pub(in crate::gateway) has_left: &'a CancellationToken,
}

pub(super) enum Failure {
    /// Nothing of the reply is out yet, so the client gets this error in its place.
    Refused(Vec<u8>),
    /// The connection must be closed.
    Broken(io::Error),
}

pub(super) type Answered<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // An error would say that nothing has happened. A closed connection is how the protocol says "perhaps".
        if error.kind() == ErrorKind::OutcomeUnknown {
            return Self::Broken(io::Error::other(error));
        }
        Self::Refused(error_reply(&error))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl From<NotResp> for Failure {
    fn from(problem: NotResp) -> Self {
        Self::Broken(problem.into())
    }
}

pub(in crate::gateway) fn error_reply(error: &Error) -> Vec<u8> {
    let code = match error.kind() {
        ErrorKind::HistoryMissing | ErrorKind::Corrupt => "NOHISTORY",
        ErrorKind::Unavailable => "TRYAGAIN",
        ErrorKind::NotFound => "NOGROUP",
        _ => "ERR",
    };
    encode::error(code, &error.to_string())
}

pub(super) fn no_room() -> Failure {
    let problem = "the gateway has no memory left for a reply of this size; ask for fewer entries at a time";
    Failure::Refused(encode::error("TRYAGAIN", problem))
}

/// Sends the error of an answer that was refused, and gives back the memory that the answer held.
pub(super) async fn conclude(relay: &mut Relay, answered: Answered, held_before: usize) -> io::Result<()> {
    relay.memory.set(held_before);
    match answered {
        Ok(()) => Ok(()),
        Err(Failure::Refused(reply)) => relay.write(&reply).await,
        Err(Failure::Broken(error)) => Err(error),
    }
}

/// Sends a reply that has been built whole.
pub(super) async fn send(relay: &mut Relay, reply: Vec<u8>) -> Answered {
    relay.memory.set(relay.memory.bytes().max(reply.len()));
    Ok(relay.write(&reply).await?)
}

/// Waits for the reply to an opening, and fails with it if it is a refusal. Any other is left for the caller to take.
pub(super) async fn require_acceptance(relay: &mut Relay, opening: &Opening) -> Answered {
    if opening.is_accepted_by(relay.first_line_of_reply().await?) {
        relay.state.is_logged_in = true;
        return Ok(());
    }
    Err(relay.hold_value().await?.map_or_else(no_room, Failure::Refused))
}

impl Answerer<'_> {
    /// Sends an opening on the client's own connection, and drops its reply unless that is a refusal.
    pub(super) async fn ask_permission(&mut self, opening: &Opening) -> Answered {
        self.server.send(&opening.command).await?;
        require_acceptance(self.relay, opening).await?;
        Ok(self.relay.drop_value().await?)
    }

    /// Like [`ask_permission`](Self::ask_permission), and returns the reply, unless there is no room for it.
    pub(super) async fn ask(&mut self, opening: &Opening) -> Answered<Option<Vec<u8>>> {
        self.server.send(&opening.command).await?;
        require_acceptance(self.relay, opening).await?;
        Ok(self.relay.hold_value().await?)
    }

    /// A read of several streams needs a handle on each, even on those that have no history.
    pub(super) fn make_room_for_handles(&mut self, step: &Step) -> Answered {
        if self.relay.memory.grow(step.keys.len() * HANDLE_BYTES) { Ok(()) } else { Err(no_room()) }
    }

    pub(super) async fn streams(&mut self) -> Answered<Arc<StockStreams>> {
        Ok(self.databases.streams(self.relay.state.database).await?)
    }
}
