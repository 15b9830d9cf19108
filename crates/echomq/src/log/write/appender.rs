//! Sees one append through to its outcome.
//!
//! The writer makes each try land once. This tries again only where the server has said that nothing
//! was written, and that something must be put right first.

use std::sync::Arc;

use super::durability::{Durability, DurabilityWaiter};
use super::limits;
use super::writer::Writer;
use crate::log::index::{advance_key_heads, catch_up_key_heads, restore_cold_keys};
use crate::model::error::Result;
use crate::model::id::{BrandedId, EventId, Minter};
use crate::model::retry::Retry;
use crate::model::tasks::lock;
use crate::storage::live::{LandingNotes, Outcome, PendingAppend, Repeat};
use crate::storage::sync::StreamStorage;

pub(crate) struct Appender {
    storage: Arc<StreamStorage>,
    minter: Minter,
    writer: Writer,
    durability: Arc<DurabilityWaiter>,
}

#[derive(Default)]
pub(crate) struct Landed {
    pub(crate) ids: Vec<EventId>,
    pub(crate) jobs: Vec<LandedJob>,
    pub(crate) repeat: Option<Repeat>,
    pub(crate) notes: LandingNotes,
}

pub(crate) struct LandedJob {
    pub(crate) id: BrandedId,
    /// Whether a job with that id was there already.
    pub(crate) is_duplicate: bool,
}

impl Appender {
    pub(crate) fn new(storage: Arc<StreamStorage>, minter: Minter) -> Self {
        Self {
            writer: Writer::new(Arc::clone(&storage), minter.clone()),
            durability: Arc::new(DurabilityWaiter::new(storage.live.clone())),
            storage,
            minter,
        }
    }

    /// The rare steps in here are boxed, so that they do not make the future of every append large.
    #[tracing::instrument(level = "debug", skip_all, fields(stream = %self.storage.name()))]
    pub(crate) async fn append(&self, mut append: PendingAppend, waits: &[Durability]) -> Result<Landed> {
        let bytes = limits::check(&append, &self.storage.live.keys)?;
        if append.events.is_empty() && append.extras.is_none() {
            return Ok(Landed::default());
        }
        for &durability in waits {
            Box::pin(self.durability.check_supported(durability)).await?;
        }

        let mut retry = Retry::for_race();
        loop {
            self.mint_job_ids(&mut append)?;
            let written = self.writer.submit(append, bytes).await?;
            append = written.append;
            match written.outcome {
                Outcome::Landed { ids, notes, repeat } => {
                    for ack in append.acks().iter().filter(|_| repeat.is_none()) {
                        lock(&ack.member.acked_by_append).insert(ack.id.entry());
                    }
                    for &durability in waits {
                        Box::pin(self.durability.wait(durability, &written.batch)).await?;
                    }
                    if notes.has_unkeyed_event {
                        tracing::warn!(
                            stream = %self.storage.name(),
                            "an append expected a key's head, but has an event without the key field, which no \
                             entity will load; add that field, or use a command"
                        );
                    }
                    return Ok(Landed {
                        ids,
                        jobs: landed_jobs(&append, &notes.duplicate_jobs),
                        repeat,
                        notes,
                    });
                }
                Outcome::Refused(error) => return Err(error),
                Outcome::HeadsBehind => Box::pin(advance_key_heads(&self.storage)).await?,
                // That gives the stream its pattern's key field, or fails for want of one.
                Outcome::NoKeyField => Box::pin(catch_up_key_heads(&self.storage)).await?,
                Outcome::ColdKeys => {
                    let expected = append.extras.iter().flat_map(|extras| &extras.expected_heads);
                    let keys: Vec<_> = expected.map(|head| &head.key[..]).collect();
                    Box::pin(restore_cold_keys(&self.storage, &keys)).await?;
                }
                // The next turn mints new ids.
                Outcome::JobIdTaken => {}
            }
            retry.again_at_once()?;
        }
    }

    fn mint_job_ids(&self, append: &mut PendingAppend) -> Result<()> {
        let jobs = append.extras.iter_mut().flat_map(|extras| &mut extras.jobs);
        for job in jobs.filter(|job| job.is_id_minted) {
            job.id = Some(BrandedId::job(self.minter.mint()?));
        }
        Ok(())
    }
}

fn landed_jobs(append: &PendingAppend, duplicate_jobs: &[usize]) -> Vec<LandedJob> {
    let jobs = append.jobs().iter().enumerate();
    jobs.filter_map(|(index, job)| {
        Some(LandedJob { id: job.id?, is_duplicate: duplicate_jobs.binary_search(&index).is_ok() })
    })
    .collect()
}
