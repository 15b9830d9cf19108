//! Clears the server of the events that the volume lists as erased.
//!
//! It goes by their ids alone. So reconciling can do it again wherever they come back, as on a replica that was
//! behind, or with the dead letters that are restored after a wipe. Every step is safe to repeat.

use std::collections::BTreeSet;

use futures::FutureExt;

use super::observe::observe_after;
use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::model::retry::Retry;
use crate::storage::live::{ListedHead, LiveStream, StoredDeadLetter};

/// The hashes of a group that hold something of an event, or that would have a member ask for it.
const HASHES_BY_EVENT: [&str; 4] = ["held", "tries", "copies", "key-links"];

pub(super) fn has_erased_events(view: &StorageView) -> bool {
    view.live_state.cleared_generation < view.manifest.erasures.mark.generation
}

/// The tiers must be in sync, or the key must be gone.
pub(crate) async fn clear_erased(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    let mark = view.manifest.erasures.mark;
    let live = storage.live.pinned_to(view.live_state.connection);
    // The entries go first, so that no group can be given one again after it has been cleared.
    let mut live_state = live.read_state().await?;
    let mut retry = Retry::for_race();
    while live_state.epoch == view.manifest.epoch && live_state.first_id.is_some_and(|id| id <= mark.through)
    {
        if live.trim(&live_state).await? == 0 {
            retry.after_lost_race().await?;
        }
        live_state = live.read_state().await?;
    }

    let clearing = Clearing { storage, view, live };
    for group in clearing.live.groups_with_keys(&live_state).await? {
        // An event can move between the pending lists and the dead letters while they are being searched.
        while clearing.clear_pending(&group).await? + clearing.clear_dead_letters(&group).await? > 0 {}
    }
    clearing.clear_key_heads().await?;
    clearing.live.note_erasure_cleared(mark.generation).await
}

/// Returns those of these events that have been erased. A group that cannot find one of those has lost nothing.
pub(crate) async fn erased_among(storage: &StreamStorage, ids: &[EntryId]) -> Result<BTreeSet<EntryId>> {
    if ids.is_empty() {
        return Ok(BTreeSet::new());
    }
    let view = observe_after(storage, EntryId::MAX).boxed().await?;
    if !view.manifest.erasures.has_any() {
        return Ok(BTreeSet::new());
    }
    storage.volume_for(&view.live_state)?.erased_among(&view.manifest, ids.to_vec()).await
}

struct Clearing<'a> {
    storage: &'a StreamStorage,
    view: &'a StorageView,
    live: LiveStream,
}

impl Clearing<'_> {
    async fn erased_among(&self, ids: Vec<EntryId>) -> Result<BTreeSet<EntryId>> {
        self.storage.volume_for(&self.view.live_state)?.erased_among(&self.view.manifest, ids).await
    }

    async fn clear_pending(&self, group: &[u8]) -> Result<usize> {
        let mut count = 0;
        for stored_name in HASHES_BY_EVENT {
            let mut cursor = Some(0);
            while let Some(start) = cursor {
                let (next, fields) = self.live.scan_by_event(group, stored_name, start).await?;
                let erased = self.erased_among(fields.into_iter().map(|(id, _)| id).collect()).await?;
                count += erased.len();
                self.live.forget_erased(group, &Vec::from_iter(erased)).await?;
                cursor = (next != 0).then_some(next);
            }
        }
        Ok(count)
    }

    async fn clear_dead_letters(&self, group: &[u8]) -> Result<usize> {
        let erased_of = |letters: Vec<StoredDeadLetter>| {
            self.erased_among(letters.iter().map(|letter| letter.id).collect())
        };
        self.live.erase_dead_letters(group, erased_of).await
    }

    /// A head holds only a key and ids. So it stays as it is for as long as the key has any event left.
    async fn clear_key_heads(&self) -> Result<()> {
        let mut cursor = Some(0);
        while let Some(start) = cursor {
            let (next, heads) = self.live.scan_key_heads(start).await?;
            let last_ids = heads.iter().filter_map(|head| head.ids.last().copied());
            let erased = self.erased_among(last_ids.collect()).await?;
            for head in &heads {
                if let Some(&last_id) = head.ids.last().filter(|id| erased.contains(id))
                    && !self.has_events_left(head).await?
                {
                    self.live.delete_key_head(&head.key, last_id).await?;
                }
            }
            cursor = (next != 0).then_some(next);
        }
        Ok(())
    }

    async fn has_events_left(&self, head: &ListedHead) -> Result<bool> {
        let manifest = &self.view.manifest;
        let erased = self.erased_among(head.ids.clone()).await?;
        if head.ids.iter().any(|id| *id > manifest.floor && !erased.contains(id)) {
            return Ok(true);
        }
        let Some(key_field) = manifest.key_field().filter(|_| head.has_older_events) else {
            return Ok(false);
        };
        let volume = self.storage.volume_for(&self.view.live_state)?;
        Ok(volume.last_id_of_key(manifest, key_field, &head.key).await?.is_some())
    }
}
