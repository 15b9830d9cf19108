//! A group that is ordered by key starts an event only when the one before it with that key is done or dead.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use echomq::{Backoff, Deliveries, Delivery, ErrorKind, Group, HeldDelivery, Policy, Start, Stream, Verdict};
use futures::TryStreamExt;
use futures::future::join_all;
use testkit::{Proxy, eventually};

use crate::support::*;

fn ordered(stream: &Stream) -> Group {
    stream.group("g", Start::Beginning).order_by("k").across_members().backoff(Backoff::new(MS, MS * 4))
}

async fn next(deliveries: &mut Deliveries) -> HeldDelivery {
    let next = tokio::time::timeout(MS * 30_000, deliveries.try_next());
    next.await.expect("no delivery came").unwrap().unwrap()
}

async fn next_number(deliveries: &mut Deliveries) -> u64 {
    let delivery = next(deliveries).await;
    number(&delivery)
}

/// For each key, the numbers of its events in the order in which they started.
#[derive(Clone, Default)]
struct Starts(Arc<Mutex<HashMap<String, Vec<u64>>>>);

impl Starts {
    /// A handler that takes a little time, and fails some first attempts.
    fn handler(&self) -> impl Fn(Delivery) -> futures::future::BoxFuture<'static, Verdict> + use<> {
        let starts = self.clone();
        move |event| {
            let n = number(&event);
            starts.0.lock().unwrap().entry(event.text("k").unwrap().into()).or_default().push(n);
            Box::pin(async move {
                tokio::time::sleep(MS * (n % 3) as u32).await;
                if n.is_multiple_of(7) && event.attempt() == 1 {
                    Verdict::Retry("again".into())
                } else {
                    Verdict::Done
                }
            })
        }
    }

    #[track_caller]
    fn assert_in_order(&self, event_count: usize) {
        let mut total = 0;
        for (key, numbers) in self.0.lock().unwrap().iter_mut() {
            assert!(numbers.is_sorted(), "{key}: {numbers:?}");
            numbers.dedup();
            total += numbers.len();
        }
        assert_eq!(total, event_count);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_members_keep_each_keys_order_through_retries_lost_replies_and_both_tiers() {
    let world = World::new().await;
    let (stream, proxy) = (world.log().await, Proxy::to(world.server.port()).await);
    stream.set_policy(keep(300).pass_groups(true)).await.unwrap();
    let long_key = "k".repeat(100);
    fill_with(&stream, 0..900, |n| {
        with_key(n, if n % 10 == 0 { long_key.clone() } else { (n % 12).to_string() })
    })
    .await;
    stream.sweep().await.unwrap();

    let starts = Starts::default();
    let members = join_all((0..3).map(|_| open(world.builder().url(proxy.url())))).await;
    let run = |stream| ordered(stream).concurrency(4).max_attempts(100).drain().run(starts.handler());
    let disturb = async {
        eventually("some starts", async || starts.0.lock().unwrap().values().flatten().count() > 200).await;
        proxy.set_drop_rate(1, 0.01);
        stream.set_policy(keep(0).pass_groups(true)).await.unwrap();
        eventually("more starts", async || starts.0.lock().unwrap().values().flatten().count() > 700).await;
        stream.sweep().await.unwrap();
        proxy.set_drop_rate(1, 0.0);
    };
    let (results, ()) = tokio::join!(join_all(members.iter().map(run)), disturb);
    results.into_iter().for_each(Result::unwrap);

    starts.assert_in_order(900);
    assert_eq!(world.keys("*:group:g:key-*").await, [""; 0]);
}

#[tokio::test]
async fn a_slow_key_holds_up_no_other_until_the_bound_on_waiting_events() {
    let world = World::new().await;
    let stream = world.log().await;
    fill_with(&stream, 0..4000, |n| with_key(n, if n % 2 == 0 { "slow".to_owned() } else { n.to_string() }))
        .await;
    let mut slow_member = ordered(&stream).deliveries();
    let held = next(&mut slow_member).await;

    let seen = Seen::default();
    let _peer = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(
        ordered(&stream).concurrency(64).run(seen.handler()),
    ));
    seen.reach(2000).await;
    assert!(seen.numbers().iter().all(|n| n % 2 == 1));
    let group = async || stream.groups().await.unwrap().remove(0);
    assert_eq!(
        (group().await.waiting, group().await.members, group().await.order_by.as_deref()),
        (1999, 2, Some("k"))
    );

    fill_with(&stream, 4000..12_000, |n| with_key(n, "slow")).await;
    eventually("the bound", async || group().await.waiting >= 5000).await;
    world.wait_for_calls("xinfo|consumers", 8).await;
    assert!(group().await.waiting < 5000 + 1024 && group().await.lag > Some(0));
    held.ack();
    assert_eq!(next_number(&mut slow_member).await, 2);
}

#[tokio::test]
async fn a_takeover_keeps_the_order_and_the_old_members_late_ack_frees_nothing() {
    let world = World::new().await;
    let (stream, proxy) = (world.log().await, Proxy::to(world.server.port()).await);
    fill_with(&stream, 0..3, |n| with_key(n, "a")).await;
    let cut_off = open(world.builder().url(proxy.url())).await;
    let mut old_member = ordered(&cut_off).member("old").claim_after(MS * 200).deliveries();
    let stale = next(&mut old_member).await;
    proxy.set_down(true);

    let mut new_member = ordered(&stream).claim_after(MS * 200).concurrency(4).deliveries();
    let taken_over = next(&mut new_member).await;
    assert_eq!((number(&taken_over), taken_over.attempt()), (0, 2));
    proxy.set_down(false);
    stale.ack();
    eventually("the old member to be back", async || {
        world.stock.run(&["HEXISTS", &format!("{KEY}:group:g:state"), "run:old"]).await
    })
    .await;
    assert_eq!(stream.groups().await.unwrap()[0].waiting, 2);

    taken_over.ack();
    assert_eq!(next_number(&mut new_member).await, 1);
}

#[tokio::test]
async fn a_dead_letter_frees_its_key_and_redriven_ones_go_last_in_their_order() {
    let world = World::new().await;
    let stream = world.log().await;
    fill_with(&stream, 0..5, |n| with_key(n, "a")).await;
    let mut member = ordered(&stream).concurrency(4).drain().deliveries();
    for expected in [0, 1] {
        let delivery = next(&mut member).await;
        assert_eq!(number(&delivery), expected);
        delivery.settle(Verdict::GiveUp("bad".into()));
    }
    let held = next(&mut member).await;
    eventually("all to be queued", async || stream.groups().await.unwrap()[0].waiting == 2).await;
    assert_eq!(stream.redrive("g").await.unwrap(), 2);
    held.ack();

    let rest = member.map_ok(|delivery| (number(&delivery), delivery.ack()).0);
    assert_eq!(rest.try_collect::<Vec<_>>().await.unwrap(), [3, 4, 0, 1]);
}

#[tokio::test]
async fn the_field_is_recorded_so_that_every_member_keeps_it_and_none_names_another() {
    let world = World::new().await;
    let stream = world.log().await;
    let plain = || stream.group("g", Start::Beginning);
    fails(plain().across_members().create().await, ErrorKind::Invalid);
    ordered(&stream).create().await.unwrap();
    assert!(
        fails(plain().order_by("n").across_members().create().await, ErrorKind::Invalid).contains(r#""k""#)
    );
    fails(plain().order_by("n").run(async |_| ()).await, ErrorKind::Invalid);

    fill_with(&stream, 0..60, |n| with_key(n, n % 2)).await;
    let starts = Starts::default();
    plain().concurrency(8).backoff(Backoff::new(MS, MS)).drain().run(starts.handler()).await.unwrap();
    starts.assert_in_order(60);

    fill(&stream, 60..70).await;
    assert_eq!(drain(plain()).await, upto(60..70), "events with no key are delivered too");
}

#[tokio::test]
async fn a_group_that_is_ordered_later_takes_its_unfinished_events_first() {
    let world = World::new().await;
    let stream = world.log().await;
    fill_with(&stream, 0..90, |n| with_key(n, n % 3)).await;
    stream.group("g", Start::Beginning).create().await.unwrap();
    world.xreadgroup("g", 40).await;

    let starts = Starts::default();
    ordered(&stream).claim_after(MS * 200).concurrency(8).drain().run(starts.handler()).await.unwrap();
    starts.assert_in_order(90);
}

#[tokio::test]
async fn the_order_and_the_unfinished_events_come_back_after_a_wipe() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(Policy::archive()).await.unwrap();
    fill_with(&stream, 0..60, |n| with_key(n, n % 3)).await;
    let mut member = ordered(&stream).concurrency(8).deliveries();
    let held = [next(&mut member).await, next(&mut member).await, next(&mut member).await];
    eventually("all to be queued", async || stream.groups().await.unwrap()[0].waiting == 57).await;
    drop((member, held));
    eventually("the member to leave", async || {
        stream.pending("g").try_all(async |event| event.member.is_none()).await.unwrap()
    })
    .await;
    stream.sweep().await.unwrap();
    world.run("FLUSHALL").await;
    fill_with(&stream, 60..90, |n| with_key(n, n % 3)).await;

    let starts = Starts::default();
    let plain = stream.group("g", Start::Existing).backoff(Backoff::new(MS, MS));
    plain.concurrency(8).drain().run(starts.handler()).await.unwrap();
    starts.assert_in_order(90);
    assert_eq!(stream.groups().await.unwrap()[0].order_by.as_deref(), Some("k"));
}

#[tokio::test]
async fn a_key_goes_on_after_an_ack_by_hand_and_after_a_seek() {
    let world = World::new().await;
    let stream = world.log().await;
    let ids = fill_with(&stream, 0..4, |n| with_key(n, "a")).await;
    let mut member = ordered(&stream).claim_after(MS * 2000).concurrency(4).deliveries();
    let skipped = next(&mut member).await;
    eventually("all to be queued", async || stream.groups().await.unwrap()[0].waiting == 3).await;
    skipped.settle(Verdict::RetryAfter(MS * 3_600_000, "later".into()));
    world.run(&format!("XACK {KEY} g {}", ids[0].entry())).await;
    let held = next(&mut member).await;
    assert_eq!(number(&held), 1);

    stream.seek_group("g", Start::At(ids[3].into())).await.unwrap();
    held.ack();
    assert_eq!(next_number(&mut member).await, 3);
}

/// Returns a member whose event 0 of the key is dead, and event 1, which that member holds.
async fn with_dead_letter(stream: &Stream) -> (Deliveries, HeldDelivery) {
    fill_with(stream, 0..2, |n| with_key(n, "a")).await;
    let mut member = ordered(stream).claim_after(MS * 400).concurrency(4).drain().deliveries();
    next(&mut member).await.settle(Verdict::GiveUp("bad".into()));
    let held = next(&mut member).await;
    (member, held)
}

async fn ack_the_rest(member: Deliveries) -> Vec<u64> {
    let rest = member.map_ok(|delivery| (number(&delivery), delivery.ack()).0).try_collect();
    tokio::time::timeout(MS * 30_000, rest).await.expect("the key is stuck").unwrap()
}

#[tokio::test]
async fn a_key_goes_on_when_its_queue_is_built_again_in_another_order() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0).pass_groups(true)).await.unwrap();
    let (member, held) = with_dead_letter(&stream).await;
    stream.redrive("g").await.unwrap();
    eventually("it to be queued", async || stream.groups().await.unwrap()[0].waiting == 1).await;
    stream.sweep().await.unwrap();

    world.run(&format!("XGROUP DESTROY {KEY} g")).await;
    eventually("the group to be made again", async || world.stock_groups().await.len() == 2).await;
    held.ack();
    assert!(ack_the_rest(member).await.contains(&0));
}

#[tokio::test]
async fn an_event_that_is_both_redriven_and_sought_again_comes_once_and_in_its_turn() {
    for is_redriven_first in [false, true] {
        let world = World::new().await;
        let stream = world.log().await;
        fill_with(&stream, 0..3, |n| with_key(n, "a")).await;
        let give_up_on_one = async |event: Delivery| {
            if number(&event) == 1 { Verdict::GiveUp("bad".into()) } else { Verdict::Done }
        };
        ordered(&stream).drain().run(give_up_on_one).await.unwrap();
        stream.seek_group("g", Start::Beginning).await.unwrap();

        if is_redriven_first {
            stream.redrive("g").await.unwrap();
        }
        let mut member = ordered(&stream).claim_after(MS * 200).concurrency(4).drain().deliveries();
        let first = next(&mut member).await;
        eventually("all to be queued", async || stream.groups().await.unwrap()[0].waiting == 2).await;
        stream.redrive("g").await.unwrap();
        world.wait_for_calls("xinfo|consumers", 8).await;
        let numbers = [vec![(number(&first), first.ack()).0], ack_the_rest(member).await].concat();
        assert_eq!(numbers, if is_redriven_first { [1, 0, 2] } else { [0, 1, 2] });
    }
}

#[tokio::test]
async fn a_redrive_hands_back_what_a_member_of_the_first_release_gave_up_on() {
    let world = World::new().await;
    let stream = world.log().await;
    let ids = fill_with(&stream, 0..1, |n| with_key(n, "a")).await;
    ordered(&stream).drain().run(async |_| Verdict::GiveUp("bad".into())).await.unwrap();
    // That release knows nothing of the keys' queues, so it leaves a dead letter in its own.
    world.run(&format!("HSET {KEY}:group:g:key-links {} =a", ids[0].entry())).await;
    world.run(&format!("HSET {KEY}:group:g:key-tails =a {}", ids[0].entry())).await;
    fill_with(&stream, 1..2, |n| with_key(n, "a")).await;

    assert_eq!(stream.redrive("g").await.unwrap(), 1);
    let member = ordered(&stream).claim_after(MS * 200).drain().deliveries();
    assert_eq!(ack_the_rest(member).await, [0, 1]);
}
