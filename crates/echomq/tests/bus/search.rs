//! A search gives the same events from either tier, and reads only the row groups that may hold them.

use std::time::Duration;

use echomq::{ColumnType, Condition, Events, NewEvent, Policy, Window};
use futures::TryStreamExt;
use serde_json::json;

use crate::support::*;

fn order(n: u64) -> NewEvent {
    let country = ["SE", "NO", "DK"][n as usize % 3];
    let note = if n.is_multiple_of(2) { json!(null) } else { json!("null") };
    NewEvent::encode(&json!({"n": n, "k": format!("key-{}", n * 7919 % 40_000), "user": {"country": country}, "note": note})).unwrap()
}

fn search(events: Events, conditions: &str) -> Events {
    conditions.split(' ').map(|text| text.parse::<Condition>().unwrap()).fold(events, Events::matching)
}

#[tokio::test]
async fn a_search_gives_the_same_events_live_archived_and_with_typed_columns() {
    let world = World::new().await;
    let stream = world.log().await;
    fill_with(&stream, 0..300, order).await;
    let typed = keep(0).column("n", ColumnType::Int).column("user.country", ColumnType::Text);
    for policy in [Policy::archive(), keep(100), typed] {
        for (conditions, expected) in [
            ("n>=290 user.country=SE", vec![291, 294, 297]),
            ("n<3 user.country!=SE", vec![1, 2]),
            ("n<4 note=null", vec![1, 3]),
            ("n=1.5e2", vec![150]),
            ("missing!=1", vec![]),
        ] {
            assert_eq!(numbers(search(stream.read(..), conditions)).await, expected, "{conditions}");
            assert_eq!(search(stream.read(..), conditions).total().await.unwrap(), expected.len() as u64);
        }
        assert_eq!(
            numbers(search(stream.read(..), "user.country=NO n<250").reverse().limit(2)).await,
            [247, 244]
        );
        let rows = stream.table("user.country").matching("n<100".parse().unwrap()).await.unwrap().state;
        assert_eq!(Vec::from_iter(rows.iter().map(|(_, event)| number(event))), [98, 97, 99]);

        stream.set_policy(policy).await.unwrap();
        stream.sweep().await.unwrap();
    }
    assert_eq!(numbers(search(stream.read(..), "n>=290 user.country=SE note=null")).await, [291, 297]);
}

#[tokio::test]
async fn a_search_skips_row_groups_by_their_statistics_and_bloom_filters() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).key_field("k").column("n", ColumnType::Int)).await.unwrap();
    fill_with(&stream, 0..40_000, order).await;
    stream.sweep().await.unwrap();
    for (conditions, found, row_groups) in [
        ("n>39990", 9, 1),
        ("k=key-7919", 1, 1),
        ("k>z", 0, 0),
        ("absent=1", 0, 0),
        ("user.country=FI", 0, 5),
    ] {
        let mut read = search(stream.read(..), conditions);
        let events: Vec<_> = (&mut read).try_collect().await.unwrap();
        assert_eq!((events.len(), read.cost().row_groups), (found, row_groups), "{conditions}");
    }
}

#[tokio::test]
async fn a_search_follows_and_a_table_of_one_keeps_up_with_events_that_do_not_match() {
    let world = World::new().await;
    let stream = world.log().await;
    let mut swedes = search(stream.read(..), "user.country=SE").follow();
    let table = stream.table("user.country").matching("n<2".parse().unwrap()).follow().await.unwrap();
    let ids = fill_with(&stream, 1..5, order).await;
    assert_eq!(number(&swedes.try_next().await.unwrap().unwrap()), 3);
    assert_eq!(table.get_at_least("NO", ids[3], MS * 30_000).await.unwrap().as_ref().map(number), Some(1));
}

#[tokio::test]
async fn a_search_by_time_finds_every_spelling_and_skips_by_a_typed_column() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).key_field("at")).await.unwrap();
    for (n, at) in (0..).zip(["2026-03-01 10:30+01:00", "2026-03-02T09:30:00Z"]) {
        stream.append(numbered(n).field("at", at)).await.unwrap();
        stream.sweep().await.unwrap();
    }
    for row_groups in [2, 1] {
        let mut read = search(stream.read(..), "at=2026-03-01T09:30Z");
        let events: Vec<_> = (&mut read).try_collect().await.unwrap();
        assert_eq!(
            (Vec::from_iter(events.iter().map(number)), read.cost().row_groups),
            (vec![0], row_groups)
        );
        stream.set_policy(keep(0).key_field("at").column("at", ColumnType::Timestamp)).await.unwrap();
        stream.sweep().await.unwrap();
    }
}

#[tokio::test]
async fn a_search_with_a_time_limit_goes_on_from_where_it_stopped() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0)).await.unwrap();
    // A search for these has parts with no match, with one, and with several.
    let rare = |n| {
        numbered(n).field("rare", if [0, 99, 100, 350, 399, 400, 4999].contains(&n) { "yes" } else { "no" })
    };
    for segment in 0..4 {
        fill_with(&stream, segment * 100..(segment + 1) * 100, rare).await;
        stream.sweep().await.unwrap();
    }
    fill_with(&stream, 400..5000, rare).await;

    for reverse in [false, true] {
        let (mut found, mut parts) = (Vec::new(), 0);
        let mut rest = Some(Window::ALL);
        while let Some(window) = rest {
            let part = search(stream.read(window), "rare=yes").time_limit(Duration::ZERO);
            let mut part = if reverse { part.reverse() } else { part };
            while let Some(event) = part.try_next().await.unwrap() {
                found.push(number(&event));
            }
            rest = part.stopped_at().map(|id| if reverse { window.before(id) } else { window.after(id) });
            parts += 1;
        }
        if reverse {
            found.reverse();
        }
        assert_eq!(found, [0, 99, 100, 350, 399, 400, 4999]);
        assert!(parts > stream.segments().await.unwrap().len(), "{parts} parts");
    }
    assert_eq!(search(stream.read(..), "rare=yes").time_limit(Duration::ZERO).total().await.unwrap(), 7);
}
