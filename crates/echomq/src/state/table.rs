//! Tables: the latest event for each key. A row is replaced only by a greater id.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::{Folded, Projection};
use crate::error::Result;
use crate::event::Event;
use crate::id::{At, EntryId, EventId, Window};
use crate::items::Items;
use crate::log::{Events, Query};
use crate::reconcile::Tiers;

/// A table's contents. The same events give the same rows, in any order and however often, so a
/// group's handler can fill one too.
///
/// ```
/// use futures::TryStreamExt;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let prices = echomq::Bus::ephemeral().await?.stream("shop", "prices")?;
/// prices.append_all([[("sku", "A-1"), ("cents", "250")], [("sku", "A-1"), ("cents", "300")]]).await?;
///
/// let (mut rows, mut events) = (echomq::Rows::new("sku"), prices.read(..).reverse());
/// while let Some(event) = events.try_next().await? {
///     rows.apply(&event);
/// }
/// assert_eq!(rows.get("A-1").unwrap().text("cents"), Some("300"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rows {
    by: String,
    deleted_when: Option<(String, Vec<u8>)>,
    /// A deleted row keeps its id, so that a late, older write cannot bring it back.
    rows: BTreeMap<Box<[u8]>, (EventId, Option<Event>)>,
    len: usize,
}

impl Rows {
    /// An empty table, keyed by a field. Events without that field are passed over.
    pub fn new(by: impl Into<String>) -> Self {
        Self { by: by.into(), deleted_when: None, rows: BTreeMap::new(), len: 0 }
    }

    /// Has an event with this value in this field delete its row.
    #[must_use]
    pub fn deleted_when(self, field: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        Self { deleted_when: Some((field.into(), value.as_ref().to_vec())), ..self }
    }

    /// Takes in an event, and says whether it was newer than its row.
    pub fn apply(&mut self, event: &Event) -> bool {
        let Some(key) = event.get(&self.by) else { return false };
        let slot = self.rows.get_mut(key);
        if slot.as_ref().is_some_and(|(id, _)| *id >= event.id()) {
            return false;
        }
        let deletes =
            self.deleted_when.as_ref().is_some_and(|(field, value)| event.get(field) == Some(value));
        let row = (event.id(), (!deletes).then(|| event.detached()));
        let old = match slot {
            Some(slot) => Some(std::mem::replace(slot, row)),
            None => self.rows.insert(key.into(), row),
        };
        self.len =
            self.len + usize::from(!deletes) - usize::from(old.is_some_and(|(_, event)| event.is_some()));
        true
    }

    /// A key's latest event.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&Event> {
        self.rows.get(key.as_ref())?.1.as_ref()
    }

    /// Each key with its latest event, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Event)> {
        self.rows.iter().filter_map(|(key, (_, event))| Some((&**key, event.as_ref()?)))
    }

    /// How many keys have a row.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether none has.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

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
    tiers: Arc<Tiers>,
    rows: Rows,
    through: EntryId,
    from_tail: bool,
    allow_gaps: bool,
}

impl TableBuilder {
    pub(crate) fn new(tiers: Arc<Tiers>, by: String) -> Self {
        Self { tiers, rows: Rows::new(by), through: EntryId::MAX, from_tail: false, allow_gaps: false }
    }

    /// See [`Rows::deleted_when`].
    pub fn deleted_when(self, field: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        Self { rows: self.rows.deleted_when(field, value), ..self }
    }

    /// Stops at this id or instant, inclusive.
    pub fn as_of(self, point: impl Into<At>) -> Self {
        Self { through: point.into().last(), ..self }
    }

    /// Hydrates from the events that are in memory, and not from the whole log.
    pub fn from_tail(self) -> Self {
        Self { from_tail: true, ..self }
    }

    /// Uses the events that are there, though some are missing.
    pub fn allow_gaps(self) -> Self {
        Self { allow_gaps: true, ..self }
    }

    /// Hydrates, then keeps the table current in the background.
    pub async fn follow(self) -> Result<Table> {
        let (tiers, allow_gaps) = (Arc::clone(&self.tiers), self.allow_gaps);
        let (window, folded) = self.hydrate().await?;
        Ok(Table(Projection::start(&tiers, Query::of(window), folded, allow_gaps, |folded, event| {
            folded.state.apply(event);
            folded.id = Some(event.id());
            Ok(())
        })))
    }

    async fn hydrate(mut self) -> Result<(Window, Folded<Rows>)> {
        let after = if self.from_tail { self.tiers.live.facts().await?.edge() } else { EntryId::MIN };
        let window = Window::between(after, self.through);
        let events = Events::new(self.tiers, window);
        let mut events = if self.allow_gaps { events.allow_gaps() } else { events };
        while let Some(batch) = events.next_batch().await? {
            // Newest first, so that only the last event of each key in a batch is copied.
            for event in batch.iter().rev() {
                self.rows.apply(event);
            }
        }
        Ok((window, Folded { state: self.rows, id: events.position() }))
    }
}

impl IntoFuture for TableBuilder {
    type Output = Result<Folded<Rows>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.hydrate().await?.1) })
    }
}

impl fmt::Debug for TableBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableBuilder")
            .field("stream", self.tiers.name())
            .field("by", &self.rows.by)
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
        let start = (self.0.clone(), key.as_ref().to_vec(), None);
        let rows = futures::stream::try_unfold(start, async |(mut table, key, seen)| {
            loop {
                let row = table.peek(|table| table.state.get(&key).cloned());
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
