//! Runs jobs under a lease. It claims only as many as it can start, since a claim counts as an attempt.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Queue;
use crate::connector::{Command, Doorbell, Script, Value};
use crate::error::{Result, error};
use crate::handler::{Fate, Pace, Running, Verdict, pace_options};
use crate::id::BrandedId;
use crate::live::lua;
use crate::retry::Retry;

static EXCHANGE: Script = Script::draining(&[lua::IDS, include_str!("exchange.lua")]);

/// A job, as its handler gets it.
#[derive(Clone, Debug)]
pub struct Job {
    id: BrandedId,
    payload: Bytes,
    attempt: u32,
}

impl Job {
    /// Its id.
    pub fn id(&self) -> BrandedId {
        self.id
    }

    /// Its payload.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Its payload, if that is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.payload).ok()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

/// Runs the jobs of a [`Queue`]. Any number of workers share them.
///
/// ```
/// use echomq::Verdict;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let mail = echomq::Bus::ephemeral().await?.queue("mail")?;
/// mail.enqueue_all(["ada@example.com", "nobody"]).await?;
///
/// mail.worker().concurrency(4).drain().run(|job| async move {
///     if job.payload().contains(&b'@') { Verdict::Done } else { Verdict::GiveUp("no address".into()) }
/// }).await?;
/// assert_eq!(mail.info().await?.dead, 1);
/// # Ok(()) }
/// ```
#[must_use = "no job is claimed until this is run"]
pub struct Worker {
    queue: Queue,
    pace: Pace,
}

/// A claim: the job, and the token that settles it.
type Ticket = (BrandedId, u64);

struct Exchanged {
    claimed: Vec<(Job, u64)>,
    foreign: Option<String>,
    next_due: Option<Duration>,
    left: u64,
}

impl Worker {
    pub(super) fn new(queue: Queue) -> Self {
        Self { queue, pace: Pace::default() }
    }

    pace_options!();

    /// Runs jobs until it is stopped or drained. It outlasts outages of the server.
    ///
    /// If the future is dropped, the handlers are too, and their jobs run again once the lease ends.
    pub async fn run<F>(mut self, handler: impl Fn(Job) -> F + Send + Sync) -> Result<()>
    where
        F: Future<Output: Into<Verdict>> + Send + 'static,
    {
        let (mut stop, mut doorbell) = (self.pace.take_stop(), Doorbell::new(self.queue.live().aside()));
        let (mut running, mut held, mut fates) = (Running::new(), HashSet::new(), Vec::new());
        let (mut ending, mut retry, mut beat) =
            (None, Retry::default(), Instant::now() + self.pace.heartbeat());
        loop {
            if ending.is_none() && futures::poll!(&mut stop).is_ready() {
                ending = Some(Ok(()));
            }
            let beating = Instant::now() >= beat;
            let wanted = if ending.is_some() { 0 } else { self.pace.concurrency - running.len() };
            let mut pause = None;
            let mut wait = self.pace.heartbeat();
            match self.exchange(&fates, held.iter().filter(|_| beating), wanted).await {
                Ok(Exchanged { claimed, foreign, next_due, left }) => {
                    (retry, wait) = (Retry::default(), wait.min(next_due.unwrap_or(wait)));
                    fates.clear();
                    beat = if beating { Instant::now() + self.pace.heartbeat() } else { beat };
                    let busy = !claimed.is_empty();
                    for (job, token) in claimed {
                        held.insert((job.id, token));
                        running.start(((job.id, token), job.attempt), || handler(job));
                    }
                    if let Some(id) = foreign {
                        let error = error!(
                            Incompatible,
                            "job {id} belongs to an EchoMQ lane or flow, or has no branded id, so this worker cannot run it; it was left as it was"
                        );
                        ending.get_or_insert(Err(self.queue.named(error)));
                    }
                    if running.len() == 0 && (ending.is_some() || self.pace.drain && left == 0) {
                        return ending.unwrap_or(Ok(()));
                    }
                    if busy && running.len() < self.pace.concurrency {
                        pause = Some(Duration::ZERO);
                    }
                }
                Err(error) if error.is_transient() && (ending.is_none() || running.len() > 0) => {
                    tracing::warn!(queue = self.queue.name(), %error, "the worker is waiting for the server");
                    pause = Some(retry.next_pause());
                    beat = beat.max(Instant::now() + pause.unwrap_or_default());
                }
                Err(error) => return Err(self.queue.named(error)),
            }

            let idle = pause.is_none() && ending.is_none() && running.len() < self.pace.concurrency;
            let timer =
                beat.min(Instant::now() + if idle { wait } else { pause.unwrap_or(self.pace.heartbeat()) });
            let verdicts = tokio::select! {
                biased;
                verdicts = running.finished() => verdicts?,
                () = &mut stop, if ending.is_none() => { ending = Some(Ok(())); Vec::new() }
                () = doorbell.ring(|| Command::read("BLPOP").arg(self.queue.key("wake")).arg(Doorbell::LONGEST.as_secs())), if idle => Vec::new(),
                () = tokio::time::sleep_until(timer) => Vec::new(),
            };
            for ((ticket, attempt), verdict) in verdicts {
                held.remove(&ticket);
                fates.push((ticket, self.pace.fate(verdict, attempt)));
            }
        }
    }

    async fn exchange(
        &self,
        fates: &[(Ticket, Fate)],
        extended: impl Iterator<Item = &Ticket>,
        wanted: usize,
    ) -> Result<Exchanged> {
        let keys = [
            "pending",
            "active",
            "schedule",
            "dead",
            "meta",
            "wake",
            "metrics:completed",
            "metrics:failed",
            "~absent",
        ];
        let call = EXCHANGE.call(keys.map(|key| self.queue.key(key))).arg(self.queue.key("job:"));
        let mut call = call.arg(self.pace.lease).arg(self.pace.max_attempts).arg(wanted);
        let ticket = |call: Command, (id, token): &Ticket| call.arg(&id.to_bytes()[..]).arg(token);
        for (held, fate) in fates {
            call = match fate {
                Fate::Done => ticket(call, held).args(["done", ""]),
                Fate::Retry(delay, reason) => ticket(call, held).arg(delay).arg(reason),
                Fate::Dead(reason) => ticket(call, held).args(["dead", reason]),
            };
        }
        let call = extended.fold(call, |call, held| ticket(call, held).args(["extend", ""]));
        let [claimed, refused, foreign, next_due, left] = self.queue.live().call(call).await?.tuple()?;
        for id in refused.list(Value::text)? {
            tracing::warn!(
                queue = self.queue.name(),
                id,
                "this worker no longer holds the job, so its word on it is ignored"
            );
        }
        let job = |claim: Value| {
            let [id, token, attempt, payload] = claim.tuple()?;
            let attempt = attempt.count()?.try_into().unwrap_or(u32::MAX);
            Ok((Job { id: id.text()?.parse()?, payload: payload.bytes()?, attempt }, token.count()?))
        };
        let next_due = next_due.maybe(Value::count)?.map(Duration::from_millis);
        Ok(Exchanged {
            claimed: claimed.list(job)?,
            foreign: foreign.maybe(Value::text)?,
            next_due,
            left: left.count()?,
        })
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.queue.name()).finish_non_exhaustive()
    }
}
