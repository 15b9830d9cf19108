//! Brings an entity up to date. It starts from the latest state that can be built on, and applies the events after that.

use std::sync::Arc;

use super::cache::StateCache;
use super::decider::Decider;
use super::known::{KnownState, Origin};
use super::snapshots::Snapshots;
use crate::log::{KeyLookup, Log, ReadStep, look_up_key, start_planned_read};
use crate::model::error::{Error, Result};
use crate::model::id::{EntryId, EventId, IdRange};
use crate::model::retry::Retry;
use crate::state::fold::{Folded, decode_with};

pub(super) struct Loader<D> {
    pub(super) log: Arc<Log>,
    pub(super) allow_gaps: bool,
    pub(super) cache: Option<Arc<dyn StateCache<D>>>,
    pub(super) snapshots: Option<Arc<Snapshots<D>>>,
}

pub(super) struct Loaded<D> {
    pub(super) known: KnownState<D>,
    pub(super) key_field: String,
}

impl<D: Decider> Loader<D> {
    /// `earlier` is a state that the caller has from an earlier load.
    pub(super) async fn load(&self, key: &str, earlier: Option<KnownState<D>>) -> Result<Loaded<D>> {
        let earlier = earlier.or_else(|| self.cache.as_ref()?.get(key));
        let earlier_place = earlier.as_ref().map(|known| (known.last_id(), known.origin.clone()));
        let (mut known, lookup) = self.read_through(key, earlier, EntryId::MAX).await?;
        // The head counts even if its event is gone. Among equal ids the last wins, and that one has its true form.
        known.folded.id = lookup.last_id.map(EventId::from).max(known.folded.id);

        let due = self.snapshots.as_ref().filter(|snapshots| known.events_since_snapshot >= snapshots.every);
        if let Some(snapshots) = due {
            snapshots.save(&self.log.storage.live, key, &known).await;
            known.events_since_snapshot = 0;
        }
        if due.is_some() || earlier_place != Some((known.last_id(), known.origin.clone())) {
            self.remember(key, &known);
        }
        Ok(Loaded { known, key_field: lookup.key_field })
    }

    pub(super) async fn load_through(&self, key: &str, through: EntryId) -> Result<Folded<D>> {
        Ok(self.read_through(key, None, through).await?.0.folded)
    }

    /// Starts again if the log may have gone back while the events were being read.
    async fn read_through(
        &self,
        key: &str,
        mut earlier: Option<KnownState<D>>,
        through: EntryId,
    ) -> Result<(KnownState<D>, KeyLookup)> {
        let mut retry = Retry::for_race();
        loop {
            let lookup = look_up_key(&self.log.storage, key.as_bytes()).await?;
            let mut known = match earlier.take().filter(|known| known.can_be_built_on(&lookup)) {
                Some(known) => known,
                None => self.starting_point(key, &lookup, through).await?,
            };
            if self.apply_events(&mut known, &lookup, lookup.through.min(through)).await? {
                return Ok((known, lookup));
            }
            retry.after_lost_race().await?;
        }
    }

    pub(super) fn remember(&self, key: &str, known: &KnownState<D>) {
        if let (Some(cache), Some(_)) = (&self.cache, &known.origin) {
            cache.put(key, known);
        }
    }

    /// Returns the key's snapshot if that is not after `through`, and otherwise the state before any event.
    async fn starting_point(&self, key: &str, lookup: &KeyLookup, through: EntryId) -> Result<KnownState<D>> {
        let origin = Origin::of(lookup);
        if let (Some(snapshots), Some(origin), Some(_)) = (&self.snapshots, &origin, lookup.last_id)
            && let Some(snapshot) = snapshots.load(&self.log.storage.live, key, origin).await?
            && snapshot.last_id() <= through
        {
            return Ok(snapshot);
        }
        Ok(KnownState { origin, ..KnownState::default() })
    }

    /// Returns false if the read was interrupted, and the state is of no use.
    async fn apply_events(
        &self,
        known: &mut KnownState<D>,
        lookup: &KeyLookup,
        through: EntryId,
    ) -> Result<bool> {
        let range = IdRange::new(known.last_id(), through);
        if !lookup.read.plan.may_have_events_in(range) {
            return Ok(true);
        }
        let mut read = start_planned_read(&self.log.storage, &lookup.read, range);
        while let Some(step) = read.next().await? {
            match step {
                ReadStep::Events(events) => {
                    for event in &events {
                        known.folded.state.apply(&decode_with(D::decode, event)?);
                        known.folded.id = Some(event.id());
                    }
                    known.events_since_snapshot += events.len() as u64;
                }
                // A state that has passed a gap is not what a strict load would give, so it is not kept.
                ReadStep::Gap(_) | ReadStep::RolledBack(_) if self.allow_gaps => known.origin = None,
                ReadStep::Gap(gap) | ReadStep::RolledBack(gap) => return Err(Error::from_gap(gap)),
                ReadStep::Interrupted(_) | ReadStep::Erased => return Ok(false),
                ReadStep::Reached(_) => {}
            }
        }
        Ok(true)
    }
}

impl<D> Clone for Loader<D> {
    fn clone(&self) -> Self {
        Self {
            log: Arc::clone(&self.log),
            cache: self.cache.clone(),
            snapshots: self.snapshots.clone(),
            ..*self
        }
    }
}
