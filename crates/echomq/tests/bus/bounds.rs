//! Pages, scripts, indexes and checkpoints stay small, however much a stream holds.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use echomq::{Delivery, ErrorKind, Policy, Start};
use testkit::{Fault, eventually};

use crate::support::*;

async fn memory(world: &World, figure: &str) -> u64 {
    let info: String = world.stock.run(&["INFO", "memory"]).await;
    info.lines().find_map(|line| line.strip_prefix(figure)?.strip_prefix(':')?.parse().ok()).unwrap()
}

#[tokio::test]
async fn reading_large_events_takes_little_of_the_servers_memory() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(Policy::archive()).await.unwrap();
    let megabyte = "x".repeat(1 << 20);
    for n in 0..64 {
        stream.append(numbered(n).field("pad", &megabyte)).await.unwrap();
    }
    let before = memory(&world, "used_memory").await;
    assert_eq!(numbers(stream.read(..)).await.len(), 64);
    assert_eq!(drain(stream.group("g", Start::Beginning).concurrency(64)).await.len(), 64);
    assert_eq!(stream.sweep().await.unwrap().archived, 64);
    let rise = memory(&world, "used_memory_peak").await - before;
    assert!(rise < 24 << 20, "it rose by {rise} bytes");
}

#[tokio::test]
async fn many_pending_entries_are_passed_in_short_steps_and_none_is_lost() {
    for others_trim_first in [false, true] {
        let world = World::new().await;
        let stream = world.log().await;
        stream.set_policy(Policy::archive()).await.unwrap();
        fill(&stream, 0..10_500).await;
        stream.sweep().await.unwrap();
        world.run(&format!("XGROUP CREATE {KEY} g 0")).await;
        world.xreadgroup("g", 10_500).await;
        if others_trim_first {
            world.run(&format!("XTRIM {KEY} MAXLEN 5000")).await;
        }
        stream.set_policy(keep(0).pass_groups(true)).await.unwrap();
        stream.sweep().await.unwrap();

        let held: u64 = world.stock.run(&["HLEN", &format!("{KEY}:group:g:held")]).await;
        assert_eq!((world.len().await, held), (0, 10_500));
        // Each step acks what it moves in one command.
        assert_eq!(world.stock.calls("xack").await, 11);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_keeps_what_it_has_in_hand_among_more_trimmed_pending_events_than_a_heartbeat_lists() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).pass_groups(true)).await.unwrap();
    fill(&stream, 0..30_000).await;
    world.run(&format!("XGROUP CREATE {KEY} g 0")).await;
    world.xreadgroup("g", 30_000).await;
    stream.sweep().await.unwrap();

    // Each event fails once, so thousands wait for their retry through several heartbeats.
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&attempts);
    let group = stream.group("g", Start::Existing).concurrency(500).drain();
    let member = group.claim_after(Duration::from_secs(1)).run(move |delivery: Delivery| {
        noted.lock().unwrap().push((number(&delivery), delivery.attempt()));
        async move { if delivery.attempt() == 1 { Err("not yet") } else { Ok(()) } }
    });
    member.await.unwrap();

    let mut attempts = std::mem::take(&mut *attempts.lock().unwrap());
    attempts.sort_unstable();
    assert!(attempts.into_iter().eq((0..30_000).flat_map(|n| [(n, 1), (n, 2)])));
}

#[tokio::test(flavor = "multi_thread")]
async fn cold_keys_leave_the_heads_and_are_still_read_and_expected_rightly() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).key_field("k")).await.unwrap();
    let keyed = |n: u64, key: u64| numbered(n).field("k", key.to_string());
    let ids = fill_with(&stream, 0..110_000, |n| keyed(n, n)).await;
    stream.sweep().await.unwrap();
    let info = stream.info().await.unwrap();
    assert!((90_000..=100_000).contains(&info.key_heads) && info.key_heads_bytes > Some(1 << 20), "{info:?}");

    let mut cold_keys = Vec::new();
    for key in 0..200 {
        if !world.stock.run::<bool>(&["HEXISTS", &format!("{KEY}:heads"), &format!("k{key}")]).await {
            cold_keys.push(key);
        }
    }
    let [read, expected, appended, ..] = cold_keys[..] else {
        panic!("too few keys are cold: {cold_keys:?}")
    };
    assert_eq!(numbers(stream.read(..).key(read.to_string())).await, [read]);

    fails(
        stream.append(keyed(1, expected)).expect_key(expected.to_string(), None).await,
        ErrorKind::Conflict,
    );
    stream.append(keyed(1, expected)).expect_key(expected.to_string(), ids[expected as usize]).await.unwrap();
    stream.append(keyed(1, appended)).await.unwrap();
    stream.append(keyed(1, 200_000)).expect_key("200000", None).await.unwrap();
    fails(stream.append(keyed(2, 200_000)).expect_key("200000", None).await, ErrorKind::Conflict);
    stream.sweep().await.unwrap();
    for key in [expected, appended] {
        assert_eq!(numbers(stream.read(..).key(key.to_string())).await, [key, 1]);
    }
    assert_eq!(numbers(stream.read(..).key("200000")).await, [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_key_leaves_the_heads_of_a_stream_whose_archive_expires() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).key_field("n").archive_for(Duration::from_secs(3600))).await.unwrap();
    fill(&stream, 0..102_000).await;
    stream.sweep().await.unwrap();
    assert_eq!(stream.info().await.unwrap().key_heads, 102_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_small_sweeps_leave_a_small_checkpoint_and_every_replaced_file_its_grace() {
    let world = World::new().await;
    let bus = world.bus().await;
    let stream = log(&bus);
    stream.set_policy(keep(0)).await.unwrap();
    for n in 0..400 {
        fill(&stream, n..n + 1).await;
        stream.sweep().await.unwrap();
    }
    let checkpoint_bytes = std::fs::metadata(&files(world.archive.path(), "checkpoint")[0]).unwrap().len();
    assert!(checkpoint_bytes < 16 << 10, "{checkpoint_bytes}");
    assert!(files(world.archive.path(), ".parquet").len() > 400);

    let segments = stream.verify().await.unwrap().len();
    let _archiver = bus.archiver().tick(MS * 10).grace(std::time::Duration::ZERO).spawn();
    eventually("the clean-up", async || files(world.archive.path(), "/segments/").len() == segments).await;
    assert_eq!(numbers(stream.read(..)).await, upto(0..400));
}

#[tokio::test]
async fn the_doctor_finds_a_store_that_has_no_room() {
    let (world, Some(s3)) = (World::new().await, S3::start().await) else { return };
    let bus = s3.builder(&world.server.url(), "full").connect().await.unwrap();
    let has_problem = async || bus.doctor().await.unwrap().iter().any(|finding| finding.check == "writing");
    assert!(!has_problem().await);
    s3.proxy.set_rule(|request| if request.method == "PUT" { Fault::Fail } else { Fault::None });
    assert!(has_problem().await);
}
