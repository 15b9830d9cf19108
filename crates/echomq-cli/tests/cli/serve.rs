//! The daemon and the doctor.

use testkit::{Fault, FaultyStore, Minio, Port, Signal, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Emq, Running};

async fn get(port: &Port, path: &str) -> String {
    request(port.number(), path, "Host: 127.0.0.1").await
}

/// The whole response, or nothing if nobody listens.
pub async fn request(port: u16, path: &str, headers: &str) -> String {
    let Ok(mut socket) = TcpStream::connect(("127.0.0.1", port)).await else { return String::new() };
    let request = format!("GET {path} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn the_daemon_sweeps_reports_and_stops_on_sigterm() {
    let (emq, port) = (Emq::start().await, Port::reserve());
    emq.fill("s", 1000).await;
    emq.ok("policy set s --max-len 10 --exact --pass-groups").await;
    emq.server.client().await.run::<()>(&["XGROUP", "CREATE", "emq:{default}:stream:s", "g", "0"]).await;
    let mut serve = emq.command(&format!("serve --json --tick 100ms --http 127.0.0.1:{}", port.number()));
    serve.stderr(std::fs::File::create(emq.path("log")).unwrap());
    let mut daemon = Running::start(serve);
    eventually("the metrics to show the sweep", async || {
        let (metrics, info) = (get(&port, "/metrics").await, emq.json("info s").await);
        let expected = [
            r#"emq_live_events{stream="s"} 10"#,
            r#"emq_archived_events{stream="s"} 1000"#,
            &format!(r#"emq_live_bytes{{stream="s"}} {}"#, info["live_bytes"]),
            &format!(r#"emq_archived_bytes{{stream="s"}} {}"#, info["archived_bytes"]),
            r#"emq_group_lag{stream="s",group="g"} 1000"#,
            r#"emq_gaps{stream="s"} 0"#,
            r#"emq_sweep_errors_total{stream="s"} 0"#,
        ];
        expected.iter().all(|line| metrics.lines().any(|found| found == *line))
    })
    .await;
    assert!(get(&port, "/readyz").await.starts_with("HTTP/1.1 200"));
    emq.server.kill();
    eventually("readiness to drop", async || get(&port, "/readyz").await.starts_with("HTTP/1.1 503")).await;
    assert!(get(&port, "/healthz").await.starts_with("HTTP/1.1 200"));
    daemon.child.signal(Signal::SIGTERM);
    assert!(daemon.child.wait().await.success());
    let log = std::fs::read_to_string(emq.path("log")).unwrap();
    let records: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(records.iter().any(|record| record["message"] == "swept" && record["stream"] == "s"), "{log}");
}

#[tokio::test]
async fn the_doctor_finds_an_evicting_server() {
    let emq = Emq::start().await;
    let settings = ["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"];
    emq.server.client().await.run::<()>(&settings).await;
    let doctor = emq.run("doctor").await;
    assert!(doctor.code == 1 && doctor.out.contains("noeviction"), "{}{}", doctor.out, doctor.err);
}

#[tokio::test]
async fn a_scrape_of_idle_streams_needs_no_store_and_shows_what_waits_while_it_is_down() {
    let (mut emq, port, Some(minio)) = (Emq::start().await, Port::reserve(), Minio::start().await) else {
        return;
    };
    let store = FaultyStore::before(&minio).await;
    emq.env.extend(store.env().into_iter().chain([("EMQ_ARCHIVE".into(), minio.url("serve"))]));
    emq.fill("s", 10).await;
    emq.sweep_down_to("s", 100).await;
    let _daemon = emq.spawn(&format!("serve --tick 100ms --max-delay 1h --http 127.0.0.1:{}", port.number()));
    eventually("a scrape that costs the store nothing", async || {
        store.clear();
        get(&port, "/metrics").await.contains("emq_archived_events{stream=\"s\"} 10\n")
            && store.requests().is_empty()
    })
    .await;

    emq.fill("s", 5).await;
    store.set_rule(|_| Fault::Fail);
    let metrics = get(&port, "/metrics").await;
    let waiting =
        metrics.lines().find_map(|line| line.strip_prefix("emq_oldest_unarchived_seconds{stream=\"s\"} "));
    assert!(waiting.is_some_and(|seconds| seconds != "0"), "{metrics}");

    emq.fill("s", 200).await;
    eventually("a failed sweep to be counted", async || {
        let metrics = get(&port, "/metrics").await;
        metrics.lines().any(|line| line.starts_with("emq_sweep_errors_total") && !line.ends_with(" 0"))
    })
    .await;
    emq.server.client().await.run::<()>(&["XTRIM", "emq:{default}:stream:s", "MAXLEN", "1"]).await;
    store.set_rule(|_| Fault::None);
    eventually("the gap to be counted", async || {
        get(&port, "/metrics").await.contains("emq_gaps{stream=\"s\"} 1\n")
    })
    .await;
}

#[tokio::test]
async fn a_mistyped_archive_is_neither_made_nor_read_as_empty_offline() {
    let emq = Emq::start().await;
    emq.run("--offline --archive typo ls").await.fails(1, &["no archive at typo"]);
    assert!(!emq.path("typo").exists());
}
