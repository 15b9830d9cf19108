//! Answering a read from the merge-read, once the server has accepted it from this client.
//!
//! A reply's length goes first. What cannot be delivered in full is an error before the first byte,
//! and a closed connection after it.

use std::io;
use std::time::{Duration, Instant};

use echomq::{EntryId, Error, ErrorKind, Events, Result, Window};

use super::databases::Source;
use super::read::{self, Form, Read};
use super::replies::Replies;
use super::session::Upstream;
use super::{Databases, frames};

/// A reply up to this size is read once and held. The rest of a longer one is counted, then streamed.
const HELD: usize = 2 << 20;
/// A blocked read looks again this often, for entries that were appended and trimmed unseen.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct Answerer<'a> {
    pub upstream: &'a mut Upstream,
    pub replies: &'a mut Replies,
    pub databases: &'a Databases,
}

enum Stop {
    /// Nothing of the reply is out yet, so the client can be told.
    Refused(Error),
    Broken(io::Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl Answerer<'_> {
    pub async fn answer(mut self, read: &Read, raw: &[u8]) -> io::Result<()> {
        match self.try_answer(read, raw).await {
            Ok(()) => Ok(()),
            Err(Stop::Refused(error)) => self.replies.write(&frames::failure(&error)).await,
            Err(Stop::Broken(error)) => Err(error),
        }
    }

    async fn try_answer(&mut self, read: &Read, raw: &[u8]) -> Result<(), Stop> {
        // Where the server's own reply is likely to be the answer, the command itself is the probe.
        let known = self.databases.is_known_archived(self.replies.state.database, &read.streams[0]).await;
        let verbatim = !known && !read.blocks();
        if !self.is_accepted(if verbatim { raw } else { &read.probe }).await? {
            return Ok(());
        }
        let sources = self.sources(read).await;
        let live_only = sources.as_ref().is_ok_and(|sources| sources.iter().all(|source| !source.archived));
        if !(live_only && verbatim) {
            self.replies.skip().await?;
        }
        if live_only {
            if verbatim || self.is_accepted(raw).await? {
                self.replies.pass().await?;
            }
            return Ok(());
        }
        let sources = sources?;
        if read.names_empty_key && self.databases.has_nameless_stream(self.replies.state.database).await? {
            let problem = "a stream at the empty key cannot be read together with an archived one";
            return Err(Error::new(ErrorKind::Invalid, problem).into());
        }
        match &read.form {
            Form::Range { start, end, reverse } => {
                let selection =
                    Selection { source: &sources[0], window: read::window(start, end)?, reverse: *reverse };
                let entries = selection.pin(read.count, HELD).await?;
                Ok(self.send(entries).await?)
            }
            Form::Streams { ids, block } => self.streams(&sources, ids, read.count, *block).await,
        }
    }

    /// Sends a read on the client's connection. A refusal is passed on; any other reply is left unread.
    async fn is_accepted(&mut self, command: &[u8]) -> io::Result<bool> {
        self.upstream.send(command).await?;
        let accepted = matches!(self.replies.next_reply().await?, b'*' | b'%' | b'_');
        if !accepted {
            self.replies.pass().await?;
        }
        Ok(accepted)
    }

    async fn sources(&mut self, read: &Read) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for name in &read.streams {
            sources.push(self.databases.source(self.replies.state.database, name).await?);
        }
        Ok(sources)
    }

    async fn streams(
        &mut self,
        sources: &[Source],
        ids: &[Vec<u8>],
        count: Option<u64>,
        block: Option<Duration>,
    ) -> Result<(), Stop> {
        let (started, mut places) = (Instant::now(), Vec::new());
        for (source, id) in sources.iter().zip(ids) {
            places.push((source, place(source, id).await?));
        }
        while !self.send_streams(&places, count).await? {
            let wait = match block {
                Some(Duration::ZERO) => LOOK_AGAIN,
                block => block.unwrap_or_default().saturating_sub(started.elapsed()).min(LOOK_AGAIN),
            };
            if wait.is_zero() {
                let null: &[u8] = if self.replies.state.resp3 { b"_\r\n" } else { b"*-1\r\n" };
                return Ok(self.replies.write(null).await?);
            }
            let rung = Instant::now();
            if !self.is_accepted(&doorbell(&places, wait)).await? {
                break;
            }
            // Only `CLIENT UNBLOCK` ends a wait early with nothing.
            if self.replies.is_null().await? && rung.elapsed() < wait {
                return Ok(self.replies.pass().await?);
            }
            self.replies.skip().await?;
        }
        Ok(())
    }

    /// False, with nothing sent, if no stream has anything new.
    async fn send_streams(
        &mut self,
        places: &[(&Source, EntryId)],
        count: Option<u64>,
    ) -> Result<bool, Stop> {
        let (mut found, mut room) = (Vec::new(), HELD);
        for &(source, after) in places {
            let entries =
                Selection { source, window: read::after(after), reverse: false }.pin(count, room).await?;
            room = room.saturating_sub(entries.held.len());
            if entries.count > 0 {
                found.push((source.stream.name().key(), entries));
            }
        }
        if found.is_empty() {
            return Ok(false);
        }
        let (resp3, mut head) = (self.replies.state.resp3, Vec::new());
        frames::header(&mut head, if resp3 { b'%' } else { b'*' }, found.len() as u64);
        for (key, entries) in found {
            if !resp3 {
                frames::header(&mut head, b'*', 2);
            }
            frames::bulk(&mut head, key);
            self.replies.write(&std::mem::take(&mut head)).await?;
            self.send(entries).await?;
        }
        Ok(true)
    }

    async fn send(&mut self, Entries { count, held, rest }: Entries) -> io::Result<()> {
        let mut out = Vec::new();
        frames::header(&mut out, b'*', count);
        self.replies.write(&out).await?;
        self.replies.write(&held).await?;
        drop(held);
        let Some((mut events, mut left)) = rest else { return Ok(()) };
        while let Some(batch) = events.next_batch().await.map_err(cut_short)? {
            left = left.checked_sub(batch.len() as u64).ok_or_else(changed)?;
            out.clear();
            batch.iter().for_each(|event| frames::entry(&mut out, event));
            self.replies.write(&out).await?;
        }
        if left == 0 { Ok(()) } else { Err(changed()) }
    }
}

fn changed() -> io::Error {
    cut_short(Error::new(ErrorKind::HistoryMissing, "entries were deleted after they were counted"))
}

fn cut_short(error: Error) -> io::Error {
    tracing::warn!("closing a connection in the middle of a reply: {error}");
    io::Error::other(error)
}

/// The id that an `XREAD` goes on after.
async fn place(source: &Source, id: &[u8]) -> Result<EntryId> {
    match id {
        b"$" => top(source).await,
        b"+" => {
            let newest =
                Selection { source, window: Window::ALL, reverse: true }.events(Some(1)).next_batch().await?;
            let before = newest.and_then(|events| events.first()?.id().entry().predecessor());
            Ok(before.unwrap_or(EntryId::MIN))
        }
        id => read::id(id, 0),
    }
}

async fn top(source: &Source) -> Result<EntryId> {
    Ok(source.stream.top().await?.map_or(EntryId::MIN, |top| top.entry()))
}

/// A blocking read can skip trimmed entries, so it only says when to look again.
fn doorbell(places: &[(&Source, EntryId)], wait: Duration) -> Vec<u8> {
    let ms = (wait.as_millis() + 1).to_string();
    let options = ["XREAD", "COUNT", "1", "BLOCK", &ms, "STREAMS"].map(Vec::from);
    let keys = places.iter().map(|(source, _)| source.stream.name().key().to_vec());
    let ids = places.iter().map(|(_, after)| after.to_string().into_bytes());
    frames::command(options.into_iter().chain(keys).chain(ids))
}

struct Selection<'a> {
    source: &'a Source,
    window: Window,
    reverse: bool,
}

/// One stream's part of a reply, with its length settled.
struct Entries {
    count: u64,
    held: Vec<u8>,
    /// What follows the held entries, and how many it must give.
    rest: Option<(Events, u64)>,
}

impl Selection<'_> {
    fn events(&self, limit: Option<u64>) -> Events {
        let events = limit.into_iter().fold(self.source.stream.read(self.window), Events::limit);
        let events = if self.reverse { events.reverse() } else { events };
        // A stream that is not archived has only what the server has, as it would without us.
        if self.source.archived { events } else { events.allow_gaps() }
    }

    async fn pin(mut self, limit: Option<u64>, room: usize) -> Result<Entries> {
        let (mut events, mut count, mut held) = (self.events(limit), 0, Vec::new());
        while held.len() < room && limit != Some(count) {
            let Some(batch) = events.next_batch().await? else {
                return Ok(Entries { count, held, rest: None });
            };
            count += batch.len() as u64;
            batch.iter().for_each(|event| frames::entry(&mut held, event));
        }
        if limit == Some(count) {
            return Ok(Entries { count, held, rest: None });
        }
        self.window = match events.position() {
            Some(last) if self.reverse => self.window.before(last),
            Some(last) => self.window.after(last),
            None => self.window,
        };
        drop(events);
        // Below a fixed top the log does not change, wherever a sweep moves its events.
        self.window = self.window.through(top(self.source).await?);
        let limit = limit.map(|limit| limit - count);
        let more = self.events(limit).total().await?;
        Ok(Entries { count: count + more, held, rest: Some((self.events(limit), more)) })
    }
}
