//! Keys that are deleted, expire, are renamed and are used again.

use std::time::Duration;

use echomq::{ArchiverHandle, Bus, ErrorKind, Policy, Start, Stream};
use testkit::eventually;

use crate::support::*;

const RUN: &str = "run:1";

/// The pattern archives every event at once, and keeps five in memory.
async fn under_pattern(world: &World) -> (Bus, Stream) {
    let bus = world.bus().await;
    set_pattern(&bus, "key:run:*", keep(5).max_delay(Duration::ZERO)).await;
    let stream = raw(&bus, RUN);
    (bus, stream)
}

fn start_archiver(bus: &Bus) -> ArchiverHandle {
    bus.archiver().tick(MS * 10).spawn()
}

/// Appends these numbers under the ids 1-0, 2-0 and so on.
async fn add_counting(world: &World, numbers: &[u64]) {
    for (id, n) in (1..).zip(numbers) {
        world.run(&format!("XADD {RUN} {id}-0 n {n}")).await;
    }
}

async fn wait_until_closed(world: &World) {
    eventually("our keys to go", async || world.keys("*run*").await.is_empty()).await;
}

#[tokio::test]
async fn a_deleted_key_with_its_own_policy_stays_gone_and_stays_at_format_1() {
    let world = World::new().await;
    let (bus, stream) = (world.bus().await, world.log().await);
    stream.set_policy(keep(2)).await.unwrap();
    let last = fill(&stream, 0..5).await[4];
    stream.sweep().await.unwrap();
    let _archiver = start_archiver(&bus);
    world.wait_for_ticks(5).await;
    world.run(&format!("DEL {KEY}")).await;

    world.wait_for_ticks(30).await;
    stream.sweep().await.unwrap();
    assert_eq!(world.keys(KEY).await.len(), 0);
    assert_eq!(world.stock.run::<u64>(&["HGET", &format!("{KEY}:meta"), "v"]).await, 1);
    let info = stream.info().await.unwrap();
    assert_eq!((info.is_gone, info.maybe_lost_after), (true, Some(last.entry())));
    assert_eq!(numbers(stream.read(..)).await, upto(0..5));

    world.xadd(KEY, &[], 5..10).await;
    wait_until_archived(&stream, 10).await;
    assert!(!stream.info().await.unwrap().is_gone);
}

#[tokio::test]
async fn a_patterns_deleted_key_leaves_nothing_on_the_server_and_stays_gone_through_a_wipe() {
    let world = World::new().await;
    let (bus, stream) = under_pattern(&world).await;
    set_pattern(&bus, "key:run:*", keep(0).pass_groups(true).key_field("n")).await;
    let archiver = start_archiver(&bus);
    world.run(&format!("XGROUP CREATE {RUN} stock 0 MKSTREAM")).await;
    world.xadd(RUN, &[], 0..9).await;
    eventually("the group to be passed", async || world.keys("*:owed").await.len() == 1).await;
    world.run(&format!("DEL {RUN}")).await;
    wait_until_closed(&world).await;
    archiver.stop().await.unwrap();

    world.run("FLUSHALL").await;
    let _archiver = start_archiver(&bus);
    world.wait_for_ticks(30).await;
    stream.sweep().await.unwrap();
    assert_eq!(world.keys("*run*").await, [""; 0]);
    assert_eq!(numbers(stream.read(..)).await, upto(0..9));
    assert!(stream.info().await.unwrap().is_gone && bus.streams().await.unwrap() == [stream.name().clone()]);
}

#[tokio::test]
async fn a_key_that_returns_with_later_ids_goes_on_with_its_history_and_without_its_old_groups() {
    for is_closed_first in [true, false] {
        let world = World::new().await;
        let (_, stream) = under_pattern(&world).await;
        add_counting(&world, &[0, 1]).await;
        stream.group("old", Start::Beginning).create().await.unwrap();
        stream.sweep().await.unwrap();
        world.run(&format!("DEL {RUN}")).await;
        if is_closed_first {
            stream.sweep().await.unwrap();
        }
        world.xadd(RUN, &[], 2..9).await;

        assert_eq!(stream.sweep().await.unwrap().archived, 7);
        let info = stream.info().await.unwrap();
        assert_eq!((info.history, info.groups.len(), info.gaps.len(), info.live), (1, 0, 0, 5));
        assert_eq!(numbers(stream.read(..)).await, upto(0..9));

        world.run("FLUSHALL").await;
        let _archiver = start_archiver(&world.bus().await);
        eventually("the key to be restored", async || world.keys(RUN).await.len() == 1).await;
        assert_eq!(stream.groups().await.unwrap().len(), 0);
    }
}

#[tokio::test]
async fn a_key_with_its_own_policy_at_format_2_is_archived_again_when_it_returns() {
    for is_wiped in [false, true] {
        let world = World::new().await;
        let stream = raw(&world.bus().await, RUN);
        world.xadd(RUN, &[], 0..3).await;
        stream.set_policy(keep(5).max_delay(Duration::ZERO)).await.unwrap();
        stream.sweep().await.unwrap();
        world.run(&format!("DEL {RUN}")).await;
        stream.sweep().await.unwrap();
        if is_wiped {
            world.run("FLUSHALL").await;
        }

        let _archiver = start_archiver(&world.bus().await);
        world.wait_for_ticks(30).await;
        assert_eq!(world.keys(RUN).await.len(), 0);
        world.xadd(RUN, &[], 3..9).await;
        wait_until_archived(&stream, 9).await;
    }
}

#[tokio::test]
async fn a_cursor_of_an_earlier_history_skips_nothing_of_the_new_one() {
    for is_closed_first in [true, false] {
        let world = World::new().await;
        let (_, stream) = under_pattern(&world).await;
        add_counting(&world, &[1, 2]).await;
        stream.sweep().await.unwrap();
        stream.set_cursor("c", Start::New).await.unwrap();
        world.run(&format!("DEL {RUN}")).await;
        if is_closed_first {
            stream.sweep().await.unwrap();
        }
        add_counting(&world, &[7, 8, 9]).await;
        fails(stream.read(..).cursor("c").next_batch().await, ErrorKind::Unavailable);
        stream.sweep().await.unwrap();
        assert_eq!(numbers(stream.read(..).cursor("c")).await, [7, 8, 9]);
    }
}

#[tokio::test]
async fn a_key_that_returns_with_earlier_ids_begins_a_new_history_and_the_old_ones_stay_readable() {
    let world = World::new().await;
    let (bus, stream) = under_pattern(&world).await;
    // The third run is like the second in its length and its last event, and comes with no sweep between.
    let runs: [&[u64]; 3] = [&[1, 2, 3], &[4, 5, 0], &[6, 7, 0]];
    for (place, run) in runs.iter().enumerate() {
        world.run(&format!("DEL {RUN}")).await;
        if place == 1 {
            stream.sweep().await.unwrap();
            // An empty key must not have its top raised, or else the application could not use its ids.
            world.run(&format!("XGROUP CREATE {RUN} app 0 MKSTREAM")).await;
            stream.sweep().await.unwrap();
        }
        add_counting(&world, run).await;
        if place == 1 {
            assert_eq!(numbers(stream.read(..)).await, *run, "a read needs no sweep first");
        }
        assert_eq!(stream.sweep().await.unwrap().archived, 3);
    }

    assert_eq!(stream.info().await.unwrap().history, 3);
    let offline = raw(&world.builder().offline().connect().await.unwrap(), RUN);
    for (number, run) in (1..).zip(runs) {
        for stream in [raw(&bus, RUN), offline.clone()] {
            assert_eq!(numbers(stream.history(number).await.unwrap().read(..)).await, run);
        }
    }
    stream.verify().await.unwrap();
    fails(stream.history(4).await, ErrorKind::NotFound);
    fails(stream.history(1).await.unwrap().append(numbered(9)).await, ErrorKind::Invalid);
}

#[tokio::test]
async fn a_key_that_is_renamed_or_replaced_by_another_type_is_closed() {
    let world = World::new().await;
    let (bus, stream) = under_pattern(&world).await;
    let _archiver = start_archiver(&bus);
    add_counting(&world, &[1, 2]).await;
    wait_until_archived(&stream, 2).await;

    world.run(&format!("RENAME {RUN} run:2")).await;
    wait_until_archived(&raw(&bus, "run:2"), 2).await;
    world.run("SET run:2 done").await;
    eventually("our keys to go", async || world.keys("*run*").await == ["run:2"]).await;
    eventually("the archiver to forget both", async || {
        let census = bus.census().await;
        census.is_complete && census.streams.is_empty()
    })
    .await;
    assert_eq!(numbers(stream.read(..)).await, [1, 2]);
}

#[tokio::test]
async fn a_key_keeps_its_ttl_and_is_archived_before_it_expires_whatever_the_delay() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "key:run:*", Policy::archive()).await;
    let _archiver = start_archiver(&bus);
    world.xadd(RUN, &[], 0..5).await;
    eventually("the key to be found", async || world.keys("*:meta").await.len() == 1).await;
    world.wait_for_ticks(10).await;
    assert_eq!(raw(&bus, RUN).info().await.unwrap().archived, 0);

    world.run(&format!("PEXPIRE {RUN} 6000")).await;
    wait_until_closed(&world).await;
    assert_eq!(numbers(raw(&bus, RUN).read(..)).await, upto(0..5));
}

#[tokio::test]
async fn a_key_that_had_a_ttl_is_not_made_again_without_one_after_a_wipe() {
    for is_archived_first in [false, true] {
        let world = World::new().await;
        let (_, stream) = under_pattern(&world).await;
        add_counting(&world, &[1, 2]).await;
        if is_archived_first {
            stream.sweep().await.unwrap();
        }
        world.run(&format!("EXPIRE {RUN} 1000")).await;
        stream.sweep().await.unwrap();
        world.run("FLUSHALL").await;
        stream.sweep().await.unwrap();
        assert_eq!((world.keys("*run*").await.len(), numbers(stream.read(..)).await), (0, vec![1, 2]));
    }
}

#[tokio::test]
async fn the_history_of_a_key_that_has_gone_still_expires() {
    let world = World::new().await;
    let bus = world.bus().await;
    set_pattern(&bus, "key:run:*", keep(0).archive_for(MS * 2000)).await;
    world.xadd(RUN, &[], 0..5).await;
    raw(&bus, RUN).sweep().await.unwrap();
    world.run(&format!("DEL {RUN}")).await;
    let _archiver = start_archiver(&bus);
    wait_until_closed(&world).await;
    assert_eq!(files(world.archive.path(), ".parquet").len(), 0);
}

#[tokio::test]
async fn a_rollback_to_before_a_keys_adoption_or_to_its_earlier_life_needs_no_operator() {
    let mut world = World::new().await;
    let (_, stream) = under_pattern(&world).await;
    add_counting(&world, &[1, 2]).await;
    world.run("SAVE").await;
    world.run(&format!("XADD {RUN} 3-0 n 3")).await;
    stream.sweep().await.unwrap();
    world.restart().await;
    stream.sweep().await.unwrap();
    assert_eq!((stream.info().await.unwrap().history, numbers(stream.read(..)).await), (1, vec![1, 2, 3]));

    world.run("SAVE").await;
    world.run(&format!("DEL {RUN}")).await;
    add_counting(&world, &[7, 8]).await;
    stream.sweep().await.unwrap();
    world.restart().await;
    stream.sweep().await.unwrap();
    assert_eq!(numbers(stream.history(2).await.unwrap().read(..)).await, [7, 8]);
    assert_eq!(numbers(stream.read(..)).await, [1, 2]);
}
