//! Turns clients' trims into wishes, which the archiver carries out once it has the events (law 3).
//!
//! A store's outage must not become the server's. So when too much is waiting, the trims go through as they
//! would on a plain server, and what they take is a gap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;

use super::resources::Resources;
use super::stream::StockStream;
use super::wish_list::ListedWish;
use crate::maintenance::trim;
use crate::model::error::{ErrorKind, Result};
use crate::model::metric_label::counter_label;
use crate::storage::live::{LiveState, LiveStream, Wish};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const STREAMS_AT_ONCE: usize = 32;
/// A wish waits this long for a new stream to get its policy. The producer's next one takes its place after that.
const LONGEST_WAIT_FOR_POLICY: Duration = Duration::from_secs(30);
/// The server counts as nearly full at this share of its `maxmemory`.
const NEARLY_FULL: f64 = 0.9;

impl StockStream {
    /// Notes that a client has asked for a trim, or has been refused for lack of memory. It sends no request.
    pub fn note_wish(&self, wish: Wish) {
        self.resources.wishes.add(ListedWish {
            storage: Arc::clone(&self.storage),
            wish,
            made_at: Instant::now(),
        });
    }

    /// Has the memory that waits for the archive checked against its limit. This asks for no trim.
    pub(super) fn check_unarchived_soon(&self) {
        if self.takes_wishes() {
            self.note_wish(Wish::default());
        }
    }

    /// Does what `XTRIM` asks, as far as the events are archived, and returns how many left the server.
    pub async fn trim(&self, wish: Wish) -> Result<u64> {
        let live = &self.storage.live;
        if !live.record_wish(wish).await? {
            self.note_wish(wish);
            return Ok(0);
        }
        self.check_unarchived_soon();
        trim(live, &live.read_state().await?).await
    }
}

/// Passes the wishes on to the server, for as long as it is polled.
pub(super) async fn pass_on_wishes(resources: &Resources, max_unarchived_bytes: u64) {
    loop {
        let wishes = resources.wishes.take().await;
        let began = Instant::now();
        let passing = futures::stream::iter(wishes)
            .for_each_concurrent(STREAMS_AT_ONCE, |listed| pass_on(resources, listed, max_unarchived_bytes));
        passing.await;
        // With thousands of streams, this keeps the work to half of the time.
        tokio::time::sleep(began.elapsed().max(SHORTEST_PAUSE)).await;
    }
}

async fn pass_on(resources: &Resources, listed: ListedWish, max_unarchived_bytes: u64) {
    let is_done = record_or_force(&listed.storage.live, listed.wish, max_unarchived_bytes).await;
    let is_done = is_done.unwrap_or_else(|error| {
        tracing::debug!(stream = %listed.storage.name(), %error, "a client's trim could not be recorded");
        false
    });
    if !is_done && listed.made_at.elapsed() < LONGEST_WAIT_FOR_POLICY {
        resources.wishes.add(listed);
    }
}

/// Returns false if the wish must be tried again.
async fn record_or_force(live: &LiveStream, wish: Wish, max_unarchived_bytes: u64) -> Result<bool> {
    let is_recorded = live.record_wish(wish).await?;
    let mut live_state = live.read_state_without_groups().await?;
    let waits_for_archive =
        !is_recorded || live_state.wishes_reach_unarchived() || live_state.oldest_deleted.is_some();
    if !live_state.exists || !waits_for_archive {
        return Ok(true);
    }

    if is_overdue(live, &live_state, max_unarchived_bytes).await? {
        // What is archived goes first, since that may be enough and loses nothing.
        trim(live, &live.read_state().await?).await?;
        live_state = live.read_state_without_groups().await?;
        if is_overdue(live, &live_state, max_unarchived_bytes).await? {
            force(live, &live_state, wish).await?;
        }
    }
    Ok(is_recorded)
}

async fn is_overdue(live: &LiveStream, live_state: &LiveState, max_unarchived_bytes: u64) -> Result<bool> {
    let unarchived =
        live_state.entries_added.saturating_sub(live_state.accounted_entries).min(live_state.length);
    let bytes_per_entry = live.memory_usage().await? / live_state.length.max(1);
    if unarchived.saturating_mul(bytes_per_entry) > max_unarchived_bytes {
        return Ok(true);
    }
    match live.connector.memory_share(live.route).await {
        // This user may not run INFO, or the server has it turned off.
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Invalid) => Ok(false),
        share => Ok(share? >= NEARLY_FULL),
    }
}

async fn force(live: &LiveStream, live_state: &LiveState, wish: Wish) -> Result<()> {
    let mut removed = 0;
    // Once more have gone than were there at the start, further steps would only chase the producer.
    while removed <= live_state.length
        && let count @ 1.. = live.force_wishes(wish).await?
    {
        removed += count;
    }
    if removed > 0 {
        let label = counter_label(&live.keys.name, live_state.policy.as_ref());
        metrics::counter!("emq_forced_removals_total", "stream" => label).increment(removed);
        tracing::warn!(
            stream = %live.keys.name,
            removed,
            "its clients' trims and deletes could not wait for the archive, since the server is nearly full or \
             --max-unarchived was passed"
        );
    }
    Ok(())
}
