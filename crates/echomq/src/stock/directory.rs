//! Tells which keys hold streams that the gateway must act on: those with a history, or a policy that archives.
//!
//! The answer comes from the server and the archiver's memory, so that no other key ever waits for the store.
//! It is remembered until the stream's meta hash or the patterns change.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::resources::Resources;
use super::stream::{Standing, StockStream};
use super::watched_answer::KeyWatch;
use super::wishes::pass_on_wishes;
use crate::bus::Bus;
use crate::model::error::{ErrorKind, Result};
use crate::model::keys::{PATTERNS, StreamKeys, StreamName};
use crate::model::pattern_set::PatternSet;
use crate::model::tasks::lock;
use crate::storage::live::{LiveState, LiveStream, is_archiver_alive, read_patterns};
use crate::storage::sync::{StreamStorage, observe};

const MAX_REMEMBERED_KEYS: usize = 16_384;
const LONGEST_REMEMBERED_KEY: usize = 512;
/// An answer is read again after this long, in case a notice was lost.
const REMEMBER_FOR: Duration = Duration::from_secs(30);
/// Other clients' deletes do not touch the meta hash, so a read goes by a more recent look.
const REMEMBER_FOR_READS: Duration = Duration::from_secs(1);
/// Only the store knows of a stream that a wipe has taken, and it is given this long to tell.
const TIME_FOR_STORE: Duration = Duration::from_secs(1);

/// What a key is looked up for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Use {
    /// A range read.
    Read,
    /// `DEL` or `UNLINK`. Most such keys hold no stream and never come again, so the answer is not remembered.
    DeleteKey,
    /// The same, for a key that the client's open transaction may be about to make.
    DeleteNewKey,
    /// Any other stream command.
    Other,
}

impl Use {
    fn is_delete(self) -> bool {
        matches!(self, Self::DeleteKey | Self::DeleteNewKey)
    }
}

enum Finding {
    Kept(Arc<StreamStorage>, Box<Standing>),
    Plain,
    /// The key holds another type of value. Nothing would tell us when a stream takes its place.
    OtherType,
}

/// The streams of one database.
pub struct StockStreams {
    bus: Bus,
    resources: Arc<Resources>,
    patterns: Mutex<Option<(Arc<PatternSet>, KeyWatch)>>,
    answers: Mutex<HashMap<Box<[u8]>, Answer>>,
}

struct Answer {
    stream: Option<Arc<StockStream>>,
    watch: Arc<KeyWatch>,
    /// The patterns that it was found under.
    patterns: Arc<PatternSet>,
}

impl StockStreams {
    /// It sends no request.
    pub fn new(bus: Bus) -> Self {
        Self { bus, resources: Arc::default(), patterns: Mutex::default(), answers: Mutex::default() }
    }

    /// The bus that it works on.
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// Passes clients' trims on to the server, for as long as it is polled.
    pub async fn pass_on_wishes(&self, max_unarchived_bytes: u64) {
        pass_on_wishes(&self.resources, max_unarchived_bytes).await;
    }

    /// Gives an archiver that has just started a moment to find the streams that a wipe has taken.
    pub async fn wait_for_archiver(&self) {
        const LOOK_INTERVAL: Duration = Duration::from_millis(5);
        let found = async {
            while self.bus.watchlist().is_some_and(|watchlist| !watchlist.has_lost_streams()) {
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
        };
        if tokio::time::timeout(TIME_FOR_STORE, found).await.is_err() {
            tracing::debug!("the gateway starts before the store has been listed");
        }
    }

    /// Returns what [`look_up`](Self::look_up) would, if that needs no request.
    pub fn remembered(&self, key: &[u8], purpose: Use) -> Option<Option<Arc<StockStream>>> {
        let patterns = self.remembered_patterns()?;
        let answers = lock(&self.answers);
        let answer = answers.get(key)?;
        let longest_age = match (purpose, &answer.stream) {
            (_, Some(_)) if purpose.is_delete() => return None,
            (Use::Read, Some(_)) => REMEMBER_FOR_READS,
            _ => REMEMBER_FOR,
        };
        let is_fresh = answer.watch.is_fresh(longest_age) && Arc::ptr_eq(&answer.patterns, &patterns);
        is_fresh.then(|| answer.stream.clone())
    }

    /// Returns the stream at this key, or `None` if commands on that key are the server's alone.
    pub async fn look_up(&self, key: &[u8], purpose: Use) -> Result<Option<Arc<StockStream>>> {
        let Ok(name) = StreamName::from_key(key) else {
            return Ok(None);
        };
        let patterns = self.patterns().await?;
        let live = LiveStream::new(self.bus.connector().clone(), StreamKeys::new(name));
        let is_remembered = !purpose.is_delete() && key.len() <= LONGEST_REMEMBERED_KEY;
        let watch = Arc::new(match is_remembered {
            true => KeyWatch::start(&live.connector, &live.keys.state_key("meta")).await?,
            false => KeyWatch::none(),
        });

        let found =
            self.examine(&live, &patterns, purpose).await.map_err(|error| error.at(&live.keys.name))?;
        let stream = match found {
            Finding::Kept(storage, standing) => Some(Arc::new(StockStream::new(
                storage,
                *standing,
                Arc::clone(&watch),
                Arc::clone(&self.resources),
            ))),
            Finding::Plain => None,
            Finding::OtherType => return Ok(None),
        };

        let mut answers = lock(&self.answers);
        if is_remembered {
            if answers.len() >= MAX_REMEMBERED_KEYS {
                answers.clear();
            }
            answers.insert(key.into(), Answer { stream: stream.clone(), watch, patterns });
        }
        Ok(stream)
    }

    /// Has the next use of this key look it up again. Call this after a command that may have changed its standing.
    pub fn forget(&self, key: &[u8]) {
        lock(&self.answers).remove(key);
    }

    /// Returns a handle that reads only what the server has, for a key that is read together with a kept stream.
    pub fn plain(&self, key: &[u8]) -> Result<Arc<StockStream>> {
        let storage = Arc::clone(&self.bus.log(StreamName::from_key(key)?).storage);
        let standing = Standing { sees_only_live: true, ..Standing::default() };
        Ok(Arc::new(StockStream::new(
            storage,
            standing,
            Arc::new(KeyWatch::none()),
            Arc::clone(&self.resources),
        )))
    }

    async fn examine(&self, live: &LiveStream, patterns: &PatternSet, purpose: Use) -> Result<Finding> {
        let name = &live.keys.name;
        let watchlist = self.bus.watchlist();
        let watched = watchlist.as_ref().and_then(|watchlist| watchlist.storage_of(name));
        let must_ask_store = watchlist.is_none() && !purpose.is_delete();
        if watched.is_none() && !must_ask_store && !patterns.covers(name) && !live.has_meta().await? {
            return Ok(Finding::Plain);
        }

        let live_state = match live.read_state_without_groups().await {
            Err(error) if error.kind() == ErrorKind::Invalid => return Ok(Finding::OtherType),
            Err(error) if error.kind() == ErrorKind::Denied && !live.has_meta().await? => {
                return Ok(Finding::Plain);
            }
            read => read?,
        };
        if purpose == Use::DeleteKey && !live_state.exists {
            return Ok(Finding::Plain);
        }

        let is_watched = watched.is_some();
        let storage = watched.unwrap_or_else(|| Arc::clone(&self.bus.log(name.clone()).storage));
        let mut has_history = live_state.store_url.is_some();
        if let Some(watchlist) = watchlist.filter(|_| has_history && !is_watched) {
            watchlist.notice_history(name);
        }
        let mut policy = patterns.policy_in_force(name, live_state.policy.as_ref());
        if live_state.meta_epoch.is_none() {
            if must_ask_store
                && let Ok(Err(error)) = tokio::time::timeout(TIME_FOR_STORE, observe(&storage)).await
            {
                tracing::debug!(stream = %name, %error, "the store could not say whether it has a history");
            }
            match storage.volume.as_ref().and_then(|volume| volume.cached_manifest()) {
                Some(manifest) if manifest.is_detached => return Ok(Finding::Plain),
                Some(manifest) if manifest.epoch.is_some() => {
                    has_history = true;
                    policy = patterns.policy_in_force(name, manifest.policy.as_ref());
                }
                Some(_) => {}
                // With no pattern and no meta hash, only the store's listing can have put it on the list.
                None => has_history = is_watched && policy.is_none(),
            }
        }

        let archives = policy.as_ref().is_some_and(|policy| !policy.get_discard());
        if !archives && !has_history {
            return Ok(Finding::Plain);
        }
        let standing = Standing {
            takes_wishes: archives && self.has_archiver_for(&storage, &live_state).await?,
            sees_only_live: policy.is_some_and(|policy| policy.get_clients_see_live()),
            live_state,
        };
        Ok(Finding::Kept(storage, Box::new(standing)))
    }

    /// A wish that no archiver will carry out would only let the stream grow.
    async fn has_archiver_for(&self, storage: &StreamStorage, live_state: &LiveState) -> Result<bool> {
        if self.bus.watchlist().is_some() {
            return Ok(storage.volume_for(live_state).is_ok());
        }
        is_archiver_alive(self.bus.connector()).await
    }

    fn remembered_patterns(&self) -> Option<Arc<PatternSet>> {
        let patterns = lock(&self.patterns);
        let (set, _) = patterns.as_ref().filter(|(_, watch)| watch.is_fresh(REMEMBER_FOR))?;
        Some(Arc::clone(set))
    }

    async fn patterns(&self) -> Result<Arc<PatternSet>> {
        if let Some(set) = self.remembered_patterns() {
            return Ok(set);
        }
        let watch = KeyWatch::start(self.bus.connector(), PATTERNS).await?;
        let mut set = Arc::new(read_patterns(self.bus.connector()).await?);
        // A wipe takes the patterns too, and the archiver knows them until it has put them back.
        if let Some(watchlist) = self.bus.watchlist().filter(|_| set.number == 0) {
            set = watchlist.patterns();
        }

        let mut patterns = lock(&self.patterns);
        // Keeping the same set keeps the answers that were found under it.
        if let Some((old, _)) = patterns.as_ref().filter(|(old, _)| old.policies().eq(set.policies())) {
            set = Arc::clone(old);
        }
        *patterns = Some((Arc::clone(&set), watch));
        Ok(set)
    }
}

impl fmt::Debug for StockStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StockStreams").field(&self.bus).finish()
    }
}
