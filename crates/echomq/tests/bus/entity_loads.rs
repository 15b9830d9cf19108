//! A load reads little, leaves the store alone where it can, and is never stale.

use std::sync::atomic::{AtomicU64, Ordering};

use echomq::{Decider, Entities, ErrorKind, Policy, Snapshot, Stream};
use serde::{Deserialize, Serialize};
use testkit::Fault;

use crate::commands::Account;
use crate::support::*;

/// The numbers of its events. Each test has a `TEST` of its own, under which it counts the events that are applied.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Numbers<const TEST: usize>(Vec<u64>);

static APPLIED: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

#[derive(Serialize, Deserialize)]
struct Numbered {
    n: u64,
}

impl<const TEST: usize> Decider for Numbers<TEST> {
    type Command = u64;
    type Event = Numbered;
    type Error = ();

    fn decide(&self, &n: &u64) -> Result<Vec<Numbered>, ()> {
        Ok(vec![Numbered { n }])
    }

    fn apply(&mut self, event: &Numbered) {
        APPLIED[TEST].fetch_add(1, Ordering::Relaxed);
        self.0.push(event.n);
    }
}

impl<const TEST: usize> Snapshot for Numbers<TEST> {
    const NAME: &str = "numbers";
    const VERSION: u32 = 1;
}

/// Returns the numbers of the entity "a", and how many events it took to load them.
async fn load<const TEST: usize>(entities: &Entities<Numbers<TEST>>) -> (Vec<u64>, u64) {
    APPLIED[TEST].store(0, Ordering::Relaxed);
    let numbers = entities.get("a").load().await.unwrap().state.0;
    (numbers, APPLIED[TEST].load(Ordering::Relaxed))
}

async fn balance(stream: &Stream, key: &str) -> echomq::Result<i64> {
    Ok(stream.entity::<Account>(key).load().await?.state.balance)
}

/// Takes an entity through a rival's write, a rollback that uses an id again, a wipe and a removal.
async fn check_never_stale<const TEST: usize>(entities_of: impl Fn(&Stream) -> Entities<Numbers<TEST>>) {
    let mut world = World::new().await;
    let (rival, policy) = (world.log().await, Policy::archive().key_field("k"));
    let append = async |n, ms| rival.append(with_key(n, "a").with_id(entry(ms, 0))).await.unwrap();
    let entities = entities_of(&world.log().await);
    rival.set_policy(policy.clone()).await.unwrap();
    for n in 0..3 {
        append(n, 1 + n).await;
    }
    rival.sweep().await.unwrap();
    assert_eq!([load(&entities).await, load(&entities).await], [(upto(0..3), 3), (upto(0..3), 0)]);
    world.run("SAVE").await;

    append(3, 4).await;
    assert_eq!(load(&entities).await, (upto(0..4), 1));
    world.restart().await;
    append(33, 4).await;
    assert_eq!(load(&entities).await.0, [0, 1, 2, 33]);

    world.run("FLUSHALL").await;
    append(333, 4).await;
    assert_eq!(load(&entities).await.0, [0, 1, 2, 333]);

    rival.remove().await.unwrap();
    rival.set_policy(policy).await.unwrap();
    append(7, 4).await;
    assert_eq!(load(&entities).await.0, [7]);
    entities.get("a").execute(&8).await.unwrap().unwrap();
    assert_eq!(load(&entities).await.0, [7, 8]);
    rival.remove().await.unwrap();
    assert_eq!(world.keys("*:snapshots").await, [""; 0]);
}

#[tokio::test]
async fn a_cached_state_spares_the_events_and_is_never_stale() {
    check_never_stale::<0>(|stream| stream.entities().cached(10)).await;
}

#[tokio::test]
async fn a_snapshot_spares_the_events_and_is_never_stale() {
    check_never_stale::<1>(|stream| stream.entities().snapshot_every(1)).await;
}

#[tokio::test]
async fn snapshots_keep_up_with_commands_stay_within_their_bound_and_may_be_damaged() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).key_field("k")).await.unwrap();
    let fresh = || stream.entities::<Numbers<2>>().snapshot_every(10);
    let writer = fresh().cached(10).get("a");
    let mut ids = Vec::new();
    for n in 0..25 {
        ids.push(writer.execute(&n).await.unwrap().unwrap().id.unwrap());
    }
    assert_eq!(load(&fresh()).await, (upto(0..25), 5));
    for through in [3, 22] {
        assert_eq!(
            fresh().get("a").load_as_of(ids[through]).await.unwrap().state.0,
            upto(0..through as u64 + 1)
        );
    }

    let snapshots_key = format!("{KEY}:snapshots");
    world.stock.run::<()>(&["HSET", &snapshots_key, "7:numbers:v1:a", "damaged"]).await;
    assert_eq!([load(&fresh()).await, load(&fresh()).await], [(upto(0..25), 25), (upto(0..25), 0)]);

    // The keys are part of what is stored, so long ones fill the room quickly.
    for key in (0..40).map(|n: u64| format!("{n:0>9}").repeat(100_000)) {
        stream.append(with_key(0, &key)).await.unwrap();
        fresh().snapshot_every(1).get(key).load().await.unwrap();
    }
    let names: Vec<String> = world.stock.run(&["HKEYS", &snapshots_key]).await;
    assert!((30 << 20..32 << 20).contains(&names.iter().map(String::len).sum::<usize>()));
}

#[tokio::test]
async fn commands_on_keys_in_memory_ask_nothing_of_the_store_even_while_it_is_down() {
    let (Some(s3), world) = (S3::start().await, World::new().await) else { return };
    let stream = open(s3.builder(&world.server.url(), "entities")).await;
    let archiver = open(s3.direct(&world.server.url(), "entities")).await;
    archiver.set_policy(keep(400).key_field("k")).await.unwrap();
    fill_with(&stream, 0..100, |_| with_key(1, "old")).await;
    assert_eq!(balance(&stream, "old").await.unwrap(), 100);
    // These are archived by another process, and stay in memory too.
    fill_with(&stream, 0..400, |n| with_key(1, if n < 5 { "few" } else { "many" })).await;
    archiver.sweep().await.unwrap();
    fill_with(&stream, 0..300, |_| with_key(1, "unindexed")).await;

    s3.proxy.clear();
    s3.proxy.set_rule(|_| Fault::Fail);
    for (key, events) in [("few", 5), ("many", 395), ("unindexed", 300), ("new", 0)] {
        // A writer that has been idle for long finds that its record has expired.
        for record in world.keys("*:writer:*").await {
            world.run(&format!("DEL {record}")).await;
        }
        let after = stream.entity::<Account>(key).execute(&1).await.unwrap().unwrap();
        assert_eq!(after.state.balance, events + 1);
    }
    assert_eq!(s3.proxy.requests().len(), 0);
}

#[tokio::test]
async fn a_keys_older_events_are_found_by_opening_only_the_segments_that_hold_them() {
    let (Some(s3), world) = (S3::start().await, World::new().await) else { return };
    let stream = open(s3.direct(&world.server.url(), "entities")).await;
    stream.set_policy(keep(0).key_field("k")).await.unwrap();
    for segment in 0..20 {
        let key = if [3, 11].contains(&segment) { "busy" } else { "other" };
        fill_with(&stream, 0..300, |n| with_key(1, if n % 2 == 0 { key } else { "filler" })).await;
        // Smaller segments would be merged.
        let padding: Vec<u8> = (0..1_200_000).map(|_| fastrand::u8(..)).collect();
        stream.append([("padding", padding)]).await.unwrap();
        stream.sweep().await.unwrap();
    }
    assert_eq!(stream.segments().await.unwrap().len(), 20);

    let reader = open(s3.builder(&world.server.url(), "entities").cache_bytes(0)).await;
    assert_eq!(balance(&reader, "busy").await.unwrap(), 300);
    let paths = s3.proxy.requests().into_iter().map(|request| request.path);
    let opened: std::collections::HashSet<_> = paths.filter(|path| path.contains(".parquet")).collect();
    assert_eq!(opened.len(), 2, "{opened:?}");
}

#[tokio::test]
async fn every_event_of_a_key_is_found_however_its_ids_are_spread() {
    let world = World::new().await;
    for seed in 0..4 {
        let stream = world.bus().await.stream("test", &format!("s{seed}")).unwrap();
        let heads = format!("emq:{{test}}:stream:s{seed}:heads");
        stream.set_policy(keep(500).key_field("k")).await.unwrap();
        let (mut rng, mut id, mut expected) = (fastrand::Rng::with_seed(seed), (1, 0), Vec::new());
        for round in 0..12 {
            let mut batch = Vec::new();
            for n in round * 1000..round * 1000 + rng.u64(1..400) {
                id = if rng.bool() { (id.0, id.1 + 1) } else { (id.0 + rng.u64(1..4).pow(rng.u32(..9)), 0) };
                let key = if rng.u8(..3) == 0 { "a" } else { "b" };
                expected.extend((key == "a").then_some(n));
                batch.push(with_key(n, key).with_id(entry(id.0, id.1)));
            }
            // The first release keeps the heads up and leaves the older ids as they were.
            let older_ids: Option<Vec<u8>> = world.stock.run(&["HGET", &heads, "oa"]).await;
            stream.append_all(batch).await.unwrap();
            stream.sweep().await.unwrap();
            if let Some(older_ids) = older_ids.filter(|_| seed > 1 && round % 3 == 0) {
                let restore = redis::cmd("HSET").arg(&heads).arg("oa").arg(older_ids).clone();
                restore.exec_async(&mut world.stock.connection()).await.unwrap();
            }

            assert_eq!(numbers(stream.read(..).key("a")).await, expected, "seed {seed}");
            assert!(
                numbers(stream.read(..).key("a").reverse()).await.iter().eq(expected.iter().rev()),
                "seed {seed}"
            );
            assert_eq!(
                balance(&stream, "a").await.unwrap(),
                expected.iter().sum::<u64>() as i64,
                "seed {seed}"
            );
        }
        assert_eq!(stream.info().await.unwrap().key_heads, 2);
    }
}

#[tokio::test]
async fn a_gap_or_an_expiry_stops_only_the_entities_that_may_have_had_events_in_it() {
    let world = World::new().await;
    let stream = world.log().await;
    let deposit = async |key: &str| stream.entity::<Account>(key).execute(&1).await.unwrap().unwrap();
    stream.set_policy(keep(0).key_field("k")).await.unwrap();
    deposit("before").await;
    stream.sweep().await.unwrap();
    deposit("lost").await;
    world.run(&format!("XTRIM {KEY} MAXLEN 0")).await;
    for is_recorded in [false, true] {
        if is_recorded {
            stream.sweep().await.unwrap();
        }
        fails(balance(&stream, "lost").await, ErrorKind::HistoryMissing);
        deposit("before").await;
        deposit("after").await;
    }

    stream.sweep().await.unwrap();
    stream.set_policy(keep(0).key_field("k").archive_for(MS)).await.unwrap();
    testkit::eventually("the segments to expire", async || {
        stream.sweep().await.unwrap();
        stream.segments().await.unwrap().is_empty()
    })
    .await;
    fails(balance(&stream, "before").await, ErrorKind::HistoryMissing);
    deposit("young").await;
    assert_eq!(balance(&stream, "young").await.unwrap(), 1);

    // Nobody has seen the key of this one, so it may have been any entity's.
    stream.append(with_key(1, "unseen")).await.unwrap();
    world.run(&format!("XTRIM {KEY} MAXLEN 0")).await;
    fails(balance(&stream, "unseen").await, ErrorKind::HistoryMissing);
    fails(balance(&stream, "new").await, ErrorKind::HistoryMissing);
}

#[tokio::test]
async fn no_key_is_taken_for_one_of_the_heads_own_fields() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).key_field("k")).await.unwrap();
    fill_with(&stream, 0..40, |_| with_key(1, "a")).await;
    stream.sweep().await.unwrap();
    let fields: Vec<String> = world.stock.run(&["HKEYS", &format!("{KEY}:heads")]).await;
    let mut of_keys: Vec<_> = fields.iter().filter(|field| field.starts_with(['k', 'o'])).collect();
    of_keys.sort();
    assert_eq!(of_keys, ["ka", "oa"]);
}

#[tokio::test]
async fn a_failover_in_the_middle_of_a_load_leaves_nothing_of_the_old_server_in_the_state() {
    // The first of these is in the request for the key's head, and the second in that for its events.
    for last_request in ["the key", "XRANGE"] {
        let (world, archive) = (World::new().await, tempfile::tempdir().unwrap());
        let replica = world.server.replica().await;
        let proxy = testkit::Proxy::to(world.server.port()).await;
        let connect = |url| open(echomq::Bus::builder().url(url).archive(archive.path().to_str().unwrap()));
        let stream = connect(proxy.url()).await;
        stream.set_policy(Policy::archive().key_field("k")).await.unwrap();
        let cached = stream.entities::<Account>().cached(10).get("the key");
        cached.command(&1).wait_for(echomq::Durability::Replicas(1)).await.unwrap().unwrap();
        replica.promote().await;

        cached.execute(&10).await.unwrap().unwrap();
        stream.entity::<Account>("the key").execute(&10).await.unwrap().unwrap();
        connect(replica.url()).await.entity::<Account>("the key").execute(&100).await.unwrap().unwrap();
        proxy.drop_request(last_request.as_bytes());
        proxy.retarget_next(replica.port());
        assert_eq!((cached.load().await.unwrap().state.balance, proxy.pending_faults()), (101, 0));
    }
}
