//! Describes a stream's groups for an operator: how far behind each is, and whether it holds memory.

use serde::Serialize;

use crate::log::{may_have_skipped, unrecorded_gap};
use crate::model::error::{Result, error};
use crate::model::id::{EntryId, Gap, IdRange};
use crate::model::metric_label;
use crate::storage::live::{
    DEAD_LETTER_KEYS, GroupState, LiveStream, RELEASED, WAITING, parse_backlog_range,
};
use crate::storage::sync::{StorageView, StreamStorage};
use crate::valkey::{Command, Value};

/// Up to this many live entries are counted one by one, since the server's own figure for lag can be wrong.
const MAX_COUNTED: u64 = 5000;
/// A member shows life every second. One that has been silent for this long is taken to have stopped.
const SILENT_MEMBER_MS: u64 = 30_000;

/// One consumer group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// Events that no member has been given yet, in memory or in the archive. `None` is "unknown".
    pub lag: Option<u64>,
    /// Those of them that wait for it in the archive, where a stock member gets them only through the gateway. `None` is "unknown".
    pub owed: Option<u64>,
    /// Events that members have and have not finished.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
    /// Members that the server knows of.
    pub members: u64,
    /// Whether retention would trim more but for this group.
    pub holds_memory: bool,
    /// Events that it was due and that are gone for good.
    pub lost: Vec<Gap>,
    /// The field by which it keeps order [across its members](crate::Group::across_members), if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_by: Option<String>,
    /// How many of the pending events wait behind an earlier one of their key.
    #[serde(skip_serializing_if = "is_zero")]
    pub waiting: u64,
    /// A stock client may give a group any bytes as its name, and `name` shows only those that are text.
    #[serde(skip)]
    exact_name: Vec<u8>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Returns a metric label that no other group of its stream has.
pub fn group_label(group: &GroupInfo) -> String {
    metric_label::label(&group.exact_name)
}

pub(crate) async fn describe(storage: &StreamStorage, view: &StorageView) -> Result<Vec<GroupInfo>> {
    let mut groups = Vec::new();
    for group in &view.live_state.groups {
        groups.push(describe_one(storage, view, group).await?);
    }
    Ok(groups)
}

async fn describe_one(storage: &StreamStorage, view: &StorageView, group: &GroupState) -> Result<GroupInfo> {
    let live = &storage.live;
    let key = |stored_name| live.keys.group_key(&group.name, stored_name);
    let commands = [
        Command::read("LRANGE").arg(key("owed")).args(["0", "-1"]),
        Command::read("HLEN").arg(key("held")),
        Command::read("XLEN").arg(key(DEAD_LETTER_KEYS[0])),
        Command::read("XLEN").arg(key(DEAD_LETTER_KEYS[1])),
        Command::read("HGETALL").arg(key("lost")),
        Command::read("XPENDING").arg(live.keys.stream()).arg(&group.name),
        Command::read("HGET").arg(key("state")).arg("order_by"),
        Command::read("HLEN").arg(key("key-waiting")),
    ];
    let replies = Value::Array(live.connector.call_all(live.route, &commands).await?);
    let [
        backlog,
        trimmed_pending,
        dead_letters,
        later_dead_letters,
        losses,
        pending_summary,
        order_by,
        waiting,
    ] = replies.tuple()?;
    let backlog = backlog.list(parse_backlog_range)?;

    let [_count, oldest_pending, _newest, counts_by_owner] = pending_summary.tuple()?;
    let owners = counts_by_owner
        .maybe(|counts| counts.list(|count| count.tuple().and_then(|[owner]| owner.bytes())))?;
    let non_members = owners.iter().flatten().filter(|owner| *owner == WAITING || *owner == RELEASED).count();
    let needs_entries_after = match oldest_pending.maybe(Value::entry_id)? {
        Some(oldest_pending) => oldest_pending.before().min(group.position),
        None => group.position,
    };
    Ok(GroupInfo {
        name: String::from_utf8_lossy(&group.name).into_owned(),
        owed: owed(storage, view, group, backlog.clone()).await?,
        lag: lag(storage, view, group, backlog).await?,
        pending: group.pending + trimmed_pending.count()?,
        dead: dead_letters.count()? + later_dead_letters.count()?,
        members: group.consumers.saturating_sub(non_members as u64),
        order_by: order_by.maybe(Value::text)?,
        waiting: waiting.count()?,
        holds_memory: holds_memory(live, view, needs_entries_after).await?,
        lost: parse_losses(losses)?,
        exact_name: group.name.to_vec(),
    })
}

/// A group with unfinished events that only the archive has.
pub(crate) struct WaitingInArchive {
    pub(crate) group: String,
    pub(crate) owed: u64,
    pub(crate) trimmed_pending: u64,
    /// Whether a member that can read the archive is running: one of our own, or a stock one at the gateway.
    pub(crate) has_member: bool,
}

pub(crate) async fn waiting_in_archive(
    storage: &StreamStorage,
    view: &StorageView,
) -> Result<Vec<WaitingInArchive>> {
    let live = &storage.live;
    let mut waiting = Vec::new();
    for group in &view.live_state.groups {
        let key = |stored_name| live.keys.group_key(&group.name, stored_name);
        let commands = [
            Command::read("LRANGE").arg(key("owed")).args(["0", "-1"]),
            Command::read("HLEN").arg(key("held")),
            Command::read("HGETALL").arg(key("state")),
        ];
        let replies = Value::Array(live.connector.call_all(live.route, &commands).await?);
        let [backlog, trimmed_pending, members] = replies.tuple()?;
        let owed = owed(storage, view, group, backlog.list(parse_backlog_range)?).await?;
        let (owed, trimmed_pending) = (owed.unwrap_or(0), trimmed_pending.count()?);
        if owed + trimmed_pending == 0 {
            continue;
        }

        let mut has_member = false;
        for (_, seen_ms) in members
            .record()?
            .into_pairs()
            .filter(|(field, _)| field.starts_with("seen:") || field == "gateway")
        {
            has_member |= view.live_state.now_ms.saturating_sub(seen_ms.count()?) < SILENT_MEMBER_MS;
        }
        waiting.push(WaitingInArchive {
            group: String::from_utf8_lossy(&group.name).into_owned(),
            owed,
            trimmed_pending,
            has_member,
        });
    }
    Ok(waiting)
}

/// Returns `None` if this client lacks the store that could tell.
async fn owed(
    storage: &StreamStorage,
    view: &StorageView,
    group: &GroupState,
    mut backlog: Vec<IdRange>,
) -> Result<Option<u64>> {
    // The group's next read, or the next sweep, would add this range to its backlog.
    if may_have_skipped(view, group.position, group.entries_read) {
        backlog.push(IdRange::new(group.position, view.live_state.removed_through()));
    }
    let backlog = IdRange::join(backlog);
    if !view.has_history() {
        let is_in_another_store = view.live_state.store_url.is_some() && !backlog.is_empty();
        return Ok((!is_in_another_store).then_some(0));
    }
    let mut owed = 0;
    for range in backlog {
        owed += storage.volume_for(&view.live_state)?.count(&view.manifest, range).await?;
    }
    Ok(Some(owed))
}

fn parse_losses(hash: Value) -> Result<Vec<Gap>> {
    let mut losses: Vec<Gap> = Vec::new();
    for json in hash.record()?.into_values() {
        let gap = serde_json::from_slice(&json.bytes()?);
        losses.push(
            gap.map_err(|cause| error!(Corrupt, "a group's record of a loss: {cause}").caused_by(cause))?,
        );
    }
    losses.sort_by_key(|gap| gap.after);
    Ok(losses)
}

/// Returns `None` if the number cannot be known.
async fn lag(
    storage: &StreamStorage,
    view: &StorageView,
    group: &GroupState,
    mut backlog: Vec<IdRange>,
) -> Result<Option<u64>> {
    let live_state = &view.live_state;
    let missing_through = live_state.removed_through().max(live_state.absent_through);
    // The group's next read would add this range to its backlog.
    if may_have_skipped(view, group.position, group.entries_read) {
        backlog.push(IdRange::new(group.position, missing_through));
    }

    let mut archived_lag = 0;
    for range in IdRange::join(backlog) {
        if !is_countable_in_archive(view, range) {
            return Ok(None);
        }
        archived_lag += storage.volume_for(live_state)?.count(&view.manifest, range).await?;
    }
    let live_lag = count_live_after(&storage.live, view, group, group.position.max(missing_through)).await?;
    Ok(live_lag.map(|live_lag| archived_lag + live_lag))
}

fn is_countable_in_archive(view: &StorageView, range: IdRange) -> bool {
    let has_unrecorded_gap = unrecorded_gap(view).is_some_and(|gap| gap.overlaps(range));
    // Where entries have gone from the middle, the backlog can reach into unarchived ones that are still live.
    let reaches_live =
        range.through > view.manifest.last_archived_id().max(view.live_state.removed_through());
    view.has_history() && !has_unrecorded_gap && !reaches_live && range.after >= view.manifest.floor
}

async fn count_live_after(
    live: &LiveStream,
    view: &StorageView,
    group: &GroupState,
    after: EntryId,
) -> Result<Option<u64>> {
    let live_state = &view.live_state;
    if after == live_state.removed_through() {
        return Ok(Some(live_state.length));
    }
    let counted = live.count(IdRange::new(after, live_state.top), MAX_COUNTED).await?;
    if counted <= MAX_COUNTED {
        return Ok(Some(counted));
    }
    // There are too many to count, so the server's figure is used if nothing speaks against it.
    let no_deletion_ahead = live_state.max_deleted_id <= after;
    Ok(group.lag.filter(|lag| no_deletion_ahead && (counted..=live_state.length).contains(lag)))
}

/// Returns whether the first entry that a group needs is one that the policy would have trimmed.
async fn holds_memory(live: &LiveStream, view: &StorageView, needs_entries_after: EntryId) -> Result<bool> {
    let live_state = &view.live_state;
    let Some(policy) = view.policy().filter(|policy| !policy.get_pass_groups()) else {
        return Ok(false);
    };
    let Some(first_needed) = live.oldest_after(needs_entries_after, live_state).await? else {
        return Ok(false);
    };
    let age_ms = live_state.now_ms.saturating_sub(first_needed.ms());
    if policy.get_max_age().is_some_and(|max_age| u128::from(age_ms) > max_age.as_millis()) {
        return Ok(true);
    }

    let mut max_entries = policy.get_max_len().unwrap_or(u64::MAX);
    if let Some(max_bytes) = policy.get_max_bytes() {
        let bytes_per_entry = live.memory_usage().await? / live_state.length.max(1);
        max_entries = max_entries.min(max_bytes / bytes_per_entry.max(1));
    }
    let excess = live_state.length.saturating_sub(max_entries).min(MAX_COUNTED);
    if excess == 0 {
        return Ok(false);
    }
    // The group is in the way if fewer entries lie behind it than must go. After a sweep, few are left to count.
    let finished =
        live.count(IdRange::new(live_state.removed_through(), needs_entries_after), excess).await?;
    Ok(finished < excess)
}
