//! Finds where an import starts, from a progress counter on the server.
//!
//! The counter is named by the fingerprint of the file's events, and moves in the same atomic step as each
//! batch. So it is exact however an earlier import ended.

use echomq::Stream;

use crate::failure::{Result, failure};
use crate::input::{EarlierImports, ImportedStart, Summary};
use crate::output::notice;

const NAME_PREFIX: &str = "import-";

pub async fn earlier_imports(stream: &Stream) -> Result<EarlierImports> {
    let fingerprint_in = |name: &str| u128::from_str_radix(name.strip_prefix(NAME_PREFIX)?, 16).ok();
    let counters = stream.progress_counters().await?;
    Ok(counters.into_iter().filter_map(|(name, value)| Some((fingerprint_in(&name)?, value))).collect())
}

pub struct ImportCounter {
    pub name: String,
    /// How many of this file's events were ever appended, over all its imports.
    pub value: u64,
    /// How many went in when the file was shorter, under another counter. The next batch adds them to this one.
    pub inherited: u64,
    file: Summary,
}

impl ImportCounter {
    /// The file must have at least one event.
    pub async fn read(stream: &Stream, file: Summary) -> Result<Self> {
        let name = format!("{NAME_PREFIX}{:032x}", file.fingerprint);
        let value = stream.progress(&name).await?;
        Ok(Self { name, value, inherited: 0, file })
    }

    /// Returns how many of the file's events to skip. After a finished import that is all of them.
    pub async fn resume(&mut self, stream: &Stream, earlier_imports: &EarlierImports) -> Result<u64> {
        let last_import_finished = self.value > 0 && self.appended_by_unfinished_import() == 0;
        if last_import_finished {
            notice(format_args!("all {} events were imported before", self.file.count));
            if !stream.exists().await? {
                notice("the stream has been deleted since; leave out --resume to import them again");
            }
            return Ok(self.file.count);
        }
        if self.value > 0 {
            return self.resume_or_repeat(stream).await;
        }
        let Some(start) = self.file.imported_start else {
            if !earlier_imports.is_empty() {
                notice("this file does not start with any that was imported before, so all of it goes in");
            }
            return self.resume_or_repeat(stream).await;
        };
        // That import may have been of another file, so this cannot be an error.
        if let Some(unmatched) = self.file.largest_unmatched_import(earlier_imports) {
            notice(format_args!(
                "an earlier import of {unmatched} events is not how this file starts; if it was of this file, a row has \
                 changed since, and rows now go in twice"
            ));
        }
        self.resume_grown_file(start)
    }

    fn resume_grown_file(&mut self, start: ImportedStart) -> Result<u64> {
        // Sorting would put such a row among those that are skipped.
        if let (Some(latest), Some(new)) = (start.latest, start.earliest_after)
            && new.id < latest
        {
            return Err(failure!(
                Conflict,
                "line {}: this new row, {}, is earlier than {}, which was imported before, and a log only grows at its end",
                new.line,
                new.id.with_time(),
                latest.with_time()
            ));
        }
        notice(format_args!("the file has grown; {} of its events had been imported before", start.appended));
        if let Some(line) = start.half_written_line {
            notice(format_args!(
                "line {line} went in while it was half written, and now goes in whole; `emq erase --id` removes the half"
            ));
        }
        self.inherited = start.appended;
        Ok(start.appended)
    }

    /// Returns how many of the file's events to skip. After a finished import that is none of them.
    pub async fn resume_or_repeat(&self, stream: &Stream) -> Result<u64> {
        let appended = self.appended_by_unfinished_import();
        if appended > 0 {
            notice(format_args!("resuming an earlier import after {appended} of {} events", self.file.count));
            return Ok(appended);
        }
        self.check_ids_follow_top(stream).await?;
        if self.value > 0 {
            notice("this file was imported before, and goes in again (--resume would skip it)");
        }
        Ok(0)
    }

    /// Every finished import adds the file's whole count, so any remainder is from one that was cut short.
    fn appended_by_unfinished_import(&self) -> u64 {
        self.value % self.file.count
    }

    /// The server would refuse such ids too, but only here is the line known.
    async fn check_ids_follow_top(&self, stream: &Stream) -> Result {
        let Some(earliest) = self.file.earliest else {
            return Ok(());
        };
        let Some(top) = stream.top().await?.filter(|top| earliest.id <= *top) else {
            return Ok(());
        };
        let reason =
            if self.value > 0 { "this file was imported before" } else { "a log only grows at its end" };
        Err(failure!(
            Conflict,
            "line {}: {} is not after the stream's newest id, {}, and {reason}; use another stream, or leave \
             out --time-field, or give --new-ids with --restore, to append under new ids",
            earliest.line,
            earliest.id.with_time(),
            top.with_time(),
        ))
    }
}
