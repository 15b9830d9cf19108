//! Lists the volumes in a store.
//!
//! A folder's name does not give its stream's, and opening a volume takes several requests. So a caller
//! first strikes out the streams that it knows of, and only the rest are opened.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::store::Store;
use super::volume::{Volume, folder_name};
use crate::model::error::{ErrorKind, Result};
use crate::model::keys::{StreamName, unescape};

const VOLUMES_OPENED_AT_ONCE: usize = 16;
/// This has an empty object for each volume that a pattern has closed, under the name of the volume's folder.
const CLOSED_FOLDER: &str = "closed";

pub(crate) struct VolumeList {
    store: Arc<Store>,
    database_folder: String,
    folders: HashSet<String>,
}

impl VolumeList {
    pub(crate) async fn read(store: &Arc<Store>, database: u32) -> Result<Self> {
        let database_folder = format!("db{database}");
        let folders = store.list_folders(&database_folder).await?.into_iter().collect();
        Ok(Self { store: Arc::clone(store), database_folder, folders })
    }

    /// Returns whether the stream has a volume.
    pub(crate) fn strike_out(&mut self, stream: &StreamName) -> bool {
        self.folders.remove(&folder_name(stream))
    }

    /// Where keys come and go, these soon outnumber all the others, and none of them needs any work.
    pub(crate) async fn strike_out_closed(&mut self) -> Result<()> {
        for folder in self.store.list(&format!("{CLOSED_FOLDER}/{}", self.database_folder)).await? {
            self.folders.remove(&folder);
        }
        Ok(())
    }

    /// Opens the volumes that are left, and returns the streams that have a history in them.
    pub(crate) async fn streams(self, with_detached: bool) -> Result<Vec<StreamName>> {
        let Self { store, database_folder, folders } = self;
        let volumes = futures::stream::iter(folders)
            .map(|folder| Volume::at(Arc::clone(&store), format!("{database_folder}/{folder}")));
        let names: Vec<_> = volumes
            .map(|volume| volume.stream_name(with_detached))
            .buffer_unordered(VOLUMES_OPENED_AT_ONCE)
            .try_collect()
            .await?;
        Ok(names.into_iter().flatten().collect())
    }
}

impl Volume {
    /// Lets [`VolumeList::strike_out_closed`] pass over this volume. If its key returns, the pattern finds it.
    pub(crate) async fn list_as_closed(&self) -> Result<()> {
        self.store.put(&format!("{CLOSED_FOLDER}/{}", self.folder), Bytes::new()).await
    }

    /// Undoes [`list_as_closed`](Self::list_as_closed). That is only a hint, so a failure must not stop the archiving.
    pub(crate) async fn list_as_open(&self) {
        if let Err(error) = self.store.delete(&format!("{CLOSED_FOLDER}/{}", self.folder)).await {
            tracing::warn!(%error, "after a wipe, this volume's stream will come back only when it is used");
        }
    }

    /// Returns `None` if it has no history, or cannot be opened.
    async fn stream_name(self, with_detached: bool) -> Result<Option<StreamName>> {
        match self.refresh().await {
            Ok(manifest) if manifest.epoch.is_some() && (with_detached || !manifest.is_detached) => {
                StreamName::from_key(unescape(&manifest.key)).map(Some)
            }
            Ok(_) => Ok(None),
            // One such volume must not hide the rest. Its own stream reports it when it is used.
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Incompatible) => {
                tracing::warn!(%error, "a volume cannot be listed");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
