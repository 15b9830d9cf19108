//! The quick way for a writer that is busy and has the stream to itself: watched transactions on a
//! connection of its own. Whenever that does not hold, the batch goes to the script instead.

use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::session::BatchId;
use crate::connector::{Command, Encoded, Line, Link, Value};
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
    line: Line,
    /// The shared link, on which the stream was reconciled, that this stands beside.
    beside: u64,
    watch: Option<Watch>,
    _permit: SemaphorePermit<'static>,
}

/// What a line is watching, and what it saw there.
struct Watch {
    commands: Encoded,
    counter: Option<String>,
    after: BatchId,
    seen: Watched,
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
        let mut receipt = None;
        // Taken, so that a failure leaves no line in an unknown state.
        if let Some(mut open) = self.take_open(live, shared).await
            && let Ok(watch) = open.watch(live, batch.progress_name(), last).await
        {
            if let Some(watch) = watch.filter(|watch| watch.seen.top == top) {
                receipt =
                    open.transact(live, batch, watch).await.inspect_err(|_| live.connector.doubt_routes())?;
            }
            self.open = Some(open);
        }
        self.misses = if receipt.is_some() { 0 } else { (self.misses + 1).min(10) };
        self.skip = (1 << self.misses) / 2;
        Ok(receipt)
    }

    async fn take_open(&mut self, live: &Live, shared: &Link) -> Option<Open> {
        if let Some(mut open) = self.open.take()
            && open.beside == shared.id
            && open.line.is_open()
        {
            return Some(open);
        }
        let _permit = LANES.try_acquire().ok()?;
        let line = Box::pin(live.connector.line_beside(shared)).await.ok()?;
        Some(Open { line, beside: shared.id, watch: None, _permit })
    }
}

impl Open {
    /// A watch as of the batch `last`. This writes nothing, so a failure only means that the script is used.
    async fn watch(&mut self, live: &Live, counter: Option<&str>, last: &BatchId) -> Result<Option<Watch>> {
        if let Some(watch) =
            self.watch.take().filter(|watch| watch.after == *last && watch.counter.as_deref() == counter)
        {
            return Ok(Some(watch));
        }
        let commands = live.watch(&last.record, counter);
        // An empty transaction drops the old watch, and shows that this user may run one at all.
        let mut request = Encoded::from_iter([Command::read("MULTI"), Command::read("EXEC")]);
        request.extend(&commands);
        request.push(&Command::read("GET").arg(&*last.record));
        let replies = self.line.send(&request, live.connector.timeout()).await?;
        let [multi, exec, watched @ .., receipt] = &replies[..] else { return Ok(None) };
        let receipt = receipt.value()?.maybe(Value::text)?.unwrap_or_default();
        let same_server = receipt.lines().next() == Some(&last.number.to_string());
        let usable = same_server && multi.refusal().is_none() && exec.refusal().is_none();
        let watch = |seen| Watch { commands, counter: counter.map(str::to_owned), after: last.clone(), seen };
        Ok(Watched::parse(watched).filter(|_| usable).map(watch))
    }

    /// Sends the batch, and the watch for the next one behind it.
    async fn transact(&mut self, live: &Live, batch: &Batch<'_>, mut watch: Watch) -> Result<Option<Value>> {
        watch.after.number += 1;
        let Some((mut request, receipt)) =
            batch.transaction(watch.seen, &watch.after.record, watch.after.number)
        else {
            return Ok(None);
        };
        let exec = request.count() - 1;
        request.extend(&watch.commands);
        let replies = self.line.send(&request, live.connector.timeout()).await?;
        if !has_run(&replies[0], &replies[exec])? {
            return Ok(None);
        }
        self.watch = Watched::parse(&replies[exec + 1..]).map(|seen| Watch { seen, ..watch });
        Ok(Some(Value::Bytes(receipt.into())))
    }
}
