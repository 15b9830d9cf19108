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
