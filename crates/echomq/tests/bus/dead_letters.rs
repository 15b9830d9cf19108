//! Dead letters of archived streams take little memory, however large their events are.

use echomq::{Start, Stream, Verdict};
use futures::TryStreamExt;
use testkit::Valkey;

use crate::support::*;

const EVENT_BYTES: usize = 200_000;

async fn give_up_on(stream: &Stream, numbers: std::ops::Range<u64>) {
    fill_with(stream, numbers, |n| numbered(n).field("body", "x".repeat(EVENT_BYTES))).await;
    let member = stream.group("g", Start::Beginning).drain();
    member.run(|_| async { Verdict::GiveUp("no".into()) }).await.unwrap();
}

#[tokio::test]
async fn more_dead_letters_than_the_server_could_hold_are_all_listed_and_redriven() {
    let world = World::on(Valkey::with(&["--maxmemory", "10mb"]).await).await;
    let stream = world.log().await;
    stream.set_policy(keep(0)).await.unwrap();
    for round in 0..20 {
        give_up_on(&stream, round * 5..round * 5 + 5).await;
        stream.sweep().await.unwrap();
    }
    assert!(world.bus().await.connector().used_memory().await.unwrap() < 6 << 20);
    assert_eq!(stream.groups().await.unwrap()[0].dead, 100);
    assert_eq!(world.bus().await.streams().await.unwrap(), [stream.name().clone()]);

    let letters: Vec<_> = stream.dead_letters("g").try_collect().await.unwrap();
    assert_eq!(letters.iter().map(|letter| number(&letter.event)).collect::<Vec<_>>(), upto(0..100));
    for letter in letters {
        assert_eq!((letter.event.get("body").unwrap().len(), &*letter.error), (EVENT_BYTES, "no"));
    }

    assert_eq!(stream.redrive("g").await.unwrap(), 100);
    assert_eq!(drain(stream.group("g", Start::Existing)).await, upto(0..100));
}

#[tokio::test]
async fn a_dead_letter_keeps_its_copy_if_the_archive_will_never_have_the_event() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0)).await.unwrap();
    give_up_on(&stream, 0..10).await;
    stream.sweep().await.unwrap();
    stream.set_policy(echomq::Policy::discard().max_len(0)).await.unwrap();
    give_up_on(&stream, 10..20).await;
    stream.sweep().await.unwrap();

    let letters = stream.dead_letters("g").map_ok(|letter| number(&letter.event));
    assert_eq!(letters.try_collect::<Vec<_>>().await.unwrap(), upto(0..20));
}

#[tokio::test]
async fn dead_letters_are_found_by_place_and_by_event() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0)).await.unwrap();
    let ids = fill(&stream, 0..40).await;
    for error in ["first", "second"] {
        let member = stream.group("g", Start::Beginning).drain();
        member.run(move |_| async move { Verdict::GiveUp(error.into()) }).await.unwrap();
        stream.sweep().await.unwrap();
        stream.seek_group("g", Start::Beginning).await.unwrap();
    }
    let last_three: Vec<_> = stream.dead_letters_from("g", 77).try_collect().await.unwrap();
    assert_eq!(last_three.iter().map(|letter| number(&letter.event)).collect::<Vec<_>>(), [37, 38, 39]);

    let letter = stream.dead_letter("g", ids[7]).await.unwrap().unwrap();
    assert_eq!((number(&letter.event), &*letter.error), (7, "second"));
    assert!(stream.dead_letter("g", entry(1, 1)).await.unwrap().is_none());
    fails(stream.dead_letters_from("absent", 5).try_next().await, echomq::ErrorKind::NotFound);
}
