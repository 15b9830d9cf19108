//! Lists the events that a group's members have been given and have not finished.

use std::time::Duration;

use futures::{TryStreamExt, stream};

use super::scripts::{GroupScripts, parse_past_attempts};
use crate::model::error::Result;
use crate::model::id::{EntryId, EventId};
use crate::model::items::Items;
use crate::storage::live::{LiveStream, RELEASED, WAITING};
use crate::valkey::{Command, Value};

const EVENTS_PER_PAGE: usize = 1000;

/// An event that a group has been given and has not finished.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PendingEvent {
    /// Its id.
    pub id: EventId,
    /// The member that has it, or `None` if it waits for any member to take it, or for its turn.
    pub member: Option<String>,
    /// Whether it waits behind an earlier event of its key, in a group that is [ordered](crate::Group::across_members).
    pub is_waiting_for_key: bool,
    /// The time since the server last gave it out or heard of it. It is `None` once the event has left
    /// memory, or its member has left the group.
    pub idle: Option<Duration>,
    /// How many attempts at it have failed, or been cut short, or are retries under way.
    pub attempts: u32,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

/// Where the listing goes on.
enum NextPage {
    /// In the hash of trimmed pending events, at this cursor.
    Trimmed(u64),
    /// In Valkey's own list, at this id.
    Live(EntryId),
    End,
}

pub(crate) fn pending(live: &LiveStream, group: &str) -> Items<PendingEvent> {
    let scripts = GroupScripts::for_operator(live, group);
    let pages = stream::once(async move {
        let scripts = scripts?;
        scripts.require_group().await?;
        Result::<_>::Ok(stream::try_unfold((scripts, NextPage::Trimmed(0)), async |(scripts, next_page)| {
            let (mut events, next_page) = match next_page {
                NextPage::Trimmed(cursor) => trimmed_page(&scripts, cursor).await?,
                NextPage::Live(start) => live_page(&scripts, start).await?,
                NextPage::End => return Result::<_>::Ok(None),
            };
            add_attempts(&scripts, &mut events).await?;
            Ok(Some((stream::iter(events.into_iter().map(Ok)), (scripts, next_page))))
        }))
    });
    Items::new(pages.try_flatten().try_flatten())
}

fn pending_event(
    live: &LiveStream,
    id: EntryId,
    member: Value,
    idle: Option<Duration>,
) -> Result<PendingEvent> {
    let owner = member.text()?;
    let is_waiting_for_key = owner == WAITING;
    // A member that leaves marks its events as given out long ago, so that peers take them at once.
    let idle = idle.filter(|_| owner != RELEASED);
    let member = Some(owner).filter(|owner| owner != RELEASED && !is_waiting_for_key);
    Ok(PendingEvent {
        id: live.keys.as_written(id),
        member,
        is_waiting_for_key,
        idle,
        attempts: 0,
        error: None,
    })
}

async fn trimmed_page(scripts: &GroupScripts, cursor: u64) -> Result<(Vec<PendingEvent>, NextPage)> {
    let (cursor, owners) = scripts.live.scan_hash(&scripts.key("held"), cursor).await?;
    let mut events = Vec::new();
    for (id, member) in owners {
        events.push(pending_event(&scripts.live, id.parse()?, member, None)?);
    }
    events.sort_by_key(|event| event.id);
    Ok((events, if cursor == 0 { NextPage::Live(EntryId::MIN) } else { NextPage::Trimmed(cursor) }))
}

async fn live_page(scripts: &GroupScripts, start: EntryId) -> Result<(Vec<PendingEvent>, NextPage)> {
    let live = &scripts.live;
    let list = Command::read("XPENDING").arg(live.keys.stream()).arg(&scripts.group);
    let events = live.call(list.arg(start).arg("+").arg(EVENTS_PER_PAGE)).await?.list(|entry| {
        let [id, member, idle_ms] = entry.tuple()?;
        pending_event(live, id.entry_id()?, member, Some(Duration::from_millis(idle_ms.count()?)))
    })?;
    let next_start = events.get(EVENTS_PER_PAGE - 1).and_then(|last| last.id.entry().successor());
    Ok((events, next_start.map_or(NextPage::End, NextPage::Live)))
}

async fn add_attempts(scripts: &GroupScripts, events: &mut [PendingEvent]) -> Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let read =
        Command::read("HMGET").arg(scripts.key("tries")).args(events.iter().map(|event| event.id.entry()));
    for (event, past) in events.iter_mut().zip(scripts.live.call(read).await?.list(parse_past_attempts)?) {
        event.attempts = past.count;
        event.error = past.last_error;
    }
    Ok(())
}
