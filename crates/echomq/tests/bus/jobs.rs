//! The work queue, on the protocol's own keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use echomq::{Backoff, BrandedId, ErrorKind, Job, JobState, Minter, NewJob, Queue, Timestamp, Verdict};
use futures::TryStreamExt;
use testkit::{Proxy, eventually};
use tokio::sync::Semaphore;

use crate::support::*;

async fn queue(world: &World) -> Queue {
    world.bus().await.queue("test").unwrap()
}

fn job_number(job: &Job) -> u64 {
    job.text().unwrap().parse().unwrap()
}

async fn row(world: &World, id: BrandedId) -> BTreeMap<String, String> {
    world.stock.run(&["HGETALL", &format!("emq:{{test}}:job:{id}")]).await
}

#[tokio::test]
async fn a_job_is_on_the_wire_as_the_protocol_says_and_goes_on_completion() {
    let world = World::new().await;
    let queue = queue(&world).await;
    let id = queue.enqueue("7").await.unwrap().id;
    let expected = [("attempts", "0"), ("payload", "7"), ("state", "pending")];
    assert_eq!(row(&world, id).await, expected.map(|(name, value)| (name.into(), value.into())).into());
    assert_eq!(world.stock.run::<u64>(&["ZSCORE", "emq:{test}:pending", &id.to_string()]).await, 0);
    assert!(queue.enqueue(NewJob::new("other").with_id(id)).await.unwrap().duplicate);
    assert_eq!(row(&world, id).await["payload"], "7");

    queue
        .worker()
        .drain()
        .run(|job| async move { assert_eq!((job.id(), job.attempt()), (id, 1)) })
        .await
        .unwrap();
    assert_eq!(
        (
            row(&world, id).await.len(),
            world.stock.run::<u64>(&["HGET", "emq:{test}:metrics:completed", "count"]).await
        ),
        (0, 1)
    );
    assert_eq!(world.bus().await.queues().await.unwrap(), ["test"]);
}

#[tokio::test]
async fn a_lost_reply_enqueues_once_and_a_minted_id_that_collides_is_moved() {
    let world = World::new().await;
    let (proxy, now) = (Proxy::to(world.server.port()).await, Timestamp::now());
    let mut all = Vec::new();
    for _ in 0..2 {
        let same_ids = Minter::for_node(1).unwrap().with_clock(move || now);
        let queue =
            world.builder().url(proxy.url()).minter(same_ids).connect().await.unwrap().queue("test").unwrap();
        proxy.drop_reply_to(b"needle");
        all.extend(queue.enqueue_all(["needle"; 3]).await.unwrap());
    }
    assert!(all.iter().all(|job| !job.duplicate));
    assert_eq!(queue(&world).await.info().await.unwrap().pending, 6);
}

#[tokio::test]
async fn events_and_jobs_land_together_or_not_at_all() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.append(numbered(0)).expect(None).enqueue("a").enqueue("b").await.unwrap();
    fails(stream.append(numbered(1)).expect(None).enqueue("c").await, ErrorKind::Conflict);
    world.run("SET emq:{test}:schedule text").await;
    fails(stream.append(numbered(2)).enqueue("d").await, ErrorKind::Invalid);
    assert_eq!((world.len().await, world.stock.run::<u64>(&["ZCARD", "emq:{test}:pending"]).await), (1, 2));
}

#[tokio::test]
async fn a_later_job_waits_for_its_time_and_a_paused_queue_gives_none() {
    let world = World::new().await;
    let (queue, seen, start) = (queue(&world).await, Seen::default(), Timestamp::now());
    world.run("HSET emq:{test}:meta paused 1").await;
    queue.enqueue_all([NewJob::new("1").delay(MS * 400), NewJob::new("0").at(start)]).await.unwrap();
    let worker = queue.worker().drain().run(|job| {
        assert!(job_number(&job) == 0 || Timestamp::now() >= start + MS * 399);
        seen.note(job_number(&job), job.attempt());
        async {}
    });
    let resume = async {
        eventually("the worker to block", async || {
            world.stock.run::<String>(&["INFO", "clients"]).await.contains("blocked_clients:1")
        })
        .await;
        // A job that is due and may not start must not have the worker ask again and again.
        let before = world.stock.calls("evalsha").await;
        tokio::time::sleep(MS * 200).await;
        assert!(world.stock.calls("evalsha").await - before < 20);
        assert_eq!(seen.all(), []);
        world.run("HDEL emq:{test}:meta paused").await;
    };
    tokio::join!(worker, resume).0.unwrap();
    assert_eq!(seen.sorted(), [0, 1]);
    assert!(seen.all().iter().all(|(_, attempt)| *attempt == 1));
}

#[tokio::test]
async fn a_failing_job_dies_after_its_attempts_and_can_be_retried() {
    let world = World::new().await;
    let (queue, seen) = (queue(&world).await, Seen::default());
    let id = queue.enqueue("0").await.unwrap().id;
    let work = || {
        queue.worker().max_attempts(3).backoff(Backoff::new(MS, MS)).drain().run(|job| {
            seen.note(0, job.attempt());
            async move { Err::<(), _>(format!("failed {}", job.attempt())) }
        })
    };
    work().await.unwrap();
    let dead: Vec<_> = queue.dead_jobs().try_collect().await.unwrap();
    assert_eq!(
        dead.iter().map(|job| (job.id, job.attempts, &*job.error)).collect::<Vec<_>>(),
        [(id, 3, "failed 3")]
    );
    assert!(queue.retry(id).await.unwrap() && !queue.retry(id).await.unwrap());
    work().await.unwrap();
    assert_eq!(seen.all().iter().map(|(_, attempt)| *attempt).collect::<Vec<_>>(), [1, 2, 3, 1, 2, 3]);
    assert_eq!((queue.info().await.unwrap().failed, queue.retry_all().await.unwrap()), (2, 1));
}

#[tokio::test]
async fn a_heartbeat_keeps_a_lease_and_a_stale_holder_cannot_settle() {
    let world = World::new().await;
    let proxy = Proxy::to(world.server.port()).await;
    let cut_off = world.builder().url(proxy.url()).connect().await.unwrap().queue("test").unwrap();
    let (queue, seen) = (queue(&world).await, Seen::default());
    let id = queue.enqueue("0").await.unwrap().id;
    let gates = [(); 2].map(|()| Arc::new(Semaphore::new(0)));
    let handler = |job: Job| {
        seen.note(0, job.attempt());
        let gate = Arc::clone(&gates[job.attempt() as usize - 1]);
        async move {
            gate.acquire().await.unwrap().forget();
            if job.attempt() == 1 { Verdict::GiveUp("stale".into()) } else { Verdict::Done }
        }
    };
    let waiting = seen.clone();
    let stale = async {
        cut_off
            .worker()
            .claim_after(MS * 800)
            .until(async move { waiting.reach(2).await })
            .run(handler)
            .await
            .unwrap();
        assert_eq!(row(&world, id).await["state"], "active");
        gates[1].add_permits(1);
    };
    let rival = async {
        seen.reach(1).await;
        queue.worker().claim_after(MS * 800).drain().run(handler).await.unwrap();
    };
    let network = async {
        tokio::time::sleep(MS * 2000).await;
        assert_eq!(seen.all().len(), 1, "the lease was kept for longer than its length");
        proxy.set_down(true);
        seen.reach(2).await;
        proxy.set_down(false);
        gates[0].add_permits(1);
    };
    tokio::join!(stale, rival, network);
    let info = queue.info().await.unwrap();
    assert_eq!((info.completed, info.dead), (1, 0));
}

#[tokio::test]
async fn a_row_of_a_lane_or_flow_is_left_as_it_was() {
    let world = World::new().await;
    let queue = queue(&world).await;
    let id = queue.enqueue("0").await.unwrap().id;
    world.run(&format!("HSET emq:{{test}}:job:{id} group lane-1")).await;
    let before = row(&world, id).await;
    assert!(fails(queue.worker().run(|_| async {}).await, ErrorKind::Incompatible).contains(&id.to_string()));
    assert_eq!((row(&world, id).await, queue.info().await.unwrap().pending), (before, 1));

    world.run("HSET emq:{test}:job:ABC state pending attempts 0 payload x").await;
    world.run("ZADD emq:{test}:pending 0 ABC").await;
    assert!(fails(queue.worker().run(|_| async {}).await, ErrorKind::Incompatible).contains("ABC"));
    assert_eq!(queue.info().await.unwrap().pending, 2);
}

#[tokio::test]
async fn jobs_are_listed_by_state_from_any_place() {
    let world = World::new().await;
    let queue = queue(&world).await;
    let listed = async |state, place| queue.jobs(state, place).try_collect::<Vec<_>>().await.unwrap();
    queue.enqueue("doomed").await.unwrap();
    queue.worker().drain().run(|_| async { Verdict::GiveUp("no".into()) }).await.unwrap();
    let enqueued = queue.enqueue_all((0..40).map(|n| n.to_string())).await.unwrap();
    let later =
        queue.enqueue(NewJob::new("later").key("k").delay(std::time::Duration::from_secs(60))).await.unwrap();
    let due = Timestamp::from_second(4_000_000_000).unwrap();
    queue.reschedule(later.id, due).await.unwrap();

    let pending: Vec<_> = listed(JobState::Pending, 3).await.iter().map(|job| job.id).collect();
    assert_eq!(pending, enqueued[3..].iter().map(|job| job.id).collect::<Vec<_>>());
    let [scheduled] = &listed(JobState::Scheduled, 0).await[..] else { panic!("one job is scheduled") };
    assert_eq!((scheduled.key.as_deref(), scheduled.due), (Some("k"), Some(due)));
    let [dead] = &listed(JobState::Dead, 0).await[..] else { panic!("one job is dead") };
    assert_eq!((&dead.payload[..], dead.attempts, dead.error.as_deref()), (&b"doomed"[..], 1, Some("no")));
    assert!(
        listed(JobState::Active, 0).await.is_empty() && listed(JobState::Pending, u64::MAX).await.is_empty()
    );
}
