//! Groups and jobs, printed or handled by a child process that may die or hang.

use serde_json::json;
use testkit::{Signal, eventually};

use crate::harness::Emq;

#[tokio::test]
async fn a_group_prints_every_event_in_order_from_the_archive_on() {
    let emq = Emq::start().await;
    let ids = emq.fill("s", 5000).await;
    emq.sweep_down_to("s", 100).await;
    emq.run("consume s --group g --drain").await.fails(2, &["--start"]);
    let events = emq.rows("consume s --group g --start beginning --drain").await;
    assert!(events.iter().map(|event| &event["id"]).eq(&ids));
    assert_eq!(events[0]["attempts"], 1);
    assert_eq!(emq.ok("consume s --group g --drain").await, "");
    let group = &emq.json("group ls s").await[0];
    assert_eq!([&group["lag"], &group["pending"], &group["dead"]], [0, 0, 0]);
}

#[tokio::test]
async fn a_child_that_dies_or_hangs_is_restarted_and_its_event_retried() {
    let emq = Emq::start().await;
    for kind in ["die", "hang", "babble", "again", "poison", "fine"] {
        emq.ok(&format!("append s kind={kind}")).await;
    }
    let script = r#"while read -r event; do case $event in
        *die*'"attempts":1'*) exit 1 ;;
        *hang*'"attempts":1'*) exec sleep 600 ;;
        *babble*'"attempts":1'*) echo what ;;
        *again*'"attempts":1'*) echo retry not yet ;;
        *poison*) echo dead bad data ;;
        *) echo "$event" >> handled; echo ok ;;
    esac; done"#;
    emq.write("handler.sh", script);
    emq.ok("consume s --group g --start beginning --drain --timeout 2s --exec 'exec sh handler.sh'").await;
    let handled = std::fs::read_to_string(emq.path("handled")).unwrap();
    assert_eq!((handled.lines().count(), handled.matches("\"attempts\":2").count()), (5, 4), "{handled}");

    let dead = emq.rows("group dead s g").await;
    assert_eq!(
        (dead.len(), &dead[0]["fields"], &dead[0]["error"]),
        (1, &json!({"kind": "poison"}), &json!("bad data"))
    );
    emq.ok("group redrive s g").await;
    assert_eq!(emq.rows("consume s --group g --drain").await[0]["id"], dead[0]["id"]);
}

#[tokio::test]
async fn a_command_that_cannot_start_stops_the_member_and_buries_nothing() {
    let emq = Emq::start().await;
    emq.fill("s", 3).await;
    emq.run("consume s --group g --start beginning --exec ./no-such-handler").await.fails(2, &["--exec"]);
    assert_eq!(emq.json("group ls s").await[0]["dead"], 0);
}

#[tokio::test]
async fn sigterm_lets_the_event_in_hand_finish() {
    let emq = Emq::start().await;
    emq.fill("s", 1).await;
    emq.write("handler.sh", "read -r event; touch started; until [ -e go ]; do sleep 0.05; done; echo ok");
    let mut member = emq.spawn("consume s --group g --start beginning --exec 'sh handler.sh'");
    eventually("the handler to start", async || emq.path("started").exists()).await;
    member.child.signal(Signal::SIGTERM);
    emq.write("go", "");
    assert!(member.child.wait().await.success());
    let group = &emq.json("group ls s").await[0];
    assert_eq!([&group["lag"], &group["pending"]], [0, 0]);
}

#[tokio::test]
async fn a_dead_job_is_listed_and_can_be_retried() {
    let emq = Emq::start().await;
    let id = emq.ok("job add mail hello").await;
    emq.ok("job work mail --drain --exec 'while read -r job; do echo dead no address; done'").await;
    let jobs = emq.json("job ls mail").await;
    assert_eq!((&jobs["dead"], &jobs["dead_jobs"][0]["last_error"]), (&json!(1), &json!("no address")));
    emq.ok("job retry mail").await;
    let done = emq.rows("job work mail --drain").await;
    assert_eq!([&done[0]["id"], &done[0]["payload"]], [id.trim(), "hello"]);
    emq.ok("job add mail later --delay 1h").await;
    assert_eq!(emq.json("job ls mail").await["scheduled"], 1);
}

#[tokio::test]
async fn a_new_group_takes_over_from_a_silent_member_and_can_be_removed() {
    let emq = Emq::start().await;
    emq.fill("s", 2).await;
    assert_eq!(emq.ok("consume s --group g --start new --drain").await, "");
    let ids = emq.fill("s", 2).await;
    let read = ["XREADGROUP", "GROUP", "g", "silent", "STREAMS", "emq:{default}:stream:s", ">"];
    emq.server.client().await.run::<()>(&read).await;
    let events = emq.rows("consume s --group g --claim-after 200ms --drain").await;
    assert!(events.iter().map(|event| &event["id"]).eq(&ids));
    emq.ok("group rm s g --yes").await;
    assert_eq!(emq.json("group ls s").await, json!([]));
}

#[tokio::test]
async fn order_by_holds_across_children_and_retries_and_is_recorded_with_the_group() {
    let emq = Emq::start().await;
    for n in 1..=6 {
        emq.ok(&format!("append s key=a n={n}")).await;
    }
    let script = r#"while read -r event; do case $event in
        *'"n":"1"'*'"attempts":1'*) echo retry ;;
        *) echo "$event" >> handled; echo ok ;;
    esac; done"#;
    emq.write("handler.sh", script);
    emq.ok(
        "consume s --group g --start beginning --order-by key --concurrency 3 --drain --exec 'sh handler.sh'",
    )
    .await;
    let handled = std::fs::read_to_string(emq.path("handled")).unwrap();
    let number = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["fields"]["n"].clone();
    assert_eq!(Vec::from_iter(handled.lines().map(number)), ["1", "2", "3", "4", "5", "6"]);
    assert!(handled.lines().next().unwrap().contains(r#""attempts":2"#));

    assert_eq!(emq.json("group ls s").await[0]["order_by"], "key");
    let mistyped = emq.run("consume s --group other --start beginning --order-by KEY --drain").await;
    assert!(mistyped.err.contains(r#"has no field "KEY""#), "{}", mistyped.err);
    emq.ok("group create s made --start new --order-by key").await;
    assert_eq!(emq.json("group ls s made").await[0]["order_by"], "key");
    let refused = emq.run("consume s --group g --order-by n --drain").await;
    refused.fails(2, &[r#"keeps its order by "key""#]);
}

#[tokio::test]
async fn a_job_is_replaced_moved_and_cancelled_by_its_key_or_its_id() {
    let emq = Emq::start().await;
    emq.ok("job add mail old --key a").await;
    emq.ok("job add mail new --key a --delay 1h").await;
    emq.ok("job add mail never --key b").await;
    let id = emq.ok("job add mail never").await;
    emq.ok("job reschedule mail --key a --delay 0s").await;
    emq.ok("job cancel mail --key b").await;
    emq.ok(&format!("job cancel mail {}", id.trim())).await;
    emq.run("job cancel mail --key b").await.fails(1, &["not waiting"]);
    emq.run("job cancel mail").await.fails(2, &["ID"]);

    let ran = emq.rows("job work mail --drain").await;
    assert_eq!(Vec::from_iter(ran.iter().map(|job| &job["payload"])), ["new"]);
}
