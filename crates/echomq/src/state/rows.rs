//! A table's rows. A row is replaced only by an event with a greater id (law 6).

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::model::event::Event;
use crate::model::id::EventId;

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
    rows: BTreeMap<Box<[u8]>, Row>,
    /// How many of those have not been deleted.
    len: usize,
}

/// A deleted row has no event. It keeps its id, so that an older event which comes late cannot bring it back.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    id: EventId,
    event: Option<Event>,
}

/// Unlike a path, a field that holds JSON's `null` has that text as its value.
fn value_of<'a>(event: &'a Event, name: &str) -> Option<Cow<'a, [u8]>> {
    event.get(name).map(Cow::Borrowed).or_else(|| event.value_at(name))
}

impl Rows {
    /// An empty table, keyed by a field or a [path](Event::value_at). Events without that field are passed over.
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
        let Some(key) = value_of(event, &self.by) else { return false };
        let current = self.rows.get_mut(&*key);
        if current.as_ref().is_some_and(|row| row.id >= event.id()) {
            return false;
        }
        let is_deletion = self
            .deleted_when
            .as_ref()
            .is_some_and(|(field, value)| value_of(event, field).as_deref() == Some(value));
        // The event is copied, or each row would keep a whole page in memory.
        let row = Row { id: event.id(), event: (!is_deletion).then(|| event.detached()) };
        let replaced = match current {
            Some(current) => Some(std::mem::replace(current, row)),
            None => self.rows.insert(key.into(), row),
        };
        if replaced.is_some_and(|row| row.event.is_some()) {
            self.len -= 1;
        }
        if !is_deletion {
            self.len += 1;
        }
        true
    }

    pub(super) fn key_field(&self) -> &str {
        &self.by
    }

    /// A key's latest event.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&Event> {
        self.rows.get(key.as_ref())?.event.as_ref()
    }

    /// Each key with its latest event, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Event)> {
        self.rows.iter().filter_map(|(key, row)| Some((&**key, row.event.as_ref()?)))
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
