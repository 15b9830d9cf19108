//! Lists streams a page at a time. The store is asked only about those that the server cannot speak for.

use std::ops::Bound;

use futures::StreamExt;

use super::info::{StreamInfo, describe};
use crate::maintenance::{StreamSummary, summarize};
use crate::model::error::Result;
use crate::model::keys::StreamName;
use crate::model::pattern::StreamPattern;
use crate::model::pattern_set::PatternSet;
use crate::storage::live::read_patterns;
use crate::storage::sync::{Catalog, StreamStorage};

const STREAMS_AT_ONCE: usize = 32;

/// One page of [`Bus::list`](crate::Bus::list).
#[derive(Debug)]
#[non_exhaustive]
pub struct StreamPage {
    /// Its streams, in the order of their keys. One that fails does not hide the rest.
    pub streams: Vec<Result<StreamSummary>>,
    /// The stream after which the next page starts, if there is one.
    pub next_after: Option<StreamName>,
}

pub(crate) async fn list(
    catalog: &Catalog,
    pattern: Option<&StreamPattern>,
    after: Option<&StreamName>,
    limit: usize,
) -> Result<StreamPage> {
    let known = catalog.all_streams().await?;
    let patterns = read_patterns(&catalog.connector).await?;
    let from_start =
        known.range::<StreamName, _>((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
    let mut matching = from_start.filter(|(name, _)| pattern.is_none_or(|pattern| pattern.matches(name)));
    let page: Vec<_> =
        matching.by_ref().take(limit).map(|(name, has_volume)| (name.clone(), *has_volume)).collect();
    let next_after = matching.next().and(page.last()).map(|(name, _)| name.clone());

    let patterns = &patterns;
    let summaries = futures::stream::iter(page).map(|(name, has_volume)| async move {
        let storage = catalog.storage(name);
        summary_of(&storage, has_volume, patterns).await.map_err(|error| error.at(storage.name()))
    });
    Ok(StreamPage { streams: summaries.buffered(STREAMS_AT_ONCE).collect().await, next_after })
}

async fn summary_of(
    storage: &StreamStorage,
    has_volume: bool,
    patterns: &PatternSet,
) -> Result<StreamSummary> {
    if !storage.live.connector.is_offline() {
        let live_state = storage.live.read_state().await?;
        let may_have_history = has_volume || live_state.store_url.is_some();
        let server_knows_archive = live_state.meta_is_current && live_state.totals.is_some();
        if !may_have_history || server_knows_archive {
            let policy = patterns.policy_in_force(storage.name(), live_state.policy.as_ref());
            return summarize(storage, &live_state, policy).await;
        }
    }
    Box::pin(describe(storage)).await.map(summary_from)
}

/// Its groups' details are left out, as they are from a summary that the server gives.
fn summary_from(info: StreamInfo) -> StreamSummary {
    StreamSummary {
        name: info.name,
        policy: info.policy,
        pattern: info.pattern,
        total: info.total,
        live: info.live,
        live_bytes: info.live_bytes,
        archived: info.archived,
        archived_bytes: info.archived_bytes,
        oldest_unarchived: info.oldest_unarchived,
        unarchived_since: info.oldest_unarchived.and_then(|id| id.time()),
        gaps: info.gaps.len() as u64,
        unaccepted_gaps: info.gaps.len().saturating_sub(info.accepted_gaps.len()) as u64,
        lost_events: info.gaps.iter().filter_map(|gap| gap.count).sum(),
        epoch: info.epoch,
        is_gone: info.is_gone,
        groups: info.groups.len() as u64,
        group_details: Vec::new(),
    }
}
