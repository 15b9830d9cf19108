//! What is learned about a file by checking it: how many events it has, and a fingerprint of them.

use std::collections::{HashMap, HashSet};

use echomq::{EntryId, EventId, NewEvent};
use xxhash_rust::xxh3::Xxh3Default;

/// Each length that a cell may have been cut to is tried, so the work grows with the square of this.
const MAX_CUT_CELL_BYTES: usize = 4096;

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

impl Summary {
    /// Returns the size of the largest earlier import that is no start of this file, and is small enough to have been one.
    pub fn largest_unmatched_import(&self, earlier_imports: &EarlierImports) -> Option<u64> {
        let largest_match = self.imported_start.map_or(0, |start| start.largest_counter);
        earlier_imports
            .values()
            .copied()
            .filter(|count| (largest_match + 1..=self.count).contains(count))
            .max()
    }
}

/// The progress counters of earlier imports, by their files' fingerprints.
pub type EarlierImports = HashMap<u128, u64>;

#[derive(Clone, Copy)]
pub struct ImportedStart {
    /// How many of its events went in.
    pub appended: u64,
    /// The line of the row after those, if that went in while it was only half written.
    pub half_written_line: Option<u64>,
    /// The greatest counter among all the imports that the file starts with.
    largest_counter: u64,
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
    /// The values of their counters, which are the counts at which they ended.
    earlier_counts: HashSet<u64>,
    imported_start: Option<ImportedStart>,
}

fn keep_earliest(earliest: &mut Option<IdOnLine>, id: Option<EventId>, line: u64) {
    if let Some(id) = id.filter(|id| earliest.is_none_or(|earliest| *id < earliest.id)) {
        *earliest = Some(IdOnLine { id, line });
    }
}

impl SummaryBuilder {
    pub fn looking_for(earlier_imports: &EarlierImports) -> Self {
        Self {
            earlier_imports: earlier_imports.clone(),
            earlier_counts: earlier_imports.values().copied().collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, event: &NewEvent, id: Option<EventId>, line: u64) {
        self.count += 1;
        // With chosen ids, the whole row could not go in after its half, whose id it would have.
        if id.is_none() && self.earlier_counts.contains(&self.count) && self.was_imported_half_written(event)
        {
            self.note_imported_start(self.count - 1, self.count, Some(line));
        }
        let fields = event.fields().map(|field| [field.name(), field.value()]);
        gather(&mut self.event_bytes, id.map_or(EntryId::MIN, EventId::entry), fields);
        self.hasher.update(&self.event_bytes);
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
            self.note_imported_start(appended, *counter, None);
        }
    }

    fn note_imported_start(&mut self, appended: u64, counter: u64, half_written_line: Option<u64>) {
        let largest_counter = self.imported_start.map_or(0, |start| start.largest_counter).max(counter);
        self.imported_start = Some(ImportedStart {
            appended,
            half_written_line,
            largest_counter,
            latest: self.latest,
            earliest_after: None,
        });
    }

    /// Returns whether an earlier import ended within this event's last cell, as when it met a writer in the middle of a line.
    fn was_imported_half_written(&mut self, event: &NewEvent) -> bool {
        let fields: Vec<_> = event.fields().map(|field| [field.name(), field.value()]).collect();
        let Some((&[name, value], whole_fields)) = fields.split_last() else { return false };
        (0..value.len().min(MAX_CUT_CELL_BYTES)).any(|length| {
            let cut_fields = whole_fields.iter().copied().chain([[name, &value[..length]]]);
            gather(&mut self.event_bytes, EntryId::MIN, cut_fields);
            let mut hasher = self.hasher.clone();
            hasher.update(&self.event_bytes);
            self.earlier_imports.get(&hasher.digest128()) == Some(&self.count)
        })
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

/// Puts an event into the bytes that are hashed. The fingerprint names a counter on the server, so if these ever
/// changed, an import that one version began could not be resumed by the next.
fn gather<'a>(bytes: &mut Vec<u8>, entry: EntryId, fields: impl Iterator<Item = [&'a [u8]; 2]>) {
    bytes.clear();
    bytes.extend_from_slice(&entry.ms().to_le_bytes());
    bytes.extend_from_slice(&entry.seq().to_le_bytes());
    for part in fields.flatten() {
        bytes.extend_from_slice(&(part.len() as u32).to_le_bytes());
        bytes.extend_from_slice(part);
    }
}
