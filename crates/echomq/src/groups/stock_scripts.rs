//! A group's scripts for stock members, with typed arguments and replies. Each script in `lua/stock` says what it does.
//!
//! A stock client may give a group or a consumer any bytes as its name.

use bytes::Bytes;
use serde::Serialize;

use super::lua::{BACKLOG_FRONT, OWN_GROUP, PLACE_GROUP, READ_GROUP, group_script};
use super::session::{RECORD_LOSS, REMOVE};
use crate::model::error::{Error, Result, error};
use crate::model::event::Event;
use crate::model::id::{EntryId, Gap, IdRange};
use crate::storage::live::lua::{
    BACKLOG, GROUP_KEYS, HIDDEN, IDS, MISSING_ENTRIES, PENDING, STREAM_STATE, TRIMMED_PENDING,
};
use crate::storage::live::{LiveStream, parse_backlog_range};
use crate::valkey::{Command, Reply, Script, Value};

const STOCK_GROUP: &str = include_str!("lua/stock/include/stock_group.lua");

/// Makes a script from the helpers that read the group's place in the stream, and these further files.
macro_rules! reading_group {
    ($($file:expr),+) => {
        Script::allow_oom(&[IDS, STREAM_STATE, MISSING_ENTRIES, BACKLOG, GROUP_KEYS, OWN_GROUP, READ_GROUP, $($file),+])
    };
}

/// Makes a script from the helpers for pending events, and these further files.
macro_rules! about_pending {
    ($($file:expr),+) => {
        Script::allow_oom(&[IDS, TRIMMED_PENDING, GROUP_KEYS, OWN_GROUP, PENDING, $($file),+])
    };
}

static GUARD_READ: Script = reading_group!(HIDDEN, include_str!("lua/stock/guard_read.lua"));
static UNPARK: Script = Script::allow_oom(&[include_str!("lua/stock/unpark.lua")]);
static PLACE: Script = reading_group!(PLACE_GROUP, include_str!("lua/stock/place.lua"));
static NOTE_STARTS_NEW: Script =
    Script::allow_oom(&[GROUP_KEYS, OWN_GROUP, include_str!("lua/stock/note_starts_new.lua")]);
static DESCRIBE: Script = Script::read_only(&[
    IDS,
    STREAM_STATE,
    GROUP_KEYS,
    OWN_GROUP,
    READ_GROUP,
    STOCK_GROUP,
    include_str!("lua/stock/describe.lua"),
]);
static TAKE_BACKLOG: Script =
    about_pending!(BACKLOG_FRONT, STOCK_GROUP, include_str!("lua/stock/take_backlog.lua"));
static ACK_TRIMMED: Script = about_pending!(include_str!("lua/stock/ack_trimmed.lua"));
static LIST_PENDING: Script = about_pending!(HIDDEN, STOCK_GROUP, include_str!("lua/stock/list_pending.lua"));
static CLAIM: Script = about_pending!(HIDDEN, STOCK_GROUP, include_str!("lua/stock/claim.lua"));

/// No script takes or lists more ids than this, so that none holds the server for long.
pub(crate) const MAX_IDS_PER_CALL: usize = 500;

/// Lua copies each entry that it reads. For a few, that costs less than a transaction with the script's source.
const MOST_ENTRIES_READ_IN_LUA: usize = 16;

pub(crate) struct StockScripts {
    pub(crate) live: LiveStream,
    pub(crate) group: Bytes,
}

/// What a stock member must be given next.
pub(crate) enum NextWork {
    /// Nothing can be said until the stream has been reconciled.
    Reconcile,
    /// Pending events that have no member.
    Released,
    /// The events in this range, less any that are hidden.
    Backlog { range: IdRange, removals: Removals },
    /// These new entries, which are pending for the member now.
    Live(Vec<Event>),
}

/// An event that a group's member has been given and has not acknowledged.
#[derive(Clone, Debug)]
pub struct PendingEntry {
    /// Its id.
    pub id: EntryId,
    /// Who has it.
    pub consumer: Bytes,
    /// The milliseconds since its last delivery.
    pub idle_ms: u64,
    /// How often it has been delivered.
    pub delivery_count: u64,
    /// Whether it has been deleted since.
    pub is_hidden: bool,
}

/// The options of `XCLAIM`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ClaimOptions {
    /// Events that have been idle for less than this stay where they are.
    pub min_idle_ms: u64,
    /// How long ago the delivery is taken to have been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_ms: Option<i64>,
    /// When the delivery is taken to have been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<i64>,
    /// The count of deliveries to record, in place of one more than before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_count: Option<u64>,
    /// Whether to claim events that are not pending.
    pub force: bool,
    /// Whether only the ids are delivered, which does not count as a delivery.
    pub just_id: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ClaimOutcome {
    Claimed,
    /// It was hidden, and is no longer pending.
    Deleted,
    Skipped,
}

/// Where a group stands, over both tiers.
pub(crate) struct GroupStanding {
    pub(crate) last_delivered: EntryId,
    /// The ids of all that it has yet to be given, in order.
    pub(crate) undelivered: Vec<IdRange>,
    pub(crate) pending_count: u64,
    pub(crate) trimmed_pending_count: u64,
}

impl StockScripts {
    fn call(&self, script: &'static Script, consumer: &[u8]) -> Command {
        group_script(&self.live, script, &self.group, consumer)
    }

    /// Reads up to `count` new entries, unless the group has older work. It also returns the stream's top.
    ///
    /// The member would never hear of entries whose reply was lost, so this is not sent a second time.
    pub(crate) async fn read_new(
        &self,
        consumer: &[u8],
        count: usize,
        no_ack: bool,
    ) -> Result<(NextWork, EntryId)> {
        let mut reply = None;
        if count > MOST_ENTRIES_READ_IN_LUA {
            reply = self.read_in_transaction(consumer, count, no_ack).await?;
        }
        let reply = match reply {
            Some(reply) => reply,
            None => {
                let read = self.call(&GUARD_READ, consumer).arg(count).arg(no_ack).at_most_once();
                self.live.connector.reply(self.live.route, read).await?
            }
        };

        let mut reader = reply.reader();
        reader.array()?;
        let [comes_first, top, backlog, has_hidden, erasure_generation] = reader.value()?.tuple()?;
        let work = match &comes_first.bytes()?[..] {
            b"reconcile" => NextWork::Reconcile,
            b"refused" => {
                return Err(error!(
                    Invalid,
                    "this group keeps the order of each key, which a stock member cannot do"
                ));
            }
            b"released" => NextWork::Released,
            b"backlog" => NextWork::Backlog {
                range: parse_backlog_range(backlog)?,
                removals: Removals {
                    has_hidden: has_hidden.count()? == 1,
                    erasure_generation: erasure_generation.count()?,
                },
            },
            _ => NextWork::Live(reader.stream_events()?),
        };
        Ok((work, top.entry_id()?))
    }

    /// Reads new entries of a stream that has turned out to have no history.
    pub(crate) async fn read_unprotected(
        &self,
        consumer: &[u8],
        count: usize,
        no_ack: bool,
    ) -> Result<Vec<Event>> {
        let read = self.xreadgroup(consumer, count, no_ack);
        self.live.connector.reply(self.live.route, read).await?.reader().stream_events()
    }

    fn xreadgroup(&self, consumer: &[u8], count: usize, no_ack: bool) -> Command {
        let read = Command::write("XREADGROUP").arg("GROUP").args([&self.group[..], consumer]);
        let read = read.arg("COUNT").arg(count).args(no_ack.then_some("NOACK"));
        read.arg("STREAMS").arg(self.live.keys.stream()).arg(">").at_most_once()
    }

    /// Returns `None` if the server refuses transactions, as Redis 7.0 does at `maxmemory`.
    async fn read_in_transaction(
        &self,
        consumer: &[u8],
        count: usize,
        no_ack: bool,
    ) -> Result<Option<Reply>> {
        let keys = &self.live.keys;
        let guard = self.call(&GUARD_READ, consumer).arg("0").with_source();
        let read = self.xreadgroup(consumer, count, no_ack);
        let members_key = keys.group_key(&self.group, "state");
        let unpark = UNPARK.call([keys.stream(), members_key.as_bytes()]).arg(&self.group).with_source();

        let transaction = [Command::write("MULTI"), guard, read, unpark, Command::write("EXEC")];
        let mut replies = self.live.connector.pipeline(self.live.route, &transaction).await?.replies;
        let exec = replies.pop();
        for reply in &replies {
            match reply.value() {
                Err(error) if error.is_server_full() => return Ok(None),
                queued => queued?,
            };
        }
        Ok(exec)
    }

    /// `events` must be all that is visible in `range`, which must be at the front of the backlog.
    ///
    /// Returns whether the member has them, and the range that is now first in the backlog.
    pub(crate) async fn take_backlog(
        &self,
        consumer: &[u8],
        range: IdRange,
        events: &[Event],
        no_ack: bool,
    ) -> Result<(bool, Option<IdRange>)> {
        let take = self.call(&TAKE_BACKLOG, consumer).args([range.after, range.through]).arg(no_ack);
        let [is_taken, backlog] =
            self.live.call(take.args(events.iter().map(Event::entry)).at_most_once()).await?.tuple()?;
        Ok((is_taken.count()? == 1, backlog.maybe(parse_backlog_range)?))
    }

    /// Returns how many of these were trimmed pending events.
    pub(crate) async fn ack_trimmed(&self, ids: &[EntryId]) -> Result<u64> {
        self.live.call(self.call(&ACK_TRIMMED, b"").args(ids)).await?.count()
    }

    /// Acknowledges the events in both lists, and returns for each whether it was pending.
    pub(crate) async fn ack_each(&self, ids: &[EntryId]) -> Result<Vec<bool>> {
        let mut commands = Vec::new();
        // In this order, an event that a trim moves to our list meanwhile is still found.
        for id in ids {
            commands.push(Command::write("XACK").arg(self.live.keys.stream()).arg(&self.group).arg(id));
            commands.push(self.call(&ACK_TRIMMED, b"").arg(id));
        }
        let counts = Value::Array(self.live.connector.call_all(self.live.route, &commands).await?)
            .list(Value::count)?;
        Ok(counts.chunks(2).map(|counts| counts != [0, 0]).collect())
    }

    /// Returns the first `limit` pending events of each list, from `first` to `last`.
    /// It returns `None` if an index is being built, and it must be called again.
    pub(crate) async fn list_pending(
        &self,
        [first, last]: [EntryId; 2],
        limit: usize,
        consumer: Option<&[u8]>,
    ) -> Result<Option<[Vec<PendingEntry>; 2]>> {
        let list = self.call(&LIST_PENDING, consumer.unwrap_or_default()).args([first, last]).arg(limit);
        let Some(lists) = self.live.call(list.arg(consumer.is_some())).await?.optional() else {
            return Ok(None);
        };
        let parse = |row: Value| {
            let [id, consumer, idle_ms, delivery_count, is_hidden] = row.tuple()?;
            Ok(PendingEntry {
                id: id.entry_id()?,
                consumer: consumer.bytes()?,
                idle_ms: idle_ms.count()?,
                delivery_count: delivery_count.count()?,
                is_hidden: is_hidden.count()? == 1,
            })
        };
        let [live, trimmed] = lists.tuple()?;
        Ok(Some([live.list(parse)?, trimmed.list(parse)?]))
    }

    /// With `from`, it claims only the events that this member still has.
    pub(crate) async fn claim(
        &self,
        consumer: &[u8],
        ids: &[EntryId],
        options: ClaimOptions,
        from: Option<&[u8]>,
    ) -> Result<Vec<ClaimOutcome>> {
        let claim = self
            .call(&CLAIM, consumer)
            .arg(serde_json::json!(options).to_string())
            .arg(from.is_some())
            .arg(from);
        self.live.call(claim.args(ids).at_most_once()).await?.list(|word| {
            Ok(match &word.bytes()?[..] {
                b"claimed" => ClaimOutcome::Claimed,
                b"deleted" => ClaimOutcome::Deleted,
                _ => ClaimOutcome::Skipped,
            })
        })
    }

    /// Makes the group, or moves it. With no id, it starts at the top. Returns false if it was to be made, and is there.
    pub(crate) async fn place(
        &self,
        is_creating: bool,
        after: Option<EntryId>,
        sees_only_live: bool,
    ) -> Result<bool> {
        let start = after.map_or("new".to_owned(), |id| id.to_string());
        self.live.call_yes_or_no(self.call(&PLACE, b"").arg(is_creating).arg(start).arg(sees_only_live)).await
    }

    pub(crate) async fn note_starts_new(&self) -> Result<()> {
        self.live.call(self.call(&NOTE_STARTS_NEW, b"")).await.map(drop)
    }

    /// Deletes the group and all our keys for it. Returns false if it was not there.
    pub(crate) async fn remove(&self) -> Result<bool> {
        self.live.call_yes_or_no(self.call(&REMOVE, b"")).await
    }

    pub(crate) async fn describe(&self) -> Result<GroupStanding> {
        let [last_delivered, position, backlog, pending_count, trimmed_pending_count] =
            self.live.call(self.call(&DESCRIBE, b"")).await?.tuple()?;
        let mut undelivered = backlog.list(parse_backlog_range)?;
        undelivered.push(IdRange::new(position.entry_id()?, EntryId::MAX));
        Ok(GroupStanding {
            last_delivered: last_delivered.entry_id()?,
            undelivered: IdRange::join(undelivered),
            pending_count: pending_count.count()?,
            trimmed_pending_count: trimmed_pending_count.count()?,
        })
    }

    /// Records events that the group can never have. Returns the error to give, if this is the first to find them.
    pub(crate) async fn record_loss(&self, gap: &Gap) -> Result<Option<Error>> {
        let record = self.call(&RECORD_LOSS, b"").arg(gap.through).arg(serde_json::json!(gap).to_string());
        if !self.live.call_yes_or_no(record).await? {
            return Ok(None);
        }
        let group = self.group.escape_ascii();
        tracing::error!(stream = %self.live.keys.name, %group, "{gap}");
        Ok(Some(error!(
            HistoryMissing,
            "the group {group} has lost events, which is said only this once: {gap}"
        )))
    }
}

/// What a read of the backlog must leave out, as the server knew it just before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Removals {
    pub(crate) has_hidden: bool,
    pub(crate) erasure_generation: u64,
}
