//! Trims a stream on the server.
//!
//! The caller cannot raise the bound. The script reads the policy and the last archived id on the server, in
//! the same atomic step as the trim. That is law 3: `lua/include/trim_bounds.lua` holds the decision.

use super::epoch::policy_to_json;
use super::lua;
use super::state::LiveState;
use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::id::IdRange;
use crate::model::policy::Policy;
use crate::storage::CrashPoint;
use crate::valkey::Script;

static TRIM: Script = Script::allow_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::MARKER,
    lua::MISSING_ENTRIES,
    lua::BACKLOG,
    lua::TRIMMED_PENDING,
    lua::BRAND,
    lua::KEY_HEADS,
    lua::TRIM_BOUNDS,
    lua::SIZE_ESTIMATE,
    lua::TRIM_INPUTS,
    lua::ERASED_ENTRIES,
    include_str!("lua/trim.lua"),
]);
static PREVIEW_TRIM: Script = Script::allow_oom(&[
    lua::IDS,
    lua::STREAM_STATE,
    lua::TRIM_BOUNDS,
    lua::SIZE_ESTIMATE,
    lua::TRIM_INPUTS,
    include_str!("lua/preview_trim.lua"),
]);

impl LiveStream {
    /// Trims as far as the policy allows, and returns how many entries went.
    ///
    /// A script holds up every other client of the server, so the work is done in bounded steps.
    pub(crate) async fn trim(&self, seen: &LiveState) -> Result<u64> {
        let group_names = seen.groups.iter().map(|group| &group.name);
        let mut keys = vec![self.keys.state_key("heads"), self.keys.state_key("keys")];
        for name in group_names.clone() {
            let stored_names = ["owed", "held", "deliveries", "held-index"];
            keys.extend(stored_names.map(|stored_name| self.keys.group_key(name, stored_name)));
        }
        let step = self.script(&TRIM, keys).arg(seen.top).args(group_names);

        let mut total = 0;
        loop {
            let [trimmed, more_to_do] = self.call(step.clone()).await?.tuple()?;
            total += trimmed.count()?;
            CrashPoint::EntriesTrimmed.reach();

            // Once more have gone than were there at the start, further steps would only chase a writer.
            if more_to_do.count()? == 0 || total > seen.length {
                return Ok(total);
            }
        }
    }

    /// Returns how many entries `policy` would trim if everything were archived. It writes nothing.
    pub(crate) async fn preview_trim(&self, policy: &Policy, seen: &LiveState) -> Result<u64> {
        let script = self.script(&PREVIEW_TRIM, []).arg(policy_to_json(policy)?);
        let [allowed_through, too_old_through, excess] = self.call(script).await?.tuple()?;
        let allowed_through = allowed_through.entry_id()?;
        let excess = excess.count()?;

        let start = seen.removed_through();
        let too_old = self.count(IdRange::new(start, too_old_through.entry_id()?), u64::MAX).await?;
        let too_many = if allowed_through >= seen.top {
            excess
        } else {
            // A group is holding the trim back, so only the excess that lies behind it would go.
            self.count(IdRange::new(start, allowed_through), excess).await?.min(excess)
        };
        Ok(too_old.max(too_many))
    }
}
