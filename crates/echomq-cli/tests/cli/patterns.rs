//! Many streams under one pattern, through the command and the daemon.

use std::process::Command;

use serde_json::{Value, json};
use testkit::{Port, eventually};

use crate::harness::{Emq, Running, run};
use crate::serve::request;

/// Adds the events `n` = 1 to `count`, with those ids, as a stock client would.
async fn add(emq: &Emq, key: &str, count: u64) {
    let stock = emq.server.client().await;
    for n in (1..=count).map(|n| n.to_string()) {
        stock.run::<()>(&["XADD", key, &n, "n", &n]).await;
    }
}

/// Returns a server whose keys `room:1` to `room:3` have 10, 20 and 30 events, of which 5 each are to stay live.
async fn three_rooms() -> Emq {
    let emq = Emq::start().await;
    for room in 1..=3 {
        add(&emq, &format!("room:{room}"), room * 10).await;
    }
    add(&emq, "other", 10).await;
    emq.ok("policy set --pattern key:room:* --max-len 5 --exact --pass-groups").await;
    emq
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

struct Daemon {
    port: Port,
    _process: Running,
}

impl Daemon {
    fn start(emq: &Emq) -> Self {
        let port = Port::reserve();
        let mut serve = emq.command(&format!("serve --json --tick 50ms --http 127.0.0.1:{}", port.number()));
        serve.stderr(std::fs::File::create(emq.path("log")).unwrap());
        Self { port, _process: Running::start(serve) }
    }

    async fn get(&self, path: &str) -> String {
        request(self.port.number(), path, "Host: 127.0.0.1").await
    }

    async fn api(&self, path: &str) -> Value {
        serde_json::from_str(self.get(path).await.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    async fn wait_for_metric(&self, line: &str) {
        eventually(line, async || self.get("/metrics").await.lines().any(|found| found == line)).await;
    }
}

#[tokio::test]
async fn setting_a_pattern_counts_its_streams_names_the_risk_and_changes_only_what_is_given() {
    let emq = three_rooms().await;
    emq.server.client().await.run::<()>(&["SET", "room:title", "no stream"]).await;

    let set = emq.run("policy set --pattern key:room:* --max-age 1h --json").await;
    set.fails(0, &["may wait 1h", "format 2"]);
    assert_eq!(serde_json::from_str::<Value>(&set.out).unwrap()["matching_streams"], 3);
    emq.run("policy set --pattern key:room:* --max-delay 5m --dry-run").await.fails(0, &["may wait 5m"]);
    let policy = emq.json("policy show --pattern key:room:*").await;
    assert_eq!(json!([policy["max_len"], policy["max_age"], policy["max_delay"]]), json!([5, "1h", "1h"]));

    emq.ok("policy set key:room:2 --max-len 7").await;
    let listed = emq.json("policy ls").await;
    assert_eq!(column(&listed, "pattern"), json!(["key:room:*", null]));
    assert_eq!(column(&listed, "stream"), json!([null, "key:room:2"]));

    emq.run("policy set --pattern key:room:* --discard").await.fails(2, &["(3 now)", "--yes"]);
    emq.ok("policy rm --pattern key:room:*").await;
    emq.run("policy show --pattern key:room:*").await.fails(1, &["has no policy"]);
}

#[tokio::test]
async fn removing_a_policy_asks_first_if_a_pattern_would_then_discard_more() {
    let emq = Emq::start().await;
    emq.ok("policy set --pattern key:log:* --discard --max-len 1").await;
    emq.ok("policy set --pattern key:log:long:* --discard --max-len 100").await;
    for key in ["log:own", "log:long:1"] {
        add(&emq, key, 20).await;
    }
    emq.ok("policy set key:log:own --max-len 100").await;
    for target in ["key:log:own", "--pattern key:log:long:*"] {
        emq.run(&format!("policy rm {target}")).await.fails(2, &["drop more", "--yes"]);
    }
}

#[tokio::test]
async fn a_bad_pattern_is_refused_with_its_cause_and_nothing_is_stored() {
    let emq = Emq::start().await;
    for (pattern, cause) in [
        ("key:*", "own keys"),
        ("key:emq:*", "own keys"),
        ("key:room:[a", "["),
        ("room:*", "start it with key:"),
        ("key:", "nothing follows"),
    ] {
        emq.run(&format!("policy set --pattern {pattern} --max-len 5")).await.fails(2, &[cause]);
    }
    assert_eq!(emq.stream_keys().await, [""; 0]);
}

#[tokio::test]
async fn a_sweep_and_a_listing_take_a_pattern_and_the_listing_pages() {
    let emq = three_rooms().await;
    emq.ok("sweep --pattern key:room:[12]").await;

    let first_page = emq.run("ls --pattern key:room:* --count 2 --json").await;
    first_page.fails(0, &["--after key:room:2"]);
    let first_page = serde_json::from_str(&first_page.out).unwrap();
    assert_eq!(column(&first_page, "archived"), json!([10, 20]));
    assert_eq!(column(&first_page, "live"), json!([5, 5]));

    let rest = emq.json("ls --pattern key:room:* --count 2 --after key:room:2").await;
    assert_eq!(column(&rest, "stream"), json!(["key:room:3"]));
    assert_eq!(column(&rest, "archived"), json!([0]));
    assert_eq!(column(&rest, "pattern"), json!(["key:room:*"]));
}

#[tokio::test]
async fn a_deleted_key_stays_readable_and_its_history_is_reached_by_number_once_the_key_is_used_again() {
    let emq = three_rooms().await;
    let stock = emq.server.client().await;
    emq.ok("sweep").await;
    stock.run::<()>(&["DEL", "room:1"]).await;
    emq.ok("sweep").await;
    assert!(!stock.run::<bool>(&["EXISTS", "room:1"]).await);
    emq.run("info key:room:1").await.fails(0, &["its key was deleted"]);
    assert_eq!(emq.rows("read key:room:1").await.len(), 10);

    add(&emq, "room:1", 2).await;
    emq.ok("sweep").await;
    assert_eq!(emq.json("info key:room:1").await["history"], 2);
    assert_eq!(emq.rows("read key:room:1").await.len(), 2);
    assert_eq!(emq.rows("read key:room:1 --history 1").await.len(), 10);
    emq.run("read key:room:1 --history 3").await.fails(1, &["history"]);
}

#[tokio::test]
async fn duckdb_sums_a_patterns_streams_by_name() {
    let Some(python) = crate::clients::python_with("duckdb") else { return };
    let emq = three_rooms().await;
    emq.ok("sweep").await;
    let view = emq.ok("archive sql --pattern key:room:[12]").await;
    let query = view + "SELECT _stream, sum(n::INT) FROM room GROUP BY 1 ORDER BY 1";
    let mut duckdb = Command::new(python);
    duckdb.args(["-c", "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())", &query]);
    assert_eq!(run(duckdb).await.ok(), "[('key:room:1', 55), ('key:room:2', 210)]\n");
}

#[tokio::test]
async fn the_daemon_sums_a_pattern_under_one_label_names_the_worst_lag_and_pages_its_overview() {
    let emq = three_rooms().await;
    for key in ["room:1", "room:2"] {
        emq.server.client().await.run::<()>(&["XGROUP", "CREATE", key, "g", "0"]).await;
    }
    let daemon = Daemon::start(&emq);
    for line in [
        r#"emq_pattern_streams{stream="key:room:*"} 3"#,
        r#"emq_archived_events{stream="key:room:*"} 60"#,
        r#"emq_live_events{stream="key:room:*"} 15"#,
        r#"emq_group_lag{stream="key:room:*",group="g"} 30"#,
        r#"emq_pattern_worst_group_lag{stream="key:room:*",worst="key:room:2",group="g"} 20"#,
    ] {
        daemon.wait_for_metric(line).await;
    }
    let metrics = daemon.get("/metrics").await;
    assert!(!metrics.contains(r#"stream="key:room:1""#), "{metrics}");

    let first_page = daemon.api("/api/overview?pattern=key:room:*&limit=2").await;
    assert_eq!(column(&first_page["streams"], "total"), json!([10, 20]));
    assert_eq!(first_page["next_after"], "key:room:2");
    assert_eq!(first_page["patterns"][0]["total"], 60);
    assert_eq!(first_page["patterns"][0]["worst_lag"]["stream"], "key:room:2");
    let rest = daemon.api("/api/overview?pattern=key:room:*&limit=2&after=key:room:2").await;
    assert_eq!((column(&rest["streams"], "total"), &rest["next_after"]), (json!([30]), &Value::Null));
    assert!(daemon.get("/api/overview?pattern=key:[").await.starts_with("HTTP/1.1 400"));
}

#[tokio::test]
async fn a_broken_stream_holds_up_no_other_and_is_named_once() {
    let emq = three_rooms().await;
    emq.ok("sweep key:room:1").await;
    let volume = std::fs::read_dir(emq.path("archive/db0")).unwrap().next().unwrap().unwrap().path();
    for commit in std::fs::read_dir(volume.join("log")).unwrap() {
        std::fs::write(commit.unwrap().path(), "damaged").unwrap();
    }
    for _ in 0..10 {
        emq.server.client().await.run::<()>(&["XADD", "room:1", "*", "n", "late"]).await;
    }

    let daemon = Daemon::start(&emq);
    daemon.wait_for_metric(r#"emq_archived_events{stream="key:room:*"} 60"#).await;
    eventually("the broken stream to have failed several times", async || {
        let metrics = daemon.get("/metrics").await;
        let counts = metrics.lines().filter(|line| line.starts_with("emq_sweep_errors_total"));
        counts.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum::<u64>() >= 4
    })
    .await;
    let log = std::fs::read_to_string(emq.path("log")).unwrap();
    let errors: Vec<_> = log.lines().filter(|line| line.contains(r#""level":"ERROR""#)).collect();
    assert!(errors.len() == 1 && errors[0].contains("key:room:1"), "{log}");
}
