//! The handle on one stream. Each method passes its work to the module that keeps the law.

mod command_options;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::log::{self, Log};
use crate::model::error::Result;
use crate::model::items::Items;
use crate::report::{columns, info, sql_view};
use crate::storage::sync;
use crate::{
    Append, Attach, ColumnInfo, CursorInfo, DeadLetter, Decider, Entities, Entity, Erasure, EventId, Events,
    Fold, Folding, Gap, Group, GroupInfo, Handled, MemberInfo, Minter, NewEvent, PendingEvent, Policy,
    SegmentInfo, Selection, Start, StreamInfo, StreamName, Sweep, TableBuilder, Window, groups, maintenance,
};

/// One ordered log, across the server and the archive.
///
/// ```
/// use futures::TryStreamExt;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let bus = echomq::Bus::ephemeral().await?;
/// let orders = bus.stream("shop", "orders")?;
/// let id = orders.append([("type", "placed"), ("sku", "A-1")]).await?;
/// let since: Vec<_> = orders.read(id..).try_collect().await?;
/// assert_eq!(since[0].text("sku"), Some("A-1"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Stream {
    log: Arc<Log>,
}

impl Stream {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self { log }
    }

    /// Its name and key.
    pub fn name(&self) -> &StreamName {
        self.log.storage.name()
    }

    /// Appends one event, and gives its id.
    pub fn append(&self, event: impl Into<NewEvent>) -> Append<EventId> {
        Append::new(Arc::clone(&self.log), vec![event.into()], |ids| {
            <[_; 1]>::try_from(ids).ok().map(|[id]| id)
        })
    }

    /// Appends a batch, all or none, and gives its ids.
    pub fn append_all<E: Into<NewEvent>>(&self, events: impl IntoIterator<Item = E>) -> Append<Vec<EventId>> {
        Append::new(Arc::clone(&self.log), events.into_iter().map(Into::into).collect(), Some)
    }

    /// Where [`Append::progress`] has brought a counter; 0 at first.
    pub async fn progress(&self, name: &str) -> Result<u64> {
        let storage = &self.log.storage;
        self.named(async {
            // The counter is read on the connection that reconciled, so it is of the server that an append will meet.
            let view = sync::reconcile(storage).await?;
            storage.live.pinned_to(view.live_state.connection).progress(name).await
        })
        .await
    }

    /// Every counter that [`Append::progress`] has moved, by its name.
    pub async fn progress_counters(&self) -> Result<BTreeMap<String, u64>> {
        let storage = &self.log.storage;
        self.named(async {
            let view = sync::reconcile(storage).await?;
            storage.live.pinned_to(view.live_state.connection).progress_counters().await
        })
        .await
    }

    /// Reads a range of ids or instants: `..`, `monday..tuesday`, `id..=other`, or any [`Window`].
    pub fn read(&self, window: impl Into<Window>) -> Events {
        Events::new(Arc::clone(&self.log.storage), window.into())
    }

    /// The last id ever appended, which is what [`Append::expect`] compares with.
    pub async fn top(&self) -> Result<Option<EventId>> {
        self.named(info::top(&self.log.storage)).await
    }

    /// Whether the server or the archive knows of it.
    pub async fn exists(&self) -> Result<bool> {
        self.named(info::exists(&self.log.storage)).await
    }

    /// Its tiers, gaps and groups.
    pub async fn info(&self) -> Result<StreamInfo> {
        self.named(info::describe(&self.log.storage)).await
    }

    /// Its own policy, or else that of the longest [pattern](crate::Bus::set_pattern_policy) which covers it.
    pub async fn policy(&self) -> Result<Option<Policy>> {
        let storage = &self.log.storage;
        let policy = self
            .named(async { sync::policy_in_force(storage, &sync::observe(storage).await?).await })
            .await?;
        Ok(policy.map(|policy| policy.given_by(None)))
    }

    /// One of its histories, of which the first is 1. Under a pattern, a key that is made again with earlier ids
    /// begins a new one. An earlier history can only be read, as on an [offline](crate::BusBuilder::offline) bus.
    pub async fn history(&self, number: u64) -> Result<Self> {
        Ok(match self.named(sync::earlier_history(&self.log.storage, number)).await? {
            Some(storage) => Self::new(Arc::new(Log::new(storage, Minter::default()))),
            None => self.clone(),
        })
    }

    /// Declares what stays in memory, and makes the stream if it is absent. Nothing moves until a sweep.
    /// With a new key field, it reads the log once to find each key's last events.
    pub async fn set_policy(&self, policy: Policy) -> Result<()> {
        self.named(log::set_policy(&self.log.storage, &policy)).await
    }

    /// Removes its own policy, which ends archiving and trimming unless a pattern covers it. What is archived stays
    /// part of the log. It fails with `Invalid` if the stream has only a pattern's policy.
    pub async fn remove_policy(&self) -> Result<()> {
        self.named(sync::set_policy(&self.log.storage, None)).await
    }

    /// Archives everything up to the top, trims by the policy, and saves where groups and cursors stand.
    /// With no policy it neither archives nor trims. A key that has gone is not made again.
    pub async fn sweep(&self) -> Result<Sweep> {
        self.named(maintenance::sweep(&self.log.storage)).await
    }

    /// How many events a sweep would archive and trim, under this policy or else the stream's own.
    pub async fn preview_sweep(&self, policy: Option<&Policy>) -> Result<Sweep> {
        self.named(maintenance::preview_sweep(&self.log.storage, policy)).await
    }

    /// The committed segments, oldest first. A glob over the folder would also find replaced files.
    pub async fn segments(&self) -> Result<Vec<SegmentInfo>> {
        self.named(info::segments(&self.log.storage, false)).await
    }

    /// The path or URL of its [Iceberg table](Policy::iceberg), which never changes. It is `NotFound` until a sweep has
    /// written the table.
    pub async fn table_url(&self) -> Result<String> {
        self.named(info::table_url(&self.log.storage)).await
    }

    /// Each of its fields, with the type that the values fit. This reads the whole log.
    pub async fn columns(&self) -> Result<Vec<ColumnInfo>> {
        self.named(columns::describe_columns(&self.log.storage)).await
    }

    /// The statement that makes a DuckDB view of this name over its present segments, or `None` if it has none.
    pub async fn duckdb_view(&self, name: &str) -> Result<Option<String>> {
        self.named(sql_view::duckdb_view(name, vec![Arc::clone(&self.log.storage)], false)).await
    }

    /// Erases events for good, from the server, the store and this host's cache, and then checks that they are gone.
    /// If it is cut short, call it again. `docs/erasure.md` lists what it cannot reach.
    ///
    /// Every event up to the last erased one leaves the server's memory, so the stream needs a policy that archives.
    /// This moves the stream to format 2, which the first release refuses.
    ///
    /// ```
    /// use echomq::{Policy, Selection};
    /// # #[tokio::main] async fn main() -> echomq::Result<()> {
    /// # let users = echomq::Bus::ephemeral().await?.stream("shop", "users")?;
    /// users.set_policy(Policy::archive().key_field("user")).await?;
    /// users.append_all([[("user", "u-1")], [("user", "u-2")]]).await?;
    ///
    /// assert_eq!(users.erase(&Selection::Key("u-1".into())).await?.events, 1);
    /// assert_eq!(users.read(..).total().await?, 1);
    /// # Ok(()) }
    /// ```
    pub async fn erase(&self, selection: &Selection) -> Result<Erasure> {
        self.named(maintenance::erase(&self.log.storage, selection)).await
    }

    /// What [`erase`](Self::erase) would erase now. It changes nothing.
    pub async fn preview_erase(&self, selection: &Selection) -> Result<Erasure> {
        self.named(maintenance::preview_erasure(&self.log.storage, selection)).await
    }

    /// Like [`segments`](Self::segments), after checking the commit log and every byte of every segment.
    pub async fn verify(&self) -> Result<Vec<SegmentInfo>> {
        self.named(info::segments(&self.log.storage, true)).await
    }

    /// Binds this server's stream to its volume in this bus's store: after a `Conflict`, or once the
    /// archive has been copied there. A history that is taken on is verified first.
    pub async fn attach(&self, choice: Attach) -> Result<()> {
        self.named(sync::attach(&self.log.storage, choice)).await
    }

    /// Accepts the gaps that it has now, and returns them. They stay in [`info`](Self::info), and reads, folds
    /// and groups pass over them. A later gap stops them again.
    pub async fn accept_gaps(&self) -> Result<Vec<Gap>> {
        self.named(maintenance::accept_gaps(&self.log.storage)).await
    }

    /// Archives what it holds, and leaves a plain stream: its entries and groups stay, and the marker group,
    /// the policy, cursors and dead letters go. An [offline](crate::BusBuilder::offline) bus still reads its
    /// history, and [`attach`](Self::attach) takes that up again.
    ///
    /// It fails with `Conflict` while a group has yet to finish events that only the archive has.
    /// The volume moves to format 2, which the first release refuses.
    pub async fn detach(&self) -> Result<()> {
        self.named(maintenance::detach(&self.log.storage)).await
    }

    /// Deletes the stream and ends its history. Its segments stay in the store, but never come back
    /// by themselves. False if there was nothing to delete.
    pub async fn remove(&self) -> Result<bool> {
        self.named(sync::remove_stream(&self.log.storage)).await
    }

    /// Like [`remove`](Self::remove), and deletes the segments too, of this history and of earlier ones,
    /// with what this host has cached of them.
    pub async fn purge(&self) -> Result<bool> {
        self.named(sync::purge_stream(&self.log.storage)).await
    }

    /// A consumer group. `start` counts only if the group is not there yet.
    pub fn group(&self, name: impl Into<String>, start: Start) -> Group {
        Group::new(Arc::clone(&self.log.storage), name.into(), start)
    }

    /// Its consumer groups.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        self.named(async {
            groups::describe(&self.log.storage, &sync::observe(&self.log.storage).await?).await
        })
        .await
    }

    /// Deletes a group, with its pending events and dead letters. False if it was not there.
    pub async fn remove_group(&self, group: &str) -> Result<bool> {
        self.named(groups::remove(&self.log.storage, group)).await
    }

    /// Moves a group, which may be running, so that it has finished every event before `to` and none from there on.
    /// Its pending events are dropped, and its dead letters stay.
    pub async fn seek_group(&self, group: &str, to: Start) -> Result<()> {
        self.named(groups::seek(&self.log.storage, group, to)).await
    }

    /// A group's members, by name.
    pub async fn members(&self, group: &str) -> Result<Vec<MemberInfo>> {
        self.named(groups::members(&self.log.storage.live, group)).await
    }

    /// The events that a group's members have and have not finished. Those that have left memory come first.
    pub fn pending(&self, group: &str) -> Items<PendingEvent> {
        groups::pending(&self.log.storage.live, group)
    }

    /// The events that a group gave up on, in the order that it did.
    pub fn dead_letters(&self, group: &str) -> Items<DeadLetter> {
        self.dead_letters_from(group, 0)
    }

    /// Like [`dead_letters`](Self::dead_letters), from this place in the list. The first is at 0.
    pub fn dead_letters_from(&self, group: &str, place: u64) -> Items<DeadLetter> {
        groups::dead_letters(&self.log.storage, group, place)
    }

    /// The group's dead letter for this event, if it has one. This looks through all its letters.
    pub async fn dead_letter(&self, group: &str, id: EventId) -> Result<Option<DeadLetter>> {
        self.named(groups::dead_letter(&self.log.storage, group, id.entry())).await
    }

    /// Hands a group's dead letters back to that group alone, and returns how many.
    pub async fn redrive(&self, group: &str) -> Result<u64> {
        self.named(groups::redrive(&self.log.storage, group)).await
    }

    /// Drops a group's dead letters, and returns how many. Their events stay in the log.
    pub async fn purge_dead_letters(&self, group: &str) -> Result<u64> {
        self.named(groups::purge_dead_letters(&self.log.storage, group)).await
    }

    /// Its [cursors](Events::cursor), by name.
    pub async fn cursors(&self) -> Result<Vec<CursorInfo>> {
        self.named(groups::list_cursors(&self.log.storage)).await
    }

    /// Makes or moves a cursor, so that the next read with it starts at `to`.
    pub async fn set_cursor(&self, name: &str, to: Start) -> Result<()> {
        self.named(groups::set_cursor(&self.log.storage, name, to)).await
    }

    /// Deletes a cursor. False if it was not there.
    pub async fn remove_cursor(&self, name: &str) -> Result<bool> {
        self.named(groups::remove_cursor(&self.log.storage, name)).await
    }

    /// A named record of handled events, which makes a handler idempotent by id.
    pub fn handled(&self, name: &str) -> Result<Handled> {
        Handled::new(self.log.storage.live.clone(), name)
    }

    /// The state that folding the log gives: now, as of an instant, or kept current.
    pub fn fold<F: Fold>(&self) -> Folding<F> {
        Folding::new(Arc::clone(&self.log.storage))
    }

    /// The latest event for each value of a field.
    pub fn table(&self, by: impl Into<String>) -> TableBuilder {
        TableBuilder::new(Arc::clone(&self.log.storage), by.into())
    }

    /// The entity with this value in the stream's [key field](Policy::key_field).
    pub fn entity<D: Decider>(&self, key: impl Into<String>) -> Entity<D> {
        self.entities().get(key)
    }

    /// All its entities, for a cache, snapshots, or a command to several of them.
    pub fn entities<D: Decider>(&self) -> Entities<D> {
        Entities::new(Arc::clone(&self.log))
    }

    /// Has an error say which stream it is about. The work is boxed, to keep callers' futures small.
    async fn named<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        Box::pin(work).await.map_err(|error| error.at(self.name()))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(self.name()).finish()
    }
}
