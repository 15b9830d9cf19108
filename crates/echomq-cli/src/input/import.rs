//! From a path to the events to append. A file is checked whole, and put in order, before any is given out.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use echomq::{EntryId, EventId, NewEvent, Snowflake, Timestamp};
use xxhash_rust::xxh3::Xxh3Default;

use super::sort::Sorter;
use super::{Options, Record, Records};
use crate::failure::{Failure, Result, failure};
use crate::field;
use crate::output::{notice, progress};
use crate::time::{self, Locale, TimeError};

const SORT_MEMORY: usize = 64 << 20;

pub type Events = Box<dyn Iterator<Item = Result<NewEvent>> + Send>;

pub struct Import {
    pub events: Events,
    /// `None` for a pipe, whose events are appended as they arrive.
    pub summary: Option<Summary>,
}

pub struct Summary {
    pub count: u64,
    /// The same for any two inputs that give the same events.
    pub fingerprint: u128,
    /// The least id that the input chose, and its line.
    pub first: Option<(EventId, u64)>,
}

impl Import {
    /// `branded` says which kind of id a time becomes.
    pub fn open(path: &Path, options: &Options, locale: &Locale, branded: bool) -> Result<Self> {
        if path == "-" && options.time_field.is_none() {
            let mut records = Records::open(Box::new(io::stdin()), path, options)?;
            let events = std::iter::from_fn(move || {
                let next = records.next().map(|record| Ok(record?.event));
                if next.is_none() {
                    records.assumptions().for_each(notice);
                }
                next
            });
            return Ok(Self { events: Box::new(events), summary: None });
        }
        let file =
            rereadable(path).map_err(|cause| failure!(Usage, "cannot read {}: {cause}", path.display()))?;
        let source = Source { file, path, options };
        let import = match &options.time_field {
            Some(name) => source.by_time(name, locale, branded),
            None => source.in_file_order(),
        };
        import.map_err(|failure| if path == "-" { failure } else { failure.at(path.display()) })
    }
}

/// The file itself, or a temporary copy of a pipe.
fn rereadable(path: &Path) -> io::Result<File> {
    let mut pipe: Box<dyn io::Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if path.metadata()?.is_file() => return File::open(path),
        _ => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut copy)?;
    Ok(copy)
}

struct Source<'a> {
    file: File,
    path: &'a Path,
    options: &'a Options,
}

impl Source<'_> {
    fn rewound(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind().map(|()| file)
    }

    /// Shows every record to `visit`, and returns what was assumed in reading them.
    fn scan(&self, mut visit: impl FnMut(Record) -> Result) -> Result<Vec<String>> {
        let bar = progress::bytes("checking", self.file.metadata()?.len());
        let mut records = Records::open(Box::new(bar.wrap_read(self.rewound()?)), self.path, self.options)?;
        for record in &mut records {
            let record = record?;
            let line = record.line;
            visit(record).map_err(|failure| failure.at(format_args!("line {line}")))?;
        }
        Ok(records.assumptions().collect())
    }

    fn in_file_order(&self) -> Result<Import> {
        let mut tally = Tally::default();
        let assumptions = self.scan(|record| {
            tally.add(&record.event, record.event.id(), record.line);
            Ok(())
        })?;
        assumptions.into_iter().for_each(notice);
        let summary = tally.summary();
        let (count, fingerprint) = (summary.count, summary.fingerprint);
        let mut records = Records::open(Box::new(self.rewound()?), self.path, self.options)?;
        let mut again = Tally::default();
        let events =
            std::iter::from_fn(move || match (again.count < count).then(|| records.next()).flatten() {
                Some(record) => Some(record.map(|Record { line, event }| {
                    again.add(&event, event.id(), line);
                    event
                })),
                None if again.summary().fingerprint == fingerprint => None,
                None => Some(Err(failure!(Failed, "the file changed while it was being imported"))),
            });
        Ok(Import { events: Box::new(events), summary: Some(summary) })
    }

    fn by_time(&self, name: &str, locale: &Locale, branded: bool) -> Result<Import> {
        let (mut tally, mut sorter, now) = (Tally::default(), Sorter::new(SORT_MEMORY), Timestamp::now());
        let mut unsettled = false;
        let scanned = self.scan(|Record { line, event }| {
            let text = time_text(&event, name)?;
            let instant = locale.instant(text).map_err(|error| {
                unsettled = error == TimeError::Order;
                error.about(text)
            })?;
            let id = first_id_at(instant, now, branded)?;
            tally.add(&event, Some(id), line);
            sorter.push(id.entry().ms(), event).map_err(spill_failed)
        });
        if unsettled && let Some(order) = self.date_order(name)? {
            drop(sorter);
            return self.by_time(name, &Locale { order: Some(order), ..locale.clone() }, branded);
        }
        scanned?.into_iter().for_each(notice);
        let mut last = EntryId::MIN;
        let events = sorter.finish().map_err(spill_failed)?.map(move |timed| {
            let (ms, event) = timed.map_err(spill_failed)?;
            last = EntryId::new(ms, if ms == last.ms() { last.seq() + 1 } else { 0 });
            let id =
                brand(last, branded).ok_or_else(|| failure!(Usage, "too many rows share the time {ms}"))?;
            Ok(event.with_id(id))
        });
        Ok(Import { events: Box::new(events), summary: Some(tally.summary()) })
    }

    /// The order of the first date in the file that can be read only one way.
    fn date_order(&self, name: &str) -> Result<Option<time::DateOrder>> {
        let mut order = None;
        self.scan(|record| {
            let text = time_text(&record.event, name)?;
            order = order.or_else(|| time::order_proved_by(text));
            Ok(())
        })?;
        Ok(order)
    }
}

fn spill_failed(cause: io::Error) -> Failure {
    failure!(Failed, "cannot sort in the temporary folder (TMPDIR names another): {cause}")
}

fn time_text<'a>(event: &'a NewEvent, name: &str) -> Result<&'a str> {
    let Some(found) = field::find(|| event.fields(), name)? else {
        return Err(failure!(
            Usage,
            "there is no field {name:?}; the fields are: {}",
            field::names(event.fields())
        ));
    };
    str::from_utf8(found.value()).map_err(|cause| failure!(Usage, "the time is not text: {cause}"))
}

fn brand(entry: EntryId, branded: bool) -> Option<EventId> {
    if branded { Snowflake::from_entry(entry).map(EventId::from) } else { Some(entry.into()) }
}

fn first_id_at(instant: Timestamp, now: Timestamp, branded: bool) -> Result<EventId> {
    let refusal = |reason| failure!(Usage, "{instant} is {reason}, or leave out --time-field");
    if instant > now {
        return Err(refusal("in the future; check --tz"));
    }
    let ms = u64::try_from(instant.as_millisecond()).ok().filter(|&ms| ms > 0);
    let ms = ms.ok_or_else(|| refusal("not after 1970, where ids begin; mend it"))?;
    brand(EntryId::new(ms, 0), branded)
        .ok_or_else(|| refusal("before 2024, where branded ids begin; append to a raw key (key:NAME)"))
}

#[derive(Default)]
struct Tally {
    count: u64,
    hash: Xxh3Default,
    scratch: Vec<u8>,
    first: Option<(EventId, u64)>,
}

impl Tally {
    fn add(&mut self, event: &NewEvent, id: Option<EventId>, line: u64) {
        let entry = id.map_or(EntryId::MIN, EventId::entry);
        self.scratch.clear();
        self.scratch.extend_from_slice([entry.ms(), entry.seq()].map(u64::to_le_bytes).as_flattened());
        for part in event.fields().flat_map(|field| [field.name(), field.value()]) {
            self.scratch.extend_from_slice(&(part.len() as u32).to_le_bytes());
            self.scratch.extend_from_slice(part);
        }
        self.hash.update(&self.scratch);
        self.count += 1;
        self.first = self.first.into_iter().chain(id.map(|id| (id, line))).min();
    }

    fn summary(&self) -> Summary {
        Summary { count: self.count, fingerprint: self.hash.digest128(), first: self.first }
    }
}
