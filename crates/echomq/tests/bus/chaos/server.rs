//! The server of a fault run, and the faults that strike it.

use echomq::{EntryId, ErrorKind, Start, Stream, Timestamp};
use fastrand::Rng;
use testkit::{Proxy, Sentinel, Stock, Valkey};

use super::actors::TIMEOUT;
use super::journal::Rollback;
use super::scenario::Scenario;
use crate::support::*;

/// An id can be minted a little ahead of the clock.
const ID_LEAD_MS: u64 = 20;
const PROBE: &str = "probe";

enum Deployment {
    /// Clients reach it through a proxy that can lose replies.
    Lone(Box<Valkey>, Proxy),
    Sentinel(Box<Sentinel>),
}

pub struct Server {
    deployment: Deployment,
    scenario: Scenario,
    /// The top as of the dump on disk, if there is one.
    dumped_through: Option<EntryId>,
    pub rollbacks: Vec<Rollback>,
    /// What could be seen to be wrong only along the way.
    pub broken: Vec<String>,
}

/// The run's own handles on the stream. They reach the store past its proxy.
pub struct Handles {
    pub stream: Stream,
    pub offline: Stream,
    pub app_streams: [Stream; 2],
}

/// Tries a call of the run's own again, since it meets the same faults as the actors' do.
pub async fn persist<T>(mut call: impl AsyncFnMut() -> echomq::Result<T>) -> T {
    for _ in 0..100 {
        match call().await {
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) => {}
            result => return result.unwrap(),
        }
    }
    call().await.unwrap()
}

impl Server {
    pub async fn start(scenario: Scenario) -> Self {
        let deployment = if scenario == Scenario::Failover {
            Deployment::Sentinel(Box::new(Sentinel::with_sentinels(1).await))
        } else {
            // The file is written before each reply, so killing the process loses nothing that was acknowledged.
            let durable = ["--appendonly", "yes", "--appendfsync", "no"];
            let server = Valkey::with(if scenario.rolls_back() { &[] } else { &durable }).await;
            let proxy = Proxy::to(server.port()).await;
            Deployment::Lone(Box::new(server), proxy)
        };
        Self { deployment, scenario, dumped_through: None, rollbacks: Vec::new(), broken: Vec::new() }
    }

    pub fn url(&self) -> String {
        match &self.deployment {
            Deployment::Lone(_, proxy) => proxy.url(),
            Deployment::Sentinel(sentinel) => sentinel.url(),
        }
    }

    async fn primary(&self) -> &Valkey {
        match &self.deployment {
            Deployment::Lone(server, _) => server,
            Deployment::Sentinel(sentinel) => sentinel.primary().await,
        }
    }

    pub async fn client(&self) -> Stock {
        self.primary().await.client().await
    }

    pub async fn disturb_connections(&self, rng: &mut Rng) {
        let (kind, seed, strength) = (rng.u8(..4), rng.u64(..), rng.usize(..3));
        match (&self.deployment, kind) {
            (Deployment::Lone(_, proxy), 0 | 1) => proxy.set_drop_rate(seed, [0.0, 0.01, 0.04][strength]),
            (Deployment::Lone(_, proxy), 2) => proxy.set_delay(MS * [0, 5, 20][strength]),
            _ => self.close_connections().await,
        }
    }

    pub fn lose_replies(&self, rng: &mut Rng) {
        if let Deployment::Lone(_, proxy) = &self.deployment {
            proxy.set_drop_rate(rng.u64(..), [0.002, 0.01, 0.03][rng.usize(..3)]);
        }
    }

    /// Afterwards, no request of a client that has been killed can still reach the server.
    pub async fn close_connections(&self) {
        if let Deployment::Lone(_, proxy) = &self.deployment {
            proxy.cut();
        }
        self.client().await.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    }

    pub fn heal(&self) {
        if let Deployment::Lone(_, proxy) = &self.deployment {
            proxy.set_drop_rate(0, 0.0);
            proxy.set_delay(std::time::Duration::ZERO);
        }
    }

    pub async fn pause(&self) {
        let primary = self.primary().await;
        primary.pause();
        tokio::time::sleep(TIMEOUT + MS * 50).await;
        primary.resume();
    }

    /// Does what its scenario is named for.
    pub async fn strike(&mut self, handles: &Handles, rng: &mut Rng) {
        match self.scenario {
            Scenario::Durable | Scenario::StockTrims => self.primary().await.restart().await,
            Scenario::Failover if self.rollbacks.is_empty() => self.fail_over(handles).await,
            Scenario::Failover => self.close_connections().await,
            Scenario::Wipes if rng.u8(..3) > 0 => self.wipe(handles, rng.bool()).await,
            Scenario::OldDumps | Scenario::Wipes if self.dumped_through.is_none() => self.dump(handles).await,
            Scenario::OldDumps | Scenario::Wipes => {
                let safe_through = last_archived(handles).await.max(self.dumped_through.unwrap_or_default());
                self.primary().await.restart().await;
                self.note_rollback(safe_through);
                if rng.bool() {
                    self.dump(handles).await;
                }
            }
        }
    }

    /// A dump from before a wipe has been repaired holds another log, which takes an operator to attach.
    pub async fn dump(&mut self, handles: &Handles) {
        for stream in handles.app_streams.iter().chain([&handles.stream]) {
            persist(async || stream.progress("any").await).await;
        }
        let client = self.client().await;
        let info: redis::streams::StreamInfoStreamReply = client.run(&["XINFO", "STREAM", KEY]).await;
        client.run::<()>(&["SAVE"]).await;
        self.dumped_through = Some(info.last_generated_id.parse().unwrap());
    }

    pub async fn wipe(&mut self, handles: &Handles, by_restart: bool) {
        // This is saved at once, while it lies beyond the archive.
        persist(async || handles.stream.set_cursor(PROBE, Start::New).await).await;
        let safe_through = last_archived(handles).await;
        if self.dumped_through.take().is_some() {
            std::fs::remove_file(self.primary().await.dir().join("dump.rdb")).unwrap();
        }
        if by_restart {
            self.primary().await.restart().await;
        } else {
            self.client().await.run::<()>(&["FLUSHALL"]).await;
        }
        self.note_rollback(safe_through);

        let cursors = persist(async || handles.stream.cursors().await).await;
        let reported = persist(async || handles.stream.info().await).await.maybe_lost_after;
        let Some(reported) = reported.filter(|reported| *reported >= safe_through) else {
            return self
                .broken
                .push(format!("law 7: a wipe after {safe_through} is reported as {reported:?}"));
        };
        if cursors.iter().any(|cursor| cursor.after.entry() > reported) {
            self.broken.push(format!(
                "law 5: a cursor came back beyond the last archived id, {reported}: {cursors:?}"
            ));
        }
    }

    async fn fail_over(&mut self, handles: &Handles) {
        let Deployment::Sentinel(sentinel) = &self.deployment else { return };
        let safe_through = last_archived(handles).await;
        let old_primary = sentinel.primary().await;
        sentinel.switch_over().await;
        // Clients learn of the new primary at different moments, so for a while both take writes.
        tokio::time::sleep(MS * 300).await;
        old_primary.kill();
        self.note_rollback(safe_through);
    }

    fn note_rollback(&mut self, safe_through: EntryId) {
        let ended_ms = Timestamp::now().as_millisecond().unsigned_abs() + ID_LEAD_MS;
        self.rollbacks.push(Rollback { safe_through, ended_ms });
    }

    /// Returns how many entries were ever added, and how many are left.
    pub async fn counts(&self) -> (u64, u64) {
        let info: std::collections::HashMap<String, redis::Value> =
            self.client().await.run(&["XINFO", "STREAM", KEY]).await;
        let number = |name: &str| redis::from_redis_value_ref::<u64>(&info[name]).unwrap();
        (number("entries-added"), number("length"))
    }

    /// The server is asked first, so the archive can only have gained since.
    pub async fn check_nothing_unarchived_has_left(&mut self, handles: &Handles) {
        let (added, live) = self.counts().await;
        let info = handles.offline.info().await.unwrap();
        // An event is archived before it is erased.
        let archived = info.archived + info.erased;
        if added - live > archived {
            self.broken.push(format!(
                "law 3: {} events have left memory, and {archived} are archived",
                added - live
            ));
        }
    }

    /// Describes the groups' state on the server, for a run that has stalled or failed.
    pub async fn describe(&self) -> String {
        let client = self.client().await;
        let mut text = String::new();
        for command in [
            format!("XINFO GROUPS {KEY}"),
            format!("XINFO CONSUMERS {KEY} ours"),
            format!("HGETALL {KEY}:meta"),
            format!("LRANGE {KEY}:group:ours:owed 0 -1"),
            format!("HLEN {KEY}:group:ours:held"),
            "CLIENT LIST".to_owned(),
        ] {
            let reply = client.try_run::<redis::Value>(&command.split(' ').collect::<Vec<_>>()).await;
            text += &format!("{command}: {reply:?}\n");
        }
        text
    }
}

async fn last_archived(handles: &Handles) -> EntryId {
    handles.offline.info().await.unwrap().last_archived.map_or(EntryId::MIN, |id| id.entry())
}
