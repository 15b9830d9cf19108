//! One read across both tiers: no gap and no overlap.

use std::ops::Bound;

use echomq::{Bus, EntryId, ErrorKind, EventId, Policy, Stream, Window};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};

use crate::support::*;

fn bound(rng: &mut Rng, model: &[(EventId, u64)]) -> Bound<EntryId> {
    let Some((near, _)) = rng.choice(model) else { return Bound::Unbounded };
    let near = near.entry();
    let id = [near, near, near.successor().unwrap(), near.predecessor().unwrap(), EntryId::new(near.ms(), 0)]
        [rng.usize(..5)];
    [Bound::Included(id), Bound::Excluded(id), Bound::Unbounded][rng.usize(..3)]
}

async fn check_random_read(rng: &mut Rng, stream: &Stream, model: &[(EventId, u64)], seed: u64) {
    let (bounds, reverse, limit) =
        ((bound(rng, model), bound(rng, model)), rng.bool(), rng.bool().then(|| rng.usize(..400)));
    let mut expected: Vec<_> = model
        .iter()
        .filter(|(id, _)| std::ops::RangeBounds::contains(&bounds, &id.entry()))
        .copied()
        .collect();
    if reverse {
        expected.reverse();
    }
    expected.truncate(limit.unwrap_or(usize::MAX));
    let read = || {
        let read = if reverse { stream.read(bounds).reverse() } else { stream.read(bounds) };
        if let Some(limit) = limit { read.limit(limit as u64) } else { read }
    };
    let found: Vec<_> = events(read()).await.iter().map(|event| (event.id(), number(event))).collect();
    assert!(found == expected, "seed {seed}: {bounds:?}, reverse {reverse}, limit {limit:?}");
    assert_eq!(read().total().await.unwrap(), expected.len() as u64, "seed {seed}");
}

#[tokio::test]
async fn any_range_equals_an_in_memory_model() {
    let world = World::new().await;
    for seed in 0..12 {
        let (mut rng, mut model) = (Rng::with_seed(seed), Vec::new());
        let name = format!("s{seed}");
        let clients = [world.bus().await, world.bus().await].map(|bus| bus.stream("test", &name).unwrap());
        for _ in 0..60 {
            let stream = &clients[rng.usize(..2)];
            let size = if rng.u8(..20) == 0 { 9000 } else { rng.u64(1..300) };
            let next = model.len() as u64..model.len() as u64 + size;
            match rng.u8(..10) {
                0 | 1 => model.extend(fill(stream, next.clone()).await.into_iter().zip(next)),
                2 => model.extend(
                    world
                        .xadd(&format!("emq:{{test}}:stream:{name}"), &[], next.clone())
                        .await
                        .into_iter()
                        .zip(next),
                ),
                3 | 4 => {
                    stream
                        .set_policy(
                            Policy::archive().max_len(rng.u64(..3) * rng.u64(..300)).exact(rng.bool()),
                        )
                        .await
                        .unwrap();
                    assert_eq!(stream.sweep().await.unwrap().gaps, []);
                    assert_eq!(stream.info().await.unwrap().total, model.len() as u64);
                }
                _ => check_random_read(&mut rng, stream, &model, seed).await,
            }
        }
    }
}

#[tokio::test]
async fn a_time_range_is_half_open_and_spans_the_seam() {
    let world = World::new().await;
    let stream = world.log().await;
    let at = |n: u64| numbered(n).with_id(entry(1000 + n / 2, n));
    stream.set_policy(keep(0)).await.unwrap();
    fill_with(&stream, 0..10, at).await;
    stream.sweep().await.unwrap();
    fill_with(&stream, 10..20, at).await;
    let time = |ms| entry(ms, 0).time().unwrap();
    assert_eq!(numbers(stream.read(time(1003)..time(1007))).await, upto(6..14));
    assert_eq!(numbers(stream.read(..=time(1001))).await, upto(0..4));
}

#[tokio::test]
async fn a_paused_reader_sees_no_gap_or_repeat_when_its_events_are_archived_and_trimmed() {
    for reverse in [false, true] {
        let world = World::new().await;
        let (reader, archiver) = (world.log().await, world.log().await);
        let mut expected = fill(&archiver, 0..20_000).await;
        let mut read = if reverse { reader.read(..).reverse() } else { reader.read(..) };
        let mut seen: Vec<_> = read.by_ref().take(10).map_ok(|event| event.id()).try_collect().await.unwrap();
        archiver.set_policy(keep(100)).await.unwrap();
        assert_eq!(archiver.sweep().await.unwrap().trimmed, 19_900);
        seen.extend(ids(read).await);
        if reverse {
            expected.reverse();
        }
        assert!(seen == expected, "reverse {reverse}");
    }
}

#[tokio::test]
async fn a_paused_reader_whose_events_are_discarded_is_told() {
    let world = World::new().await;
    let stream = world.log().await;
    let all = fill(&stream, 0..20_000).await;
    let mut read = stream.read(..);
    read.try_next().await.unwrap();
    stream.set_policy(Policy::discard().max_len(100)).await.unwrap();
    stream.sweep().await.unwrap();
    let (seen, error) = until_error(read).await;
    assert_eq!((&seen[..], error.gap().unwrap().after), (&all[1..=seen.len()], all[seen.len()].entry()));

    assert_eq!(ids(stream.read(..)).await, all[19_900..]);
    assert_eq!(ids(stream.read(Window::ALL.after(all[19_899]))).await, all[19_900..]);
    assert_eq!(until_error(stream.read(all[19_899]..)).await.1.kind(), ErrorKind::HistoryMissing);
    assert_eq!(until_error(stream.read(all[0]..).reverse()).await.0.len(), 100);
    assert_eq!(ids(stream.read(all[0]..).allow_gaps()).await, all[19_900..]);
}

#[tokio::test]
async fn a_read_resumes_from_its_position() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..10).await;
    let mut read = stream.read(..).limit(4);
    while read.try_next().await.unwrap().is_some() {}
    assert_eq!(numbers(stream.read(Window::ALL.after(read.position().unwrap()))).await, upto(4..10));
}

#[tokio::test]
async fn a_client_with_no_store_or_another_is_told_the_right_one_and_never_sees_just_the_tail() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(5)).await.unwrap();
    let all = fill(&stream, 0..20).await;
    stream.sweep().await.unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let other =
        open(Bus::builder().url(world.server.url()).archive(elsewhere.path().to_str().unwrap())).await;
    for client in [world.storeless().await, other] {
        for read in [client.read(..), client.read(..).reverse(), client.read(..).allow_gaps()] {
            let (_, error) = until_error(read).await;
            assert!(error.to_string().contains(world.archive.path().to_str().unwrap()), "{error}");
        }
        assert_eq!(ids(client.read(all[15]..)).await, all[15..]);
        fails(client.sweep().await, ErrorKind::HistoryMissing);
        fails(client.remove().await, ErrorKind::HistoryMissing);
    }
    assert_eq!(files(elsewhere.path(), ""), Vec::<std::path::PathBuf>::new());
}

#[tokio::test]
async fn entries_past_our_own_limits_are_read_and_archived_when_sizes_jump() {
    let world = World::new().await;
    let stream = world.log().await;
    world.xadd(KEY, &[], 0..3000).await;
    let (large, wide) = ("x".repeat(9 << 20), vec!["f"; 20_000]);
    for _ in 0..5 {
        world.stock.run::<()>(&["XADD", KEY, "*", "large", &large]).await;
    }
    world.stock.run::<()>(&[&["XADD", KEY, "*"], &wide[..]].concat()).await;
    let live = events(stream.read(..)).await;
    stream.set_policy(keep(0)).await.unwrap();
    stream.sweep().await.unwrap();
    assert_eq!((live.len(), world.len().await), (3006, 0));
    assert!(events(stream.read(..)).await == live);
}

#[tokio::test]
async fn live_events_of_a_known_stream_are_read_while_the_store_is_down() {
    let (world, Some(s3)) = (World::new().await, S3::start().await) else { return };
    let stream = open(s3.builder(&world.server.url(), "down")).await;
    stream.set_policy(keep(0)).await.unwrap();
    fill(&stream, 0..10).await;
    stream.sweep().await.unwrap();
    let live = fill(&stream, 10..15).await;
    s3.proxy.set_rule(|_| testkit::Fault::Fail);
    assert_eq!(ids(stream.read(live[0]..)).await, live);
    assert_eq!(until_error(stream.read(..)).await.1.kind(), ErrorKind::Unavailable);

    // A new connection may lead to a server that lacks archived events, which only the store can show.
    world.run("CLIENT KILL TYPE normal SKIPME yes").await;
    assert_eq!(until_error(stream.read(live[0]..)).await.1.kind(), ErrorKind::Unavailable);
}
