//! A server and a store together: which streams they hold, and the storage of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::stream_storage::StreamStorage;
use crate::model::error::Result;
use crate::model::keys::{StreamKeys, StreamName};
use crate::storage::archive::{Store, Volume, VolumeList};
use crate::storage::live::LiveStream;
use crate::valkey::Connector;

/// The meta hash of every stream matches this, as do a few other keys.
pub(crate) const META_KEYS: &str = "emq:{*}:*:meta";

/// Streams, each with whether it has a volume in this client's store.
pub(crate) type KnownStreams = BTreeMap<StreamName, bool>;

#[derive(Clone)]
pub(crate) struct Catalog {
    pub(crate) connector: Connector,
    pub(crate) store: Option<Arc<Store>>,
}

impl Catalog {
    /// Makes the handles for a stream. It sends no request, and the stream need not exist.
    pub(crate) fn storage(&self, name: StreamName) -> StreamStorage {
        let database = self.connector.database();
        let volume =
            self.store.as_ref().map(|store| Arc::new(Volume::new(Arc::clone(store), database, &name)));
        let live = LiveStream::new(self.connector.clone(), StreamKeys::new(name));
        StreamStorage::new(live, volume)
    }

    /// Lists the streams on the server that have a meta hash. Those have a policy, or have had one.
    pub(crate) async fn streams_with_state(&self) -> Result<BTreeSet<StreamName>> {
        if self.connector.is_offline() {
            return Ok(BTreeSet::new());
        }
        let meta_keys = self.connector.scan(META_KEYS, Some("hash")).await?;
        Ok(meta_keys.iter().filter_map(|key| StreamName::from_meta_key(key)).collect())
    }

    /// Lists the volumes in the store, if there is one.
    pub(crate) async fn volumes(&self) -> Result<Option<VolumeList>> {
        match &self.store {
            Some(store) => VolumeList::read(store, self.connector.database()).await.map(Some),
            None => Ok(None),
        }
    }

    /// Lists every stream on the server, and every one that only the store has. Only those are opened there.
    pub(crate) async fn all_streams(&self) -> Result<KnownStreams> {
        let mut names = self.streams_with_state().await?;
        if !self.connector.is_offline() {
            let keys = self.connector.scan("*", Some("stream")).await?;
            names.extend(keys.iter().filter_map(|key| stream_at(key)));
        }
        let Some(mut volumes) = self.volumes().await? else {
            return Ok(names.into_iter().map(|name| (name, false)).collect());
        };
        let mut streams = KnownStreams::new();
        for name in names {
            let has_volume = volumes.strike_out(&name);
            streams.insert(name, has_volume);
        }
        // Only an offline bus can read a history that has been detached.
        let only_in_store = volumes.streams(self.connector.is_offline()).await?;
        streams.extend(only_in_store.into_iter().map(|name| (name, true)));
        Ok(streams)
    }
}

/// Returns the stream at a key of the stream type, unless it is the empty key or holds a group's dead letters.
pub(crate) fn stream_at(key: &[u8]) -> Option<StreamName> {
    let name = StreamName::from_key(key).ok()?;
    // A user's stream may be called `dead` too.
    let holds_dead_letters = key.starts_with(b"emq:{") && key.ends_with(b":dead") && name.queue().is_none();
    (!holds_dead_letters).then_some(name)
}
