//! An erasure from its start to its check, and the preview of one.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;

use super::copies::{Action, Copies};
use super::selection::{Selection, Selector};
use crate::log::{Query, ReadStep, start_read};
use crate::maintenance::actions::erase::{finish, free_memory, withdraw_table};
use crate::maintenance::archive_to_top::archive_only;
use crate::model::error::{Result, error};
use crate::model::event::Event;
use crate::model::id::{EntryId, EventId, IdRange, Window};
use crate::model::policy::Policy;
use crate::model::retry::{Retry, too_busy};
use crate::storage::CrashPoint;
use crate::storage::archive::{Change, MAX_IDS_PER_LIST};
use crate::storage::sync::{
    AbsentStream, StorageView, StreamStorage, SyncStatus, apply_patterns, observe, policy_in_force,
    reconcile_unless_gone,
};

const SAMPLE_EVENTS: usize = 5;

/// What an erasure did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erasure {
    /// How many events of the log.
    pub events: u64,
    /// The first of them.
    pub first: Option<EventId>,
    /// The last of them.
    pub last: Option<EventId>,
    /// The first few of them. Only a preview has these.
    pub sample: Vec<Event>,
    /// How many segments hold them, and are rewritten. A preview leaves out the events that are not archived yet.
    pub segments: u64,
    /// How many dead letters, replaced files and the like hold such events, which the log itself may no longer have.
    pub copies: u64,
    /// Whether an earlier erasure was cut short, and is finished along with this one.
    pub resumes: bool,
}

impl Erasure {
    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.events == 0 && self.copies == 0 && !self.resumes
    }

    fn count(&mut self, events: &[Event]) {
        self.events += events.len() as u64;
        self.first = self.first.or(events.first().map(Event::id));
        self.last = events.last().map(Event::id).or(self.last);
    }
}

/// It writes nothing.
pub(crate) async fn preview_erasure(storage: &Arc<StreamStorage>, selection: &Selection) -> Result<Erasure> {
    let view = observe(storage).await?;
    let policy = policy_in_force(storage, &view).await?;
    let preview =
        survey(storage, &view, &selector_for(storage, &view, policy.as_ref(), selection)?, end_of(&view))
            .await?;
    if !preview.is_empty() {
        require_archiving(&view, policy.as_ref())?;
    }
    Ok(preview)
}

pub(crate) async fn erase(storage: &Arc<StreamStorage>, selection: &Selection) -> Result<Erasure> {
    let mut retry = Retry::for_race();
    let mut done = Erasure::default();
    loop {
        let view = apply_patterns(storage, AbsentStream::Leave).await?;
        match try_erase(storage, &view, selection, &mut done).boxed().await {
            Err(error)
                if storage
                    .volume
                    .as_ref()
                    .is_some_and(|volume| volume.is_plan_outdated(&view.manifest, &error)) =>
            {
                retry.after_failure(error).await?;
            }
            erased => return erased.map(|()| done),
        }
    }
}

async fn try_erase(
    storage: &Arc<StreamStorage>,
    start: &StorageView,
    selection: &Selection,
    done: &mut Erasure,
) -> Result<()> {
    let selector = selector_for(storage, start, start.policy(), selection)?;
    let found = survey(storage, start, &selector, end_of(start)).await?;
    if found.is_empty() {
        // A replica that was behind may have brought back the bytes of an earlier erasure.
        return free_memory(storage).await;
    }
    require_archiving(start, start.policy())?;
    let volume = storage.volume_for(&start.live_state)?;
    volume.check_may_delete().await?;
    done.copies = done.copies.max(found.copies);
    done.resumes |= found.resumes && done.events == 0;

    // Every erased event is archived first. So no archiver can come across one later, and no count has a hole.
    archive_only(storage).await?;
    commit_matching_ids(storage, start, &selector, done).await?;
    done.segments += finish(storage).await?;

    let view = reconcile_unless_gone(storage).await?;
    let copies =
        Copies { storage, view: &view, selector: &selector, through: end_of(start), action: Action::Count };
    if copies.search().await? > 0 {
        withdraw_table(volume, &view.manifest).await?;
        Copies { action: Action::Erase, ..copies }.search().await?;
        // A generation with no ids has the snapshots, the saved positions and the caches of those copies deleted too.
        commit_ids(storage, start, &[]).await?;
        finish(storage).await?;
    }

    // Once an erasure is finished, reads no longer leave out its ids. So this search shows what is really there.
    let left = survey(storage, &reconcile_unless_gone(storage).await?, &selector, end_of(start)).await?;
    match left.events + left.copies {
        0 => Ok(()),
        count => Err(error!(
            Unavailable,
            "{count} of the events or their copies are still there; run the erasure again"
        )),
    }
}

fn end_of(view: &StorageView) -> EntryId {
    view.top().max(view.manifest.last_gap_end())
}

fn selector_for(
    storage: &StreamStorage,
    view: &StorageView,
    policy: Option<&Policy>,
    selection: &Selection,
) -> Result<Selector> {
    if storage.live.connector.is_offline() {
        return Err(error!(Invalid, "an erasure needs the server too, and the bus is offline"));
    }
    if view.status == SyncStatus::Detached {
        return Err(error!(
            Conflict,
            "its history was detached; first `emq archive attach` must continue that, or `emq rm --purge` delete it"
        ));
    }
    Selector::new(selection, policy.and_then(Policy::get_key_field))
}

fn require_archiving(view: &StorageView, policy: Option<&Policy>) -> Result<()> {
    if view.is_gone() || policy.is_some_and(|policy| !policy.get_discard()) {
        return Ok(());
    }
    Err(error!(
        Invalid,
        "an erasure also takes the events around the erased ones out of memory, so the stream needs a policy that \
         archives; `emq policy set` gives it one"
    ))
}

/// Searches the log as far as `through`, and everything outside it.
async fn survey(
    storage: &Arc<StreamStorage>,
    view: &StorageView,
    selector: &Selector,
    through: EntryId,
) -> Result<Erasure> {
    let mut found = Erasure { resumes: view.manifest.erasures.is_unfinished(), ..Erasure::default() };
    let mut files = BTreeSet::new();
    let mut read = start_read(storage, selector.query(Window::ALL.through(through)));
    // What lies in a gap is not in the log, so gaps are passed over.
    while let Some(step) = read.next().await? {
        let ReadStep::Events(events) = step else { continue };
        found.count(&events);
        found.sample.extend(events.iter().take(SAMPLE_EVENTS - found.sample.len()).map(Event::detached));
        let segments =
            events.iter().flat_map(|event| view.manifest.segments_in(IdRange::only(event.entry())));
        files.extend(segments.map(|segment| &segment.file));
    }
    found.segments = files.len() as u64;
    found.copies = Copies { storage, view, selector, through, action: Action::Count }.search().await?;
    Ok(found)
}

async fn commit_matching_ids(
    storage: &Arc<StreamStorage>,
    start: &StorageView,
    selector: &Selector,
    done: &mut Erasure,
) -> Result<()> {
    let query = Query { fields: Some(Arc::default()), ..selector.query(Window::ALL.through(end_of(start))) };
    let mut read = start_read(storage, query);
    let mut ids = Vec::new();
    let mut found = done.clone();
    loop {
        let step = read.next().await?;
        if let Some(ReadStep::Events(events)) = &step {
            found.count(events);
            ids.extend(events.iter().map(Event::entry));
        }
        // A step has at most a row group's events, so a list stays within its limit.
        if ids.len() >= MAX_IDS_PER_LIST / 2 || (step.is_none() && !ids.is_empty()) {
            commit_ids(storage, start, &std::mem::take(&mut ids)).await?;
            *done = found.clone();
        }
        if step.is_none() {
            return Ok(());
        }
    }
}

async fn commit_ids(storage: &StreamStorage, start: &StorageView, ids: &[EntryId]) -> Result<()> {
    let volume = storage.volume_for(&start.live_state)?;
    let list = volume.upload_erased_ids(ids).await?;
    let mut retry = Retry::for_race();
    loop {
        let manifest = volume.refresh().await?;
        // After a wipe or in another history, these ids may come to be those of other events.
        if manifest.history != start.manifest.history || list.range.through > manifest.last_archived_id() {
            return Err(too_busy());
        }
        if volume.commit(&manifest, vec![Change::Erase(list.clone())]).await?.is_some() {
            CrashPoint::ErasureCommitted.reach();
            return Ok(());
        }
        retry.after_lost_race().await?;
    }
}
