//! Remembers an answer of the server's until the key that it came from changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::model::error::Result;
use crate::model::keys::slot;
use crate::valkey::{Bell, Connector};

/// Tells whether an answer can still be believed. Start it before the answer is read.
pub(super) struct KeyWatch {
    started: Instant,
    is_unchanged: Arc<AtomicBool>,
    /// It rings only while it is kept.
    _bell: Bell,
}

impl KeyWatch {
    /// Where the server does not track keys, the answer is out of date at once.
    pub(super) async fn start(connector: &Connector, key: &str) -> Result<Self> {
        let is_unchanged = Arc::new(AtomicBool::new(true));
        let to_clear = Arc::clone(&is_unchanged);
        let bell: Bell = Arc::new(move || to_clear.store(false, Ordering::SeqCst));
        let keys = vec![Bytes::copy_from_slice(key.as_bytes())];
        if !connector.ring_on_change(slot(key.as_bytes()), keys, &bell).await? {
            is_unchanged.store(false, Ordering::SeqCst);
        }
        Ok(Self { started: Instant::now(), is_unchanged, _bell: bell })
    }

    /// Returns a watch for an answer that is used once.
    pub(super) fn none() -> Self {
        Self { started: Instant::now(), is_unchanged: Arc::default(), _bell: Arc::new(|| ()) }
    }

    pub(super) fn is_fresh(&self, longest_age: Duration) -> bool {
        self.is_unchanged.load(Ordering::SeqCst) && self.started.elapsed() < longest_age
    }

    /// This is for a change that this process has made, whose notice may still be on its way.
    pub(super) fn expire(&self) {
        self.is_unchanged.store(false, Ordering::SeqCst);
    }
}
