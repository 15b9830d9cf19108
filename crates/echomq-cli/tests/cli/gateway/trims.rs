//! A client's trim frees memory once the archive has the events, and loses none.

use super::{Gateway, Wire, await_length, fill, logged};
use crate::harness::Emq;

#[tokio::test]
async fn a_capped_producer_on_a_patterns_new_stream_loses_nothing_from_its_first_command() {
    let emq = Emq::start().await;
    let gateway = Gateway::with(&emq, "--tick 200ms").await;
    let mut client = gateway.client().await;
    client.get("XLEN room:1").await;
    emq.ok("policy set --pattern key:room:*").await;

    client.get("XGROUP CREATE room:1 slow $ MKSTREAM").await;
    fill(&mut client, "room:1", "MAXLEN 100 ", 1..=20_000).await;
    await_length(&emq, "room:1", 100).await;
    assert_eq!(logged(&emq, "room:1").await, Vec::from_iter(1..=20_000));
    assert_eq!(client.get("XREADGROUP GROUP slow c COUNT 3 STREAMS room:1 >").await.ids_read(), [1, 2, 3]);
}

#[tokio::test]
async fn xtrim_takes_only_what_is_archived_and_the_rest_follows() {
    let emq = Emq::start().await;
    let mut direct = Wire::connect(emq.server.port()).await;
    fill(&mut direct, "s", "", 1..=10).await;
    emq.sweep_down_to("key:s", 1000).await;
    // Holding the lease keeps the archiver away.
    let lease = direct.get("KEYS *:meta").await.items[0].text().replace(":meta", ":lease");
    direct.get(&format!("SET {lease} test")).await;
    let gateway = Gateway::with(&emq, "--tick 20ms").await;
    let mut client = gateway.client().await;
    fill(&mut client, "s", "", 11..=30).await;

    assert!(client.get("XTRIM s MINID 26").await.number() <= 10);
    assert_eq!(client.get("XLEN s").await.number(), 20);
    direct.get(&format!("DEL {lease}")).await;
    await_length(&emq, "s", 5).await;
    assert_eq!(client.get("XRANGE s - +").await.ids(), Vec::from_iter(1..=30));
}

#[tokio::test]
async fn trims_are_real_where_nothing_archives() {
    let emq = Emq::start().await;
    emq.ok("policy set key:lossy --create --discard --max-len 1000 --yes").await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    for key in ["plain", "lossy"] {
        fill(&mut client, key, "MAXLEN 2 ", 1..=5).await;
        assert_eq!(client.get(&format!("XRANGE {key} - +")).await.ids(), [4, 5]);
    }
}

#[tokio::test]
async fn clients_that_see_live_get_only_what_is_in_memory_and_the_log_keeps_the_rest() {
    let emq = Emq::start().await;
    let set = emq.run("policy set key:s --create --clients-see live").await;
    assert!(set.err.contains("format 2") && set.ok().contains("live"));
    let gateway = Gateway::with(&emq, "--tick 20ms").await;
    let mut client = gateway.client().await;
    client.get("XGROUP CREATE s early $").await;
    fill(&mut client, "s", "MAXLEN 3 ", 1..=50).await;
    await_length(&emq, "s", 3).await;
    assert_eq!(client.get("XRANGE s - +").await.ids(), [48, 49, 50]);

    assert_eq!(client.get("XDEL s 49; XREAD STREAMS s 0").await.ids_read(), [48, 50]);
    assert_eq!(
        client.get("XGROUP CREATE s late 0; XREADGROUP GROUP late c STREAMS s >").await.ids_read(),
        [48, 50]
    );
    assert_eq!(client.get("XREADGROUP GROUP early c COUNT 2 STREAMS s >").await.ids_read(), [1, 2]);
    assert_eq!(logged(&emq, "s").await, Vec::from_iter(1..=50));
}

#[tokio::test]
async fn a_trim_that_the_server_would_not_have_done_is_no_wish() {
    let emq = Emq::start().await;
    emq.ok("policy set key:s --create").await;
    let gateway = Gateway::with(&emq, "--tick 20ms").await;
    let mut client = gateway.client().await;
    fill(&mut client, "s", "", 1..=10).await;
    client.get("MULTI; XADD s MAXLEN 1 * n 0; DISCARD").await;
    client.get("MULTI; XADD s MAXLEN 1 * n 0; NONSENSE; EXEC").await;
    assert!(client.get("XADD s MAXLEN 100 11 n 11; XADD s MAXLEN 1 5 n 0").await.is_error());

    // Wishes are carried out in order, so any earlier one would show by now.
    client.get("MULTI; XADD s MINID 3 12 n 12; EXEC").await;
    await_length(&emq, "s", 10).await;
}
