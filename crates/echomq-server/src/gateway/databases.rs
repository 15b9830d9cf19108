//! The streams of each database number that clients select.

use std::collections::HashMap;
use std::sync::Arc;

use echomq::internal::stock::StockStreams;
use echomq::{Bus, BusBuilder, Result, Socket};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

pub(super) struct Databases {
    first: Arc<StockStreams>,
    builder: BusBuilder,
    pub(super) max_unarchived_bytes: u64,
    others: Mutex<Others>,
}

#[derive(Default)]
struct Others {
    /// This is bounded by the server, which refuses to select a database that it does not have.
    streams: HashMap<u32, Arc<StockStreams>>,
    /// Each has a task that passes its wishes on. Those end when this is dropped.
    tasks: JoinSet<()>,
}

impl Databases {
    /// `builder` is what `first` was made from.
    pub(super) fn new(first: Bus, builder: BusBuilder, max_unarchived_bytes: u64) -> Self {
        // The first bus may have got its store by default, and every database shares that store.
        let builder = match first.archive_url() {
            Some(store) => builder.archive(store),
            None => builder,
        };
        Self {
            first: Arc::new(StockStreams::new(first)),
            builder,
            max_unarchived_bytes,
            others: Mutex::default(),
        }
    }

    /// Returns the streams of the bus that the gateway was made for. Only that one can have an archiver in this process.
    pub(super) fn first(&self) -> &StockStreams {
        &self.first
    }

    pub(super) async fn open_socket(&self) -> Result<Box<dyn Socket>> {
        self.first.bus().connector().socket().await
    }

    pub(super) async fn streams(&self, database: u32) -> Result<Arc<StockStreams>> {
        if database == self.first.bus().connector().database() {
            return Ok(Arc::clone(&self.first));
        }
        let mut others = self.others.lock().await;
        if let Some(streams) = others.streams.get(&database) {
            return Ok(Arc::clone(streams));
        }
        let streams = Arc::new(StockStreams::new(self.builder.clone().database(database).connect().await?));
        let (passing, max_unarchived_bytes) = (Arc::clone(&streams), self.max_unarchived_bytes);
        others.tasks.spawn(async move { passing.pass_on_wishes(max_unarchived_bytes).await });
        others.streams.insert(database, Arc::clone(&streams));
        Ok(streams)
    }
}
