//! The local copy of a remote store's segments: a file for each checksummed part, bounded in size.
//!
//! It is only ever a shortcut. A part that is missing, torn or cannot be written is fetched instead.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use bytes::Bytes;

use super::segment::{Part, Segment};
use crate::model::error::{Result, error};
use crate::model::tasks::blocking;

const SUFFIX: &str = ".part";
/// Most file systems give a file whole blocks of this size, so a small part takes far more than its length.
const BLOCK_BYTES: u64 = 4096;

fn bytes_on_disk(length: u64) -> u64 {
    length.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
}

/// This stands between the two halves of a name. The first release's names have no first half.
const VOLUME_END: char = '@';

fn volume_tag(volume: &str) -> String {
    sha1_smol::Sha1::from(volume).digest().to_string()[..16].to_owned()
}

/// A segment's file name holds a random token, so it is unique. The volume is named too, so that its parts can be found.
fn cached_name(volume: &str, segment: &Segment) -> String {
    let file_name = segment.file.rsplit('/').next().unwrap_or(&segment.file);
    format!("{}{VOLUME_END}{file_name}", volume_tag(volume))
}

/// A file that another process has just deleted counts as deleted.
pub(super) fn remove_file(path: &std::path::Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

pub(super) struct DiskCache {
    folder: PathBuf,
    max_bytes: u64,
    /// How many bytes may be added before the folder must be measured again.
    headroom: AtomicU64,
}

impl DiskCache {
    pub(super) fn new(folder: PathBuf, max_bytes: u64) -> Self {
        Self { folder, max_bytes, headroom: AtomicU64::new(0) }
    }

    /// Returns `None` unless it has every one of the parts.
    pub(super) async fn get_all(
        self: &Arc<Self>,
        volume: &str,
        segment: &Segment,
        parts: Vec<Part>,
    ) -> Result<Option<Vec<Bytes>>> {
        let cache = Arc::clone(self);
        let file = cached_name(volume, segment);
        blocking(move || parts.into_iter().map(|part| cache.read(&file, part)).collect()).await
    }

    pub(super) async fn put_all(
        self: &Arc<Self>,
        volume: &str,
        segment: &Segment,
        parts: Vec<(Part, Bytes)>,
    ) -> Result<()> {
        let cache = Arc::clone(self);
        let file = cached_name(volume, segment);
        blocking(move || {
            for (part, bytes) in parts {
                if let Err(cause) = cache.write(&file, part, &bytes) {
                    tracing::warn!(%cause, folder = %cache.folder.display(), "the segment cache could not be written");
                }
            }
        })
        .await
    }

    /// Deletes a volume's parts, except those of the `kept` segments. Parts that name no volume may be its too, and go.
    pub(super) async fn forget_volume(self: &Arc<Self>, volume: &str, kept: &[Segment]) -> Result<()> {
        let cache = Arc::clone(self);
        let tag = volume_tag(volume);
        let kept: HashSet<_> = kept.iter().map(|segment| cached_name(volume, segment)).collect();
        let must_go = move |name: &str| {
            let may_be_of_volume = name.split_once(VOLUME_END).is_none_or(|(other_tag, _)| other_tag == tag);
            let is_kept = name.rsplit_once('-').is_some_and(|(file, _offset)| kept.contains(file));
            name.ends_with(SUFFIX) && may_be_of_volume && !is_kept
        };
        blocking(move || cache.remove_parts(must_go)).await?.map_err(|cause| {
            error!(Denied, "the cache in {} cannot be cleared: {cause}", self.folder.display())
                .caused_by(cause)
        })
    }

    fn remove_parts(&self, must_go: impl Fn(&str) -> bool) -> io::Result<()> {
        if !self.folder.is_dir() {
            return Ok(());
        }
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if must_go(&entry.file_name().to_string_lossy()) {
                remove_file(&entry.path())?;
            }
        }
        Ok(())
    }

    fn path(&self, file: &str, part: Part) -> PathBuf {
        self.folder.join(format!("{file}-{}{SUFFIX}", part.offset))
    }

    /// Making room frees this much at a time, so that the folder is seldom measured.
    fn step_bytes(&self) -> u64 {
        self.max_bytes / 4
    }

    fn read(&self, file: &str, part: Part) -> Option<Bytes> {
        let mut cached = File::open(self.path(file, part)).ok()?;
        let mut bytes = Vec::new();
        cached.read_to_end(&mut bytes).ok()?;
        if let Err(cause) = cached.set_modified(SystemTime::now()) {
            tracing::debug!(%cause, "a cached part could not be marked as used");
        }
        part.matches(&bytes).then(|| bytes.into())
    }

    fn write(&self, file: &str, part: Part, bytes: &[u8]) -> io::Result<()> {
        let cost = bytes_on_disk(part.length);
        if cost > self.step_bytes() {
            return Ok(());
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let spend = |headroom: u64| headroom.checked_sub(cost);
        if self.headroom.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            self.make_room()?;
            self.headroom.store(self.step_bytes() - cost, Ordering::Relaxed);
        }
        fs::write(self.path(file, part), bytes)
    }

    /// Deletes the least recently used parts until one step's worth of the limit is free.
    fn make_room(&self) -> io::Result<()> {
        let mut parts = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            // Another process may delete a part at any moment.
            if let Ok(metadata) = entry.metadata()
                && entry.file_name().to_string_lossy().ends_with(SUFFIX)
            {
                parts.push((metadata.modified()?, bytes_on_disk(metadata.len()), entry.path()));
            }
        }
        parts.sort();

        let mut total_bytes: u64 = parts.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in parts {
            if total_bytes <= self.max_bytes - self.step_bytes() {
                break;
            }
            remove_file(&path)?;
            total_bytes -= bytes;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn small_parts_take_no_more_of_the_disk_than_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(folder.path().into(), 1 << 20);
        let part = Segment::example(1..=1, 0).footer;
        for number in 0..2000 {
            let mut part = part;
            part.length = 600;
            cache.write(&number.to_string(), part, &[7; 600]).unwrap();
        }
        let files = fs::read_dir(folder.path()).unwrap();
        let on_disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().blocks() * 512).sum();
        assert!((1..=1 << 20).contains(&on_disk), "{on_disk}");
    }
}
