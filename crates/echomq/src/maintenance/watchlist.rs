//! What a running archiver knows of the streams. It is shared with whoever reports on them in this process.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::summary::{StreamSummary, summarize};
use crate::groups::{self, GroupInfo};
use crate::model::error::Result;
use crate::model::id::{EntryId, EventId};
use crate::model::keys::StreamName;
use crate::model::pattern_set::PatternSet;
use crate::model::policy::Policy;
use crate::model::tasks::lock;
use crate::storage::live::LiveState;
use crate::storage::sync::{Catalog, StorageView, StreamStorage, SyncStatus, view_from_memory};

/// Streams with no policy are listed only to be reported on, and no more of them than this.
const MAX_UNMANAGED_STREAMS: usize = 10_000;
const MAX_QUEUED_FINDS: usize = 4096;
/// This is in the year 2001. An id below it is a count, and no time.
const OLDEST_PLAUSIBLE_MS: u64 = 1_000_000_000_000;

/// The watchlist of the archiver that was spawned last on a bus, for as long as that runs.
#[derive(Clone, Default)]
pub(crate) struct CurrentWatchlist(Arc<Mutex<Weak<Watchlist>>>);

impl CurrentWatchlist {
    pub(crate) fn get(&self) -> Option<Arc<Watchlist>> {
        lock(&self.0).upgrade()
    }

    pub(super) fn set(&self, watchlist: &Arc<Watchlist>) {
        *lock(&self.0) = Arc::downgrade(watchlist);
    }
}

pub(crate) struct Watchlist {
    pub(super) catalog: Catalog,
    streams: Mutex<Streams>,
    patterns: Mutex<Patterns>,
    finds: mpsc::Sender<Find>,
    /// Whether every primary has been scanned through, and answered the last time that it was asked.
    pub(super) has_seen_all_keys: AtomicBool,
    /// Whether the store has been asked once for the streams that the server has lost.
    pub(super) has_asked_store: AtomicBool,
}

#[derive(Default)]
struct Streams {
    managed: BTreeMap<StreamName, Arc<ListedStream>>,
    unmanaged: BTreeMap<StreamName, Arc<ListedStream>>,
    has_left_some_out: bool,
}

#[derive(Clone, Default)]
struct Patterns {
    set: Arc<PatternSet>,
    epoch: Option<String>,
}

/// What discovery tells the scheduler.
pub(super) enum Find {
    OnServer(StreamName),
    /// Only the store has it, so the server may have lost it.
    InStore(StreamName),
    PatternsChanged,
}

impl Watchlist {
    pub(super) fn new(catalog: Catalog) -> (Arc<Self>, mpsc::Receiver<Find>) {
        let (finds, found) = mpsc::channel(MAX_QUEUED_FINDS);
        let has_seen_all_keys = AtomicBool::new(false);
        (
            Arc::new(Self {
                catalog,
                streams: Mutex::default(),
                patterns: Mutex::default(),
                finds,
                has_seen_all_keys,
                has_asked_store: AtomicBool::new(false),
            }),
            found,
        )
    }

    pub(crate) fn patterns(&self) -> Arc<PatternSet> {
        Arc::clone(&lock(&self.patterns).set)
    }

    pub(crate) fn patterns_epoch(&self) -> Option<String> {
        lock(&self.patterns).epoch.clone()
    }

    /// Returns whether they have changed. After a wipe, another set may have the same number.
    pub(super) async fn set_patterns(&self, set: PatternSet, epoch: Option<String>) -> bool {
        let old = std::mem::replace(&mut *lock(&self.patterns), Patterns { set: Arc::new(set), epoch });
        let has_changed = old.set.number != self.patterns().number || old.epoch != self.patterns_epoch();
        if has_changed {
            self.tell(Find::PatternsChanged).await;
        }
        has_changed
    }

    /// The scheduler ends only together with discovery, so nothing is lost if it has.
    pub(super) async fn tell(&self, find: Find) {
        drop(self.finds.send(find).await);
    }

    /// Takes a hint that a key is being written. If the scheduler is too busy for it, the next scan finds the key.
    pub(crate) fn notice(&self, key: &[u8]) {
        let patterns = self.patterns();
        if patterns.number > 0
            && let Ok(name) = StreamName::from_key(key)
            && patterns.covers(&name)
            && !self.is_managed(&name)
        {
            drop(self.finds.try_send(Find::OnServer(name)));
        }
    }

    /// Takes a hint that a stream has a history, so that it is watched even if a wipe comes before the next scan.
    pub(crate) fn notice_history(&self, name: &StreamName) {
        drop(self.finds.try_send(Find::InStore(name.clone())));
    }

    pub(super) fn is_managed(&self, name: &StreamName) -> bool {
        lock(&self.streams).managed.contains_key(name)
    }

    /// Returns the archiver's own handles on a stream, which know its volume as of the last sweep.
    pub(crate) fn storage_of(&self, name: &StreamName) -> Option<Arc<StreamStorage>> {
        lock(&self.streams).managed.get(name).map(|stream| Arc::clone(&stream.storage))
    }

    /// Returns whether the streams that only the store has are on the list, as far as the store would tell.
    pub(crate) fn has_lost_streams(&self) -> bool {
        self.has_asked_store.load(Ordering::Relaxed) && self.finds.capacity() == self.finds.max_capacity()
    }

    pub(super) fn managed_names(&self) -> Vec<StreamName> {
        lock(&self.streams).managed.keys().cloned().collect()
    }

    pub(super) fn add_managed(&self, name: &StreamName) -> Arc<ListedStream> {
        let stream = Arc::new(ListedStream::new(self.catalog.storage(name.clone())));
        let mut streams = lock(&self.streams);
        streams.unmanaged.remove(name);
        streams.managed.insert(name.clone(), Arc::clone(&stream));
        stream
    }

    pub(super) fn add_unmanaged(&self, name: StreamName) {
        let mut streams = lock(&self.streams);
        if streams.managed.contains_key(&name) || streams.unmanaged.contains_key(&name) {
            return;
        }
        streams.has_left_some_out = streams.unmanaged.len() >= MAX_UNMANAGED_STREAMS;
        if !streams.has_left_some_out {
            let stream = ListedStream::new(self.catalog.storage(name.clone()));
            stream.is_settled.store(true, Ordering::Relaxed);
            streams.unmanaged.insert(name, Arc::new(stream));
        }
    }

    pub(super) fn remove_managed(&self, name: &StreamName) {
        lock(&self.streams).managed.remove(name);
    }

    pub(crate) fn remove_unmanaged(&self, name: &StreamName) {
        let mut streams = lock(&self.streams);
        if streams.unmanaged.remove(name).is_some() {
            streams.has_left_some_out = false;
        }
    }

    /// Returns the streams, and whether those are all that the server has.
    pub(crate) fn streams(&self) -> (Vec<Arc<ListedStream>>, bool) {
        let has_seen_all_keys = self.has_seen_all_keys.load(Ordering::Relaxed);
        let has_taken_all_finds = self.finds.capacity() == self.finds.max_capacity();
        let streams = lock(&self.streams);
        let all = streams.managed.values().chain(streams.unmanaged.values()).cloned().collect();
        (all, has_seen_all_keys && has_taken_all_finds && !streams.has_left_some_out)
    }
}

/// One stream, with its figures as they were last read.
pub(crate) struct ListedStream {
    pub(crate) storage: Arc<StreamStorage>,
    figures: Mutex<Figures>,
    /// Whether its volume has been read, or that has been tried. Until then its figures may lack the archive's.
    pub(super) is_settled: AtomicBool,
}

#[derive(Clone, Default)]
pub(crate) struct Figures {
    pub(crate) summary: Option<Arc<StreamSummary>>,
    pub(crate) read_at: Option<Instant>,
    /// Whether the last try to read them failed, or came before the volume had been read.
    pub(crate) are_in_doubt: bool,
}

impl ListedStream {
    pub(crate) fn new(storage: StreamStorage) -> Self {
        Self { storage: Arc::new(storage), figures: Mutex::default(), is_settled: AtomicBool::new(false) }
    }

    pub(crate) fn figures(&self) -> Figures {
        lock(&self.figures).clone()
    }

    pub(crate) fn doubt_figures(&self) {
        let mut figures = lock(&self.figures);
        figures.are_in_doubt = true;
        figures.read_at = Some(Instant::now());
    }

    /// Reads the figures that go with this state. Those of the groups stay as they were, unless there is time for them.
    pub(crate) async fn renew_figures(
        &self,
        live_state: &LiveState,
        policy: Option<Policy>,
        time_for_groups: Option<Duration>,
    ) -> Result<Arc<StreamSummary>> {
        let is_settled = self.is_settled.load(Ordering::Relaxed);
        let mut summary = summarize(&self.storage, live_state, policy).await?;
        // Ids that count 1, 2, 3 would all be decades old, and each event would get a segment of its own.
        let is_a_count = |id: EventId| id.entry().ms() < OLDEST_PLAUSIBLE_MS;
        if summary.pattern.is_some() && summary.oldest_unarchived.is_some_and(is_a_count) {
            let earlier = self.figures().summary.filter(|earlier| earlier.archived == summary.archived);
            summary.unarchived_since =
                earlier
                    .and_then(|earlier| earlier.unarchived_since)
                    .or(EntryId::new(live_state.now_ms, 0).time());
        }
        if !live_state.groups.is_empty() {
            let described = match time_for_groups {
                Some(time) => self.describe_groups(live_state, time).await,
                None => None,
            };
            let earlier = || self.figures().summary.map(|summary| summary.group_details.clone());
            summary.group_details = described.or_else(earlier).unwrap_or_default();
        }
        let are_in_doubt = !is_settled || summary.group_details.len() != live_state.groups.len();
        let summary = Arc::new(summary);
        *lock(&self.figures) =
            Figures { summary: Some(Arc::clone(&summary)), read_at: live_state.read_at, are_in_doubt };
        Ok(summary)
    }

    /// Only a group that is owed archived events needs the store for its figures. That must not hold up the rest.
    async fn describe_groups(&self, live_state: &LiveState, time: Duration) -> Option<Vec<GroupInfo>> {
        let view = view_from_memory(&self.storage, live_state).unwrap_or_else(|| StorageView {
            live_state: live_state.clone(),
            manifest: Arc::default(),
            status: SyncStatus::NotArchived,
        });
        let described = tokio::time::timeout(time, groups::describe(&self.storage, &view)).await.ok()?;
        described.inspect_err(|error| tracing::debug!(%error, "its groups could not be described")).ok()
    }
}
