//! A store's outage does not become the server's.

use std::time::Duration;

use testkit::{Fault, FaultyStore, Minio, Valkey, eventually};

use super::{Gateway, Wire, await_length, fill, logged};
use crate::harness::Emq;

/// A stream `s` with the entries 1 to 100 in MinIO, of which 21 are live, and a daemon that has reconciled it.
struct Setup {
    gateway: Gateway,
    client: Wire,
    emq: Emq,
    store: FaultyStore,
    _minio: Minio,
}

impl Setup {
    async fn start(server: Valkey, options: &str) -> Option<Self> {
        let minio = Minio::start().await?;
        let store = FaultyStore::before(&minio).await;
        let mut emq = Emq::on(server);
        emq.env.extend(store.env().into_iter().chain([("EMQ_ARCHIVE".into(), minio.url("events"))]));
        let mut direct = Wire::connect(emq.server.port()).await;
        fill(&mut direct, "s", "", 1..=99).await;
        emq.sweep_down_to("key:s", 20).await;

        emq.ok("policy set key:s --max-len none").await;
        let gateway = Gateway::with(&emq, &format!("--tick 20ms --max-delay 20ms {options}")).await;
        fill(&mut direct, "s", "", 100..=100).await;
        let is_archived = async || direct.ask("XINFO GROUPS s").await.contains("100-0");
        eventually("the daemon's sweep", is_archived).await;
        let client = gateway.client().await;
        Some(Self { gateway, client, emq, store, _minio: minio })
    }
}

#[tokio::test]
async fn nothing_that_memory_can_answer_waits_for_the_store() {
    let Some(Setup { mut client, emq, store, gateway: _gateway, _minio }) =
        Setup::start(Valkey::start().await, "").await
    else {
        return;
    };
    // A command that waited for the store would outlast the client's patience.
    store.set_rule(|_| Fault::Stall(Duration::from_secs(600)));
    fill(&mut client, "plain", "MAXLEN 2 ", 1..=3).await;
    assert_eq!(client.get("XRANGE plain - +").await.ids(), [2, 3]);
    assert_eq!(client.get("XRANGE absent - +; DEL plain absent").await.number(), 1);

    assert_eq!(client.get("XREVRANGE s + - COUNT 3").await.ids(), [100, 99, 98]);
    assert_eq!(client.get("XRANGE s 85 +").await.ids(), Vec::from_iter(85..=100));
    assert_eq!(client.get("XADD s 101 n 101; XDEL s 99 101; XREAD STREAMS s 97").await.ids_read(), [98, 100]);
    assert_eq!(
        client.get("XGROUP CREATE s g 96; XREADGROUP GROUP g c STREAMS s >").await.ids_read(),
        [97, 98, 100]
    );
    assert_eq!(client.get("XACK s g 97; XAUTOCLAIM s g d 0 0").await.items[1].ids(), [98, 100]);

    // The key has to stay until its events are archived, and it looks empty meanwhile.
    assert_eq!([client.get("DEL s").await.number(), client.get("XLEN s").await.number()], [1, 0]);
    assert_eq!(client.get("XRANGE s - +").await.ids(), [0; 0]);
    store.set_rule(|_| Fault::None);
    emq.ok("sweep").await;
    assert_eq!((client.get("EXISTS s").await.number(), logged(&emq, "s").await.len()), (0, 101));
}

#[tokio::test]
async fn past_max_unarchived_a_trim_goes_through_and_is_a_gap() {
    let Some(mut setup) = Setup::start(Valkey::start().await, "--max-unarchived 100KB").await else { return };
    setup.store.set_rule(|_| Fault::Fail);
    fill(&mut setup.client, "s", "MAXLEN 10 ", 101..=1100).await;
    await_length(&setup.emq, "s", 1000).await;

    fill(&mut setup.client, "s", "MAXLEN 10 ", 1101..=30_000).await;
    eventually("the trim", async || setup.client.get("XLEN s").await.number() < 15_000).await;
    setup.store.set_rule(|_| Fault::None);
    setup.emq.ok("sweep").await;
    let info = setup.emq.json("info key:s").await;
    let lost: u64 = info["gaps"].as_array().unwrap().iter().map(|gap| gap["count"].as_u64().unwrap()).sum();
    assert!(lost > 0 && lost + info["total"].as_u64().unwrap() == 30_000, "{info}");
}

#[tokio::test]
async fn near_maxmemory_trims_and_deletes_go_through_so_that_the_server_takes_appends_again() {
    let Some(mut setup) = Setup::start(Valkey::with(&["--maxmemory", "6mb"]).await, "").await else { return };
    setup.store.set_rule(|_| Fault::Fail);
    let value = "v".repeat(20_000);
    // Each way of using the stream sends more than twice what the server can hold.
    for trim in ["MAXLEN 10 ", ""] {
        for _ in 0..700 {
            let mut id = String::new();
            let is_taken = async || {
                let reply = setup.client.get(&format!("XADD s {trim}* f {value}")).await;
                id = reply.text();
                !reply.is_error()
            };
            eventually("room for the append", is_taken).await;
            if trim.is_empty() {
                setup.client.get(&format!("XDEL s {id}")).await;
            }
        }
    }
}
