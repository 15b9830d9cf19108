//! The local copy of a remote store's segments: a file for each checksummed part, bounded in size.
//!
//! It is only ever a short cut. A part that is missing, torn or cannot be written is fetched instead.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use bytes::Bytes;

use super::segment::Part;

const SUFFIX: &str = ".part";

pub(super) struct Cache {
    folder: PathBuf,
    limit: u64,
    /// Bytes that may be added before the folder is measured again.
    headroom: AtomicU64,
}

impl Cache {
    pub(super) fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, headroom: AtomicU64::new(0) }
    }

    /// A segment's file name holds a random token, so it is unique across volumes and stores.
    fn path(&self, file: &str, part: Part) -> PathBuf {
        self.folder.join(format!("{}-{}{SUFFIX}", file.rsplit('/').next().unwrap_or(file), part.offset))
    }

    /// Blocks.
    pub(super) fn get(&self, file: &str, part: Part) -> Option<Bytes> {
        let mut cached = File::open(self.path(file, part)).ok()?;
        let mut bytes = Vec::new();
        cached.read_to_end(&mut bytes).ok()?;
        if let Err(cause) = cached.set_modified(SystemTime::now()) {
            tracing::debug!(%cause, "a cached part could not be marked as used");
        }
        part.holds(&bytes).then(|| bytes.into())
    }

    /// Blocks.
    pub(super) fn put(&self, file: &str, part: Part, bytes: &[u8]) {
        if part.length > self.limit / 4 {
            return;
        }
        let spend = |headroom: u64| headroom.checked_sub(part.length);
        let room = self.headroom.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        let written = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
            .and_then(|()| if room.is_ok() { Ok(()) } else { self.make_room(part.length) })
            .and_then(|()| fs::write(self.path(file, part), bytes));
        if let Err(cause) = written {
            tracing::warn!(%cause, folder = %self.folder.display(), "the segment cache could not be written");
        }
    }

    /// Deletes the least recently used parts until a quarter of the limit is free.
    fn make_room(&self, needed: u64) -> io::Result<()> {
        let mut parts = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            // Another process may delete a part at any moment.
            if let Ok(about) = entry.metadata()
                && entry.file_name().to_string_lossy().ends_with(SUFFIX)
            {
                parts.push((about.modified()?, about.len(), entry.path()));
            }
        }
        parts.sort();
        let mut total: u64 = parts.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in parts {
            if total <= self.limit / 4 * 3 {
                break;
            }
            fs::remove_file(path)
                .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })?;
            total -= size;
        }
        self.headroom.store((self.limit / 4).saturating_sub(needed), Ordering::Relaxed);
        Ok(())
    }
}
