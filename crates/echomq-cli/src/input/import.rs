//! Goes from a path to the events to append.
//!
//! A file is checked whole before any of its events is given out, so a bad line means that nothing is
//! appended. Standard input cannot wait for that, and its events are given out as they arrive.

use std::io;
use std::path::Path;

use echomq::NewEvent;
use echomq::internal::time::Locale;

use super::by_time::{IdKind, TimeField};
use super::file::{InputFile, STDIN_PATH};
use super::options::Options;
use super::record::{NewEvents, Record};
use super::records::Records;
use super::summary::{EarlierImports, Summary, SummaryBuilder};
use super::text::Arrival;
use crate::failure::{Result, failure};
use crate::output::notice;

pub struct Import {
    pub events: NewEvents,
    /// This is `None` for a pipe, which is not checked first.
    pub summary: Option<Summary>,
}

impl Import {
    /// `locale` and `id_kind` matter only with `--time-field`.
    pub fn open(
        path: &Path,
        options: &Options,
        locale: Locale,
        id_kind: IdKind,
        earlier_imports: &EarlierImports,
    ) -> Result<Self> {
        let is_stdin = path == STDIN_PATH;
        if is_stdin && options.time_field.is_none() {
            return Self::as_it_arrives(path, options);
        }
        let file = InputFile::open(path, options)?;
        let import = match &options.time_field {
            Some(name) => {
                let time_field = TimeField { name, format: options.time_format.as_deref(), locale, id_kind };
                Self::in_time_order(&file, time_field, earlier_imports)
            }
            None => Self::in_file_order(&file, earlier_imports),
        };
        import.map_err(|failure| if is_stdin { failure } else { failure.at(path.display()) })
    }

    fn as_it_arrives(path: &Path, options: &Options) -> Result<Self> {
        let mut records = Records::open(Box::new(io::stdin()), Arrival::Gradual, path, options)?;
        let events = std::iter::from_fn(move || {
            let next = records.next_record().transpose();
            // A pipe may never end, so the user is told of an assumption as soon as it is made.
            if !matches!(next, Some(Err(_))) {
                records.take_assumptions().into_iter().for_each(notice);
            }
            next.map(|record| Ok(record?.event))
        });
        Ok(Self { events: Box::new(events), summary: None })
    }

    fn in_time_order(
        file: &InputFile,
        time_field: TimeField,
        earlier_imports: &EarlierImports,
    ) -> Result<Self> {
        let sorted = time_field.sort(file, earlier_imports)?;
        Ok(Self { events: sorted.events, summary: Some(sorted.summary) })
    }

    fn in_file_order(file: &InputFile, earlier_imports: &EarlierImports) -> Result<Self> {
        let mut summary = SummaryBuilder::looking_for(earlier_imports);
        let assumptions = file.scan(|Record { line, event }| {
            summary.add(&event, event.id(), line);
            Ok(())
        })?;
        assumptions.into_iter().for_each(notice);

        let checked = summary.build();
        let mut second_pass =
            SecondPass { records: file.records()?, checked, seen: SummaryBuilder::default() };
        let events = std::iter::from_fn(move || second_pass.next_event().transpose());
        Ok(Self { events: Box::new(events), summary: Some(checked) })
    }
}

/// Reads a file again after it was checked, and notices if another program has changed it in between.
struct SecondPass {
    records: Records,
    checked: Summary,
    seen: SummaryBuilder,
}

impl SecondPass {
    fn next_event(&mut self) -> Result<Option<NewEvent>> {
        // A log file may have grown since the check. Its new lines were not checked, so they are left out.
        let expects_more = self.seen.count() < self.checked.count;
        if expects_more && let Some(Record { line, event }) = self.records.next_record()? {
            self.seen.add(&event, event.id(), line);
            return Ok(Some(event));
        }
        if self.seen.build().fingerprint != self.checked.fingerprint {
            return Err(failure!(Failed, "the file changed while it was being imported"));
        }
        Ok(None)
    }
}
