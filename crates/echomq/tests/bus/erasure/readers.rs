//! Whoever is reading while events are erased passes over them, and whoever has built state on them builds it again.

use echomq::{Selection, Start};
use futures::TryStreamExt;
use testkit::eventually;

use super::{CountByKey, PERSON, Visits, event, is_persons, person};
use crate::support::*;

async fn filled(world: &World, events: u64) -> (echomq::Stream, Vec<echomq::EventId>) {
    let stream = world.log().await;
    stream.set_policy(keep(20).pass_groups(true).key_field("k")).await.unwrap();
    let ids = fill_with(&stream, 0..events, event).await;
    (stream, ids)
}

#[tokio::test]
async fn a_cursor_and_a_follower_that_stand_on_an_erased_event_go_on() {
    let world = World::new().await;
    let (stream, _) = filled(&world, 8).await;
    let mut with_cursor = stream.read(..).cursor("c");
    assert_eq!(with_cursor.next_batch().await.unwrap().unwrap().len(), 8);
    with_cursor.save_cursor().await.unwrap();
    let mut follower = stream.read(..).follow();
    assert_eq!(follower.next_batch().await.unwrap().unwrap().len(), 8);

    world.log().await.erase(&person()).await.unwrap();
    // A new connection has the follower look for the last event that it was given.
    world.run("CLIENT KILL TYPE normal").await;
    fill_with(&world.log().await, 8..9, event).await;
    assert_eq!(number(&follower.try_next().await.unwrap().unwrap()), 8);
    assert_eq!(numbers(stream.read(..).cursor("c")).await, [8]);
}

#[tokio::test]
async fn tables_projections_snapshots_and_cached_entities_are_built_again() {
    let world = World::new().await;
    let (stream, ids) = filled(&world, 100).await;
    stream.sweep().await.unwrap();
    let table = stream.table("k").follow().await.unwrap();
    let projection = stream.fold::<CountByKey>().snapshot_every(10).follow().await.unwrap();
    let entities = stream.entities::<Visits>().cached(10).snapshot_every(1);
    assert_eq!(entities.get(PERSON).load().await.unwrap().state.0, 2);

    // The key's last event stays, so only the erasure's generation shows that the states are stale.
    let eraser = world.log().await;
    eraser.erase(&Selection::Ids(vec![ids[7]])).await.unwrap();
    assert_eq!(entities.get(PERSON).load().await.unwrap().state.0, 1);
    assert_eq!(stream.fold::<CountByKey>().snapshot_every(10).await.unwrap().state.0[PERSON], 1);

    eraser.erase(&person()).await.unwrap();
    let later = fill_with(&eraser, 100..101, event).await[0];
    assert_eq!(table.get_at_least(PERSON, later, MS * 30_000).await.unwrap(), None);
    projection.wait_for(later, MS * 30_000).await.unwrap();
    assert_eq!(projection.read(|folded| folded.state.0.get(PERSON).copied()).unwrap(), None);
    assert_eq!(entities.get(PERSON).load().await.unwrap().id, None);
}

#[tokio::test]
async fn a_member_that_has_read_its_backlog_ahead_is_not_given_what_is_erased_meanwhile() {
    let world = World::new().await;
    let (stream, _) = filled(&world, 3000).await;
    stream.sweep().await.unwrap();
    let seen = Seen::default();
    let has_erased = std::sync::Arc::new(tokio::sync::Semaphore::new(0));
    let handler = {
        let (seen, has_erased) = (seen.clone(), has_erased.clone());
        move |delivery: echomq::Delivery| {
            seen.note(number(&delivery), 1);
            let has_erased = has_erased.clone();
            async move { drop(has_erased.acquire().await.unwrap()) }
        }
    };
    let member = tokio::spawn(stream.group("g", Start::Beginning).drain().run(handler));
    eventually("the first delivery", async || !seen.numbers().is_empty()).await;

    world.log().await.erase(&person()).await.unwrap();
    has_erased.add_permits(1);
    member.await.unwrap().unwrap();
    assert_eq!(seen.numbers(), Vec::from_iter((0..3000).filter(|n| !is_persons(*n))));
    assert_eq!(stream.groups().await.unwrap()[0].lost, []);
}
