//! An object store, a folder or S3, behind the few operations that volumes need.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use parquet::bloom_filter::Sbbf;

use super::cache::Cache;
use super::memo::Memo;
use super::segment::Footer;
use crate::error::{Error, Result, error};
use crate::event::Event;

#[derive(Clone, Default)]
pub(crate) struct StoreOptions {
    /// Settings named like the `AWS_*` variables, which they override.
    pub(crate) settings: Vec<(String, String)>,
    /// The cache's folder and its limit in bytes.
    pub(crate) cache: Option<(PathBuf, u64)>,
    /// Whether a folder that is absent is a mistake, and not one to make.
    pub(crate) must_exist: bool,
}

pub(crate) struct Store {
    objects: Arc<dyn ObjectStore>,
    root: Path,
    /// An absolute path or `s3://bucket/prefix`: what a server records as its streams' store.
    pub(crate) url: String,
    pub(crate) endpoint: Option<String>,
    proven: tokio::sync::OnceCell<()>,
    pub(super) cache: Option<Cache>,
    pub(super) footers: Memo<Footer>,
    pub(super) blooms: Memo<[Option<Sbbf>]>,
    /// Decoded row groups, so that paging through one in small steps decodes it once.
    pub(super) blocks: Memo<[Event]>,
}

impl Store {
    pub(crate) fn open(location: &str, options: &StoreOptions) -> Result<Self> {
        match location.split_once("://") {
            None => Self::folder(location.as_ref(), options),
            Some(("file", path)) if path.starts_with('/') => {
                Self::folder(String::from_utf8_lossy(&crate::keys::unescape(path)).as_ref().as_ref(), options)
            }
            Some(("s3", rest)) => {
                let cache = options.cache.clone().map(|(folder, limit)| Cache::new(folder, limit));
                Ok(Self { cache, ..Self::s3(rest, &options.settings)? })
            }
            Some(_) => Err(error!(Invalid, "an archive is a folder, file:///PATH or s3://BUCKET/PREFIX")),
        }
    }

    pub(crate) fn folder(path: &std::path::Path, options: &StoreOptions) -> Result<Self> {
        if options.must_exist && !path.exists() {
            return Err(error!(NotFound, "there is no archive at {}", path.display()));
        }
        let unusable =
            |cause: &dyn std::fmt::Display| error!(Invalid, "cannot use {path:?} as the archive: {cause}");
        let path = std::fs::create_dir_all(path)
            .and_then(|()| path.canonicalize())
            .map_err(|cause| unusable(&cause))?;
        let objects =
            LocalFileSystem::new_with_prefix(&path).map_err(|cause| unusable(&cause))?.with_fsync(true);
        Ok(Self::over(Arc::new(objects), Path::default(), path.display().to_string()))
    }

    #[cfg(feature = "s3")]
    fn s3(bucket_and_prefix: &str, settings: &[(String, String)]) -> Result<Self> {
        use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

        let (bucket, prefix) = bucket_and_prefix.split_once('/').unwrap_or((bucket_and_prefix, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
            return Err(error!(
                Invalid,
                "the archive's URL names no valid bucket; expected s3://BUCKET/PREFIX"
            ));
        }
        let unusable = |cause: &dyn std::fmt::Display| {
            error!(Invalid, "cannot use s3://{bucket} as the archive: {cause}")
        };
        let root = Path::parse(prefix).map_err(|cause| unusable(&cause))?;
        // Our own loops try again, and can tell their callers why they are waiting.
        let retry = object_store::RetryConfig {
            max_retries: 3,
            retry_timeout: std::time::Duration::from_secs(15),
            ..Default::default()
        };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        for (name, value) in settings {
            builder = builder
                .with_config(name.to_ascii_lowercase().parse().map_err(|cause| unusable(&cause))?, value);
        }
        let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint);
        let objects = Arc::new(builder.build().map_err(|cause| unusable(&cause))?);
        let url = format!("s3://{bucket}/{root}").trim_end_matches('/').to_owned();
        Ok(Self { endpoint, ..Self::over(objects, root, url) })
    }

    #[cfg(not(feature = "s3"))]
    fn s3(_: &str, _: &[(String, String)]) -> Result<Self> {
        Err(error!(Invalid, "this build has no S3 support; enable the `s3` feature of echomq"))
    }

    fn over(objects: Arc<dyn ObjectStore>, root: Path, url: String) -> Self {
        Self {
            objects,
            root,
            url,
            endpoint: None,
            proven: tokio::sync::OnceCell::new(),
            cache: None,
            footers: Memo::new(24 << 20),
            blooms: Memo::new(32 << 20),
            blocks: Memo::new(24 << 20),
        }
    }

    fn path(&self, name: &str) -> Path {
        Path::from(format!("{}/{name}", self.root))
    }

    pub(crate) fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    fn failed(&self, name: &str, cause: &object_store::Error) -> Error {
        use object_store::Error::{NotImplemented, PermissionDenied, Unauthenticated};
        let url = self.url_of(name);
        match cause {
            PermissionDenied { .. } | Unauthenticated { .. } => {
                error!(Denied, "the store refused access to {url}: {cause}")
            }
            NotImplemented { .. } => error!(Incompatible, "the store cannot do what {url} needs: {cause}"),
            _ => error!(Unavailable, "the store failed at {url}: {cause}"),
        }
    }

    fn found<T>(&self, name: &str, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failed(name, &cause)),
        }
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.found(name, async { self.objects.get(&self.path(name)).await?.bytes().await }.await)
    }

    pub(super) async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        self.found(name, self.objects.get_range(&self.path(name), range).await)
    }

    pub(super) async fn size(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.found(name, self.objects.head(&self.path(name)).await)?.map(|object| object.size))
    }

    pub(crate) async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.objects
            .put(&self.path(name), bytes.into())
            .await
            .map(drop)
            .map_err(|cause| self.failed(name, &cause))
    }

    /// Writes only if nothing is there. False means that something is, perhaps our own earlier try.
    pub(super) async fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        match self.objects.put_opts(&self.path(name), bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                Ok(false)
            }
            Err(cause) => Err(self.failed(name, &cause)),
        }
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        self.found(name, self.objects.delete(&self.path(name)).await).map(drop)
    }

    /// The names under a folder, at any depth, relative to it and in no order.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let prefix = self.path(folder);
        let relative = |object: object_store::ObjectMeta| {
            object.location.as_ref().get(prefix.as_ref().len() + 1..).unwrap_or_default().to_owned()
        };
        self.objects
            .list(Some(&prefix))
            .map_ok(relative)
            .try_collect()
            .await
            .map_err(|cause| self.failed(folder, &cause))
    }

    pub(super) async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.objects.list_with_delimiter(Some(&self.path(folder))).await;
        let folders = listing.map_err(|cause| self.failed(folder, &cause))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(str::to_owned)).collect())
    }

    /// Proves, once, that the store refuses a second create of one key. Commits rest on that alone.
    pub(crate) async fn prove(&self) -> Result<()> {
        const PROBE: &str = "create-only.probe";
        let proof = async || {
            // A refusal counts only together with a read that shows the first content still there.
            for _ in 0..2 {
                let mine = Bytes::from(crate::id::token());
                if !self.create(PROBE, mine.clone()).await?
                    && self.get(PROBE).await?.is_some_and(|found| found != mine)
                {
                    return Ok(true);
                }
            }
            Result::Ok(false)
        };
        let checked = self.proven.get_or_try_init(async || match proof().await? {
            true => Ok(()),
            false => Err(error!(
                Incompatible,
                "{} overwrites an object when told to create it only if absent (If-None-Match), so rival \
                 archivers could lose events; use a store with conditional writes",
                self.url
            )),
        });
        checked.await.copied()
    }
}
