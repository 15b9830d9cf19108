//! No client can take the memory, or the connections, that the others and the archiver need.

use std::process::Command;

use testkit::{Certs, Valkey, eventually};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::{Gateway, Wire, encode, fill, secrets, swept};
use crate::harness::{Emq, run};

#[tokio::test]
async fn before_it_logs_in_a_client_may_send_only_small_commands() {
    let mut emq = Emq::on(Valkey::with(&["--requirepass", "pw"]).await);
    emq.env.push(("EMQ_URL".into(), format!("redis://:pw@127.0.0.1:{}", emq.server.port())));
    let gateway = Gateway::start(&emq).await;
    let many_words = format!("*9\r\n{}", format!("$16000\r\n{}\r\n", "a".repeat(16_000)).repeat(8));
    for before in ["", "MONITOR\r\n", "AUTH wrong\r\n", "AUTH pw\r\nRESET\r\n"] {
        for input in ["*11\r\n", "*2\r\n$3\r\nSET\r\n$60000000\r\n", &many_words] {
            let mut client = gateway.client().await;
            client.write(format!("{before}{input}").as_bytes()).await;
            let replies = client.rest().await;
            assert!(replies.contains("-ERR Protocol error: unauthenticated"), "{before}: {replies}");
        }
    }
    let large = "v".repeat(1 << 20);
    assert_eq!(
        gateway.client().await.get(&format!("AUTH pw; SET k {large}; STRLEN k")).await.number(),
        1 << 20
    );
}

#[tokio::test]
async fn with_no_password_a_clients_first_command_may_be_large() {
    let emq = Emq::start().await;
    let gateway = Gateway::start(&emq).await;
    let large = "v".repeat(60 << 20);
    assert_eq!(gateway.client().await.get(&format!("SET k {large}; STRLEN k")).await.number(), 60 << 20);
    assert_eq!(
        gateway.client().await.ask(&format!("CLIENT REPLY SKIP; SET k {large}; PING")).await,
        "+PONG\\r\\n"
    );
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "peak memory is read from /proc")]
async fn unfinished_commands_share_one_budget() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let command = encode(["SET", "k", &"v".repeat(60 << 20)]);
    let mut hogs = Vec::new();
    for _ in 0..12 {
        let mut hog = gateway.client().await;
        // The gateway may hang up before all of it is written.
        drop(hog.0.write_all(&command[..command.len() - 10]).await);
        hogs.push(hog);
    }
    assert!(hogs.pop().unwrap().reply().await.starts_with("-OOM the gateway has no memory left"));
    assert_eq!(secrets(&gateway.client().await.ask("XRANGE s - +").await), 5);
    let mebibytes = gateway.daemon.child.peak_memory() >> 20;
    assert!(mebibytes < 300, "{mebibytes} MiB");
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "peak memory is read from /proc")]
async fn clients_that_stop_reading_give_back_what_was_read_ahead_and_still_get_all_of_it_later() {
    let emq = Emq::start().await;
    let fill =
        "for n = 1, 12000 do redis.call('XADD', KEYS[1], n .. '-0', 'f', string.rep(n % 10, 1000)) end";
    emq.server.client().await.run::<()>(&["EVAL", fill, "1", "s"]).await;
    emq.sweep_down_to("key:s", 10).await;
    let gateway = Gateway::start(&emq).await;
    let mut stalled = Vec::new();
    for _ in 0..100 {
        let mut client = gateway.client().await;
        client.send("XRANGE s - +").await;
        stalled.push(client);
    }
    for client in &mut stalled {
        assert!(client.0.fill_buf().await.unwrap().starts_with(b"*12000\r\n"));
    }

    assert!(gateway.client().await.get("XRANGE s - +").await.ids().into_iter().eq(1..=12_000));
    assert!(stalled[0].value().await.ids().into_iter().eq(1..=12_000));
    let mebibytes = gateway.daemon.child.peak_memory() >> 20;
    assert!(mebibytes < 400, "{mebibytes} MiB");
}

#[tokio::test]
async fn a_client_past_the_cap_is_refused_until_another_leaves() {
    let emq = Emq::start().await;
    let gateway = Gateway::with(&emq, "--max-clients 2").await;
    let admitted = async || {
        let mut found = None;
        let is_admitted = async || {
            let mut client = gateway.client().await;
            client.send("PING").await;
            found =
                client.0.fill_buf().await.is_ok_and(|reply| reply.starts_with(b"+PONG")).then_some(client);
            found.is_some()
        };
        eventually("a place", is_admitted).await;
        found.unwrap()
    };
    let (first, _second) = (admitted().await, admitted().await);
    assert_eq!(gateway.client().await.rest().await, "-ERR max number of clients reached\r\n");
    drop(first);
    admitted().await;
}

#[tokio::test]
async fn with_a_certificate_it_speaks_tls_and_nothing_else() {
    let emq = Emq::start().await;
    let (Some(certs), Some(cli)) = (Certs::issue(emq.dir.path()), testkit::program("valkey-cli")) else {
        return;
    };
    fill(&mut Wire::connect(emq.server.port()).await, "s", "", 1..=5000).await;
    emq.sweep_down_to("key:s", 1).await;
    emq.run("serve --resp 127.0.0.1:0 --resp-cert server.pem").await.fails(2, &["--resp-key"]);
    emq.run("serve --resp 127.0.0.1:0 --resp-cert absent.pem --resp-key server.key")
        .await
        .fails(2, &["absent.pem"]);

    let gateway = Gateway::with(&emq, "--resp-cert server.pem --resp-key server.key").await;
    let mut read = Command::new(cli);
    read.args(["--tls", "-h", "127.0.0.1", "-p", &gateway.port.number().to_string(), "--cacert"])
        .arg(certs.ca);
    read.args(["XRANGE", "s", "-", "+"]);
    assert_eq!(run(read).await.ok().lines().count(), 3 * 5000);

    let mut plain = gateway.client().await;
    plain.send("PING").await;
    assert!(!plain.rest().await.contains("PONG"));
}

#[tokio::test]
async fn a_read_of_very_many_streams_counts_against_the_budget() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let read = format!("XREAD STREAMS s {}0{}", "k ".repeat(60_000), " 0".repeat(60_000));
    let mut client = gateway.client().await;
    assert!(client.ask(&read).await.starts_with("-TRYAGAIN the gateway has no memory left"));
    assert_eq!(secrets(&client.ask("XREAD STREAMS s k 0 0").await), 5);
}
