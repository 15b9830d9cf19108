//! Members and workers in processes of their own, killed outright.

use std::collections::HashSet;
use std::path::Path;

use echomq::{Bus, Start};
use futures::TryStreamExt;
use testkit::{Child, eventually};

use crate::support::*;

const COUNT: u64 = 100_000;

/// In a child: the bus and the journal that its parent named.
async fn as_child() -> Option<(Bus, Journal)> {
    let role = testkit::role()?;
    let (url, archive) = role.split_once(' ').unwrap();
    Some((
        Bus::builder().url(url).archive(archive).connect().await.unwrap(),
        Journal::at(Path::new(archive).join("journal")),
    ))
}

fn child(world: &World) -> Child {
    Child::spawn(testkit::respawn(&format!("{} {}", world.server.url(), world.archive.path().display())))
}

/// Keeps three children at work until they have drained it, and kills one each time that they get on a little.
async fn kill_at_random(world: &World) {
    let journal = world.archive.path().join("journal");
    let written = || journal.metadata().map_or(0, |file| file.len());
    let (mut children, mut rng) = ([(); 3].map(|()| child(world)), fastrand::Rng::with_seed(3));
    for kill in 1..=12 {
        let mark = kill * 40_000 + rng.u64(..20_000);
        eventually("progress", async || written() > mark).await;
        children[rng.usize(..3)] = child(world);
    }
    for mut child in children {
        assert!(child.wait().await.success());
    }
    assert_eq!(Journal::lines(&journal).into_iter().collect::<HashSet<_>>().len() as u64, COUNT);
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_members_lose_no_event_while_sweeps_pass_them() {
    if let Some((bus, journal)) = as_child().await {
        let member = log(&bus)
            .group("g", Start::Beginning)
            .concurrency(64)
            .claim_after(MS * 500)
            .max_attempts(50)
            .drain();
        return member.run(|event| noted(&journal, number(&event))).await.unwrap();
    }
    let world = World::new().await;
    let bus = world.bus().await;
    let stream = log(&bus);
    stream.set_policy(keep(COUNT * 3 / 4)).await.unwrap();
    fill(&stream, 0..COUNT).await;
    stream.sweep().await.unwrap();
    let sweep = async {
        for kept in (0..15).rev() {
            stream.set_policy(keep(kept * 5000).pass_groups(kept % 3 == 0)).await.unwrap();
            stream.sweep().await.unwrap();
            tokio::time::sleep(MS * 300).await;
        }
    };
    tokio::join!(kill_at_random(&world), sweep);
    let group = stream.groups().await.unwrap().remove(0);
    assert_eq!((group.lag, group.pending, group.dead, group.lost), (Some(0), 0, 0, vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_workers_lose_no_job() {
    if let Some((bus, journal)) = as_child().await {
        let worker = bus
            .queue("test")
            .unwrap()
            .worker()
            .concurrency(64)
            .claim_after(MS * 500)
            .max_attempts(50)
            .drain();
        return worker.run(|job| noted(&journal, job.text().unwrap())).await.unwrap();
    }
    let world = World::new().await;
    let queue = world.bus().await.queue("test").unwrap();
    for batch in upto(0..COUNT).chunks(5000) {
        queue.enqueue_all(batch.iter().map(u64::to_string)).await.unwrap();
    }
    kill_at_random(&world).await;
    let info = queue.info().await.unwrap();
    assert_eq!((info.completed, info.pending + info.active + info.scheduled + info.dead), (COUNT, 0));
}

#[tokio::test]
async fn an_event_that_kills_its_process_gets_exactly_its_attempts_and_takes_no_other_with_it() {
    if let Some((bus, journal)) = as_child().await {
        let member =
            log(&bus).group("g", Start::Beginning).member("m").concurrency(4).max_attempts(3).drain();
        let handler = |event: echomq::Delivery| {
            if number(&event) == 50 {
                journal.write(event.attempt());
                std::process::exit(9);
            }
            async {}
        };
        return member.run(handler).await.unwrap();
    }
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..100).await;
    while child(&world).wait().await.code() == Some(9) {}
    assert_eq!(Journal::lines(world.archive.path().join("journal")), ["1", "2", "3"]);
    let dead: Vec<_> =
        stream.dead_letters("g").map_ok(|letter| number(&letter.event)).try_collect().await.unwrap();
    assert_eq!((dead, stream.groups().await.unwrap()[0].pending), (vec![50], 0));
}

fn noted(journal: &Journal, line: impl std::fmt::Display) -> std::future::Ready<()> {
    journal.write(line);
    std::future::ready(())
}
