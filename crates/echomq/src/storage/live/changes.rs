//! The ways to learn that a stream has changed: a doorbell where the server tracks keys, and a probe anywhere.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::state::LiveState;
use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::valkey::{Bell, BlockingConnection, Command, Doorbell, Value};

/// The reply that shows an entry to be there is never used, so a large one need not be held.
const MAX_REPLY_BYTES: usize = 4096;
/// A change to a group rings no bell, and a client that waits on the group should soon hear of it all the same.
const SHORT_WAIT: Duration = Duration::from_secs(1);

/// What one cheap command shows of a stream. A key that is not a stream has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Probe {
    entries_added: u64,
    length: u64,
    top: EntryId,
    groups_with_marker: u64,
}

impl Probe {
    /// Returns what a probe would have shown at the time of this state, which must list the groups.
    pub(crate) fn of(live_state: &LiveState) -> Self {
        Self {
            entries_added: live_state.entries_added,
            length: live_state.length,
            top: live_state.top,
            groups_with_marker: live_state.groups.len() as u64 + u64::from(live_state.epoch.is_some()),
        }
    }
}

impl LiveStream {
    pub(crate) async fn probe(&self) -> Result<Probe> {
        let describe = Command::read("XINFO").arg("STREAM").arg(self.keys.stream());
        let reply = self.connector.reply(self.route, describe).await?;
        if reply.error_text().is_some() {
            return Ok(Probe::default());
        }
        let mut info = reply.value()?.record()?;
        Ok(Probe {
            entries_added: info.take("entries-added").count()?,
            length: info.take("length").count()?,
            top: info.take("last-generated-id").entry_id()?,
            groups_with_marker: info.take("groups").count()?,
        })
    }

    /// Has `bell` rung at the next change to the stream, or to those of our keys for it that have these suffixes.
    /// Returns false if the server does not track keys.
    pub(crate) async fn ring_on_change(&self, suffixes: &[&str], bell: &Bell) -> Result<bool> {
        let mut keys = vec![Bytes::copy_from_slice(self.keys.stream())];
        keys.extend(suffixes.iter().map(|suffix| Bytes::from(self.keys.state_key(suffix))));
        self.connector.ring_on_change(self.route.slot, keys, bell).await
    }

    async fn has_entry_after(&self, after: EntryId) -> Result<bool> {
        let read = Command::read("XREAD").args(["COUNT", "1", "STREAMS"]).arg(self.keys.stream()).arg(after);
        let reply = self.connector.reply(self.route, read.reply_limit(MAX_REPLY_BYTES)).await?;
        Ok(reply.is_oversized() || !matches!(reply.value()?, Value::Nil))
    }
}

/// A follower's doorbell.
///
/// A blocking read is the quickest, so one follower of a process has a connection for that. The others share the
/// tracking connection, and need their own only where the server does not track keys.
pub(crate) struct FollowerDoorbell {
    rung: Arc<Notify>,
    bell: Bell,
    own_connection: BlockingConnection,
    right_to_block: Option<OwnedSemaphorePermit>,
    is_short_lived: bool,
}

impl FollowerDoorbell {
    pub(crate) fn new(live: &LiveStream) -> Self {
        let rung = Arc::new(Notify::new());
        let to_ring = Arc::clone(&rung);
        Self {
            rung,
            bell: Arc::new(move || to_ring.notify_one()),
            own_connection: live.blocking_connection(),
            right_to_block: None,
            is_short_lived: false,
        }
    }

    /// Makes one that serves a single command. Opening a connection for that would cost more than it gains.
    pub(crate) fn short_lived(live: &LiveStream) -> Self {
        Self { is_short_lived: true, ..Self::new(live) }
    }

    /// Returns when there may be an entry after `after`, and at the latest after [`Doorbell::LONGEST_WAIT`].
    pub(crate) async fn wait(&mut self, live: &LiveStream, after: EntryId) -> Result<()> {
        if self.right_to_block.is_none() && !self.is_short_lived {
            self.right_to_block = Arc::clone(&live.connector.right_to_block).try_acquire_owned().ok();
        }
        if self.right_to_block.is_some() || !live.ring_on_change(&[], &self.bell).await? {
            return self.own_connection.wait(live.doorbell_command(after)).await;
        }
        if !live.has_entry_after(after).await? {
            // The caller looks again whether or not the bell has rung.
            let longest_wait = if self.is_short_lived { SHORT_WAIT } else { Doorbell::LONGEST_WAIT };
            drop(tokio::time::timeout(longest_wait, self.rung.notified()).await);
        }
        Ok(())
    }
}
