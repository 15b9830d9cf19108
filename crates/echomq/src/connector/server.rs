//! Questions for whole servers rather than for one key.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{Command, Connector, Route};
use crate::error::Result;

impl Connector {
    /// A route to each primary.
    pub(crate) async fn shards(&self) -> Result<Vec<Route>> {
        Ok(self.topology.shards().await?.into_iter().map(|slot| Route { slot, pin: None }).collect())
    }

    /// The keys on one primary that match a pattern, and have a type if one is given.
    pub(crate) async fn scan_shard(
        &self,
        shard: Route,
        pattern: &str,
        kind: Option<&str>,
    ) -> Result<BTreeSet<Bytes>> {
        let (mut found, mut cursor) = (BTreeSet::new(), 0);
        loop {
            let scan = Command::read("SCAN").arg(cursor).args(["MATCH", pattern, "COUNT", "2000"]);
            let [next, keys] =
                self.call(shard, scan.args(kind.iter().flat_map(|kind| ["TYPE", kind]))).await?.tuple()?;
            found.extend(keys.list(super::Value::bytes)?);
            cursor = next.count()?;
            if cursor == 0 {
                return Ok(found);
            }
        }
    }

    /// Like [`scan_shard`](Self::scan_shard), on every primary.
    pub(crate) async fn scan(&self, pattern: &str, kind: Option<&str>) -> Result<BTreeSet<Bytes>> {
        let mut found = BTreeSet::new();
        for shard in self.shards().await? {
            found.append(&mut self.scan_shard(shard, pattern, kind).await?);
        }
        Ok(found)
    }

    /// A field of one primary's `INFO`, if it gives it.
    pub(crate) async fn info(&self, shard: Route, section: &str, field: &str) -> Result<Option<String>> {
        let info = self.call(shard, Command::read("INFO").arg(section)).await?.text()?;
        Ok(info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned())))
    }

    /// The bytes of memory that the primaries use in all.
    pub async fn used_memory(&self) -> Result<u64> {
        let mut total = 0;
        for shard in self.shards().await? {
            let used = self.info(shard, "memory", "used_memory").await?.unwrap_or_default();
            total += super::Value::Bytes(used.into()).count()?;
        }
        Ok(total)
    }

    pub(crate) async fn shard_address(&self, shard: Route) -> Result<String> {
        Ok(self.topology.address(shard.slot).await?.to_string())
    }
}
