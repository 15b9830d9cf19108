//! A batch as a watched transaction, which spares the server the cost of Lua.
//!
//! `MULTI` carries on past a refused id, so it is used only where none can be refused: the top was
//! read under `WATCH`, the ids are above it, and `EXEC` runs nothing if the stream has changed since.
//! It leaves the receipt that the script would, so a lost reply is settled by the script.

use super::append::{Batch, RECORD_LIFE, advance};
use super::{Live, Part};
use crate::connector::{Command, Encoded, Reply, Value};
use crate::error::Result;
use crate::id::{BrandedId, EntryId, EventId};

/// Reading the top also brings the first and last entries, which is only worth it for small ones.
const MAX_STATE: usize = 16 << 10;

/// What was read under the watch.
#[derive(PartialEq)]
pub(crate) struct Watched {
    pub(crate) top: EntryId,
    /// A progress counter's name and value.
    pub(crate) progress: Option<(String, u64)>,
}

impl Part {
    fn progress(&self) -> Option<&(String, u64, u64)> {
        self.terms.as_ref()?.progress.as_ref()
    }
}

impl Live {
    /// Watches all that a batch depends on, and reads it. The settings are watched because raising
    /// the top does not count as a change on every server.
    pub(crate) fn watch(&self, record: &str, progress: Option<&str>) -> Vec<Command> {
        let keys = [self.keys.of("meta"), self.keys.of("progress")];
        let watch = Command::read("WATCH").arg(self.keys.stream()).arg(record).args(&keys);
        let counter = progress.map(|name| Command::read("HGET").arg(&keys[1]).arg(name));
        [watch, Command::read("XINFO").arg("STREAM").arg(self.keys.stream())]
            .into_iter()
            .chain(counter)
            .collect()
    }
}

impl Watched {
    /// `None` if the replies to [`Live::watch`] show anything amiss; the script will then say what.
    pub(crate) fn parse(replies: &[Reply], progress: Option<&str>) -> Option<Self> {
        let [watch, info, counter @ ..] = replies else { return None };
        let info = Some(info)
            .filter(|info| watch.refusal().is_none() && info.size() < MAX_STATE)?
            .value()
            .ok()?
            .items()
            .ok()?;
        let named = |item: &Value| matches!(item, Value::Bytes(name) if name == "last-generated-id");
        let top = info.get(info.iter().position(named)? + 1)?.clone().entry_id().ok()?;
        let progress = match progress {
            Some(name) => Some((name.to_owned(), counter.first()?.value().ok()?.count().ok()?)),
            None => None,
        };
        Some(Self { top, progress })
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
        watched: &Watched,
        record: &str,
        number: u64,
    ) -> Option<(Encoded, String)> {
        let (keys, minted, progress) = (&self.live.keys, self.firsts[0], self.parts[0].progress());
        let first = minted.or(self.parts[0].events[0].id().map(EventId::entry))?;
        let expected = progress.map(|(name, from, _)| (name.clone(), *from));
        if first <= watched.top || expected.is_some() && expected != watched.progress {
            return None;
        }
        let (mut out, mut add, mut marker) = (Encoded::default(), Command::bare(), Vec::new());
        out.push(&Command::write("MULTI"));
        for (steps, event) in (0..).zip(self.parts.iter().flat_map(|part| &part.events)) {
            let id = event.id().unwrap_or_else(|| EventId::new(advance(first, steps), keys.branded));
            let brand = id.branded().map(BrandedId::to_bytes);
            add.clear();
            add.push("XADD");
            add.push(keys.stream());
            add.push(id.entry());
            brand.iter().flat_map(|brand| [&b"id"[..], brand]).for_each(|word| add.push(word));
            for (name, value) in event.wire_fields(brand.is_some()) {
                add.push(name);
                add.push(value);
            }
            if let Some(name) = event.wire_marker(brand.is_some(), &mut marker) {
                add.push(name);
                add.push(&marker);
            }
            out.push(&add);
        }
        if let Some((name, _, to)) = progress {
            out.push(&Command::write("HSET").arg(keys.of("progress")).arg(name).arg(to));
        }
        let receipt = format!("{number}\nok {}", minted.unwrap_or_default());
        out.push(&Command::write("SET").args([record, &receipt, "PX"]).arg(RECORD_LIFE));
        out.push(&Command::write("EXEC"));
        Some((out, receipt))
    }
}

/// Whether a transaction ran, from the replies to its `MULTI` and its `EXEC`. An error leaves it in doubt.
pub(crate) fn has_run(multi: &Reply, exec: &Reply) -> Result<bool> {
    multi.value()?;
    if exec.refusal().is_some_and(|refusal| refusal.starts_with("EXECABORT")) {
        return Ok(false);
    }
    Ok(exec.value()?.optional().is_some())
}
