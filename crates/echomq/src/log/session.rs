//! Sends batches so that each lands once, whatever replies are lost.
//!
//! The server keeps a record of the writer's latest batch and its receipt. A batch is written only
//! on top of the one before it, so a resend finds its receipt and a late first try finds itself passed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lane::Lane;
use crate::connector::{Connector, Link, Value};
use crate::error::{Result, error};
use crate::id::{EntryId, Minter, token};
use crate::live::{Batch, Outcome, Part, Receipt};
use crate::reconcile::Tiers;
use crate::retry::Retry;

/// How long an append with no expectation waits for the store before going on without it.
const STORE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq)]
pub(super) struct BatchId {
    pub(super) record: Arc<str>,
    pub(super) number: u64,
}

pub(super) struct Session {
    tiers: Arc<Tiers>,
    minter: Minter,
    pub(super) lane: Lane,
    /// The last batch that the record is known to hold, and the top as of then.
    open: Option<(BatchId, EntryId)>,
    /// The link that reconciling was last tried on, and whether it got to the store.
    link: Option<(u64, bool)>,
    /// The volume's epoch and last repair, as of reconciling.
    past: (Option<String>, Option<u64>),
}

/// One batch's way through its tries.
struct Delivery<'a> {
    batch: Batch<'a>,
    has_expectations: bool,
    /// The link of a try that may have landed.
    unanswered: Option<Arc<Link>>,
    deadline: Instant,
}

impl Delivery<'_> {
    /// The first try whose fate is unknown gives the resends a full timeout of their own.
    fn doubt(&mut self, link: &Arc<Link>, timeout: Duration) {
        if self.unanswered.is_none() {
            (self.unanswered, self.deadline) = (Some(Arc::clone(link)), Instant::now() + timeout);
        }
    }
}

enum Try {
    Done(Vec<Outcome>),
    Again(crate::Error),
}

impl Session {
    pub(super) fn new(tiers: Arc<Tiers>, minter: Minter) -> Self {
        Self { tiers, minter, lane: Lane::default(), open: None, link: None, past: (None, None) }
    }

    pub(super) async fn write(&mut self, parts: &[Part]) -> Result<(Vec<Outcome>, BatchId)> {
        let tiers = Arc::clone(&self.tiers);
        let mut delivery = Delivery {
            batch: Batch::new(&tiers.live, parts, &self.minter)?,
            has_expectations: parts
                .iter()
                .flat_map(|part| &part.terms)
                .any(|terms| terms.top.is_some() || !terms.keys.is_empty()),
            unanswered: None,
            deadline: Instant::now() + tiers.live.connector.timeout(),
        };
        let mut retry = Retry::default();
        let error = loop {
            match (self.try_once(&mut delivery).await, &mut self.open) {
                (Ok(Try::Done(outcomes)), Some((batch, top))) => {
                    batch.number += 1;
                    *top = outcomes.iter().filter_map(Outcome::last_id).fold(*top, EntryId::max);
                    return Ok((outcomes, batch.clone()));
                }
                (Ok(Try::Done(_)), None) => break error!(OutcomeUnknown, "the writer lost its place"),
                (Ok(Try::Again(_)), _) if Instant::now() < delivery.deadline => retry.pause().await,
                (Ok(Try::Again(error)) | Err(error), _) => break error,
            }
        };
        if delivery.unanswered.is_none() {
            return Err(error);
        }
        // That batch may yet land, under its number, so the next one must not share its record.
        self.open = None;
        Err(error!(
            OutcomeUnknown,
            "the append may or may not have landed, because its reply was lost and then: {error}. Read the \
             stream to see, or use a once token so that repeating is safe"
        ))
    }

    async fn try_once(&mut self, delivery: &mut Delivery<'_>) -> Result<Try> {
        let tiers = Arc::clone(&self.tiers);
        let connector = &tiers.live.connector;
        let (link, (last, top)) = match self.prepare(delivery).await {
            Ok(ready) => ready,
            Err(error) if error.is_transient() && !error.is_full() => return Ok(Try::Again(error)),
            Err(error) => return Err(error),
        };
        if delivery.unanswered.is_none() {
            match self.lane.send(&tiers.live, &link, &delivery.batch, &last, top).await {
                Ok(None) => {}
                Ok(Some(receipt)) => return self.conclude(receipt, &link, delivery),
                Err(error) => {
                    self.lane = Lane::default();
                    delivery.doubt(&link, connector.timeout());
                    return Ok(Try::Again(error));
                }
            }
        }
        let command =
            delivery.batch.command(&last.record, last.number + 1, top, delivery.unanswered.is_some());
        match link.send(&[command], connector.timeout()).await {
            Ok(replies) => {
                let outcome = self.conclude(replies[0].value()?, &link, delivery)?;
                if matches!(outcome, Try::Done(_)) {
                    self.lane.scripted(&delivery.batch);
                }
                Ok(outcome)
            }
            Err(failure) => {
                if failure.is_unanswered() {
                    delivery.doubt(&link, connector.timeout());
                }
                Ok(Try::Again(connector.learn(&link, failure)))
            }
        }
    }

    fn conclude(&mut self, receipt: Value, link: &Link, delivery: &mut Delivery<'_>) -> Result<Try> {
        match delivery.batch.receipt(receipt)? {
            Receipt::Outcomes(outcomes) => return Ok(Try::Done(outcomes)),
            Receipt::ClockAhead(error) => {
                self.minter.rewind();
                return Err(error);
            }
            Receipt::NoRecord if delivery.unanswered.is_some() => {
                return Err(error!(Unavailable, "the server no longer has this writer's receipts"));
            }
            Receipt::NoRecord | Receipt::Reopen => {}
        }
        // The server has been flushed, or rolled back, or the stream deleted.
        (self.open, self.link, delivery.unanswered) = (None, None, None);
        Connector::doubt_fence(link);
        Ok(Try::Again(error!(
            Unavailable,
            "the server keeps losing this writer's record; is it evicting keys?"
        )))
    }

    async fn prepare(&mut self, delivery: &Delivery<'_>) -> Result<(Arc<Link>, (BatchId, EntryId))> {
        let live = &self.tiers.live;
        let link = live.connector.link(live.route.slot, true).await?;
        if self.link.is_none_or(|(id, whole)| id != link.id || delivery.has_expectations && !whole) {
            self.link = Some((link.id, Box::pin(self.reconcile(&link, delivery)).await?));
        }
        let open = match &self.open {
            Some(open) => open.clone(),
            None => {
                let live = self.tiers.live.pinned(link.id);
                let record: Arc<str> = live.keys.of(&format!("writer:{}", token())).into();
                let top = Box::pin(live.open_writer(&record)).await?;
                self.open.insert((BatchId { record, number: 0 }, top)).clone()
            }
        };
        Ok((link, open))
    }

    /// Returns whether it got to the store. Appends that expect nothing do not stop for a store that is down.
    async fn reconcile(&mut self, link: &Link, delivery: &Delivery<'_>) -> Result<bool> {
        let tiers = Arc::clone(&self.tiers);
        let doubtful =
            delivery.unanswered.as_ref().is_some_and(|tried| !tried.server.is_same_process(&link.server));
        let reconciled = if doubtful || delivery.has_expectations {
            tiers.reconcile().await
        } else {
            let slow = |_| Err(error!(Unavailable, "the store did not answer in {STORE_PATIENCE:?}"));
            match tokio::time::timeout(STORE_PATIENCE, tiers.reconcile()).await.unwrap_or_else(slow) {
                Err(error) if error.is_transient() && link.is_open() => {
                    tracing::warn!(stream = %tiers.name(), %error, "appending without having checked the archive");
                    return Ok(false);
                }
                other => other,
            }
        };
        let view = reconciled?;
        let past = (view.manifest.epoch.clone(), view.manifest.repair.map(|(commit, ..)| commit));
        if doubtful && view.has_history() {
            // The first try may have been archived from a server that then lost it. An empty commit
            // shuts out any archiver that still holds entries from that server.
            if past != self.past {
                return Err(error!(OutcomeUnknown, "the server that answers now had lost archived events"));
            }
            let fenced = tiers.volume_for(&view.facts)?.commit(&view.manifest, Vec::new()).await?;
            fenced.ok_or_else(crate::reconcile::too_busy)?;
        }
        self.past = past;
        Ok(true)
    }
}
