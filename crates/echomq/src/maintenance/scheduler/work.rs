//! The work that needs the store: a sweep, a tail reader, or tidying. Each is done under a lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::plan::{Archiving, TidyRequest, are_notes_outdated};
use crate::maintenance::actions::close::close;
use crate::maintenance::actions::settle_deletes::{has_deletes_to_settle, settle_deletes};
use crate::maintenance::outcome::Sweep;
use crate::maintenance::settings::Settings;
use crate::maintenance::sweep::archive_and_trim;
use crate::maintenance::tail_reader::{TailReader, is_trimmed_fast};
use crate::maintenance::volume_maintenance::VolumeMaintenance;
use crate::model::error::Result;
use crate::model::token::Token;
use crate::storage::live::{AcceptedGapsNote, Lease};
use crate::storage::sync::{
    AbsentStream, StorageView, StreamStorage, SyncStatus, apply_patterns, observe, publish,
    save_positions_if_moved,
};

/// A lease lasts for this many ticks, within the two limits below.
const LEASE_IN_TICKS: u32 = 5;
const SHORTEST_LEASE: Duration = Duration::from_millis(500);
const LONGEST_LEASE: Duration = Duration::from_secs(10);

/// All tail readers together hold no more than about this.
const TAIL_BUFFER_BYTES: usize = 96 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Worked {
    Done,
    /// It is done, but the positions must be checked again even if no group moves.
    PositionsHeldBack,
    /// Another archiver has the lease.
    LeftToRival,
    /// The stream is trimmed too fast for a sweep.
    NeedsTailReader,
}

/// What all of one archiver's work shares.
#[derive(Clone)]
pub(super) struct Worker {
    settings: Settings,
    stop: CancellationToken,
    tail_readers: Arc<AtomicUsize>,
}

impl Worker {
    pub(super) fn new(settings: Settings, stop: CancellationToken) -> Self {
        Self { settings, stop, tail_readers: Arc::default() }
    }

    /// With `may_hand_over`, a stream that turns out to need a tail reader is not swept.
    #[tracing::instrument(name = "sweep", level = "debug", skip_all, fields(stream = %storage.name()))]
    pub(super) async fn sweep(
        &self,
        storage: &StreamStorage,
        archiving: Archiving,
        may_hand_over: bool,
    ) -> Result<Worked> {
        let worked = self
            .under_lease(storage, Lease::Sweeping, self.sweep_now(storage, archiving, may_hand_over))
            .await?;
        // A rival's tail reader may keep the lease for good, and this process still reports on the stream's groups.
        if worked == Worked::LeftToRival && archiving == Archiving::Continuous {
            observe(storage).await?;
        }
        Ok(worked)
    }

    async fn sweep_now(
        &self,
        storage: &StreamStorage,
        archiving: Archiving,
        may_hand_over: bool,
    ) -> Result<Worked> {
        let view = apply_patterns(storage, AbsentStream::Leave).await?;
        if view.is_gone() {
            close(storage, &view).await?;
            return Ok(Worked::Done);
        }
        if view.policy().is_none_or(|policy| policy.get_discard()) {
            return Ok(Worked::Done);
        }
        // An archiver with the wrong store must say so even if no event is due.
        storage.volume_for(&view.live_state)?;

        let done = match archiving {
            Archiving::Continuous if view.status == SyncStatus::InSync => {
                self.read_tail(storage, &view).await?
            }
            _ if may_hand_over && is_trimmed_fast(&view.live_state) => return Ok(Worked::NeedsTailReader),
            Archiving::Nothing => return Ok(Worked::Done),
            _ => archive_and_trim(storage).await?,
        };
        tracing::info!(stream = %storage.name(), done.archived, done.trimmed, "swept");
        Ok(Worked::Done)
    }

    async fn read_tail(&self, storage: &StreamStorage, view: &StorageView) -> Result<Sweep> {
        let max_slice_bytes = || TAIL_BUFFER_BYTES / 2 / self.tail_readers.load(Ordering::Relaxed).max(1);
        let max_delay = self.settings.max_delay_of(view.policy());
        let reader = TailReader { storage, max_delay, max_slice_bytes: &max_slice_bytes, stop: &self.stop };
        self.tail_readers.fetch_add(1, Ordering::Relaxed);
        let archived = reader.run(view).await;
        self.tail_readers.fetch_sub(1, Ordering::Relaxed);
        archived
    }

    pub(super) async fn tidy(&self, storage: &Arc<StreamStorage>, request: TidyRequest) -> Result<Worked> {
        let tidy = async {
            let view = apply_patterns(storage, AbsentStream::Leave).await?;
            if view.status == SyncStatus::InSync && are_notes_outdated(&view) {
                renew_notes(storage, &view).await?;
            }
            if view.status == SyncStatus::InSync && has_deletes_to_settle(&view.live_state) {
                // The key itself may go in this step, so the rest is left for the next look to plan.
                settle_deletes(storage).await?;
                if !storage.live.read_state_without_groups().await?.meta_is_current {
                    return Ok(Worked::Done);
                }
            }
            let are_held_back = request.check_positions && save_positions_if_moved(storage, &view).await?;
            let find_orphans = request.find_orphans;
            VolumeMaintenance { find_orphans, ..self.settings.volume_maintenance }.run(storage).await?;
            Ok(if are_held_back { Worked::PositionsHeldBack } else { Worked::Done })
        };
        self.under_lease(storage, Lease::Tidying, tidy).await
    }

    async fn under_lease(
        &self,
        storage: &StreamStorage,
        lease: Lease,
        work: impl Future<Output = Result<Worked>>,
    ) -> Result<Worked> {
        let live = &storage.live;
        let holder = Token::random()?;
        let lifetime = (self.settings.tick * LEASE_IN_TICKS).clamp(SHORTEST_LEASE, LONGEST_LEASE);
        if !live.take_lease(lease, &holder, lifetime).await? {
            return Ok(Worked::LeftToRival);
        }

        // Losing the lease does not stop the work. Rivals are made safe by the commit log, not by the lease.
        let keep_renewing = async {
            loop {
                tokio::time::sleep(lifetime / 3).await;
                if let Err(error) = live.take_lease(lease, &holder, lifetime).await {
                    tracing::debug!(%error, "the lease was not renewed");
                }
            }
        };
        let worked = tokio::select! {
            worked = Box::pin(work) => worked,
            never = keep_renewing => never,
        };
        let released = live.release_lease(lease, &holder).await;
        worked.and_then(|worked| released.map(|()| worked))
    }
}

/// Tells the server the figures that the first release does not publish, or that a wipe has taken.
async fn renew_notes(storage: &StreamStorage, view: &StorageView) -> Result<()> {
    publish(storage, &view.live_state, &view.manifest).await?;
    let accepted = storage.volume_for(&view.live_state)?.accepted_gaps(&view.manifest).await?;
    let note = AcceptedGapsNote { gaps: view.manifest.totals().gaps, accepted: accepted.len() as u64 };
    storage.live.note_accepted_gaps(&note).await
}
