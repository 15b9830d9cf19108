//! A bus for each database number that clients select, and which of its streams are archived.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use echomq::{Bus, BusBuilder, EntryId, ErrorKind, Result, Socket, Stream, StreamName};
use tokio::sync::Mutex;

/// How long a stream is taken to be archived without asking again. The opposite is never assumed,
/// since that could give a short answer.
const TRUST: Duration = Duration::from_secs(2);
const MOST_TRUSTED: usize = 4096;

pub struct Databases {
    first: Bus,
    builder: BusBuilder,
    /// Bounded by the server, which refuses to select a database that it does not have.
    others: Mutex<HashMap<u32, Bus>>,
    archived: Mutex<HashMap<(u32, StreamName), Instant>>,
}

/// A stream that a read names.
pub struct Source {
    pub stream: Stream,
    pub archived: bool,
}

impl Databases {
    /// `builder` is what `first` was made from.
    pub fn new(first: Bus, builder: BusBuilder) -> Self {
        let builder = first.archive_url().into_iter().fold(builder, BusBuilder::archive);
        Self { first, builder, others: Mutex::default(), archived: Mutex::default() }
    }

    pub(super) async fn socket(&self) -> Result<Box<dyn Socket>> {
        self.first.connector().socket().await
    }

    pub(super) async fn is_known_archived(&self, database: u32, name: &StreamName) -> bool {
        let archived = self.archived.lock().await;
        archived.get(&(database, name.clone())).is_some_and(|seen| seen.elapsed() < TRUST)
    }

    pub(super) async fn source(&self, database: u32, name: &StreamName) -> Result<Source> {
        let stream = self.bus(database).await?.open(name.clone());
        if self.is_known_archived(database, name).await {
            return Ok(Source { stream, archived: true });
        }
        let archived = is_archived(&stream).await?;
        if archived {
            let mut known = self.archived.lock().await;
            if known.len() >= MOST_TRUSTED {
                known.clear();
            }
            known.insert((database, name.clone()), Instant::now());
        }
        Ok(Source { stream, archived })
    }

    pub(super) async fn has_nameless_stream(&self, database: u32) -> Result<bool> {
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
