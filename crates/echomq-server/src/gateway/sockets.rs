//! The two sockets along which commands travel: in from the client, and out to the server.

use std::io;

use bytes::BytesMut;
use echomq::Socket;
use echomq::internal::resp::RequestParser;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::budget::{ALLOWANCE_BYTES, LONGEST_STALL, Reservation};

/// About how much is read or written at a time.
pub(super) const CHUNK_BYTES: usize = 32 << 10;
/// A buffer that one large command has grown past this is given back once little is left in it.
const MAX_IDLE_BUFFER_BYTES: usize = 4 * CHUNK_BYTES;

pub(super) type Input = ReadHalf<Box<dyn Socket>>;
pub(super) type Output = WriteHalf<Box<dyn Socket>>;

pub(super) struct ClientInput {
    socket: Input,
    pub(super) commands: RequestParser,
    memory: Reservation,
    /// The most that the buffer has held since it was made, which is about what it still takes.
    peak_bytes: usize,
    is_logged_in: bool,
}

/// How a wait for input has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Received {
    More,
    /// The client has stopped sending.
    End,
    /// Only a client that has logged in may send more than this at once.
    NeedsLogin,
    /// The budget has no room for more.
    NoRoom,
}

impl ClientInput {
    pub(super) fn new(socket: Input, memory: Reservation) -> Self {
        let mut input =
            Self { socket, commands: RequestParser::default(), memory, peak_bytes: 0, is_logged_in: false };
        input.set_logged_in(false);
        input
    }

    pub(super) fn is_logged_in(&self) -> bool {
        self.is_logged_in
    }

    pub(super) fn set_logged_in(&mut self, is_logged_in: bool) {
        self.is_logged_in = is_logged_in;
        self.commands.restrict(!is_logged_in);
    }

    /// Waits for the rest of a command. A client that holds much memory for that must not take for ever.
    pub(super) async fn receive_rest_of_command(&mut self) -> io::Result<Received> {
        self.give_back_memory();
        if self.memory.is_over_allowance() {
            return tokio::time::timeout(LONGEST_STALL, self.receive()).await?;
        }
        self.receive().await
    }

    fn give_back_memory(&mut self) {
        let buffer = self.commands.buffer();
        let is_mostly_unused = self.peak_bytes > MAX_IDLE_BUFFER_BYTES && buffer.len() < self.peak_bytes / 4;
        if is_mostly_unused {
            *buffer = BytesMut::from(&buffer[..]);
        }
        if is_mostly_unused || self.peak_bytes <= MAX_IDLE_BUFFER_BYTES {
            self.peak_bytes = buffer.len();
            self.memory.set(self.memory.bytes().min(memory_for(buffer.len())));
        }
    }

    async fn receive(&mut self) -> io::Result<Received> {
        let buffer = self.commands.buffer();
        if buffer.len() > ALLOWANCE_BYTES && !self.is_logged_in {
            return Ok(Received::NeedsLogin);
        }
        if !self.memory.grow(memory_for(buffer.len()).saturating_sub(self.memory.bytes())) {
            return Ok(Received::NoRoom);
        }
        buffer.reserve(CHUNK_BYTES);
        let most = CHUNK_BYTES.max(buffer.len() / 8);
        let size = (&mut self.socket).take(most as u64).read_buf(buffer).await?;
        self.peak_bytes = self.peak_bytes.max(buffer.len());
        Ok(if size > 0 { Received::More } else { Received::End })
    }

    /// Keeps taking input, up to a limit, and returns when the client stops sending.
    ///
    /// Many clients write a whole pipeline before they read. If we stopped reading while we wrote a
    /// long reply, each side would wait for the other.
    pub(super) async fn receive_until_closed(&mut self) -> io::Result<()> {
        while self.commands.buffer().len() < RequestParser::MAX_COMMAND_BYTES {
            match self.receive().await? {
                Received::More => {}
                Received::End => return Ok(()),
                Received::NeedsLogin | Received::NoRoom => break,
            }
        }
        std::future::pending().await
    }

    /// Closing a socket with unread input resets it, and the client might then never see its error.
    pub(super) async fn discard_rest(&mut self) -> io::Result<()> {
        self.commands = RequestParser::default();
        self.memory.set(0);
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.map(drop)
    }
}

/// What lies beyond the allowance is held twice: as it came, and as it is sent on.
fn memory_for(input_bytes: usize) -> usize {
    input_bytes + input_bytes.saturating_sub(ALLOWANCE_BYTES)
}

pub(super) struct ServerOutput(pub(super) Output);

impl ServerOutput {
    pub(super) async fn send(&mut self, commands: &[u8]) -> io::Result<()> {
        self.0.write_all(commands).await?;
        self.0.flush().await
    }

    /// The server then answers what it has, releases a blocked command, and closes its side.
    pub(super) async fn close(&mut self) -> io::Result<()> {
        self.0.shutdown().await
    }
}
