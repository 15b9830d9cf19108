//! The quick way for a writer that is busy and has the stream to itself: watched transactions on a
//! connection of its own. Whenever that does not hold, the batch goes to the script instead.

use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::session::BatchId;
use crate::connector::{Command, Link, Value};
use crate::error::Result;
use crate::id::EntryId;
use crate::live::{Batch, Live, Watched, has_run};

/// How many connections one process may spend on this.
static LANES: Semaphore = Semaphore::const_new(32);
/// Events that a writer must send without a pause before it gets one.
const WARM_UP: usize = 256;
/// How far the clock may have jumped since the script last held it against the server's.
const CLOCK_JUMP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Lane {
    open: Option<Open>,
    events: usize,
    /// The host's clock as the script last accepted it, and when.
    clock: Option<(u64, Instant)>,
    /// After each miss, twice as many batches go straight to the script.
    misses: u32,
    skip: u32,
}

struct Open {
    link: Link,
    /// The shared link, on which the stream was reconciled, that this one stands beside.
    beside: u64,
    /// What the link is watching, and after which batch.
    watch: Option<(Watched, BatchId)>,
    _permit: SemaphorePermit<'static>,
}

impl Lane {
    pub(super) fn is_warm(&self) -> bool {
        self.events > 0 || self.open.is_some()
    }

    /// Notes a batch that the script has taken.
    pub(super) fn scripted(&mut self, batch: &Batch<'_>) {
        self.events = if batch.is_plain() { self.events.saturating_add(batch.event_count()) } else { 0 };
        self.clock = batch.clock_ms().map(|ms| (ms, Instant::now())).or(self.clock);
    }

    /// Returns the receipt, or `None` if the batch has not landed. After an error, it may have.
    pub(super) async fn send(
        &mut self,
        live: &Live,
        shared: &Link,
        batch: &Batch<'_>,
        last: &BatchId,
        top: EntryId,
    ) -> Result<Option<Value>> {
        let steady = |ms: u64| {
            self.clock.is_some_and(|(then, when)| {
                Duration::from_millis(ms.saturating_sub(then)) <= when.elapsed() + CLOCK_JUMP
            })
        };
        if self.events < WARM_UP || !batch.is_plain() || !batch.clock_ms().is_none_or(steady) {
            return Ok(None);
        }
        if self.skip > 0 {
            self.skip -= 1;
            return Ok(None);
        }
        let watched = self.watch(live, shared, batch, last).await.filter(|watched| watched.top == top);
        let transaction =
            watched.and_then(|watched| batch.transaction(&watched, &last.record, last.number + 1));
        let mut receipt = None;
        // Taken, so that a failure leaves no link in an unknown state.
        if let Some((mut request, text)) = transaction
            && let Some(mut open) = self.open.take()
        {
            let exec = request.count() - 1;
            live.watch(&last.record, batch.progress_name()).iter().for_each(|command| request.push(command));
            let replies = open
                .link
                .send_encoded(request, live.connector.timeout())
                .await
                .map_err(|failure| live.connector.learn(&open.link, failure))?;
            if has_run(&replies[0], &replies[exec])? {
                let next = BatchId { number: last.number + 1, ..last.clone() };
                open.watch = Watched::parse(&replies[exec + 1..], batch.progress_name()).zip(Some(next));
                receipt = Some(Value::Bytes(text.into()));
            }
            self.open = Some(open);
        }
        self.misses = if receipt.is_some() { 0 } else { (self.misses + 1).min(10) };
        self.skip = (1 << self.misses) / 2;
        Ok(receipt)
    }

    /// What the lane's link is watching, as of the batch `last`. It writes nothing, so a failure only
    /// means that the script is used.
    async fn watch(
        &mut self,
        live: &Live,
        shared: &Link,
        batch: &Batch<'_>,
        last: &BatchId,
    ) -> Option<Watched> {
        self.open.take_if(|open| open.beside != shared.id || !open.link.is_open());
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let _permit = LANES.try_acquire().ok()?;
                none.insert(Open {
                    link: live.connector.dial_beside(shared).await.ok()?,
                    beside: shared.id,
                    watch: None,
                    _permit,
                })
            }
        };
        if let Some((watched, _)) = open.watch.take().filter(|(_, after)| after == last) {
            return Some(watched);
        }
        // An empty transaction drops the old watch, and shows that this user may run one at all.
        let mut commands = vec![Command::read("MULTI"), Command::read("EXEC")];
        commands.extend(live.watch(&last.record, batch.progress_name()));
        commands.push(Command::read("GET").arg(&*last.record));
        let replies = open.link.send(&commands, live.connector.timeout()).await.ok()?;
        has_run(&replies[0], &replies[1]).ok().filter(|_| replies[1].refusal().is_none())?;
        let receipt = replies.last()?.value().ok()?.text().ok()?;
        let same_server = receipt.lines().next() == Some(&last.number.to_string());
        Watched::parse(&replies[2..], batch.progress_name()).filter(|_| same_server)
    }
}
