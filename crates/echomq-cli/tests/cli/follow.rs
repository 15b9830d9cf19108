//! A follower catches up through the archive, waits on the tail, and resumes by its cursor.

use testkit::Signal;

use crate::harness::Emq;

#[tokio::test]
async fn a_killed_follower_resumes_by_its_cursor_and_misses_nothing() {
    let emq = Emq::start().await;
    let mut ids = emq.fill("s", 30_000).await;
    emq.sweep_down_to("s", 100).await;
    let _archiver = emq.spawn("serve --tick 20ms --log-level warn");
    let mut first = emq.spawn("read s --follow --cursor c");
    for place in 0..15_000 {
        assert_eq!(first.event().await["id"], ids[place]);
        if place % 3000 == 0 {
            ids.extend(emq.fill("s", 500).await);
        }
    }
    first.child.kill();
    let mut printed = 15_000;
    while first.line().await.is_some_and(|line| line.ends_with("}}")) {
        printed += 1;
    }

    let mut second = emq.spawn("read s --follow --cursor c");
    let resumed = second.event().await;
    let place = ids.iter().position(|id| resumed["id"] == *id).unwrap();
    assert!(0 < place && place <= printed, "resumed at {place} after {printed}");
    let mut next = place + 1;
    for _ in 0..10 {
        ids.extend(emq.fill("s", 500).await);
        for id in &ids[next..] {
            assert_eq!(second.event().await["id"], *id);
        }
        next = ids.len();
    }
    second.child.signal(Signal::SIGTERM);
    assert!(second.child.wait().await.success());
    assert_eq!(emq.ok("read s --cursor c").await, "");
    assert_eq!(emq.json("info s").await["groups"], serde_json::json!([]));
}

#[tokio::test]
async fn a_cursor_pages_through_a_stream() {
    let emq = Emq::start().await;
    for page in emq.fill("s", 5).await.chunks(2) {
        let events = emq.rows("read s --cursor c --count 2").await;
        assert_eq!(events.iter().map(|event| event["id"].as_str().unwrap()).collect::<Vec<_>>(), page);
    }
}
