//! A client's delete hides events from the gateway's clients, and the log keeps them.

use testkit::eventually;

use super::{Gateway, Wire, await_length, fill, logged};
use crate::harness::Emq;

/// Returns a gateway whose archiver is quick, and a client of it, after a `policy set` with these arguments.
async fn with_policy(arguments: &str) -> (Emq, Gateway, Wire) {
    let emq = Emq::start().await;
    emq.ok(&format!("policy set {arguments}")).await;
    let gateway = Gateway::with(&emq, "--tick 20ms").await;
    let client = gateway.client().await;
    (emq, gateway, client)
}

#[tokio::test]
async fn a_queue_that_deletes_in_any_order_frees_its_memory_and_leaves_one_hidden_range() {
    let emq = Emq::start().await;
    emq.ok("policy set key:q --create").await;
    let gateway = Gateway::with(&emq, "--tick 20ms --max-delay 100ms").await;
    let mut client = gateway.client().await;
    client.get("XGROUP CREATE q g 0").await;
    fill(&mut client, "q", "", 1..=2001).await;

    let mut ids = client.get("XREADGROUP GROUP g c STREAMS q >").await.ids_read();
    ids.retain(|id| *id != 7);
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    for id in ids {
        assert_eq!(
            client.get(&format!("MULTI; XACK q g {id}; XDEL q {id}; EXEC")).await.to_string(),
            "*2\\r\\n:1\\r\\n:1\\r\\n"
        );
    }
    assert_eq!((client.get("XLEN q").await.number(), client.get("XRANGE q - +").await.ids()), (1, vec![7]));
    await_length(&emq, "q", 1).await;

    client.get("XDEL q 7").await;
    await_length(&emq, "q", 0).await;
    let hidden_key = client.get("KEYS *:hidden").await.items[0].text();
    assert_eq!(client.get(&format!("ZCARD {hidden_key}")).await.number(), 1);
    assert_eq!(logged(&emq, "q").await, Vec::from_iter(1..=2001));
    assert_eq!(emq.json("info key:q").await["gaps"], serde_json::json!([]));
}

#[tokio::test]
async fn a_long_reply_leaves_out_thousands_of_scattered_deletes() {
    let emq = Emq::start().await;
    fill(&mut Wire::connect(emq.server.port()).await, "s", "", 1..=90_000).await;
    emq.sweep_down_to("key:s", 5000).await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    let deleted = Vec::from_iter((15..=90_000).step_by(15).map(|id: u64| id.to_string()));
    assert_eq!(client.get(&format!("XDEL s {}", deleted.join(" "))).await.number(), 6000);

    let visible = Vec::from_iter((1..=90_000).filter(|id| id % 15 != 0));
    assert!(client.get("XRANGE s - +").await.ids() == visible);
    assert!(client.get("XREVRANGE s + -").await.ids().iter().eq(visible.iter().rev()));
}

#[tokio::test]
async fn a_deleted_key_is_gone_for_clients_and_stays_in_the_log_whether_or_not_it_was_archived() {
    let emq = Emq::start().await;
    emq.ok("policy set key:own --create").await;
    emq.ok("policy set --pattern key:room:*").await;
    let gateway = Gateway::with(&emq, "--tick 20ms").await;
    let mut client = gateway.client().await;
    for key in ["own", "room:1"] {
        fill(&mut client, key, "", 1..=5).await;
        client.get(&format!("XGROUP CREATE {key} g 0; SET other 1")).await;
        assert_eq!(client.get(&format!("DEL other {key} absent")).await.number(), 2);
        assert_eq!(client.get(&format!("EXISTS other {key}")).await.number(), 0);
        assert_eq!(client.get(&format!("XRANGE {key} - +")).await.ids(), [0; 0]);

        // The stream's state on the server goes too, under a pattern.
        emq.ok("sweep").await;
        assert_eq!(client.get(&format!("XREAD STREAMS {key} 0")).await.ids_read(), [0; 0]);
        fill(&mut client, key, "", 6..=7).await;
        assert_eq!(client.get(&format!("XRANGE {key} - +")).await.ids(), [6, 7]);
        assert_eq!(
            client
                .get(&format!("XGROUP CREATE {key} g 0; XREADGROUP GROUP g c STREAMS {key} >"))
                .await
                .ids_read(),
            [6, 7]
        );
        assert_eq!(logged(&emq, key).await, Vec::from_iter(1..=7));
    }

    // Ids may start again only where that begins a new history.
    assert!(client.get("DEL own; XADD own 1 n 1").await.text().contains("equal or smaller"));
    assert_eq!(client.get("DEL room:1; XADD room:1 1 n 1; XRANGE room:1 - +").await.ids(), [1]);
    assert_eq!(emq.rows("read key:room:1 --history 1").await.len(), 7);
}

#[tokio::test]
async fn a_transaction_that_deletes_a_key_and_fills_it_again_keeps_only_the_new_entries() {
    let (emq, _gateway, mut client) = with_policy("key:s --create").await;
    let results = client
        .get("MULTI; XADD s 1 n 1; DEL s; XGROUP CREATE s g $ MKSTREAM; XADD s 2 n 2; XLEN s; EXEC")
        .await;
    assert_eq!([results.items[1].text(), results.items[2].text(), results.items[4].text()], ["1", "OK", "1"]);
    assert_eq!(client.get("XREADGROUP GROUP g c STREAMS s >").await.ids_read(), [2]);
    assert_eq!((client.get("XRANGE s - +").await.ids(), logged(&emq, "s").await), (vec![2], vec![1, 2]));
}

#[tokio::test]
async fn an_expiry_hides_nothing_and_what_was_deleted_before_it_stays_hidden() {
    let (emq, _gateway, mut client) = with_policy("--pattern key:room:*").await;
    fill(&mut client, "room:1", "", 1..=3).await;
    emq.ok("sweep key:room:1").await;
    client.get("XDEL room:1 2; PEXPIRE room:1 1").await;
    eventually("its state to go", async || client.get("KEYS *room*").await.items.is_empty()).await;
    assert_eq!(client.get("XRANGE room:1 - +").await.ids(), [1, 3]);

    client.get("XGROUP CREATE room:1 new $ MKSTREAM; XGROUP CREATE room:1 old 0; XADD room:1 4 n 4").await;
    assert_eq!(client.get("XREADGROUP GROUP new c STREAMS room:1 >").await.ids_read(), [4]);
    assert_eq!(client.get("XREADGROUP GROUP old c STREAMS room:1 >").await.ids_read(), [1, 3, 4]);
}

#[tokio::test]
async fn a_key_that_is_made_and_deleted_in_one_pipeline_or_transaction_loses_nothing() {
    let emq = Emq::start().await;
    emq.ok("policy set --pattern key:room:*").await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    // Having held another type of value a moment ago changes nothing.
    client.get("SET room:3 text").await;
    client.get("XLEN room:3; DEL room:3").await;
    for (key, commands) in [
        ("room:1", "XADD room:1 * n 1; DEL room:1"),
        ("room:2", "MULTI; XADD room:2 * n 1; DEL room:2; EXEC"),
        ("room:3", "XADD room:3 MAXLEN 0 * n 1; DEL room:3"),
    ] {
        client.get(commands).await;
        assert_eq!(
            (client.get(&format!("EXISTS {key}")).await.number(), logged(&emq, key).await),
            (0, vec![1])
        );
    }
}

#[tokio::test]
async fn behind_a_delete_in_a_transaction_only_a_new_expiry_holds_and_a_rename_is_refused() {
    let emq = Emq::start().await;
    emq.ok("policy set key:s --create").await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    assert_eq!(client.ask("XADD s 1 n 1").await, "$3\\r\\n1-0\\r\\n");
    assert_eq!(client.get("EXPIRE s 900; MULTI; DEL s; XADD s 2 n 2; EXEC; TTL s").await.text(), "-1");
    assert!(
        client.get("MULTI; DEL s; XADD s 3 n 3; EXPIRE s 900; SREM all s; EXEC; TTL s").await.number() > 0
    );

    let refusal = client.get("XADD other 9 n 9; MULTI; DEL s; RENAME other s").await.text();
    assert!(refusal.contains("the gateway does not support"), "{refusal}");
    assert!(client.ask("EXEC").await.starts_with("-EXECABORT"));
    assert_eq!(client.get("XRANGE s - +").await.ids(), [3]);
    assert_eq!(client.get("MULTI; DEL s; DISCARD; COPY s copy").await.number(), 1);
}

#[tokio::test]
async fn a_group_that_a_transaction_makes_at_the_top_of_an_expired_key_gets_no_history() {
    let (emq, _gateway, mut client) = with_policy("--pattern key:room:*").await;
    fill(&mut client, "room:1", "", 1..=3).await;
    emq.ok("sweep key:room:1").await;
    client.get("PEXPIRE room:1 1").await;
    eventually("its state to go", async || client.get("KEYS *room*").await.items.is_empty()).await;

    let made = client.get("MULTI; XGROUP CREATE room:1 g $ MKSTREAM; EXPIRE room:1 900; EXEC").await;
    assert_eq!([made.items[0].text(), made.items[1].text()], ["OK", "1"]);
    assert_eq!(client.get("XADD room:1 4 n 4; XREADGROUP GROUP g c STREAMS room:1 >").await.ids_read(), [4]);
}

#[tokio::test]
async fn a_user_who_may_not_discard_is_answered_as_by_the_server() {
    let emq = Emq::start().await;
    emq.ok("policy set key:s --create").await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    client.get("XADD s 1 n 1; ACL SETUSER may on >x ~* +@stream +multi +exec +del").await;
    client.get("ACL SETUSER may-not on >x ~* +@stream +multi").await;
    assert!(client.get("AUTH may-not x; DEL s").await.text().contains("NOPERM"));
    assert_eq!(client.get("XLEN s").await.number(), 1);
    assert_eq!((client.get("AUTH may x; DEL s").await.number(), logged(&emq, "s").await), (1, vec![1]));
}
