//! The writer: one task for each stream and process, which gathers appends into batches.
//!
//! It adds no wait of its own. A batch is whatever arrived while the one before was being sent,
//! in the order of arrival.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep};

use super::sender::{BatchSender, SentBatch};
use crate::model::error::{Result, error, task_failed};
use crate::model::event::NewEvent;
use crate::model::id::Minter;
use crate::model::tasks::lock;
use crate::storage::live::{BatchId, Outcome, PendingAppend};
use crate::storage::sync::StreamStorage;

/// A writer that pauses for this long gives up the connection that it has for transactions.
const IDLE_TIME: Duration = Duration::from_secs(1);
const MAX_QUEUED_APPENDS: usize = 4096;
const MAX_QUEUED_BYTES: usize = 2 * NewEvent::MAX_BATCH_BYTES;
/// What an event costs in the queue, beyond its fields.
const EVENT_OVERHEAD_BYTES: usize = 128;
/// A batch takes no more appends once it has this many bytes, so that it never holds the server for long.
const FULL_BATCH_BYTES: usize = 4 << 20;

pub(super) struct Writer {
    storage: Arc<StreamStorage>,
    minter: Minter,
    queue: Mutex<Option<mpsc::Sender<Request>>>,
    /// This has a permit for each byte that may be queued.
    queue_room: Arc<Semaphore>,
}

struct Request {
    append: PendingAppend,
    caller: Caller,
}

struct Caller {
    answer: oneshot::Sender<Result<Written>>,
    room: OwnedSemaphorePermit,
}

/// What became of an append. The append comes back too, in case it must be sent again.
pub(super) struct Written {
    pub(super) append: PendingAppend,
    pub(super) outcome: Outcome,
    pub(super) batch: BatchId,
}

impl Writer {
    pub(super) fn new(storage: Arc<StreamStorage>, minter: Minter) -> Self {
        Self {
            storage,
            minter,
            queue: Mutex::default(),
            queue_room: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
        }
    }

    /// The task does the sending, so a caller that is cancelled cannot interrupt a batch between its tries.
    pub(super) async fn submit(&self, append: PendingAppend, bytes: usize) -> Result<Written> {
        let cost = bytes + append.events.len() * EVENT_OVERHEAD_BYTES;
        let room = Arc::clone(&self.queue_room).acquire_many_owned(cost as u32).await.map_err(task_failed)?;
        let (answer, answered) = oneshot::channel();
        let request = Request { append, caller: Caller { answer, room } };
        if self.queue().send(request).await.is_err() {
            return Err(error!(Unavailable, "the writer's runtime shut down before the append was sent"));
        }
        answered
            .await
            .map_err(|_| error!(OutcomeUnknown, "the writer's runtime shut down during the append"))?
    }

    /// Starts the task on first use, and again if its runtime has gone.
    fn queue(&self) -> mpsc::Sender<Request> {
        let mut current = lock(&self.queue);
        if let Some(queue) = current.as_ref().filter(|queue| !queue.is_closed()) {
            return queue.clone();
        }
        let (queue, requests) = mpsc::channel(MAX_QUEUED_APPENDS);
        let sender = BatchSender::new(Arc::clone(&self.storage), self.minter.clone());
        tokio::spawn(write_batches(sender, requests));
        current.insert(queue).clone()
    }
}

async fn write_batches(mut sender: BatchSender, mut requests: mpsc::Receiver<Request>) {
    let mut current = Gathered::default();
    let mut next = Gathered::default();
    let mut idle_timer = pin!(sleep(IDLE_TIME));
    while let Some(first) = next_request(&mut sender, &mut requests, idle_timer.as_mut()).await {
        current.add(first);
        current.fill_from(&mut requests);
        if current.appends.is_empty() {
            continue;
        }
        let mut sent = sender.send(&current.appends).await;
        loop {
            next.fill_from(&mut requests);
            if next.appends.is_empty() {
                break;
            }
            // The next batch leaves before these callers are answered, so that the server works while they wake.
            let answer_callers = async { current.answer(sent) };
            (sent, ()) = join(sender.send(&next.appends), answer_callers).await;
            std::mem::swap(&mut current, &mut next);
        }
        current.answer(sent);
    }
}

/// Waits for a request, and tells the sender if none comes for [`IDLE_TIME`].
async fn next_request(
    sender: &mut BatchSender,
    requests: &mut mpsc::Receiver<Request>,
    mut idle_timer: Pin<&mut Sleep>,
) -> Option<Request> {
    let paused_at = Instant::now();
    while sender.is_busy() {
        tokio::select! {
            biased;
            request = requests.recv() => return request,
            () = &mut idle_timer => {}
        }
        // Setting a timer can wake another thread, so it is set only when it has run out, and not at every pause.
        if paused_at.elapsed() < IDLE_TIME {
            idle_timer.as_mut().reset(paused_at + IDLE_TIME);
        } else {
            sender.become_idle();
        }
    }
    requests.recv().await
}

/// The appends of one batch, and who is waiting for each.
#[derive(Default)]
struct Gathered {
    appends: Vec<PendingAppend>,
    callers: Vec<Caller>,
    /// How many events and jobs they hold.
    items: usize,
    bytes: usize,
}

impl Gathered {
    /// An append whose caller has gone is dropped, since nothing of it has been sent.
    fn add(&mut self, Request { append, caller }: Request) {
        if caller.answer.is_closed() {
            return;
        }
        self.items += append.item_count().max(1);
        self.bytes += caller.room.num_permits();
        self.appends.push(append);
        self.callers.push(caller);
    }

    fn fill_from(&mut self, requests: &mut mpsc::Receiver<Request>) {
        while self.items < NewEvent::MAX_BATCH_LEN
            && self.bytes < FULL_BATCH_BYTES
            && let Ok(request) = requests.try_recv()
        {
            self.add(request);
        }
    }

    /// Answers every caller that is still there, and leaves this empty for another batch.
    fn answer(&mut self, sent: Result<SentBatch>) {
        let waiting = self.callers.drain(..).zip(self.appends.drain(..));
        match sent {
            Ok(SentBatch { id, outcomes }) => {
                for ((caller, append), outcome) in waiting.zip(outcomes) {
                    drop(caller.answer.send(Ok(Written { append, outcome, batch: id.clone() })));
                }
            }
            Err(error) => {
                for (caller, _) in waiting {
                    drop(caller.answer.send(Err(error.clone())));
                }
            }
        }
        self.items = 0;
        self.bytes = 0;
    }
}
