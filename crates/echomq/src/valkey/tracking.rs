//! Rings a bell when a key changes, through `CLIENT TRACKING`. All of a process's bells share one connection
//! to each primary.
//!
//! Reading a key on that connection arms one notice for its next change. So an idle key costs nothing, and a
//! busy one costs nothing until it is armed again. A bell is only a hint to look: it also rings when the
//! connection ends, and commands on a consumer group do not ring it.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::command::Command;
use super::connector::Connector;
use super::raw_connection::no_reply;
use super::shared_connection::SharedConnection;
use super::tracker::{Bell, Request, Requests, Tracker, TrackerSlot};
use crate::model::error::Result;
use crate::model::tasks::in_own_task;

impl Connector {
    /// Has `bell` rung at the next change to any of these keys, which must share a slot.
    ///
    /// The caller must look at the keys afterwards, since an earlier change rings nothing.
    /// Returns false if the server does not track them, and the caller must find changes in another way.
    pub(crate) async fn ring_on_change(&self, slot: u16, keys: Vec<Bytes>, bell: &Bell) -> Result<bool> {
        let shared = self.connection_for_reads(slot).await?;
        let connector = self.clone();
        let Some(requests) = in_own_task(async move { connector.tracker_beside(&shared).await }).await?
        else {
            return Ok(false);
        };
        let (is_armed, answer) = oneshot::channel();
        let request = Request { keys, bell: Arc::downgrade(bell), is_armed };
        let arm = async { requests.send(request).await.is_ok() && answer.await.unwrap_or(false) };
        tokio::time::timeout(self.timeout(), arm).await.map_err(|_| no_reply(self.timeout()))
    }

    async fn tracker_beside(&self, shared: &SharedConnection) -> Result<Option<Requests>> {
        let slot = self.trackers.slot_for(&shared.address);
        let mut slot = slot.lock().await;
        let is_usable = |slot: &TrackerSlot| {
            slot.beside == shared.id
                && !slot.tracker.as_ref().is_some_and(|tracker| tracker.requests.is_closed())
        };
        if !slot.as_ref().is_some_and(is_usable) {
            // Dropping the old tracker rings its bells.
            *slot = None;
            *slot = Some(TrackerSlot { beside: shared.id, tracker: self.open_tracker(shared).await? });
        }
        Ok(slot.as_ref().and_then(|slot| Some(slot.tracker.as_ref()?.requests.clone())))
    }

    async fn open_tracker(&self, shared: &SharedConnection) -> Result<Option<Tracker>> {
        let mut connection = self.open_raw_connection(shared).await?;
        // In RESP2, notices come through a channel, which would need one more connection and one more right.
        for command in [Command::read("HELLO").arg("3"), Command::read("CLIENT").args(["TRACKING", "ON"])] {
            if let Some(refusal) = connection.send_one(command, self.timeout()).await?.error_text() {
                tracing::debug!(refusal, "the server does not track keys for us");
                return Ok(None);
            }
        }
        Ok(Some(Tracker::start(connection)))
    }
}
