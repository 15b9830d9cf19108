//! One connection, shared by many callers. It never resends: it reports exactly what is known of a
//! failed request, because appending once depends on the difference.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::command::{Command, Encoded};
use super::dial::Greeting;
use super::line::{Inbound, Line, silent, write};
use super::resp::{Reply, server_error};
use super::url::Address;
use crate::error::{Error, Result, error};
use crate::lock;

const QUEUE: usize = 1024;
/// Requests that are waiting go out together, until they come to this many bytes.
const WRITE_SIZE: usize = 256 << 10;

/// Why a request has no usable answer.
pub(crate) enum Failure {
    /// It did not run, and may succeed shortly on this connection.
    Busy(Error),
    /// It did not run, and belongs on another connection.
    Misrouted(Error),
    /// It may have run.
    Unanswered(Error),
}

impl Failure {
    pub(crate) fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unanswered(_))
    }
}

struct Request {
    bytes: Vec<u8>,
    waiter: Waiter,
}

struct Waiter {
    replies: usize,
    limit: usize,
    answer: oneshot::Sender<Vec<Reply>>,
}

pub(crate) struct Link {
    /// Never repeats in this process. A new link may lead to a server with another past.
    pub(crate) id: u64,
    pub(super) address: Address,
    pub(super) fence: AtomicU8,
    pub(crate) server: Greeting,
    requests: mpsc::Sender<Request>,
    scripts: Mutex<HashSet<&'static str>>,
    ended: Arc<OnceLock<Error>>,
    task: AbortHandle,
}

impl Link {
    pub(super) fn over(Line { socket, inbound }: Line, address: Address, server: Greeting) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (requests, inbox) = mpsc::channel(QUEUE);
        let ended = Arc::new(OnceLock::new());
        let cause = Arc::clone(&ended);
        let task = tokio::spawn(async move {
            let (input, output) = tokio::io::split(socket);
            let (sent, waiters) = mpsc::channel(QUEUE);
            let (mut inbox, mut waiters) = (inbox, waiters);
            let ending = tokio::select! {
                biased;
                ending = write_requests(output, &mut inbox, sent) => ending,
                ending = read_replies(input, inbound, &mut waiters) => ending,
            };
            if let Err(error) = ending {
                cause.get_or_init(|| error);
            }
        });
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            address,
            fence: AtomicU8::default(),
            server,
            requests,
            scripts: Mutex::default(),
            ended,
            task: task.abort_handle(),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.ended.get().is_none() && !self.requests.is_closed()
    }

    pub(super) fn close(&self, cause: Error) {
        self.ended.get_or_init(|| cause);
        self.task.abort();
    }

    /// Sends commands back to back. If they go unanswered for `timeout`, the link is closed.
    pub(crate) async fn send(&self, commands: &[Command], timeout: Duration) -> Result<Vec<Reply>, Failure> {
        let mut encoded = Encoded::default();
        for command in commands {
            encoded.push_with(command, |digest| !lock(&self.scripts).insert(digest));
        }

        let (Encoded { bytes, count, reply_limit }, (answer, answered)) = (encoded, oneshot::channel());
        let request = Request { bytes, waiter: Waiter { replies: count, limit: reply_limit, answer } };
        let exchange = async {
            self.requests.send(request).await.map_err(|_| Failure::Misrouted(self.ending()))?;
            answered.await.map_err(|_| Failure::Unanswered(self.ending()))
        };
        let Ok(replies) = tokio::time::timeout(timeout, exchange).await else {
            self.close(silent(timeout));
            return Err(Failure::Unanswered(self.ending()));
        };
        let replies = replies?;
        for refusal in replies.iter().filter_map(Reply::refusal) {
            match refusal.split(' ').next().unwrap_or_default() {
                "NOSCRIPT" => {
                    lock(&self.scripts).clear();
                    return Err(Failure::Busy(server_error(refusal)));
                }
                // ASK is waited out like TRYAGAIN: our calls span keys, and need them in one place.
                "ASK" | "TRYAGAIN" | "LOADING" | "BUSY" => return Err(Failure::Busy(server_error(refusal))),
                "MOVED" | "READONLY" | "CLUSTERDOWN" | "MASTERDOWN" | "UNBLOCKED" | "REDIRECT" => {
                    return Err(Failure::Misrouted(server_error(refusal)));
                }
                _ => {}
            }
        }
        Ok(replies)
    }

    /// One command, tried once.
    pub(crate) async fn ask(&self, command: Command, timeout: Duration) -> Result<Reply> {
        match self.send(&[command], timeout).await {
            Ok(mut replies) => Ok(replies.swap_remove(0)),
            Err(Failure::Busy(error) | Failure::Misrouted(error) | Failure::Unanswered(error)) => Err(error),
        }
    }

    fn ending(&self) -> Error {
        self.ended
            .get()
            .cloned()
            .unwrap_or_else(|| error!(Unavailable, "the connection closed"))
            .at(&self.address)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn write_requests(
    mut output: impl AsyncWrite + Unpin,
    inbox: &mut mpsc::Receiver<Request>,
    sent: mpsc::Sender<Waiter>,
) -> Result<()> {
    while let Some(Request { mut bytes, waiter }) = inbox.recv().await {
        let mut queued = sent.send(waiter).await.is_ok();
        // Never wait for room while holding unsent requests: their replies are what makes room.
        while queued
            && bytes.len() < WRITE_SIZE
            && sent.capacity() > 0
            && let Ok(next) = inbox.try_recv()
        {
            bytes.extend_from_slice(&next.bytes);
            queued = sent.send(next.waiter).await.is_ok();
        }
        write(&mut output, &bytes).await?;
    }
    Ok(())
}

async fn read_replies(
    mut input: impl AsyncRead + Unpin,
    mut inbound: Inbound,
    waiters: &mut mpsc::Receiver<Waiter>,
) -> Result<()> {
    loop {
        // Reading comes first, even with no request out, so that a closed connection is seen at once.
        inbound.wait(&mut input).await?;
        let Some(waiter) = waiters.recv().await else { return Ok(()) };
        let replies = inbound.replies(&mut input, waiter.replies, waiter.limit).await?;
        // A caller that has stopped waiting needs no answer.
        drop(waiter.answer.send(replies));
    }
}
