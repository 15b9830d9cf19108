//! Pattern policies: which streams they cover, and that they hold on every kind of server.

use echomq::{Bus, BusBuilder, ErrorKind, Policy, Start};
use testkit::{Cluster, Sentinel, eventually};

use crate::support::*;

#[tokio::test]
async fn a_pattern_covers_keys_that_are_there_and_keys_that_come_and_leaves_the_rest_alone() {
    let world = World::new().await;
    let bus = world.bus().await;
    world.xadd("chat:old", &[], 0..5).await;
    world.xadd("other", &[], 0..5).await;
    world.run("SET chat:topic cats").await;
    set_pattern(&bus, "key:chat:*", keep(2)).await;
    let _archiver = bus.archiver().tick(MS * 10).spawn();
    world.xadd("chat:new", &[], 0..5).await;

    for key in ["chat:old", "chat:new"] {
        eventually("the trim", async || world.stock.run::<u64>(&["XLEN", key]).await == 2).await;
        assert_eq!(numbers(raw(&bus, key).read(..)).await, upto(0..5));
        let info = raw(&bus, key).info().await.unwrap();
        assert_eq!((info.policy, info.pattern), (Some(keep(2)), "key:chat:*".parse().ok()));
    }
    assert_eq!(world.stock.run::<String>(&["GET", "chat:topic"]).await, "cats");
    assert_eq!((world.keys("*other*").await.len(), world.keys("*topic*").await.len()), (1, 1));

    let meta = world.keys("*old:meta").await.remove(0);
    assert_eq!(world.stock.run::<u64>(&["HGET", &meta, "v"]).await, 2);
}

#[tokio::test]
async fn a_streams_own_policy_wins_then_the_longest_pattern_and_changes_reach_the_streams() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "key:chat:*", keep(3)).await;
    set_pattern(&bus, "key:chat:vip:*", keep(4)).await;
    raw(&bus, "chat:vip:own").set_policy(keep(5)).await.unwrap();
    let _archiver = bus.archiver().tick(MS * 10).spawn();
    let keys = ["chat:a", "chat:vip:a", "chat:vip:own"];
    for key in keys {
        world.xadd(key, &[], 0..9).await;
    }
    let wait_for_lengths = async |expected: [u64; 3]| {
        for (key, length) in keys.into_iter().zip(expected) {
            eventually(key, async || world.stock.run::<u64>(&["XLEN", key]).await == length).await;
        }
    };
    wait_for_lengths([3, 4, 5]).await;

    set_pattern(&bus, "key:chat:*", keep(1)).await;
    wait_for_lengths([1, 4, 5]).await;
    assert!(bus.remove_pattern_policy(&"key:chat:vip:*".parse().unwrap()).await.unwrap());
    raw(&bus, "chat:vip:own").remove_policy().await.unwrap();
    wait_for_lengths([1, 1, 1]).await;
    assert!(fails(raw(&bus, "chat:a").remove_policy().await, ErrorKind::Invalid).contains("key:chat:*"));

    bus.remove_pattern_policy(&"key:chat:*".parse().unwrap()).await.unwrap();
    world.xadd("chat:a", &[], 9..20).await;
    assert_eq!(raw(&bus, "chat:a").sweep().await.unwrap().trimmed, 0);
    assert_eq!(raw(&bus, "chat:a").policy().await.unwrap(), None);
    assert_eq!(numbers(raw(&bus, "chat:a").read(..)).await, upto(0..20));
}

#[tokio::test]
async fn patterns_and_their_streams_come_back_after_a_wipe_but_not_on_another_server() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "test/*", keep(0).pass_groups(true)).await;
    fill(&log(&bus), 0..5).await;
    log(&bus).group("g", Start::Beginning).create().await.unwrap();
    log(&bus).sweep().await.unwrap();
    world.run("FLUSHALL").await;

    let _archiver = world.bus().await.archiver().tick(MS * 10).spawn();
    world.xadd("emq:{test}:stream:new", &[], 0..3).await;
    wait_until_archived(&bus.stream("test", "new").unwrap(), 3).await;
    eventually("the old stream", async || !world.keys(KEY).await.is_empty()).await;
    assert_eq!(drain(log(&bus).group("g", Start::Existing)).await, upto(0..5));

    let staging = testkit::Valkey::start().await;
    assert_eq!(
        world.builder().url(staging.url()).connect().await.unwrap().pattern_policies().await.unwrap(),
        []
    );
}

#[tokio::test]
async fn a_pattern_that_is_set_with_no_store_after_a_wipe_joins_the_saved_ones() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "key:room:*", keep(5)).await;
    world.run("FLUSHALL").await;
    let without_store = Bus::builder().url(world.server.url()).connect().await.unwrap();
    set_pattern(&without_store, "key:log:*", Policy::discard().max_len(5)).await;
    assert_eq!(bus.pattern_policies().await.unwrap().len(), 2);

    // What it removes from a set that it has seen stays removed.
    assert!(without_store.remove_pattern_policy(&"key:log:*".parse().unwrap()).await.unwrap());
    assert_eq!(bus.pattern_policies().await.unwrap().len(), 1);
    world.run("FLUSHALL").await;
    assert_eq!(bus.pattern_policies().await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_archiver_that_has_yet_to_hear_of_a_change_discards_nothing_that_came_after_it() {
    let world = World::new().await;
    let bus = world.bus().await;
    let stream = raw(&bus, "log:1");
    set_pattern(&bus, "key:log:*", Policy::discard().max_len(5)).await;
    world.xadd("log:1", &[], 0..9).await;
    // It reads the patterns once in a tick, so only its doorbell works.
    let _archiver = world.bus().await.archiver().tick(MS * 3_600_000).spawn();
    eventually("a trim", async || stream.info().await.unwrap().live == 5).await;
    eventually("its doorbell", async || world.stock.calls("client|tracking").await > 0).await;

    set_pattern(&bus, "key:log:*", keep(5)).await;
    let reads_before = world.stock.calls("xinfo|stream").await;
    world.xadd("log:1", &[], 9..100).await;
    eventually("two looks", async || world.stock.calls("xinfo|stream").await >= reads_before + 2).await;
    stream.sweep().await.unwrap();
    assert_eq!(numbers(stream.read(..)).await, upto(4..100));
}

#[tokio::test]
async fn a_client_with_another_store_cannot_take_a_patterns_new_stream() {
    let (world, laptop) = (World::new().await, tempfile::tempdir().unwrap());
    set_pattern(&world.bus().await, "test/*", keep(0)).await;
    let stream = open(world.builder().archive(laptop.path().to_str().unwrap())).await;
    fill(&stream, 0..5).await;
    assert!(
        fails(stream.sweep().await, ErrorKind::HistoryMissing)
            .contains(world.archive.path().to_str().unwrap())
    );
    assert_eq!((world.len().await, world.log().await.sweep().await.unwrap().archived), (5, 5));
}

#[tokio::test]
async fn a_pattern_that_discards_needs_no_store_and_keeps_nothing_of_a_key_that_has_gone() {
    let world = World::new().await;
    let bus = Bus::builder().url(world.server.url()).connect().await.unwrap();
    fails(bus.set_pattern_policy(&"key:tmp:*".parse().unwrap(), keep(1)).await, ErrorKind::Invalid);
    set_pattern(&bus, "key:tmp:*", Policy::discard().max_len(1)).await;
    let _archiver = bus.archiver().tick(MS * 10).spawn();
    for _ in 0..2 {
        world.xadd("tmp:1", &[], 0..5).await;
        eventually("the trim", async || world.stock.run::<u64>(&["XLEN", "tmp:1"]).await == 1).await;
        world.run("DEL tmp:1").await;
        eventually("our keys to go", async || world.keys("*tmp*").await.is_empty()).await;
    }
}

#[tokio::test]
async fn a_patterns_key_field_works_from_the_first_append_with_no_archiver() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "test/*", keep(0).key_field("k")).await;
    let (stream, keyed) = (log(&bus), |n| numbered(n).field("k", "a"));
    assert!(numbers(stream.read(..).key("a")).await.is_empty());
    let first = stream.append(keyed(0)).expect_key("a", None).await.unwrap();
    fails(stream.append(keyed(9)).expect_key("a", None).await, ErrorKind::Conflict);
    stream.append(keyed(1)).expect_key("a", first).await.unwrap();
    assert_eq!(numbers(stream.read(..).key("a")).await, [0, 1]);
}

#[tokio::test]
async fn a_detached_stream_stays_out_of_its_pattern() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "test/*", keep(0)).await;
    fill(&log(&bus), 0..5).await;
    log(&bus).sweep().await.unwrap();
    log(&bus).detach().await.unwrap();
    world.xadd(KEY, &[], 5..8).await;

    let _archiver = bus.archiver().tick(MS * 10).spawn();
    world.wait_for_ticks(30).await;
    assert_eq!((world.len().await, world.keys(&format!("{KEY}:meta")).await.len()), (3, 0));
    assert_eq!(log(&bus).policy().await.unwrap(), None);
}

#[tokio::test]
async fn a_listing_pages_and_filters_and_asks_the_store_about_no_stream_that_the_server_has() {
    let (world, Some(s3)) = (World::new().await, S3::start().await) else { return };
    let bus = s3.builder(&world.server.url(), "list").connect().await.unwrap();
    set_pattern(&bus, "key:chat:*", keep(1)).await;
    for room in 0..5 {
        world.xadd(&format!("chat:{room}"), &[], 0..room + 2).await;
        raw(&bus, &format!("chat:{room}")).sweep().await.unwrap();
    }
    world.xadd("chat:4", &[], 0..1).await;
    world.xadd("plain", &[], 0..1).await;

    let bus = s3.builder(&world.server.url(), "list").connect().await.unwrap();
    let pattern = "key:chat:*".parse().unwrap();
    s3.proxy.clear();
    let first = bus.list(Some(&pattern), None, 3).await.unwrap();
    let second = bus.list(Some(&pattern), first.next_after.as_ref(), 3).await.unwrap();
    assert_eq!(second.next_after, None);
    let summaries = first.streams.into_iter().chain(second.streams).map(Result::unwrap);
    let figures: Vec<_> = summaries.map(|summary| (summary.total, summary.archived, summary.live)).collect();
    assert_eq!(figures, [(2, 2, 1), (3, 3, 1), (4, 4, 1), (5, 5, 1), (7, 6, 2)]);
    assert_eq!(s3.proxy.requests().len(), 2, "one listing for each page");
}

/// Two archivers look after keys in many slots, before and after `upheaval`.
async fn rooms_are_archived_through(builder: BusBuilder, upheaval: impl Future<Output = ()>) {
    let archive = tempfile::tempdir().unwrap();
    let builder = builder.archive(archive.path().to_str().unwrap()).timeout(MS * 3000);
    let (bus, second) = (builder.clone().connect().await.unwrap(), builder.connect().await.unwrap());
    set_pattern(&bus, "key:room:*", keep(0)).await;
    let _archivers = [&bus, &second].map(|bus| bus.archiver().tick(MS * 20).spawn());

    let rooms: Vec<_> = (0..12).map(|room| raw(&bus, &format!("room:{room}"))).collect();
    let add_to = async |rooms: &[echomq::Stream], n: u64| {
        for room in rooms {
            let append = async || room.append(numbered(n)).once(n.to_string()).await.is_ok();
            eventually("an append", append).await;
        }
    };
    add_to(&rooms[..8], 0).await;
    for room in &rooms[..8] {
        wait_until_archived(room, 1).await;
    }
    upheaval.await;
    add_to(&rooms, 1).await;
    for (place, room) in rooms.iter().enumerate() {
        let expected = if place < 8 { upto(0..2) } else { upto(1..2) };
        wait_until_archived(room, expected.len() as u64).await;
        assert_eq!(numbers(room.read(..)).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_holds_on_a_cluster_through_a_slot_migration_and_a_failover() {
    let cluster = Cluster::start().await;
    rooms_are_archived_through(Bus::builder().url(cluster.url()), async {
        cluster.migrate("room:0").await;
        cluster.fail_over("room:1").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_holds_under_sentinel_through_a_failover() {
    let sentinel = Sentinel::start().await;
    rooms_are_archived_through(Bus::builder().url(sentinel.url()), sentinel.fail_over()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_holds_under_the_documented_acl_with_tracking_and_without() {
    for (extra_rule, is_tracked) in [("", true), (" -client|tracking", false)] {
        let world = World::new().await;
        let rules = crate::topologies::WRITER_RULES;
        world
            .run(&format!("ACL SETUSER app on >secret ~emq:* ~{{emq}}:version ~room:* {rules}{extra_rule}"))
            .await;
        let url = world.server.url().replace("//", "//app:secret@");
        rooms_are_archived_through(Bus::builder().url(url), world.wait_for_ticks(20)).await;
        assert_eq!(world.stock.calls("client|tracking").await > 0, is_tracked);
    }
}
