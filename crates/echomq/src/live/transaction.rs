//! A batch as a watched transaction, which spares the server the cost of Lua.
//!
//! `MULTI` carries on past a refused id, so it is used only where none can be refused: the top was
//! read under `WATCH`, the ids are above it, and `EXEC` runs nothing if the stream has changed since.
//! It leaves the receipt that the script would, so a lost reply is settled by the script.

use super::append::{Batch, RECORD_LIFE, advance};
use super::{Live, Part};
use crate::connector::{Command, Encoded, Reply};
use crate::error::Result;
use crate::event::NewEvent;
use crate::id::{BrandedId, EntryId, EventId};

/// Reading the top also brings the first and last entries, which is only worth it for small ones.
const MAX_STATE: usize = 16 << 10;

/// What was read under the watch.
#[derive(Clone, Copy)]
pub(crate) struct Watched {
    pub(crate) top: EntryId,
    /// The value of the progress counter, if one is watched.
    progress: Option<u64>,
}

impl Part {
    fn progress(&self) -> Option<&(String, u64, u64)> {
        self.terms.as_ref()?.progress.as_ref()
    }
}

impl Live {
    /// Watches all that a batch depends on, and reads it. The settings are watched because raising
    /// the top does not count as a change on every server.
    pub(crate) fn watch(&self, record: &str, progress: Option<&str>) -> Encoded {
        let (stream, counters) = (self.keys.stream(), self.keys.of("progress"));
        let watch = Command::read("WATCH").arg(stream).arg(record).arg(self.keys.of("meta"));
        let watch = watch.args(progress.map(|_| &counters));
        let counter = progress.map(|name| Command::read("HGET").arg(&counters).arg(name));
        [watch, Command::read("XINFO").arg("STREAM").arg(stream)].into_iter().chain(counter).collect()
    }
}

impl Watched {
    /// `None` if the replies to [`Live::watch`] show anything amiss; the script will then say what.
    pub(crate) fn parse(replies: &[Reply]) -> Option<Self> {
        let [watch, info, counter @ ..] = replies else { return None };
        let mut info = (watch.refusal().is_none() && info.size() < MAX_STATE).then(|| info.reader())?;
        info.array().ok()?;
        while info.bytes().ok()? != b"last-generated-id" {
            info.skip(1).ok()?;
        }
        let progress = counter.first().map(|counter| counter.value()?.count()).transpose().ok()?;
        Some(Self { top: EntryId::from_bytes(info.bytes().ok()?)?, progress })
    }
}

impl Batch<'_> {
    /// Whether it is one run of events, with no term but a progress counter.
    pub(crate) fn is_plain(&self) -> bool {
        let only_progress = |terms: &super::Terms| {
            terms.top.is_none() && terms.once.is_none() && terms.keys.is_empty() && terms.jobs.is_empty()
        };
        self.firsts.len() == 1
            && self
                .parts
                .iter()
                .all(|part| !part.events.is_empty() && part.terms.as_deref().is_none_or(only_progress))
    }

    pub(crate) fn progress_name(&self) -> Option<&str> {
        self.parts[0].progress().map(|(name, ..)| name.as_str())
    }

    /// The transaction for a plain batch and its receipt, if nothing in it can fail given `watched`.
    pub(crate) fn transaction(
        &self,
        watched: Watched,
        record: &str,
        number: u64,
    ) -> Option<(Encoded, String)> {
        let (keys, minted, progress) = (&self.live.keys, self.firsts[0], self.parts[0].progress());
        let first = minted.or(self.parts[0].events[0].id().map(EventId::entry))?;
        if first <= watched.top || progress.map(|(_, from, _)| *from) != watched.progress {
            return None;
        }
        let (events, mut out, mut marker) =
            (self.parts.iter().flat_map(|part| &part.events), Encoded::default(), Vec::new());
        let framing = |event: &NewEvent| keys.stream().len() + 96 + 16 * event.field_count();
        out.reserve(events.clone().map(|event| event.size() + framing(event)).sum::<usize>() + 1024);
        out.begin(1).word("MULTI");
        for (steps, event) in (0..).zip(events) {
            let id = event.id().unwrap_or_else(|| EventId::new(advance(first, steps), keys.branded));
            let brand = id.branded().map(BrandedId::to_bytes);
            let marked = event.wire_marker(brand.is_some(), &mut marker);
            let pairs = usize::from(brand.is_some()) + event.field_count() + usize::from(marked.is_some());
            out.begin(3 + 2 * pairs).word("XADD").word(keys.stream()).word(id.entry());
            if let Some(brand) = brand {
                out.word("id").word(&brand[..]);
            }
            for (name, value) in event.wire_fields(brand.is_some()) {
                out.word(name).word(value);
            }
            if let Some(name) = marked {
                out.word(name).word(&marker);
            }
        }
        if let Some((name, _, to)) = progress {
            out.begin(4).word("HSET").word(keys.of("progress")).word(name).word(to);
        }
        let receipt = format!("{number}\nok {}", minted.unwrap_or_default());
        out.begin(5).word("SET").word(record).word(&receipt).word("PX").word(RECORD_LIFE);
        out.begin(1).word("EXEC");
        Some((out, receipt))
    }
}

/// Whether a transaction ran, from the replies to its `MULTI` and its `EXEC`. An error leaves it in doubt.
pub(crate) fn has_run(multi: &Reply, exec: &Reply) -> Result<bool> {
    multi.reader().skip(1)?;
    if exec.refusal().is_some_and(|refusal| refusal.starts_with("EXECABORT")) {
        return Ok(false);
    }
    let mut results = exec.reader();
    let count = results.array()?;
    results.skip(count).map(|()| count > 0)
}
