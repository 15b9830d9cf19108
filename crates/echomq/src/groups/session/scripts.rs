//! A group's scripts, with typed arguments and replies. Each script in `groups/lua` says what it does.

use std::time::Duration;

use super::attempts::{PastAttempts, Pending, Settlement};
use super::event_copy;
use super::start::JoinPoint;
use crate::groups::lua::{BACKLOG_FRONT, KEYS, PENDING, PLACE_GROUP, READ_GROUP, group_script};
use crate::model::error::{Result, error};
use crate::model::event::Event;
use crate::model::history::Epoch;
use crate::model::id::{EntryId, Gap, IdRange};
use crate::model::keys::check_name;
use crate::storage::live::lua::{BACKLOG, IDS, MISSING_ENTRIES, STREAM_STATE, TRIMMED_PENDING};
use crate::storage::live::{LiveStream, PageSize, parse_backlog_range};
use crate::valkey::{Command, Reply, Script, Value};

/// Makes a script that reads the group's place in the stream, from the helpers for that and its own files.
macro_rules! reading_group {
    ($($file:expr),+) => {
        Script::allow_oom(&[IDS, STREAM_STATE, MISSING_ENTRIES, BACKLOG, KEYS, READ_GROUP, $($file),+])
    };
}

static JOIN: Script = reading_group!(PLACE_GROUP, include_str!("../lua/join.lua"));
static SEEK: Script = reading_group!(PLACE_GROUP, include_str!("../lua/seek.lua"));
static PURGE: Script = reading_group!(include_str!("../lua/purge.lua"));
static FETCH: Script = reading_group!(include_str!("../lua/fetch.lua"));
static HEARTBEAT: Script = reading_group!(TRIMMED_PENDING, PENDING, include_str!("../lua/heartbeat.lua"));
static REDRIVE: Script = reading_group!(include_str!("../lua/redrive.lua"));
static SETTLE: Script = Script::allow_oom(&[
    IDS,
    STREAM_STATE,
    TRIMMED_PENDING,
    KEYS,
    PENDING,
    include_str!("../lua/settle.lua"),
]);
static TAKE_BACKLOG: Script =
    Script::allow_oom(&[IDS, TRIMMED_PENDING, KEYS, BACKLOG_FRONT, include_str!("../lua/take_backlog.lua")]);
pub(in crate::groups) static RECORD_LOSS: Script =
    Script::allow_oom(&[IDS, TRIMMED_PENDING, KEYS, PENDING, include_str!("../lua/record_loss.lua")]);
static LEAVE: Script =
    Script::allow_oom(&[IDS, TRIMMED_PENDING, KEYS, PENDING, include_str!("../lua/leave.lua")]);
pub(in crate::groups) static REMOVE: Script =
    Script::allow_oom(&[STREAM_STATE, KEYS, include_str!("../lua/remove.lua")]);

/// Runs the scripts of one group, as one of its members.
#[derive(Clone)]
pub(super) struct GroupScripts {
    pub(super) live: LiveStream,
    pub(super) group: String,
    member: String,
}

/// A page of live events that are now pending for the member.
pub(super) struct GroupPage {
    pub(super) events: Vec<Event>,
    /// Whether the stream had fewer events than were asked for.
    pub(super) reaches_top: bool,
    /// The first range of the archive backlog, whose events are older than these.
    pub(super) backlog: Option<IdRange>,
    /// The group's position before this page.
    pub(super) position: EntryId,
    /// How many events the group's members had before this page.
    pub(super) pending_count: u64,
}

pub(super) struct HeartbeatRequest {
    pub(super) claim_after: Duration,
    pub(super) is_first: bool,
    pub(super) max_taken_over: usize,
    pub(super) claim_cursor: EntryId,
    /// The member has these in hand, and has yet to start them.
    pub(super) waiting_ids: Vec<EntryId>,
}

pub(super) struct HeartbeatReply {
    /// How often work has changed hands in the group.
    pub(super) claims: u64,
    pub(super) pending: Pending,
    pub(super) taken_over_count: u64,
    /// This is `0-0` once the whole pending list has been looked at.
    pub(super) claim_cursor: EntryId,
    pub(super) backlog: Option<IdRange>,
    /// This is `None` if the group has too many trimmed pending events to tell.
    pub(super) finished_through: Option<EntryId>,
}

pub(super) struct BacklogTake {
    /// This is false if a peer took those events first.
    pub(super) is_taken: bool,
    /// The range that is now first in the backlog.
    pub(super) backlog: Option<IdRange>,
}

impl GroupScripts {
    pub(super) fn for_member(live: &LiveStream, group: &str, member: String) -> Result<Self> {
        let scripts = Self::for_operator(live, group)?;
        check_name("member", &member)?;
        Ok(Self { member, ..scripts })
    }

    /// This is for the scripts that act on the whole group, and ignore the member's name.
    pub(super) fn for_operator(live: &LiveStream, group: &str) -> Result<Self> {
        if group.starts_with('~') {
            return Err(error!(Invalid, "a group's name cannot start with ~"));
        }
        // A stock client may have named the group, so the characters that other names cannot have are allowed.
        check_name("group", &group.replace([':', '/', '{', '}', ' '], "_"))?;
        Ok(Self { live: live.clone(), group: group.to_owned(), member: String::new() })
    }

    pub(super) fn key(&self, stored_name: &str) -> String {
        self.live.keys.group_key(self.group.as_bytes(), stored_name)
    }

    fn call(&self, script: &'static Script) -> Command {
        group_script(&self.live, script, self.group.as_bytes(), self.member.as_bytes())
    }

    /// Returns whether it made the group, or `None` if the key has left `epoch`.
    pub(super) async fn join(
        &self,
        point: JoinPoint,
        is_rejoining: bool,
        epoch: Option<&Epoch>,
    ) -> Result<Option<bool>> {
        let join = self.call(&JOIN).arg(point.to_string()).arg(is_rejoining).arg(epoch.map(Epoch::as_str));
        Ok(self.live.call(join).await?.maybe(Value::count)?.map(|made| made == 1))
    }

    pub(super) async fn seek(&self, point: JoinPoint) -> Result<()> {
        self.live.call(self.call(&SEEK).arg(point.to_string())).await.map(drop)
    }

    /// Deletes the group and all our keys for it. Returns false if it was not there.
    pub(super) async fn remove(&self) -> Result<bool> {
        self.live.call_yes_or_no(self.call(&REMOVE)).await
    }

    /// Returns `None` if the reply was too large to hold. Its events are pending for the member all the same.
    pub(super) async fn fetch(&self, size: PageSize) -> Result<Option<GroupPage>> {
        let reply = self.send_fetch(size).await?;
        if reply.is_oversized() {
            return Ok(None);
        }
        let mut reader = reply.reader();
        reader.array()?;
        let [backlog, position, pending_count] = reader.value()?.tuple()?;
        let events = reader.stream_events()?;
        Ok(Some(GroupPage {
            reaches_top: events.len() < size.entries(),
            events,
            backlog: backlog.maybe(parse_backlog_range)?,
            position: position.entry_id()?,
            pending_count: pending_count.count()?,
        }))
    }

    /// Lua would copy every entry, so they are read by a plain command in a transaction with the script.
    async fn send_fetch(&self, size: PageSize) -> Result<Reply> {
        let check = self.call(&FETCH).arg("0").with_source();
        let read = Command::xreadgroup(self.live.keys.stream(), &self.group, &self.member, size.entries());
        let transaction = [Command::write("MULTI"), check, size.limit_reply(read), Command::write("EXEC")];
        let sent = self.live.connector.pipeline(self.live.route, &transaction).await;
        // The server may have closed the connection because the page was too large. Its events are then
        // pending for the member, and will be read again by their ids.
        let mut replies = sent.inspect_err(|_| self.live.page_caution.begin())?.replies;
        let exec = replies.swap_remove(transaction.len() - 1);

        // Redis 7.0 refuses transactions at `maxmemory`, which is just when a group most needs to drain.
        let is_refused_as_full = |reply: &Reply| reply.value().is_err_and(|error| error.is_server_full());
        if replies.iter().any(is_refused_as_full) {
            let check_and_read = size.limit_reply(self.call(&FETCH).arg(size.entries()));
            return self.live.connector.reply(self.live.route, check_and_read).await;
        }
        for reply in &replies {
            reply.value()?;
        }
        Ok(exec)
    }

    /// Returns whether the attempts that are starting may do so.
    pub(super) async fn settle(&self, known_claims: u64, settlement: &Settlement<'_>) -> Result<bool> {
        let Settlement { acks, failures, running_first_attempts, starting } = settlement;
        let starting_first_attempts =
            starting.iter().filter(|attempt| attempt.number == 1).map(|attempt| &attempt.id);
        let mut settle = self
            .call(&SETTLE)
            .arg(known_claims)
            .arg(id_list(running_first_attempts.iter()))
            .arg(id_list(starting_first_attempts))
            .arg(id_list(acks.iter()));
        for failure in *failures {
            settle.push(if failure.dead_letter.is_some() { "dead" } else { "failed" });
            settle.push(failure.attempt.id);
            settle.push(failure.attempt.number);
            settle.push(&failure.error);
            settle.push(failure.dead_letter.as_ref().map(event_copy::encode));
        }
        for retry in starting.iter().filter(|attempt| attempt.number > 1) {
            settle = settle.arg("starting").arg(retry.id).arg(retry.number).args(["", ""]);
        }

        // The acks go in a command of their own, since Lua would copy each id twice.
        let ack = (!acks.is_empty()).then(|| Command::xack(self.live.keys.stream(), &self.group, acks));
        let commands = Vec::from_iter(ack.into_iter().chain([settle]));
        let may_start =
            self.live.connector.call_all(self.live.route, &commands).await?.pop().unwrap_or_default();
        Ok(may_start.count()? == 1)
    }

    pub(super) async fn heartbeat(&self, request: HeartbeatRequest) -> Result<HeartbeatReply> {
        let heartbeat = self
            .call(&HEARTBEAT)
            .arg(request.claim_after)
            .arg(request.is_first)
            .arg(request.max_taken_over)
            .arg(request.claim_cursor)
            .arg(id_list(request.waiting_ids.iter()));
        let [claims, ids, attempts, claim_cursor, backlog, finished_through, taken_over_count] =
            self.live.call(heartbeat).await?.tuple()?;

        let mut attempts = attempts.items()?.into_iter();
        let mut pending = Pending::new();
        for id in ids.items()? {
            pending.insert(id.entry_id()?, parse_past_attempts(attempts.next().unwrap_or_default())?);
        }
        Ok(HeartbeatReply {
            claims: claims.count()?,
            pending,
            taken_over_count: taken_over_count.count()?,
            claim_cursor: claim_cursor.entry_id()?,
            backlog: backlog.maybe(parse_backlog_range)?,
            finished_through: finished_through.maybe(Value::entry_id)?,
        })
    }

    /// `events` must be all of those in `range`, which must be at the front of the backlog.
    pub(super) async fn take_backlog(&self, range: IdRange, events: &[Event]) -> Result<BacklogTake> {
        let take = self
            .call(&TAKE_BACKLOG)
            .arg(range.after)
            .arg(range.through)
            .args(events.iter().map(Event::entry));
        let [is_taken, backlog] = self.live.call(take).await?.tuple()?;
        Ok(BacklogTake { is_taken: is_taken.count()? == 1, backlog: backlog.maybe(parse_backlog_range)? })
    }

    /// Returns false if a peer has already recorded this loss.
    pub(super) async fn record_loss(&self, gap: &Gap, pending_ids: &[EntryId]) -> Result<bool> {
        let record = self
            .call(&RECORD_LOSS)
            .arg(gap.through)
            .arg(serde_json::json!(gap).to_string())
            .args(pending_ids);
        self.live.call_yes_or_no(record).await
    }

    pub(super) async fn leave(&self) -> Result<()> {
        while self.live.call_yes_or_no(self.call(&LEAVE)).await? {}
        Ok(())
    }

    /// Redrives a few of the dead letters in the key of this stored name, up to this one, and returns how many.
    pub(super) async fn redrive_some(&self, stored_name: &str, last_letter: EntryId) -> Result<u64> {
        self.live.call(self.call(&REDRIVE).arg(last_letter).arg(stored_name)).await?.count()
    }

    pub(super) async fn purge_dead_letters(&self) -> Result<u64> {
        self.live.call(self.call(&PURGE)).await?.count()
    }

    /// A mistyped name must not look like a group that has nothing to list.
    pub(super) async fn require_group(&self) -> Result<()> {
        if self.live.read_state().await?.group(&self.group).is_none() {
            return Err(error!(NotFound, "{}: it has no group {}", self.live.keys.name, self.group));
        }
        Ok(())
    }

    /// Returns the copies of those of these events that have been redriven, in the same order.
    pub(super) async fn redriven_copies(&self, ids: &[EntryId]) -> Result<Vec<Event>> {
        let copies =
            self.live.call(Command::read("HMGET").arg(self.key("copies")).args(ids)).await?.items()?;
        copies.into_iter().filter_map(Value::optional).map(|copy| event_copy::decode(copy.bytes()?)).collect()
    }
}

/// Writes ids as one argument, with a space behind each.
fn id_list<'a>(ids: impl Iterator<Item = &'a EntryId>) -> Vec<u8> {
    const TYPICAL_ID_BYTES: usize = 22;
    let (_, most_ids) = ids.size_hint();
    let mut text = Vec::with_capacity(TYPICAL_ID_BYTES * most_ids.unwrap_or(0));
    for id in ids {
        id.write_to(&mut text);
        text.push(b' ');
    }
    text
}

pub(super) fn parse_past_attempts(record: Value) -> Result<PastAttempts> {
    let record = record.maybe(Value::text)?.unwrap_or_default();
    let (count, error) = record.split_once(' ').unwrap_or_default();
    Ok(PastAttempts {
        count: count.parse().unwrap_or(0),
        last_error: (!error.is_empty()).then(|| error.to_owned()),
    })
}
