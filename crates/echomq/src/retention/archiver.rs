//! The background archiver: finds every stream with a policy, and tends each in a task of its own,
//! so that one that fails holds up no other.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::cycle::{cycle, has_unarchived};
use super::upkeep::{self, Upkeep};
use crate::error::{Result, task_failed};
use crate::id::token;
use crate::keys::StreamName;
use crate::reconcile::{Catalog, Standing, Tiers, View};

/// Unarchived events are written out once they take about this much memory.
const EAGER_BYTES: u64 = 8 << 20;
/// Each cycle holds up to two slices in memory.
const CYCLES_AT_ONCE: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Orphans come only from lost races and crashes, so they are looked for once in this many commits.
const ORPHAN_COMMITS: u64 = 64;

/// Sweeps every stream that has a policy, on a tick. Any number may run, in any processes.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let bus = echomq::Bus::ephemeral().await?;
/// let archiver = bus.archiver().spawn();
/// // … the rest of the program …
/// archiver.stop().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "nothing is swept until this is spawned"]
pub struct Archiver {
    catalog: Catalog,
    tick: Duration,
    max_delay: Duration,
    upkeep: Upkeep,
}

/// A running [`Archiver`]. Dropping it ends the archiver at once, which is safe at any step.
#[derive(Debug)]
#[must_use = "dropping this ends the archiver"]
pub struct ArchiverHandle {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl ArchiverHandle {
    /// Lets the cycles in hand finish, then ends.
    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        self.task.await.map_err(task_failed)
    }
}

impl Archiver {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            tick: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
            upkeep: Upkeep::BACKGROUND,
        }
    }

    /// How often each stream is looked at. The default is a second.
    pub fn tick(self, tick: Duration) -> Self {
        Self { tick: tick.clamp(Duration::from_millis(1), Duration::from_secs(86_400)), ..self }
    }

    /// The age at which an event is due to be archived, and so about what losing the server can lose.
    /// The default is a minute.
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }

    /// How long merged and expired files stay for queries that still use them. The default is an hour.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.upkeep.grace = grace;
        self
    }

    /// Starts it on the current runtime. It reports failures through `tracing` and `metrics`, and keeps trying.
    pub fn spawn(self) -> ArchiverHandle {
        let stop = CancellationToken::new();
        ArchiverHandle { task: AbortOnDropHandle::new(tokio::spawn(self.run(stop.clone()))), stop }
    }

    async fn run(self, stop: CancellationToken) {
        let (mut tenders, mut tended) = (JoinSet::new(), HashMap::new());
        let (turns, mut store_listed) = (Arc::new(Semaphore::new(CYCLES_AT_ONCE)), false);
        loop {
            let started = Instant::now();
            let Some(found) = stop.run_until_cancelled(self.discover(&mut store_listed)).await else { break };
            while tenders.try_join_next().is_some() {}
            tended.retain(|_, task: &mut tokio::task::AbortHandle| !task.is_finished());
            for name in found {
                tended.entry(name.clone()).or_insert_with(|| {
                    let (tiers, turns) = (self.catalog.tiers(name), Arc::clone(&turns));
                    let tender = Tender {
                        archiver: self.clone(),
                        tiers,
                        turns,
                        holder: token(),
                        waiting: None,
                        searched: 0,
                        removed: None,
                    };
                    tenders.spawn(tender.run(stop.clone()))
                });
            }
            // Scanning takes longer the more keys there are, and should never be much of a server's load.
            let pause = self.tick.max((started.elapsed() * 20).min(LONGEST_PAUSE));
            stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
        while tenders.join_next().await.is_some() {}
    }

    /// The store is listed once, for streams that the server has lost. From then on each has its tender.
    async fn discover(&self, store_listed: &mut bool) -> Vec<StreamName> {
        let report = |error| {
            tracing::warn!(%error, "streams could not be listed");
            metrics::counter!("emq_discovery_errors_total").increment(1);
        };
        let mut found = Vec::new();
        for shard in self.catalog.connector.shards().await.map_err(report).unwrap_or_default() {
            found.extend(self.catalog.governed_on(shard).await.map_err(report).unwrap_or_default());
        }
        if !*store_listed && let Ok(archived) = self.catalog.archived().await.map_err(report) {
            found.extend(archived);
            *store_listed = true;
        }
        found
    }
}

impl fmt::Debug for Archiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Archiver").field("tick", &self.tick).finish_non_exhaustive()
    }
}

struct Tender {
    archiver: Archiver,
    tiers: Tiers,
    turns: Arc<Semaphore>,
    holder: String,
    /// Since when there have been unarchived events, for ids that do not tell the time.
    waiting: Option<Instant>,
    /// The commit at which orphans were last looked for.
    searched: u64,
    /// How many entries others had removed at the last look.
    removed: Option<u64>,
}

impl Tender {
    async fn run(mut self, stop: CancellationToken) {
        let (tick, name) = (self.archiver.tick, self.tiers.name().to_string());
        let (errors, mut pause) =
            (metrics::counter!("emq_sweep_errors_total", "stream" => name.clone()), tick);
        errors.increment(0);
        while !stop.is_cancelled() {
            pause = match self.tend().await {
                Ok(true) => tick,
                Ok(false) => return,
                Err(error) => {
                    tracing::error!(stream = name, %error, "a sweep failed");
                    errors.increment(1);
                    (pause * 2).min(LONGEST_PAUSE.min(tick * 32).max(tick))
                }
            };
            stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    /// False once there is nothing left to tend.
    async fn tend(&mut self) -> Result<bool> {
        let mut view = self.tiers.view(None).await?;
        if view.policy().is_none() && view.standing == Standing::Unbound {
            return Ok(false);
        }
        let searching = view.manifest.number >= self.searched + ORPHAN_COMMITS;
        let upkeep = Upkeep { find_orphans: searching, ..self.archiver.upkeep };
        let unsettled = !matches!(view.standing, Standing::Agreed | Standing::Unbound | Standing::Elsewhere);
        let due = self.is_due(&view).await?;
        if !(due || unsettled || view.has_history() && upkeep.is_due(&view)) {
            if view.standing == Standing::Unbound && !view.facts.current {
                view = self.tiers.reconcile().await?;
            }
            let trimmed = self.tiers.live.trim(&view.facts).await?;
            metrics::counter!("emq_trimmed_events_total", "stream" => self.tiers.name().to_string())
                .increment(trimmed);
            return Ok(true);
        }
        let _turn = self.turns.acquire().await.map_err(task_failed)?;
        let work = async {
            if due {
                let done = cycle(&self.tiers).await?;
                tracing::info!(stream = %self.tiers.name(), done.archived, done.trimmed, "swept");
            } else {
                self.tiers.live.trim(&self.tiers.reconcile().await?.facts).await?;
            }
            upkeep::run(&self.tiers, upkeep).await
        };
        if self.leased(work).await? {
            self.waiting = self.waiting.filter(|_| !due);
            self.searched = if searching { view.manifest.number } else { self.searched };
        }
        Ok(true)
    }

    /// Archives early: by size, by age, when the policy is waiting on it, or when others trim.
    async fn is_due(&mut self, view: &View) -> Result<bool> {
        let facts = &view.facts;
        let Some(policy) = view.policy().filter(|policy| !policy.get_discard()) else { return Ok(false) };
        self.tiers.volume_for(facts)?;
        let by_others = facts.removed().saturating_sub(facts.ours);
        let others_trim = self.removed.replace(by_others).unwrap_or(0) < by_others;
        if !has_unarchived(facts, &view.manifest) {
            self.waiting = None;
            return Ok(false);
        }
        let (count, memory) =
            (facts.added.saturating_sub(view.manifest.accounted), self.tiers.live.memory().await?);
        let bytes = memory / facts.length.max(1) * count;
        let oldest = self.tiers.live.oldest_after(view.manifest.last_entry(), facts).await?;
        let age = Duration::from_millis(oldest.map_or(0, |id| facts.now_ms.saturating_sub(id.ms())));
        let age = age.max(self.waiting.get_or_insert_with(Instant::now).elapsed());
        Ok(others_trim
            || bytes >= policy.get_max_bytes().unwrap_or(u64::MAX).min(EAGER_BYTES)
            || age >= policy.get_max_age().unwrap_or(Duration::MAX).min(self.archiver.max_delay)
            || policy.get_max_len().is_some_and(|limit| count > limit))
    }

    /// Does `work` unless another archiver is at it. The lease spares effort; safety never rests on it.
    async fn leased(&self, work: impl Future<Output = Result<()>>) -> Result<bool> {
        let (live, life) = (
            &self.tiers.live,
            (self.archiver.tick * 5).clamp(Duration::from_millis(500), Duration::from_secs(10)),
        );
        if !live.lease(&self.holder, life).await? {
            return Ok(false);
        }
        let renew = async {
            loop {
                tokio::time::sleep(life / 3).await;
                if let Err(error) = live.lease(&self.holder, life).await {
                    tracing::debug!(%error, "the lease was not renewed");
                }
            }
        };
        let outcome = tokio::select! { outcome = work => outcome, never = renew => never };
        outcome.and(live.lease(&self.holder, Duration::ZERO).await).map(|_| true)
    }
}
