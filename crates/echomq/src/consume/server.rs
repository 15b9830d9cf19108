//! A group's scripts, typed.

use std::time::Duration;

use super::desk::{Item, Note};
use crate::connector::{Command, Reply, Script, Value};
use crate::error::{Result, error};
use crate::event::Event;
use crate::id::{EntryId, Gap};
use crate::live::{Live, PageSize, lua};

macro_rules! scripts {
    ($($name:ident = $file:literal),+) => {$(
        static $name: Script =
            Script::draining(&[lua::IDS, lua::SURVEY, lua::OWED, include_str!("group.lua"), include_str!($file)]);
    )+};
}

scripts!(
    JOIN = "join.lua",
    FETCH = "fetch.lua",
    STEP = "step.lua",
    SYNC = "sync.lua",
    TAKE = "take.lua",
    LOSE = "lose.lua",
    LEAVE = "leave.lua",
    REDRIVE = "redrive.lua",
    REMOVE = "remove.lua"
);

/// `(after, through]`.
pub(super) type Range = (EntryId, EntryId);

pub(super) fn range(value: Value) -> Result<Range> {
    let text = value.text()?;
    let (after, through) = text.split_once(' ').unwrap_or_default();
    Ok((after.parse()?, through.parse()?))
}

pub(super) struct Fetched {
    /// `None` if the reply was too large to hold; its entries are pending all the same.
    pub(super) events: Option<Vec<Event>>,
    pub(super) asked: usize,
    pub(super) bytes: usize,
    pub(super) owed: Option<Range>,
    pub(super) position: EntryId,
    /// How many events were with members before this.
    pub(super) outstanding: u64,
}

/// An event that the server says is this member's.
pub(super) struct Owned {
    pub(super) id: EntryId,
    pub(super) attempts: u32,
    pub(super) error: String,
}

pub(super) struct Synced {
    pub(super) claims: u64,
    pub(super) owned: Vec<Owned>,
    pub(super) cursor: EntryId,
    pub(super) owed: Option<Range>,
    pub(super) finished: EntryId,
    pub(super) taken: u64,
}

/// One member's line to its group.
#[derive(Clone)]
pub(super) struct Server {
    pub(super) live: Live,
    pub(super) group: String,
    pub(super) member: String,
}

impl Server {
    pub(super) fn key(&self, suffix: &str) -> String {
        self.live.keys.of_group(self.group.as_bytes(), suffix)
    }

    fn script(&self, script: &'static Script) -> Command {
        let own = ["state", "owed", "held", "tries", "copies", "dead", "lost"].map(|suffix| self.key(suffix));
        self.live
            .script(script, [self.live.keys.of("keys")].into_iter().chain(own))
            .args([&self.group, &self.member])
    }

    pub(super) async fn join(&self, start: &str, again: bool) -> Result<bool> {
        Ok(self.live.call(self.script(&JOIN).arg(start).arg(again)).await?.count()? == 1)
    }

    /// The entries stay out of Lua, which would copy them, unless the server refuses transactions:
    /// Redis 7.0 does at `maxmemory`, just when a group most needs to drain.
    pub(super) async fn fetch(&self, size: PageSize) -> Result<Fetched> {
        let read = Command::xreadgroup(self.live.keys.stream(), &self.group, &self.member, size.get());
        let guard = self.script(&FETCH).arg("0").with_source();
        let transaction = [Command::write("MULTI"), guard, size.limit(read), Command::write("EXEC")];
        let mut replies = self.live.connector.pipeline(self.live.route, &transaction).await?.replies;
        if replies[1..3].iter().any(|reply| reply.value().is_err_and(|error| error.is_full())) {
            let fetch = size.limit(self.script(&FETCH).arg(size.get()));
            replies = vec![self.live.connector.reply(self.live.route, fetch).await?];
        }
        let (reply, queued) =
            replies.split_last().ok_or_else(|| error!(Unavailable, "the server did not reply"))?;
        queued.iter().try_for_each(|reply| reply.value().map(drop))?;
        if reply.is_oversized() {
            return Ok(Fetched {
                events: None,
                asked: size.get(),
                bytes: 0,
                owed: None,
                position: EntryId::MIN,
                outstanding: 1,
            });
        }
        let mut reader = reply.reader();
        reader.array()?;
        let [owed, position, outstanding] = reader.value()?.tuple()?;
        let (owed, position, outstanding) = (owed.maybe(range)?, position.entry_id()?, outstanding.count()?);
        Ok(Fetched {
            events: Some(reader.stream_events()?),
            asked: size.get(),
            bytes: reply.size(),
            owed,
            position,
            outstanding,
        })
    }

    /// Returns whether `starting` may start.
    pub(super) async fn step(
        &self,
        claims: u64,
        running: impl Iterator<Item = EntryId>,
        starting: &[Item],
        acks: &[EntryId],
        notes: &[Note],
    ) -> Result<bool> {
        fn spaced(ids: impl Iterator<Item = EntryId>) -> Vec<u8> {
            let room = 22 * ids.size_hint().1.unwrap_or(0);
            ids.fold(Vec::with_capacity(room), |mut text, id| {
                id.write_to(&mut text);
                text.push(b' ');
                text
            })
        }
        let first_attempts = starting.iter().filter(|item| item.attempts == 0).map(Item::id);
        let mut step = self.script(&STEP).arg(claims).args([
            spaced(running),
            spaced(first_attempts),
            spaced(acks.iter().copied()),
        ]);
        for Note { id, attempts, error, dead } in notes {
            let kind = if dead.is_some() { "dead" } else { "failed" };
            step = step.arg(kind).arg(id).arg(attempts).arg(error).arg(dead.as_ref().map(Reply::pack));
        }
        for item in starting.iter().filter(|item| item.attempts > 0) {
            step = step.arg("start").arg(item.id()).arg(item.attempts + 1).args(["", ""]);
        }
        // The acks stay out of Lua, which would copy each one twice.
        let ack = (!acks.is_empty()).then(|| Command::xack(self.live.keys.stream(), &self.group, acks));
        let commands = Vec::from_iter(ack.into_iter().chain([step]));
        let replies = self.live.connector.pipeline(self.live.route, &commands).await?.replies;
        replies.iter().try_fold(false, |_, reply| Ok(reply.value()?.count()? == 1))
    }

    pub(super) async fn sync(
        &self,
        lease: Duration,
        first: bool,
        wanted: usize,
        cursor: EntryId,
    ) -> Result<Synced> {
        let sync = self.script(&SYNC).arg(lease).arg(first).arg(wanted).arg(cursor);
        let [claims, ids, tries, cursor, owed, finished, taken] = self.live.call(sync).await?.tuple()?;
        let mut tries = tries.items()?.into_iter();
        let owned = ids.list(|id| {
            let tried = tries.next().unwrap_or_default().maybe(Value::text)?.unwrap_or_default();
            let (attempts, error) = tried.split_once(' ').unwrap_or_default();
            Ok(Owned { id: id.entry_id()?, attempts: attempts.parse().unwrap_or(0), error: error.to_owned() })
        })?;
        let (claims, cursor, finished, taken) =
            (claims.count()?, cursor.entry_id()?, finished.entry_id()?, taken.count()?);
        Ok(Synced { claims, owned, cursor, owed: owed.maybe(range)?, finished, taken })
    }

    /// Whether the events of `range` are now ours, and what is owed next.
    pub(super) async fn take(
        &self,
        (after, through): Range,
        events: &[Event],
    ) -> Result<(bool, Option<Range>)> {
        let take = self.script(&TAKE).args([after, through]).args(events.iter().map(Event::entry));
        let [taken, owed] = self.live.call(take).await?.tuple()?;
        Ok((taken.count()? == 1, owed.maybe(range)?))
    }

    /// Whether this is news.
    pub(super) async fn lose(&self, gap: &Gap, ids: &[EntryId]) -> Result<bool> {
        let lose = self.script(&LOSE).arg(gap.through).arg(serde_json::json!(gap).to_string()).args(ids);
        Ok(self.live.call(lose).await?.count()? == 1)
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.live.call(self.script(&LEAVE)).await.map(drop)
    }

    pub(super) async fn redrive(&self, through: EntryId) -> Result<u64> {
        self.live.call(self.script(&REDRIVE).arg(through)).await?.count()
    }

    pub(super) async fn remove(&self) -> Result<bool> {
        Ok(self.live.call(self.script(&REMOVE)).await?.count()? == 1)
    }

    /// The redriven ones among these events.
    pub(super) async fn copies(&self, ids: &[EntryId]) -> Result<Vec<Event>> {
        let copies =
            self.live.call(Command::read("HMGET").arg(self.key("copies")).args(ids)).await?.items()?;
        copies.into_iter().filter_map(Value::optional).map(|copy| Reply::unpack(copy.bytes()?)).collect()
    }
}
