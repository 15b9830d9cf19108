//! Pulled deliveries, batches, verdicts with a delay, and the limits on how long a handler may take.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use echomq::{Backoff, Delivery, ErrorKind, Start, Verdict};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use crate::support::*;

const HOUR: std::time::Duration = std::time::Duration::from_secs(3600);

#[tokio::test]
async fn pulled_deliveries_are_settled_by_their_holders_in_any_order() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..3).await;
    let group = stream.group("g", Start::Beginning).concurrency(3).backoff(Backoff::new(MS, MS));
    let mut deliveries = group.drain().deliveries();
    let mut next = async || deliveries.try_next().await.unwrap();
    let [first, second, third] = [next().await, next().await, next().await].map(Option::unwrap);

    tokio::spawn(async move { third.ack() }).await.unwrap();
    second.settle(Verdict::GiveUp("bad".into()));
    drop(first);
    let again = next().await.unwrap();
    assert_eq!((number(&again), again.attempt()), (0, 2));
    again.ack();
    assert!(next().await.is_none());

    let group = &stream.groups().await.unwrap()[0];
    assert_eq!((group.pending, group.dead), (0, 1));
    fails(stream.group("absent", Start::Existing).deliveries().try_next().await, ErrorKind::NotFound);
}

#[tokio::test]
async fn closing_a_pull_settles_what_was_taken_and_costs_the_rest_no_attempt() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..20).await;
    let group = || stream.group("g", Start::Beginning).concurrency(8).max_attempts(1);
    let mut deliveries = group().deliveries();
    deliveries.try_next().await.unwrap().unwrap().ack();
    deliveries.close().await.unwrap();

    let seen = Seen::default();
    group().drain().run(seen.handler()).await.unwrap();
    assert_eq!(seen.sorted(), upto(1..20));
    assert!(seen.all().iter().all(|(_, attempt)| *attempt == 1));
}

#[tokio::test]
async fn a_failed_batch_is_tried_again_one_at_a_time_so_that_only_the_poison_dies() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..500).await;
    let done = Arc::new(Mutex::new(Vec::new()));
    let handler = |batch: Vec<Delivery>| {
        let numbers: Vec<_> = batch.iter().map(|event| number(event)).collect();
        let is_poisoned = numbers.contains(&333);
        if !is_poisoned {
            done.lock().unwrap().push(numbers);
        }
        async move { if is_poisoned { Verdict::GiveUp("poison".into()) } else { Verdict::Done } }
    };
    stream.group("g", Start::Beginning).max_attempts(1).drain().run_batches(50, handler).await.unwrap();

    let done = done.lock().unwrap().clone();
    assert_eq!(done.iter().map(Vec::len).max(), Some(50));
    let mut numbers = done.concat();
    numbers.sort();
    assert_eq!(numbers, [upto(0..333), upto(334..500)].concat());
    let dead: Vec<_> =
        stream.dead_letters("g").map_ok(|letter| number(&letter.event)).try_collect().await.unwrap();
    assert_eq!(dead, [333]);
}

#[tokio::test]
async fn a_verdicts_own_delay_takes_the_place_of_the_backoff_for_events_and_jobs() {
    let world = World::new().await;
    let bus = world.bus().await;
    let verdict = async |attempt| {
        if attempt < 3 { Verdict::RetryAfter(MS * 100, "busy".into()) } else { Verdict::Done }
    };
    let never = Backoff::new(HOUR, HOUR);
    fill(&log(&bus), 0..1).await;
    bus.queue("test").unwrap().enqueue("job").await.unwrap();

    let began = Instant::now();
    let group = log(&bus).group("g", Start::Beginning).backoff(never);
    group.drain().run(|event| verdict(event.attempt())).await.unwrap();
    let worker = bus.queue("test").unwrap().worker().backoff(never).max_attempts(2);
    worker.drain().run(|job| verdict(job.attempt())).await.unwrap();
    assert!(began.elapsed() >= MS * 299);
    assert_eq!(bus.queue("test").unwrap().info().await.unwrap().dead, 1);
}

#[tokio::test]
async fn a_handler_that_hangs_is_cut_off_by_its_timeout() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..1).await;
    let group = stream.group("g", Start::Beginning).max_attempts(2).backoff(Backoff::new(MS, MS));
    group.timeout(MS * 20).drain().run(|_| pending::<()>()).await.unwrap();
    let letter = stream.dead_letters("g").try_next().await.unwrap().unwrap();
    assert_eq!((letter.attempts, &*letter.error), (2, "the handler did not finish in 20ms"));
}

#[tokio::test]
async fn stopping_has_a_deadline_after_which_the_work_goes_to_others() {
    let world = World::new().await;
    let (stream, queue) = (world.log().await, world.bus().await.queue("test").unwrap());
    fill(&stream, 0..2).await;
    queue.enqueue("job").await.unwrap();
    let stop_and_hang = |stop: &CancellationToken| {
        stop.cancel();
        pending::<()>()
    };

    let stop = CancellationToken::new();
    let group = stream.group("g", Start::Beginning).until(stop.clone().cancelled_owned());
    group.stop_within(MS * 20).run(|_| stop_and_hang(&stop)).await.unwrap();
    let seen = Seen::default();
    stream.group("g", Start::Existing).claim_after(HOUR).drain().run(seen.handler()).await.unwrap();
    assert_eq!(seen.all(), [(0, 2), (1, 1)]);

    let stop = CancellationToken::new();
    let worker = queue.worker().until(stop.clone().cancelled_owned()).backoff(Backoff::new(HOUR, HOUR));
    worker.stop_within(MS * 20).run(|_| stop_and_hang(&stop)).await.unwrap();
    assert_eq!(queue.info().await.unwrap().scheduled, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_handler_that_blocks_its_thread_cannot_keep_a_member_from_returning() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..1).await;
    let (stop, release) = (CancellationToken::new(), CancellationToken::new());
    let handler = |_| {
        let (stop, release) = (stop.clone(), release.clone());
        async move {
            stop.cancel();
            tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(release.cancelled()));
        }
    };
    let group =
        stream.group("g", Start::Beginning).until(stop.clone().cancelled_owned()).stop_within(MS * 20);
    let result = group.run(handler).await;
    release.cancel();
    fails(result, ErrorKind::Unavailable);
    assert_eq!(stream.groups().await.unwrap()[0].pending, 1);
}

#[tokio::test]
async fn a_pulls_timeout_counts_from_when_a_delivery_is_taken() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..3).await;
    let group = stream.group("g", Start::Beginning).max_attempts(1).claim_after(MS * 200).timeout(MS * 50);
    let mut deliveries = group.drain().deliveries();
    let _never_settled = deliveries.try_next().await.unwrap().unwrap();
    world.wait_for_calls("xinfo|consumers", 10).await;
    let dead: Vec<_> =
        stream.dead_letters("g").map_ok(|letter| number(&letter.event)).try_collect().await.unwrap();
    assert_eq!(dead, [0]);
    let second = deliveries.try_next().await.unwrap().unwrap();
    assert_eq!((number(&second), second.attempt()), (1, 1));
}

#[tokio::test]
async fn the_events_of_a_batch_that_was_cut_off_each_get_an_attempt_of_their_own() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..20).await;
    let group = || stream.group("g", Start::Beginning).max_attempts(1);
    let stop = CancellationToken::new();
    let hang_on_a_batch = |batch: Vec<Delivery>| {
        let is_batch = batch.len() > 1;
        if is_batch {
            stop.cancel();
        }
        async move {
            if is_batch {
                pending::<()>().await;
            }
        }
    };
    group()
        .until(stop.clone().cancelled_owned())
        .stop_within(MS)
        .run_batches(10, hang_on_a_batch)
        .await
        .unwrap();
    group().drain().run_batches(10, async |_| ()).await.unwrap();
    assert_eq!(stream.groups().await.unwrap()[0].dead, 0);
}

#[tokio::test]
async fn a_verdicts_own_delay_holds_when_a_peer_takes_the_event_over() {
    let world = World::new().await;
    let stream = world.log().await;
    fill(&stream, 0..1).await;
    let group = || stream.group("g", Start::Beginning);
    let mut deliveries = group().deliveries();
    let first = deliveries.try_next().await.unwrap().unwrap();
    let began = Instant::now();
    first.settle(Verdict::RetryAfter(MS * 700, "busy".into()));
    deliveries.close().await.unwrap();
    let released = stream.pending("g").try_next().await.unwrap().unwrap();
    assert_eq!((released.idle, stream.groups().await.unwrap()[0].members), (None, 0));

    assert_eq!(drain(group()).await, [0]);
    assert!(began.elapsed() >= MS * 699);
    assert_eq!(world.keys("*:due").await, [""; 0]);
}
