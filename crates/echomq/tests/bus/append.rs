//! Appends land once, whole and in order.

use std::collections::BTreeMap;

use echomq::{Bus, Durability, EntryId, ErrorKind, EventId, Minter, NewEvent, StreamName, Timestamp};
use serde::{Deserialize, Serialize};
use testkit::{Child, Proxy, Valkey, eventually};

use crate::support::*;

fn skewed(seconds: i64) -> Minter {
    Minter::default().with_clock(move || Timestamp::now() + jiff::SignedDuration::from_secs(seconds))
}

#[tokio::test]
async fn an_entry_is_on_the_wire_as_the_protocol_says() {
    let world = World::new().await;
    let stream = world.log().await;
    let event = NewEvent::from_json(r#"{"id":"mine","~x":"y","n":1.50,"o":{"a": [1, "b c"]}}"#).unwrap();
    let id = stream.append(event.clone()).await.unwrap();
    let stored: Vec<(String, Vec<String>)> = world.stock.run(&["XRANGE", KEY, "-", "+"]).await;
    let fields = [
        "id",
        &id.to_string(),
        "~id",
        "mine",
        "~~x",
        "y",
        "n",
        "1.50",
        "o",
        r#"{"a":[1,"b c"]}"#,
        "~json",
        "2,3",
    ];
    assert_eq!(stored, [(id.entry().to_string(), fields.map(String::from).to_vec())]);
    assert!(events(stream.read(..)).await[0].fields().eq(event.fields()));
}

#[tokio::test]
async fn every_id_of_a_large_batch_is_branded_and_is_the_one_returned() {
    let world = World::new().await;
    // The second writer is behind, so the script mints its batch anew.
    for minter in [skewed(5), skewed(-5)] {
        let stream = open(world.builder().minter(minter)).await;
        let appended = stream.append_all((0..10_000).map(numbered)).await.unwrap();
        let stored = ids(stream.read(appended[0]..)).await;
        assert!(stored.iter().all(|id| id.branded().is_some()));
        assert_eq!(stored, appended);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_keep_their_own_order_and_their_own_verdicts() {
    let stream = World::new().await;
    let stream = (stream.log().await, stream);
    let task = |task: u64| {
        let stream = stream.0.clone();
        tokio::spawn(async move {
            let mut mine = Vec::new();
            for n in task * 100..task * 100 + 100 {
                mine.push((stream.append(numbered(n)).await.unwrap(), n));
                fails(stream.append(numbered(0)).expect(None).await, ErrorKind::Conflict);
            }
            assert!(mine.is_sorted());
            mine
        })
    };
    let all: BTreeMap<_, _> =
        futures::future::try_join_all((0..32).map(task)).await.unwrap().into_iter().flatten().collect();
    assert_eq!(numbers(stream.0.read(..)).await, all.into_values().collect::<Vec<_>>());
}

#[tokio::test]
async fn eight_processes_with_clocks_seconds_apart_share_a_stream() {
    if let Some(role) = testkit::role() {
        let (writer, url) = role.split_once(' ').unwrap();
        let writer: u64 = writer.parse().unwrap();
        let stream = open(Bus::builder().url(url).minter(skewed(writer as i64 - 4))).await;
        for batch in 0..100 {
            fill(&stream, writer * 1000 + batch * 10..writer * 1000 + batch * 10 + 10).await;
        }
        return;
    }
    let world = World::new().await;
    let writers: Vec<_> = (0..8)
        .map(|writer| Child::spawn(testkit::respawn(&format!("{writer} {}", world.server.url()))))
        .collect();
    for mut writer in writers {
        assert!(writer.wait().await.success());
    }
    let fastest_clock = Timestamp::now() + MS * 3000;
    let all = events(world.log().await.read(..)).await;
    for writer in 0..8 {
        assert_eq!(
            all.iter().map(number).filter(|n| n / 1000 == writer).collect::<Vec<_>>(),
            upto(writer * 1000..writer * 1000 + 1000)
        );
    }
    assert!(
        all.iter().all(|event| event.id().branded().is_some() && event.id().time().unwrap() <= fastest_clock)
    );
}

#[tokio::test]
async fn a_lost_reply_or_request_leaves_one_copy_and_gives_the_first_ids() {
    let world = World::new().await;
    let proxy = Proxy::to(world.server.port()).await;
    let stream = open(world.builder().url(proxy.url())).await;
    let mut all: Vec<EventId> = Vec::new();
    for round in 0..4 {
        if round < 2 {
            proxy.drop_reply_to(b"needle")
        } else {
            proxy.drop_request(b"needle")
        }
        let append = stream.append_all([[("needle", "1")], [("needle", "2")]]);
        let append = if round % 2 == 0 { append } else { append.expect(all.last().copied()) };
        all.extend(append.await.unwrap());
        assert_eq!((proxy.pending_faults(), ids(stream.read(..)).await), (0, all.clone()));
    }
}

#[tokio::test]
async fn without_its_receipts_a_resend_writes_only_if_the_top_proves_that_it_may() {
    for landed in [true, false] {
        let world = World::new().await;
        let proxy = Proxy::to(world.server.port()).await;
        let stream = open(Bus::builder().url(proxy.url())).await;
        fill(&stream, 0..1).await;
        if landed {
            proxy.drop_reply_to(b"needle")
        } else {
            proxy.drop_request(b"needle")
        }
        proxy.down_after(1);
        let evict = async {
            eventually("the first try", async || {
                proxy.pending_faults() == 0 && world.len().await == 1 + u64::from(landed)
            })
            .await;
            proxy.set_down(true);
            let records: Vec<String> = world.stock.run(&["KEYS", "*:writer:*"]).await;
            world.run(&format!("DEL {}", records[0])).await;
            proxy.set_down(false);
        };
        let (outcome, ()) = tokio::join!(stream.append([("needle", "1")]).into_future(), evict);
        assert_eq!(outcome.err().map(|error| error.kind()), landed.then_some(ErrorKind::OutcomeUnknown));
        assert_eq!(world.len().await, 2);
    }
}

#[tokio::test]
async fn a_batch_at_maxmemory_lands_whole_or_not_at_all_and_a_sweep_frees_room() {
    let world = World::on(Valkey::with(&["--maxmemory", "6mb"]).await).await;
    let stream = world.log().await;
    stream.set_policy(keep(10)).await.unwrap();
    let batch = || stream.append_all(vec![[("text", "x".repeat(1000))]; 500]);
    let mut landed = 0;
    let refusal = loop {
        match batch().await {
            Ok(_) => landed += 500,
            refused => break fails(refused, ErrorKind::Unavailable),
        }
    };
    assert!(refusal.contains("maxmemory"), "{refusal}");
    assert_eq!(world.len().await, landed);
    assert_eq!(world.log().await.sweep().await.unwrap().trimmed, landed - 10);
    batch().await.unwrap();
    assert_eq!(stream.read(..).total().await.unwrap(), landed + 500);
}

#[tokio::test]
async fn an_expectation_is_on_the_top_even_after_it_has_been_trimmed() {
    let world = World::new().await;
    let stream = world.log().await;
    let first = stream.append(numbered(0)).expect(None).await.unwrap();
    stream.set_policy(keep(0)).await.unwrap();
    stream.sweep().await.unwrap();
    assert!(
        fails(stream.append(numbered(9)).expect(None).await, ErrorKind::Conflict)
            .contains(&first.to_string())
    );
    stream.append(numbered(1)).expect(first).await.unwrap();
    fails(stream.append(numbered(9)).expect(first).await, ErrorKind::Conflict);
    assert_eq!(numbers(stream.read(..)).await, [0, 1]);
}

#[tokio::test]
async fn a_token_returns_the_first_ids_to_any_process_within_its_window() {
    let world = World::new().await;
    let (one, other) = (world.log().await, world.log().await);
    let first = one.append_all((0..3).map(numbered)).once("t").expect(None).await.unwrap();
    assert_eq!(other.append_all((0..3).map(numbered)).once("t").expect(None).await.unwrap(), first);
    let brief = one.append(numbered(3)).once_within("brief", MS * 30).await.unwrap();
    eventually("the window's end", async || other.append(numbered(4)).once("brief").await.unwrap() != brief)
        .await;
    assert_eq!(numbers(one.read(..)).await, upto(0..5));
}

#[tokio::test]
async fn progress_moves_with_its_batch_or_not_at_all() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.append_all((0..3).map(numbered)).progress("file", 0, 3).await.unwrap();
    fails(stream.append_all((0..3).map(numbered)).progress("file", 0, 3).await, ErrorKind::Conflict);
    assert_eq!((stream.progress("file").await.unwrap(), world.len().await), (3, 3));
}

#[tokio::test]
async fn an_id_that_the_caller_chose_is_never_moved() {
    let world = World::new().await;
    let stream = world.log().await;
    let at = |seq| numbered(seq).with_id(entry(5, seq));
    assert_eq!(stream.append_all([at(1), at(3)]).await.unwrap(), [entry(5, 1), entry(5, 3)]);
    fails(stream.append_all([at(2), at(4)]).await, ErrorKind::Conflict);
    fails(stream.append_all([at(5), at(4)]).await, ErrorKind::Invalid);
    fails(stream.append_all([at(5), numbered(6)]).await, ErrorKind::Invalid);
    assert_eq!(world.len().await, 2);
}

#[tokio::test]
async fn a_raw_key_takes_plain_entries_above_any_top() {
    let world = World::new().await;
    let raw = world.bus().await.open(StreamName::from_key("a}b{").unwrap());
    world.run("XADD a}b{ 9999999999999999999-18446744073709551615 n 0").await;
    let appended = raw.append_all((1..5000).map(|n| numbered(n).field("id", "x"))).await.unwrap();
    let stored = events(raw.read(appended[0]..)).await;
    assert_eq!(stored.iter().map(|event| event.id()).collect::<Vec<_>>(), appended);
    assert!(stored[0].wire_fields().eq([(&b"n"[..], &b"1"[..]), (b"id", b"x")]));
    world.run(&format!("XADD a}}b{{ {} n 0", EntryId::MAX)).await;
    fails(raw.append(numbered(0)).await, ErrorKind::Invalid);
}

#[tokio::test]
async fn typed_events_come_back_equal_from_both_tiers() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Placed {
            id: u64,
            digits: String,
            price: f64,
            tags: Vec<String>,
            note: Option<String>,
            null: Option<String>,
        },
        Cancelled,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum External {
        Unit,
        Wide(u128),
        Map { inner: BTreeMap<u32, bool> },
    }
    let placed = Tagged::Placed {
        id: u64::MAX,
        digits: "007".into(),
        price: 0.1 + 0.2,
        tags: vec!["a \"b\"".into()],
        note: None,
        null: Some("null".into()),
    };
    let tagged = [placed, Tagged::Cancelled];
    let external = [External::Unit, External::Wide(u128::MAX), External::Map { inner: [(1, true)].into() }];
    let world = World::new().await;
    for stream in [world.log().await, world.bus().await.open("key:raw".parse().unwrap())] {
        let encoded = tagged.iter().map(NewEvent::encode).chain(external.iter().map(NewEvent::encode));
        stream.append_all(encoded.map(Result::unwrap)).await.unwrap();
        stream.set_policy(keep(0)).await.unwrap();
        for _ in ["live", "archived"] {
            let read = events(stream.read(..)).await;
            assert_eq!([0, 1].map(|n| read[n].decode::<Tagged>().unwrap()), tagged);
            assert_eq!([2, 3, 4].map(|n| read[n].decode::<External>().unwrap()), external);
            assert!(
                fails(read[2].decode::<Tagged>(), ErrorKind::Invalid).contains(&read[2].id().to_string())
            );
            stream.sweep().await.unwrap();
        }
    }
}

#[tokio::test]
async fn bad_input_is_refused_by_name_and_writes_nothing() {
    let world = World::new().await;
    let (bus, stream) = (world.bus().await, world.log().await);
    let refused = async |batch: Vec<NewEvent>| fails(stream.append_all(batch).await, ErrorKind::Invalid);
    assert!(refused(vec![numbered(0), [("x", vec![0; 8 << 20])].into()]).await.contains("8 MiB"));
    assert!(refused(vec![vec![("a", "b"); 1001].into()]).await.contains("1,000"));
    assert!(refused(vec![numbered(0); 10_001]).await.contains("10,000"));
    assert!(refused(vec![[("x", vec![0; 7 << 20])].into(); 10]).await.contains("64 MiB"));
    let nested =
        |depth| NewEvent::from_json(&format!("{{\"a\":{}{}}}", "[".repeat(depth), "]".repeat(depth)));
    assert!(nested(127).is_ok() && fails(nested(128), ErrorKind::Invalid).contains("128"));
    for name in ["", "a b", "a:b", "{a}", "a\n", &"x".repeat(129)] {
        fails(bus.stream("q", name), ErrorKind::Invalid);
    }
    assert_eq!(world.stock.run::<u64>(&["DBSIZE"]).await, 0);

    world.run(&format!("SET {KEY} text")).await;
    assert!(refused(vec![numbered(0)]).await.contains("string"));
    fails(stream.set_policy(keep(1)).await, ErrorKind::Invalid);
    assert_eq!(world.stock.run::<String>(&["GET", KEY]).await, "text");
}

#[tokio::test]
async fn a_clock_more_than_a_minute_ahead_is_refused_until_it_is_set_right() {
    let world = World::new().await;
    static AHEAD: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(90_000);
    let clock = || Timestamp::now() + MS * AHEAD.swap(0, std::sync::atomic::Ordering::Relaxed);
    let stream = open(world.builder().minter(Minter::default().with_clock(clock))).await;
    let message = fails(stream.append(numbered(0)).await, ErrorKind::Invalid);
    assert!(message.contains("this host's clock") && message.contains("the server's"), "{message}");
    assert_eq!(world.len().await, 0);
    assert!(stream.append(numbered(0)).await.unwrap().time().unwrap() <= Timestamp::now());
}

#[tokio::test]
async fn a_missing_permission_is_found_before_the_first_write() {
    let world = World::new().await;
    world.run("ACL SETUSER app on >secret ~* +@all -zadd").await;
    let stream =
        open(Bus::builder().url(format!("redis://app:secret@127.0.0.1:{}", world.server.port()))).await;
    fails(stream.append(numbered(0)).once("t").await, ErrorKind::Denied);
    assert_eq!(world.len().await, 0);
}

#[tokio::test]
async fn a_paused_server_gives_an_error_in_bounded_time_and_then_recovers() {
    let world = World::new().await;
    let stream = open(world.builder().timeout(MS * 400)).await;
    fill(&stream, 0..1).await;
    world.server.pause();
    let stalled = async { (stream.append(numbered(1)).await, stream.top().await) };
    let (append, read) = tokio::time::timeout(MS * 20_000, stalled).await.unwrap();
    fails(append, ErrorKind::OutcomeUnknown);
    fails(read, ErrorKind::Unavailable);
    world.server.resume();
    eventually("recovery", async || stream.append(numbered(2)).once("t").await.is_ok()).await;
    assert!(matches!(numbers(stream.read(..)).await[..], [0, 2] | [0, 1, 2]));
}

#[tokio::test]
async fn waiting_for_a_frozen_replica_does_not_report_success_even_after_a_lost_reply() {
    let world = World::new().await;
    let (replica, proxy) = (world.server.replica().await, Proxy::to(world.server.port()).await);
    let stream = open(world.builder().url(proxy.url()).timeout(MS * 1500)).await;
    stream.append(numbered(0)).wait_for(Durability::Replicas(1)).await.unwrap();
    assert_eq!(replica.client().await.run::<u64>(&["XLEN", KEY]).await, 1);

    replica.pause();
    proxy.drop_reply_to(b"needle");
    let message = fails(
        stream.append([("needle", "1")]).wait_for(Durability::Replicas(1)).await,
        ErrorKind::OutcomeUnknown,
    );
    assert!(message.contains("0 of 1"), "{message}");
    assert_eq!((proxy.pending_faults(), world.len().await), (0, 2));
}

#[tokio::test]
async fn an_append_that_waited_for_fsync_survives_a_kill() {
    let plain = World::new().await;
    fails(plain.log().await.append(numbered(0)).wait_for(Durability::Fsync).await, ErrorKind::Invalid);
    let both =
        plain.log().await.append(numbered(0)).wait_for(Durability::Fsync).wait_for(Durability::Replicas(0));
    fails(both.await, ErrorKind::Invalid);
    assert_eq!(plain.len().await, 0);

    let world = World::on(Valkey::with(&["--appendonly", "yes"]).await).await;
    let stream = world.log().await;
    let id = stream.append(numbered(0)).wait_for(Durability::Fsync).await.unwrap();
    world.server.restart().await;
    assert_eq!(ids(stream.read(..)).await, [id]);
}

#[tokio::test]
async fn a_busy_writers_transactions_land_once_and_whole_through_lost_replies_and_rivals() {
    let world = World::new().await;
    let proxy = Proxy::to(world.server.port()).await;
    let (stream, rival) =
        (open(world.builder().url(proxy.url())).await, open(world.builder().minter(skewed(0))).await);
    let (mut all, mut next) = (Vec::new(), 0);
    for round in 0..60 {
        match round % 12 {
            4 => proxy.drop_reply_to(b"$4\r\nEXEC"),
            7 => all.extend(fill(&rival, 0..1).await),
            10 => proxy.drop_request(b"$4\r\nEXEC"),
            _ => {}
        }
        let batch = (0..300).map(|n| NewEvent::from_json(&format!(r#"{{"id":"x","n":{n}}}"#)).unwrap());
        all.extend(stream.append_all(batch).progress("p", next, next + 300).await.unwrap());
        next += 300;
    }
    fails(stream.append(numbered(0)).progress("p", 0, 1).await, ErrorKind::Conflict);
    let stored = events(stream.read(..)).await;
    assert!(
        stored.iter().map(|event| event.id()).eq(all)
            && stored.iter().all(|event| event.id().branded().is_some())
    );
    assert!(stored[0].fields().eq(stored[600].fields()), "the script and a transaction write the same entry");
    let transactions = world.stock.calls("exec").await;
    assert!(transactions > 20, "{transactions}");
}

#[tokio::test]
async fn a_busy_writer_whose_idle_connection_was_cut_goes_on_without_doubt() {
    let world = World::new().await;
    let stream = world.log().await;
    let mut all = [fill(&stream, 0..300).await, fill(&stream, 300..600).await].concat();
    let scripts = async || world.stock.calls("eval").await + world.stock.calls("evalsha").await;
    let before = scripts().await;
    for first in (600..2400).step_by(300) {
        // The writer's own connection is the newest.
        let clients: String = world.stock.run(&["CLIENT", "LIST"]).await;
        let id = |line: &str| line.strip_prefix("id=")?.split(' ').next()?.parse::<u64>().ok();
        world.run(&format!("CLIENT KILL ID {}", clients.lines().filter_map(id).max().unwrap())).await;
        all.extend(fill(&stream, first..first + 300).await);
    }
    let calls = scripts().await - before;
    assert!(calls < 3, "6 batches took {calls} scripts");
    assert!(ids(stream.read(..)).await == all);
}
