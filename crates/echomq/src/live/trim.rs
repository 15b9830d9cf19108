//! Retention on the server. The script, not its caller, decides what may go.

use std::time::Duration;

use super::epoch::to_json;
use super::{Facts, Live, lua};
use crate::connector::Script;
use crate::error::Result;
use crate::policy::Policy;

static TRIM: Script =
    Script::draining(&[lua::IDS, lua::SURVEY, lua::OWED, lua::HEADS, include_str!("trim.lua")]);
static LEASE: Script = Script::draining(&[include_str!("lease.lua")]);

impl Live {
    /// Trims in bounded steps, and returns how many entries went.
    pub(crate) async fn trim(&self, seen: &Facts) -> Result<u64> {
        let groups = || seen.groups.iter().map(|group| &group.name);
        let mut total = 0;
        loop {
            let own = groups().flat_map(|group| ["owed", "held"].map(|kind| self.keys.of_group(group, kind)));
            let step = self.script(&TRIM, [self.keys.of("heads")].into_iter().chain(own));
            let [removed, more] = self.call(step.arg(seen.top).arg("").args(groups())).await?.tuple()?;
            total += removed.count()?;
            // Past what was there at the start, this would be chasing a writer.
            if more.count()? == 0 || total > seen.length {
                return Ok(total);
            }
        }
    }

    /// How many entries `policy` would remove, were everything archived.
    pub(crate) async fn would_trim(&self, policy: &Policy, seen: &Facts) -> Result<u64> {
        let trial = self.script(&TRIM, [self.keys.of("heads")]).arg(seen.top).arg(to_json(policy)?);
        let [free, old, excess] = self.call(trial).await?.tuple()?;
        let (free, excess) = (free.entry_id()?, excess.count()?);
        let too_old = self.count(seen.edge(), old.entry_id()?, u64::MAX).await?;
        let too_many =
            if free >= seen.top { excess } else { self.count(seen.edge(), free, excess).await?.min(excess) };
        Ok(too_old.max(too_many))
    }

    /// Takes or renews the sweeping lease; no time at all gives it up. False if it is another's.
    pub(crate) async fn lease(&self, holder: &str, life: Duration) -> Result<bool> {
        self.confirm(LEASE.call([self.keys.of("lease")]).arg(holder).arg(life)).await
    }
}
