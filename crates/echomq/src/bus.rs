//! The handle on a server and an archive, and how one is made.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::archive::{Store, StoreOptions};
use crate::connector::{Connector, Target, TlsFiles};
use crate::error::{Result, error};
use crate::id::Minter;
use crate::keys::StreamName;
use crate::local::{Ephemeral, LocalServer};
use crate::log::Log;
use crate::reconcile::Catalog;
use crate::{Archiver, Finding, Queue, Stream, lock};

/// Past this many streams, those with no handle left give up their writers and caches.
const OPEN_STREAMS: usize = 1024;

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
    logs: Mutex<HashMap<StreamName, Arc<Log>>>,
}

impl Bus {
    /// Starts describing a bus.
    pub fn builder() -> BusBuilder {
        BusBuilder::default()
    }

    /// A private server and archive in a folder. The server is started unless it is up, syncs every
    /// write to disk, and stays up until [`LocalServer::stop`].
    pub async fn local(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().dir(dir.as_ref()).connect().await
    }

    /// A private server and archive in a temporary folder, for tests. Both go soon after the last
    /// handle, and at the latest with the runtime.
    pub async fn ephemeral() -> Result<Self> {
        let server = Ephemeral::start().await?;
        let target = Target::socket(&server.server.socket());
        let store = Store::folder(&server.dir.path().join("archive"), &StoreOptions::default())?;
        let builder = Self::builder();
        Ok(builder.assemble(builder.connector(target)?.owning(server), Some(store)))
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
        Ok(self.0.catalog.all().await?.into_iter().collect())
    }

    /// The streams that the server knows of. It asks nothing of the store, so it works while that is down.
    pub async fn live_streams(&self) -> Result<Vec<StreamName>> {
        Ok(Catalog { store: None, ..self.0.catalog.clone() }.all().await?.into_iter().collect())
    }

    /// The names of the queues that have had jobs.
    pub async fn queues(&self) -> Result<Vec<String>> {
        crate::jobs::queue_names(self.connector()).await
    }

    /// A background task, not yet started, that sweeps every stream with a policy.
    pub fn archiver(&self) -> Archiver {
        Archiver::new(self.0.catalog.clone())
    }

    /// Checks the server, the store and each stream with a policy for what silently loses data.
    pub async fn doctor(&self) -> Result<Vec<Finding>> {
        crate::doctor::examine(&self.0.catalog).await
    }

    /// The connection itself, with the fence and Valkey's own stream verbs.
    pub fn connector(&self) -> &Connector {
        &self.0.catalog.connector
    }

    /// The archive's folder or URL, if there is one.
    pub fn archive_url(&self) -> Option<&str> {
        self.0.catalog.store.as_ref().map(|store| &*store.url)
    }

    fn log(&self, name: StreamName) -> Arc<Log> {
        let mut logs = lock(&self.0.logs);
        if logs.len() >= OPEN_STREAMS && !logs.contains_key(&name) {
            logs.retain(|_, log| Arc::strong_count(log) > 1);
        }
        let open =
            |name: &StreamName| Arc::new(Log::new(self.0.catalog.tiers(name.clone()), self.0.minter.clone()));
        Arc::clone(logs.entry(name).or_insert_with_key(open))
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

/// Describes a [`Bus`]. It needs a [URL](Self::url), or a [folder](Self::dir) for a private server.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let server = echomq::Bus::ephemeral().await?;
/// # let (url, store) = (server.connector().url(), server.archive_url().unwrap());
/// // Such as "redis://localhost" and "s3://acme/events".
/// let bus = echomq::Bus::builder().url(url).database(2).archive(store).connect().await?;
/// assert_eq!(bus.connector().database(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct BusBuilder {
    url: Option<String>,
    database: Option<u32>,
    archive: Option<String>,
    dir: Option<PathBuf>,
    cache_bytes: Option<u64>,
    settings: Vec<(String, String)>,
    tls: TlsFiles,
    timeout: Option<Duration>,
    minter: Minter,
    offline: bool,
    ignore_fence: bool,
}

impl BusBuilder {
    /// The server: `redis://`, `rediss://`, `valkey://`, `valkeys://`, `unix:///PATH` or
    /// `redis+sentinel://HOST:PORT[,HOST:PORT]/SERVICE`. A cluster is detected. With a URL there is
    /// no default archive.
    pub fn url(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// The database number, in place of the URL's.
    pub fn database(self, number: u32) -> Self {
        Self { database: Some(number), ..self }
    }

    /// The store: a folder, `file:///PATH`, or `s3://BUCKET/PREFIX` with the usual `AWS_*` variables.
    pub fn archive(self, location: impl Into<String>) -> Self {
        Self { archive: Some(location.into()), ..self }
    }

    /// Overrides one of the `AWS_*` variables for this bus.
    pub fn archive_setting(mut self, variable: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((variable.into(), value.into()));
        self
    }

    /// The data folder. It holds the cache of a remote archive and, with no URL, the private server
    /// and its archive. Without one, nothing is cached on disk.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// The most that the cache may hold. The default is 1 GiB.
    pub fn cache_bytes(self, bytes: u64) -> Self {
        Self { cache_bytes: Some(bytes), ..self }
    }

    /// Trusts the authorities in this PEM file instead of the system's.
    pub fn ca_certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.authority = Some(path.into());
        self
    }

    /// Presents this certificate and key, both PEM files, to the server.
    pub fn client_certificate(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls.identity = Some((certificate.into(), key.into()));
        self
    }

    /// How long to wait for a reply, and how long to keep reconnecting before a call fails. The
    /// default is 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout.min(Duration::from_secs(86_400))), ..self }
    }

    /// Mints ids with this one's node and clock, instead of with a random node and the system's clock.
    pub fn minter(self, minter: Minter) -> Self {
        Self { minter, ..self }
    }

    /// Reads the archive alone, and never contacts or starts a server.
    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }

    /// Connects even to a server that is fenced for another version, so that its
    /// [fence](Connector::fence) can be shown or cut over. Everything else is still refused.
    pub fn ignore_fence(self) -> Self {
        Self { ignore_fence: true, ..self }
    }

    /// Connects, and checks the version fence.
    pub async fn connect(self) -> Result<Bus> {
        let target = self.url.as_deref().map(Target::parse).transpose()?;
        let cache = self.dir.as_ref().map(|dir| (dir.join("cache"), self.cache_bytes.unwrap_or(1 << 30)));
        let options = StoreOptions { settings: self.settings.clone(), cache, must_exist: self.offline };
        let store = self.archive.as_deref().map(|location| Store::open(location, &options)).transpose()?;
        let (mut target, store) = match (target, &self.dir) {
            (Some(target), _) => (target, store),
            (None, None) if self.offline => (Target::default(), store),
            (None, None) => {
                return Err(error!(Invalid, "a bus needs a URL, or a folder for a private server"));
            }
            (None, Some(dir)) => {
                let server =
                    if self.offline { LocalServer::at(dir)? } else { LocalServer::ensure(dir).await? };
                (
                    Target::socket(&server.socket()),
                    Some(store.map_or_else(|| Store::folder(&dir.join("archive"), &options), Ok)?),
                )
            }
        };
        target.database = self.database.unwrap_or(target.database);
        if self.offline {
            let store = store.ok_or_else(|| error!(Invalid, "reading offline needs an archive"))?;
            return Ok(self.assemble(self.connector(target.without_servers())?, Some(store)));
        }
        let bus = self.assemble(self.connector(target)?, store);
        if self.ignore_fence {
            bus.connector().reach().await?
        } else {
            bus.connector().check_fence().await?
        }
        Ok(bus)
    }

    fn connector(&self, target: Target) -> Result<Connector> {
        let tls = if self.offline { &TlsFiles::default() } else { &self.tls };
        Connector::new(target, tls, self.timeout.unwrap_or(Duration::from_secs(10)))
    }

    fn assemble(&self, connector: Connector, store: Option<Store>) -> Bus {
        let catalog = Catalog { connector, store: store.map(Arc::new) };
        Bus(Arc::new(Shared { catalog, minter: self.minter.fork(), logs: Mutex::default() }))
    }
}

/// The URL and the settings are left out, since they may hold secrets.
impl fmt::Debug for BusBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BusBuilder")
            .field("archive", &self.archive)
            .field("dir", &self.dir)
            .finish_non_exhaustive()
    }
}
