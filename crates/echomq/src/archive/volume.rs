//! One stream's place in the store, and its commit log.
//!
//! Commit `n` is an object that is created only if absent. That, and no lock, makes rivals safe.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::manifest::Record;
use super::{Change, Encoded, Manifest, Segment, Store, seal, unseal};
use crate::error::{ErrorKind, Result, error};
use crate::id::token;
use crate::keys::{StreamName, unescape};
use crate::lock;

const CHECKPOINT: &str = "checkpoint.json";
/// So that opening a volume reads the checkpoint and fewer than this many records.
const CHECKPOINT_EVERY: u64 = 4;

pub(crate) struct Volume {
    pub(crate) store: Arc<Store>,
    folder: String,
    latest: Mutex<Option<Arc<Manifest>>>,
}

impl Volume {
    pub(crate) fn new(store: Arc<Store>, database: u32, stream: &StreamName) -> Self {
        // Readable, yet safe in any file system, URL or glob; the digest is what tells keys apart.
        let name = stream.to_string().to_lowercase();
        let readable: String =
            name.chars().take(60).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let digest = sha1_smol::Sha1::from(stream.key()).digest().to_string();
        Self::at(store, format!("db{database}/{readable}-{}", &digest[..20]))
    }

    fn at(store: Arc<Store>, folder: String) -> Self {
        Self { store, folder, latest: Mutex::default() }
    }

    /// The streams that have a history in this store.
    pub(crate) async fn streams(store: &Arc<Store>, database: u32) -> Result<Vec<StreamName>> {
        let folders = store.folders(&format!("db{database}")).await?;
        let open = |folder| {
            let volume = Self::at(Arc::clone(store), format!("db{database}/{folder}"));
            // One volume that cannot be opened must not hide the rest. Its own stream reports it when used.
            async move {
                volume.refresh().await.or_else(|error| match error.kind() {
                    ErrorKind::Corrupt | ErrorKind::Incompatible => {
                        tracing::warn!(%error, "a volume cannot be listed");
                        Ok(Arc::default())
                    }
                    _ => Err(error),
                })
            }
        };
        let manifests: Vec<_> = futures::stream::iter(folders).map(open).buffered(8).try_collect().await?;
        let live = manifests.iter().filter(|manifest| manifest.epoch.is_some());
        live.map(|manifest| StreamName::from_key(unescape(&manifest.key))).collect()
    }

    /// A file's name in the store.
    pub(crate) fn object(&self, file: &str) -> String {
        format!("{}/{file}", self.folder)
    }

    pub(crate) fn url_of(&self, file: &str) -> String {
        self.store.url_of(&self.object(file))
    }

    /// The latest state that this process has seen, at no cost.
    pub(crate) fn known(&self) -> Option<Arc<Manifest>> {
        lock(&self.latest).clone()
    }

    /// The state as of the last commit.
    pub(crate) async fn refresh(&self) -> Result<Arc<Manifest>> {
        let (mut manifest, mut has_checkpoint) = match self.known() {
            Some(known) => (known, false),
            None => (self.checkpoint().await?, true),
        };
        let start = manifest.number;
        while let Some(record) = self.record(manifest.number + 1).await? {
            let applied = Arc::make_mut(&mut manifest).apply(&record).inspect_err(|_| self.forget());
            applied.map_err(|error| error.at(self.url_of(&record_file(record.number))))?;
            if !has_checkpoint && manifest.number - start >= CHECKPOINT_EVERY {
                manifest =
                    std::cmp::max_by_key(self.checkpoint().await?, manifest, |manifest| manifest.number);
                has_checkpoint = true;
            }
        }
        Ok(self.remember(manifest))
    }

    /// Has the next refresh start from nothing, in case the store was lost and the log begun again.
    pub(crate) fn forget(&self) {
        *lock(&self.latest) = None;
    }

    fn remember(&self, manifest: Arc<Manifest>) -> Arc<Manifest> {
        let mut latest = lock(&self.latest);
        match &*latest {
            Some(newer) if newer.number >= manifest.number => Arc::clone(newer),
            _ => Arc::clone(latest.insert(manifest)),
        }
    }

    /// Any checkpoint will do, since the log has everything: a damaged one only costs time.
    async fn checkpoint(&self) -> Result<Arc<Manifest>> {
        let Some(bytes) = self.store.get(&self.object(CHECKPOINT)).await? else { return Ok(Arc::default()) };
        Ok(unseal(&bytes).unwrap_or_else(|error| {
            tracing::warn!(%error, file = self.url_of(CHECKPOINT), "reading the whole commit log instead");
            Arc::default()
        }))
    }

    async fn record(&self, number: u64) -> Result<Option<Record>> {
        let file = record_file(number);
        let bytes = self.store.get(&self.object(&file)).await?;
        bytes.map(|bytes| unseal(&bytes).map_err(|error| error.at(self.url_of(&file)))).transpose()
    }

    /// Makes the commit after `base`. `None` means that a rival made it first.
    pub(crate) async fn commit(
        &self,
        base: &Manifest,
        changes: Vec<Change>,
    ) -> Result<Option<Arc<Manifest>>> {
        self.store.prove().await?;
        let time_ms = Timestamp::now().as_millisecond().unsigned_abs();
        let record = Record { number: base.number + 1, token: token(), time_ms, changes };
        let mut next = base.clone();
        next.apply(&record)?;
        if !self.create(&record).await? {
            // The rival may die before it tells the server, and then nothing else would show that we are behind.
            return self.refresh().await.map(|_| None);
        }
        if next.number.is_multiple_of(CHECKPOINT_EVERY)
            && let Err(error) = self.store.put(&self.object(CHECKPOINT), seal(&next)?.into()).await
        {
            tracing::warn!(%error, "a checkpoint was not written; the next one will do");
        }
        let next = Arc::new(next);
        self.remember(Arc::clone(&next));
        Ok(Some(next))
    }

    /// Anything but a plain success may hide one, so the record is read back to learn who won.
    async fn create(&self, record: &Record) -> Result<bool> {
        let (name, bytes) = (self.object(&record_file(record.number)), bytes::Bytes::from(seal(record)?));
        let mut failure =
            error!(Unavailable, "{} is refused as existing, yet cannot be read", self.store.url_of(&name));
        for _ in 0..3 {
            match self.store.create(&name, bytes.clone()).await {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => failure = error,
            }
            if let Some(found) = self.record(record.number).await? {
                return Ok(found.token == record.token);
            }
        }
        Err(failure)
    }

    /// Stores a segment under the number of the one commit that may add it: the one after `base`.
    pub(crate) async fn upload(&self, base: &Manifest, encoded: &Encoded) -> Result<Segment> {
        self.upload_to(&segment_folder(base), base, encoded).await
    }

    /// Stores events that belong to no history, where no clean-up touches them.
    pub(crate) async fn set_aside(&self, base: &Manifest, encoded: &Encoded) -> Result<Segment> {
        self.upload_to("aside", base, encoded).await
    }

    async fn upload_to(&self, folder: &str, base: &Manifest, encoded: &Encoded) -> Result<Segment> {
        let file = format!("{folder}/{:012}-{}.parquet", base.number + 1, token());
        self.store.put(&self.object(&file), encoded.bytes.clone()).await?;
        let segment = Segment { file, ..encoded.segment.clone() };
        self.cache_parts(&segment, encoded.parts()).await?;
        Ok(segment)
    }

    /// Deletes segments whose one commit was made without them. A slow committer's is never among them.
    pub(crate) async fn delete_orphans(&self, manifest: &Manifest) -> Result<u64> {
        let folder = segment_folder(manifest);
        let segments = manifest.segments.iter().map(|segment| &segment.file);
        let wanted: HashSet<_> = segments.chain(manifest.retired.iter().map(|(file, _)| file)).collect();
        let mut deleted = 0;
        for name in self.store.list(&self.object(&folder)).await? {
            let number = name.split('-').next().and_then(|number| number.parse::<u64>().ok());
            let file = format!("{folder}/{name}");
            if number.is_some_and(|number| number <= manifest.number) && !wanted.contains(&file) {
                self.store.delete(&self.object(&file)).await?;
                deleted += 1;
            }
        }
        Ok(deleted)
    }

    /// The store's names for every file that holds events or state, of any history.
    pub(crate) async fn data_objects(&self) -> Result<Vec<String>> {
        let mut objects = Vec::new();
        for folder in ["segments", "aside", "snapshots"].map(|folder| self.object(folder)) {
            objects.extend(self.store.list(&folder).await?.iter().map(|name| format!("{folder}/{name}")));
        }
        Ok(objects)
    }

    /// Checks the commit log and every segment.
    pub(crate) async fn verify_all(&self, manifest: &Manifest) -> Result<()> {
        self.verify_log(manifest).await?;
        for segment in &manifest.segments {
            self.verify(segment).await?;
        }
        Ok(())
    }

    /// Replays the whole commit log, without the checkpoint, and checks that it leads to `manifest`.
    async fn verify_log(&self, manifest: &Manifest) -> Result<()> {
        let read = |number| async move {
            let missing = || {
                error!(HistoryMissing, "the commit record {} is missing", self.url_of(&record_file(number)))
            };
            self.record(number).await?.ok_or_else(missing)
        };
        let mut records = futures::stream::iter(1..=manifest.number).map(read).buffered(16);
        let mut replayed = Manifest::default();
        while let Some(record) = records.try_next().await? {
            replayed.apply(&record).map_err(|error| error.at(self.url_of(&record_file(record.number))))?;
        }
        if seal(&replayed)? != seal(manifest)? {
            return Err(error!(
                Corrupt,
                "{} disagrees with the commit log; delete it",
                self.url_of(CHECKPOINT)
            ));
        }
        // Opening stops at the first number that is absent, so only a listing shows a hole.
        let listed = self.store.list(&self.object("log")).await?;
        let highest = listed.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).max();
        if highest > Some(manifest.number) {
            read(manifest.number + 1).await?;
        }
        Ok(())
    }
}

fn record_file(number: u64) -> String {
    format!("log/{number:012}.json")
}

/// Each history has its own folder, so cleaning up one cannot touch what an ended one left.
fn segment_folder(manifest: &Manifest) -> String {
    format!("segments/{}", manifest.history)
}
