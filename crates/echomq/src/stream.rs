//! The handle on one stream. Each method passes its work to the module that keeps the law.

use std::fmt;
use std::sync::Arc;

use crate::error::Result;
use crate::items::Items;
use crate::log::Log;
use crate::{
    Append, Attach, DeadLetter, Decider, Entity, EventId, Events, Fold, Folding, Group, GroupInfo, Handled,
    NewEvent, Policy, SegmentInfo, Start, StreamInfo, StreamName, Sweep, TableBuilder, Window, consume, info,
    retention,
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
        self.log.tiers.name()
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
        self.named(async {
            self.log.tiers.live.pinned(self.log.tiers.reconcile().await?.facts.link).progress(name).await
        })
        .await
    }

    /// Reads a range of ids or instants: `..`, `monday..tuesday`, `id..=other`, or any [`Window`].
    pub fn read(&self, window: impl Into<Window>) -> Events {
        Events::new(Arc::clone(&self.log.tiers), window.into())
    }

    /// The last id ever appended, which is what [`Append::expect`] compares with.
    pub async fn top(&self) -> Result<Option<EventId>> {
        self.named(info::top(&self.log.tiers)).await
    }

    /// Whether the server or the archive knows of it.
    pub async fn exists(&self) -> Result<bool> {
        self.named(info::exists(&self.log.tiers)).await
    }

    /// Its tiers, gaps and groups.
    pub async fn info(&self) -> Result<StreamInfo> {
        self.named(info::describe(&self.log.tiers)).await
    }

    /// Its policy, if it has one.
    pub async fn policy(&self) -> Result<Option<Policy>> {
        Ok(self.named(self.log.tiers.view(None)).await?.policy().cloned())
    }

    /// Declares what stays in memory, and makes the stream if it is absent. Nothing moves until a sweep.
    /// With a new key field, it reads the log once to find each key's last events.
    pub async fn set_policy(&self, policy: Policy) -> Result<()> {
        self.named(self.log.set_policy(&policy)).await
    }

    /// Ends archiving and trimming. What is archived stays part of the log.
    pub async fn remove_policy(&self) -> Result<()> {
        self.named(self.log.tiers.set_policy(None)).await
    }

    /// Archives everything up to the top, then trims by the policy. With no policy it does nothing.
    pub async fn sweep(&self) -> Result<Sweep> {
        self.named(retention::sweep(&self.log.tiers)).await
    }

    /// How many events a sweep would archive and trim, under this policy or else the stream's own.
    pub async fn preview_sweep(&self, policy: Option<&Policy>) -> Result<Sweep> {
        self.named(retention::preview(&self.log.tiers, policy)).await
    }

    /// The committed segments, oldest first. A glob over the folder would also find replaced files.
    pub async fn segments(&self) -> Result<Vec<SegmentInfo>> {
        self.named(info::segments(&self.log.tiers, false)).await
    }

    /// Like [`segments`](Self::segments), after checking the commit log and every byte of every segment.
    pub async fn verify(&self) -> Result<Vec<SegmentInfo>> {
        self.named(info::segments(&self.log.tiers, true)).await
    }

    /// Binds this server's stream to its volume in this bus's store: after a `Conflict`, or once the
    /// archive has been copied there. A history that is taken on is verified first.
    pub async fn attach(&self, choice: Attach) -> Result<()> {
        self.named(self.log.tiers.attach(choice)).await
    }

    /// Deletes the stream and ends its history. Its segments stay in the store, but never come back
    /// by themselves. False if there was nothing to delete.
    pub async fn remove(&self) -> Result<bool> {
        self.named(self.log.tiers.remove(false)).await
    }

    /// Like [`remove`](Self::remove), and deletes the segments too, of this history and of earlier ones.
    pub async fn purge(&self) -> Result<bool> {
        self.named(self.log.tiers.remove(true)).await
    }

    /// A consumer group. `start` counts only if the group is not there yet.
    pub fn group(&self, name: impl Into<String>, start: Start) -> Group {
        Group::new(Arc::clone(&self.log.tiers), name.into(), start)
    }

    /// Its consumer groups.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        self.named(async { consume::describe(&self.log.tiers, &self.log.tiers.view(None).await?).await })
            .await
    }

    /// Deletes a group, with its pending events and dead letters. False if it was not there.
    pub async fn remove_group(&self, group: &str) -> Result<bool> {
        self.named(consume::remove(&self.log.tiers.live, group)).await
    }

    /// The events that a group gave up on, in the order that it did.
    pub fn dead_letters(&self, group: &str) -> Items<DeadLetter> {
        consume::dead_letters(&self.log.tiers.live, group)
    }

    /// Hands a group's dead letters back to that group alone, and returns how many.
    pub async fn redrive(&self, group: &str) -> Result<u64> {
        self.named(consume::redrive(&self.log.tiers.live, group)).await
    }

    /// A named record of handled events, which makes a handler idempotent by id.
    pub fn handled(&self, name: &str) -> Result<Handled> {
        Handled::new(self.log.tiers.live.clone(), name)
    }

    /// The state that folding the log gives: now, as of an instant, or kept current.
    pub fn fold<F: Fold>(&self) -> Folding<F> {
        Folding::new(Arc::clone(&self.log.tiers))
    }

    /// The latest event for each value of a field.
    pub fn table(&self, by: impl Into<String>) -> TableBuilder {
        TableBuilder::new(Arc::clone(&self.log.tiers), by.into())
    }

    /// The entity with this value in the stream's [key field](Policy::key_field).
    pub fn entity<D: Decider>(&self, key: impl Into<String>) -> Entity<D> {
        Entity::new(Arc::clone(&self.log), key.into())
    }

    async fn named<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        Box::pin(work).await.map_err(|error| error.at(self.name()))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(self.name()).finish()
    }
}
