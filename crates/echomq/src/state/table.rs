//! Tables: the latest event for each key, read once or kept current.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::fold::Folded;
use super::follower::{Settings, Source};
use super::projection::Projection;
use super::rows::Rows;
use crate::log::{Events, Query};
use crate::model::condition::Condition;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::id::{At, EntryId, EventId, Window};
use crate::model::items::Items;
use crate::storage::sync::StreamStorage;

/// A table that is read when it is awaited, or kept current by [`follow`](Self::follow).
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let prices = echomq::Bus::ephemeral().await?.stream("shop", "prices")?;
/// let first = prices.append([("sku", "A-1"), ("cents", "250")]).await?;
/// prices.append([("sku", "A-1"), ("cents", "300")]).await?;
///
/// let then = prices.table("sku").as_of(first).await?.state;
/// assert_eq!(then.get("A-1").unwrap().text("cents"), Some("250"));
/// # Ok(()) }
/// ```
#[must_use = "nothing is read until this is awaited"]
pub struct TableBuilder {
    settings: Settings,
    /// These are empty, and say how events become rows.
    rows: Rows,
    from_tail: bool,
}

impl TableBuilder {
    pub(crate) fn new(storage: Arc<StreamStorage>, by: String) -> Self {
        Self { settings: Settings::new(storage), rows: Rows::new(by), from_tail: false }
    }

    /// See [`Rows::deleted_when`].
    pub fn deleted_when(self, field: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        Self { rows: self.rows.deleted_when(field, value), ..self }
    }

    /// Stops at this id or instant, inclusive.
    pub fn as_of(mut self, point: impl Into<At>) -> Self {
        self.settings.through = point.into().last();
        self
    }

    /// Builds it from only the events for which this holds, so a row is its key's latest such event.
    /// Of several conditions, all must hold.
    pub fn matching(mut self, condition: Condition) -> Self {
        self.settings.conditions.push(condition);
        self
    }

    /// Builds it from the events that are in memory, and not from the whole log.
    pub fn from_tail(self) -> Self {
        Self { from_tail: true, ..self }
    }

    /// Uses the events that are there, though some are missing.
    pub fn allow_gaps(mut self) -> Self {
        self.settings.allow_gaps = true;
        self
    }

    /// Has [`follow`](Self::follow) build the state again by itself when a failover or a wipe takes back events that it
    /// has applied. Reads fail with `Unavailable` meanwhile. Without this, they fail for good with `HistoryMissing`.
    pub fn rebuild_after_rollback(mut self) -> Self {
        self.settings.rebuilds = true;
        self
    }

    /// Builds the table, and then keeps it current in the background.
    pub async fn follow(self) -> Result<Table> {
        Projection::start(self).await.map(Table)
    }
}

impl Source for TableBuilder {
    type State = Rows;

    fn settings(&self) -> &Settings {
        &self.settings
    }

    async fn build(&self) -> Result<(Folded<Rows>, Query)> {
        let Settings { storage, through, allow_gaps, conditions, .. } = &self.settings;
        let after =
            if self.from_tail { storage.live.read_state().await?.removed_through() } else { EntryId::MIN };
        let window = Window::between(after, *through);
        let events =
            conditions.iter().cloned().fold(Events::new(Arc::clone(storage), window), Events::matching);
        let mut events = if *allow_gaps { events.allow_gaps() } else { events };
        let mut folded = Folded { state: self.rows.clone(), id: None };
        while let Some(batch) = events.next_batch().await? {
            self.apply(&mut folded, batch)?;
        }
        Ok((folded, Query { conditions: conditions.as_slice().into(), ..Query::of(window) }))
    }

    fn apply(&self, folded: &mut Folded<Rows>, events: Vec<Event>) -> Result<()> {
        // Newest first, so that only the last event of each key in a batch is copied.
        for event in events.iter().rev() {
            folded.state.apply(event);
        }
        folded.id = events.last().map(Event::id).or(folded.id);
        Ok(())
    }
}

impl IntoFuture for TableBuilder {
    type Output = Result<Folded<Rows>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.build().await.map(|(folded, _)| folded) })
    }
}

impl fmt::Debug for TableBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableBuilder")
            .field("stream", self.settings.storage.name())
            .field("by", &self.rows.key_field())
            .finish_non_exhaustive()
    }
}

/// A table that follows the log. While it has lost its connection, reading it fails with `Unavailable`.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let prices = echomq::Bus::ephemeral().await?.stream("shop", "prices")?;
/// let table = prices.table("sku").deleted_when("type", "withdrawn").follow().await?;
/// let id = prices.append([("sku", "A-1"), ("cents", "250")]).await?;
///
/// let row = table.get_at_least("A-1", id, std::time::Duration::from_secs(5)).await?;
/// assert_eq!(row.unwrap().text("cents"), Some("250"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Table(Projection<Rows>);

impl Table {
    /// A key's latest event so far.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Event>> {
        self.read(|table| table.state.get(key).cloned())
    }

    /// A key's latest event, from a table that includes the event `id`. It waits for that up to
    /// `timeout`, then fails: it never answers with older data.
    pub async fn get_at_least(
        &self,
        key: impl AsRef<[u8]>,
        id: EventId,
        timeout: Duration,
    ) -> Result<Option<Event>> {
        self.wait_for(id, timeout).await?;
        self.get(key)
    }

    /// See [`Projection::read`].
    pub fn read<T>(&self, look: impl FnOnce(&Folded<Rows>) -> T) -> Result<T> {
        self.0.read(look)
    }

    /// See [`Projection::wait_for`].
    pub async fn wait_for(&self, id: EventId, timeout: Duration) -> Result<()> {
        self.0.wait_for(id, timeout).await
    }

    /// A key's row now, then after each change; `None` is no row. A slow watcher gets the latest,
    /// not every one between. It waits out a lost connection, and ends with an error that lasts.
    pub fn watch(&self, key: impl AsRef<[u8]>) -> Items<Option<Event>> {
        let nothing_seen_yet = None;
        let start = (self.0.clone(), key.as_ref().to_vec(), nothing_seen_yet);
        let rows = futures::stream::try_unfold(start, async |(mut table, key, seen)| {
            loop {
                let row = table.read_unchecked(|table| table.state.get(&key).cloned());
                let current = Some(row.as_ref().map(Event::id));
                if current != seen {
                    return Ok(Some((row, (table, key, current))));
                }
                table.changed().await?;
            }
        });
        Items::new(rows)
    }
}
