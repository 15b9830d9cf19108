//! Sends batches so that each lands once, whatever replies are lost (law 2).
//!
//! The sender numbers its batches, and has a record on the server that holds the receipt of the latest.
//! The server never writes a batch whose number the record has reached. So when a reply is lost, the sender
//! just sends the same batch under the same number:
//!
//! - If the first try landed, the resend finds its receipt, and writes nothing.
//! - If it did not, the resend is written. Should the first try still arrive, it finds its number used.
//! - If the record is gone, the resend is written only if the stream's top has not moved, which proves
//!   that the first try did not land. Otherwise the caller gets `OutcomeUnknown`.

use std::sync::Arc;
use std::time::Duration;

use super::transaction_writer::TransactionWriter;
use crate::model::error::{Error, Result, error};
use crate::model::history::{CommitNumber, Epoch};
use crate::model::id::{EntryId, Minter};
use crate::model::retry::{Retry, too_busy};
use crate::storage::live::{Batch, BatchId, Outcome, PendingAppend, Receipt};
use crate::storage::sync::{StorageView, StreamStorage, reconcile, view_if_server_is_ahead};
use crate::valkey::{ConnectionId, SharedConnection};

/// How long an append with no expectation waits for the store before it goes on without it.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct BatchSender {
    storage: Arc<StreamStorage>,
    minter: Minter,
    transactions: TransactionWriter,
    /// This is `None` until a record has been opened, and again once that one cannot be used.
    record: Option<Record>,
    reconciled: Option<Reconciled>,
    /// The losses that the volume had recorded when the stream was last reconciled.
    known_losses: ServerLosses,
}

/// What the sender knows of its record.
#[derive(Clone)]
struct Record {
    last_batch: BatchId,
    /// The stream's top as of that batch.
    top: EntryId,
}

/// The last time that the stream was reconciled.
struct Reconciled {
    connection: ConnectionId,
    /// This is false if the store was down, and the appends went on without it.
    reached_store: bool,
    /// The key's epoch at that time, if it had one and the store was reached.
    epoch: Option<Epoch>,
}

/// The volume gets a new epoch or a new repair whenever a server turns out to have lost events that were archived.
#[derive(Default, PartialEq)]
struct ServerLosses {
    epoch: Option<Epoch>,
    last_repair: Option<CommitNumber>,
}

pub(super) struct SentBatch {
    pub(super) id: BatchId,
    /// There is one for each append, in order.
    pub(super) outcomes: Vec<Outcome>,
}

/// One batch, on its way through its tries.
struct InFlight<'a> {
    batch: Batch<'a>,
    /// The connection of the first try that got no answer, and so may have landed.
    unanswered_try: Option<Arc<SharedConnection>>,
    /// Whether the server went back to before such a try. The batch can then be sent anew, but others may have
    /// seen that try, or run its jobs. So a failure must not say that nothing was written.
    may_have_been_seen: bool,
    retry: Retry,
}

impl InFlight<'_> {
    fn may_have_landed(&self) -> bool {
        self.unanswered_try.is_some()
    }

    /// That try may have used up the timeout, so the resends get a whole one of their own.
    fn note_unanswered(&mut self, connection: &Arc<SharedConnection>, timeout: Duration) {
        if self.unanswered_try.is_none() {
            self.unanswered_try = Some(Arc::clone(connection));
            self.retry = Retry::for_duration(timeout);
        }
    }
}

enum Try {
    Answered(SentBatch),
    /// The batch must be sent again. This is the error to give if there is no time left for that.
    Again(Error),
}

impl BatchSender {
    pub(super) fn new(storage: Arc<StreamStorage>, minter: Minter) -> Self {
        Self {
            storage,
            minter,
            transactions: TransactionWriter::default(),
            record: None,
            reconciled: None,
            known_losses: ServerLosses::default(),
        }
    }

    /// Returns whether it has a connection for transactions, or is on its way to earning one.
    pub(super) fn is_busy(&self) -> bool {
        self.transactions.is_busy()
    }

    pub(super) fn become_idle(&mut self) {
        self.transactions = TransactionWriter::default();
    }

    /// Any error but `OutcomeUnknown` means that nothing has landed, and that nothing will.
    pub(super) async fn send(&mut self, appends: &[PendingAppend]) -> Result<SentBatch> {
        let keys = Arc::clone(&self.storage.live.keys);
        let mut flight = InFlight {
            batch: Batch::new(&keys, appends, &self.minter)?,
            unanswered_try: None,
            may_have_been_seen: false,
            retry: Retry::for_reconnecting(self.timeout()),
        };
        match self.send_until_answered(&mut flight).await {
            Err(error) if flight.may_have_landed() || flight.may_have_been_seen => {
                // That batch may yet land under its number, so the next one must not share its record.
                self.record = None;
                let unknown = error!(
                    OutcomeUnknown,
                    "the append may or may not have landed, because its reply was lost and then: {error}. Read \
                     the stream to see, or use a once token so that repeating is safe"
                );
                Err(unknown.caused_by(error))
            }
            answered => answered,
        }
    }

    async fn send_until_answered(&mut self, flight: &mut InFlight<'_>) -> Result<SentBatch> {
        loop {
            match self.try_once(flight).await? {
                Try::Answered(sent) => return Ok(sent),
                Try::Again(error) => flight.retry.after_failure(error).await?,
            }
        }
    }

    async fn try_once(&mut self, flight: &mut InFlight<'_>) -> Result<Try> {
        let (connection, record) = match self.prepare(flight).await {
            Ok(prepared) => prepared,
            Err(error) if error.is_transient() && !error.is_server_full() => return Ok(Try::Again(error)),
            Err(error) => return Err(error),
        };

        // A transaction cannot look at the record first, so a resend always goes through the script.
        if !flight.may_have_landed() {
            let live = &self.storage.live;
            match self
                .transactions
                .send(live, &connection, &flight.batch, &record.last_batch, record.top)
                .await
            {
                Ok(Some(receipt)) => return self.act_on_receipt(&receipt, record, &connection, flight),
                Ok(None) => {}
                Err(error) => {
                    self.transactions = TransactionWriter::default();
                    flight.note_unanswered(&connection, self.timeout());
                    return Ok(Try::Again(error));
                }
            }
        }

        let call = flight.batch.script_call(&record.last_batch.next(), record.top, flight.may_have_landed());
        match connection.send(&[call], self.timeout()).await {
            Ok(replies) => {
                // The script fails only before its first write, so an error here has written nothing.
                let receipt = replies[0].value()?.text()?;
                let outcome = self.act_on_receipt(&receipt, record, &connection, flight)?;
                if matches!(outcome, Try::Answered(_)) {
                    self.transactions.note_sent_by_script(&flight.batch);
                }
                Ok(outcome)
            }
            Err(failure) => {
                if failure.may_have_run() {
                    flight.note_unanswered(&connection, self.timeout());
                }
                Ok(Try::Again(self.storage.live.connector.note_failure(&connection, failure)))
            }
        }
    }

    /// Acts on the server's answer to the batch that follows `record`.
    fn act_on_receipt(
        &mut self,
        receipt: &str,
        record: Record,
        connection: &SharedConnection,
        flight: &mut InFlight<'_>,
    ) -> Result<Try> {
        match flight.batch.parse_receipt(receipt) {
            Receipt::Outcomes(outcomes) => {
                let id = record.last_batch.next();
                let top = outcomes.iter().filter_map(Outcome::last_id).fold(record.top, EntryId::max);
                self.record = Some(Record { last_batch: id.clone(), top });
                Ok(Try::Answered(SentBatch { id, outcomes }))
            }
            Receipt::ClockAhead(error) => {
                self.minter.rewind();
                Err(error)
            }
            Receipt::Unknown if flight.may_have_landed() => {
                Err(error!(Unavailable, "the server no longer has this writer's receipts"))
            }
            // The batch has not landed. The record has expired, the server has been flushed or rolled back,
            // or the stream has been deleted. So nothing that we knew holds, and the next try starts anew.
            Receipt::Unknown | Receipt::Reopen => {
                self.record = None;
                self.reconciled = None;
                flight.may_have_been_seen |= flight.unanswered_try.take().is_some();
                connection.forget_fence_check();
                Ok(Try::Again(error!(
                    Unavailable,
                    "the server keeps losing this writer's record; is it evicting keys?"
                )))
            }
        }
    }

    /// Returns a connection on which the stream has been reconciled, and a record to write on top of.
    async fn prepare(&mut self, flight: &InFlight<'_>) -> Result<(Arc<SharedConnection>, Record)> {
        let live = &self.storage.live;
        let connection = live.connector.connection_for_writes(live.route.slot).await?;

        if self.must_reconcile(connection.id, &flight.batch) {
            self.reconciled = Some(Box::pin(self.reconcile(&connection, flight)).await?);
        }

        if let Some(record) = &self.record {
            return Ok((connection, record.clone()));
        }
        let live = self.storage.live.pinned_to(connection.id);
        let opened = Box::pin(live.open_writer_record()).await?;

        // From now on, a wipe shows as a lost record. One that came since the reconciling shows only here.
        let reconciled_epoch = self.reconciled.as_ref().and_then(|reconciled| reconciled.epoch.as_ref());
        if reconciled_epoch.is_some_and(|epoch| opened.epoch.as_ref() != Some(epoch)) {
            connection.forget_fence_check();
            return Err(too_busy());
        }
        let record = Record { last_batch: opened.last_batch, top: opened.top };
        Ok((connection, self.record.insert(record).clone()))
    }

    /// A new connection may lead to a server whose top is below the archive's, where new ids would land
    /// among archived ones. Reconciling raises that top.
    fn must_reconcile(&self, connection: ConnectionId, batch: &Batch<'_>) -> bool {
        // While there is no record to lose, a wipe would go unnoticed.
        if self.record.is_none() {
            return true;
        }
        match &self.reconciled {
            Some(last) if last.connection == connection => !last.reached_store && batch.has_expectations(),
            _ => true,
        }
    }

    async fn reconcile(
        &mut self,
        connection: &SharedConnection,
        flight: &InFlight<'_>,
    ) -> Result<Reconciled> {
        let unanswered_try = flight.unanswered_try.as_ref();
        let tried_another_server =
            unanswered_try.is_some_and(|tried| !tried.server.is_same_process(&connection.server));
        if !tried_another_server
            && let Some(view) = view_if_server_is_ahead(&self.storage).await?
            && view.live_state.connection == connection.id
        {
            return Ok(Reconciled {
                connection: connection.id,
                reached_store: true,
                epoch: view.live_state.epoch,
            });
        }
        let view = if tried_another_server || flight.batch.has_expectations() {
            reconcile(&self.storage).await?
        } else {
            match reconcile_unless_store_is_down(&self.storage, connection).await? {
                Some(view) => view,
                None => {
                    return Ok(Reconciled { connection: connection.id, reached_store: false, epoch: None });
                }
            }
        };

        let losses = ServerLosses {
            epoch: view.manifest.epoch.clone(),
            last_repair: view.manifest.last_repair.map(|repair| repair.commit),
        };
        if tried_another_server && view.has_history() {
            rule_out_archived_try(&self.storage, &view, losses != self.known_losses).await?;
        }
        self.known_losses = losses;
        Ok(Reconciled { connection: connection.id, reached_store: true, epoch: view.live_state.epoch })
    }

    fn timeout(&self) -> Duration {
        self.storage.live.connector.timeout()
    }
}

/// An outage of the store must not stop appends that depend on nothing in it.
async fn reconcile_unless_store_is_down(
    storage: &StreamStorage,
    connection: &SharedConnection,
) -> Result<Option<StorageView>> {
    let reconciled = match tokio::time::timeout(STORE_TIMEOUT, reconcile(storage)).await {
        Ok(reconciled) => reconciled,
        Err(_) => Err(error!(Unavailable, "the store did not answer in {STORE_TIMEOUT:?}")),
    };
    match reconciled {
        // The server's connection is well, so the trouble is the store's.
        Err(error) if error.is_transient() && connection.is_open() => {
            tracing::warn!(stream = %storage.name(), %error, "appending without having checked the archive");
            Ok(None)
        }
        reconciled => reconciled.map(Some),
    }
}

/// After a failover, the unanswered try may have landed on the old primary alone, and been archived
/// from there. The new primary's record would not show that, and a resend would land a second time.
async fn rule_out_archived_try(
    storage: &StreamStorage,
    view: &StorageView,
    has_new_losses: bool,
) -> Result<()> {
    if has_new_losses {
        return Err(error!(OutcomeUnknown, "the server that answers now had lost archived events"));
    }
    // It has not been archived so far. But an archiver may have read it from the old primary, and be about to
    // commit. This empty commit takes the number that such an archiver needs, so its commit will fail.
    let volume = storage.volume_for(&view.live_state)?;
    volume.commit(&view.manifest, Vec::new()).await?.ok_or_else(too_busy)?;
    Ok(())
}
