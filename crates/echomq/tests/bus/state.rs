//! State equals a plain replay, with snapshots, without them, and with damaged ones.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use echomq::{Decider, ErrorKind, Event, EventId, Fold, NewEvent, Policy, Rows};
use fastrand::Rng;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use testkit::{Proxy, eventually};

use crate::support::*;

#[derive(Deserialize)]
pub struct Keyed {
    k: String,
    n: u64,
}

fn keyed(n: u64, key: impl ToString) -> NewEvent {
    numbered(n).field("k", key.to_string()).field("unused", "x")
}

/// Any change in the events or their order changes it. `V` is its version, and its factor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest<const V: u32>(BTreeMap<String, u64>);

static APPLIED_BY_SEVEN: AtomicU64 = AtomicU64::new(0);

impl<const V: u32> Fold for Digest<V> {
    const NAME: &str = "digest";
    const VERSION: u32 = V;
    const FIELDS: Option<&[&str]> = Some(&["k", "n"]);
    type Event = Keyed;

    fn apply(&mut self, event: Keyed, _: EventId) {
        APPLIED_BY_SEVEN.fetch_add((V == 7).into(), Ordering::Relaxed);
        let digest = self.0.entry(event.k).or_default();
        *digest = digest.wrapping_mul(V.into()).wrapping_add(event.n);
    }
}

pub fn replay<const V: u32>(events: &[Event]) -> Digest<V> {
    let mut digests = BTreeMap::<String, u64>::new();
    for event in events {
        let digest = digests.entry(event.text("k").unwrap().into()).or_default();
        *digest = digest.wrapping_mul(V.into()).wrapping_add(number(event));
    }
    Digest(digests)
}

#[tokio::test]
async fn folds_snapshots_tables_and_keys_equal_a_replay_in_memory() {
    let world = World::new().await;
    for seed in 0..6 {
        let (mut rng, mut model) = (Rng::with_seed(seed), Vec::<(EventId, String, u64)>::new());
        let stream = world.bus().await.stream("test", &format!("s{seed}")).unwrap();
        for round in 0..15 {
            let batch: Vec<_> = (0..rng.usize(1..200))
                .map(|_| (rng.u8(..12).min(rng.u8(..12)).to_string(), rng.u64(..5)))
                .collect();
            let appended = stream.append_all(batch.iter().map(|(key, n)| keyed(*n, key))).await.unwrap();
            model.extend(appended.into_iter().zip(batch).map(|(id, (key, n))| (id, key, n)));
            if round == 0 || rng.bool() {
                stream.set_policy(keep(rng.u64(..150)).key_field("k")).await.unwrap();
                stream.sweep().await.unwrap();
            }
            let point = rng.choice(&model).unwrap().0;
            let as_of: echomq::At = if rng.bool() { point.into() } else { point.time().unwrap().into() };
            let past: Vec<_> = model.iter().filter(|(id, ..)| id.entry() <= as_of.last()).collect();
            let (mut digests, mut rows) = (BTreeMap::<String, u64>::new(), BTreeMap::new());
            for (id, key, n) in &past {
                digests
                    .entry(key.clone())
                    .and_modify(|digest| *digest = digest.wrapping_mul(31).wrapping_add(*n))
                    .or_insert(*n);
                if *n == 0 {
                    rows.remove(key.as_bytes())
                } else {
                    rows.insert(key.as_bytes(), *id)
                };
            }
            for every in [None, Some(rng.u64(5..60))] {
                let folded = stream.fold::<Digest<31>>().as_of(as_of).snapshot_every(every).await.unwrap();
                assert_eq!(
                    (&folded.state.0, folded.id),
                    (&digests, past.last().map(|event| event.0)),
                    "seed {seed}"
                );
            }
            let table = stream.table("k").deleted_when("n", "0").as_of(as_of).await.unwrap().state;
            assert_eq!(
                (table.len(), table.iter().map(|(key, event)| (key, event.id())).collect()),
                (rows.len(), rows),
                "seed {seed}"
            );

            let key = rng.u8(..13).to_string();
            let mut of_key: Vec<_> =
                model.iter().filter(|event| event.1 == key).map(|event| event.0).collect();
            assert_eq!(ids(stream.read(..).key(&key)).await, of_key, "seed {seed}");
            of_key.retain(|id| *id <= point);
            of_key.reverse();
            assert_eq!(ids(stream.read(..=point).key(&key).reverse()).await, of_key, "seed {seed}");
        }
    }
    assert!(!files(world.archive.path(), "/snapshots/").is_empty());
}

#[tokio::test]
async fn snapshots_bound_the_replay_and_a_damaged_or_outdated_one_is_rebuilt() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(0)).await.unwrap();
    fill_with(&stream, 0..5000, |n| keyed(n, n % 3)).await;
    stream.sweep().await.unwrap();
    fill_with(&stream, 5000..5250, |n| keyed(n, n % 3)).await;
    let all = events(stream.read(..)).await;
    let applied = async || {
        APPLIED_BY_SEVEN.store(0, Ordering::Relaxed);
        assert_eq!(stream.fold::<Digest<7>>().snapshot_every(100).await.unwrap().state, replay(&all));
        APPLIED_BY_SEVEN.load(Ordering::Relaxed)
    };
    assert_eq!((applied().await, applied().await), (5250, 250), "only archived events are in a snapshot");
    let snapshots = files(world.archive.path(), "/snapshots/");
    assert_eq!(snapshots.len(), 16);
    for snapshot in snapshots {
        std::fs::write(&snapshot, std::fs::read_to_string(&snapshot).unwrap().replace("\"1\":", "\"4\":"))
            .unwrap();
    }
    assert_eq!((applied().await, applied().await), (5250, 250));
    assert_eq!(stream.fold::<Digest<8>>().snapshot_every(100).await.unwrap().state, replay(&all));
}

#[tokio::test]
async fn an_event_that_does_not_decode_is_an_error_unless_it_is_upgraded() {
    #[derive(Default, PartialEq, Serialize, Deserialize)]
    struct Upgraded(u64);
    impl Fold for Upgraded {
        const NAME: &str = "upgraded";
        const VERSION: u32 = 1;
        type Event = Keyed;
        fn apply(&mut self, event: Keyed, _: EventId) {
            self.0 += event.n;
        }
        fn decode(event: &Event) -> echomq::Result<Keyed> {
            if event.get("k").is_some() {
                event.decode()
            } else {
                Ok(Keyed { k: "none".into(), n: number(event) })
            }
        }
    }
    let world = World::new().await;
    let stream = world.log().await;
    let old = stream.append_all([keyed(1, "a"), numbered(2)]).await.unwrap()[1];
    assert!(fails(stream.fold::<Digest<1>>().await, ErrorKind::Invalid).contains(&old.to_string()));
    assert_eq!(stream.fold::<Upgraded>().await.unwrap().state.0, 3);

    world.run(&format!("XTRIM {KEY} MAXLEN 1")).await;
    fails(stream.fold::<Upgraded>().await, ErrorKind::HistoryMissing);
    fails(stream.table("k").await, ErrorKind::HistoryMissing);
    assert_eq!(stream.fold::<Upgraded>().allow_gaps().await.unwrap().state.0, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_projection_that_is_killed_and_resumed_under_eight_writers_equals_a_full_replay() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(100)).await.unwrap();
    let _archiver = world.bus().await.archiver().tick(MS * 10).spawn();
    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..8 {
        let stream = world.log().await;
        writers.spawn(async move {
            for n in 0..400 {
                stream.append(keyed(n, (n + writer) % 5)).await.unwrap();
            }
        });
    }
    let start = || stream.fold::<Digest<3>>().snapshot_every(50).follow();
    let mut reached = Vec::new();
    eventually("enough for a snapshot", async || stream.info().await.unwrap().archived > 50).await;
    for n in 0..7 {
        if n == 6 {
            while writers.join_next().await.transpose().unwrap().is_some() {}
        }
        let projection = start().await.unwrap();
        assert!(!files(world.archive.path(), "/snapshots/").is_empty());
        projection.wait_for(stream.append(keyed(n, "mine")).await.unwrap(), MS * 30_000).await.unwrap();
        reached.push(projection.read(|folded| (folded.id.unwrap(), folded.state.clone())).unwrap());
    }
    let all = events(stream.read(..)).await;
    assert_eq!((all.len(), reached[6].0), (3207, all[3206].id()));
    for (id, state) in reached {
        assert_eq!(state, replay(&all[..all.partition_point(|event| event.id() <= id)]));
    }
}

#[tokio::test]
async fn a_snapshot_is_not_used_for_a_later_stream_with_the_same_name_and_ids() {
    let world = World::new().await;
    let stream = world.log().await;
    for key in ["old", "new"] {
        fill_with(&stream, 0..100, |n| keyed(n, key).with_id(entry(1000 + n, 0))).await;
        stream.set_policy(keep(0)).await.unwrap();
        stream.sweep().await.unwrap();
        let folded = stream.fold::<Digest<5>>().snapshot_every(10).await.unwrap();
        assert_eq!(Vec::from_iter(folded.state.0.keys()), [key]);
        assert!(!files(world.archive.path(), "/snapshots/").is_empty());
        stream.remove().await.unwrap();
    }
}

#[tokio::test]
async fn rows_are_the_same_for_events_applied_twice_and_out_of_order() {
    let world = World::new().await;
    let stream = world.log().await;
    fill_with(&stream, 0..200, |n| keyed(n % 3, n % 20)).await;
    let mut shuffled = [events(stream.read(..)).await, events(stream.read(..)).await].concat();
    Rng::with_seed(1).shuffle(&mut shuffled);
    let mut rows = Rows::new("k").deleted_when("n", "0");
    assert!(shuffled.iter().filter(|event| rows.apply(event)).count() < 200);
    assert_eq!(rows, stream.table("k").deleted_when("n", "0").await.unwrap().state);
    assert_eq!(rows.len(), 13);
}

#[tokio::test]
async fn a_table_fences_stale_reads_says_when_it_is_cut_off_and_can_be_watched() {
    let world = World::new().await;
    let (stream, proxy) = (world.log().await, Proxy::to(world.server.port()).await);
    stream.set_policy(keep(1)).await.unwrap();
    stream.append_all([keyed(1, "old"), keyed(1, "a")]).await.unwrap();
    stream.sweep().await.unwrap();
    let table = open(world.builder().url(proxy.url()))
        .await
        .table("k")
        .deleted_when("n", "0")
        .from_tail()
        .follow()
        .await
        .unwrap();
    let mut watch = table.watch("a").map_ok(|row| row.as_ref().map(number));
    assert_eq!((table.get("old").unwrap(), watch.try_next().await.unwrap()), (None, Some(Some(1))));

    proxy.set_down(true);
    let id = stream.append(keyed(2, "a")).await.unwrap();
    fails(table.get_at_least("a", id, MS * 50).await, ErrorKind::Unavailable);
    eventually("the table to say so", async || table.get("a").is_err()).await;
    proxy.set_down(false);
    assert_eq!(number(&table.get_at_least("a", id, MS * 30_000).await.unwrap().unwrap()), 2);
    assert_eq!(watch.try_next().await.unwrap(), Some(Some(2)));
    stream.append(keyed(0, "a")).await.unwrap();
    assert_eq!(watch.try_next().await.unwrap(), Some(None));
}

#[tokio::test]
async fn a_key_expectation_counts_archived_events_stock_writers_and_events_from_before_the_key_field() {
    let world = World::new().await;
    let stream = world.log().await;
    let early = stream.append(keyed(0, "early")).await.unwrap();
    fails(stream.append(keyed(0, "a")).expect_key("a", None).await, ErrorKind::Invalid);
    stream.set_policy(keep(0)).await.unwrap();
    stream.sweep().await.unwrap();
    stream.set_policy(keep(0).key_field("k")).await.unwrap();
    fill_with(&stream, 0..5000, |n| keyed(n, "filler")).await;
    let stock: EventId = world.stock.run::<String>(&["XADD", KEY, "*", "k", "stock"]).await.parse().unwrap();

    for (key, head) in [("early", Some(early)), ("stock", Some(stock)), ("new", None)] {
        fails(
            stream
                .append(keyed(1, key))
                .expect_key(key, head.xor(Some(early)).filter(|_| head.is_none()))
                .await,
            ErrorKind::Conflict,
        );
    }
    let both = || {
        stream
            .append_all([keyed(1, "early"), keyed(1, "new")])
            .expect_key("early", early)
            .expect_key("new", None)
    };
    both().expect_key("stock", stock).await.unwrap();
    assert!(fails(both().await, ErrorKind::Conflict).contains("early"));

    stream.set_policy(Policy::discard().max_len(0).key_field("id")).await.unwrap();
    let id = stream.append([("id", "mine")]).await.unwrap();
    stream.sweep().await.unwrap();
    stream.append([("id", "mine")]).expect_key("mine", id).await.unwrap();
}

#[derive(Default)]
pub struct Counter(u64);

#[derive(Serialize, Deserialize)]
pub enum Counted {
    To(u64),
}

impl Decider for Counter {
    type Command = u64;
    type Event = Counted;
    type Error = ();

    fn decide(&self, most: &u64) -> Result<Vec<Counted>, ()> {
        if self.0 < *most { Ok(vec![Counted::To(self.0 + 1)]) } else { Err(()) }
    }

    fn apply(&mut self, Counted::To(count): &Counted) {
        assert_eq!(*count, self.0 + 1);
        self.0 = *count;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_commands_each_decide_on_the_latest_state() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(5).key_field("k")).await.unwrap();
    let _archiver = world.bus().await.archiver().tick(MS * 10).spawn();
    let race = async |_| {
        let (counter, mut won) = (world.log().await.entity::<Counter>("c").max_attempts(1000), 0);
        while counter.execute(&100).await.unwrap().is_ok() {
            won += 1;
        }
        won
    };
    assert_eq!(futures::future::join_all((0..4).map(race)).await.iter().sum::<u64>(), 100);
    assert_eq!(stream.entity::<Counter>("c").load().await.unwrap().state.0, 100);
}

#[tokio::test]
async fn a_command_that_loses_its_last_attempt_is_a_conflict() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(5).key_field("k")).await.unwrap();
    let counter = stream.entity::<Counter>("c").max_attempts(1);
    let outcomes = futures::future::join_all((0..8).map(|_| counter.execute(&100))).await;
    let lost: Vec<_> = outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.kind())).collect();
    assert!(!lost.is_empty() && lost.iter().all(|kind| *kind == ErrorKind::Conflict), "{lost:?}");
    assert_eq!(counter.load().await.unwrap().state.0, 8 - lost.len() as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_keys_events_among_a_million_are_found_without_a_scan() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.set_policy(keep(200_000).key_field("k")).await.unwrap();
    // The heads list all of "rare", and only the later part of "often", whose rest the blooms must find.
    let key = |n: u64| match n {
        _ if n % 50_000 == 7 => "rare".to_owned(),
        _ if n % 25_000 == 12_500 => "often".to_owned(),
        _ => (n % 49_999).to_string(),
    };
    fill_with(&stream, 0..1_000_000, |n| numbered(n).field("k", key(n))).await;
    for (swept, key, count) in [(false, "rare", 20), (true, "rare", 20), (true, "often", 40)] {
        if swept {
            stream.sweep().await.unwrap();
        }
        let (mut read, mut found) = (stream.read(..).key(key), 0);
        while read.try_next().await.unwrap().is_some() {
            found += 1;
        }
        let touched = read.cost().live_entries + read.cost().row_groups;
        assert!(found == count && touched <= count + 3, "{key}: {found} found, {:?}", read.cost());
    }
}

#[tokio::test]
async fn a_table_whose_events_the_server_has_lost_fails_rather_than_keep_them() {
    let world = World::new().await;
    let stream = world.log().await;
    stream.append(keyed(1, "a")).await.unwrap();
    let table = stream.table("k").follow().await.unwrap();
    table.wait_for(stream.append(keyed(2, "a")).await.unwrap(), MS * 30_000).await.unwrap();
    world.server.restart().await;
    eventually("the table to say so", async || {
        table.get("a").is_err_and(|error| error.kind() == ErrorKind::HistoryMissing)
    })
    .await;
}
