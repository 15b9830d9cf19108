//! A group's scripts, with typed arguments and replies. Each script in `groups/lua` says what it does.

use super::attempts::{PastAttempts, Pending, Settlement};
use super::event_copy;
use super::replies::{
    BacklogTake, GroupPage, HeartbeatReply, HeartbeatRequest, Joined, Settled, TakeOutcome,
};
use super::start::JoinPoint;
use crate::groups::lua::{BACKLOG_FRONT, KEYED_EVENTS, OWN_GROUP, PLACE_GROUP, READ_GROUP, group_script};
use crate::model::error::{Result, error};
use crate::model::event::Event;
use crate::model::history::Epoch;
use crate::model::id::{EntryId, Gap, IdRange};
use crate::model::keys::check_name;
use crate::storage::live::lua::{
    BACKLOG, BRAND, ENTRY_KEY, GROUP_KEYS, IDS, MISSING_ENTRIES, PENDING, STREAM_STATE, TRIMMED_PENDING,
};
use crate::storage::live::{LiveStream, PageSize, parse_backlog_range};
use crate::valkey::{Command, Reply, Script, Value};

/// Makes a script that reads the group's place in the stream, from the helpers for that and its own files.
macro_rules! reading_group {
    ($($file:expr),+) => {
        Script::allow_oom(&[IDS, STREAM_STATE, MISSING_ENTRIES, BACKLOG, GROUP_KEYS, OWN_GROUP, READ_GROUP, $($file),+])
    };
}

static JOIN: Script = reading_group!(PLACE_GROUP, include_str!("../lua/join.lua"));
static SEEK: Script = reading_group!(PLACE_GROUP, include_str!("../lua/seek.lua"));
static PURGE: Script = reading_group!(include_str!("../lua/purge.lua"));
static FETCH: Script = reading_group!(include_str!("../lua/fetch.lua"));
static FETCH_BY_KEY: Script =
    reading_group!(TRIMMED_PENDING, PENDING, BRAND, ENTRY_KEY, include_str!("../lua/fetch_by_key.lua"));
static QUEUE_PENDING: Script =
    reading_group!(TRIMMED_PENDING, PENDING, KEYED_EVENTS, include_str!("../lua/queue_pending.lua"));
static HEARTBEAT: Script = reading_group!(TRIMMED_PENDING, PENDING, include_str!("../lua/heartbeat.lua"));
static REDRIVE: Script = reading_group!(include_str!("../lua/redrive.lua"));
static SETTLE: Script = Script::allow_oom(&[
    IDS,
    STREAM_STATE,
    TRIMMED_PENDING,
    GROUP_KEYS,
    OWN_GROUP,
    PENDING,
    include_str!("../lua/settle.lua"),
]);
static TAKE_BACKLOG: Script = Script::allow_oom(&[
    IDS,
    TRIMMED_PENDING,
    GROUP_KEYS,
    OWN_GROUP,
    PENDING,
    KEYED_EVENTS,
    BACKLOG_FRONT,
    include_str!("../lua/take_backlog.lua"),
]);
pub(in crate::groups) static RECORD_LOSS: Script = Script::allow_oom(&[
    IDS,
    TRIMMED_PENDING,
    GROUP_KEYS,
    OWN_GROUP,
    PENDING,
    include_str!("../lua/record_loss.lua"),
]);
static LEAVE: Script = Script::allow_oom(&[
    IDS,
    TRIMMED_PENDING,
    GROUP_KEYS,
    OWN_GROUP,
    PENDING,
    include_str!("../lua/leave.lua"),
]);
pub(in crate::groups) static REMOVE: Script =
    Script::allow_oom(&[STREAM_STATE, GROUP_KEYS, OWN_GROUP, include_str!("../lua/remove.lua")]);

/// Runs the scripts of one group, as one of its members.
#[derive(Clone)]
pub(super) struct GroupScripts {
    pub(super) live: LiveStream,
    pub(super) group: String,
    pub(super) member: String,
    /// The field that the group is ordered by across its members, as far as this member knows.
    pub(super) order_field: Option<String>,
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
        Ok(Self { live: live.clone(), group: group.to_owned(), member: String::new(), order_field: None })
    }

    pub(super) fn key(&self, stored_name: &str) -> String {
        self.live.keys.group_key(self.group.as_bytes(), stored_name)
    }

    fn call(&self, script: &'static Script) -> Command {
        group_script(&self.live, script, self.group.as_bytes(), self.member.as_bytes())
    }

    /// Returns `None` if the key has left `epoch`. `named_field` is what the member orders its own events by.
    pub(super) async fn join(
        &self,
        point: JoinPoint,
        is_rejoining: bool,
        epoch: Option<&Epoch>,
        named_field: Option<&str>,
    ) -> Result<Option<Joined>> {
        let join = self
            .call(&JOIN)
            .arg(point.to_string())
            .arg(is_rejoining)
            .arg(epoch.map(Epoch::as_str))
            .arg(named_field.or(self.order_field.as_deref()))
            .arg(self.order_field.is_some());
        self.live.call(join).await?.maybe(|reply| {
            let [outcome, order_field] = reply.tuple()?;
            let outcome = outcome.text()?;
            Ok(Joined {
                is_new: outcome == "made",
                is_newly_ordered: outcome == "ordered",
                order_field: order_field.maybe(Value::text)?,
            })
        })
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
        if let Some(order_field) = &self.order_field {
            return self.fetch_by_key(order_field, size).await;
        }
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
            backlog: backlog.maybe(parse_backlog_range)?,
            position: events.last().map_or(position.entry_id()?, Event::entry),
            has_pending: pending_count.count()? > 0 || !events.is_empty(),
            is_held_up: false,
            events,
        }))
    }

    async fn fetch_by_key(&self, order_field: &str, size: PageSize) -> Result<Option<GroupPage>> {
        let fetch = size.limit_reply(self.call(&FETCH_BY_KEY).arg(order_field).arg(size.entries()));
        let sent = self.live.connector.reply(self.live.route, fetch).await;
        let reply = sent.inspect_err(|_| self.live.page_caution.begin())?;
        if reply.is_oversized() {
            return Ok(None);
        }
        let mut reader = reply.reader();
        reader.array()?;
        let [backlog, position, pending_count, entries_read, is_held_up] = reader.value()?.tuple()?;
        let backlog = backlog.maybe(parse_backlog_range)?;
        let is_held_up = is_held_up.count()? == 1;
        Ok(Some(GroupPage {
            events: reader.events()?,
            reaches_top: entries_read.count()? < size.entries() as u64 && backlog.is_none() && !is_held_up,
            backlog,
            position: position.entry_id()?,
            has_pending: pending_count.count()? > 0,
            is_held_up,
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

    pub(super) async fn settle(&self, known_claims: u64, settlement: &Settlement<'_>) -> Result<Settled> {
        let Settlement { acks, failures, running_first_attempts, starting } = settlement;
        let starting_first_attempts =
            starting.iter().filter(|attempt| attempt.number == 1).map(|attempt| &attempt.id);
        let mut settle = self
            .call(&SETTLE)
            .arg(known_claims)
            .arg(id_list(running_first_attempts.iter()))
            .arg(id_list(starting_first_attempts))
            .arg(id_list(acks.iter()))
            .arg(self.order_field.is_some());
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

        // Lua would copy each id twice, so the acks go in a command of their own unless they must free keys.
        let has_plain_acks = !acks.is_empty() && self.order_field.is_none();
        let ack = has_plain_acks.then(|| Command::xack(self.live.keys.stream(), &self.group, acks));
        let commands = Vec::from_iter(ack.into_iter().chain([settle]));
        let reply = self.live.connector.call_all(self.live.route, &commands).await?.pop().unwrap_or_default();
        let [may_start, next_ids] = reply.tuple()?;
        Ok(Settled {
            may_start: may_start.count()? == 1,
            next_ids: next_ids.text()?.split_whitespace().map(str::parse).collect::<Result<_>>()?,
        })
    }

    pub(super) async fn heartbeat(&self, request: HeartbeatRequest) -> Result<HeartbeatReply> {
        let heartbeat = self
            .call(&HEARTBEAT)
            .arg(request.claim_after)
            .arg(request.is_first)
            .arg(request.max_taken_over)
            .arg(request.claim_cursor)
            .arg(id_list(request.waiting_ids.iter()));
        let [
            claims,
            ids,
            attempts,
            claim_cursor,
            backlog,
            finished_through,
            taken_over_count,
            order_field,
            unqueued,
        ] = self.live.call(heartbeat).await?.tuple()?;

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
            order_field: order_field.maybe(Value::text)?,
            unqueued: unqueued.maybe(Value::count)?,
        })
    }

    /// `events` must be all of those in `range`, which must be at the front of the backlog.
    pub(super) async fn take_backlog(&self, range: IdRange, events: &[Event]) -> Result<BacklogTake> {
        let order_field = self.order_field.as_deref();
        let take = self.call(&TAKE_BACKLOG).arg(range.after).arg(range.through).arg(order_field);
        let take = match order_field {
            Some(field) => {
                with_keyed_events(take, events.iter().map(|event| (event.entry(), event.get(field))))
            }
            None => take.args(events.iter().map(Event::entry)),
        };
        let [outcome, backlog, withheld_ids] = self.live.call(take).await?.tuple()?;
        let outcome = match &*outcome.text()? {
            "taken" => {
                TakeOutcome::Taken { withheld_ids: withheld_ids.list(Value::entry_id)?.into_iter().collect() }
            }
            "held up" => TakeOutcome::HeldUp,
            _ => TakeOutcome::PeerWasFirst,
        };
        Ok(BacklogTake { outcome, backlog: backlog.maybe(parse_backlog_range)? })
    }

    /// Puts pending events at the ends of their keys' queues, in this order.
    pub(super) async fn queue_pending(&self, ids_and_keys: Vec<(EntryId, Option<&[u8]>)>) -> Result<()> {
        let queue = with_keyed_events(self.call(&QUEUE_PENDING).arg(""), ids_and_keys);
        self.live.call(queue).await.map(drop)
    }

    /// Lets the group go on, unless more events have been left unqueued since the count was this.
    pub(super) async fn note_all_queued(&self, unqueued: u64) -> Result<()> {
        self.live.call(self.call(&QUEUE_PENDING).arg(unqueued)).await.map(drop)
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

/// Adds the arguments that `keyed_events.lua` reads.
fn with_keyed_events<'a>(
    call: Command,
    ids_and_keys: impl IntoIterator<Item = (EntryId, Option<&'a [u8]>)>,
) -> Command {
    ids_and_keys.into_iter().fold(call, |call, (id, key)| call.arg(id).arg(key.is_some()).arg(key))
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
