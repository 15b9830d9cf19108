//! The server's bytes on their way to the client, and what they show of the connection's state.
//!
//! State changes only on the server's word: a refused `SELECT` selects nothing.

use std::io;

use bytes::{Buf, BytesMut};
use echomq::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::mpsc;

use super::CHUNK;
use super::command::{Channel, Expect};
use super::frames::{self, Extent};

pub struct Replies {
    server: ReadHalf<Box<dyn Socket>>,
    client: OwnedWriteHalf,
    input: BytesMut,
    /// Written out before any wait, so that a pipeline costs a system call per batch.
    output: Vec<u8>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    pub database: u32,
    pub resp3: bool,
    transaction: Option<Transaction>,
    /// How many there are of each [`Channel`].
    subscriptions: [usize; 3],
    unmatched: bool,
}

#[derive(Default)]
struct Transaction {
    queued: usize,
    /// The place and the database of each `SELECT`.
    selects: Vec<(usize, u32)>,
}

impl State {
    /// Whether the server would run a read now, and its reply would be known for what it is.
    pub fn can_read(&self) -> bool {
        self.transaction.is_none() && !self.unmatched && !self.only_listens()
    }

    fn only_listens(&self) -> bool {
        !self.resp3 && self.subscriptions != [0; 3]
    }
}

/// A transaction with more of these is passed on without being followed.
const MAX_SELECTS: usize = 1024;

impl Replies {
    pub fn new(server: ReadHalf<Box<dyn Socket>>, client: OwnedWriteHalf) -> Self {
        Self { server, client, input: BytesMut::new(), output: Vec::new(), state: State::default() }
    }

    /// Passes on all that the server sends, until the queue is closed and every command in it is answered.
    pub async fn relay(&mut self, mut expected: mpsc::Receiver<Expect>) -> io::Result<()> {
        loop {
            if self.input.is_empty() {
                self.flush().await?;
            }
            // A command is queued before it is sent, so input with nothing queued answers no command.
            tokio::select! {
                biased;
                expect = expected.recv() => match expect {
                    Some(_) if self.state.unmatched => {}
                    Some(expect) => self.follow(expect).await?,
                    None => return Ok(()),
                },
                arrived = self.await_input() => {
                    arrived?;
                    if self.state.unmatched {
                        self.forward(self.input.len());
                    } else if expected.is_empty() {
                        self.pass().await?;
                    }
                }
            }
        }
    }

    async fn follow(&mut self, expect: Expect) -> io::Result<()> {
        let in_transaction = self.state.transaction.is_some();
        match expect {
            Expect::Replies(count) => {
                for _ in 0..count {
                    let queued = self.pass_reply().await? == b'+';
                    if let Some(transaction) = &mut self.state.transaction {
                        transaction.queued += usize::from(queued);
                    }
                }
            }
            Expect::Anything => self.state.unmatched = true,
            Expect::Hello | Expect::Subscription { .. } if in_transaction => self.state.unmatched = true,
            Expect::Subscription { kind, names } => self.confirmations(kind, names).await?,
            Expect::Exec => self.results().await?,
            _ => match (expect, self.pass_reply().await?, &mut self.state.transaction) {
                (Expect::Select(database), b'+', Some(transaction)) => {
                    transaction.selects.push((transaction.queued, database));
                    transaction.queued += 1;
                    self.state.unmatched = transaction.selects.len() > MAX_SELECTS;
                }
                (Expect::Select(database), b'+', None) => self.state.database = database,
                (Expect::Hello, kind @ (b'*' | b'%'), _) => self.state.resp3 = kind == b'%',
                (Expect::Reset, b'+', _) => self.state = State::default(),
                (Expect::Multi, b'+', transaction) => *transaction = Some(Transaction::default()),
                (Expect::Discard, b'+', transaction) => *transaction = None,
                _ => {}
            },
        }
        Ok(())
    }

    /// The reply to `EXEC`, whose elements tell which of its `SELECT`s worked.
    async fn results(&mut self) -> io::Result<()> {
        let selects = self.state.transaction.take().unwrap_or_default().selects;
        if self.next_reply().await? != b'*' || selects.is_empty() {
            return self.pass().await;
        }
        for place in 0..self.pass_number().await? {
            self.await_input().await?;
            if let Ok(found) = selects.binary_search_by_key(&place, |select| select.0)
                && self.input[0] == b'+'
            {
                self.state.database = selects[found].1;
            }
            self.pass().await?;
        }
        Ok(())
    }

    async fn confirmations(&mut self, kind: Channel, names: usize) -> io::Result<()> {
        let count = if names > 0 { names } else { self.state.subscriptions[kind as usize].max(1) };
        for _ in 0..count {
            if !matches!(self.next_reply().await?, b'*' | b'>') {
                return self.pass().await;
            }
            self.pass_number().await?;
            self.pass().await?;
            self.pass().await?;
            // Channels and patterns are reported as one sum.
            let (total, [plain, patterns, _]) = (self.pass_number().await?, self.state.subscriptions);
            self.state.subscriptions[kind as usize] = match kind {
                Channel::Plain => total.saturating_sub(patterns),
                Channel::Pattern => total.saturating_sub(plain),
                Channel::Shard => total,
            };
        }
        Ok(())
    }

    /// Waits for the next answer to a command, passing on any messages before it. Gives its type byte.
    pub async fn next_reply(&mut self) -> io::Result<u8> {
        loop {
            if self.input.is_empty() {
                self.fill().await?;
            }
            let kind = self.input[0];
            let pushed = kind == b'>' || kind == b'*' && self.state.only_listens();
            if !pushed || !self.is_message().await? {
                return Ok(kind);
            }
            self.pass().await?;
        }
    }

    /// Tells a message from a confirmation or a `pong` by its first element.
    async fn is_message(&mut self) -> io::Result<bool> {
        let header = self.line_at(0).await?.len();
        if self.input.starts_with(b"*") && !matches!(self.input[1], b'3' | b'4') {
            return Ok(false);
        }
        let length = self.line_at(header).await?.len();
        Ok(!self.line_at(header + length).await?.ends_with(b"subscribe\r\n"))
    }

    /// Whether the reply that has begun is a null.
    pub async fn is_null(&mut self) -> io::Result<bool> {
        Ok(matches!(self.line_at(0).await?, b"*-1\r\n" | b"_\r\n"))
    }

    async fn pass_reply(&mut self) -> io::Result<u8> {
        let kind = self.next_reply().await?;
        self.pass().await?;
        Ok(kind)
    }

    /// Passes on one line, such as an array's header, and gives its number.
    async fn pass_number(&mut self) -> io::Result<usize> {
        let line = self.line_at(0).await?;
        let (size, number) = (line.len(), frames::length(line)?);
        self.forward(size);
        Ok(number.unwrap_or(0))
    }

    /// Passes on one value.
    pub async fn pass(&mut self) -> io::Result<()> {
        self.consume(Self::forward).await
    }

    /// Drops one value.
    pub async fn skip(&mut self) -> io::Result<()> {
        self.consume(|replies, size| replies.input.advance(size)).await
    }

    async fn consume(&mut self, take: impl Fn(&mut Self, usize)) -> io::Result<()> {
        let mut extent = Extent::new();
        loop {
            let size = extent.advance(&self.input)?;
            take(self, size);
            if extent.is_complete() {
                return Ok(());
            }
            self.fill().await?;
        }
    }

    fn forward(&mut self, size: usize) {
        self.output.extend_from_slice(&self.input[..size]);
        self.input.advance(size);
    }

    /// Sends bytes of our own.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.output.len() + bytes.len() <= CHUNK {
            self.output.extend_from_slice(bytes);
            return Ok(());
        }
        self.client.write_all_buf(&mut Buf::chain(&self.output[..], bytes)).await?;
        self.output.clear();
        Ok(())
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.client.write_all(&self.output).await?;
        self.output.clear();
        Ok(())
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.client.shutdown().await
    }

    async fn line_at(&mut self, start: usize) -> io::Result<&[u8]> {
        loop {
            match frames::line(&self.input[start..]).map(<[u8]>::len) {
                Some(size) => return Ok(&self.input[start..start + size]),
                None => self.fill().await?,
            }
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.receive().await
    }

    /// Safe to cancel, since it writes nothing.
    async fn await_input(&mut self) -> io::Result<()> {
        if self.input.is_empty() { self.receive().await } else { Ok(()) }
    }

    async fn receive(&mut self) -> io::Result<()> {
        self.input.reserve(CHUNK / 2);
        match self.server.read_buf(&mut self.input).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection")),
            _ => Ok(()),
        }
    }
}
