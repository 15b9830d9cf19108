//! A server and a store together: which streams they have, and the two tiers of each.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::Tiers;
use crate::archive::{Store, Volume};
use crate::connector::{Connector, Route};
use crate::error::Result;
use crate::keys::{StreamKeys, StreamName};
use crate::live::Live;

#[derive(Clone)]
pub(crate) struct Catalog {
    pub(crate) connector: Connector,
    pub(crate) store: Option<Arc<Store>>,
}

impl Catalog {
    pub(crate) fn tiers(&self, name: StreamName) -> Tiers {
        let volume =
            |store: &Arc<Store>| Arc::new(Volume::new(Arc::clone(store), self.connector.database(), &name));
        Tiers {
            volume: self.store.as_ref().map(volume),
            live: Live::new(self.connector.clone(), StreamKeys::new(name)),
            address: self.connector.target().identity(),
            checked: Mutex::default(),
        }
    }

    /// The streams that have, or have had, a policy on one primary.
    pub(crate) async fn governed_on(&self, shard: Route) -> Result<Vec<StreamName>> {
        let keys = self.connector.scan_shard(shard, "emq:{*}:*:meta", Some("hash")).await?;
        Ok(keys.iter().filter_map(|key| StreamName::from_meta_key(key)).collect())
    }

    /// The streams that have a history in the store, whether or not the server remembers them.
    pub(crate) async fn archived(&self) -> Result<Vec<StreamName>> {
        match &self.store {
            Some(store) => Volume::streams(store, self.connector.database()).await,
            None => Ok(Vec::new()),
        }
    }

    /// The streams that either side has a policy or a history for.
    pub(crate) async fn governed(&self) -> Result<BTreeSet<StreamName>> {
        let mut names = BTreeSet::from_iter(self.archived().await?);
        if !self.connector.is_offline() {
            for shard in self.connector.shards().await? {
                names.extend(self.governed_on(shard).await?);
            }
        }
        Ok(names)
    }

    pub(crate) async fn all(&self) -> Result<BTreeSet<StreamName>> {
        let mut names = self.governed().await?;
        if !self.connector.is_offline() {
            let keys = self.connector.scan("*", Some("stream")).await?;
            // Dead letters are kept in streams too.
            let ours = |key: &[u8]| key.starts_with(b"emq:{") && key.ends_with(b":dead");
            names.extend(
                keys.iter()
                    .flat_map(StreamName::from_key)
                    .filter(|name| name.queue().is_some() || !ours(name.key())),
            );
        }
        Ok(names)
    }
}
