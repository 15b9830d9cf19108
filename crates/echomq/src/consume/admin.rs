//! Looking at groups from outside: their lag, their dead letters, their removal.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::server::{Server, range};
use crate::connector::{Command, Reply, Value};
use crate::error::{Result, error};
use crate::event::Event;
use crate::id::{EntryId, Gap};
use crate::items::Items;
use crate::keys::check_name;
use crate::live::{GroupFacts, Live};
use crate::reconcile::{Tiers, View};

/// Lag up to this is counted entry by entry, since the server's own figure can be wrong.
const COUNTED_LAG: u64 = 5000;

/// One consumer group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// Events that no member has been given yet, in memory or in the archive. `None` is "unknown".
    pub lag: Option<u64>,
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
}

/// An event that a group gave up on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// A copy of the event.
    pub event: Event,
    /// How many attempts were made.
    pub attempts: u32,
    /// Why the last one failed.
    pub error: String,
}

/// Stock clients' groups can have any name, so only our own markers are refused.
pub(super) fn check_group(name: &str) -> Result<()> {
    if name.starts_with('~') {
        return Err(error!(Invalid, "a group's name cannot start with ~"));
    }
    check_name("group", &name.replace([':', '/', '{', '}', ' '], "_"))
}

fn server(live: &Live, group: &str) -> Result<Server> {
    check_group(group)?;
    Ok(Server { live: live.clone(), group: group.to_owned(), member: String::new() })
}

pub(crate) async fn remove(live: &Live, group: &str) -> Result<bool> {
    server(live, group)?.remove().await
}

pub(crate) async fn redrive(live: &Live, group: &str) -> Result<u64> {
    let (server, mut total) = (server(live, group)?, 0);
    // Those that die again meanwhile are left for the next time.
    let newest = Command::read("XREVRANGE").arg(server.key("dead")).args(["+", "-", "COUNT", "1"]);
    let through = live
        .connector
        .reply(live.route, newest)
        .await?
        .events()?
        .pop()
        .map_or(EntryId::MIN, |letter| letter.entry());
    while let moved @ 1.. = server.redrive(through).await? {
        total += moved;
    }
    Ok(total)
}

pub(crate) fn dead_letters(live: &Live, group: &str) -> Items<DeadLetter> {
    let pages = stream::try_unfold((server(live, group), Some(EntryId::MIN)), async |(server, start)| {
        let (server, Some(start)) = (server?, start) else { return Ok(None) };
        let (live, group) = (&server.live, &server.group);
        if start == EntryId::MIN && !live.facts().await?.groups.iter().any(|found| found.name == *group) {
            return Err(error!(NotFound, "{}: it has no group {group}", live.keys.name));
        }
        let letters = live.connector.xrange(server.key("dead"), start..=EntryId::MAX, 16).await?;
        let next = letters.last().and_then(|letter| letter.entry().successor());
        Ok(Some((stream::iter(letters).map(|letter| dead_letter(&letter)), (Ok(server), next))))
    });
    Items::new(pages.try_flatten())
}

fn dead_letter(letter: &Event) -> Result<DeadLetter> {
    let field = |name| letter.get(name).unwrap_or_default();
    Ok(DeadLetter {
        event: Reply::unpack(field("event").to_vec().into())?,
        attempts: Value::Bytes(field("attempts").to_vec().into()).count()?.try_into().unwrap_or(u32::MAX),
        error: String::from_utf8_lossy(field("error")).into_owned(),
    })
}

pub(crate) async fn describe(tiers: &Tiers, view: &View) -> Result<Vec<GroupInfo>> {
    let mut groups = Vec::new();
    for group in &view.facts.groups {
        groups.push(describe_one(tiers, view, group).await?);
    }
    Ok(groups)
}

async fn describe_one(tiers: &Tiers, view: &View, group: &GroupFacts) -> Result<GroupInfo> {
    let live = &tiers.live;
    let own = |verb, suffix| Command::read(verb).arg(live.keys.of_group(&group.name, suffix));
    let oldest = Command::read("XPENDING").arg(live.keys.stream()).arg(&group.name);
    let commands = [
        own("LRANGE", "owed").args(["0", "-1"]),
        own("HLEN", "held"),
        own("XLEN", "dead"),
        own("HGETALL", "lost"),
        oldest,
    ];
    let replies = live.connector.pipeline(live.route, &commands).await?.replies;
    let [owed, held, dead, lost, pending] =
        Value::Array(replies.iter().map(Reply::value).collect::<Result<_>>()?).tuple()?;

    let gap = |gap: Value| {
        serde_json::from_slice(&gap.bytes()?)
            .map_err(|cause| error!(Corrupt, "a group's record of a loss: {cause}"))
    };
    let mut lost: Vec<Gap> = lost.record()?.into_values().map(gap).collect::<Result<_>>()?;
    lost.sort_by_key(|gap| gap.after);
    let [_, oldest] = pending.tuple()?;
    let needs_after =
        oldest.maybe(Value::entry_id)?.map_or(group.position, |oldest| oldest.before().min(group.position));
    Ok(GroupInfo {
        name: String::from_utf8_lossy(&group.name).into_owned(),
        lag: lag(tiers, view, group, owed.list(range)?).await?,
        pending: group.pending + held.count()?,
        dead: dead.count()?,
        members: group.consumers,
        holds_memory: holds_memory(live, view, needs_after).await?,
        lost,
    })
}

async fn lag(
    tiers: &Tiers,
    view: &View,
    group: &GroupFacts,
    mut owed: Vec<(EntryId, EntryId)>,
) -> Result<Option<u64>> {
    let (facts, manifest) = (&view.facts, &view.manifest);
    let edge = facts.edge().max(facts.absent);
    if crate::log::may_have_skipped(view, group.position, group.read) {
        owed.push((group.position, edge));
    }
    let mut lag = 0;
    for (after, through) in owed {
        let archived = view.has_history()
            && crate::log::unrecorded_gap(view).is_none_or(|gap| !gap.overlaps(after, through));
        if !archived || after < manifest.floor {
            return Ok(None);
        }
        lag += tiers.volume_for(facts)?.count(manifest, after, through).await?;
    }
    let after = group.position.max(edge);
    if after == facts.edge() {
        return Ok(Some(lag + facts.length));
    }
    let unread = match tiers.live.count(after, facts.top, COUNTED_LAG).await? {
        counted @ ..=COUNTED_LAG => Some(counted),
        counted => group.lag.filter(|lag| (counted..=facts.length).contains(lag) && facts.deleted <= after),
    };
    Ok(unread.map(|unread| lag + unread))
}

/// Whether the first entry that a group needs is one that the policy would have trimmed.
async fn holds_memory(live: &Live, view: &View, needs_after: EntryId) -> Result<bool> {
    let (facts, Some(policy)) = (&view.facts, view.policy().filter(|policy| !policy.get_pass_groups()))
    else {
        return Ok(false);
    };
    let Some(needed) = live.oldest_after(needs_after, facts).await? else { return Ok(false) };
    if policy
        .get_max_age()
        .is_some_and(|age| u128::from(facts.now_ms.saturating_sub(needed.ms())) > age.as_millis())
    {
        return Ok(true);
    }
    let mut room = policy.get_max_len().unwrap_or(u64::MAX);
    if let Some(bytes) = policy.get_max_bytes() {
        room = room.min(bytes / (live.memory().await? / facts.length.max(1)).max(1));
    }
    let excess = facts.length.saturating_sub(room);
    // After a sweep, little that it does not need is left to count.
    let enough = excess.min(COUNTED_LAG);
    Ok(excess > 0 && live.count(facts.edge(), needs_after, enough).await? < enough)
}
