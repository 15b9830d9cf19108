//! A connection on which the server tracks keys, and the task that turns its notices into bells.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use super::command::{Command, EncodedCommands};
use super::raw_connection::{RawConnection, write};
use super::server_url::Address;
use super::shared_connection::ConnectionId;
use crate::model::error::{Result, error};
use crate::model::tasks::lock;

const MAX_QUEUED_REQUESTS: usize = 1024;
/// A ping keeps the server from closing the connection as idle, and shows when it has died.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// It is called on the connection's task, so it must not block. It rings only while its owner keeps it.
pub(crate) type Bell = Arc<dyn Fn() + Send + Sync>;
type WeakBell = Weak<dyn Fn() + Send + Sync>;

/// The tracking connection to each primary.
#[derive(Default)]
pub(super) struct Trackers(Mutex<HashMap<Address, SharedSlot>>);

/// Its lock is held while connecting, so that many callers open one connection.
type SharedSlot = Arc<tokio::sync::Mutex<Option<TrackerSlot>>>;

pub(super) struct TrackerSlot {
    /// The shared connection that it was opened beside. A new one may lead to another server.
    pub(super) beside: ConnectionId,
    /// This is `None` if the server has no tracking, or this user may not use it.
    pub(super) tracker: Option<Tracker>,
}

pub(super) struct Tracker {
    pub(super) requests: Requests,
    _task: AbortOnDropHandle<()>,
}

pub(super) type Requests = mpsc::Sender<Request>;

/// Asks for one notice for each of some keys.
pub(super) struct Request {
    pub(super) keys: Vec<Bytes>,
    pub(super) bell: WeakBell,
    pub(super) is_armed: oneshot::Sender<bool>,
}

impl Trackers {
    pub(super) fn slot_for(&self, address: &Address) -> SharedSlot {
        Arc::clone(lock(&self.0).entry(address.clone()).or_default())
    }
}

impl Tracker {
    /// Tracking must be on for this connection.
    pub(super) fn start(connection: RawConnection) -> Self {
        let (requests, queued) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let task = tokio::spawn(async {
            if let Err(error) = track(connection, queued).await {
                tracing::debug!(%error, "a tracking connection ended");
            }
        });
        Self { requests, _task: AbortOnDropHandle::new(task) }
    }
}

async fn track(connection: RawConnection, mut queued: mpsc::Receiver<Request>) -> Result<()> {
    let RawConnection { mut socket, mut reader } = connection;
    let mut bells = Bells::default();
    // The server answers in order. A ping has no caller.
    let mut callers: VecDeque<Option<oneshot::Sender<bool>>> = VecDeque::new();
    let mut ping_timer = tokio::time::interval(PING_INTERVAL);
    ping_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let command = tokio::select! {
            replies = reader.read_replies(&mut socket, 1, usize::MAX) => {
                let reply = replies?.swap_remove(0);
                match reply.invalidated_keys()? {
                    Some(keys) => bells.ring(&keys),
                    None => answer(callers.pop_front().flatten(), reply.error_text().is_none()),
                }
                continue;
            }
            Some(request) = queued.recv() => {
                bells.add(&request.keys, &request.bell);
                callers.push_back(Some(request.is_armed));
                Command::read("EXISTS").args(request.keys.iter().map(|key| &key[..]))
            }
            _ = ping_timer.tick() => {
                if callers.iter().any(Option::is_none) {
                    return Err(error!(Unavailable, "the last ping was not answered"));
                }
                bells.forget_dropped();
                callers.push_back(None);
                Command::read("PING")
            }
        };
        write(&mut socket, &EncodedCommands::from_iter([command]).bytes).await?;
    }
}

fn answer(caller: Option<oneshot::Sender<bool>>, is_armed: bool) {
    if let Some(caller) = caller {
        // A caller that has stopped waiting needs no answer.
        let _ = caller.send(is_armed);
    }
}

/// The bells that wait on each key.
#[derive(Default)]
struct Bells(HashMap<Bytes, Vec<WeakBell>>);

impl Bells {
    fn add(&mut self, keys: &[Bytes], bell: &WeakBell) {
        for key in keys {
            let waiting = self.0.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
            if !waiting.iter().any(|other| other.ptr_eq(bell)) {
                waiting.push(bell.clone());
            }
        }
    }

    /// A notice with no keys says that the whole database was flushed.
    fn ring(&mut self, keys: &[Bytes]) {
        let rung: Vec<_> = match keys {
            [] => std::mem::take(&mut self.0).into_values().collect(),
            keys => keys.iter().filter_map(|key| self.0.remove(key)).collect(),
        };
        rung.iter().flatten().filter_map(Weak::upgrade).for_each(|bell| bell());
    }

    fn forget_dropped(&mut self) {
        self.0.retain(|_, waiting| {
            waiting.retain(|bell| bell.strong_count() > 0);
            !waiting.is_empty()
        });
    }
}

/// No notice can come once the connection has ended, so everyone must look for themselves.
impl Drop for Bells {
    fn drop(&mut self) {
        self.ring(&[]);
    }
}
