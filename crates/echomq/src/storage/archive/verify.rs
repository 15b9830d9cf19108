//! Checks a whole volume in the store itself, past every cache.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::commit::Record;
use super::manifest::Manifest;
use super::seal::seal;
use super::segment::{Footer, Segment};
use super::selection::Scan;
use super::volume::{CHECKPOINT_FILE, Volume, record_file};
use crate::model::error::{Result, error};
use crate::model::history::CommitNumber;
use crate::model::tasks::blocking;

const RECORDS_READ_AT_ONCE: usize = 16;

impl Volume {
    pub(crate) async fn verify_all(&self, manifest: &Manifest) -> Result<()> {
        self.verify_log(manifest).await?;
        for segment in &manifest.segments {
            self.verify_segment(segment).await?;
        }
        Ok(())
    }

    /// Replays the whole commit log, without the checkpoint, and checks that it leads to `manifest`.
    async fn verify_log(&self, manifest: &Manifest) -> Result<()> {
        let mut records = self.records_through(manifest.commit);
        let mut replayed = Manifest::default();
        while let Some(record) = records.try_next().await? {
            replayed.apply(&record).map_err(|error| error.at(self.url_of(&record_file(record.number))))?;
        }
        if seal(&replayed.essentials())? != seal(&manifest.clone().essentials())? {
            return Err(error!(
                Corrupt,
                "{} disagrees with the commit log; delete it",
                self.url_of(CHECKPOINT_FILE)
            ));
        }

        // Opening a volume stops at the first number that is absent, so only a listing shows a hole.
        let files = self.store.list(&self.object("log")).await?;
        let listed_numbers = files.iter().filter_map(|file| file.strip_suffix(".json")?.parse().ok());
        if listed_numbers.map(CommitNumber::new).max() > Some(manifest.commit) {
            self.require_record(manifest.commit.next()).await?;
        }
        Ok(())
    }

    pub(super) fn records_through(&self, last: CommitNumber) -> BoxStream<'_, Result<Record>> {
        let numbers = stream::iter(1..=last.get()).map(CommitNumber::new);
        numbers.map(|number| self.require_record(number)).buffered(RECORDS_READ_AT_ONCE).boxed()
    }

    async fn require_record(&self, number: CommitNumber) -> Result<Record> {
        let record = self.read_record(number).await?;
        record.ok_or_else(|| {
            error!(HistoryMissing, "the commit record {} is missing", self.url_of(&record_file(number)))
        })
    }

    pub(crate) async fn verify_segment(&self, segment: &Segment) -> Result<()> {
        let Some(file) = self.store.get(&self.object(&segment.file)).await? else {
            return Err(self.missing(segment).await?);
        };
        let described = segment.clone();
        blocking(move || check_file(&file, &described)).await?.map_err(|error| self.damaged(segment, error))
    }
}

/// Checks every byte and every row.
fn check_file(file: &Bytes, segment: &Segment) -> Result<()> {
    let footer = Footer::parse(&segment.footer.cut_from(file, 0)?)?;
    if let Some((_, blooms)) = &segment.blooms {
        blooms.cut_from(file, 0)?;
    }

    let mut last_id = None;
    let mut count = 0;
    for events in footer.decode_file(file, &Scan::everything()) {
        for event in events? {
            let is_in_place = match last_id {
                None => event.id() == segment.first,
                Some(last_id) => event.id() > last_id,
            };
            if !is_in_place {
                return Err(error!(Corrupt, "{} is out of place", event.id()));
            }
            last_id = Some(event.id());
            count += 1;
        }
    }
    if last_id != Some(segment.last) || count != segment.count || file.len() as u64 != segment.bytes {
        return Err(error!(Corrupt, "it is not as its commit describes it"));
    }
    Ok(())
}
