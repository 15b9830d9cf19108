//! State that follows the log saves snapshots as it goes, and can come back from a rollback by itself.

use echomq::{ErrorKind, Event, EventId, Fold, GapCause, Policy};
use serde::{Deserialize, Serialize};
use testkit::eventually;

use crate::state::{Digest, replay};
use crate::support::*;

#[path = "../../examples/shop/read_model.rs"]
mod read_model;
use crate::chaos::shop::order;

#[tokio::test]
async fn a_running_projection_saves_snapshots_of_what_has_been_archived() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0)).await.unwrap();
    let projection = stream.fold::<Digest<11>>().snapshot_every(100).follow().await.unwrap();
    let ids = fill_with(&stream, 0..150, |n| with_key(n, n % 3)).await;
    projection.wait_for(ids[149], MS * 30_000).await.unwrap();
    let snapshots = || files(world.archive.path(), "-v11/");
    assert_eq!(snapshots().len(), 0);

    stream.sweep().await.unwrap();
    // A file is written under a temporary name first.
    let is_saved = |file: &std::path::PathBuf| file.extension().is_some_and(|extension| extension == "json");
    eventually("a snapshot", async || snapshots().iter().any(is_saved)).await;
    let saved = Vec::from_iter(snapshots().into_iter().filter(is_saved));
    assert!(saved[0].ends_with(format!("{}.json", ids[99].entry())), "{saved:?}");
    assert_eq!(stream.fold::<Digest<11>>().await.unwrap().state, replay(&events(stream.read(..)).await));
}

#[tokio::test]
async fn a_projection_and_a_table_that_are_told_to_rebuild_forget_what_a_rollback_took() {
    let mut world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(Policy::archive()).await.unwrap();
    let projection = stream.fold::<Digest<12>>().rebuild_after_rollback().follow().await.unwrap();
    let table = stream.table("k").rebuild_after_rollback().follow().await.unwrap();
    let add = async |n, key| {
        let id = stream.append(with_key(n, key)).await.unwrap();
        eventually("both to have it", async || {
            projection.read(|folded| folded.id == Some(id)).unwrap_or(false)
                && table.read(|rows| rows.id == Some(id)).unwrap_or(false)
        })
        .await;
    };
    add(1, "kept").await;
    stream.sweep().await.unwrap();
    world.run("SAVE").await;

    for is_wipe in [false, true] {
        add(2, "lost").await;
        if is_wipe {
            world.run("FLUSHALL").await
        } else {
            world.restart().await
        }
        add(3, "kept").await;
        assert_eq!(
            projection.read(|folded| folded.state.clone()).unwrap(),
            replay(&events(stream.read(..)).await)
        );
        assert_eq!(table.get("lost").unwrap(), None);
    }
}

#[tokio::test]
async fn a_fold_is_given_only_its_listed_fields_in_both_tiers() {
    #[derive(Default, PartialEq, Serialize, Deserialize)]
    struct Names(Vec<String>);
    impl Fold for Names {
        const NAME: &str = "names";
        const VERSION: u32 = 1;
        const FIELDS: Option<&[&str]> = Some(&["n", "id"]);
        type Event = Event;
        fn apply(&mut self, event: Event, _: EventId) {
            self.0.extend(event.fields().map(|field| String::from_utf8_lossy(field.name()).into_owned()));
        }
    }
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0)).await.unwrap();
    stream
        .append(with_key(1, "a").field("id", "mine").field("binary", [0xff]).field("~odd", ""))
        .await
        .unwrap();
    world.run(&format!("XADD {KEY} * k b id theirs")).await;
    for _ in 0..2 {
        assert_eq!(stream.fold::<Names>().await.unwrap().state.0, ["n", "id", "id"]);
        stream.sweep().await.unwrap();
    }
}

#[tokio::test]
async fn the_sqlite_read_model_resumes_from_its_position_and_starts_again_after_a_rollback() {
    let mut world = World::new().await;
    let (stream, folder) = (world.log().await, tempfile::tempdir().unwrap());
    let place = async |number| {
        stream.append([("type", "Placed"), ("order", number), ("shelf", "a"), ("count", "1")]).await.unwrap()
    };
    let orders = async || {
        let mut model = read_model::ReadModel::open(&folder.path().join("orders.sqlite")).unwrap();
        model.catch_up(&stream).await.unwrap();
        model.orders_by_status().unwrap()[0].1
    };
    place("first").await;
    assert_eq!(orders().await, 1);
    world.run("SAVE").await;
    place("second").await;
    let lost = place("third").await;
    assert_eq!(orders().await, 3);

    world.restart().await;
    place("fourth").await;
    let error = until_error(stream.read(..).resume_after(lost)).await.1;
    assert_eq!((error.kind(), error.gap().unwrap().cause), (ErrorKind::HistoryMissing, GapCause::RolledBack));
    assert_eq!(orders().await, 2);
}
