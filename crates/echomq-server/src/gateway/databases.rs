//! A bus for each database number that clients select, and which of its streams are archived.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use echomq::{Bus, BusBuilder, EntryId, ErrorKind, Result, Socket, Stream, StreamName};
use tokio::sync::Mutex;

/// How long a stream is taken to be archived without asking again. The opposite is never assumed,
/// since that could give a short answer.
const REMEMBER_FOR: Duration = Duration::from_secs(2);
const MAX_REMEMBERED: usize = 4096;

pub(super) struct Databases {
    first: Bus,
    builder: BusBuilder,
    /// This is bounded by the server, which refuses to select a database that it does not have.
    others: Mutex<HashMap<u32, Bus>>,
    /// When each stream, in its database, was last seen to be archived.
    seen_archived: Mutex<HashMap<(u32, StreamName), Instant>>,
}

/// A stream that a read names.
pub(super) struct Source {
    pub(super) stream: Stream,
    pub(super) is_archived: bool,
}

impl Source {
    /// Returns `0-0` if the stream has never had an event.
    pub(super) async fn top(&self) -> Result<EntryId> {
        Ok(self.stream.top().await?.map_or(EntryId::MIN, |top| top.entry()))
    }
}

impl Databases {
    /// `builder` is what `first` was made from.
    pub(super) fn new(first: Bus, builder: BusBuilder) -> Self {
        // The first bus may have got its store by default, and every database shares that store.
        let builder = match first.archive_url() {
            Some(store) => builder.archive(store),
            None => builder,
        };
        Self { first, builder, others: Mutex::default(), seen_archived: Mutex::default() }
    }

    pub(super) async fn open_socket(&self) -> Result<Box<dyn Socket>> {
        self.first.connector().socket().await
    }

    /// Only the first bus can have an archiver. If the key is in another database, that finds nothing under it.
    pub(super) fn notice_write(&self, key: &[u8]) {
        self.first.notice_write(key);
    }

    pub(super) async fn is_known_archived(&self, database: u32, name: &StreamName) -> bool {
        let archived = self.seen_archived.lock().await;
        archived.get(&(database, name.clone())).is_some_and(|seen| seen.elapsed() < REMEMBER_FOR)
    }

    pub(super) async fn sources(&self, database: u32, names: &[StreamName]) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for name in names {
            sources.push(self.source(database, name).await?);
        }
        Ok(sources)
    }

    async fn source(&self, database: u32, name: &StreamName) -> Result<Source> {
        let stream = self.bus(database).await?.open(name.clone());
        if self.is_known_archived(database, name).await {
            return Ok(Source { stream, is_archived: true });
        }
        let is_archived = is_archived(&stream).await?;
        if is_archived {
            let mut known = self.seen_archived.lock().await;
            if known.len() >= MAX_REMEMBERED {
                known.clear();
            }
            known.insert((database, name.clone()), Instant::now());
        }
        Ok(Source { stream, is_archived })
    }

    pub(super) async fn has_stream_at_empty_key(&self, database: u32) -> Result<bool> {
        let bus = self.bus(database).await?;
        Ok(!bus.connector().xrange("", EntryId::MIN..=EntryId::MAX, 1).await?.is_empty())
    }

    async fn bus(&self, database: u32) -> Result<Bus> {
        if database == self.first.connector().database() {
            return Ok(self.first.clone());
        }
        if let Some(bus) = self.others.lock().await.get(&database) {
            return Ok(bus.clone());
        }
        let bus = self.builder.clone().database(database).connect().await?;
        Ok(self.others.lock().await.entry(database).or_insert(bus).clone())
    }
}

/// History stays part of the log after its policy is removed.
async fn is_archived(stream: &Stream) -> Result<bool> {
    if stream.policy().await?.is_some_and(|policy| !policy.get_discard()) {
        return Ok(true);
    }
    match stream.segments().await {
        Ok(segments) => Ok(!segments.is_empty()),
        // Neither the bus nor the stream has a store.
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(false),
        Err(error) => Err(error),
    }
}
