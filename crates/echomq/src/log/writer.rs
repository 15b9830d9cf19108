//! One task for each stream and process gathers whatever appends are waiting into one call, in the
//! order that they came, and adds no wait of its own.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, Sleep, sleep};

use super::Log;
use super::lane::Lane;
use super::session::{BatchId, Session};
use crate::error::{Result, error, task_failed};
use crate::event::NewEvent;
use crate::live::{Outcome, Part};
use crate::lock;

/// A writer that pauses for this long gives up its own connection.
const LANE_IDLE: Duration = Duration::from_secs(1);
const QUEUE: usize = 4096;
/// A call takes no more appends once it has this many bytes, so that the server is never held for long.
const CALL_BYTES: usize = 4 << 20;
/// What an event costs in the queue beyond its fields.
const EVENT_OVERHEAD: usize = 128;

pub(super) struct Writer {
    queue: Mutex<Option<mpsc::Sender<Request>>>,
    /// Bounds the queue in bytes.
    room: Arc<Semaphore>,
}

struct Request {
    part: Part,
    room: OwnedSemaphorePermit,
    answer: oneshot::Sender<Result<Sent>>,
}

pub(super) struct Sent {
    pub(super) part: Part,
    pub(super) outcome: Outcome,
    pub(super) batch: BatchId,
}

impl Default for Writer {
    fn default() -> Self {
        Self { queue: Mutex::default(), room: Arc::new(Semaphore::new(2 * NewEvent::MAX_BATCH_BYTES)) }
    }
}

impl Log {
    pub(super) async fn submit(&self, part: Part, bytes: usize) -> Result<Sent> {
        let weight = bytes + part.events.len() * EVENT_OVERHEAD;
        let room =
            Arc::clone(&self.writer.room).acquire_many_owned(weight as u32).await.map_err(task_failed)?;
        let (answer, answered) = oneshot::channel();
        self.queue().send(Request { part, room, answer }).await.map_err(task_failed)?;
        answered
            .await
            .map_err(|_| error!(OutcomeUnknown, "the writer's runtime shut down during the append"))?
    }

    /// Starts the task on first use, and again if its runtime has gone.
    fn queue(&self) -> mpsc::Sender<Request> {
        let mut queue = lock(&self.writer.queue);
        if let Some(queue) = queue.as_ref().filter(|queue| !queue.is_closed()) {
            return queue.clone();
        }
        let (sender, requests) = mpsc::channel(QUEUE);
        tokio::spawn(gather(Session::new(Arc::clone(&self.tiers), self.minter.clone()), requests));
        queue.insert(sender).clone()
    }
}

/// Appends that travel in one call.
#[derive(Default)]
struct Call {
    parts: Vec<Part>,
    callers: Vec<(oneshot::Sender<Result<Sent>>, OwnedSemaphorePermit)>,
}

impl Call {
    /// Takes `next` and what is waiting behind it, less those whose callers have gone.
    fn fill(&mut self, mut next: Option<Request>, requests: &mut mpsc::Receiver<Request>) {
        let (mut count, mut bytes) = (0, 0);
        while let Some(Request { part, room, answer }) = next {
            if !answer.is_closed() {
                count += (part.events.len() + part.jobs().len()).max(1);
                bytes += room.num_permits();
                self.parts.push(part);
                self.callers.push((answer, room));
            }
            let has_room = count < NewEvent::MAX_BATCH_LEN && bytes < CALL_BYTES;
            next = has_room.then(|| requests.try_recv().ok()).flatten();
        }
    }

    /// A caller that has gone needs no answer.
    fn answer(&mut self, written: Result<(Vec<Outcome>, BatchId)>) {
        let waiting = self.callers.drain(..).map(|(answer, _)| answer).zip(self.parts.drain(..));
        match written {
            Ok((outcomes, batch)) => {
                for ((answer, part), outcome) in waiting.zip(outcomes) {
                    drop(answer.send(Ok(Sent { part, outcome, batch: batch.clone() })));
                }
            }
            Err(error) => waiting.for_each(|(answer, _)| drop(answer.send(Err(error.clone())))),
        }
    }
}

async fn gather(mut session: Session, mut requests: mpsc::Receiver<Request>) {
    let (mut call, mut next, mut idle) = (Call::default(), Call::default(), pin!(sleep(LANE_IDLE)));
    while let Some(first) = next_request(&mut session, &mut requests, idle.as_mut()).await {
        call.fill(Some(first), &mut requests);
        if call.parts.is_empty() {
            continue;
        }
        let mut written = session.write(&call.parts).await;
        loop {
            next.fill(requests.try_recv().ok(), &mut requests);
            if next.parts.is_empty() {
                break call.answer(written);
            }
            // The next call leaves first, so that the server works while these callers wake.
            (written, ()) = join(session.write(&next.parts), async { call.answer(written) }).await;
            std::mem::swap(&mut call, &mut next);
        }
    }
}

/// `idle` is set again only when it has run out, since setting a timer can wake another thread.
async fn next_request(
    session: &mut Session,
    requests: &mut mpsc::Receiver<Request>,
    mut idle: Pin<&mut Sleep>,
) -> Option<Request> {
    let paused = Instant::now();
    while session.lane.is_warm() {
        tokio::select! {
            biased;
            request = requests.recv() => return request,
            () = &mut idle => match paused.elapsed() < LANE_IDLE {
                true => idle.as_mut().reset(paused + LANE_IDLE),
                false => session.lane = Lane::default(),
            },
        }
    }
    requests.recv().await
}
