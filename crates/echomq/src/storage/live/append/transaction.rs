//! Turns a batch into a watched transaction, which spares the server the cost of Lua.
//!
//! `MULTI` carries on past a refused id, so it is used only where none can be refused: the top was
//! read under `WATCH`, the ids are above it, and `EXEC` runs nothing if the stream has changed since.
//! It leaves the receipt that the script would, so a resend through the script finds that it has landed.

use super::batch::Batch;
use super::pending::{Extras, PendingAppend};
use super::writer_record::{BatchId, RECORD_LIFE};
use crate::model::error::Result;
use crate::model::event::NewEvent;
use crate::model::id::{BrandedId, EntryId, EventId, advance_entry_id};
use crate::storage::live::LiveStream;
use crate::valkey::{Command, EncodedCommands, Reply};

/// Reading the top also brings the first and last entries, so this way pays only while those are small.
const MAX_STREAM_INFO_BYTES: usize = 16 << 10;

/// What was read under the watch.
#[derive(Clone, Copy)]
pub(crate) struct Watched {
    pub(crate) top: EntryId,
    /// The value of the progress counter, if one is watched.
    progress: Option<u64>,
}

pub(crate) struct Transaction {
    /// These run from `MULTI` to `EXEC`.
    pub(crate) commands: EncodedCommands,
    /// The receipt that it leaves if it runs.
    pub(crate) receipt: String,
}

impl LiveStream {
    /// Returns commands that watch all that the writer's next batch depends on, and then read it.
    pub(crate) fn watch_commands(&self, batch: &BatchId, progress_name: Option<&str>) -> EncodedCommands {
        let progress_key = self.keys.state_key("progress");
        // Raising the top does not end a watch on every server, so whoever does that also writes the meta hash.
        let watch = Command::read("WATCH")
            .arg(self.keys.stream())
            .arg(&*batch.record_key)
            .arg(self.keys.state_key("meta"))
            .args(progress_name.map(|_| &progress_key));
        let read_top = Command::read("XINFO").arg("STREAM").arg(self.keys.stream());
        let read_progress = progress_name.map(|name| Command::read("HGET").arg(&progress_key).arg(name));
        [watch, read_top].into_iter().chain(read_progress).collect()
    }
}

impl Watched {
    /// Parses the replies to [`LiveStream::watch_commands`].
    /// If anything is amiss it returns `None`, and the batch goes to the script, which will say what.
    pub(crate) fn parse(replies: &[Reply]) -> Option<Self> {
        let [watch, stream_info, progress @ ..] = replies else {
            return None;
        };
        if watch.error_text().is_some() || stream_info.size() >= MAX_STREAM_INFO_BYTES {
            return None;
        }
        let mut fields = stream_info.reader();
        fields.array().ok()?;
        while fields.bytes().ok()? != b"last-generated-id" {
            fields.skip(1).ok()?;
        }
        let top = EntryId::from_bytes(fields.bytes().ok()?)?;
        let progress = match progress.first() {
            Some(reply) => Some(reply.value().ok()?.count().ok()?),
            None => None,
        };
        Some(Self { top, progress })
    }
}

impl Batch<'_> {
    /// Returns whether it is one part of events, with no extra but a progress counter.
    pub(crate) fn suits_transaction(&self) -> bool {
        let only_progress = |extras: &Extras| {
            extras.expected_top.is_none()
                && extras.expected_heads.is_empty()
                && extras.once.is_none()
                && extras.jobs.is_empty()
                && extras.job_changes.is_empty()
                && extras.acks.is_empty()
        };
        let suits = |append: &PendingAppend| {
            !append.events.is_empty() && append.extras.as_deref().is_none_or(only_progress)
        };
        self.parts.len() == 1 && self.appends.iter().all(suits)
    }

    pub(crate) fn progress_name(&self) -> Option<&str> {
        self.appends[0].progress().map(|step| step.name.as_str())
    }

    /// Returns the transaction for a batch that [suits](Self::suits_transaction) one,
    /// unless something in it would fail given what was watched.
    pub(crate) fn transaction(&self, id: &BatchId, watched: Watched) -> Option<Transaction> {
        let part = &self.parts[0];
        let progress = self.appends[0].progress();
        let first_id = part.first_minted_id.or(part.events().next()?.id().map(EventId::entry))?;
        if first_id <= watched.top || progress.map(|step| step.from) != watched.progress {
            return None;
        }

        let mut commands = EncodedCommands::default();
        commands.reserve(part.events().map(|event| self.estimate_xadd_bytes(event)).sum::<usize>() + 1024);
        commands.begin(1).word("MULTI");
        let mut marker_value = Vec::new();
        for (steps, event) in (0..).zip(part.events()) {
            let minted_id = || EventId::new(advance_entry_id(first_id, steps), self.keys.branded);
            self.put_xadd(&mut commands, event.id().unwrap_or_else(minted_id), event, &mut marker_value);
        }
        if let Some(step) = progress {
            commands
                .begin(4)
                .word("HSET")
                .word(self.keys.state_key("progress"))
                .word(&step.name)
                .word(step.to);
        }
        let receipt = format!("{}\nok {}", id.number, part.first_minted_id.unwrap_or_default());
        commands.begin(5).word("SET").word(&*id.record_key).word(&receipt).word("PX").word(RECORD_LIFE);
        commands.begin(1).word("EXEC");
        Some(Transaction { commands, receipt })
    }

    fn estimate_xadd_bytes(&self, event: &NewEvent) -> usize {
        const FRAMING_PER_COMMAND: usize = 96;
        const FRAMING_PER_FIELD: usize = 16;
        self.keys.stream().len()
            + event.size()
            + FRAMING_PER_COMMAND
            + FRAMING_PER_FIELD * event.field_count()
    }

    /// `marker_value` is scratch space, which the caller keeps so that it is allocated once.
    #[inline]
    fn put_xadd(&self, out: &mut EncodedCommands, id: EventId, event: &NewEvent, marker_value: &mut Vec<u8>) {
        let brand = id.branded().map(BrandedId::to_bytes);
        let marker_name = event.wire_marker(brand.is_some(), marker_value);
        let pairs = usize::from(brand.is_some()) + event.field_count() + usize::from(marker_name.is_some());
        out.begin(3 + 2 * pairs).word("XADD").word(self.keys.stream()).word(id.entry());
        if let Some(brand) = brand {
            out.word("id").word(&brand[..]);
        }
        for (name, value) in event.wire_fields(brand.is_some()) {
            out.word(name).word(value);
        }
        if let Some(name) = marker_name {
            out.word(name).word(&*marker_value);
        }
    }
}

/// Tells from the replies to `MULTI` and `EXEC` whether a transaction ran. An error leaves that in doubt.
pub(crate) fn transaction_has_run(multi: &Reply, exec: &Reply) -> Result<bool> {
    // Had MULTI been refused, the commands behind it would have run one by one.
    multi.reader().skip(1)?;
    if exec.error_code() == Some("EXECABORT") {
        return Ok(false);
    }
    // EXEC answers nil if a watched key has changed, and that reads as no results.
    let mut results = exec.reader();
    let result_count = results.array()?;
    results.skip(result_count)?;
    Ok(result_count > 0)
}
