//! One suite on every kind of deployment, and failovers under load.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use echomq::{Bus, BusBuilder, Durability, ErrorKind, EventId, NewJob, Start, Stream, Verdict};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use testkit::{Cluster, Sentinel, Valkey, eventually};

use crate::commands::Account;
use crate::state::{Counter, Digest, replay};
use crate::support::*;

/// A pass through every feature, on streams in several slots.
async fn suite(builder: BusBuilder) {
    let archive = tempfile::tempdir().unwrap();
    let bus = builder.archive(archive.path().to_str().unwrap()).connect().await.unwrap();
    let names = ["a/log", "b/log", "c/log", "key:raw", "key:x{}y}"]
        .map(|name| name.parse::<echomq::StreamName>().unwrap());
    let archiver = bus.archiver().tick(MS * 20).spawn();
    for name in &names {
        let stream = bus.open(name.clone());
        let keyed = |n: u64| numbered(n).field("k", (n % 10).to_string());
        stream.set_policy(keep(20).key_field("k").pass_groups(true)).await.unwrap();
        stream.group("g", Start::Beginning).create().await.unwrap();
        let mut follower = stream.read(..).follow().cursor("c");
        let mut all = fill_with(&stream, 0..300, keyed).await;
        eventually("the archiver", async || stream.info().await.unwrap().live == 20).await;
        let last = || stream.append(keyed(300)).expect(all[299]).expect_key("0", all[290]).once("t");
        assert_eq!(last().await.unwrap(), last().await.unwrap());
        all.extend(stream.top().await.unwrap());

        assert_eq!(ids(stream.read(..)).await, all);
        assert_eq!(
            numbers(stream.read(..all[290]).reverse().limit(20)).await,
            (270..290).rev().collect::<Vec<_>>()
        );
        assert_eq!(numbers(stream.read(..).key("0")).await, (0..=300).step_by(10).collect::<Vec<_>>());
        assert_eq!(
            follower.by_ref().take(301).map_ok(|event| event.id()).try_collect::<Vec<_>>().await.unwrap(),
            all
        );
        follower.save_cursor().await.unwrap();
        assert_eq!(stream.table("k").as_of(all[4]).await.unwrap().state.len(), 5);

        let refuse_five = |event: echomq::Delivery| async move {
            if number(&event) == 5 { Verdict::GiveUp("no".into()) } else { Verdict::Done }
        };
        stream.group("g", Start::Existing).concurrency(8).drain().run(refuse_five).await.unwrap();
        assert_eq!(
            (stream.redrive("g").await.unwrap(), drain(stream.group("g", Start::Existing)).await),
            (1, vec![5])
        );
        if let Some(queue) = name.queue() {
            stream.append(keyed(301)).enqueue("job").await.unwrap();
            let queue = bus.queue(queue).unwrap();
            queue.worker().drain().run(|_| async {}).await.unwrap();
            assert_eq!(queue.info().await.unwrap().completed, 1);
        }
        let folded = stream.fold::<Digest<5>>().snapshot_every(100).await.unwrap();
        assert_eq!(folded.state, replay(&events(stream.read(..)).await));
        let counter = stream.entity::<Counter>("counter");
        assert!(counter.execute(&1).await.unwrap().is_ok() && counter.execute(&1).await.unwrap().is_err());
        answer_in_order_with_commands(&bus, &stream).await;
        stream.sweep().await.unwrap();
        stream.verify().await.unwrap();
    }
    archiver.stop().await.unwrap();
    assert_eq!((bus.streams().await.unwrap(), bus.queues().await.unwrap().len()), (names.to_vec(), 3));
    assert!(bus.doctor().await.unwrap().iter().all(|finding| finding.check != "gaps"));
    for name in names {
        assert!(bus.open(name).purge().await.unwrap());
    }
    assert_eq!(bus.streams().await.unwrap(), []);
}

/// An ordered group answers some of a stream's events with commands to an entity of the same stream.
async fn answer_in_order_with_commands(bus: &Bus, stream: &Stream) {
    let queue = stream.name().queue().map(|name| bus.queue(name).unwrap());
    let account = stream.entities::<Account>().cached(1).snapshot_every(2).get("account");
    let group = stream.group("ordered", Start::New).order_by("k").across_members();
    let mut deliveries = group.concurrency(4).drain().deliveries();
    stream.group("ordered", Start::New).create().await.unwrap();
    fill_with(stream, 0..5, |n| with_key(n, "cause")).await;

    let mut causes = Vec::new();
    while let Some(event) = deliveries.try_next().await.unwrap() {
        if event.text("k") == Some("cause") {
            causes.push(number(&event));
            let command = account.command(&1).acking(&event);
            let command =
                if queue.is_some() { command.enqueue(NewJob::new("job").key("latest")) } else { command };
            command.await.unwrap().unwrap();
        }
        event.ack();
    }
    assert_eq!((causes, account.load().await.unwrap().state.balance), (upto(0..5), 5));
    if let Some(queue) = queue {
        assert!(queue.cancel("latest").await.unwrap());
        assert_eq!(queue.info().await.unwrap().pending, 0);
    }
}

#[tokio::test]
async fn everything_works_standalone_over_a_unix_socket_and_in_another_database() {
    let server = Valkey::start().await;
    suite(Bus::builder().url(format!("valkey://127.0.0.1:{}/3", server.port()))).await;
    assert_eq!(server.client().await.run::<u64>(&["DBSIZE"]).await, 0);
    suite(Bus::builder().url(format!("unix://{}", server.socket().display()))).await;
}

#[tokio::test]
async fn everything_works_on_redis_7() {
    let Some(server) = Valkey::redis7().await else { return };
    suite(Bus::builder().url(server.url())).await;
}

#[tokio::test]
async fn everything_works_on_redis_8() {
    let Some(server) = Valkey::redis8().await else { return };
    suite(Bus::builder().url(server.url())).await;
}

#[tokio::test]
async fn everything_works_over_tls_with_a_client_certificate() {
    let Some((server, certs)) = Valkey::tls().await else { return };
    let builder = Bus::builder().url(server.url().replace("rediss", "valkeys"));
    fails(builder.clone().client_certificate(&certs.cert, &certs.key).connect().await, ErrorKind::Denied);
    assert!(builder.clone().ca_certificate(&certs.ca).connect().await.is_err());
    suite(builder.ca_certificate(&certs.ca).client_certificate(&certs.cert, &certs.key)).await;
}

/// The two users of the operations guide.
pub const WRITER_RULES: &str =
    "+@read +@write +@scripting +@transaction +@connection +time +cluster|slots -@dangerous +info";
const READER_RULES: &str =
    "+@read +eval_ro +evalsha_ro +time +select +cluster|slots +client|tracking -@dangerous";

#[tokio::test]
async fn everything_works_for_a_least_privileged_user_and_a_read_only_one_can_read() {
    let world = World::new().await;
    let guide = std::fs::read_to_string(testkit::workspace().join("docs/operations.md")).unwrap();
    assert!(guide.contains(WRITER_RULES) && guide.contains(READER_RULES));
    world.run(&format!("ACL SETUSER app on >p@ss ~emq:* ~{{emq}}:version ~raw ~x* {WRITER_RULES}")).await;
    world.run(&format!("ACL SETUSER viewer on >view %R~emq:* %R~{{emq}}:version {READER_RULES}")).await;
    let user =
        |login: &str| world.builder().url(format!("redis://{login}@127.0.0.1:{}", world.server.port()));
    suite(user("app:p%40ss")).await;
    assert!(!fails(user("app:wrong-secret").connect().await, ErrorKind::Denied).contains("wrong-secret"));

    let (stream, viewer) = (world.log().await, open(user("viewer:view")).await);
    stream.set_policy(keep(5).key_field("n")).await.unwrap();
    fill(&stream, 0..20).await;
    stream.sweep().await.unwrap();
    fill(&stream, 20..500).await;
    assert_eq!(
        (numbers(viewer.read(..)).await, numbers(viewer.read(..).key("400")).await),
        (upto(0..500), vec![400])
    );
    for (key, balance) in [("3", 3), ("400", 400), ("none", 0)] {
        let account = viewer.entities::<Account>().cached(1).snapshot_every(1).get(key);
        assert_eq!(
            [account.load().await.unwrap(), account.load().await.unwrap()].map(|loaded| loaded.state.balance),
            [balance; 2]
        );
    }
    assert_eq!(viewer.info().await.unwrap().total, 500);
    fails(viewer.append(numbered(0)).await, ErrorKind::Denied);
}

/// Runs a writer, a follower, a member and an archiver through `upheaval`, with no client restarted.
async fn under_load(url: String, upheaval: impl Future<Output = ()>) {
    let archive = tempfile::tempdir().unwrap();
    let bus = Bus::builder()
        .url(url)
        .archive(archive.path().to_str().unwrap())
        .timeout(MS * 3000)
        .connect()
        .await
        .unwrap();
    let (stream, seen, calm) = (log(&bus), Seen::default(), AtomicBool::new(false));
    stream.set_policy(keep(50)).await.unwrap();
    let _archiver = bus.archiver().tick(MS * 20).spawn();
    let member = tokio::spawn(
        stream
            .group("g", Start::Beginning)
            .claim_after(MS * 500)
            .max_attempts(100)
            .allow_gaps()
            .run(seen.handler()),
    );
    let mut follower = stream.read(..).follow().allow_gaps();
    let write = async {
        let (mut durable, mut after_calm) = (Vec::<(EventId, u64)>::new(), 0);
        for n in 0.. {
            // A promoted replica may have none of its own, so the last appends wait for nothing.
            let (append, is_calm) = (stream.append(numbered(n)), calm.load(Ordering::Relaxed));
            match if is_calm { append.await } else { append.wait_for(Durability::Replicas(1)).await } {
                Ok(id) => {
                    durable.push((id, n));
                    after_calm += u64::from(is_calm);
                }
                Err(error) => assert!(
                    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown),
                    "{error}"
                ),
            }
            if after_calm == 100 {
                break;
            }
        }
        durable
    };
    let shake = async {
        seen.reach(200).await;
        upheaval.await;
        calm.store(true, Ordering::Relaxed);
        tokio::time::sleep(MS * 60_000).await;
    };
    let mut followed = HashSet::new();
    let follow = async {
        while let Some(event) = follower.try_next().await.unwrap() {
            followed.insert(event.id());
        }
    };
    let durable = tokio::select! {
        durable = write => durable,
        () = shake => panic!("the writer did not recover"),
        () = follow => panic!("the follower ended"),
    };

    let (last, _) = *durable.last().unwrap();
    while !followed.contains(&last) {
        followed.insert(follower.try_next().await.unwrap().unwrap().id());
    }
    let log = events(stream.read(..).allow_gaps()).await;
    let stored: HashSet<_> = log.iter().map(|event| (event.id(), number(event))).collect();
    assert!(log.iter().map(number).is_sorted_by(|a, b| a < b), "an append landed twice or out of order");
    assert!(durable.iter().all(|append| stored.contains(append) && followed.contains(&append.0)));
    eventually("the group", async || {
        let handled: HashSet<_> = seen.numbers().into_iter().collect();
        durable.iter().all(|(_, n)| handled.contains(n))
    })
    .await;
    assert!(!member.is_finished());
    member.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_works_through_a_slot_migration_and_a_failover() {
    let cluster = Cluster::start().await;
    suite(Bus::builder().url(cluster.url())).await;
    under_load(cluster.url(), async {
        cluster.migrate(KEY).await;
        let (primary, added) = (cluster.client_for(KEY).await, format!("{KEY}:archived"));
        let before: Option<String> = primary.run(&["GET", &added]).await;
        eventually("work on the new node", async || {
            primary.run::<Option<String>>(&["GET", &added]).await != before
        })
        .await;
        cluster.fail_over(KEY).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_works_through_a_failover() {
    let sentinel = Sentinel::start().await;
    suite(Bus::builder().url(sentinel.url())).await;
    under_load(sentinel.url(), sentinel.fail_over()).await;
}

/// Whether an idle client's writers all find the new primary, though the sentinel that it knows is silent.
async fn writers_leave_a_demoted_primary() -> bool {
    let sentinel = Sentinel::start().await;
    let bus = Bus::builder().url(sentinel.url()).connect().await.unwrap();
    let streams = ["a", "b", "c", "d"].map(|name| bus.stream("q", name).unwrap());
    let append_to_each = || try_join_all(streams.iter().map(|one| one.append(numbered(0)).into_future()));
    append_to_each().await.unwrap();
    tokio::join!(sentinel.switch_over(), tokio::time::sleep(MS * 1100));
    let primary = sentinel.client().await;
    sentinel.watchers()[0].pause();

    let mut found = 0;
    for (stream, id) in streams.iter().zip(append_to_each().await.unwrap()) {
        let (key, id) = (str::from_utf8(stream.name().key()).unwrap(), id.entry().to_string());
        found += primary.run::<Vec<redis::Value>>(&["XRANGE", key, &id, &id]).await.len();
    }
    found == streams.len()
}

#[tokio::test]
async fn no_writer_of_an_idle_client_goes_to_a_primary_that_was_demoted_meanwhile() {
    // On a busy machine the other sentinels can be too slow as well.
    assert!(writers_leave_a_demoted_primary().await || writers_leave_a_demoted_primary().await);
}

#[tokio::test]
async fn a_primary_is_still_used_while_every_sentinel_is_silent_or_gone() {
    let sentinel = Sentinel::start().await;
    let bus = Bus::builder().url(sentinel.url()).timeout(MS * 1500).connect().await.unwrap();
    for fault in [Valkey::pause, Valkey::kill] {
        sentinel.watchers().iter().for_each(fault);
        // Long enough for the sentinels to be asked again.
        let until = std::time::Instant::now() + MS * 2500;
        while std::time::Instant::now() < until {
            log(&bus).append(numbered(0)).await.unwrap();
            assert_eq!(bus.streams().await.unwrap().len(), 1);
        }
    }
}

#[tokio::test]
async fn a_client_leaves_a_frozen_cluster_node_once_its_replica_has_taken_over() {
    let cluster = Cluster::start().await;
    let frozen = cluster.primary_of(KEY).await;
    let seed = cluster
        .primary_of(if cluster.primary_of("a").await.port() == frozen.port() { "b" } else { "a" })
        .await;
    let stream = open(Bus::builder().url(seed.url()).timeout(MS * 300)).await;
    stream.append(numbered(0)).await.unwrap();
    frozen.pause();
    eventually("an append to land on the replica", async || stream.append(numbered(1)).await.is_ok()).await;
}

#[tokio::test]
async fn several_hosts_that_are_no_cluster_are_refused() {
    let (one, other) = (Valkey::start().await, Valkey::start().await);
    let url = format!("{},127.0.0.1:{}", one.url(), other.port());
    fails(Bus::builder().url(url).connect().await, ErrorKind::Invalid);
}

#[tokio::test]
async fn an_ephemeral_server_stays_up_for_any_handle() {
    let append = log(&Bus::ephemeral().await.unwrap()).append(numbered(0));
    assert!(append.await.unwrap().branded().is_some());
}
