//! Passes the server's bytes on to the client, and sends it bytes of our own.
//!
//! A reply that is only passed on is never held whole, so one of any size takes a buffer's worth of memory.

use std::io;

use bytes::{Buf, BytesMut};
use echomq::internal::resp::{Extent, Line, NotResp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::budget::{LONGEST_STALL, Reservation};
use super::connection_state::ConnectionState;
use super::sockets::{CHUNK_BYTES, Input, Output};

pub(super) struct Relay {
    server: Input,
    client: Output,
    input: BytesMut,
    /// This is written out before any wait, so a pipeline costs a system call for each batch and not each reply.
    output: Vec<u8>,
    /// While the reply to `EXEC` is being written, pushed messages wait here, since they must not land inside it.
    delayed_messages: Option<Vec<u8>>,
    pub(super) state: ConnectionState,
    /// What is held for the reply that is under way.
    pub(super) memory: Reservation,
}

impl Relay {
    pub(super) fn new(server: Input, client: Output, memory: Reservation) -> Self {
        let state = ConnectionState::default();
        Self {
            server,
            client,
            input: BytesMut::new(),
            output: Vec::new(),
            delayed_messages: None,
            state,
            memory,
        }
    }

    /// Waits until the next reply to a command has begun, and returns its type byte.
    /// Any pushed messages before it are passed on.
    pub(super) async fn wait_for_reply(&mut self) -> io::Result<u8> {
        loop {
            if self.input.is_empty() {
                self.flush_and_receive().await?;
            }
            let kind = self.input[0];
            let may_be_pushed = kind == b'>' || (kind == b'*' && self.state.is_resp2_subscriber());
            if !may_be_pushed || !self.is_pushed_message().await? {
                return Ok(kind);
            }
            self.pass_or_delay_message().await?;
        }
    }

    /// Tells a message from a confirmation or a `pong`, which are replies to commands.
    async fn is_pushed_message(&mut self) -> io::Result<bool> {
        let header = self.line_at(0).await?;
        // In RESP2 a message has three elements, or four if it matched a pattern. A `pong` has two.
        if header.kind == b'*' && !matches!(header.text.first(), Some(b'3' | b'4')) {
            return Ok(false);
        }
        let first_element = header.size;
        let first_element_text = first_element + self.line_at(first_element).await?.size;
        let line_size = self.line_at(first_element_text).await?.size;
        Ok(!self.input[..first_element_text + line_size].ends_with(b"subscribe\r\n"))
    }

    async fn pass_or_delay_message(&mut self) -> io::Result<()> {
        if self.delayed_messages.is_none() {
            return self.pass_value().await;
        }
        let message = self.hold_value().await?.ok_or_else(no_memory)?;
        self.delayed_messages.get_or_insert_default().extend(message);
        Ok(())
    }

    pub(super) fn delay_messages(&mut self) {
        self.delayed_messages = Some(Vec::new());
    }

    pub(super) async fn pass_delayed_messages(&mut self) -> io::Result<()> {
        let messages = self.delayed_messages.take().unwrap_or_default();
        self.write(&messages).await
    }

    /// Waits for the next reply to a command, and returns its first line without taking it.
    pub(super) async fn first_line_of_reply(&mut self) -> io::Result<&[u8]> {
        self.wait_for_reply().await?;
        let size = self.line_at(0).await?.size;
        Ok(&self.input[..size])
    }

    /// Passes on one line, such as an array's header or an integer, and returns its number.
    pub(super) async fn pass_number_line(&mut self) -> io::Result<usize> {
        let line = self.line_at(0).await?;
        let number = line.length()?.unwrap_or(0);
        let size = line.size;
        self.pass_bytes(size);
        Ok(number)
    }

    pub(super) async fn pass_value(&mut self) -> io::Result<()> {
        self.take_value(Self::pass_bytes).await
    }

    pub(super) async fn drop_value(&mut self) -> io::Result<()> {
        self.take_value(|relay, size| relay.input.advance(size)).await
    }

    /// Takes a value, and counts it as held. It returns `None`, and drops the value, if there is no room for it.
    pub(super) async fn hold_value(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut held = Some(Vec::new());
        let hold = |relay: &mut Self, size| {
            held.take_if(|_| !relay.memory.grow(size));
            if let Some(held) = &mut held {
                held.extend_from_slice(&relay.input[..size]);
            }
            relay.input.advance(size);
        };
        self.take_value(hold).await?;
        Ok(held)
    }

    /// Has `take` remove one value from the input, piece by piece as it arrives.
    async fn take_value(&mut self, mut take: impl FnMut(&mut Self, usize)) -> io::Result<()> {
        let mut extent = Extent::default();
        loop {
            let size = extent.advance(&self.input)?;
            take(self, size);
            if extent.is_complete() {
                return Ok(());
            }
            self.flush_and_receive().await?;
        }
    }

    /// Passes on all that has arrived, without looking at it.
    pub(super) fn pass_input(&mut self) {
        self.pass_bytes(self.input.len());
    }

    fn pass_bytes(&mut self, size: usize) {
        self.output.extend_from_slice(&self.input[..size]);
        self.input.advance(size);
    }

    /// Sends bytes of our own to the client.
    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let may_stall = !self.memory.is_over_allowance();
        self.write_unless_stalled(bytes, may_stall).await
    }

    /// Unless `may_stall` is set, a client that stops reading is disconnected after a while.
    pub(super) async fn write_unless_stalled(&mut self, bytes: &[u8], may_stall: bool) -> io::Result<()> {
        if self.output.len() + bytes.len() <= CHUNK_BYTES {
            self.output.extend_from_slice(bytes);
            return Ok(());
        }
        write_all(&mut self.client, Buf::chain(&self.output[..], bytes), may_stall).await?;
        self.output.clear();
        Ok(())
    }

    pub(super) async fn close(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.client.shutdown().await
    }

    /// Sends what is waiting, unless more of the server's replies are at hand to go with it.
    pub(super) async fn flush_if_idle(&mut self) -> io::Result<()> {
        if self.input.is_empty() { self.flush().await } else { Ok(()) }
    }

    pub(super) async fn flush(&mut self) -> io::Result<()> {
        write_all(&mut self.client, &self.output[..], !self.memory.is_over_allowance()).await?;
        self.output.clear();
        Ok(())
    }

    async fn line_at(&mut self, start: usize) -> io::Result<Line<'_>> {
        while Line::first(&self.input[start..]).is_none() {
            self.flush_and_receive().await?;
        }
        Ok(Line::first(&self.input[start..]).ok_or(NotResp)?)
    }

    async fn flush_and_receive(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.receive().await
    }

    /// Returns the next byte from the server. This is safe to cancel, since it writes nothing.
    pub(super) async fn wait_for_input(&mut self) -> io::Result<u8> {
        if self.input.is_empty() {
            self.receive().await?;
        }
        Ok(self.input[0])
    }

    async fn receive(&mut self) -> io::Result<()> {
        self.input.reserve(CHUNK_BYTES);
        match self.server.read_buf(&mut self.input).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection")),
            _ => Ok(()),
        }
    }
}

async fn write_all(client: &mut Output, mut bytes: impl Buf, may_stall: bool) -> io::Result<()> {
    if !bytes.has_remaining() {
        return Ok(());
    }
    while bytes.has_remaining() {
        let write = client.write_buf(&mut bytes);
        let size =
            if may_stall { write.await? } else { tokio::time::timeout(LONGEST_STALL, write).await?? };
        if size == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
    }
    client.flush().await
}

pub(super) fn no_memory() -> io::Error {
    tracing::warn!("closing a connection, since the gateway has no memory left for its reply");
    io::ErrorKind::OutOfMemory.into()
}
