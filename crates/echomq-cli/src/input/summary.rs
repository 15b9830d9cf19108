//! What is learned about a file by checking it: how many events it has, and a fingerprint of them.

use std::collections::HashMap;

use echomq::{EntryId, EventId, NewEvent};
use xxhash_rust::xxh3::Xxh3Default;

#[derive(Clone, Copy)]
pub struct Summary {
    pub count: u64,
    /// It is the same for any two inputs that give the same events.
    pub fingerprint: u128,
    /// The least of the ids, if the input chooses its events' ids.
    pub earliest: Option<IdOnLine>,
    /// The longest start of it that an earlier import had as its whole file, if those were looked for.
    pub imported_start: Option<ImportedStart>,
}

/// The progress counters of earlier imports, by their files' fingerprints.
pub type EarlierImports = HashMap<u128, u64>;

#[derive(Clone, Copy)]
pub struct ImportedStart {
    /// How many of its events went in.
    pub appended: u64,
    /// The greatest of its ids, if the input chooses them.
    pub latest: Option<EventId>,
    /// The least id among the events that follow it in the file.
    pub earliest_after: Option<IdOnLine>,
}

#[derive(Clone, Copy)]
pub struct IdOnLine {
    pub id: EventId,
    pub line: u64,
}

#[derive(Default)]
pub struct SummaryBuilder {
    count: u64,
    hasher: Xxh3Default,
    /// An event is gathered here and hashed in one call, which is faster than a call for each part.
    event_bytes: Vec<u8>,
    earliest: Option<IdOnLine>,
    latest: Option<EventId>,
    earlier_imports: EarlierImports,
    imported_start: Option<ImportedStart>,
}

fn keep_earliest(earliest: &mut Option<IdOnLine>, id: Option<EventId>, line: u64) {
    if let Some(id) = id.filter(|id| earliest.is_none_or(|earliest| *id < earliest.id)) {
        *earliest = Some(IdOnLine { id, line });
    }
}

impl SummaryBuilder {
    pub fn looking_for(earlier_imports: &EarlierImports) -> Self {
        Self { earlier_imports: earlier_imports.clone(), ..Self::default() }
    }

    pub fn add(&mut self, event: &NewEvent, id: Option<EventId>, line: u64) {
        self.count += 1;
        self.hash(event, id.map_or(EntryId::MIN, EventId::entry));
        keep_earliest(&mut self.earliest, id, line);
        self.latest = self.latest.max(id);
        if let Some(start) = &mut self.imported_start {
            keep_earliest(&mut start.earliest_after, id, line);
        }

        // If the file has grown since an import, the events so far are at some point exactly that import's.
        if !self.earlier_imports.is_empty()
            && let Some(counter) = self.earlier_imports.get(&self.hasher.digest128())
        {
            // Each finished import has added the whole count, so any remainder is from one that was cut short.
            let appended = counter.saturating_sub(1) % self.count + 1;
            self.imported_start = Some(ImportedStart { appended, latest: self.latest, earliest_after: None });
        }
    }

    /// The fingerprint names a counter on the server. If these bytes ever changed, an import that one
    /// version began could not be resumed by the next.
    fn hash(&mut self, event: &NewEvent, entry: EntryId) {
        self.event_bytes.clear();
        self.event_bytes.extend_from_slice(&entry.ms().to_le_bytes());
        self.event_bytes.extend_from_slice(&entry.seq().to_le_bytes());
        for field in event.fields() {
            for part in [field.name(), field.value()] {
                self.event_bytes.extend_from_slice(&(part.len() as u32).to_le_bytes());
                self.event_bytes.extend_from_slice(part);
            }
        }
        self.hasher.update(&self.event_bytes);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn build(&self) -> Summary {
        Summary {
            count: self.count,
            fingerprint: self.hasher.digest128(),
            earliest: self.earliest,
            imported_start: self.imported_start,
        }
    }
}
