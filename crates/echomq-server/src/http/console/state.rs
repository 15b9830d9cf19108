//! What the API's handlers share: the bus, the bounds on their work, and the answers that are kept.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use echomq::{Bus, Census, Finding, Result};
use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::cached::{Cached, Lifetime};

/// Reads of history share the process with the archiver, so only a few run at once.
const HISTORY_READS_AT_ONCE: usize = 4;

const TIME_TO_COMPLETE_CENSUS: Duration = Duration::from_secs(3);

/// A listing may scan the server's keys.
const LISTING_LIFETIME: Lifetime =
    Lifetime { at_least: Duration::from_millis(500), at_most: Duration::from_secs(20), times_its_cost: 10 };
/// The doctor asks the store about every stream.
const FINDINGS_LIFETIME: Lifetime =
    Lifetime { at_least: Duration::from_secs(10), at_most: Duration::from_secs(900), times_its_cost: 50 };

#[derive(Clone)]
pub(crate) struct Console(Arc<Shared>);

pub(crate) struct Shared {
    pub(super) bus: Bus,
    pub(super) census: Cached<Census>,
    pub(super) queue_names: Cached<Result<Vec<String>>>,
    pub(super) findings: Cached<Result<Vec<Finding>>>,
    history_reads: Semaphore,
    pub(super) followers: Arc<Semaphore>,
    /// This is cancelled when the server stops, since a follower would never end by itself.
    pub(super) stop: CancellationToken,
}

impl Console {
    pub(crate) fn new(bus: &Bus, max_followers: usize, stop: CancellationToken) -> Self {
        Self(Arc::new(Shared {
            bus: bus.clone(),
            census: cached(bus, LISTING_LIFETIME, take_census),
            queue_names: cached(bus, LISTING_LIFETIME, |bus| async move { bus.queues().await }),
            findings: cached(bus, FINDINGS_LIFETIME, |bus| async move { bus.doctor().await }),
            history_reads: Semaphore::new(HISTORY_READS_AT_ONCE),
            followers: Arc::new(Semaphore::new(max_followers.min(Semaphore::MAX_PERMITS))),
            stop,
        }))
    }

    /// Waits for a turn to read history, which lasts until the result is dropped.
    pub(super) async fn turn_to_read(&self) -> impl Sized {
        self.history_reads.acquire().await
    }
}

impl Deref for Console {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// One census reads only so many of the streams that have no policy, so more are taken while they find new ones.
async fn take_census(bus: Bus) -> Census {
    let started = Instant::now();
    let mut census = bus.census().await;
    while !census.is_complete && started.elapsed() < TIME_TO_COMPLETE_CENSUS {
        let known = census.streams.len();
        census = bus.census().await;
        if census.streams.len() <= known {
            break;
        }
    }
    census
}

fn cached<Work>(bus: &Bus, lifetime: Lifetime, work: fn(Bus) -> Work) -> Cached<Work::Output>
where
    Work: Future<Output: Send + Sync> + Send + 'static,
{
    let bus = bus.clone();
    Cached::new(lifetime, move || work(bus.clone()).boxed())
}
