//! What the background archiver costs, and that it misses nothing for being thrifty.

use std::time::Duration;

use echomq::{Policy, Start};
use futures::TryStreamExt;
use testkit::{Fault, Request, eventually};

use crate::support::*;

/// Makes these streams, and returns once the bus's archiver has archived all of them.
async fn add_rooms(world: &World, bus: &echomq::Bus, rooms: std::ops::Range<usize>) {
    for room in rooms.clone() {
        world.xadd(&format!("room:{room}"), &[], 0..1).await;
    }
    eventually("every room to be archived", async || {
        let census = bus.census().await;
        census.is_complete && census.streams.iter().filter(|stream| stream.archived == 1).count() == rooms.end
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_times_the_idle_streams_cost_the_server_no_more_in_a_tick() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "key:room:*", keep(0)).await;
    let _archiver = bus.archiver().tick(MS * 20).spawn();
    let mut costs = Vec::new();
    for rooms in [0..40, 40..400] {
        add_rooms(&world, &bus, rooms).await;
        world.wait_for_ticks(30).await;
        let before = (world.stock.calls("xinfo|stream").await, world.stock.calls("scan").await);
        world.wait_for_ticks(50).await;
        let ticks = (world.stock.calls("scan").await - before.1) / 2;
        costs.push((world.stock.calls("xinfo|stream").await - before.0) / ticks);
    }
    assert!(costs[0] > 0 && costs[1] <= 2 * costs[0], "{costs:?}");
}

#[tokio::test]
async fn the_doorbell_alone_brings_the_archiver_back_for_an_event_and_after_a_reconnect() {
    let world = World::new().await;
    let (bus, stream) = (world.bus().await, world.log().await);
    stream.set_policy(keep(3)).await.unwrap();
    // With this tick there is no second scan and no slow pass. Only what cannot wait for a tick gets done.
    let _archiver = bus.archiver().tick(Duration::from_hours(1)).spawn();
    let wait_until_armed = async || {
        let is_armed =
            async || world.stock.run::<String>(&["INFO", "stats"]).await.contains("tracking_total_keys:2");
        eventually("the doorbell to be armed", is_armed).await;
    };
    wait_until_armed().await;
    world.xadd(KEY, &[], 0..5).await;
    eventually("the sweep", async || world.len().await == 3).await;

    wait_until_armed().await;
    world.run("CLIENT KILL TYPE normal").await;
    stream.set_policy(keep(1)).await.unwrap();
    eventually("the trim", async || world.len().await == 1).await;
}

#[tokio::test]
async fn a_group_that_finishes_frees_memory_though_it_rings_no_doorbell() {
    let world = World::new().await;
    let (bus, stream) = (world.bus().await, world.log().await);
    stream.set_policy(keep(0)).await.unwrap();
    world.run(&format!("XGROUP CREATE {KEY} g 0")).await;
    fill(&stream, 0..5).await;
    let _archiver = bus.archiver().tick(MS * 10).spawn();
    wait_until_archived(&stream, 5).await;
    world.wait_for_ticks(20).await;
    assert_eq!(world.len().await, 5);
    world.run(&format!("XACK {KEY} g {}", world.xreadgroup("g", 5).await.join(" "))).await;
    eventually("the trim", async || world.len().await == 0).await;
}

#[tokio::test]
async fn a_policys_own_delay_wins_over_the_archivers_either_way_and_needs_format_2() {
    let world = World::new().await;
    let bus = world.bus().await;
    let (patient, hasty) = (raw(&bus, "patient"), log(&bus));
    patient.set_policy(Policy::archive().max_delay(Duration::from_hours(1))).await.unwrap();
    fill(&patient, 0..1).await;
    let archiver = bus.archiver().tick(MS * 10).max_delay(Duration::ZERO).spawn();
    world.wait_for_ticks(30).await;
    archiver.stop().await.unwrap();
    assert_eq!(patient.info().await.unwrap().archived, 0);

    hasty.set_policy(Policy::archive().max_delay(MS * 50)).await.unwrap();
    fill(&hasty, 0..1).await;
    let _archiver = bus.archiver().tick(MS * 10).max_delay(Duration::from_hours(1)).spawn();
    wait_until_archived(&hasty, 1).await;
    assert_eq!(world.stock.run::<u64>(&["HGET", &format!("{KEY}:meta"), "v"]).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn small_sweeps_cost_under_two_and_a_half_requests_each_and_none_lists() {
    let (world, Some(s3), cache) = (World::new().await, S3::start().await, tempfile::tempdir().unwrap())
    else {
        return;
    };
    let bus = s3.builder(&world.server.url(), "cost").dir(cache.path()).connect().await.unwrap();
    set_pattern(&bus, "test/*", keep(0)).await;
    let _archiver = bus.archiver().tick(MS * 5).grace(Duration::ZERO).spawn();
    let sweep_once = async |n: u64| {
        world.xadd(KEY, &[], n..n + 1).await;
        eventually("the sweep", async || world.len().await == 0).await;
    };
    sweep_once(0).await;
    world.wait_for_ticks(30).await;
    s3.proxy.clear();
    for n in 1..=140 {
        sweep_once(n).await;
    }
    let requests = s3.proxy.requests();
    assert!(requests.len() <= 350, "{} requests", requests.len());
    assert!(!requests.iter().any(|request| request.path.contains("list-type")));
    eventually("the merges", async || log(&bus).segments().await.unwrap().len() < 64).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn archiving_goes_on_while_a_merge_is_stuck() {
    let (world, Some(s3)) = (World::new().await, S3::start().await) else { return };
    let bus = s3.builder(&world.server.url(), "merge").connect().await.unwrap();
    let stream = log(&bus);
    stream.set_policy(keep(0)).await.unwrap();
    let is_merge = |request: &Request| request.method == "GET" && request.path.contains(".parquet");
    s3.proxy.set_rule(move |request| if is_merge(request) { Fault::Stall(MS * 25_000) } else { Fault::None });
    let _archiver = bus.archiver().tick(MS * 10).spawn();
    for round in 0..12 {
        fill_with(&stream, round * 50..round * 50 + 50, |n| numbered(n).field("pad", "x".repeat(4000))).await;
        eventually("the sweep", async || world.len().await == 0).await;
    }
    assert!(s3.proxy.requests().iter().any(is_merge));
    assert_eq!(stream.segments().await.unwrap().len(), 12, "the merge has not ended");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_census_needs_neither_the_store_nor_a_scan_of_its_own() {
    let (world, Some(s3)) = (World::new().await, S3::start().await) else { return };
    let bus = s3.builder(&world.server.url(), "census").connect().await.unwrap();
    let stream = open(s3.direct(&world.server.url(), "census")).await;
    stream.set_policy(keep(100)).await.unwrap();
    stream.group("g", Start::Beginning).create().await.unwrap();
    let _archiver = bus.archiver().tick(Duration::from_hours(1)).spawn();
    eventually("a whole census", async || bus.census().await.is_complete).await;

    s3.proxy.set_rule(|_| Fault::Stall(Duration::from_secs(600)));
    fill(&stream, 0..5).await;
    stream.sweep().await.unwrap();
    let waiting = fill(&stream, 5..7).await[0];
    let scans = world.stock.calls("scan").await;
    let summary = &bus.census().await.streams[0];
    assert_eq!((summary.archived, summary.total, summary.oldest_unarchived), (5, 7, Some(waiting)));
    assert_eq!((summary.group_details[0].lag, world.stock.calls("scan").await), (Some(7), scans));
}

#[tokio::test(flavor = "multi_thread")]
async fn followers_share_connections_where_the_server_tracks_keys_and_work_where_it_does_not() {
    for is_tracked in [true, false] {
        let world = World::new().await;
        if !is_tracked {
            world.run("ACL SETUSER default -client|tracking").await;
        }
        let bus = world.bus().await;
        let mut followers: Vec<_> =
            (0..50).map(|room| raw(&bus, &format!("room:{room}")).read(..).follow()).collect();
        for n in 0..3 {
            for (room, follower) in followers.iter_mut().enumerate() {
                world.xadd(&format!("room:{room}"), &[], n..n + 1).await;
                assert_eq!(number(&follower.try_next().await.unwrap().unwrap()), n);
            }
        }
        let connections = world.stock.run::<String>(&["CLIENT", "LIST"]).await.lines().count();
        assert_eq!(connections <= 4, is_tracked, "{connections} connections");
    }
}
