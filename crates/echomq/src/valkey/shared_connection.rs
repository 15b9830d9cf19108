//! One connection that many callers share.
//!
//! It never sends a request again. Instead it reports exactly what is known of one that failed,
//! because appending once depends on whether that request may have run.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::command::{Command, EncodedCommands};
use super::dialer::ServerInfo;
use super::raw_connection::{RawConnection, ReplyReader, no_reply, write};
use super::resp::{Reply, server_error};
use super::server_url::Address;
use crate::model::error::{Error, Result, error};
use crate::model::tasks::lock;

/// At most this many requests wait to be sent, and as many again wait for their replies.
const MAX_QUEUED_REQUESTS: usize = 1024;
/// Requests that are waiting go out together, until they come to this many bytes.
const WRITE_SIZE: usize = 256 << 10;

/// Why a request has no usable answer.
pub(crate) enum SendFailure {
    /// It did not run, and may succeed shortly on this connection.
    Busy(Error),
    /// It did not run, and belongs on another connection.
    Misrouted(Error),
    /// It may have run.
    Unanswered(Error),
}

impl SendFailure {
    pub(crate) fn may_have_run(&self) -> bool {
        matches!(self, Self::Unanswered(_))
    }

    fn into_error(self) -> Error {
        match self {
            Self::Busy(error) | Self::Misrouted(error) | Self::Unanswered(error) => error,
        }
    }
}

/// Names one shared connection, and never repeats in this process.
///
/// A new connection may lead to a server that has lost recent writes, so callers compare these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ConnectionId(u64);

/// What a connection has learnt of the version fence. Each value allows more than the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum FenceCheck {
    NotChecked,
    /// No client has claimed it, so we may read.
    Unclaimed,
    /// It holds our version, so we may write too.
    Ours,
}

pub(crate) struct SharedConnection {
    pub(crate) id: ConnectionId,
    pub(crate) server: ServerInfo,
    pub(super) address: Address,
    fence_check: Mutex<FenceCheck>,
    requests: mpsc::Sender<Request>,
    /// The digests of the scripts whose source has been sent on this connection.
    sent_scripts: Mutex<HashSet<&'static str>>,
    health: Arc<Health>,
    task: AbortHandle,
}

/// What the callers and the socket's task both know of whether the connection works.
#[derive(Default)]
struct Health {
    close_reason: OnceLock<Error>,
    /// When the server must next have answered something. A request sets it, and any answer clears it.
    /// Callers that stop waiting early never reach their timeout, so without this a dead connection could stay for ever.
    answer_due: Mutex<Option<Instant>>,
}

struct Request {
    bytes: Vec<u8>,
    caller: Caller,
}

/// Someone who waits for replies. The server answers in order, so a queue of these matches them up.
struct Caller {
    reply_count: usize,
    reply_limit: usize,
    answer: oneshot::Sender<Vec<Reply>>,
}

impl SharedConnection {
    /// Starts the task that drives the socket.
    pub(super) fn start(raw: RawConnection, address: Address, server: ServerInfo) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (requests, unsent) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let health = Arc::new(Health::default());
        let task = tokio::spawn(drive(raw, unsent, Arc::clone(&health)));
        Self {
            id: ConnectionId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            server,
            address,
            fence_check: Mutex::new(FenceCheck::NotChecked),
            requests,
            sent_scripts: Mutex::default(),
            health,
            task: task.abort_handle(),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        let is_overdue = lock(&self.health.answer_due).is_some_and(|due| due < Instant::now());
        if is_overdue {
            self.close(error!(Unavailable, "no reply came in time"));
        }
        self.health.close_reason.get().is_none() && !self.requests.is_closed()
    }

    pub(super) fn close(&self, reason: Error) {
        self.health.close_reason.get_or_init(|| reason);
        self.task.abort();
    }

    pub(super) fn fence_check(&self) -> FenceCheck {
        *lock(&self.fence_check)
    }

    pub(super) fn set_fence_check(&self, check: FenceCheck) {
        *lock(&self.fence_check) = check;
    }

    /// Has the fence checked again, for when the server may have been flushed under this connection.
    pub(crate) fn forget_fence_check(&self) {
        self.set_fence_check(FenceCheck::NotChecked);
    }

    /// Sends commands back to back. If they go unanswered for `timeout`, the connection is closed.
    pub(crate) async fn send(
        &self,
        commands: &[Command],
        timeout: Duration,
    ) -> Result<Vec<Reply>, SendFailure> {
        let mut encoded = EncodedCommands::default();
        for command in commands {
            // `insert` is false for a script that has been sent before.
            encoded.push_with(command, |digest| !lock(&self.sent_scripts).insert(digest));
        }
        let Ok(replies) = tokio::time::timeout(timeout, self.exchange(encoded, timeout)).await else {
            self.close(no_reply(timeout));
            return Err(SendFailure::Unanswered(self.closed_error()));
        };
        let replies = replies?;
        match replies.iter().find_map(|reply| self.refusal_in(reply)) {
            Some(failure) => Err(failure),
            None => Ok(replies),
        }
    }

    pub(super) async fn send_one(&self, command: Command, timeout: Duration) -> Result<Reply> {
        let mut replies = self.send(&[command], timeout).await.map_err(SendFailure::into_error)?;
        Ok(replies.swap_remove(0))
    }

    async fn exchange(
        &self,
        commands: EncodedCommands,
        timeout: Duration,
    ) -> Result<Vec<Reply>, SendFailure> {
        let (answer, answered) = oneshot::channel();
        let caller = Caller { reply_count: commands.count, reply_limit: commands.reply_limit, answer };
        let request = Request { bytes: commands.bytes, caller };
        // A request that never entered the queue cannot have run. One that did may have.
        let place = self.requests.reserve().await.map_err(|_| SendFailure::Misrouted(self.closed_error()))?;
        lock(&self.health.answer_due).get_or_insert_with(|| Instant::now() + timeout);
        place.send(request);
        answered.await.map_err(|_| SendFailure::Unanswered(self.closed_error()))
    }

    /// Returns a failure if the server declined to run a command for a reason that will pass.
    fn refusal_in(&self, reply: &Reply) -> Option<SendFailure> {
        let text = reply.error_text()?;
        match reply.error_code()? {
            "NOSCRIPT" => {
                lock(&self.sent_scripts).clear();
                Some(SendFailure::Busy(server_error(text)))
            }
            // ASK is waited out like TRYAGAIN, because our calls span keys and need them in one place.
            "ASK" | "TRYAGAIN" | "LOADING" | "BUSY" => Some(SendFailure::Busy(server_error(text))),
            "MOVED" | "READONLY" | "CLUSTERDOWN" | "MASTERDOWN" | "UNBLOCKED" | "REDIRECT" => {
                Some(SendFailure::Misrouted(server_error(text)))
            }
            _ => None,
        }
    }

    fn closed_error(&self) -> Error {
        let reason = self.health.close_reason.get().cloned();
        reason.unwrap_or_else(|| error!(Unavailable, "the connection closed")).at(&self.address)
    }
}

impl Drop for SharedConnection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn drive(raw: RawConnection, mut unsent: mpsc::Receiver<Request>, health: Arc<Health>) {
    let (input, output) = tokio::io::split(raw.socket);
    let (sent, mut unanswered) = mpsc::channel(MAX_QUEUED_REQUESTS);
    // The queues are only lent out. They must outlive this, so that callers wake after the reason is set.
    let ending = tokio::select! {
        biased;
        ending = write_requests(output, &mut unsent, sent) => ending,
        ending = read_replies(input, raw.reader, &mut unanswered, &health) => ending,
    };
    if let Err(error) = ending {
        health.close_reason.get_or_init(|| error);
    }
}

async fn write_requests(
    mut output: impl AsyncWrite + Unpin,
    unsent: &mut mpsc::Receiver<Request>,
    sent: mpsc::Sender<Caller>,
) -> Result<()> {
    while let Some(Request { mut bytes, caller }) = unsent.recv().await {
        let mut reader_is_running = sent.send(caller).await.is_ok();
        // This must not wait for room while it holds unsent requests, since their replies are what makes room.
        while reader_is_running
            && bytes.len() < WRITE_SIZE
            && sent.capacity() > 0
            && let Ok(next) = unsent.try_recv()
        {
            bytes.extend_from_slice(&next.bytes);
            reader_is_running = sent.send(next.caller).await.is_ok();
        }
        write(&mut output, &bytes).await?;
    }
    Ok(())
}

async fn read_replies(
    mut input: impl AsyncRead + Unpin,
    mut reader: ReplyReader,
    unanswered: &mut mpsc::Receiver<Caller>,
    health: &Health,
) -> Result<()> {
    loop {
        // Reading comes first, even with no request out, so that a closed connection is seen at once.
        reader.wait_for_input(&mut input).await?;
        let Some(caller) = unanswered.recv().await else {
            return Ok(());
        };
        let replies = reader.read_replies(&mut input, caller.reply_count, caller.reply_limit).await?;
        *lock(&health.answer_due) = None;
        // A caller that has stopped waiting needs no answer.
        drop(caller.answer.send(replies));
    }
}
