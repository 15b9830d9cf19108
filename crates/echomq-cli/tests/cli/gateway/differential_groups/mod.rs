//! Random commands on groups, with trims and deletes among them, get the replies of a server that never trims.
//!
//! `DIFFERENTIAL_SEEDS=A..B` chooses the seeds.

mod masks;
mod script;

use testkit::Valkey;

use self::masks::mask_differences;
use self::script::{Script, without_trim};
use super::value::Value;
use super::{Gateway, Wire};
use crate::harness::Emq;

const ROUNDS: usize = 700;
/// The archiver sweeps almost without a pause, so entries leave memory under every kind of command.
const BUSY_ARCHIVER: &str = "--tick 5ms --max-delay 5ms";

#[tokio::test]
async fn groups_trims_and_deletes_give_the_same_replies_on_valkey() {
    for seed in seeds() {
        compare(Valkey::start().await, Valkey::start().await, Script::new(seed, false)).await;
    }
}

#[tokio::test]
async fn groups_trims_and_deletes_give_the_same_replies_on_redis_8() {
    for seed in seeds() {
        let (Some(server), Some(reference)) = (Valkey::redis8().await, Valkey::redis8().await) else {
            return;
        };
        compare(server, reference, Script::new(seed, true)).await;
    }
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").expect("DIFFERENTIAL_SEEDS is a range, such as 0..50");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Returns a connection in RESP2, and one in RESP3.
async fn connect(port: u16) -> [Wire; 2] {
    let mut wires = [Wire::connect(port).await, Wire::connect(port).await];
    wires[1].ask("HELLO 3").await;
    wires
}

async fn compare(server: Valkey, reference: Valkey, mut script: Script) {
    let emq = Emq::on(server);
    emq.ok("policy set key:tail --create --max-len 15 --exact --pass-groups").await;
    emq.ok("policy set key:bare --create --max-len 0 --exact --pass-groups").await;
    emq.ok("policy set --pattern key:room:* --max-delay 5ms").await;
    let mut gateway = Gateway::with(&emq, BUSY_ARCHIVER).await;
    let mut ours = connect(gateway.port.number()).await;
    let mut theirs = connect(reference.port()).await;

    let mut entries_delivered = 0;
    let mut most_trimmed_pending = 0;
    for round in 0..ROUNDS {
        if round % 250 == 249 {
            drop(gateway);
            gateway = Gateway::with(&emq, BUSY_ARCHIVER).await;
            ours = connect(gateway.port.number()).await;
        }
        let (ours, theirs) = (&mut ours[round % 2], &mut theirs[round % 2]);
        let commands = if round == 0 { script.opening() } else { script.pipeline() };
        ours.send(&commands.join("; ")).await;

        let mut queued = None;
        for command in &commands {
            let mut our_reply = ours.value().await;
            let mut their_reply = theirs.get(&without_trim(command)).await;
            match (&**command, &mut queued) {
                ("MULTI", _) => queued = Some(Vec::new()),
                ("EXEC" | "DISCARD", _) => {
                    let results = our_reply.items.iter_mut().zip(&mut their_reply.items);
                    for (command, (our_result, their_result)) in
                        queued.take().unwrap().into_iter().zip(results)
                    {
                        mask_differences(command, our_result, their_result, None).await;
                    }
                }
                (command, Some(queued)) => queued.push(command),
                (command, None) => {
                    mask_differences(command, &mut our_reply, &mut their_reply, Some(theirs)).await
                }
            }

            assert_eq!(
                our_reply, their_reply,
                "seed {}, round {round}: {command} in {commands:#?}",
                script.seed
            );
            entries_delivered += count_entries(command, &our_reply);
            script.take_note(command, &their_reply);
        }
        most_trimmed_pending = most_trimmed_pending.max(count_trimmed_pending(&emq).await);
    }

    // Without these, agreement would show little.
    assert!(
        entries_delivered > 500 && most_trimmed_pending > 10,
        "{entries_delivered}, {most_trimmed_pending}"
    );
    for key in ["tail", "bare", "room:a"] {
        let log = emq.rows(&format!("read key:{key}")).await;
        assert_eq!(log.len(), script.appended[key], "the log of {key} has lost events");
    }
}

fn count_entries(command: &str, reply: &Value) -> usize {
    if command.starts_with("XREADGROUP") { reply.to_string().matches("payload").count() } else { 0 }
}

async fn count_trimmed_pending(emq: &Emq) -> u64 {
    let count = "local most = 0 for _, key in ipairs(redis.call('KEYS', '*:held')) do \
                 most = math.max(most, redis.call('HLEN', key)) end return most";
    emq.server.client().await.run(&["EVAL", count, "0"]).await
}
