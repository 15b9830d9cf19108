//! Reads events that are pending for a member which does not have them in hand.
//!
//! That happens when it has restarted, has taken them over, or has lost the reply that held them.
//! They may have been trimmed since, so they are read by id from both tiers, in the background.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::attempts::Pending;
use super::scripts::GroupScripts;
use crate::log::read_by_ids;
use crate::model::error::{Result, task_failed};
use crate::model::event::Event;
use crate::model::id::EntryId;
use crate::storage::sync::StreamStorage;

pub(super) struct Reload {
    /// The events being read that are still the member's.
    pub(super) wanted: Pending,
    task: AbortOnDropHandle<Result<Vec<Event>>>,
}

impl Reload {
    pub(super) fn start(storage: &Arc<StreamStorage>, scripts: &GroupScripts, wanted: Pending) -> Self {
        let read =
            read_pending_events(Arc::clone(storage), scripts.clone(), wanted.keys().copied().collect());
        Self { wanted, task: AbortOnDropHandle::new(tokio::spawn(read.in_current_span())) }
    }

    /// Returns those of the events that still exist, in order. This is safe to cancel.
    pub(super) async fn finish(&mut self) -> Result<Vec<Event>> {
        (&mut self.task).await.map_err(task_failed)?
    }
}

/// Returns those of the events that still exist. The ids must be in order.
pub(super) async fn read_pending_events(
    storage: Arc<StreamStorage>,
    scripts: GroupScripts,
    mut ids: Vec<EntryId>,
) -> Result<Vec<Event>> {
    let mut found = scripts.redriven_copies(&ids).await?;
    ids.retain(|id| found.binary_search_by_key(id, Event::entry).is_err());

    found.extend(read_by_ids(&storage, ids).await?);
    found.sort_by_key(Event::entry);
    Ok(found)
}
