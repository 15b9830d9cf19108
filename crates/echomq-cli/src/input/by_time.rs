//! `--time-field`: sorts a file's events by a time that they hold, and gives each an id at that time.

use std::io;

use echomq::internal::spelling;
use echomq::internal::time::{self, DateOrder, Locale, TimeError};
use echomq::{EntryId, EventId, NewEvent, Snowflake, Timestamp};
use jiff::tz::TimeZone;

use super::file::InputFile;
use super::record::{NewEvents, Record};
use super::sort::{SortedEvents, Sorter, TimedEvent};
use super::summary::{EarlierImports, Summary, SummaryBuilder};
use crate::failure::{Failure, Result, failure};
use crate::field;
use crate::output::notice;

const SORT_MEMORY_BYTES: usize = 64 << 20;

/// The kind of id that a stream's events have.
#[derive(Clone, Copy)]
pub enum IdKind {
    Branded,
    Plain,
}

impl IdKind {
    /// Returns `None` if the entry id does not fit in a snowflake.
    fn id_for(self, entry: EntryId) -> Option<EventId> {
        match self {
            Self::Branded => Snowflake::from_entry(entry).map(EventId::from),
            Self::Plain => Some(entry.into()),
        }
    }
}

pub struct TimeField<'a> {
    pub name: &'a str,
    /// The `strftime` form that its values have, if the user has given one.
    pub format: Option<&'a str>,
    pub locale: Locale,
    pub id_kind: IdKind,
}

pub struct SortedFile {
    pub events: NewEvents,
    pub summary: Summary,
}

impl TimeField<'_> {
    pub fn sort(mut self, file: &InputFile, earlier_imports: &EarlierImports) -> Result<SortedFile> {
        let now = Timestamp::now();
        let mut summary = SummaryBuilder::looking_for(earlier_imports);
        let mut sorter = Sorter::new(SORT_MEMORY_BYTES);
        let mut needs_date_order = false;
        let scanned = file.scan(|Record { line, event }| {
            let text = self.text_in(&event)?;
            let instant = match self.format {
                Some(format) => self.instant_in_format(format, text)?,
                None => self.locale.instant(text).map_err(|error| {
                    needs_date_order = error == TimeError::Order;
                    Failure::from(error.about(text)).and(advice_for_bad_time(text))
                })?,
            };
            let id = self.first_id_at(instant, now)?;
            summary.add(&event, Some(id), line);
            sorter.push(TimedEvent { ms: id.entry().ms(), event }).map_err(sort_failed)
        });

        // A date such as 01/02/2026 stopped the scan. If another date settles the order, start again with it.
        if needs_date_order && let Some(order) = self.find_date_order(file)? {
            drop(sorter);
            self.locale.order = Some(order);
            return self.sort(file, earlier_imports);
        }
        scanned?.into_iter().for_each(notice);
        let sorted = sorter.finish().map_err(sort_failed)?;
        Ok(SortedFile { events: with_ids(sorted, self.id_kind), summary: summary.build() })
    }

    fn instant_in_format(&self, format: &str, text: &str) -> Result<Timestamp> {
        let parsed = jiff::fmt::strtime::parse(format, text.trim()).and_then(|written| {
            if written.offset().is_some() || written.timestamp().is_some() {
                return written.to_timestamp();
            }
            // To `strftime` a final Z is only a letter, and to everyone else it means UTC.
            let default_zone = if format.ends_with('Z') { &TimeZone::UTC } else { &self.locale.zone };
            let zone = written.iana_time_zone().map_or_else(|| Ok(default_zone.clone()), TimeZone::get)?;
            zone.to_ambiguous_timestamp(written.to_datetime()?).unambiguous()
        });
        parsed.map_err(|cause| failure!(Usage, "{text:.80?} does not fit --time-format {format:?}: {cause}"))
    }

    /// Returns the order of the first date in the file that can be read in only one way.
    fn find_date_order(&self, file: &InputFile) -> Result<Option<DateOrder>> {
        let mut order = None;
        file.scan(|record| {
            let text = self.text_in(&record.event)?;
            order = order.or_else(|| time::order_proved_by(text));
            Ok(())
        })?;
        Ok(order)
    }

    fn text_in<'event>(&self, event: &'event NewEvent) -> Result<&'event str> {
        let Some(found) = spelling::find_field(|| event.fields(), self.name)? else {
            let names = spelling::list_names(event.fields());
            let advice = if self.name.contains('.') { field::FLATTEN_ADVICE } else { "" };
            return Err(failure!(
                Usage,
                "there is no field {:?}; the fields are: {names}{advice}",
                self.name
            ));
        };
        str::from_utf8(found.value()).map_err(|cause| failure!(Usage, "the time is not text: {cause}"))
    }

    fn first_id_at(&self, instant: Timestamp, now: Timestamp) -> Result<EventId> {
        let refusal = |reason| failure!(Usage, "{instant} is {reason}, or leave out --time-field");
        if instant > now {
            return Err(refusal("in the future; check --tz"));
        }
        let Ok(ms @ 1..) = u64::try_from(instant.as_millisecond()) else {
            return Err(refusal("not after 1970, where ids begin; mend it"));
        };
        let id = self.id_kind.id_for(EntryId::new(ms, 0));
        id.ok_or_else(|| refusal("before 2024, where branded ids begin; append to a raw key (key:NAME), with --keep-types for JSON"))
    }
}

/// Events of the same millisecond get rising sequence numbers.
fn with_ids(sorted: SortedEvents, id_kind: IdKind) -> NewEvents {
    let mut previous = EntryId::MIN;
    Box::new(sorted.map(move |timed| {
        let TimedEvent { ms, event } = timed.map_err(sort_failed)?;
        let sequence = if ms == previous.ms() { previous.seq() + 1 } else { 0 };
        let entry = EntryId::new(ms, sequence);
        previous = entry;
        let id = id_kind.id_for(entry).ok_or_else(|| failure!(Usage, "too many rows share the time {ms}"))?;
        Ok(event.with_id(id))
    }))
}

fn advice_for_bad_time(text: &str) -> &'static str {
    if text.contains(|character: char| character.is_ascii_digit()) {
        "--time-format says how it is written"
    } else {
        "in a table, --skip-first or --skip-last leaves out a row of units or totals"
    }
}

fn sort_failed(cause: io::Error) -> Failure {
    failure!(Failed, "cannot sort in the temporary folder (TMPDIR names another): {cause}")
}
