//! An append as the caller builds it: its events, its conditions and what to wait for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::appended::Appended;
use super::durability::Durability;
use crate::log::Log;
use crate::model::error::{ErrorKind, Result, error};
use crate::model::event::NewEvent;
use crate::model::id::{EntryId, EventId};
use crate::storage::live::{ExpectedHead, Extras, OnceToken, PendingAppend, ProgressStep};

const DEFAULT_ONCE_WINDOW: Duration = Duration::from_secs(600);
const CAUSE_FIELD: &str = "caused_by";

/// An append that is sent when it is awaited. It lands once and whole, or not at all.
///
/// If the future is dropped it may still land, once and whole.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// let placed = orders.append([("type", "placed")]).expect(None).await?;
/// let paid = orders.append([("type", "paid")]).expect(placed).once("payment-17").await?;
/// assert_eq!(orders.append([("type", "paid")]).once("payment-17").await?, paid);
/// # Ok(()) }
/// ```
#[must_use = "nothing is appended until this is awaited"]
pub struct Append<T> {
    log: Arc<Log>,
    pending: PendingAppend,
    waits: Vec<Durability>,
    /// Turns the ids into what the caller gets, or fails if there are not as many as that needs.
    output: fn(Vec<EventId>) -> Option<T>,
}

/// No event has the id `0-0`, so that stands for none.
fn expected_id(id: impl Into<Option<EventId>>) -> EntryId {
    id.into().map_or(EntryId::MIN, EventId::entry)
}

impl<T> Append<T> {
    pub(crate) fn new(log: Arc<Log>, events: Vec<NewEvent>, output: fn(Vec<EventId>) -> Option<T>) -> Self {
        Self { log, pending: PendingAppend { events, extras: None }, waits: Vec::new(), output }
    }

    pub(crate) fn with_extras(mut self, change: impl FnOnce(&mut Extras)) -> Self {
        change(self.pending.extras.get_or_insert_default());
        self
    }

    /// Returns another append with the same options, for these events.
    pub(crate) fn for_events(&self, events: Vec<NewEvent>) -> Self {
        let pending = PendingAppend { events, extras: self.pending.extras.clone() };
        Self { log: Arc::clone(&self.log), pending, waits: self.waits.clone(), output: self.output }
    }

    /// Returns the ids that its once token first got, if it has one that has been used. It appends nothing.
    pub(crate) async fn ids_if_repeat(&self) -> Result<Option<T>> {
        if self.pending.extras.as_ref().is_none_or(|extras| extras.once.is_none()) {
            return Ok(None);
        }
        // The server looks at the token first. If that is new, this expectation keeps the rest from being written.
        match self.for_events(Vec::new()).expect(EventId::from(EntryId::MAX)).outcome().await {
            Ok(appended) => Ok(Some(appended.ids)),
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns an event as this append would write it. If it acks several events, the first counts as the cause.
    pub(crate) fn with_cause(&self, event: NewEvent) -> NewEvent {
        match self.pending.acks().first() {
            Some(cause) if event.get(CAUSE_FIELD).is_none() => event.field(CAUSE_FIELD, cause.id.to_string()),
            _ => event,
        }
    }

    /// Fails with `Conflict` unless this is the last id ever appended, or `None` and there has been none.
    pub fn expect(self, top: impl Into<Option<EventId>>) -> Self {
        self.with_extras(|extras| extras.expected_top = Some(expected_id(top)))
    }

    /// Fails with `Conflict` unless this is the last event with this key, or `None` and there is none.
    /// It may be given for several keys, and needs a [key field](crate::Policy::key_field).
    ///
    /// It does not add that field to the events. A [command](crate::Entities::command_all) does.
    pub fn expect_key(self, key: impl AsRef<[u8]>, head: impl Into<Option<EventId>>) -> Self {
        let head = ExpectedHead { key: key.as_ref().to_vec(), id: expected_id(head) };
        self.with_extras(|extras| extras.expected_heads.push(head))
    }

    /// A repeat with this token within ten minutes appends nothing, and returns the first ids.
    /// [`outcome`](Self::outcome) tells a repeat from a first append.
    pub fn once(self, token: impl Into<String>) -> Self {
        self.once_within(token, DEFAULT_ONCE_WINDOW)
    }

    /// Like [`once`](Self::once), with a window of your choice.
    pub fn once_within(self, token: impl Into<String>, window: Duration) -> Self {
        self.with_extras(|extras| extras.once = Some(OnceToken { token: token.into(), window }))
    }

    /// Moves a named counter from `from` to `to` in the same step, or fails with `Conflict` if it is
    /// not at `from`. Counters start at 0 and never expire, so an import can resume after any delay
    /// from [`Stream::progress`](crate::Stream::progress).
    pub fn progress(self, name: impl Into<String>, from: u64, to: u64) -> Self {
        self.with_extras(|extras| extras.progress = Some(ProgressStep { name: name.into(), from, to }))
    }

    /// Also waits until the append is this durable, or fails with `OutcomeUnknown`. Given more than
    /// once, it waits for each.
    pub fn wait_for(mut self, durability: Durability) -> Self {
        self.waits.push(durability);
        self
    }

    /// Sends it, as awaiting it does, and also says whether it repeated a [once token](Self::once).
    ///
    /// ```
    /// use echomq::Repeat;
    /// # #[tokio::main] async fn main() -> echomq::Result<()> {
    /// # let payments = echomq::Bus::ephemeral().await?.stream("shop", "payments")?;
    /// let first = payments.append([("amount", "10")]).once("payment-17").outcome().await?;
    /// let second = payments.append([("amount", "99")]).once("payment-17").outcome().await?;
    /// assert_eq!((first.repeat, second.repeat), (None, Some(Repeat::Different)));
    /// assert_eq!(second.ids, first.ids);
    /// # Ok(()) }
    /// ```
    pub async fn outcome(mut self) -> Result<Appended<T>> {
        if !self.pending.acks().is_empty() {
            let events = std::mem::take(&mut self.pending.events);
            self.pending.events = events.into_iter().map(|event| self.with_cause(event)).collect();
        }
        let Self { log, pending, waits, output } = self;
        let landed =
            log.appender.append(pending, &waits).await.map_err(|error| error.at(log.storage.name()))?;
        let ids = output(landed.ids)
            .ok_or_else(|| error!(Conflict, "that token was first used for a batch of another size"))?;
        Ok(Appended { ids, repeat: landed.repeat, lacks_key_field: landed.notes.has_unkeyed_event })
    }
}

impl<T: Send + 'static> IntoFuture for Append<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { Ok(self.outcome().await?.ids) })
    }
}

impl<T> fmt::Debug for Append<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Append").field("events", &self.pending.events.len()).finish_non_exhaustive()
    }
}
