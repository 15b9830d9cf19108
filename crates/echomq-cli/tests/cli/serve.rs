//! The daemon and the doctor.

use testkit::{Port, Signal, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::Emq;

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
    emq.ok("policy set s --max-len 10 --exact").await;
    let mut daemon = emq.spawn(&format!("serve --tick 100ms --http 127.0.0.1:{}", port.number()));
    eventually("the metrics to show the sweep", async || {
        let metrics = get(&port, "/metrics").await;
        metrics.contains("emq_live_events{stream=\"s\"} 10\n")
            && metrics.contains("emq_archived_events{stream=\"s\"} 1000\n")
    })
    .await;
    assert!(get(&port, "/readyz").await.starts_with("HTTP/1.1 200"));
    emq.server.kill();
    eventually("readiness to drop", async || get(&port, "/readyz").await.starts_with("HTTP/1.1 503")).await;
    assert!(get(&port, "/healthz").await.starts_with("HTTP/1.1 200"));
    daemon.child.signal(Signal::SIGTERM);
    assert!(daemon.child.wait().await.success());
}

#[tokio::test]
async fn the_doctor_finds_an_evicting_server() {
    let emq = Emq::start().await;
    let settings = ["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"];
    emq.server.client().await.run::<()>(&settings).await;
    let doctor = emq.run("doctor").await;
    assert!(doctor.code == 1 && doctor.out.contains("noeviction"), "{}{}", doctor.out, doctor.err);
}
