//! Puts pending events in their keys' queues, where the step that made them pending could not.
//!
//! That is so for dead letters that are redriven, and for whatever a group had unfinished when it was first ordered.
//! Their keys may be in the archive alone, so a member must read them. Until one has, the group starts nothing.
//! Every member goes through them in the order of their ids, so any number may do it at once.

use std::sync::Arc;

use futures::TryStreamExt;

use super::pending::pending;
use super::reload::read_pending_events;
use super::scripts::GroupScripts;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::EntryId;
use crate::storage::live::PageSize;
use crate::storage::sync::StreamStorage;
use crate::valkey::Command;

const IDS_CHECKED_AT_ONCE: usize = 1000;

/// `unqueued` is the mark that the member's heartbeat gave.
pub(super) async fn queue_pending_events(
    storage: Arc<StreamStorage>,
    scripts: GroupScripts,
    order_field: String,
    unqueued: u64,
) -> Result<()> {
    // A trim can move an event from one pending list to the other while they are being listed. It moves only once.
    let mut ids = [list_unqueued(&scripts).await?, list_unqueued(&scripts).await?].concat();
    ids.sort_unstable();
    ids.dedup();

    let mut size = PageSize::default();
    let mut rest = &ids[..];
    while !rest.is_empty() {
        let page;
        (page, rest) = rest.split_at(size.entries().min(rest.len()));
        let events = read_pending_events(Arc::clone(&storage), scripts.clone(), page.to_vec()).await?;
        size.adapt_to_events(&events);
        // An event that is gone has no key. Whoever is given it finds that, and records the loss.
        let key_of = |id| events[events.binary_search_by_key(id, Event::entry).ok()?].get(&order_field);
        scripts.queue_pending(page.iter().map(|id| (*id, key_of(id))).collect()).await?;
    }
    scripts.note_all_queued(unqueued).await
}

async fn list_unqueued(scripts: &GroupScripts) -> Result<Vec<EntryId>> {
    let all_ids: Vec<_> =
        pending(&scripts.live, &scripts.group).map_ok(|event| event.id.entry()).try_collect().await?;
    let mut unqueued = Vec::new();
    for ids in all_ids.chunks(IDS_CHECKED_AT_ONCE) {
        let links = scripts.live.call(Command::read("HMGET").arg(scripts.key("key-links")).args(ids)).await?;
        let with_links = ids.iter().zip(links.items()?);
        unqueued.extend(with_links.filter_map(|(id, link)| link.optional().is_none().then_some(*id)));
    }
    Ok(unqueued)
}
