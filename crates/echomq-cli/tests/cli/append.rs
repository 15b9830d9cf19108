//! Conditions, tokens, pipes and imports that are cut short.

use std::process::Stdio;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::{Emq, Running, numbered};

#[tokio::test]
async fn a_stale_expectation_is_a_conflict() {
    let emq = Emq::start().await;
    let first = emq.ok("append s a=1=2 --expect none").await;
    emq.run("append s a=lost --expect none").await.fails(3, &[]);
    emq.ok(&format!("append s a= --expect {first}")).await;
    emq.run(&format!("append s a=lost --expect {first}")).await.fails(3, &[]);
    assert_eq!(emq.fields("s").await, json!([{"a": "1=2"}, {"a": ""}]));
}

#[tokio::test]
async fn an_expectation_on_a_key_holds_after_its_event_is_archived() {
    let emq = Emq::start().await;
    emq.ok("policy set s --create --key-field user --max-len 0 --exact").await;
    let first = emq.ok("append s user=ann --expect-key none").await;
    emq.ok("append s user=bob --expect-key none").await;
    emq.ok("sweep").await;
    emq.run("append s user=ann --expect-key none").await.fails(3, &[]);
    emq.ok(&format!("append s user=ann --expect-key {first}")).await;
    assert_eq!(emq.rows("read s --key ann").await.len(), 2);
}

#[tokio::test]
async fn a_token_makes_a_repeat_of_many_batches_return_the_first_ids() {
    let emq = Emq::start().await;
    let input = numbered(25_000);
    let first = emq.pipe("append s --file - --once t", &input).await.ok();
    assert!(first == emq.pipe("append s --file - --once t", &input).await.ok());
    assert_eq!(emq.json("info s").await["total"], 25_000);
}

#[tokio::test]
async fn a_bad_line_in_a_pipe_says_how_many_events_went_in() {
    let emq = Emq::start().await;
    let run = emq.pipe("append s --file -", numbered(3) + "oops\n").await;
    run.fails(2, &["line 4", "3 events"]);
    assert_eq!((run.out.lines().count(), emq.rows("read s").await.len()), (3, 3));
}

#[tokio::test]
async fn a_slow_pipe_is_appended_as_it_arrives() {
    let emq = Emq::start().await;
    let mut command = emq.command("append s --file -");
    command.stdin(Stdio::piped());
    let mut append = Running::start(command);
    let mut stdin = append.child.stdin.take().unwrap();
    for count in 1..=2 {
        stdin.write_all(b"{\"a\":1}\n").await.unwrap();
        let id = append.line().await.unwrap();
        assert_eq!(emq.rows("read s").await[count - 1]["id"], id);
    }
}

#[tokio::test]
async fn a_killed_import_resumes_without_doubling_events() {
    let emq = Emq::start().await;
    emq.write("in.jsonl", numbered(45_000));
    // With its ids unread, the import stalls on a full pipe part of the way through.
    let mut import = emq.spawn("append s --file in.jsonl");
    import.line().await.unwrap();
    import.child.kill();
    assert!(emq.json("info s").await["total"].as_u64().unwrap() < 45_000);

    let resumed = emq.run("append s --file in.jsonl").await;
    assert!(resumed.err.contains("resuming"), "{}", resumed.err);
    assert_eq!(emq.ok("append s --file in.jsonl --resume").await, "");
    assert!(emq.fields("s").await == (0..45_000).map(|n| json!({"n": n})).collect::<serde_json::Value>());

    emq.ok("append s --file in.jsonl").await;
    assert_eq!(emq.json("info s").await["total"], 90_000);
}

#[tokio::test]
async fn a_file_larger_than_the_memory_used_is_sorted_by_time() {
    const ROWS: u64 = 80_000;
    let (emq, pad) = (Emq::start().await, "x".repeat(4000));
    // 7,919 is prime, so this takes every second once.
    let row = |n: u64| format!("{},{pad}\n", 1_735_689_600 + n * 7919 % ROWS);
    emq.write("in.csv", String::from_iter(["at,pad\n".to_owned()].into_iter().chain((0..ROWS).map(row))));
    let mut import = emq.spawn("append s --file in.csv --time-field at");
    // The ids that are left are more than a pipe holds, so the import is still there to be measured.
    for _ in 0..ROWS - 8000 {
        import.line().await.unwrap();
    }
    let peak = import.child.peak_memory();
    assert!(peak < ROWS * 4000 / 2, "{peak} bytes");
    while import.line().await.is_some() {}
    assert!(import.child.wait().await.success());
    assert_eq!(emq.json("info s").await["total"], ROWS);
    let middle = emq.fields("s --from 1735729600 --count 1").await;
    assert_eq!(middle[0]["at"], "1735729600");
}

#[tokio::test]
async fn an_import_goes_on_when_nobody_reads_its_ids() {
    let emq = Emq::start().await;
    emq.write("in.jsonl", numbered(25_000));
    let mut command = emq.command("append s --file in.jsonl");
    command.stdout(std::io::pipe().unwrap().1);
    assert!(testkit::Child::spawn(command).wait().await.success());
    assert_eq!(emq.json("info s").await["total"], 25_000);
}

#[tokio::test]
async fn an_append_goes_over_tls_and_waits_for_a_replica() {
    let Some((server, certs)) = testkit::Valkey::tls().await else { return };
    let (emq, replica) = (Emq::start().await, server.replica().await);
    let append =
        format!("append s a=1 --wait replicas=1 --url {} --cacert '{}'", server.url(), certs.ca.display());
    emq.ok(&format!("{append} --cert '{}' --cert-key '{}'", certs.cert.display(), certs.key.display())).await;
    assert_eq!(replica.client().await.run::<u64>(&["XLEN", "emq:{default}:stream:s"]).await, 1);
}

#[tokio::test]
async fn a_wait_that_is_not_met_is_exit_5_though_the_event_is_there() {
    let emq = Emq::start().await;
    emq.run("append s a=1 --wait replicas=1").await.fails(5, &["replica"]);
    emq.server.client().await.run::<()>(&["CONFIG", "SET", "appendonly", "yes"]).await;
    emq.ok("append s a=2 --wait fsync").await;
    assert_eq!(emq.fields("s").await, serde_json::json!([{"a": "1"}, {"a": "2"}]));
}
