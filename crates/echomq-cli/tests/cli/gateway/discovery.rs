//! The gateway tells the archiver of new streams.

use testkit::{Port, eventually};
use tokio::net::TcpStream;

use super::{Gateway, Wire, fill};
use crate::harness::Emq;

#[tokio::test]
async fn a_patterns_new_stream_is_found_without_waiting_for_a_scan() {
    let (emq, port) = (Emq::start().await, Port::reserve());
    let stock = emq.server.client().await;
    emq.ok("policy set --pattern key:room:* --max-len 0 --exact").await;
    stock.run::<()>(&["XADD", "room:old", "*", "n", "1"]).await;
    // The first scan is the only one within this tick.
    let _daemon = emq.spawn(&format!("serve --tick 1h --resp 127.0.0.1:{}", port.number()));
    let is_found =
        async |key: &str| !stock.run::<Vec<redis::Value>>(&["XINFO", "GROUPS", key]).await.is_empty();
    eventually("the first scan", async || is_found("room:old").await).await;
    eventually("the gateway", async || TcpStream::connect(("127.0.0.1", port.number())).await.is_ok()).await;

    Wire::connect(port.number()).await.ask("XADD room:new * n 1").await;
    eventually("the new stream to be found", async || is_found("room:new").await).await;
}

#[tokio::test]
async fn a_stream_that_is_wiped_before_any_scan_has_found_it_comes_back() {
    let emq = Emq::start().await;
    // The first scan is the only one within this tick.
    let gateway = Gateway::with(&emq, "--tick 1h").await;
    let mut direct = Wire::connect(emq.server.port()).await;
    fill(&mut direct, "s", "", 1..=5).await;
    emq.sweep_down_to("key:s", 1).await;
    direct.get("FLUSHALL").await;

    let mut client = gateway.client().await;
    eventually("its history", async || client.get("XRANGE s - +").await.ids() == [1, 2, 3, 4, 5]).await;
}
