//! Scans each primary's keys round and round, a few steps in each tick.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::trouble::Trouble;
use crate::maintenance::settings::Settings;
use crate::maintenance::watchlist::{Find, Watchlist};
use crate::model::error::{Result, error};
use crate::model::keys::StreamName;
use crate::storage::sync::{META_KEYS, stream_at};
use crate::valkey::Route;

/// A round of the keys is spread over this many ticks, within the two limits below.
const TICKS_PER_ROUND: u32 = 5;
const FEWEST_STEPS_PER_TICK: u32 = 2;
/// A step looks at about 2,000 keys. So past half a million keys, rounds get longer and cost no more.
const MOST_STEPS_PER_TICK: u32 = 50;
/// A primary that does not answer holds up the others' scans for no longer than this.
const TURN_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs until it is dropped. It cancels `has_scanned` once every primary that answers has been through one round.
pub(super) async fn run(watchlist: &Watchlist, settings: &Settings, has_scanned: &CancellationToken) {
    let mut scans: HashMap<u16, ShardScan> = HashMap::new();
    let mut trouble = Trouble::default();
    loop {
        let shards = trouble.note("finding the primaries", watchlist.catalog.connector.shards().await);
        let mut has_seen_all_keys = false;
        if let Some(shards) = shards {
            scans.retain(|slot, _| shards.iter().any(|shard| shard.slot == *slot));
            for shard in shards {
                scans.entry(shard.slot).or_insert_with(|| ShardScan::new(shard));
            }
            join_all(scans.values_mut().map(|scan| scan.take_turn(watchlist))).await;

            has_seen_all_keys = scans.values().all(|scan| scan.has_gone_round() && !scan.is_failing());
            if scans.values().all(|scan| scan.has_gone_round() || scan.is_failing()) {
                has_scanned.cancel();
            }
        }
        watchlist.has_seen_all_keys.store(has_seen_all_keys, Ordering::Relaxed);
        tokio::time::sleep(settings.tick).await;
    }
}

struct ShardScan {
    shard: Route,
    /// Every stream that has a policy has a meta hash, even if its key has gone.
    meta_hashes: Scan,
    streams: Scan,
    trouble: Trouble,
}

impl ShardScan {
    fn new(shard: Route) -> Self {
        Self {
            shard,
            meta_hashes: Scan::new(META_KEYS, "hash"),
            streams: Scan::new("*", "stream"),
            trouble: Trouble::default(),
        }
    }

    fn has_gone_round(&self) -> bool {
        self.meta_hashes.has_gone_round && self.streams.has_gone_round
    }

    fn is_failing(&self) -> bool {
        self.trouble.failures_in_a_row > 0
    }

    async fn take_turn(&mut self, watchlist: &Watchlist) {
        let scanned = self.scan_both(watchlist).await;
        self.trouble.note("scanning for streams", scanned);
    }

    async fn scan_both(&mut self, watchlist: &Watchlist) -> Result<()> {
        let meta_keys = self.meta_hashes.advance(watchlist, self.shard).await?;
        for name in meta_keys.iter().filter_map(|key| StreamName::from_meta_key(key)) {
            if !watchlist.is_managed(&name) {
                watchlist.tell(Find::OnServer(name)).await;
            }
        }

        let stream_keys = self.streams.advance(watchlist, self.shard).await?;
        let patterns = watchlist.patterns();
        for name in stream_keys.iter().filter_map(|key| stream_at(key)) {
            if watchlist.is_managed(&name) {
                continue;
            }
            if patterns.covers(&name) {
                watchlist.tell(Find::OnServer(name)).await;
            } else {
                watchlist.add_unmanaged(name);
            }
        }
        Ok(())
    }
}

/// One `SCAN` that starts again whenever it ends.
struct Scan {
    pattern: &'static str,
    kind: &'static str,
    cursor: u64,
    steps_in_this_round: u32,
    /// How many steps this round should take. It is `None` for a round that goes at full pace.
    expected_steps: Option<u32>,
    has_gone_round: bool,
    /// The keys of this turn so far. They are kept here, so that a turn which fails loses none.
    found: Vec<Bytes>,
}

impl Scan {
    fn new(pattern: &'static str, kind: &'static str) -> Self {
        Self {
            pattern,
            kind,
            cursor: 0,
            steps_in_this_round: 0,
            expected_steps: None,
            has_gone_round: false,
            found: Vec::new(),
        }
    }

    /// Takes one tick's steps, and returns the keys that they found.
    async fn advance(&mut self, watchlist: &Watchlist, shard: Route) -> Result<Vec<Bytes>> {
        for _ in 0..steps_per_tick(self.expected_steps, self.steps_in_this_round) {
            let step =
                watchlist.catalog.connector.scan_step(shard, self.cursor, self.pattern, Some(self.kind));
            let answer = tokio::time::timeout(TURN_TIMEOUT, step).await;
            let (cursor, keys) =
                answer.map_err(|_| error!(Unavailable, "a primary did not answer in {TURN_TIMEOUT:?}"))??;
            self.cursor = cursor;
            self.found.extend(keys);
            self.steps_in_this_round = self.steps_in_this_round.saturating_add(1);
            if cursor == 0 {
                self.expected_steps = expect_of_next_round(self.expected_steps, self.steps_in_this_round);
                self.steps_in_this_round = 0;
                self.has_gone_round = true;
                break;
            }
        }
        Ok(std::mem::take(&mut self.found))
    }
}

/// The first round goes at full pace, and so does one that turns out to be much longer than expected.
fn steps_per_tick(expected_steps: Option<u32>, steps_so_far: u32) -> u32 {
    match expected_steps {
        Some(expected) if !is_late(expected, steps_so_far) => {
            expected.div_ceil(TICKS_PER_ROUND).clamp(FEWEST_STEPS_PER_TICK, MOST_STEPS_PER_TICK)
        }
        _ => MOST_STEPS_PER_TICK,
    }
}

/// The keys that were made behind a late round have waited long enough, so the next one goes at full pace too.
fn expect_of_next_round(expected_steps: Option<u32>, steps_taken: u32) -> Option<u32> {
    let was_late = expected_steps.is_some_and(|expected| is_late(expected, steps_taken));
    (!was_late).then_some(steps_taken)
}

fn is_late(expected_steps: u32, steps_taken: u32) -> bool {
    steps_taken > expected_steps.saturating_add(expected_steps / 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_takes_five_ticks_until_that_would_cost_too_much() {
        assert_eq!(steps_per_tick(Some(1), 0), 2);
        assert_eq!(steps_per_tick(Some(50), 0), 10);
        assert_eq!(steps_per_tick(Some(5000), 0), 50);
    }

    #[test]
    fn a_server_that_has_gained_many_keys_is_not_scanned_at_its_old_pace() {
        assert_eq!(steps_per_tick(None, 0), 50);
        assert_eq!(steps_per_tick(Some(1), 2), 50);
        assert_eq!(expect_of_next_round(Some(10), 50), None);
        assert_eq!(expect_of_next_round(None, 50), Some(50));
        assert_eq!(expect_of_next_round(Some(50), 51), Some(51));
    }
}
