//! A writer's record: the key that holds the number and the receipt of its latest batch.

use std::collections::BTreeMap;

use std::sync::Arc;
use std::time::Duration;

use crate::model::error::Result;
use crate::model::history::Epoch;
use crate::model::id::EntryId;
use crate::model::token::Token;
use crate::storage::live::{LiveStream, lua};
use crate::valkey::{Command, Script, Value};

static OPEN: Script = Script::deny_oom(&[lua::IDS, lua::STREAM_STATE, include_str!("lua/open_writer.lua")]);
static TOUCH: Script = Script::allow_oom(&[include_str!("lua/touch_writer.lua")]);

/// How long a record outlives its last batch. Resends come within seconds.
pub(super) const RECORD_LIFE: Duration = Duration::from_secs(600);

/// Names one batch of one writer. A new record stands at number 0, and its first batch is number 1.
#[derive(Clone, PartialEq)]
pub(crate) struct BatchId {
    pub(super) record_key: Arc<str>,
    pub(super) number: u64,
}

impl BatchId {
    pub(crate) fn next(&self) -> Self {
        Self { record_key: Arc::clone(&self.record_key), number: self.number + 1 }
    }

    /// Returns a command that writes something and answers 1 if the server has this batch.
    /// Otherwise it answers 0.
    pub(crate) fn touch_command(&self) -> Command {
        TOUCH.call([&*self.record_key]).arg(self.number).arg(RECORD_LIFE).with_source()
    }

    pub(crate) fn read_record_command(&self) -> Command {
        Command::read("GET").arg(&*self.record_key)
    }

    /// Returns whether this is the batch whose receipt a record holds.
    pub(crate) fn is_latest_in(&self, record: &str) -> bool {
        record.lines().next() == Some(&self.number.to_string())
    }
}

/// A record that has just been made, and the stream as it was at that moment.
pub(crate) struct NewRecord {
    /// This is its batch number 0.
    pub(crate) last_batch: BatchId,
    pub(crate) top: EntryId,
    pub(crate) epoch: Option<Epoch>,
}

impl LiveStream {
    pub(crate) async fn open_writer_record(&self) -> Result<NewRecord> {
        let record_key = self.keys.state_key(&format!("writer:{}", Token::random()?));
        let open = self.script(&OPEN, [record_key.clone()]).arg(RECORD_LIFE);
        let [top, epoch] = self.call(open).await?.tuple()?;
        Ok(NewRecord {
            last_batch: BatchId { record_key: record_key.into(), number: 0 },
            top: top.entry_id()?,
            epoch: epoch.maybe(Value::text)?.map(Epoch::from_stored),
        })
    }

    /// Returns the value of a progress counter, which starts at 0.
    pub(crate) async fn progress(&self, name: &str) -> Result<u64> {
        self.call(Command::read("HGET").arg(self.keys.state_key("progress")).arg(name)).await?.count()
    }

    pub(crate) async fn progress_counters(&self) -> Result<BTreeMap<String, u64>> {
        let mut counters = BTreeMap::new();
        let mut cursor = Some(0);
        while let Some(start) = cursor {
            let (next, fields) = self.scan_hash(&self.keys.state_key("progress"), start).await?;
            for (name, value) in fields {
                counters.insert(name, value.count()?);
            }
            cursor = (next != 0).then_some(next);
        }
        Ok(counters)
    }
}
