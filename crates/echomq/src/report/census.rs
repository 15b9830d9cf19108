//! The figures of every stream on the server at once, for metrics.
//!
//! Beside a running archiver they come from its memory, which its doorbells keep current. So a census needs no
//! scan of the keys, does not wait for the store, and takes about as long for ten thousand streams as for a few.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use crate::maintenance::{ListedStream, StreamSummary, Watchlist};
use crate::model::error::Result;
use crate::model::pattern::StreamPattern;
use crate::model::pattern_set::PatternSet;
use crate::storage::live::{read_patterns, read_patterns_epoch};
use crate::storage::sync::{Catalog, observe};

/// Of the streams that have series of their own, this many are read from the server anew, the stalest first.
const STREAMS_READ_ANEW: usize = 100;
const STREAMS_AT_ONCE: usize = 32;
const TIME_TO_READ_ANEW: Duration = Duration::from_secs(2);
const TIME_FOR_GROUPS: Duration = Duration::from_millis(50);

/// With no archiver, every stream must be read. This is below Prometheus's own timeout.
const TIME_TO_READ_ALL: Duration = Duration::from_secs(8);
const TIME_FOR_STORE: Duration = Duration::from_secs(1);

/// What [`Bus::census`](crate::Bus::census) has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Census {
    /// The streams that the server has, or has had until their keys went.
    pub streams: Vec<Arc<StreamSummary>>,
    /// The patterns that have a policy, whether or not any stream matches them.
    pub patterns: Vec<StreamPattern>,
    /// A random name that changes when the server loses the patterns, as in a wipe.
    pub patterns_epoch: Option<String>,
    /// False if some streams are missing, or could not be read lately.
    pub is_complete: bool,
}

pub(crate) async fn from_archiver(watchlist: &Watchlist) -> Census {
    let patterns = watchlist.patterns();
    let (streams, _) = watchlist.streams();
    let mut stalest: Vec<_> = streams
        .into_iter()
        .filter_map(|stream| {
            let figures = stream.figures();
            let is_summed = figures.summary.is_some_and(|summary| summary.pattern.is_some());
            (!is_summed).then_some((figures.read_at, stream))
        })
        .collect();
    stalest.sort_by_key(|(read_at, _)| *read_at);

    let patterns = &patterns;
    let reads = futures::stream::iter(stalest).take(STREAMS_READ_ANEW).for_each_concurrent(
        STREAMS_AT_ONCE,
        |(_, stream)| async move {
            match read_anew(&stream, patterns, TIME_FOR_GROUPS).await {
                Ok(true) => {}
                Ok(false) => watchlist.remove_unmanaged(stream.storage.name()),
                Err(error) => {
                    tracing::debug!(stream = %stream.storage.name(), %error, "its figures could not be read");
                    stream.doubt_figures();
                }
            }
        },
    );
    let has_read_anew = tokio::time::timeout(TIME_TO_READ_ANEW, reads).await.is_ok();

    let (streams, has_all_streams) = watchlist.streams();
    collect(&streams, patterns, watchlist.patterns_epoch(), has_all_streams && has_read_anew)
}

pub(crate) async fn from_server(catalog: &Catalog) -> Census {
    let mut census = Census::default();
    match tokio::time::timeout(TIME_TO_READ_ALL, read_all(catalog, &mut census)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!(%error, "a census is incomplete"),
        Err(_) => tracing::warn!("a census is incomplete after {TIME_TO_READ_ALL:?}"),
    }
    census
}

/// Adds to `census` as it goes, so that one stream which fails or stalls does not hide the rest.
async fn read_all(catalog: &Catalog, census: &mut Census) -> Result<()> {
    let names = Catalog { store: None, ..catalog.clone() }.all_streams().await?.into_keys();
    let patterns = &read_patterns(&catalog.connector).await?;
    *census = collect(&[], patterns, read_patterns_epoch(&catalog.connector).await?, false);

    let reads = futures::stream::iter(names).map(|name| async move {
        let stream = ListedStream::new(catalog.storage(name));
        read_volume_if_needed(&stream).await?;
        read_anew(&stream, patterns, TIME_FOR_STORE).await.map(|_| stream.figures().summary)
    });
    let mut reads = reads.buffer_unordered(STREAMS_AT_ONCE);
    let mut outcome = Ok(());
    while let Some(read) = reads.next().await {
        match read {
            Ok(summary) => census.streams.extend(summary),
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    census.is_complete = outcome.is_ok();
    outcome
}

/// If the store does not answer, the figures that the server has are still worth having.
async fn read_volume_if_needed(stream: &ListedStream) -> Result<()> {
    let live_state = stream.storage.live.read_state().await?;
    let server_has_all_figures = live_state.totals.is_some() && live_state.groups.is_empty();
    if live_state.store_url.is_some()
        && !server_has_all_figures
        && let Ok(Err(error)) = tokio::time::timeout(TIME_FOR_STORE, observe(&stream.storage)).await
        && !error.is_transient()
    {
        return Err(error);
    }
    Ok(())
}

/// Returns whether the key is there.
async fn read_anew(stream: &ListedStream, patterns: &PatternSet, time_for_groups: Duration) -> Result<bool> {
    let live_state = stream.storage.live.read_state().await?;
    let policy = patterns.policy_in_force(stream.storage.name(), live_state.policy.as_ref());
    stream.renew_figures(&live_state, policy, Some(time_for_groups)).await?;
    Ok(live_state.exists)
}

fn collect(
    streams: &[Arc<ListedStream>],
    patterns: &PatternSet,
    patterns_epoch: Option<String>,
    is_complete: bool,
) -> Census {
    let patterns = patterns.policies().map(|(pattern, _)| pattern.clone()).collect();
    let mut census =
        Census { streams: Vec::with_capacity(streams.len()), patterns, patterns_epoch, is_complete };
    for figures in streams.iter().map(|stream| stream.figures()) {
        census.is_complete &= figures.summary.is_some() && !figures.are_in_doubt;
        census.streams.extend(figures.summary);
    }
    census
}
