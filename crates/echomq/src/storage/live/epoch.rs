//! The steps that start, change and end a stream's epoch on the server.

use std::collections::BTreeMap;

use super::hidden::HIDDEN_KEY_SUFFIXES;
use super::lua;
use super::positions::Restoration;
use super::state::{Claim, LiveState};
use super::stream::LiveStream;
use crate::model::error::{Result, error};
use crate::model::format::Needs;
use crate::model::history::Epoch;
use crate::model::id::{EntryId, EventId};
use crate::model::policy::Policy;
use crate::model::policy::stored::StoredPolicy;
use crate::model::positions::Positions;
use crate::valkey::{Command, Script, Value};

static CLAIM_EPOCH: Script = Script::allow_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::MARKER,
    lua::HIDDEN,
    lua::POSITIONS_NOTE,
    lua::RESTORE_POSITIONS,
    include_str!("lua/claim_epoch.lua"),
]);
static RESTORE_MISSING_POSITIONS: Script = Script::allow_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::HIDDEN,
    lua::POSITIONS_NOTE,
    lua::RESTORE_POSITIONS,
    include_str!("lua/restore_missing_positions.lua"),
]);
static RESTORE_MARKER: Script =
    Script::allow_oom(&[lua::STREAM_STATE, lua::MARKER, include_str!("lua/restore_marker.lua")]);
static DETACH: Script = Script::allow_oom(&[lua::IDS, lua::STREAM_STATE, include_str!("lua/detach.lua")]);
static DROP_STATE: Script = Script::allow_oom(&[lua::STREAM_STATE, include_str!("lua/drop_state.lua")]);
static RAISE_TOP: Script =
    Script::allow_oom(&[lua::IDS, lua::STREAM_STATE, include_str!("lua/raise_top.lua")]);
static REMOVE_POLICY: Script = Script::allow_oom(&[lua::STREAM_STATE, include_str!("lua/remove_policy.lua")]);
static REMOVE_STREAM: Script = Script::allow_oom(&[lua::STREAM_STATE, include_str!("lua/remove_stream.lua")]);

/// The suffixes of the keys that any stream may have beside its meta hash.
const STATE_KEY_SUFFIXES: [&str; 9] =
    ["archived", "heads", "once", "once-due", "progress", "cursors", "lease", "tidy-lease", "keys"];

/// These are about the log and not about one key, so they stay when the key goes. Once tokens expire by themselves.
const SUFFIXES_THAT_OUTLIVE_THE_KEY: [&str; 4] = ["once", "once-due", "progress", "cursors"];

/// The volume that a new epoch is claimed for.
pub(crate) struct VolumeClaim<'a> {
    pub(crate) store_url: &'a str,
    pub(crate) claim: Claim,
    pub(crate) last_archived: Option<EventId>,
    /// The groups and cursors to bring back. None of them may stand beyond the last archived id.
    /// This is `None` if the store has none, and empty if it has only some that are not to come back.
    pub(crate) positions: Option<Positions>,
}

pub(super) fn policy_to_json(policy: &Policy) -> Result<String> {
    to_json(&StoredPolicy::from(policy))
}

/// Returns the fields of the meta hash that say which clients may use the stream.
pub(super) fn format_fields(needs: &Needs) -> BTreeMap<&'static str, String> {
    let mut fields = BTreeMap::from([("v", needs.format().to_string())]);
    for (field, features) in [("needs_read", &needs.read), ("needs_write", &needs.write)] {
        if !features.is_empty() {
            fields.insert(field, Vec::from_iter(features.iter().map(String::as_str)).join(" "));
        }
    }
    fields
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|cause| error!(Invalid, "cannot encode settings: {cause}").caused_by(cause))
}

impl LiveStream {
    /// Gives the stream an epoch and a policy. A stream that only discards has no `volume`.
    ///
    /// Returns false, with nothing written, if the stream is no longer as it was `seen`.
    pub(crate) async fn claim_epoch(
        &self,
        seen: &LiveState,
        epoch: &Epoch,
        policy: Option<&Policy>,
        volume: Option<&VolumeClaim<'_>>,
    ) -> Result<bool> {
        let policy_json = policy.map(policy_to_json).transpose()?;
        let claim_json = volume.map(|volume| to_json(&volume.claim)).transpose()?;
        let last_archived = volume.and_then(|volume| volume.last_archived);

        let mut needs = seen.needs.clone();
        needs.extend(&policy.map(Policy::needs).unwrap_or_default());

        let mut keys = vec![self.keys.state_key("archived"), self.keys.state_key("cursors")];
        keys.extend(HIDDEN_KEY_SUFFIXES.map(|suffix| self.keys.state_key(suffix)));
        let mut restoration_json = None;
        if let Some(positions) = volume.and_then(|volume| volume.positions.as_ref()) {
            let last_archived = last_archived.map_or(EntryId::MIN, EventId::entry);
            let restoration = Restoration::plan(&self.keys, positions, last_archived, &mut keys);
            restoration_json = Some(to_json(&restoration)?);
        }

        let script = self
            .script(&CLAIM_EPOCH, keys)
            .arg(seen.epoch.as_ref().map(Epoch::as_str))
            .arg(epoch.as_str())
            .arg(policy_json)
            .arg(volume.map(|volume| volume.store_url))
            .arg(claim_json)
            .arg(last_archived.map(EventId::entry))
            .arg(restoration_json)
            .arg(seen.exists)
            .arg(to_json(&format_fields(&needs))?);
        self.call_yes_or_no(script).await
    }

    /// Makes the groups and cursors of a saved copy that the server lacks, unless it has heard of that copy.
    pub(crate) async fn restore_missing_positions(
        &self,
        epoch: &Epoch,
        copy_number: u64,
        positions: &Positions,
        last_archived: EntryId,
    ) -> Result<()> {
        let mut keys = Vec::new();
        let plan = to_json(&Restoration::plan(&self.keys, positions, last_archived, &mut keys))?;
        let script =
            self.script(&RESTORE_MISSING_POSITIONS, keys).arg(epoch.as_str()).arg(copy_number).arg(plan);
        self.call(script).await.map(drop)
    }

    /// Makes the marker group again, unless the key has changed since it was `seen` and its entry `compared`.
    pub(crate) async fn restore_marker(&self, seen: &LiveState, compared: EntryId) -> Result<()> {
        let epoch = seen.meta_epoch.as_ref().map(Epoch::as_str);
        self.call(self.script(&RESTORE_MARKER, []).arg(epoch).arg(seen.entries_added).arg(compared)).await?;
        Ok(())
    }

    /// Raises the top to at least `top`, if the stream is still in this epoch.
    pub(crate) async fn raise_top(&self, epoch: &Epoch, top: EntryId) -> Result<()> {
        self.call(self.script(&RAISE_TOP, []).arg(epoch.as_str()).arg(top)).await?;
        Ok(())
    }

    /// Drops the policy and the epoch of a stream with no volume. Returns false if it has one after all.
    pub(crate) async fn remove_policy(&self) -> Result<bool> {
        self.call_yes_or_no(self.script(&REMOVE_POLICY, [self.keys.state_key("heads")])).await
    }

    /// Deletes the stream and all our keys for it.
    ///
    /// Returns false, with nothing deleted, if it has been bound to another store since it was `seen`.
    pub(crate) async fn remove(&self, seen: &LiveState) -> Result<bool> {
        let keys = self.state_keys(seen).await?;
        self.call_yes_or_no(self.script(&REMOVE_STREAM, keys).arg(&seen.store_url)).await
    }

    /// Deletes the marker group and all our keys, and leaves the stream's entries and its other groups.
    ///
    /// Returns false, with nothing deleted, if its epoch is no longer the one that was `seen`.
    pub(crate) async fn detach(&self, seen: &LiveState) -> Result<bool> {
        let mut keys = vec![self.keys.state_key("deleted")];
        keys.extend(self.state_keys(seen).await?);
        // Writers' records would expire by themselves, and groups that a stock client destroyed leave keys behind.
        for kind in ["writer:", "group:"] {
            let pattern = format!("{}*", escape_glob(&self.keys.state_key(kind)));
            let found = self.connector.scan_shard(self.route, &pattern, None).await?;
            keys.extend(found.iter().map(|key| String::from_utf8_lossy(key).into_owned()));
        }
        self.call_yes_or_no(self.script(&DETACH, keys).arg(seen.epoch.as_ref().map(Epoch::as_str))).await
    }

    /// Deletes our state for a key that has gone. It does nothing if a new epoch has been claimed since it was `seen`.
    pub(crate) async fn drop_state(&self, seen: &LiveState) -> Result<()> {
        let mut keys = self.state_keys(seen).await?;
        let kept = SUFFIXES_THAT_OUTLIVE_THE_KEY.map(|suffix| self.keys.state_key(suffix));
        keys.retain(|key| !kept.contains(key));
        self.call(self.script(&DROP_STATE, keys).arg(seen.meta_epoch.as_ref().map(Epoch::as_str)))
            .await
            .map(drop)
    }

    /// Lists our keys for the stream, apart from its meta hash and its writers' records.
    async fn state_keys(&self, seen: &LiveState) -> Result<Vec<String>> {
        // Groups and handlers list their keys in this set, since their names cannot be known otherwise.
        let list_registered = Command::read("SMEMBERS").arg(self.keys.state_key("keys"));
        let mut keys = self.call(list_registered).await?.list(Value::text)?;
        keys.extend(STATE_KEY_SUFFIXES.map(|suffix| self.keys.state_key(suffix)));

        // A stock client's group registers nothing, yet the first release's trim makes these two keys for it.
        for group in &seen.groups {
            keys.push(self.keys.group_key(&group.name, "owed"));
            keys.push(self.keys.group_key(&group.name, "held"));
        }
        Ok(keys)
    }
}

/// Returns a pattern that matches this text alone.
fn escape_glob(text: &str) -> String {
    let mut pattern = String::new();
    for letter in text.chars() {
        if r"*?[]\".contains(letter) {
            pattern.push('\\');
        }
        pattern.push(letter);
    }
    pattern
}
