//! Entities' snapshots on the server, as bytes.

use bytes::Bytes;

use super::lua;
use super::stream::LiveStream;
use crate::model::error::{Result, error};
use crate::model::history::Epoch;
use crate::valkey::{Command, Script, Value};

static SAVE: Script = Script::deny_oom(&[lua::IDS, include_str!("lua/save_snapshot.lua")]);

const MAX_SNAPSHOT_BYTES: usize = 1 << 20;
/// All the snapshots of one stream take no more than this.
const MAX_TOTAL_BYTES: usize = 32 << 20;

impl LiveStream {
    pub(crate) async fn entity_snapshot(&self, name: &str) -> Result<Option<Bytes>> {
        self.call(Command::read("HGET").arg(self.keys.state_key("snapshots")).arg(name))
            .await?
            .maybe(Value::bytes)
    }

    pub(crate) async fn save_entity_snapshot(
        &self,
        epoch: &Epoch,
        erasure_generation: u64,
        name: &str,
        snapshot: &[u8],
    ) -> Result<()> {
        if snapshot.len() > MAX_SNAPSHOT_BYTES {
            return Err(error!(Invalid, "a snapshot of {} bytes is past the limit of 1 MiB", snapshot.len()));
        }
        let save = self.script(&SAVE, ["snapshots", "keys"].map(|suffix| self.keys.state_key(suffix)));
        self.call(
            save.arg(epoch.as_str()).arg(name).arg(snapshot).arg(MAX_TOTAL_BYTES).arg(erasure_generation),
        )
        .await
        .map(drop)
    }
}
