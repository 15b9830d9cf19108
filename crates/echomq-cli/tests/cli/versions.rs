//! Two builds of `emq` on one server and one archive, as during a rolling deploy.
//!
//! `make compat` names the released build in `EMQ_OTHER_VERSION`. Without that, both are today's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use serde_json::{Value, json};
use testkit::{Signal, eventually};

use crate::harness::{Emq, Run, Running, run};

const KEY: &str = "emq:{default}:stream:s";

/// One build, on a test's server and archive.
struct Version<'a> {
    emq: &'a Emq,
    program: PathBuf,
}

/// Returns today's build and the other one.
fn versions(emq: &Emq) -> [Version<'_>; 2] {
    let today = PathBuf::from(env!("CARGO_BIN_EXE_emq"));
    let other = std::env::var_os("EMQ_OTHER_VERSION").map_or(today.clone(), PathBuf::from);
    [today, other].map(|program| Version { emq, program })
}

impl Version<'_> {
    async fn run(&self, line: &str) -> Run {
        run(self.emq.command_of(&self.program, line)).await
    }

    async fn ok(&self, line: &str) -> String {
        self.run(line).await.ok()
    }

    async fn rows(&self, line: &str) -> Vec<Value> {
        self.ok(line).await.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    /// Returns the field `n` of each event that a command prints.
    async fn numbers(&self, line: &str) -> Vec<u64> {
        self.rows(line).await.iter().map(|event| event["fields"]["n"].as_u64().unwrap()).collect()
    }

    async fn append(&self, numbers: Range<u64>) {
        let file = format!("{}.jsonl", numbers.start);
        let event = |n: u64| format!("{}\n", json!({"n": n, "k": format!("key{}", n % 7), "id": "mine"}));
        self.emq.write(&file, numbers.map(event).collect::<String>());
        self.ok(&format!("append s --file {file}")).await;
    }

    fn spawn(&self, line: &str) -> Running {
        Running::start(self.emq.command_of(&self.program, line))
    }

    /// Leaves one of everything that we store: segments, a merge, a checkpoint, key heads, a cursor,
    /// a once token, a dead letter, an archive backlog, live events, and a waiting and a dead job.
    async fn store_everything(&self) {
        self.emq.write("refuse.sh", r#"while read -r item; do case $item in *'"n":3}'*|*poison*) echo dead no ;; *) echo ok ;; esac; done"#);
        self.append(0..10).await;
        self.ok("policy set s --max-len 10 --exact --pass-groups --key-field k").await;
        self.ok("consume s --group g --start beginning --drain --exec 'sh refuse.sh'").await;
        for part in 1..10 {
            self.append(part * 10..part * 10 + 10).await;
            self.ok("sweep").await;
        }
        self.append(100..105).await;
        self.ok("read s --cursor c --count 42").await;
        self.ok("append other n=1 --once token").await;
        self.ok("job add work poison").await;
        self.ok("job work work --drain --exec 'sh refuse.sh'").await;
        self.ok("job add work waiting").await;
    }
}

#[tokio::test]
async fn what_one_version_stores_the_other_opens_whole_and_carries_on() {
    for (first, second) in [(0, 1), (1, 0)] {
        let emq = Emq::start().await;
        let versions = versions(&emq);
        let (writer, reader) = (&versions[first], &versions[second]);
        writer.store_everything().await;

        for report in
            ["read s", "read s --offline", "read s --reverse --count 30", "archive files s", "group dead s g"]
        {
            assert_eq!(reader.ok(report).await, writer.ok(report).await, "{report}");
        }
        for report in ["info s --json", "policy show s --json", "job ls work --json", "ls --json"] {
            assert_has_all_of(&reader.rows(report).await[0], &writer.rows(report).await[0], first == 1);
        }
        assert_eq!(reader.numbers("read s").await, Vec::from_iter(0..105));
        assert_eq!(reader.numbers("read s --key key6").await, Vec::from_iter((6..105).step_by(7)));
        assert_eq!(reader.numbers("read s --cursor c").await, Vec::from_iter(42..105));
        assert_eq!(reader.numbers("consume s --group g --drain").await, Vec::from_iter(10..105));
        reader.ok("group redrive s g").await;
        assert_eq!(writer.numbers("consume s --group g --drain").await, [3]);
        reader.ok("append other n=1 --once token").await;
        assert_eq!(reader.rows("read other").await.len(), 1);
        assert_eq!(reader.rows("job work work --drain").await[0]["payload"], "waiting");

        // Each checks the other's commits and checkpoints, byte for byte.
        reader.ok("archive verify s").await;
        for part in 0..4 {
            reader.append(105 + part..106 + part).await;
            reader.ok("sweep").await;
        }
        writer.ok("archive verify s").await;
        assert_eq!(writer.numbers("read s --offline").await, Vec::from_iter(0..109));
    }
}

/// Checks that two reports agree. Today's may have more members than the other version's, and no fewer.
#[track_caller]
fn assert_has_all_of(left: &Value, right: &Value, left_is_todays: bool) {
    let (todays, others) = if left_is_todays { (left, right) } else { (right, left) };
    match others {
        Value::Object(members) => {
            for (name, value) in members {
                assert_has_all_of(todays.get(name).unwrap_or_else(|| panic!("{name} is gone")), value, true);
            }
        }
        Value::Array(items) => {
            assert_eq!(todays.as_array().unwrap().len(), items.len());
            for (place, item) in items.iter().enumerate() {
                assert_has_all_of(&todays[place], item, true);
            }
        }
        _ => assert_eq!(todays, others),
    }
}

#[tokio::test]
async fn a_gap_and_a_wipe_that_one_version_records_are_reported_by_the_other() {
    for (first, second) in [(0, 1), (1, 0)] {
        let emq = Emq::start().await;
        let versions = versions(&emq);
        let (recorder, reader) = (&versions[first], &versions[second]);
        let stock = emq.server.client().await;
        reader.ok("policy set s --max-len 2 --exact --create").await;
        reader.append(0..10).await;
        stock.run::<()>(&["XTRIM", KEY, "MAXLEN", "6"]).await;
        recorder.run("sweep").await;
        stock.run::<()>(&["FLUSHALL"]).await;
        recorder.append(10..12).await;

        reader.run("read s").await.fails(4, &["4 events"]);
        assert_eq!(reader.numbers("read s --allow-gaps").await, Vec::from_iter(4..12));
        assert!(reader.rows("info s --json").await[0]["maybe_lost_after"].is_string());
        assert_eq!(reader.rows("sweep s --json").await.len(), 1);
        recorder.ok("archive verify s").await;
    }
}

#[tokio::test]
async fn the_other_version_goes_on_after_what_it_can_ignore_and_refuses_a_later_format() {
    let emq = Emq::start().await;
    let [today, other] = versions(&emq);
    today.append(0..10).await;
    today.ok("policy set s --max-len 2 --exact --pass-groups").await;
    for line in
        ["sweep", "group create s g --start new", "group seek s g --to beginning", "cursor set s c new"]
    {
        today.ok(line).await;
    }
    today.append(10..14).await;
    emq.server.client().await.run::<()>(&["XTRIM", KEY, "MAXLEN", "3"]).await;
    today.ok("archive accept s --yes").await;
    emq.server.client().await.run::<()>(&["FLUSHALL"]).await;
    today.ok("sweep s").await;

    let kept = Vec::from_iter((0..14).filter(|n| *n != 10));
    assert_eq!(other.numbers("consume s --group g --drain --allow-gaps").await, kept);
    assert_eq!(other.numbers("read s --cursor c --allow-gaps").await, [11, 12, 13]);
    other.append(14..15).await;
    other.ok("sweep").await;
    other.ok("archive verify s").await;
    today.ok("consume s --group g --drain").await;

    today.ok("archive detach s --yes").await;
    assert_eq!(today.numbers("read s --offline").await.len(), 14);
    let knows_format_2 = std::env::var_os("EMQ_OTHER_IS_FORMAT_1").is_none();
    let read = other.run("read s --offline --allow-gaps").await;
    if knows_format_2 { read.fails(0, &[]) } else { read.fails(1, &["format"]) }
}

#[tokio::test]
async fn the_first_release_refuses_a_patterns_stream_and_still_sweeps_the_others() {
    let emq = Emq::start().await;
    let [today, other] = versions(&emq);
    let stock = emq.server.client().await;
    stock.run::<()>(&["XADD", "room:1", "*", "n", "1"]).await;
    today.ok("policy set --pattern key:room:* --max-len 0 --exact").await;
    today.ok("sweep").await;
    stock.run::<()>(&["XADD", "room:1", "*", "n", "2"]).await;
    other.append(0..10).await;
    other.ok("policy set s --max-len 2 --exact").await;

    let knows_format_2 = std::env::var_os("EMQ_OTHER_IS_FORMAT_1").is_none();
    for line in ["sweep", "read key:room:1", "read key:room:1 --offline"] {
        let outcome = other.run(line).await;
        if knows_format_2 { outcome.fails(0, &[]) } else { outcome.fails(1, &["format"]) }
    }
    assert_eq!(other.numbers("read s --offline").await, Vec::from_iter(0..10));
    assert_eq!(today.rows("read key:room:1").await.len(), 2);
}

#[tokio::test]
async fn the_other_version_does_not_take_a_cold_key_for_a_new_one() {
    let emq = Emq::start().await;
    let [today, other] = versions(&emq);
    let stock = emq.server.client().await;
    emq.write("keys.jsonl", String::from_iter((0..110_000).map(|key| format!("{{\"k\":{key}}}\n"))));
    today.ok("append s --file keys.jsonl").await;
    today.ok("policy set s --max-len 0 --key-field k").await;
    today.ok("sweep").await;

    let mut cold_key = 0;
    while stock.run::<bool>(&["HEXISTS", &format!("{KEY}:heads"), &format!("k{cold_key}")]).await {
        cold_key += 1;
    }
    assert!(cold_key < 110_000, "no key has left the heads");
    // It has to build the heads again, while an archiver that would evict from them is at work.
    let _daemon = today.spawn("serve --tick 20ms --log-level error");
    let keep_busy = async {
        loop {
            today.ok("append s k=busy").await;
        }
    };
    let for_cold_key = format!("append s k={cold_key} --expect-key none");
    tokio::select! {
        refused = other.run(&for_cold_key) => refused.fails(3, &["expected"]),
        () = keep_busy => {}
    }
}

#[tokio::test]
async fn a_keys_older_events_are_all_found_whichever_version_has_indexed_them() {
    let emq = Emq::start().await;
    let versions = versions(&emq);
    versions[0].append(0..10).await;
    versions[0].ok("policy set s --max-len 50 --exact --key-field k").await;
    for part in 0..6 {
        let version = &versions[part as usize % 2];
        version.append(10 + part * 400..410 + part * 400).await;
        version.ok("sweep").await;
        for reader in &versions {
            assert_eq!(
                reader.numbers("read s --key key3").await,
                Vec::from_iter((3..410 + part * 400).step_by(7))
            );
        }
    }
}

#[tokio::test]
async fn the_other_version_loses_no_event_of_an_ordered_group_and_runs_jobs_that_have_keys() {
    let emq = Emq::start().await;
    let [today, other] = versions(&emq);
    today.append(0..100).await;
    // This member takes every event, and is killed while it holds the first of each key.
    let hanging = today
        .spawn("consume s --group g --start beginning --order-by k --concurrency 8 --exec 'exec sleep 600'");
    eventually("all to be queued", async || emq.json("group ls s").await[0]["waiting"] == 93).await;
    drop(hanging);

    let consume = "consume s --group g --claim-after 100ms --drain";
    let mut handled = BTreeSet::from_iter(other.numbers(consume).await);
    today.append(100..120).await;
    handled.extend(today.numbers(consume).await);
    assert_eq!(handled, BTreeSet::from_iter(0..120));

    today.ok("job add work first --key a").await;
    assert_eq!(other.rows("job work work --drain").await.len(), 1);
    assert!(today.run("job cancel work --key a").await.err.contains("not waiting"));
}

#[tokio::test]
async fn a_member_of_one_version_takes_over_from_a_killed_one_of_the_other() {
    for (first, second) in [(0, 1), (1, 0)] {
        let emq = Emq::start().await;
        let versions = versions(&emq);
        let (doomed, heir) = (&versions[first], &versions[second]);
        doomed.append(0..20).await;
        doomed.ok("policy set s --max-len 0 --exact --pass-groups").await;
        emq.write("hang.sh", "read -r event; touch started; read -r never");
        let mut member = doomed.spawn("consume s --group g --start beginning --exec 'exec sh hang.sh'");
        eventually("the first attempt", async || emq.path("started").exists()).await;
        member.child.kill();
        heir.ok("sweep").await;

        let events = heir.rows("consume s --group g --drain --claim-after 200ms").await;
        let attempts_of =
            |event: &Value| (event["fields"]["n"].as_u64().unwrap(), event["attempts"].as_u64().unwrap());
        let expected: BTreeMap<_, _> = (0..20).map(|n| (n, if n == 0 { 2 } else { 1 })).collect();
        assert_eq!(events.iter().map(attempts_of).collect::<BTreeMap<_, _>>(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn both_versions_write_archive_and_consume_one_stream_at_once() {
    const EACH: u64 = 3000;
    let emq = Emq::start().await;
    let versions = versions(&emq);
    versions[1].ok("policy set s --max-len 50 --pass-groups --key-field k --create").await;
    let mut daemons = Vec::new();
    for (place, version) in versions.iter().enumerate() {
        emq.write(
            &format!("note{place}.sh"),
            format!(r#"while read -r event; do echo "$event" >> handled{place}; echo ok; done"#),
        );
        daemons.push(version.spawn("serve --tick 20ms"));
        daemons.push(
            version.spawn(&format!("consume s --group g --start beginning --exec 'sh note{place}.sh'")),
        );
    }

    let write = async |version: &Version<'_>, first: u64| {
        for start in (first..first + EACH).step_by(100) {
            version.append(start..start + 100).await;
        }
    };
    tokio::join!(write(&versions[0], 0), write(&versions[1], EACH));
    let handled_by = |place: usize| -> BTreeSet<u64> {
        let lines = std::fs::read_to_string(emq.path(&format!("handled{place}"))).unwrap_or_default();
        let events = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events.map(|event| event["fields"]["n"].as_u64().unwrap()).collect()
    };
    eventually("every event to be handled", async || {
        (&handled_by(0) | &handled_by(1)).len() as u64 == 2 * EACH
    })
    .await;
    assert!(!handled_by(0).is_empty() && !handled_by(1).is_empty());
    for mut daemon in daemons {
        daemon.child.signal(Signal::SIGTERM);
        assert!(daemon.child.wait().await.success());
    }

    for version in &versions {
        version.ok("sweep").await;
        version.ok("archive verify s").await;
        let (first_writers, second_writers): (Vec<_>, Vec<_>) =
            version.numbers("read s --offline").await.into_iter().partition(|n| *n < EACH);
        assert_eq!(first_writers, Vec::from_iter(0..EACH));
        assert_eq!(second_writers, Vec::from_iter(EACH..2 * EACH));
    }
}

#[tokio::test]
async fn todays_version_writes_every_key_and_field_that_the_other_does() {
    let mut layouts = Vec::new();
    for place in 0..2 {
        let emq = Emq::start().await;
        versions(&emq)[place].store_everything().await;
        layouts.push(server_layout(&emq).await);
    }
    assert!(layouts[1].contains(&format!("{KEY}:meta hash accounted")), "{:#?}", layouts[1]);
    assert_eq!(layouts[1].difference(&layouts[0]).collect::<Vec<_>>(), [""; 0]);
}

/// Lists each key with its type, and each field of a hash, leaving out the names that hold a token or an id.
async fn server_layout(emq: &Emq) -> BTreeSet<String> {
    let stock = emq.server.client().await;
    let mut layout = BTreeSet::new();
    for key in emq.stream_keys().await {
        let kind: String = stock.run(&["TYPE", &key]).await;
        let is_random = [":writer:", ":worker:", ":job:"].iter().any(|part| key.contains(part));
        let name = if is_random { key.rsplit_once(':').unwrap().0 } else { &key };
        layout.insert(format!("{name} {kind}"));
        if kind == "hash" {
            let fields: Vec<String> = stock.run(&["HKEYS", &key]).await;
            let fixed = fields.iter().filter(|field| !field.contains(|letter: char| letter.is_ascii_digit()));
            layout.extend(fixed.map(|field| format!("{name} {kind} {field}")));
        }
    }
    layout
}
