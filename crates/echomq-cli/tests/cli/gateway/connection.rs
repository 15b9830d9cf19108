//! What passes through, and how a connection ends.

use testkit::Sentinel;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::{Gateway, Wire, await_blocked, secrets, swept};
use crate::harness::Emq;

#[tokio::test]
async fn a_transaction_sees_history_and_a_script_sees_the_live_tier() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    assert_eq!(client.ask("MULTI; XRANGE s - +; EXEC; XRANGE s - +").await, "+OK\\r\\n");
    assert_eq!(client.reply().await, "+QUEUED\\r\\n");
    assert_eq!([secrets(&client.reply().await), secrets(&client.reply().await)], [5, 5]);
    assert_eq!(secrets(&client.ask("EVAL return(redis.call('XRANGE','s','-','+')) 0").await), 1);
    emq.ok("policy rm key:s").await;
    let later = Gateway::start(&emq).await;
    assert_eq!(secrets(&later.client().await.ask("XRANGE s - +").await), 5);
}

#[tokio::test]
async fn a_watch_still_guards_a_transaction_with_stream_commands() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let (mut client, mut rival) = (gateway.client().await, gateway.client().await);
    client.get("WATCH lock; XRANGE s - +; XDEL s 1").await;
    rival.ask("SET lock taken").await;
    assert_eq!(client.get("MULTI; XDEL s 2; DEL s; EXEC").await.to_string(), "*-1\\r\\n");
    assert_eq!(client.get("XRANGE s - +").await.ids(), [2, 3, 4, 5]);

    assert!(client.get("WATCH lock; DEL s").await.text().contains("between WATCH and MULTI"));
    assert_eq!(client.get("MULTI; XDEL s 2; DEL s; EXEC").await.to_string(), "*2\\r\\n:1\\r\\n:1\\r\\n");
}

#[tokio::test]
async fn what_the_gateway_does_not_know_is_refused_by_name_only_on_a_stream_with_history() {
    let Some(server) = testkit::Valkey::redis8().await else { return };
    let emq = Emq::on(server);
    emq.ok("policy set key:s --create").await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    for key in ["s", "plain"] {
        client
            .get(&format!("XADD {key} 1 f v; XGROUP CREATE {key} g 0; XREADGROUP GROUP g c STREAMS {key} >"))
            .await;
    }
    for (command, name) in [
        ("XNACK KEY g FAIL IDS 1 1-0", "XNACK"),
        ("XREADGROUP GROUP g c CLAIM 0 STREAMS KEY >", "CLAIM"),
        ("XCLAIM KEY g c 0 1-0 LASTID 9", "LASTID"),
        ("XSETID KEY 9 ENTRIESADDED 99", "ENTRIESADDED"),
        ("XGROUP DESTROY KEY ~emq:any", "~emq:"),
    ] {
        let refusal = client.ask(&command.replace("KEY", "s")).await;
        assert!(
            refusal.starts_with("-ERR the gateway does not support") && refusal.contains(name),
            "{refusal}"
        );
        assert!(!client.get(&command.replace("KEY", "plain")).await.is_error(), "{command}");
    }
    assert!(client.ask("XFUTURE s").await.contains("does not support XFUTURE"));
    assert_eq!(client.get("XPENDING s g - + 9").await.items[0].items[3].number(), 1);
}

#[tokio::test]
async fn a_subscriber_gets_its_messages_and_still_reads_history() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let mut publisher = gateway.client().await;
    for protocol in [2, 3] {
        let mut client = gateway.client().await;
        client.ask(&format!("HELLO {protocol}")).await;
        client.send("SUBSCRIBE a b; PSUBSCRIBE c*; SUBSCRIBE; PING; XRANGE s - +").await;
        for expected in ["subscribe", "subscribe", "psubscribe", "-err", "pong"] {
            assert!(client.reply().await.to_lowercase().contains(expected));
        }
        assert_eq!(secrets(&client.reply().await), if protocol == 3 { 5 } else { 0 });
        publisher.ask("PUBLISH cat hello").await;
        client.send("UNSUBSCRIBE; PUNSUBSCRIBE; UNSUBSCRIBE; XRANGE s - +").await;
        for expected in ["hello", "unsubscribe", "unsubscribe", "punsubscribe", "unsubscribe"] {
            assert!(client.reply().await.contains(expected));
        }
        assert_eq!(secrets(&client.reply().await), 5);
    }
}

#[tokio::test]
async fn a_client_that_turns_replies_off_is_only_relayed() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    assert_eq!(secrets(&client.ask("CLIENT REPLY SKIP; XADD s 6 f secret; XRANGE s 5 +").await), 2);
    assert_eq!(client.ask("PING").await, "+PONG\\r\\n");
}

#[tokio::test]
async fn a_client_that_leaves_is_answered_and_unblocked() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    for command in ["BLPOP list 0", "XREAD BLOCK 0 STREAMS s 5"] {
        let mut client = gateway.client().await;
        client.send(command).await;
        await_blocked(&emq, 1).await;
        drop(client);
        await_blocked(&emq, 0).await;
    }
    let mut client = gateway.client().await;
    client.write(b"xrange s - '+'\r\nPING\n").await;
    client.0.shutdown().await.unwrap();
    let replies = client.rest().await;
    assert!(secrets(&replies) == 5 && replies.ends_with("+PONG\r\n"), "{replies}");
}

#[tokio::test]
async fn bad_input_closes_that_connection_with_an_error() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let (mut bystander, mut silent) = (gateway.client().await, gateway.client().await);
    silent.write(b"*2\r\n$4\r\nEC").await;
    for input in [
        "*9999999999\r\n",
        "*1\r\n$9223372036854775807\r\n",
        "*1\r\n$70000000\r\n",
        "*1\r\n$-1\r\n",
        "*1\r\n$1\r\nabc",
        "GET \"a\r\n",
        &"*1\r\n".repeat(50_000),
        &"a".repeat(100_000),
    ] {
        let mut client = gateway.client().await;
        client.write(format!("PING\r\n{input}").as_bytes()).await;
        let replies = client.rest().await;
        assert!(replies.starts_with("+PONG\r\n-ERR Protocol error: "), "{replies}");
    }
    assert_eq!(secrets(&bystander.ask("XRANGE s - +").await), 5);
}

#[tokio::test]
async fn missing_history_is_an_error_and_never_a_short_answer() {
    let emq = swept().await;
    let mut direct = Wire::connect(emq.server.port()).await;
    direct.ask("XADD s 6 f lost").await;
    direct.ask("XADD s MAXLEN 1 7 f secret").await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    assert!(client.ask("XRANGE s - +").await.starts_with("-NOHISTORY"));
    assert_eq!(secrets(&client.ask("XRANGE s - 4").await), 4);

    for segment in emq.ok("archive files key:s").await.lines() {
        std::fs::remove_file(segment).unwrap();
    }
    let uncached = Gateway::start(&emq).await;
    assert!(uncached.client().await.ask("XRANGE s - 4").await.starts_with("-NOHISTORY"));
}

#[tokio::test]
async fn history_lost_in_the_middle_of_a_reply_closes_the_connection() {
    let emq = Emq::start().await;
    let fill = "for n = 1, 6000 do redis.call('XADD', KEYS[1], n .. '-0', 'f', string.rep('v', 10000)) end";
    emq.ok("policy set key:s --create").await;
    // Once archived, these entries are so small that the gateway fetches them all at once, and then loses none.
    // Holding the lease keeps its archiver away.
    let stock = emq.server.client().await;
    let [meta_key]: [String; 1] = stock.run(&["KEYS", "*:meta"]).await;
    stock.run::<()>(&["SET", &meta_key.replace(":meta", ":lease"), "the test"]).await;
    let gateway = Gateway::start(&emq).await;
    stock.run::<()>(&["EVAL", fill, "1", "s"]).await;
    let (mut client, mut length) = (gateway.client().await, String::new());
    client.send("XRANGE s - +; PING").await;
    client.0.read_line(&mut length).await.unwrap();
    assert_eq!(length, "*6000\r\n");
    emq.ok("rm key:s --purge --yes").await;
    let rest = client.rest().await;
    assert!(!rest.contains("6000-0") && !rest.contains("PONG") && !rest.contains("NOHISTORY"));
}

#[tokio::test]
async fn a_new_connection_follows_a_sentinel_failover() {
    let (mut emq, sentinel) = (Emq::start().await, Sentinel::start().await);
    emq.env.push(("EMQ_URL".into(), sentinel.url()));
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    client.ask("XADD s 1 f secret").await;
    emq.sweep_down_to("key:s", 0).await;
    client.ask("XADD s 2 f secret").await;
    assert_eq!(client.ask("WAIT 2 0").await, ":2\\r\\n");
    sentinel.fail_over().await;
    assert_eq!(client.rest().await, "");
    assert_eq!(secrets(&gateway.client().await.ask("XRANGE s - +").await), 2);
}
