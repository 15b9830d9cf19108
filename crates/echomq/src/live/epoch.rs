//! A stream's identity on the server: claiming an epoch, publishing commits in it, and ending it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Facts, Live, lua};
use crate::connector::{Command, Script, Value};
use crate::error::{Result, error};
use crate::id::{EntryId, EventId};
use crate::policy::Policy;

static CLAIM: Script = Script::draining(&[lua::IDS, lua::SURVEY, include_str!("claim.lua")]);
static RAISE: Script = Script::draining(&[lua::IDS, lua::SURVEY, include_str!("raise.lua")]);
static PUBLISH: Script = Script::draining(&[lua::IDS, lua::SURVEY, lua::OWED, include_str!("publish.lua")]);
static FORGET: Script = Script::draining(&[lua::IDS, lua::SURVEY, include_str!("forget.lua")]);
static REMOVE: Script = Script::draining(&[lua::IDS, lua::SURVEY, include_str!("remove.lua")]);

/// An epoch that the server has taken and its volume has yet to record. The server goes first, so
/// that rivals agree on one epoch, and any of them can finish what another began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) kind: ClaimKind,
    /// The volume's epoch when it was made.
    pub(crate) replaces: Option<String>,
    /// The volume's last commit when it was made.
    pub(crate) base: u64,
    #[serde(skip)]
    pub(crate) removed: u64,
    #[serde(skip)]
    pub(crate) added: u64,
    #[serde(skip)]
    pub(crate) top: EntryId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClaimKind {
    /// A first policy that archives.
    #[default]
    Adopt,
    /// The server lost the stream, and the volume brings it back.
    Restore,
    /// An operator's word, whatever the server holds.
    Attach,
}

/// Archived events that a server was found to lack, as of a commit.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Repair {
    pub(crate) commit: u64,
    pub(crate) after: EntryId,
    pub(crate) through: EntryId,
}

/// What a volume tells its server. See [`Facts`] for the fields.
pub(crate) struct Publication<'a> {
    pub(crate) epoch: &'a str,
    pub(crate) commit: u64,
    pub(crate) store: &'a str,
    /// The store that this one is a copy of, and takes over from.
    pub(crate) moved_from: Option<&'a str>,
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) last: Option<EventId>,
    /// Where its history starts.
    pub(crate) origin: EntryId,
    pub(crate) accounted: u64,
    pub(crate) gapped: EntryId,
    pub(crate) absent: EntryId,
    pub(crate) repair: Option<Repair>,
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error!(Invalid, "cannot encode settings: {cause}"))
}

impl Live {
    /// Sets the epoch and policy, and opens a claim on a store, if the stream is still as `seen`.
    pub(crate) async fn claim(
        &self,
        seen: &Facts,
        epoch: &str,
        policy: Option<&Policy>,
        volume: Option<(&str, Claim, Option<EventId>)>,
    ) -> Result<bool> {
        let claim = self
            .script(&CLAIM, [self.keys.of("archived")])
            .arg(&seen.epoch)
            .arg(epoch)
            .arg(policy.map(to_json).transpose()?)
            .arg(volume.as_ref().map(|(store, ..)| store))
            .arg(volume.as_ref().map(|(_, claim, _)| to_json(claim)).transpose()?)
            .arg(volume.and_then(|(.., last)| last).map(EventId::entry));
        self.confirm(claim).await
    }

    pub(crate) async fn raise_top(&self, epoch: &str, top: EntryId) -> Result<()> {
        self.call(self.script(&RAISE, []).arg(epoch).arg(top)).await.map(drop)
    }

    /// False if the server's epoch, store or groups are no longer as `seen`.
    pub(crate) async fn publish(&self, seen: &Facts, new: &Publication<'_>) -> Result<bool> {
        let mut fields = BTreeMap::from([
            ("store", new.store.to_owned()),
            ("accounted", new.accounted.to_string()),
            ("gapped", new.gapped.to_string()),
            ("origin", new.origin.to_string()),
            ("absent", new.absent.to_string()),
        ]);
        fields.extend(new.policy.map(to_json).transpose()?.map(|policy| ("policy", policy)));
        fields.extend(
            new.last.iter().flat_map(|id| [("last", id.entry().to_string()), ("last_id", id.to_string())]),
        );
        let mut message = serde_json::json!({"epoch": new.epoch, "commit": new.commit, "moved_from": new.moved_from, "fields": fields});
        if let Some(repair) = new.repair {
            message["repair"] = serde_json::json!(repair);
        }
        let owed = seen.groups.iter().map(|group| self.keys.of_group(&group.name, "owed"));
        let keys = [self.keys.of("archived"), self.keys.of("heads")].into_iter().chain(owed);
        let names = seen.groups.iter().map(|group| &group.name);
        self.confirm(self.script(&PUBLISH, keys).arg(message.to_string()).args(names)).await
    }

    /// Drops the policy of a stream with no volume. False if it has one.
    pub(crate) async fn forget_policy(&self) -> Result<bool> {
        self.confirm(self.script(&FORGET, [self.keys.of("heads")])).await
    }

    /// Deletes the stream and our state for it. False if it is bound to a store other than `store`.
    pub(crate) async fn remove(&self, seen: &Facts, store: Option<&str>) -> Result<bool> {
        let fixed = ["archived", "heads", "once", "once-due", "progress", "cursors", "lease", "keys"];
        let mut keys =
            self.call(Command::read("SMEMBERS").arg(self.keys.of("keys"))).await?.list(Value::text)?;
        keys.extend(fixed.map(|suffix| self.keys.of(suffix)));
        keys.extend(
            seen.groups
                .iter()
                .flat_map(|group| ["owed", "held"].map(|kind| self.keys.of_group(&group.name, kind))),
        );
        self.confirm(self.script(&REMOVE, keys).arg(store)).await
    }

    pub(super) async fn confirm(&self, script: Command) -> Result<bool> {
        Ok(self.call(script).await?.count()? == 1)
    }
}
