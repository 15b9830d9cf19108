//! Starts an epoch, in two steps: the server claims it, and then the volume commits it.

use super::stream_storage::StreamStorage;
use super::view::StorageView;
use crate::model::error::Result;
use crate::model::history::Epoch;
use crate::model::keys;
use crate::model::policy::Policy;
use crate::model::positions::Positions;
use crate::storage::CrashPoint;
use crate::storage::archive::{Adoption, Change};
use crate::storage::live::{Claim, ClaimKind, OpenClaim, VolumeClaim};

/// Has the server take a new epoch for this client's volume. Returns false if a rival got there first.
pub(super) async fn claim_epoch(
    storage: &StreamStorage,
    view: &StorageView,
    kind: ClaimKind,
    policy: Option<&Policy>,
) -> Result<bool> {
    let StorageView { live_state, manifest, .. } = view;
    let volume = match &storage.volume {
        Some(volume) => volume,
        None => storage.volume_for(live_state)?,
    };
    let store = &volume.store;
    // The server must not be bound to a store that could never take the commit.
    store.verify_create_only().await?;

    let epoch = match &live_state.epoch {
        // A stream that changes from discarding to archiving is still the same log.
        Some(epoch) if kind == ClaimKind::Adopt && live_state.meta_is_current => epoch.clone(),
        _ => Epoch::random()?,
    };
    let begins_new_history = kind == ClaimKind::Reuse;
    // The groups of a stream that was detached have gone their own way since their positions were saved.
    let has_positions = view.has_history() && !manifest.is_detached && !begins_new_history;
    let saved = if has_positions { volume.load_positions(manifest).await? } else { Positions::default() };
    let mut positions = (!saved.is_empty()).then_some(saved);
    // Whoever deleted a pattern's key deleted its groups too. With no members, they would only hold memory.
    if manifest.is_under_pattern()
        && view.has_outlived_its_key()
        && let Some(positions) = &mut positions
    {
        positions.groups.clear();
    }
    if manifest.is_closed && manifest.is_under_pattern() {
        volume.list_as_open().await;
    }

    let was_archived_from = manifest.is_detached || live_state.meta_epoch == manifest.epoch;
    let keeps_count = kind == ClaimKind::Attach && manifest.last_archived.is_some() && was_archived_from;

    let volume_claim = VolumeClaim {
        positions,
        store_url: &store.url,
        claim: Claim { kind, replaces: manifest.epoch.clone(), base_commit: manifest.commit, keeps_count },
        last_archived: manifest.last_archived.filter(|_| !begins_new_history),
    };
    let live = storage.live.pinned_to(live_state.connection);
    let claimed = live.claim_epoch(live_state, &epoch, policy, Some(&volume_claim)).await?;
    CrashPoint::EpochClaimed.reach();
    Ok(claimed)
}

/// Records the server's open claim in the volume. Losing the commit is fine, since a rival makes the same one.
pub(super) async fn commit_claim(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    let live_state = &view.live_state;
    let (Some(claim), Some(epoch)) = (&live_state.claim, &live_state.epoch) else {
        return Ok(());
    };

    let epoch = epoch.clone();
    let server_address = storage.server_address.clone();
    let is_restore = claim.request.kind == ClaimKind::Restore;
    let mut changes = Vec::new();
    let begins_new_history = claim.request.kind == ClaimKind::Reuse;
    if begins_new_history {
        changes.push(Change::NextHistory);
    }
    if view.has_history() && !begins_new_history {
        let accounted_entries = view.explained_removals();
        changes.push(Change::Epoch { epoch, server_address, accounted_entries });
    } else {
        let key = keys::escape(storage.name().key());
        changes.push(Change::Begin { key, epoch, server_address, adoption: adoption_of(claim) });
    }
    // A restore took its policy from the volume. Any other claim brings one with it.
    if !is_restore {
        changes.push(Change::Policy(live_state.policy.clone()));
    }
    if live_state.is_under_pattern() {
        changes.push(Change::HasTtl(live_state.ttl.is_some()));
    }
    storage.volume_for(live_state)?.commit(&view.manifest, changes).await?;
    Ok(())
}

/// Describes a stream that was already being trimmed when it was claimed.
fn adoption_of(claim: &OpenClaim) -> Option<Adoption> {
    let was_trimmed = claim.entries_removed > 0;
    was_trimmed.then_some(Adoption { entries_added: claim.entries_added, top: claim.top })
}
