//! The handle on a server and its store.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::open_logs::OpenLogs;
use crate::log::Log;
use crate::maintenance::{CurrentWatchlist, Watchlist};
use crate::model::error::Result;
use crate::model::id::Minter;
use crate::model::keys::StreamName;
use crate::model::tasks::lock;
use crate::report::sql_view;
use crate::report::{census, listing};
use crate::storage::sync::{self, Catalog};
use crate::valkey::Connector;
use crate::{Archiver, Census, Finding, Policy, Queue, Stream, StreamPage, StreamPattern};

/// A server, and the store that its streams are archived in.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// let bus = echomq::Bus::ephemeral().await?; // or `Bus::builder()`, for a server of your own
/// bus.stream("shop", "orders")?.append([("sku", "A-1")]).await?;
/// assert_eq!(bus.streams().await?, ["shop/orders".parse()?]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Bus(Arc<Shared>);

struct Shared {
    catalog: Catalog,
    minter: Minter,
    logs: Mutex<OpenLogs>,
    watchlist: CurrentWatchlist,
}

impl Bus {
    pub(super) fn new(catalog: Catalog, minter: Minter) -> Self {
        Self(Arc::new(Shared {
            catalog,
            minter,
            logs: Mutex::default(),
            watchlist: CurrentWatchlist::default(),
        }))
    }

    /// A stream in a queue. It comes to be with its first event or policy.
    pub fn stream(&self, queue: &str, name: &str) -> Result<Stream> {
        Ok(self.open(StreamName::new(queue, name)?))
    }

    /// A stream by any form of name, such as the raw key of one that a stock client fills.
    pub fn open(&self, name: StreamName) -> Stream {
        Stream::new(self.log(name))
    }

    /// A queue of jobs.
    pub fn queue(&self, name: &str) -> Result<Queue> {
        Queue::new(name, |stream| self.log(stream))
    }

    /// Every stream on the server, and every one that the archive alone remembers.
    pub async fn streams(&self) -> Result<Vec<StreamName>> {
        Ok(self.0.catalog.all_streams().await?.into_keys().collect())
    }

    /// The streams that the server knows of. It asks nothing of the store, so it works while that is down.
    pub async fn live_streams(&self) -> Result<Vec<StreamName>> {
        Ok(Catalog { store: None, ..self.0.catalog.clone() }.all_streams().await?.into_keys().collect())
    }

    /// Up to `limit` of [`streams`](Self::streams) with their figures: those that match `pattern`, and come after
    /// `after`. Beyond one listing, it asks the store only about the streams that the server does not have.
    pub async fn list(
        &self,
        pattern: Option<&StreamPattern>,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<StreamPage> {
        listing::list(&self.0.catalog, pattern, after, limit).await
    }

    /// The figures of every stream on the server, as far as they can be had now.
    ///
    /// While an [`archiver`](Self::archiver) of this bus is running, they come from its memory, at once.
    /// Otherwise it scans the server's keys and reads each stream.
    pub async fn census(&self) -> Census {
        match self.0.watchlist.get() {
            Some(watchlist) => census::from_archiver(&watchlist).await,
            None => census::from_server(&self.0.catalog).await,
        }
    }

    /// Gives this policy to every stream that matches the pattern, now or later. A stream's own policy wins,
    /// and then the longest pattern. Nothing moves until a sweep, which also moves the stream to format 2.
    ///
    /// Unless the policy has a [`max_delay`](Policy::max_delay), that is [an hour](Policy::PATTERN_MAX_DELAY).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> echomq::Result<()> {
    /// # let bus = echomq::Bus::ephemeral().await?;
    /// let policy = echomq::Policy::archive().max_len(200);
    /// bus.set_pattern_policy(&"rooms/*".parse()?, policy.clone()).await?;
    /// assert_eq!(bus.stream("rooms", "lobby")?.policy().await?, Some(policy));
    /// # Ok(()) }
    /// ```
    pub async fn set_pattern_policy(&self, pattern: &StreamPattern, policy: Policy) -> Result<()> {
        Box::pin(sync::set_pattern_policy(&self.0.catalog, pattern, Some(&policy))).await.map(drop)
    }

    /// Removes a pattern's policy. What its streams have archived stays readable. False if it had none.
    pub async fn remove_pattern_policy(&self, pattern: &StreamPattern) -> Result<bool> {
        Box::pin(sync::set_pattern_policy(&self.0.catalog, pattern, None)).await
    }

    /// The patterns and their policies, with the one that wins first. After a wipe, this brings them back.
    pub async fn pattern_policies(&self) -> Result<Vec<(StreamPattern, Policy)>> {
        let patterns = sync::reconcile_patterns(&self.0.catalog).await?;
        Ok(patterns.policies().map(|(pattern, policy)| (pattern.clone(), policy)).collect())
    }

    /// Tells this bus's running archiver that a stream is being written at this key. If a pattern covers the key,
    /// it is then found at once, and not by the next scan. This is only a hint, and sends no request.
    pub fn notice_write(&self, key: &[u8]) {
        if let Some(watchlist) = self.0.watchlist.get() {
            watchlist.notice(key);
        }
    }

    /// The names of the queues that have had jobs.
    pub async fn queues(&self) -> Result<Vec<String>> {
        crate::jobs::queue_names(self.connector()).await
    }

    /// A background task, not yet started, that sweeps every stream with a policy.
    pub fn archiver(&self) -> Archiver {
        Archiver::new(self.0.catalog.clone(), self.0.watchlist.clone())
    }

    /// Checks the server, the store and each stream with a policy for what silently loses data.
    pub async fn doctor(&self) -> Result<Vec<Finding>> {
        crate::report::doctor::examine(&self.0.catalog).await
    }

    /// The connection itself, with the fence and Valkey's own stream verbs.
    pub fn connector(&self) -> &Connector {
        &self.0.catalog.connector
    }

    /// The archive's folder or URL, if there is one.
    pub fn archive_url(&self) -> Option<&str> {
        self.0.catalog.store.as_ref().map(|store| &*store.url)
    }

    /// Like [`Stream::duckdb_view`], over all the streams that match. The column `_stream` names each event's.
    pub async fn duckdb_view(&self, name: &str, pattern: &StreamPattern) -> Result<Option<String>> {
        let matching = self.streams().await?.into_iter().filter(|stream| pattern.matches(stream));
        sql_view::duckdb_view(
            name,
            matching.map(|stream| Arc::clone(&self.log(stream).storage)).collect(),
            true,
        )
        .await
    }

    /// Returns what the archiver of this bus knows, if one is running.
    pub(crate) fn watchlist(&self) -> Option<Arc<Watchlist>> {
        self.0.watchlist.get()
    }

    pub(crate) fn log(&self, name: StreamName) -> Arc<Log> {
        lock(&self.0.logs)
            .open(name, |name| Log::new(self.0.catalog.storage(name.clone()), self.0.minter.clone()))
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bus")
            .field("server", &self.connector().url())
            .field("archive", &self.archive_url())
            .finish()
    }
}
