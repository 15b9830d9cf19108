//! Archives a stream that another client trims faster than sweeps could keep up with.
//!
//! It reads the stream as that grows, into a bounded buffer, and commits the buffer by size or by time. So the
//! store's delays no longer have to fit within the few events that the server holds. The steps of each commit
//! are those of `actions/archive.rs`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::actions::archive::EncodedSlice;
use super::outcome::Sweep;
use super::slices::{MAX_SLICE_BYTES, Reached, Slice, SliceReader};
use crate::model::error::{Error, Result};
use crate::model::retry::Retry;
use crate::storage::archive::Manifest;
use crate::storage::live::LiveState;
use crate::storage::sync::{StorageView, StreamStorage, publish};

/// A stream needs a tail reader if what the server holds of it is replaced within this time.
pub(super) const FAST_TURNOVER: Duration = Duration::from_secs(4);

/// Readers wait for the events that are only in the buffer, so it is committed at least this often.
const LONGEST_BUFFERING: Duration = Duration::from_secs(2);
/// The reader stops once a stream has had less than a quarter of the pace that called for it, for this long.
const CALM_PERIOD: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(5);
/// The buffer is the only copy of its events, so a failing store is tried for this long.
const PATIENCE_WITH_STORE: Duration = Duration::from_secs(60);
/// If this process dies, readers go on waiting for it for this long.
const NOTE_LIFETIME: Duration = Duration::from_secs(3);

/// Returns whether the ids alone show that another client is trimming the stream fast, right now.
pub(super) fn is_trimmed_fast(live_state: &LiveState) -> bool {
    let Some(oldest) = live_state.first_id.filter(|_| live_state.removed_by_others() > 0) else {
        return false;
    };
    live_state
        .now_ms
        .checked_sub(oldest.ms())
        .is_some_and(|age_ms| Duration::from_millis(age_ms) < FAST_TURNOVER)
}

pub(super) struct TailReader<'a> {
    pub(super) storage: &'a StreamStorage,
    pub(super) max_delay: Duration,
    /// Returns how large a slice may be now. It holds two: one that fills, and one on its way to the store.
    pub(super) max_slice_bytes: &'a (dyn Fn() -> usize + Sync),
    pub(super) stop: &'a CancellationToken,
}

impl TailReader<'_> {
    /// Runs until the stream calms down, its key goes, or `stop` is cancelled. The view must be in sync.
    pub(super) async fn run(&self, view: &StorageView) -> Result<Sweep> {
        let live = self.storage.live.pinned_to(view.live_state.connection);
        let epoch = view.live_state.epoch.as_ref();
        live.note_tail_reader(epoch, NOTE_LIFETIME).await?;
        let keep_noting = async {
            loop {
                tokio::time::sleep(NOTE_LIFETIME / 4).await;
                if let Err(error) = live.note_tail_reader(epoch, NOTE_LIFETIME).await {
                    tracing::debug!(%error, "a tail reader could not show that it is alive");
                }
            }
        };
        let archived = tokio::select! {
            archived = self.archive_slices(view) => archived,
            never = keep_noting => never,
        };
        let noted = live.note_tail_reader(epoch, Duration::ZERO).await;
        archived.and_then(|done| noted.map(|()| done))
    }

    async fn archive_slices(&self, view: &StorageView) -> Result<Sweep> {
        let start = &view.live_state;
        let mut done = Sweep::default();
        let mut manifest = Arc::clone(&view.manifest);
        let mut follower = Follower::new(self, view);
        let mut slice = None;
        loop {
            let store_is_free = CancellationToken::new();
            let must_end = self.stop.child_token();
            let store = async {
                let stored = match slice.take() {
                    Some(slice) => self.store(slice, start, &manifest, &mut done).await,
                    None => Ok(Some(Arc::clone(&manifest))),
                };
                store_is_free.cancel();
                if !matches!(stored, Ok(Some(_))) {
                    must_end.cancel();
                }
                stored
            };
            let was_last = follower.has_ended;
            let (stored, next_slice) = tokio::join!(store, follower.next_slice(&store_is_free, &must_end));
            match stored? {
                Some(next_manifest) if !was_last => manifest = next_manifest,
                _ => return follower.failure.map_or(Ok(done), Err),
            }
            slice = next_slice;
        }
    }

    /// Returns `None` if a rival has committed first.
    async fn store(
        &self,
        slice: Slice,
        start: &LiveState,
        base: &Manifest,
        done: &mut Sweep,
    ) -> Result<Option<Arc<Manifest>>> {
        let mut slice = EncodedSlice::of(slice, base).await?;
        // Each gap has been logged, and a reader may run for months.
        done.gaps.clear();
        let mut retry = Retry::for_duration(PATIENCE_WITH_STORE);
        let committed = loop {
            match slice.commit(self.storage, start, base, done).await {
                Err(error) if error.is_transient() && !self.stop.is_cancelled() => {
                    retry.after_failure(error).await?
                }
                committed => break committed?,
            }
        };
        // If the server cannot be told, the follower meets the same trouble. What it has read is still committed.
        if let Some(manifest) = &committed
            && let Err(error) = publish(self.storage, start, manifest).await
        {
            tracing::debug!(%error, "a tail reader could not publish its commit");
        }
        Ok(committed)
    }
}

/// The side of a tail reader that faces the server.
struct Follower<'a> {
    tail: &'a TailReader<'a>,
    reader: SliceReader,
    /// When the stream's pace was last judged, and how many entries had been added by then.
    pace_judged: (Instant, u64),
    has_ended: bool,
    failure: Option<Error>,
}

impl<'a> Follower<'a> {
    fn new(tail: &'a TailReader<'a>, view: &StorageView) -> Self {
        Self {
            tail,
            reader: SliceReader::new(&tail.storage.live, &view.live_state, &view.manifest),
            pace_judged: (Instant::now(), view.live_state.entries_added),
            has_ended: false,
            failure: None,
        }
    }

    /// Returns `None` if it has ended with nothing left to commit.
    async fn next_slice(
        &mut self,
        store_is_free: &CancellationToken,
        must_end: &CancellationToken,
    ) -> Option<Slice> {
        if !self.has_ended
            && let Err(error) = self.fill_slice(store_is_free, must_end).await
        {
            self.failure = Some(error);
            self.has_ended = true;
        }
        self.reader.has_news().then(|| self.reader.take_slice(self.has_ended))
    }

    async fn fill_slice(
        &mut self,
        store_is_free: &CancellationToken,
        must_end: &CancellationToken,
    ) -> Result<()> {
        let began = Instant::now();
        loop {
            let reached = self.reader.read_on((self.tail.max_slice_bytes)().min(MAX_SLICE_BYTES)).await?;
            self.has_ended |= reached == Reached::AnotherKey || must_end.is_cancelled();
            // Reading must not stop for a store that is still busy, as long as there is room.
            let is_due =
                began.elapsed() >= self.tail.max_delay.min(LONGEST_BUFFERING) && store_is_free.is_cancelled();
            if self.has_ended || reached == Reached::FullSlice || (is_due && self.reader.has_news()) {
                return Ok(());
            }
            tokio::time::sleep(PAUSE_BETWEEN_READS).await;
            let live_state = self.reader.move_top().await?;
            let (entries_added, length) = (live_state.entries_added, live_state.length);
            self.has_ended = self.has_calmed_down(entries_added, length);
        }
    }

    fn has_calmed_down(&mut self, entries_added: u64, length: u64) -> bool {
        let (judged_at, added_by_then) = self.pace_judged;
        if judged_at.elapsed() < CALM_PERIOD {
            return false;
        }
        self.pace_judged = (Instant::now(), entries_added);
        let events_per_second =
            entries_added.saturating_sub(added_by_then) as f64 / judged_at.elapsed().as_secs_f64();
        events_per_second * 4.0 * FAST_TURNOVER.as_secs_f64() <= length as f64
    }
}
