//! Finds the events that a group has finished, but whose effects a wipe would still take away (law 5).
//!
//! An effect is an event that was appended in the same step as an ack. `append/lua/ack_cause.lua` keeps the marks.

use super::state::parse_json;
use super::stream::LiveStream;
use crate::model::error::{Result, error};
use crate::model::id::{EntryId, IdRange};
use crate::model::policy::Policy;
use crate::model::policy::stored::StoredPolicy;
use crate::valkey::{Command, Value};

impl LiveStream {
    /// `effects` has, for each stream that the group's acks have appended to, its meta key and its marks.
    pub(super) async fn causes_of_unarchived_effects(&self, effects: Value) -> Result<Vec<IdRange>> {
        let mut causes = Vec::new();
        for stream in effects.items()? {
            let [meta_key, marks] = stream.tuple()?;
            let Some(last_archived) = self.last_archived_if_archiving(meta_key.text()?).await? else {
                continue;
            };
            for mark in marks.text()?.split_terminator(',') {
                let ids = mark.split(' ').map(str::parse).collect::<Result<Vec<EntryId>>>()?;
                let [effect, first_cause, last_cause, _] = ids[..] else {
                    return Err(error!(Corrupt, "a group's record of what it has appended is damaged"));
                };
                if effect > last_archived {
                    causes.push(IdRange::new(first_cause.before(), last_cause));
                }
            }
        }
        Ok(causes)
    }

    /// Returns `None` for a stream that is no longer being archived, since waiting for it would never end.
    async fn last_archived_if_archiving(&self, meta_key: String) -> Result<Option<EntryId>> {
        let [policy, last] =
            self.call(Command::read("HMGET").arg(meta_key).args(["policy", "last"])).await?.tuple()?;
        let policy = policy.maybe(parse_json::<StoredPolicy>)?.map(Policy::from);
        let last_archived = last.maybe(Value::entry_id)?.unwrap_or_default();
        Ok(policy.filter(|policy| !policy.get_discard()).map(|_| last_archived))
    }
}
