//! The examples in other languages, on their stock clients, share a bus with `emq`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use testkit::{eventually, workspace};

use crate::harness::{Emq, run};

fn works(program: &PathBuf, arguments: [&str; 2]) -> bool {
    let output = Command::new(program).args(arguments).env("NODE_PATH", node_modules()).output();
    output.is_ok_and(|output| output.status.success())
}

pub fn node_modules() -> PathBuf {
    workspace().join(".tools/node/node_modules")
}

pub fn python_with(module: &str) -> Option<PathBuf> {
    let python = testkit::program("python3")?;
    works(&python, ["-c", &format!("import {module}")]).then_some(python).or_else(|| testkit::skip(module))
}

pub fn node_with(module: &str) -> Option<PathBuf> {
    let node = testkit::program("node")?;
    works(&node, ["-e", &format!("require({module:?})")]).then_some(node).or_else(|| testkit::skip(module))
}

async fn example(emq: &Emq, program: &PathBuf, script: &str, arguments: &str) -> String {
    let mut command = Command::new(program);
    command.arg(workspace().join("examples").join(script)).arg(emq.server.url()).args(arguments.split(' '));
    command.env("NODE_PATH", node_modules());
    run(command).await.ok()
}

#[tokio::test]
async fn python_and_node_append_branded_events_and_share_a_group_with_emq() {
    let (Some(python), Some(node)) = (python_with("valkey"), node_with("iovalkey")) else { return };
    let emq = Emq::start().await;
    let clients = [(python, "python/events.py"), (node, "node/events.js")];
    for (program, script) in &clients {
        let id = example(&emq, program, script, "shop/orders append id=7 sku=A").await;
        let newest = emq.rows("read shop/orders --reverse --count 1").await.remove(0);
        assert_eq!((&newest["id"], &newest["fields"]), (&json!(id.trim()), &json!({"id": "7", "sku": "A"})));
    }
    emq.fill("shop/orders", 30).await;
    // The Rust member holds its first event until the others have had theirs.
    let script = r#"while read -r event; do
        echo "$event" >> handled; until [ -e go ]; do sleep 0.05; done; echo ok
    done"#;
    emq.write("handler.sh", script);
    let mut member =
        emq.spawn("consume shop/orders --group g --start beginning --drain --exec 'sh handler.sh'");
    eventually("the member to start", async || emq.path("handled").exists()).await;
    let mut handled = String::new();
    for (program, script) in &clients {
        handled += &example(&emq, program, script, "shop/orders consume g 10").await;
    }
    emq.write("go", "");
    assert!(member.child.wait().await.success());
    handled += &std::fs::read_to_string(emq.path("handled")).unwrap();
    let entries =
        handled.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["entry"].to_string());
    assert_eq!((handled.lines().count(), entries.collect::<BTreeSet<_>>().len()), (32, 32));
}

#[tokio::test]
async fn a_job_only_client_works_beside_streams_and_the_fence_is_untouched() {
    let Some(python) = python_with("valkey") else { return };
    let emq = Emq::start().await;
    let client = emq.server.client().await;
    client.run::<()>(&["SET", "{emq}:version", "echomq:3.4.1"]).await;
    emq.fill("shop/orders", 3).await;
    emq.sweep_down_to("shop/orders", 1).await;
    let id = example(&emq, &python, "python/enqueue.py", "shop hello").await;
    let done = emq.rows("job work shop --drain").await;
    assert_eq!(done, [json!({"id": id.trim(), "payload": "hello", "attempts": 1})]);
    assert_eq!(client.run::<String>(&["GET", "{emq}:version"]).await, "echomq:3.4.1");
}

#[tokio::test]
async fn the_python_handler_gives_its_verdicts() {
    let Some(python) = testkit::program("python3") else { return };
    let emq = Emq::start().await;
    emq.pipe("append s --file -", r#"{"sku":"A"} {"other":1}"#).await.ok();
    let handler = format!("{python:?} {:?}", workspace().join("examples/python/handler.py"));
    emq.ok(&format!("consume s --group g --start beginning --drain --exec '{handler}'")).await;
    assert_eq!(
        emq.rows("group dead s g").await.iter().map(|dead| &dead["fields"]).collect::<Vec<_>>(),
        [&json!({"other": 1})]
    );
}
