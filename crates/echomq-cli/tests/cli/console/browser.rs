//! The page in headless Chromium. Each test is a script beside this file.
//!
//! A script prints a line when it wants something done to the servers, and waits for a line in answer.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use testkit::{Signal, workspace};
use tokio::io::AsyncWriteExt;

use super::{Console, MARKUP};
use crate::clients::{node_modules, node_with};
use crate::harness::Running;

async fn run_script(name: &str) {
    let (Some(chromium), Some(node)) = (testkit::program("chromium"), node_with("playwright-core")) else {
        return;
    };
    let mut console = Console::start().await;
    let mut command = Command::new(node);
    command.arg(workspace().join(format!("crates/echomq-cli/tests/cli/console/{name}.js")));
    command.env("NODE_PATH", node_modules()).stdin(Stdio::piped());
    command.arg(chromium).arg(console.emq.path("profile"));
    command.args([
        &format!("http://127.0.0.1:{}/", console.port.number()),
        &console.emq.server.url(),
        MARKUP,
    ]);
    let mut script = Running::start(command);
    let mut answers = script.child.stdin.take().unwrap();
    loop {
        let line = script.line().await.expect("the script runs to its end");
        if line == "done" {
            return;
        }
        let answer = carry_out(&mut console, serde_json::from_str(&line).unwrap()).await;
        answers.write_all(format!("{answer}\n").as_bytes()).await.unwrap();
    }
}

async fn carry_out(console: &mut Console, [action, arguments, input]: [String; 3]) -> Value {
    match &*action {
        "emq" => return json!(console.emq.pipe(&arguments, input).await.ok()),
        "start the daemon" => console.start_daemon(&arguments).await,
        "kill the daemon" => console.kill_daemon(),
        "pause the daemon" => console.daemon.as_ref().unwrap().child.signal(Signal::SIGSTOP),
        "restart the server" => console.emq.server.restart().await,
        "pause the server" => console.emq.server.pause(),
        "resume the server" => console.emq.server.resume(),
        _ => panic!("the script asks to {action}"),
    }
    json!("")
}

#[tokio::test]
async fn a_stream_is_browsed_by_window_key_and_table() {
    run_script("stream").await;
}

#[tokio::test]
async fn an_event_is_found_read_copied_and_exported() {
    run_script("events").await;
}

#[tokio::test]
async fn groups_and_queues_show_why_things_failed() {
    run_script("failures").await;
}

#[tokio::test]
async fn the_overview_filters_sorts_pages_and_marks_trouble() {
    run_script("overview").await;
}

#[tokio::test]
async fn the_tail_misses_and_repeats_nothing_across_restarts() {
    run_script("tail").await;
}

#[tokio::test]
async fn every_page_tells_of_an_outage_and_outlasts_it() {
    run_script("outages").await;
}
