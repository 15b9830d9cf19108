//! Which server holds a slot now: a lone one, a Sentinel service's primary, or a cluster's node.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::command::Command;
use super::dial::{Dialer, Greeting};
use super::line::Line;
use super::link::Link;
use super::resp::Value;
use super::url::{Address, Target};
use crate::error::{Result, error};
use crate::lock;

/// A demoted primary goes on taking writes for a while, so the sentinels are asked this often.
const SENTINEL_CHECK: Duration = Duration::from_secs(1);
/// How long one of several nodes may take to say who the primaries are.
const PROBE: Duration = Duration::from_secs(2);
/// How long it has before the next one is asked as well.
const HEAD_START: Duration = Duration::from_millis(60);
/// How long a caller waits for the sentinels when it has a primary that has not failed it.
const RECHECK: Duration = Duration::from_millis(250);

type Map = Vec<(RangeInclusive<u16>, Address)>;
/// The map as one server sees it, and the other servers that could be asked.
type Report = (Map, Vec<Address>);
type Node = tokio::sync::Mutex<Option<Arc<Link>>>;

#[derive(Default)]
struct Routes {
    map: Map,
    /// When the map was made, unless it has since proved wrong.
    made: Option<Instant>,
    /// Whom to ask for the next one: the last to answer comes first.
    informants: Vec<Address>,
}

pub(super) struct Topology {
    pub(super) target: Target,
    pub(super) dialer: Dialer,
    routes: Mutex<Routes>,
    mapping: Arc<tokio::sync::Mutex<()>>,
    recheck_began: Mutex<Instant>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
}

impl Topology {
    pub(super) fn new(target: Target, dialer: Dialer) -> Self {
        let routes = Mutex::new(Routes { informants: target.seeds.clone(), ..Routes::default() });
        let recheck_began = Mutex::new(Instant::now());
        Self { target, dialer, routes, mapping: Arc::default(), recheck_began, nodes: Mutex::default() }
    }

    /// The shared link to the server that holds `slot`.
    pub(super) async fn link(self: &Arc<Self>, slot: u16) -> Result<Arc<Link>> {
        let address = self.address(slot).await?;
        self.link_to(&address).await.inspect_err(|_| self.forget_routes())
    }

    pub(super) async fn address(self: &Arc<Self>, slot: u16) -> Result<Address> {
        self.refresh().await?;
        let found = lock(&self.routes).map.iter().find(|(slots, _)| slots.contains(&slot)).cloned();
        found.map(|(_, address)| address).ok_or_else(|| {
            self.forget_routes();
            error!(Unavailable, "no node of the cluster serves slot {slot}")
        })
    }

    /// One slot of each primary, as of now.
    pub(super) async fn shards(self: &Arc<Self>) -> Result<Vec<u16>> {
        // Sentinels are asked often enough anyway, and may all be down while the primary is well.
        if self.target.service.is_none() {
            self.forget_routes();
        }
        self.refresh().await?;
        let routes = lock(&self.routes);
        let shards: HashMap<_, _> =
            routes.map.iter().map(|(slots, address)| (address, *slots.start())).collect();
        Ok(shards.into_values().collect())
    }

    pub(super) fn forget_routes(&self) {
        lock(&self.routes).made = None;
    }

    pub(super) async fn dial(&self, address: &Address) -> Result<Link> {
        let (line, greeting) = self.line(address).await?;
        Ok(Link::over(line, address.clone(), greeting))
    }

    pub(super) async fn line(&self, address: &Address) -> Result<(Line, Greeting)> {
        let sentinel = self.target.service.is_some() && self.target.seeds.contains(address);
        let (login, database) = if sentinel {
            (&self.target.sentinel_login, 0)
        } else {
            (&self.target.login, self.target.database)
        };
        self.dialer.line(address, login, database).await
    }

    async fn link_to(&self, address: &Address) -> Result<Arc<Link>> {
        let node = Arc::clone(lock(&self.nodes).entry(address.clone()).or_default());
        let mut current = node.lock().await;
        match current.as_ref().filter(|link| link.is_open()) {
            Some(link) => Ok(Arc::clone(link)),
            None => Ok(Arc::clone(current.insert(Arc::new(Box::pin(self.dial(address)).await?)))),
        }
    }

    fn is_fresh(&self) -> bool {
        lock(&self.routes)
            .made
            .is_some_and(|made| self.target.service.is_none() || made.elapsed() < SENTINEL_CHECK)
    }

    async fn refresh(self: &Arc<Self>) -> Result<()> {
        if self.is_fresh() {
            return Ok(());
        }
        if lock(&self.routes).made.is_some() {
            Box::pin(self.recheck()).await;
            return Ok(());
        }
        let _one_at_a_time = self.mapping.lock().await;
        if self.is_fresh() { Ok(()) } else { Box::pin(self.remap()).await }
    }

    /// Renews a map that is only old. Every caller waits for the answer, unless the sentinels are slow to give it.
    async fn recheck(self: &Arc<Self>) {
        let deadline = self.start_recheck() + RECHECK;
        drop(tokio::time::timeout_at(deadline.into(), self.mapping.lock()).await);
    }

    /// Starts one unless one is under way, and returns when it began.
    fn start_recheck(self: &Arc<Self>) -> Instant {
        let mut began = lock(&self.recheck_began);
        if let Ok(one_at_a_time) = Arc::clone(&self.mapping).try_lock_owned() {
            *began = Instant::now();
            let topology = Arc::clone(self);
            tokio::spawn(async move {
                if let Err(error) = topology.remap().await {
                    tracing::debug!(%error, "the primary could not be looked up");
                }
                drop(one_at_a_time);
            });
        }
        *began
    }

    async fn remap(&self) -> Result<()> {
        let informants = lock(&self.routes).informants.clone();
        let patience =
            if informants.len() > 1 { PROBE.min(self.dialer.timeout) } else { self.dialer.timeout };
        let mut failure = error!(Invalid, "this needs a server, and the bus is offline");
        let ask_in_turn = |(place, informant)| self.ask_after(HEAD_START * place, informant, patience);
        let mut answers: FuturesUnordered<_> = (0..).zip(&informants).map(ask_in_turn).collect();
        while let Some((informant, answer)) = answers.next().await {
            match answer {
                Ok((map, nodes)) => {
                    let mut informants = vec![informant.clone()];
                    for node in nodes.iter().chain(&self.target.seeds) {
                        if !informants.contains(node) {
                            informants.push(node.clone());
                        }
                    }
                    *lock(&self.routes) = Routes { map, made: Some(Instant::now()), informants };
                    return Ok(());
                }
                Err(error) => failure = error,
            }
        }
        // With every sentinel down, a primary that has not failed us is still the best guess.
        match &mut lock(&self.routes).made {
            Some(made) => *made = Instant::now(),
            None => return Err(failure),
        }
        tracing::warn!(%failure, "no sentinel answers; staying with the last primary");
        Ok(())
    }

    async fn ask_after<'a>(
        &self,
        wait: Duration,
        informant: &'a Address,
        patience: Duration,
    ) -> (&'a Address, Result<Report>) {
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let silent = |_| Err(error!(Unavailable, "{informant} did not answer in {patience:?}"));
        (informant, tokio::time::timeout(patience, self.ask(informant)).await.unwrap_or_else(silent))
    }

    async fn ask(&self, informant: &Address) -> Result<Report> {
        let link = self.link_to(informant).await?;
        let timeout = self.dialer.timeout;
        if let Some(service) = &self.target.service {
            let question = Command::read("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
            let primary = link.ask(question, timeout).await?.value()?.optional();
            let primary =
                primary.ok_or_else(|| error!(NotFound, "{informant} knows no service {service:?}"))?;
            return Ok((vec![(0..=u16::MAX, node_address(primary, informant)?)], Vec::new()));
        }
        if !link.server.clustered {
            // Moving from one to another would look like a wipe, and strand what is unarchived.
            if self.target.seeds.len() > 1 {
                return Err(error!(
                    Invalid,
                    "the URL names several hosts, but {informant} is in no cluster; name one, or use redis+sentinel://"
                ));
            }
            return Ok((vec![(0..=u16::MAX, informant.clone())], Vec::new()));
        }
        let (mut map, mut nodes) = (Map::new(), Vec::new());
        for shard in link.ask(Command::read("CLUSTER").arg("SLOTS"), timeout).await?.value()?.items()? {
            let [first, last, primary, replica] = shard.tuple()?;
            let primary = node_address(primary, informant)?;
            map.push((first.count()? as u16..=last.count()? as u16, primary.clone()));
            nodes.push(primary);
            nodes.extend(replica.optional().map(|node| node_address(node, informant)).transpose()?);
        }
        Ok((map, nodes))
    }
}

/// A node that gives no host is on the same one as the server that told us of it.
fn node_address(node: Value, informant: &Address) -> Result<Address> {
    let [host, port] = node.tuple()?;
    let host = match (host.maybe(Value::text)?.filter(|host| !matches!(&**host, "" | "?")), informant) {
        (Some(host), _) => host.into(),
        (None, Address::Tcp(host, _)) => Arc::clone(host),
        (None, Address::Unix(_)) => "localhost".into(),
    };
    Ok(Address::Tcp(host, port.count()? as u16))
}
