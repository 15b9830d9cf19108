//! Waiting for replicas or for the disk.
//!
//! `WAIT` covers only its own connection's writes, and stalls that connection. So it runs on one of
//! its own, behind a write that is made only if this server has the batch. Replication keeps order,
//! so whatever has that write has the batch.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{OnceCell, Semaphore};

use super::Log;
use super::session::BatchId;
use crate::connector::{Aside, Command};
use crate::error::{Result, error, task_failed};
use crate::live::Live;
use crate::lock;

const CONNECTIONS: usize = 16;

/// How far an append must have got before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// This many replicas have it (`WAIT`).
    Replicas(u32),
    /// The primary has synced it to its append-only file (`WAITAOF`: Valkey, or Redis 7.2 and later).
    Fsync,
}

pub(super) struct Waiters {
    idle: Mutex<Vec<Aside>>,
    turns: Semaphore,
    can_fsync: OnceCell<()>,
}

impl Default for Waiters {
    fn default() -> Self {
        Self { idle: Mutex::default(), turns: Semaphore::new(CONNECTIONS), can_fsync: OnceCell::new() }
    }
}

fn wait_for_disk(timeout: Duration) -> Command {
    Command::read("WAITAOF").args(["1", "0"]).arg(timeout)
}

impl Log {
    /// Refuses, before anything is written, a wait that this server could never honour.
    pub(super) async fn check_durability(&self, durability: Durability) -> Result<()> {
        let probe = async || {
            let reply = self
                .tiers
                .live
                .aside()
                .send(&[wait_for_disk(Duration::from_millis(1))], Duration::ZERO)
                .await?;
            reply[0]
                .value()
                .map(drop)
                .map_err(|cause| cause.at("waiting for fsync needs appendonly, and Valkey or Redis 7.2"))
        };
        match durability {
            Durability::Fsync => self.waiters.can_fsync.get_or_try_init(probe).await.copied(),
            Durability::Replicas(_) => Ok(()),
        }
    }

    pub(super) async fn await_durability(&self, durability: Durability, batch: &BatchId) -> Result<()> {
        self.wait(durability, batch).await.map_err(|cause| {
            error!(OutcomeUnknown, "the append was made, but a failure could still take it back: {cause}")
        })
    }

    async fn wait(&self, durability: Durability, batch: &BatchId) -> Result<()> {
        let timeout = self.tiers.live.connector.timeout();
        let (wait, wanted) = match durability {
            Durability::Replicas(count) => (Command::read("WAIT").arg(count).arg(timeout), u64::from(count)),
            Durability::Fsync => (wait_for_disk(timeout), 1),
        };
        let _turn = self.waiters.turns.acquire().await.map_err(task_failed)?;
        let mut aside = lock(&self.waiters.idle).pop().unwrap_or_else(|| self.tiers.live.aside());
        let commands = [Live::touch_writer(&batch.record, batch.number), wait];
        let replies = match aside.send(&commands, timeout).await {
            Err(error) if error.is_transient() => aside.send(&commands, timeout).await?,
            replies => replies?,
        };
        lock(&self.waiters.idle).push(aside);
        if replies[0].value()?.count()? != 1 {
            return Err(error!(Unavailable, "the server that answers now does not have it"));
        }
        let reached = match (durability, replies[1].value()?) {
            (Durability::Fsync, counts) => counts.tuple().and_then(|[local]| local.count())?,
            (_, replicas) => replicas.count()?,
        };
        match durability {
            _ if reached >= wanted => Ok(()),
            Durability::Fsync => Err(error!(Unavailable, "it was not synced to disk within {timeout:?}")),
            Durability::Replicas(_) => {
                Err(error!(Unavailable, "{reached} of {wanted} replicas had it after {timeout:?}"))
            }
        }
    }
}
