//! Finds out which keys of a pipeline hold streams with a history.
//!
//! An answer serves one batch of commands. Where one has to be asked for, those for the commands behind it are asked
//! for at the same time, so that a pipeline over many keys waits once and not for each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use echomq::Result;
use echomq::internal::resp::RequestParser;
use echomq::internal::stock::{StockStream, StockStreams, Use};
use futures::StreamExt;

use super::command::{Command, Effect, words_at};
use super::databases::Databases;
use super::sockets::CHUNK_BYTES;

const LOOKUPS_AT_ONCE: usize = 256;

pub(super) type Found = Result<Option<Arc<StockStream>>>;

pub(super) struct Lookups {
    pub(super) database: u32,
    streams: Option<Arc<StockStreams>>,
    /// There is a map for each purpose.
    found: [HashMap<Vec<u8>, Found>; 4],
    /// Most pipelines name one key again and again, and comparing it costs less than hashing it.
    last_key: Vec<u8>,
    last_found: Option<(Use, Found)>,
}

impl Lookups {
    pub(super) fn new(database: u32) -> Self {
        Self { database, streams: None, found: Default::default(), last_key: Vec::new(), last_found: None }
    }

    /// Call this before each batch.
    pub(super) fn forget(&mut self) {
        self.last_found = None;
        for found in &mut self.found {
            found.clear();
            found.shrink_to(LOOKUPS_AT_ONCE);
        }
    }

    /// Returns `None` if the server must be asked first.
    pub(super) fn get(&mut self, key: &[u8], purpose: Use) -> Option<Found> {
        let is_last = matches!(self.last_found, Some((last_purpose, _)) if last_purpose == purpose)
            && self.last_key == key;
        if !is_last {
            self.last_found = Some((purpose, self.find(key, purpose)?));
            key.clone_into(&mut self.last_key);
        }
        self.last_found.as_ref().map(|(_, found)| found.clone())
    }

    fn find(&mut self, key: &[u8], purpose: Use) -> Option<Found> {
        let found = &mut self.found[purpose as usize];
        if let Some(stream) = found.get(key) {
            return Some(stream.clone());
        }
        let stream = self.streams.as_ref()?.remembered(key, purpose)?;
        found.insert(key.to_vec(), Ok(stream.clone()));
        Some(Ok(stream))
    }

    /// Looks up these keys, and those of the commands at the start of `input`.
    pub(super) async fn look_up(
        &mut self,
        mut keys: HashSet<(Vec<u8>, Use)>,
        input: &[u8],
        databases: &Databases,
    ) {
        let streams = databases.streams(self.database).await;
        self.streams = streams.as_ref().ok().cloned();
        add_keys_ahead(&mut keys, input);
        keys.retain(|(key, purpose)| self.get(key, *purpose).is_none());

        let lookups =
            futures::stream::iter(keys).map(|(key, purpose)| look_up_one(streams.clone(), key, purpose));
        let mut lookups = lookups.buffer_unordered(LOOKUPS_AT_ONCE);
        while let Some((key, purpose, found)) = lookups.next().await {
            self.found[purpose as usize].insert(key, found);
        }
    }
}

async fn look_up_one(
    streams: Result<Arc<StockStreams>>,
    key: Vec<u8>,
    purpose: Use,
) -> (Vec<u8>, Use, Found) {
    let found = match streams {
        Ok(streams) => streams.look_up(&key, purpose).await,
        Err(error) => Err(error),
    };
    (key, purpose, found)
}

fn add_keys_ahead(keys: &mut HashSet<(Vec<u8>, Use)>, input: &[u8]) {
    let mut ahead = RequestParser::default();
    ahead.buffer().extend_from_slice(&input[..input.len().min(CHUNK_BYTES)]);
    while keys.len() < LOOKUPS_AT_ONCE
        && let Ok(Some(command)) = ahead.peek()
    {
        match Command::classify(command) {
            Command::OnKeys { key_places, purpose } => {
                keys.extend(words_at(command, key_places).map(|key| (key.to_vec(), purpose)));
            }
            Command::Ordinary(Effect::Select(_) | Effect::Reset) => return,
            _ => {}
        }
        ahead.take();
    }
}
