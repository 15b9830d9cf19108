//! The client's own credentials and database decide what it reads from the archive.

use super::{Gateway, Wire, await_blocked, secrets, swept};
use crate::harness::Emq;

const READS: [&str; 4] =
    ["XRANGE s - +", "XREVRANGE s + -", "XREAD STREAMS s 0", "XREAD BLOCK 0 STREAMS open s 0 0"];

/// The default user is off. `reader` may read `s` and `open` and do nothing else; `other` has only `open`.
async fn guarded() -> (Emq, Gateway, Wire) {
    let mut emq = swept().await;
    let mut admin = Wire::connect(emq.server.port()).await;
    for command in [
        "ACL SETUSER admin on >pw ~* &* +@all",
        "ACL SETUSER reader on >pw %R~s %R~open +xrange +xrevrange +xread",
        "ACL SETUSER other on >pw ~open +@all",
        "AUTH admin pw",
        "ACL SETUSER default off",
    ] {
        assert_eq!(admin.ask(command).await, "+OK\\r\\n");
    }
    emq.env.push(("EMQ_URL".into(), format!("redis://admin:pw@127.0.0.1:{}", emq.server.port())));
    let gateway = Gateway::start(&emq).await;
    (emq, gateway, admin)
}

async fn is_refused(client: &mut Wire, code: &str) {
    for read in READS {
        let reply = client.ask(read).await;
        assert!(reply.starts_with(code), "{read}: {reply}");
    }
}

#[tokio::test]
async fn only_a_user_who_may_read_the_key_gets_its_archive() {
    let (_emq, gateway, mut admin) = guarded().await;
    let (mut reader, mut stranger) = (gateway.client().await, gateway.client().await);
    reader.ask("AUTH reader pw").await;
    for read in READS {
        assert_eq!(secrets(&reader.ask(read).await), 5, "{read}");
    }

    is_refused(&mut stranger, "-NOAUTH").await;
    for login in ["AUTH reader wrong", "AUTH nobody pw", "HELLO 3 AUTH reader wrong"] {
        assert!(stranger.ask(login).await.starts_with("-WRONGPASS"));
        is_refused(&mut stranger, "-NOAUTH").await;
    }
    stranger.ask("AUTH other pw").await;
    is_refused(&mut stranger, "-NOPERM").await;

    for (revoke, restore) in [("resetkeys ~open", "~s"), ("-@stream", "+@stream")] {
        admin.ask(&format!("ACL SETUSER reader {revoke}")).await;
        is_refused(&mut reader, "-NOPERM").await;
        admin.ask(&format!("ACL SETUSER reader {restore}")).await;
        assert_eq!(secrets(&reader.ask(READS[0]).await), 5);
    }
    reader.ask("RESET").await;
    is_refused(&mut reader, "-NOAUTH").await;
}

#[tokio::test]
async fn an_id_is_never_taken_for_a_key_that_the_server_was_not_asked_about() {
    let emq = Emq::start().await;
    let mut admin = Wire::connect(emq.server.port()).await;
    admin.get("XADD 7 1 f secret; ACL SETUSER other on >pw ~open ~STREAMS +@all").await;
    emq.sweep_down_to("key:7", 0).await;
    let gateway = Gateway::start(&emq).await;
    // The server reads an option only up to a NUL, so to it the second STREAMS is a key.
    let reply = gateway.client().await.get("AUTH other pw; XREAD STREAMS\0 open STREAMS 7 0").await;
    assert_eq!(reply.to_string(), "*-1\\r\\n");
}

#[tokio::test]
async fn a_permission_revoked_during_a_blocked_read_ends_it() {
    let emq = swept().await;
    let (gateway, mut admin) = (Gateway::start(&emq).await, Wire::connect(emq.server.port()).await);
    admin.ask("ACL SETUSER reader on >pw ~s +xread").await;
    let mut reader = gateway.client().await;
    reader.ask("AUTH reader pw").await;
    reader.send("XREAD BLOCK 0 STREAMS s 5").await;
    await_blocked(&emq, 1).await;
    admin.send("ACL SETUSER reader resetkeys; XADD s 6 f secret").await;
    assert!(reader.reply().await.starts_with("-NOPERM"));
}

#[tokio::test]
async fn database_numbers_are_kept_apart() {
    let emq = swept().await;
    let gateway = Gateway::start(&emq).await;
    let mut client = gateway.client().await;
    for command in ["SELECT 3", "XADD s 1 f secret", "XADD s 2 f secret"] {
        client.ask(command).await;
    }
    let third = format!("--url redis://127.0.0.1:{}/3", emq.server.port());
    emq.ok(&format!("policy set key:s --max-len 0 --exact {third}")).await;
    emq.ok(&format!("sweep {third}")).await;
    for (commands, expected) in [
        ("PING", 2),
        ("SELECT 1", 0),
        ("SELECT 0", 5),
        ("SELECT 99", 5),
        ("MULTI; SELECT 3; DISCARD", 5),
        ("MULTI; SELECT 3; NONSENSE; EXEC", 5),
        ("MULTI; PING; SELECT 3; SELECT 99; EXEC", 2),
        ("RESET", 5),
    ] {
        client.send(&format!("{commands}; XRANGE s - +")).await;
        for _ in commands.split("; ") {
            client.reply().await;
        }
        assert_eq!(secrets(&client.reply().await), expected, "after {commands}");
    }
}

/// These are all the commands that the gateway acts on. Each would change something, or tell of the stream.
const ACTED_ON: [&str; 28] = [
    "XADD s MAXLEN 0 * f v",
    "XADD s 1 f v",
    "XTRIM s MAXLEN 0",
    "XSETID s 1",
    "XLEN s",
    "XRANGE s - +",
    "XREVRANGE s + - COUNT 1",
    "XREAD STREAMS s 0",
    "XDEL s 1 5",
    "DEL s",
    "UNLINK s",
    "XGROUP CREATE s new 0",
    "XGROUP SETID s g 0",
    "XGROUP DESTROY s g",
    "XGROUP DELCONSUMER s g c",
    "XREADGROUP GROUP g thief STREAMS s >",
    "XREADGROUP GROUP g c STREAMS s 0",
    "XACK s g 1 2",
    "XPENDING s g",
    "XPENDING s g - + 9",
    "XCLAIM s g thief 0 1",
    "XAUTOCLAIM s g thief 0 0",
    "XINFO GROUPS s",
    "XINFO STREAM s FULL",
    "XINFO CONSUMERS s g",
    "XINFO STREAM s",
    "XDELEX s IDS 1 1",
    "XACKDEL s g IDS 1 1",
];

#[tokio::test]
async fn a_user_who_may_not_gets_the_servers_own_refusal_and_changes_nothing() {
    let Some(server) = testkit::Valkey::redis8().await else { return };
    let emq = Emq::on(server);
    let mut direct = Wire::connect(emq.server.port()).await;
    super::fill(&mut direct, "s", "", 1..=6).await;
    emq.sweep_down_to("key:s", 2).await;
    let gateway = Gateway::start(&emq).await;
    let mut admin = gateway.client().await;
    admin.get("XGROUP CREATE s g 0; XREADGROUP GROUP g c COUNT 2 STREAMS s >; XDEL s 3").await;
    let snapshot = async |admin: &mut Wire| {
        let mut pending = admin.get("XPENDING s g - + 9").await;
        pending.items.iter_mut().for_each(|row| row.items[2].mask());
        [
            pending,
            admin.get("XRANGE s - +").await,
            admin.get("XINFO GROUPS s").await,
            admin.get("XLEN s").await,
        ]
    };
    let before = snapshot(&mut admin).await;

    for command in ACTED_ON {
        let name = command.split(' ').next().unwrap();
        let mut refused_rights = 0;
        for rights in ["~other +@all", &format!("~* +@all -{name}"), "%R~s +@all", "%W~s +@all"] {
            direct.ask(&format!("ACL SETUSER limited reset on >pw {rights}")).await;
            if direct.get(&format!("ACL DRYRUN limited {command}")).await.text() == "OK" {
                continue;
            }
            refused_rights += 1;
            let mut wires = [gateway.client().await, Wire::connect(emq.server.port()).await];
            let mut refusals = Vec::new();
            for wire in &mut wires {
                refusals.push(wire.get(&format!("AUTH limited pw; {command}")).await);
                let results = wire.get(&format!("MULTI; {command}; EXEC")).await;
                assert!(
                    results.is_error() || results.items[0].is_error(),
                    "{command} with {rights}: {results}"
                );
            }
            assert!(refusals[0].text().starts_with("NOPERM"), "{command} with {rights}: {refusals:?}");
            assert_eq!(refusals[0], refusals[1], "{command} with {rights}");
        }
        assert!(refused_rights >= 2, "{command}");
    }
    emq.ok("sweep").await;
    assert_eq!(snapshot(&mut admin).await, before);
}

#[tokio::test]
async fn a_consumer_needs_no_right_beyond_its_own_commands_and_the_gateway_none_beyond_the_documented_ones() {
    let mut emq = swept().await;
    let mut admin = Wire::connect(emq.server.port()).await;
    let documented =
        "~emq:* ~{emq}:version +@read +@write +@scripting +@transaction +@connection +time -@dangerous +info";
    admin.ask(&format!("ACL SETUSER daemon on >pw ~s {documented}")).await;
    admin.ask("ACL SETUSER worker on >pw ~s +xgroup|create +xreadgroup +xack +xdel +xadd").await;
    emq.env.push(("EMQ_URL".into(), format!("redis://daemon:pw@127.0.0.1:{}", emq.server.port())));
    let gateway = Gateway::start(&emq).await;
    let mut worker = gateway.client().await;
    let read = worker.get("AUTH worker pw; XGROUP CREATE s g 0; XREADGROUP GROUP g c STREAMS s >").await;
    assert_eq!(read.ids_read(), [1, 2, 3, 4, 5]);
    assert_eq!([worker.get("XACK s g 1 5").await.number(), worker.get("XDEL s 1 5").await.number()], [2, 2]);

    worker.send("XREADGROUP GROUP g c BLOCK 0 STREAMS s >").await;
    gateway.client().await.get("AUTH worker pw; XADD s MAXLEN 0 6 f v").await;
    assert_eq!(worker.value().await.ids_read(), [6]);
    super::await_length(&emq, "s", 0).await;
}
