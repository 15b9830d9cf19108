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
use crate::storage::archive::{Change, ErasedList, MAX_IDS_PER_LIST, Manifest};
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
    let start = apply_patterns(storage, AbsentStream::Leave).await?;
    let mut view = start.clone();
    loop {
        let Err(error) = try_erase(storage, &view, selection, end_of(&start), &mut done).boxed().await else {
            return Ok(done);
        };
        if !storage.volume.as_ref().is_some_and(|volume| volume.is_plan_outdated(&view.manifest, &error)) {
            return Err(error);
        }
        retry.after_failure(error).await?;
        view = reconcile_unless_gone(storage).await?;
        require_same_history(&start, &view.manifest)?;
    }
}

/// Events after `through` were appended once the erasure had begun, and stay.
async fn try_erase(
    storage: &Arc<StreamStorage>,
    start: &StorageView,
    selection: &Selection,
    through: EntryId,
    done: &mut Erasure,
) -> Result<()> {
    let selector = selector_for(storage, start, start.policy(), selection)?;
    let found = survey(storage, start, &selector, through).await?;
    if found.is_empty() {
        // A replica that was behind may have brought back the bytes of an earlier erasure.
        return free_memory(storage).await;
    }
    require_archiving(start, start.policy())?;
    storage.volume_for(&start.live_state)?.check_may_delete().await?;
    done.copies = done.copies.max(found.copies);
    done.resumes |= found.resumes && done.events == 0;

    // Every erased event is archived first. So no archiver can come across one later, and no count has a hole.
    archive_only(storage).await?;
    commit_matching_ids(storage, start, &selector, through, done).await?;
    done.segments += finish(storage).await?;
    erase_copies(storage, start, &selector, through).await?;

    // Once an erasure is finished, reads no longer leave out its ids. So this search shows what is really there.
    let end = reconcile_unless_gone(storage).await?;
    require_same_history(start, &end.manifest)?;
    let left = survey(storage, &end, &selector, through).await?;
    match left.events + left.copies {
        0 => Ok(()),
        count => Err(error!(
            Unavailable,
            "{count} of the events or their copies are still there; run the erasure again"
        )),
    }
}

/// Erases the copies that the log's ids have not led to.
async fn erase_copies(
    storage: &StreamStorage,
    start: &StorageView,
    selector: &Selector,
    through: EntryId,
) -> Result<()> {
    let view = reconcile_unless_gone(storage).await?;
    let found = Copies { storage, view: &view, selector, through, action: Action::Count }.search().await?;
    if found.count == 0 {
        return Ok(());
    }
    // A generation with no ids has the snapshots, the saved positions and the caches of those copies deleted too.
    // It is committed first, since after a kill there may be no copy left to show that this is still to do.
    let volume = storage.volume_for(&view.live_state)?;
    let mut no_ids = volume.upload_erased_ids(&[]).await?;
    if found.has_set_aside_entry {
        // This has the server trimmed that far. The entry's id cannot be listed, since an archived event may share it.
        no_ids.range = IdRange::new(view.manifest.last_archived_id(), view.manifest.last_archived_id());
    }
    commit_list(storage, start, &no_ids).await?;

    let view = reconcile_unless_gone(storage).await?;
    withdraw_table(volume, &view.manifest).await?;
    Copies { storage, view: &view, selector, through, action: Action::Erase }.search().await?;
    CrashPoint::CopiesErased.reach();

    // An archiver may have finished that generation while some copies were still there.
    commit_list(storage, start, &no_ids).await?;
    finish(storage).await.map(drop)
}

/// In another history, the same ids are those of other events.
fn require_same_history(start: &StorageView, latest: &Manifest) -> Result<()> {
    if start.manifest.history == latest.history {
        return Ok(());
    }
    Err(error!(
        Conflict,
        "a new history began during the erasure; run it again by a key or a condition, which reach the earlier ones too"
    ))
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
        "nothing was erased from it: an erasure moves the events around the erased ones to the archive, so the stream \
         needs a policy that archives; `emq policy set` gives it one"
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
        let ReadStep::Events(mut events) = step else { continue };
        events.retain(|event| selector.has_key(event));
        found.count(&events);
        found.sample.extend(events.iter().take(SAMPLE_EVENTS - found.sample.len()).map(Event::detached));
        let segments =
            events.iter().flat_map(|event| view.manifest.segments_in(IdRange::only(event.entry())));
        files.extend(segments.map(|segment| &segment.file));
    }
    found.segments = files.len() as u64;
    found.copies = Copies { storage, view, selector, through, action: Action::Count }.search().await?.count;
    Ok(found)
}

async fn commit_matching_ids(
    storage: &Arc<StreamStorage>,
    start: &StorageView,
    selector: &Selector,
    through: EntryId,
    done: &mut Erasure,
) -> Result<()> {
    let volume = storage.volume_for(&start.live_state)?;
    let fields = selector.key.iter().map(|(key_field, _)| key_field.clone()).collect();
    let query = Query { fields: Some(fields), ..selector.query(Window::ALL.through(through)) };
    let mut read = start_read(storage, query);
    let mut ids = Vec::new();
    let mut found = done.clone();
    loop {
        let mut step = read.next().await?;
        if let Some(ReadStep::Events(events)) = &mut step {
            events.retain(|event| selector.has_key(event));
            found.count(events);
            ids.extend(events.iter().map(Event::entry));
        }
        // A step has at most a row group's events, so a list stays within its limit.
        if ids.len() >= MAX_IDS_PER_LIST / 2 || (step.is_none() && !ids.is_empty()) {
            commit_list(storage, start, &volume.upload_erased_ids(&ids).await?).await?;
            ids.clear();
            *done = found.clone();
        }
        if step.is_none() {
            return Ok(());
        }
    }
}

async fn commit_list(storage: &StreamStorage, start: &StorageView, list: &ErasedList) -> Result<()> {
    let volume = storage.volume_for(&start.live_state)?;
    let mut retry = Retry::for_race();
    loop {
        let manifest = volume.refresh().await?;
        require_same_history(start, &manifest)?;
        // After a wipe, ids that are not archived may come to be those of other events.
        if list.range.through > manifest.last_archived_id() {
            return Err(too_busy());
        }
        if volume.commit(&manifest, vec![Change::Erase(list.clone())]).await?.is_some() {
            CrashPoint::ErasureCommitted.reach();
            return Ok(());
        }
        retry.after_lost_race().await?;
    }
}
