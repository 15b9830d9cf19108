//! The handles on a stream's entities, and on one of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use quick_cache::sync::Cache;

use super::command::Command;
use super::decider::{Decider, Snapshot};
use super::execution::{Execution, States};
use super::known::KnownState;
use super::loader::Loader;
use super::snapshots::Snapshots;
use super::turns::Turns;
use crate::log::{Append, Log};
use crate::model::error::Result;
use crate::model::id::At;
use crate::state::fold::Folded;

const DEFAULT_MAX_ATTEMPTS: u32 = 16;

/// All the entities of a stream, and how they are loaded. Make one and keep it, since its clones share its cache.
///
/// ```
/// # use echomq::{Decider, Policy};
/// # #[derive(Clone, Default)] struct Account(i64);
/// # impl Decider for Account {
/// #     type Command = i64; type Event = i64; type Error = &'static str;
/// #     fn decide(&self, change: &i64) -> Result<Vec<i64>, &'static str> {
/// #         if self.0 + change < 0 { Err("overdrawn") } else { Ok(vec![*change]) }
/// #     }
/// #     fn apply(&mut self, change: &i64) { self.0 += change }
/// # }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let bank = echomq::Bus::ephemeral().await?.stream("bank", "accounts")?;
/// bank.set_policy(Policy::archive().key_field("account")).await?;
/// let accounts = bank.entities::<Account>().cached(10_000);
/// accounts.get("savings").execute(&100).await??;
///
/// let moved = accounts.command_all([("savings", &-30), ("current", &30)]).await??;
/// assert_eq!(moved.state["savings"].0, 70);
/// # Ok(()) }
/// ```
pub struct Entities<D> {
    loader: Loader<D>,
    max_attempts: u32,
    turns: Option<Arc<Turns>>,
}

impl<D: Decider> Entities<D> {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        let loader = Loader { log, allow_gaps: false, cache: None, snapshots: None };
        Self { loader, max_attempts: DEFAULT_MAX_ATTEMPTS, turns: None }
    }

    /// Keeps the states of up to this many entities in memory, so that a load reads only the events since.
    /// Every use is checked against the server, so a state is never stale.
    ///
    /// Commands to one entity through this handle or its clones then take turns, and do not conflict.
    /// If one of them stalls for a few seconds, the others stop waiting for it.
    #[must_use]
    pub fn cached(mut self, entities: usize) -> Self
    where
        D: Clone,
    {
        self.loader.cache = Some(Arc::new(Cache::<String, KnownState<D>>::new(entities)));
        self.turns = Some(Arc::default());
        self
    }

    /// Saves an entity's state on the server once it has had this many more events, so that any process's first
    /// load reads no more than that. A stream keeps 32 MiB of snapshots, of up to 1 MiB each.
    #[must_use]
    pub fn snapshot_every(mut self, events: u64) -> Self
    where
        D: Snapshot,
    {
        self.loader.snapshots = Some(Arc::new(Snapshots::every(events)));
        self
    }

    /// How many times a command is decided before it fails with `Conflict`. The default is 16.
    #[must_use]
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Loads the events that are there, though the stream has lost some that may be an entity's.
    #[must_use]
    pub fn allow_gaps(mut self) -> Self {
        self.loader.allow_gaps = true;
        self
    }

    /// The entity with this value in the stream's [key field](crate::Policy::key_field).
    pub fn get(&self, key: impl Into<String>) -> Entity<D> {
        Entity { entities: self.clone(), key: key.into() }
    }

    /// Up to 1,000 commands, each for the entity with its key, whose events land together or not at all.
    ///
    /// They are decided in order, and one refusal refuses them all. If any of the entities changes meanwhile,
    /// they are all decided again.
    pub fn command_all<'a, K: Into<String>>(
        &self,
        commands: impl IntoIterator<Item = (K, &'a D::Command)>,
    ) -> Command<'a, D, BTreeMap<String, D>> {
        let execution =
            self.execution(commands.into_iter().map(|(key, command)| (key.into(), command)).collect());
        Command {
            execution,
            output: |states| states.into_iter().map(|(key, folded)| (key, folded.state)).collect(),
        }
    }

    fn execution<'a>(&self, steps: Vec<(String, &'a D::Command)>) -> Execution<'a, D> {
        Execution {
            loader: self.loader.clone(),
            max_attempts: self.max_attempts,
            turns: self.turns.clone(),
            steps,
            append: Append::new(Arc::clone(&self.loader.log), Vec::new(), Some),
            more_fields: Vec::new(),
        }
    }
}

/// The events of one key, as a [`Decider`], whose example runs one.
pub struct Entity<D> {
    entities: Entities<D>,
    key: String,
}

impl<D: Decider> Entity<D> {
    /// See [`Entities::max_attempts`].
    #[must_use]
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { entities: self.entities.max_attempts(max_attempts), ..self }
    }

    /// See [`Entities::allow_gaps`].
    #[must_use]
    pub fn allow_gaps(self) -> Self {
        Self { entities: self.entities.allow_gaps(), ..self }
    }

    /// Its state now. The id is its head, for [`Append::expect_key`].
    pub async fn load(&self) -> Result<Folded<D>> {
        let loader = &self.entities.loader;
        let loaded = loader.load(&self.key, None).boxed().await;
        Ok(loaded.map_err(|error| error.at(loader.log.storage.name()))?.known.folded)
    }

    /// Its state as of this id or instant, inclusive.
    pub async fn load_as_of(&self, point: impl Into<At>) -> Result<Folded<D>> {
        let loader = &self.entities.loader;
        let loaded = loader.load_through(&self.key, point.into().last()).boxed().await;
        loaded.map_err(|error| error.at(loader.log.storage.name()))
    }

    /// Loads, decides, and appends if the key is still as loaded; otherwise decides again. The key
    /// field is added to events that lack it. It gives the state after them, or the decider's refusal.
    ///
    /// An event that would not read back equal is refused with `Invalid`, before anything is written.
    pub async fn execute(&self, command: &D::Command) -> Result<Result<Folded<D>, D::Error>> {
        let outcome = self.command(command).execution.run().await?;
        Ok(outcome.map(|executed| only_state(executed.state)))
    }

    /// Like [`execute`](Self::execute), with the options of an append. It also gives the events and their ids.
    pub fn command<'a>(&self, command: &'a D::Command) -> Command<'a, D> {
        let execution = self.entities.execution(vec![(self.key.clone(), command)]);
        Command { execution, output: |states| only_state(states).state }
    }
}

fn only_state<D: Default>(states: States<D>) -> Folded<D> {
    states.into_values().next().unwrap_or_default()
}

impl<D> Clone for Entities<D> {
    fn clone(&self) -> Self {
        Self { loader: self.loader.clone(), turns: self.turns.clone(), ..*self }
    }
}

impl<D> Clone for Entity<D> {
    fn clone(&self) -> Self {
        Self { entities: self.entities.clone(), key: self.key.clone() }
    }
}

impl<D> fmt::Debug for Entities<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entities").field("stream", self.loader.log.storage.name()).finish_non_exhaustive()
    }
}

impl<D> fmt::Debug for Entity<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entity")
            .field("stream", self.entities.loader.log.storage.name())
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}
