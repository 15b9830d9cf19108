//! Real frameworks run unchanged. Each starts a group at the beginning of a stream that is mostly archived, and loses a
//! consumer on the way. The applications are in `apps/`, and print the number of each event that they handle.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::eventually;

use super::{Gateway, Wire, fill, logged};
use crate::clients::{node_modules, node_with, python_with};
use crate::harness::{Emq, Running};

const EVENTS: u64 = 1000;
/// The first consumer hangs in its handler for this event, which only the archive has, and is then killed.
const FATAL_EVENT: u64 = 345;

/// `successors` are the arguments of the consumers that take over. Returns a client once the group has finished.
async fn every_event_is_handled(program: PathBuf, app: &str, successors: &[&str]) -> (Emq, Gateway, Wire) {
    let emq = Emq::start().await;
    fill(&mut Wire::connect(emq.server.port()).await, "jobs", "", 1..=EVENTS - 100).await;
    emq.sweep_down_to("key:jobs", 50).await;
    let gateway = Gateway::with(&emq, "--tick 50ms").await;
    let start = |arguments: &str| {
        let mut command = Command::new(&program);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/gateway/apps").join(app));
        command
            .arg(gateway.port.number().to_string())
            .args(arguments.split(' '))
            .env("NODE_PATH", node_modules());
        Running::start(command)
    };

    let mut handled = BTreeSet::new();
    let mut first = start(&format!("first {FATAL_EVENT}"));
    while let Ok(number) = first.line().await.expect("the first consumer goes on").parse::<u64>() {
        handled.insert(number);
    }
    assert_eq!(handled, BTreeSet::from_iter(1..FATAL_EVENT));
    first.child.kill();

    let mut client = gateway.client().await;
    let mut successors = Vec::from_iter(successors.iter().map(|arguments| start(arguments)));
    fill(&mut client, "jobs", "MAXLEN ~ 10 ", EVENTS - 99..=EVENTS).await;
    while handled.len() < EVENTS as usize {
        let lines = successors.iter_mut().map(|successor| Box::pin(successor.line()));
        handled
            .insert(futures::future::select_all(lines).await.0.expect("a consumer goes on").parse().unwrap());
    }
    assert_eq!(handled, BTreeSet::from_iter(1..=EVENTS));
    eventually("the last acks", async || client.get("XPENDING jobs workers").await.items[0].number() == 0)
        .await;
    assert_eq!(logged(&emq, "jobs").await, Vec::from_iter(1..=EVENTS));
    (emq, gateway, client)
}

#[tokio::test]
async fn faststream_handles_every_event() {
    let Some(python) = python_with("faststream.redis") else { return };
    every_event_is_handled(python, "faststream_app.py", &["second 0", "claimer 0"]).await;
}

#[tokio::test]
async fn a_redis_py_queue_that_acks_and_deletes_in_a_pipeline_handles_every_event() {
    let Some(python) = python_with("redis") else { return };
    let (_emq, _gateway, mut client) =
        every_event_is_handled(python, "redis_py_queue.py", &["second 0"]).await;
    assert_eq!(
        (client.get("XLEN jobs").await.number(), client.get("XRANGE jobs - +").await.ids()),
        (0, vec![])
    );
}

#[tokio::test]
async fn an_ioredis_worker_that_uses_xautoclaim_handles_every_event() {
    let Some(node) = node_with("ioredis") else { return };
    every_event_is_handled(node, "ioredis_worker.js", &["second 0"]).await;
}
