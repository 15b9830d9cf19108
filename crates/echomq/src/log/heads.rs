//! Finding a key's events without a scan, and bringing the key heads up to date from the merged log.

use std::sync::Arc;

use bytes::Bytes;

use super::{Log, Query, Step, Steps};
use crate::archive::Filter;
use crate::error::{ErrorKind, Result, error};
use crate::id::{EntryId, Window};
use crate::reconcile::{Tiers, View, too_busy};

/// Events noted in one script call.
const NOTE_STEP: usize = 2048;

/// Where a key's events are: the heads list those in `listed`, and any others must be searched for.
pub(super) struct KeyPlan {
    search: Filter,
    ids: Arc<[EntryId]>,
    listed: (EntryId, EntryId),
}

impl KeyPlan {
    /// Cuts `(after, through]` down to its front part that one filter serves.
    pub(super) fn narrow(&self, after: &mut EntryId, through: &mut EntryId, reverse: bool) -> Filter {
        for edge in [self.listed.0, self.listed.1] {
            if *after < edge && edge < *through {
                *if reverse { &mut *after } else { &mut *through } = edge;
            }
        }
        if self.listed.0 <= *after && *through <= self.listed.1 {
            Filter::Ids(Arc::clone(&self.ids))
        } else {
            self.search.clone()
        }
    }
}

fn key_field(view: &View) -> Result<&str> {
    let field = view.policy().and_then(|policy| policy.get_key_field());
    field
        .ok_or_else(|| error!(Invalid, "it has no key field; set one with `emq policy set --key-field NAME`"))
}

pub(super) async fn plan(tiers: &Arc<Tiers>, view: &View, key: Bytes) -> Result<KeyPlan> {
    let field = key_field(view)?;
    let mut plan = KeyPlan {
        search: Filter::Key { field: field.into(), key: key.clone() },
        ids: Arc::new([]),
        listed: Default::default(),
    };
    if tiers.live.connector.is_offline() || !view.facts.current {
        return Ok(plan);
    }
    // Heads that were built before a failover was repaired may have passed over archived events.
    let sound = view.manifest.last_entry() <= view.facts.last_entry();
    let mut head = tiers.live.head(field, &key).await?;
    // A few events are cheaper to search than to note.
    if head.through < head.top && tiers.live.count(head.through, head.top, 0).await? > 64
        || head.through < view.facts.edge()
    {
        match catch_up(tiers).await {
            // A read-only user searches what the heads have not reached.
            Err(error) if error.kind() == ErrorKind::Denied => {}
            caught_up => head = caught_up.and(tiers.live.head(field, &key).await)?,
        }
    }
    let start = head.ids.first().filter(|_| head.more).map_or(EntryId::MIN, |oldest| oldest.before());
    let end = if sound { head.through } else { head.through.min(view.facts.last_entry()) };
    (plan.ids, plan.listed) = (head.ids.into(), (start, end));
    Ok(plan)
}

/// Makes the heads complete through the top as of now. They cover the events that exist: a gap is
/// for readers to report.
pub(super) async fn catch_up(tiers: &Arc<Tiers>) -> Result<()> {
    let view = tiers.reconcile().await?;
    let (field, Some(epoch)) = (key_field(&view)?, &view.facts.epoch) else {
        tiers.volume_for(&view.facts)?;
        return Err(too_busy());
    };
    let live = tiers.live.pinned(view.facts.link);
    let mut after = live.head(field, b"").await?.through;
    let window = Window::between(after, view.facts.top);
    let mut steps =
        Steps::start(tiers, Query { fields: Some([field.to_owned()].into()), ..Query::of(window) });
    let mut note = async |events: &[crate::Event], through: EntryId| {
        if after < through {
            let reached = live.note_heads(field, epoch, (after, through), events).await?;
            after = reached.filter(|reached| *reached >= through).ok_or_else(too_busy)?;
        }
        Result::Ok(())
    };
    while let Some(step) = steps.next().await? {
        match step {
            Step::Events(events) => {
                for events in events.chunks(NOTE_STEP) {
                    note(events, events[events.len() - 1].entry()).await?;
                }
            }
            Step::Reached(through) => note(&[], through).await?,
            Step::Gap(_) | Step::Interrupted(_) | Step::RolledBack(_) => {}
        }
    }
    Ok(())
}

impl Log {
    /// The heads are built now, so that a sweep which discards finds them able to follow.
    pub(crate) async fn set_policy(&self, policy: &crate::Policy) -> Result<()> {
        self.tiers.set_policy(Some(policy)).await?;
        if policy.get_key_field().is_some() { catch_up(&self.tiers).await } else { Ok(()) }
    }

    /// The key field, and the id of a key's last event, even if that event is no longer kept.
    pub(crate) async fn key_head(&self, key: &[u8]) -> Result<(String, Option<EntryId>)> {
        let view = self.tiers.view(Some(EntryId::MAX)).await?;
        let field = key_field(&view)?;
        let mut head = self.tiers.live.head(field, key).await?;
        if head.through < view.top() || !view.facts.current {
            match catch_up(&self.tiers).await {
                Err(error) if error.kind() == ErrorKind::Denied => return Ok((field.to_owned(), None)),
                caught_up => head = caught_up.and(self.tiers.live.head(field, key).await)?,
            }
        }
        Ok((field.to_owned(), head.ids.last().copied()))
    }
}
