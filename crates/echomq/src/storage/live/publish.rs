//! Tells the server what its volume holds. Only what has been published can be trimmed (law 3).

use std::collections::BTreeMap;

use serde_json::json;

use super::epoch::{format_fields, policy_to_json, to_json};
use super::lua;
use super::state::{AcceptedGapsNote, LiveState};
use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::format::Needs;
use crate::model::history::{ArchiveTotals, CommitNumber, Epoch, ErasureMark, Repair};
use crate::model::id::{EntryId, EventId};
use crate::model::policy::Policy;
use crate::valkey::Script;

static PUBLISH: Script = Script::allow_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::MARKER,
    lua::BACKLOG,
    include_str!("lua/publish.lua"),
]);
static WRITE_NOTE: Script = Script::allow_oom(&[include_str!("lua/write_note.lua")]);

/// What a volume holds as of one commit. [`LiveState`] explains the fields that it has too.
pub(crate) struct Publication<'a> {
    pub(crate) epoch: &'a Epoch,
    pub(crate) commit: CommitNumber,
    pub(crate) needs: &'a Needs,
    pub(crate) store_url: &'a str,
    /// The store that this one is a copy of, if an operator is moving the archive.
    pub(crate) moved_from: Option<&'a str>,
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) last_archived: Option<EventId>,
    /// The id after which the history starts.
    pub(crate) origin: EntryId,
    pub(crate) accounted_entries: u64,
    pub(crate) last_gap_end: EntryId,
    pub(crate) absent_through: EntryId,
    pub(crate) last_repair: Option<Repair>,
    pub(crate) totals: ArchiveTotals,
    pub(crate) erasure: ErasureMark,
}

impl Publication<'_> {
    /// Returns the JSON that `publish.lua` takes.
    fn to_json(&self) -> Result<String> {
        let mut meta_fields = BTreeMap::from([
            ("store", self.store_url.to_owned()),
            ("accounted", self.accounted_entries.to_string()),
            ("gapped", self.last_gap_end.to_string()),
            ("origin", self.origin.to_string()),
            ("absent", self.absent_through.to_string()),
            ("totals", to_json(&self.totals)?),
        ]);
        meta_fields.extend(format_fields(self.needs));
        if let Some(policy) = self.policy {
            meta_fields.insert("policy", policy_to_json(policy)?);
        }
        if self.erasure.generation > 0 {
            meta_fields.insert("erasure", self.erasure.generation.to_string());
            meta_fields.insert("erased_through", self.erasure.through.to_string());
        }
        if let Some(id) = self.last_archived {
            // Scripts compare the entry id, and readers want the branded form.
            meta_fields.insert("last", id.entry().to_string());
            meta_fields.insert("last_id", id.to_string());
        }

        let mut publication = json!({
            "epoch": self.epoch,
            "commit": self.commit,
            "moved_from": self.moved_from,
            "meta_fields": meta_fields,
        });
        if let Some(Repair { commit, after, through }) = self.last_repair {
            publication["repair"] = json!({"commit": commit, "after": after, "through": through});
        }
        Ok(publication.to_string())
    }
}

impl LiveStream {
    /// Returns false, with nothing written, if the epoch, the store or the groups are no longer as `seen`.
    pub(crate) async fn publish(&self, seen: &LiveState, publication: &Publication<'_>) -> Result<bool> {
        let group_names = seen.groups.iter().map(|group| &group.name);
        let mut keys = vec![self.keys.state_key("archived"), self.keys.state_key("heads")];
        keys.extend(group_names.clone().map(|name| self.keys.group_key(name, "owed")));

        let script = self.script(&PUBLISH, keys).arg(publication.to_json()?).args(group_names);
        self.call_yes_or_no(script).await
    }

    /// Tells the server how many gaps are accepted, so that a scrape need not ask the store.
    pub(crate) async fn note_accepted_gaps(&self, note: &AcceptedGapsNote) -> Result<()> {
        self.call(self.script(&WRITE_NOTE, []).arg("accepted").arg(to_json(note)?)).await.map(drop)
    }

    /// Tells the server as of which commit there is a table, so that an idle stream costs no request to the store.
    pub(crate) async fn note_table(&self, commit: Option<CommitNumber>) -> Result<()> {
        self.call(self.script(&WRITE_NOTE, []).arg("table").arg(commit.map(CommitNumber::get)))
            .await
            .map(drop)
    }
}
