//! JSON Lines in bulk. A thread writes one chunk to stdout while the next is being formatted.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use echomq::Event;

use super::json;

/// Small enough to stay in the processor's cache between being formatted and being written.
const CHUNK: usize = 128 << 10;
const CHUNKS: usize = 4;

pub struct Spool {
    full: SyncSender<Vec<u8>>,
    emptied: Receiver<Vec<u8>>,
    writer: JoinHandle<io::Result<()>>,
}

impl Spool {
    pub fn start() -> Self {
        widen_pipe();
        let ((full, chunks), (empty, emptied)) = (sync_channel::<Vec<u8>>(CHUNKS), sync_channel(CHUNKS));
        let writer = std::thread::spawn(move || {
            // A send fails only if the spool has been dropped, and wants no more chunks.
            (0..CHUNKS).for_each(|_| drop(empty.send(Vec::new())));
            for mut chunk in chunks {
                io::stdout().write_all(&chunk)?;
                chunk.clear();
                drop(empty.send(chunk));
            }
            Ok(())
        });
        Self { full, emptied, writer }
    }

    /// False if writing has failed; [`finish`](Self::finish) then says why.
    pub fn add(&mut self, events: &[Event]) -> bool {
        let mut events = events.iter();
        while events.len() > 0 {
            let Ok(mut chunk) = self.emptied.recv() else { return false };
            while chunk.len() < CHUNK
                && let Some(event) = events.next()
            {
                json::event(&mut chunk, event, &[]);
                chunk.push(b'\n');
            }
            if self.full.send(chunk).is_err() {
                return false;
            }
        }
        true
    }

    /// Waits until all that was added has been written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.full);
        self.writer
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("the thread that writes to stdout panicked")))
    }
}

/// A pipe holds 64 KiB by default, so its two ends would spend their time waking each other.
fn widen_pipe() {
    // It fails if stdout is no pipe, or may not be that large. Either only costs speed.
    #[cfg(target_os = "linux")]
    nix::fcntl::fcntl(io::stdout(), nix::fcntl::FcntlArg::F_SETPIPE_SZ(1 << 20)).ok();
}
