//! Carries a command out: it loads every entity, decides, and appends if none of their keys has changed since.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::try_join_all;
use jiff::Timestamp;

use super::decider::Decider;
use super::encoding::{encode, read_back};
use super::known::KnownState;
use super::loader::Loader;
use super::turns::Turns;
use crate::log::{Append, read_by_ids};
use crate::model::error::{Result, error};
use crate::model::event::{Event, NewEvent};
use crate::model::id::{EntryId, EventId};
use crate::model::retry::Retry;
use crate::state::fold::{Folded, decode_with};

const MAX_STEPS: usize = 1000;
const LOADS_AT_ONCE: usize = 16;

/// What a [`Command`](crate::Command) came to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Executed<S, E> {
    /// The entity after the command, or for several a map of them by key.
    pub state: S,
    /// The events that it appended, in order.
    pub events: Vec<Recorded<E>>,
    /// Whether its [once token](crate::Command::once) had been used, so that nothing was appended.
    /// The events are then those of the first time, and the state is the present one.
    pub is_repeat: bool,
}

/// An event that a command has appended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recorded<E> {
    /// Its id.
    pub id: EventId,
    /// The key of its entity.
    pub key: String,
    /// The event.
    pub event: E,
}

pub(super) type States<D> = BTreeMap<String, Folded<D>>;
type Decision<D> = Result<Vec<Decided<<D as Decider>::Event>>, <D as Decider>::Error>;
type Outcome<D> = Result<Executed<States<D>, <D as Decider>::Event>, <D as Decider>::Error>;

pub(super) struct Execution<'a, D: Decider> {
    pub(super) loader: Loader<D>,
    pub(super) max_attempts: u32,
    pub(super) turns: Option<Arc<Turns>>,
    /// Each is a key and what is asked of that entity.
    pub(super) steps: Vec<(String, &'a D::Command)>,
    /// This has the caller's options, and no events.
    pub(super) append: Append<Vec<EventId>>,
    pub(super) more_fields: Vec<(String, Vec<u8>)>,
}

/// The entities of one attempt.
struct Participants<D> {
    states: BTreeMap<String, KnownState<D>>,
    key_field: String,
}

struct Decided<E> {
    key: String,
    encoded: NewEvent,
    /// This is the event as a load will give it, but for its id.
    event: E,
    is_applied: bool,
}

impl<D: Decider> Execution<'_, D> {
    pub(super) async fn run(self) -> Result<Outcome<D>> {
        self.run_attempts().boxed().await.map_err(|error| error.at(self.loader.log.storage.name()))
    }

    async fn run_attempts(&self) -> Result<Outcome<D>> {
        if self.steps.len() > MAX_STEPS {
            return Err(error!(Invalid, "{} commands at once are past the limit of 1,000", self.steps.len()));
        }
        let _turns = match &self.turns {
            Some(turns) => turns.take(&self.keys()).await,
            None => Vec::new(),
        };
        let mut retry = Retry::tries(self.max_attempts);
        let mut earlier = BTreeMap::new();
        loop {
            let mut entities = self.load(earlier).await?;
            let decided = match self.decide(&mut entities)? {
                Ok(decided) if !decided.is_empty() => decided,
                // The first time may have changed the state, so a repeat need not lead to the same decision.
                no_events => {
                    if let Some(first_ids) = self.append.ids_if_repeat().await? {
                        return self.repeat(first_ids).await.map(Ok);
                    }
                    return Ok(no_events.map(|_| entities.executed(Vec::new(), false)));
                }
            };

            let mut append =
                self.append.for_events(decided.iter().map(|event| event.encoded.clone()).collect());
            for (key, known) in &entities.states {
                append = append.expect_key(key, known.folded.id);
            }
            match append.outcome().await {
                Ok(appended) if appended.repeat.is_some() => return self.repeat(appended.ids).await.map(Ok),
                Ok(appended) => return Ok(Ok(self.take_in(entities, decided, appended.ids))),
                // Someone else has appended to a key, so the decision must be made again with their events.
                Err(error) if error.is_of_changed_key() => {
                    let attempts = self.max_attempts;
                    let gave_up = |cause| {
                        error!(
                            Conflict,
                            "other writers changed the entity during each of {attempts} attempts, so nothing was \
                             appended; try again, or raise `max_attempts`"
                        )
                        .caused_by(cause)
                    };
                    retry.after_failure(error).await.map_err(gave_up)?;
                }
                Err(error) => return Err(error),
            }
            // A state that has been given events which were never appended must be loaded anew.
            earlier = entities.states;
            for event in decided.iter().filter(|event| event.is_applied) {
                earlier.remove(&event.key);
            }
        }
    }

    /// Returns them in order, each once.
    fn keys(&self) -> Vec<&String> {
        let mut keys: Vec<_> = self.steps.iter().map(|(key, _)| key).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    async fn load(&self, mut earlier: BTreeMap<String, KnownState<D>>) -> Result<Participants<D>> {
        let mut entities = Participants { states: BTreeMap::new(), key_field: String::new() };
        for keys in self.keys().chunks(LOADS_AT_ONCE) {
            let loads: Vec<_> = keys.iter().map(|key| self.loader.load(key, earlier.remove(*key))).collect();
            for (key, loaded) in keys.iter().zip(try_join_all(loads).await?) {
                entities.states.insert((*key).clone(), loaded.known);
                entities.key_field = loaded.key_field;
            }
        }
        Ok(entities)
    }

    fn decide(&self, entities: &mut Participants<D>) -> Result<Decision<D>> {
        let now = EntryId::new(Timestamp::now().as_millisecond().unsigned_abs(), 0);
        let likely_id = self.loader.log.storage.live.keys.as_written(now);
        let mut decided: Vec<Decided<D::Event>> = Vec::new();
        for (key, command) in &self.steps {
            let state = &mut entities.states.entry(key.clone()).or_default().folded.state;
            // An entity that is asked twice must see what it decided the first time.
            for earlier in decided.iter_mut().filter(|earlier| earlier.key == *key && !earlier.is_applied) {
                state.apply(&earlier.event);
                earlier.is_applied = true;
            }

            let events = match state.decide(command) {
                Ok(events) => events,
                Err(refusal) => return Ok(Err(refusal)),
            };
            for event in &events {
                let encoded =
                    self.append.with_cause(encode(event, &entities.key_field, key, &self.more_fields)?);
                let event = read_back::<D>(event, &encoded, likely_id)?;
                decided.push(Decided { key: key.clone(), encoded, event, is_applied: false });
            }
        }
        Ok(Ok(decided))
    }

    fn take_in(
        &self,
        mut entities: Participants<D>,
        decided: Vec<Decided<D::Event>>,
        ids: Vec<EventId>,
    ) -> Executed<States<D>, D::Event> {
        let mut events = Vec::new();
        for (Decided { key, encoded, event, is_applied }, id) in decided.into_iter().zip(ids) {
            let known = entities.states.entry(key.clone()).or_default();
            // A decider may look at an event's id, so only a state that has had the true ones is fit to be kept.
            let under_true_id = encoded.as_stored(id).and_then(|stored| D::decode(&stored));
            if is_applied || under_true_id.is_err() {
                known.origin = None;
            }
            let event = under_true_id.unwrap_or(event);
            if !is_applied {
                known.folded.state.apply(&event);
            }
            known.folded.id = Some(id);
            known.events_since_snapshot += 1;
            events.push(Recorded { id, key, event });
        }
        for (key, known) in &entities.states {
            self.loader.remember(key, known);
        }
        entities.executed(events, false)
    }

    /// Answers a command whose once token has been used, by an append that got these ids.
    async fn repeat(&self, first_ids: Vec<EventId>) -> Result<Executed<States<D>, D::Event>> {
        let entities = self.load(BTreeMap::new()).await?;
        let mut events = Vec::new();
        for event in self.read_first_events(&first_ids).await? {
            let Some(key) = event.text(&entities.key_field).filter(|key| entities.states.contains_key(*key))
            else {
                return Err(error!(
                    Conflict,
                    "that token was first used for another entity, so nothing was appended"
                ));
            };
            events.push(Recorded {
                id: event.id(),
                key: key.to_owned(),
                event: decode_with(D::decode, &event)?,
            });
        }
        Ok(entities.executed(events, true))
    }

    async fn read_first_events(&self, ids: &[EventId]) -> Result<Vec<Event>> {
        let storage = &self.loader.log.storage;
        let ids: Vec<_> = ids.iter().map(|id| id.entry()).collect();
        // They are recent, so the server most often has them, and then the store may be down.
        let (mut events, _) = storage.live.page_of_ids(&ids).await?;
        if events.len() < ids.len() {
            events = read_by_ids(storage, ids.clone()).await?;
        }
        if events.len() < ids.len() {
            return Err(error!(
                HistoryMissing,
                "that token has been used, by a command whose events have since been lost or erased"
            ));
        }
        Ok(events)
    }
}

impl<D: Decider> Participants<D> {
    fn executed(self, events: Vec<Recorded<D::Event>>, is_repeat: bool) -> Executed<States<D>, D::Event> {
        let state = self.states.into_iter().map(|(key, known)| (key, known.folded)).collect();
        Executed { state, events, is_repeat }
    }
}
