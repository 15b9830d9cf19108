//! Streams that another client trims faster than sweeps could follow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use echomq::{Policy, Stream};
use testkit::{Fault, eventually};

use crate::support::*;

const WINDOW: u64 = 100;

/// A stock producer that keeps the stream to its last hundred entries.
struct Producer<'a> {
    world: &'a World,
    added: AtomicU64,
}

impl Producer<'_> {
    /// Adds half a window, once the tail reader has had the last. So no test depends on how fast the machine is.
    async fn add_half_window(&self) {
        let from = self.added.fetch_add(WINDOW / 2, Ordering::Relaxed);
        self.world.xadd(KEY, &["MAXLEN", &WINDOW.to_string()], from..from + WINDOW / 2).await;
        let pages_before = self.world.stock.calls("xrange").await;
        let looks_before = self.world.stock.calls("xinfo|stream").await;
        eventually("the tail reader to read on", async || {
            self.world.stock.calls("xrange").await > pages_before
                || self.world.stock.calls("xinfo|stream").await > looks_before + 30
        })
        .await;
        let looks_before = self.world.stock.calls("xinfo|stream").await;
        eventually("it to go round again", async || {
            self.world.stock.calls("xinfo|stream").await > looks_before + 8
        })
        .await;
    }

    fn added(&self) -> u64 {
        self.added.load(Ordering::Relaxed)
    }
}

async fn has_tail_reader(world: &World) -> bool {
    world.stock.run(&["HEXISTS", &format!("{KEY}:meta"), "tail_until"]).await
}

/// Returns once the archiver has seen the producer trim, with nothing lost so far.
async fn start_trimming<'a>(world: &'a World, stream: &Stream) -> Producer<'a> {
    world.xadd(KEY, &[], 0..WINDOW).await;
    stream.sweep().await.unwrap();
    world.xadd(KEY, &["MAXLEN", &WINDOW.to_string()], WINDOW..WINDOW + 40).await;
    eventually("a tail reader", async || has_tail_reader(world).await).await;
    Producer { world, added: AtomicU64::new(WINDOW + 40) }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tail_reader_loses_nothing_while_the_store_fails_and_readers_wait_for_what_it_holds() {
    let (world, Some(s3)) = (World::new().await, S3::start().await) else { return };
    let bus = s3.builder(&world.server.url(), "tail").connect().await.unwrap();
    let stream = open(s3.direct(&world.server.url(), "tail").timeout(MS * 60_000)).await;
    stream.set_policy(Policy::archive()).await.unwrap();
    let _archiver = bus.archiver().spawn();
    let producer = start_trimming(&world, &stream).await;

    s3.proxy.set_rule(|_| Fault::Fail);
    for _ in 0..20 {
        producer.add_half_window().await;
    }
    let info = stream.info().await.unwrap();
    assert!(info.archived + WINDOW < producer.added() && info.gaps.is_empty(), "{info:?}");

    // Neither a new policy nor a sweep by hand may cost the tail reader its buffer.
    stream.set_policy(Policy::archive().max_len(1000)).await.unwrap();
    let heal = async {
        producer.add_half_window().await;
        s3.proxy.set_rule(|_| Fault::None);
    };
    let at_least = producer.added();
    let (read, swept, ()) = tokio::join!(numbers(stream.read(..)), stream.sweep(), heal);
    assert!(read.len() as u64 >= at_least && read == upto(0..read.len() as u64));
    assert_eq!(swept.unwrap().gaps, []);
    wait_until_archived(&stream, producer.added()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tail_reader_keeps_its_buffer_when_its_commit_lands_and_the_store_then_fails() {
    let (world, Some(s3)) = (World::new().await, S3::start().await) else { return };
    let bus = s3.builder(&world.server.url(), "tail").connect().await.unwrap();
    let stream = open(s3.direct(&world.server.url(), "tail").timeout(MS * 60_000)).await;
    stream.set_policy(Policy::archive()).await.unwrap();
    let _archiver = bus.archiver().spawn();
    let producer = start_trimming(&world, &stream).await;

    let failures = Arc::new(AtomicU64::new(0));
    let counted = Arc::clone(&failures);
    s3.proxy.set_rule(move |request| {
        let is_commit = request.method == "PUT" && request.path.contains("/log/");
        if counted.load(Ordering::SeqCst) == 0 && !is_commit {
            return Fault::None;
        }
        if counted.fetch_add(1, Ordering::SeqCst) == 0 { Fault::LandThenFail } else { Fault::Fail }
    });
    while failures.load(Ordering::SeqCst) < 5 {
        producer.add_half_window().await;
    }
    for _ in 0..6 {
        producer.add_half_window().await;
    }
    s3.proxy.set_rule(|_| Fault::None);
    assert_eq!(numbers(stream.read(..)).await, upto(0..producer.added()));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_tail_reader_holds_is_archived_when_it_stops_and_when_the_key_goes() {
    for key_goes in [true, false] {
        let world = World::new().await;
        let (bus, stream) = (world.bus().await, world.log().await);
        stream.set_policy(Policy::archive()).await.unwrap();
        let archiver = bus.archiver().spawn();
        let producer = start_trimming(&world, &stream).await;
        for _ in 0..5 {
            producer.add_half_window().await;
        }
        if key_goes {
            world.run(&format!("DEL {KEY}")).await;
        }
        archiver.stop().await.unwrap();
        let info = stream.info().await.unwrap();
        assert_eq!((info.archived, info.gaps), (producer.added(), vec![]));
    }
}
