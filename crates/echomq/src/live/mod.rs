//! One stream as it stands in Valkey. Each step that must be atomic is a script; none knows a store.

mod append;
mod epoch;
mod facts;
mod heads;
mod page;
mod transaction;
mod trim;

use std::sync::Arc;

pub(crate) use append::{Batch, JobRow, MAX_CLOCK_LEAD, Outcome, Part, Receipt, Terms, When};
pub(crate) use epoch::{Claim, ClaimKind, Publication, Repair};
pub(crate) use facts::{Facts, GroupFacts};
pub(crate) use page::{LivePage, PageSize};
pub(crate) use transaction::{Watched, has_run};

use crate::connector::{Command, Connector, Route, Script, Value};
use crate::error::Result;
use crate::keys::StreamKeys;

/// Lua helpers that scripts are put together from, in this order.
pub(crate) mod lua {
    pub(crate) const IDS: &str = include_str!("ids.lua");
    pub(crate) const SURVEY: &str = include_str!("survey.lua");
    pub(crate) const OWED: &str = include_str!("owed.lua");
    pub(super) const HEADS: &str = include_str!("heads.lua");
}

#[derive(Clone)]
pub(crate) struct Live {
    pub(crate) connector: Connector,
    pub(crate) keys: Arc<StreamKeys>,
    pub(crate) route: Route,
}

impl Live {
    pub(crate) fn new(connector: Connector, keys: StreamKeys) -> Self {
        Self { connector, route: Route { slot: keys.slot, pin: None }, keys: Arc::new(keys) }
    }

    /// The same stream, through one link only: a step fails rather than meet a server with another past.
    pub(crate) fn pinned(&self, link: u64) -> Self {
        Self { route: Route { pin: Some(link), ..self.route }, ..self.clone() }
    }

    pub(crate) async fn call(&self, command: Command) -> Result<Value> {
        self.connector.call(self.route, command).await
    }

    /// A call whose keys are the stream, its settings, then `more`.
    pub(crate) fn script(&self, script: &'static Script, more: impl IntoIterator<Item = String>) -> Command {
        let rest = [self.keys.of("meta")].into_iter().chain(more).map(String::into_bytes);
        script.call([self.keys.stream().to_vec()].into_iter().chain(rest))
    }
}
