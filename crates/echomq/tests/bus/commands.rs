//! A command lands once, on the latest state of each of its entities, and never writes what cannot be loaded.

use std::collections::{BTreeMap, HashSet};
use std::marker::PhantomData;
use std::pin::pin;

use echomq::{Decider, ErrorKind, NewJob, Stream};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use testkit::Proxy;

use crate::support::*;

/// A balance that must not fall below zero. It is asked to change by an amount.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub balance: i64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    n: i64,
}

impl Decider for Account {
    type Command = i64;
    type Event = Changed;
    type Error = &'static str;

    fn decide(&self, &n: &i64) -> Result<Vec<Changed>, &'static str> {
        match n {
            0 => Ok(Vec::new()),
            _ if self.balance + n < 0 => Err("overdrawn"),
            _ => Ok(vec![Changed { n }]),
        }
    }

    fn apply(&mut self, changed: &Changed) {
        self.balance += changed.n;
    }
}

impl echomq::Snapshot for Account {
    const NAME: &str = "account";
    const VERSION: u32 = 1;
}

async fn accounts(world: &World) -> Stream {
    let stream = world.log().await;
    stream.set_policy(keep(5).key_field("k")).await.unwrap();
    stream
}

#[tokio::test]
async fn a_command_with_a_token_lands_once_however_often_its_caller_retries() {
    let world = World::new().await;
    let (stream, proxy) = (accounts(&world).await, Proxy::to(world.server.port()).await);
    stream.entity::<Account>("a").execute(&200).await.unwrap().unwrap();
    let flaky = open(world.builder().url(proxy.url())).await.entity::<Account>("a");
    for sale in 0..200 {
        // The last of these repeats comes when the account is empty, and so would be refused if it were new.
        if sale % 40 == 39 {
            proxy.drop_reply_to(format!("sale {sale}").as_bytes());
            flaky.command(&-1).once(format!("sale {sale}")).await.unwrap().unwrap();
        }
        let executed = flaky.command(&-1).once(format!("sale {sale}")).await.unwrap().unwrap();
        assert_eq!((executed.is_repeat, executed.state.balance), (sale % 40 == 39, 199 - sale));
        assert_eq!(executed.events[0].event, Changed { n: -1 });
    }
    assert_eq!(stream.read(..).total().await.unwrap(), 201);
    assert_eq!(flaky.command(&-1).once("another").await.unwrap().unwrap_err(), "overdrawn");
    let other = stream.entity::<Account>("b").command(&1).once("sale 0").await;
    assert!(fails(other, ErrorKind::Conflict).contains("another entity"));
}

#[tokio::test]
async fn a_command_writes_its_fields_and_jobs_with_its_events_and_nothing_without_them() {
    let world = World::new().await;
    let (stream, queue) = (accounts(&world).await, world.bus().await.queue("test").unwrap());
    let account = stream.entity::<Account>("a");
    let with_options =
        |amount| account.command(amount).once("token").field("by", "clerk").enqueue(NewJob::new("job"));
    assert!(with_options(&-1).await.unwrap().is_err());
    assert!(with_options(&0).await.unwrap().unwrap().events.is_empty());
    assert_eq!(queue.info().await.unwrap().pending, 0);

    let recorded = with_options(&5).await.unwrap().unwrap().events.remove(0);
    let stored = events(stream.read(..)).await.remove(0);
    assert_eq!((stored.id(), &*recorded.key, stored.text("by")), (recorded.id, "a", Some("clerk")));
    assert_eq!(queue.info().await.unwrap().pending, 1);
    for taken_name in ["n", "k"] {
        fails(account.command(&1).field(taken_name, "x").await, ErrorKind::Invalid);
    }
    let unreplicated = account.command(&1).wait_for(echomq::Durability::Fsync).await;
    assert!(unreplicated.is_err(), "this server has no append-only file");

    account.execute(&2).await.unwrap().unwrap();
    let past = account.load_as_of(recorded.id).await.unwrap();
    assert_eq!((past.state.balance, past.id), (5, Some(recorded.id)));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_transfers_never_overdraw_and_an_entity_named_twice_sees_its_own_events() {
    let world = World::new().await;
    let stream = accounts(&world).await;
    let _archiver = world.bus().await.archiver().tick(MS * 10).spawn();
    let all = stream.entities::<Account>();
    all.command_all([("a", &10), ("b", &10), ("c", &10)]).await.unwrap().unwrap();
    assert!(all.command_all([("a", &-6), ("b", &12), ("a", &-6)]).await.unwrap().is_err());

    let race = async |seed| {
        let entities = world.log().await.entities::<Account>().cached(2).max_attempts(1000);
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..50 {
            let amount = rng.i64(1..8);
            let [from, via, to] = [(); 3].map(|()| ["a", "b", "c"][rng.usize(..3)]);
            let steps = [(from, &-amount), (via, &amount), (via, &-amount), (to, &amount)];
            drop(entities.command_all(steps).await.unwrap());
        }
    };
    join_all((0..4).map(race)).await;

    let mut balances = BTreeMap::<String, i64>::new();
    for event in events(stream.read(..)).await {
        let balance = balances.entry(event.text("k").unwrap().into()).or_default();
        *balance += event.decode::<Changed>().unwrap().n;
        assert!(*balance >= 0);
    }
    assert_eq!(balances.values().sum::<i64>(), 30);
    assert!(stream.read(..).total().await.unwrap() > 100);
}

#[tokio::test]
async fn an_append_that_expects_a_key_and_lacks_the_key_field_is_flagged() {
    let world = World::new().await;
    let stream = accounts(&world).await;
    let is_flagged =
        async |event| stream.append(event).expect_key("a", None).outcome().await.unwrap().lacks_key_field;
    assert!(is_flagged(numbered(1)).await);
    assert!(!is_flagged(with_key(1, "a")).await);
}

/// An entity that decides on whatever event it is given.
struct Echo<E>(PhantomData<E>);

impl<E> Default for Echo<E> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<E: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Decider for Echo<E> {
    type Command = E;
    type Event = E;
    type Error = ();

    fn decide(&self, event: &E) -> Result<Vec<E>, ()> {
        Ok(vec![event.clone()])
    }

    fn apply(&mut self, _: &E) {}
}

/// Returns whether the event was appended. Either it then reads back equal, or nothing has been written.
async fn is_accepted<E>(stream: &Stream, event: E) -> bool
where
    E: Clone + std::fmt::Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let key = fastrand::u64(..).to_string();
    let outcome = stream.entity::<Echo<E>>(&key).execute(&event).await;
    let stored = events(stream.read(..).key(&key)).await;
    if outcome.is_ok() {
        assert_eq!(stored[0].decode::<E>().unwrap(), event);
        return true;
    }
    assert!(fails(outcome, ErrorKind::Invalid).contains("would not load again") && stored.is_empty());
    false
}

#[tokio::test]
async fn an_event_reads_back_equal_or_is_refused_before_the_write() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        n: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Plain<T> {
        value: T,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged<T> {
        Some { value: T },
    }
    let world = World::new().await;
    let by_number = || BTreeMap::from([(1u8, 2u8)]);
    for stream in [accounts(&world).await, raw(&world.bus().await, "raw")] {
        stream.set_policy(keep(5).key_field("k")).await.unwrap();
        assert!(!is_accepted(&stream, Strict { n: 1 }).await);
        assert!(!is_accepted(&stream, Plain { value: f64::NAN }).await);
        assert!(!is_accepted(&stream, Plain { value: Some(f64::INFINITY) }).await);
        assert!(!is_accepted(&stream, Plain { value: Some(None::<u8>) }).await);
        assert!(!is_accepted(&stream, Tagged::Some { value: u128::MAX }).await);
        assert!(!is_accepted(&stream, Tagged::Some { value: by_number() }).await);
        assert!(!is_accepted(&stream, by_number()).await);

        assert!(is_accepted(&stream, Plain { value: u128::MAX }).await);
        assert!(is_accepted(&stream, Plain { value: by_number() }).await);
        assert!(is_accepted(&stream, Plain { value: (0..50).collect::<HashSet<u8>>() }).await);
        assert!(is_accepted(&stream, Tagged::Some { value: "5".to_owned() }).await);
        assert!(is_accepted(&stream, 0.1f32).await);
    }
}

#[tokio::test]
async fn a_stock_writers_text_decodes_into_a_tagged_enum_as_it_does_into_a_struct() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "type")]
    enum Stock {
        Sold {
            sku: String,
            count: u32,
            price: f64,
            gift: bool,
            shelf: String,
            sizes: Vec<u8>,
            rebate: Option<i8>,
        },
    }
    let world = World::new().await;
    let fields = "type Sold unused 5 sku 5 count 5 price 2.5 gift true shelf true sizes [1,2] rebate -1";
    world.run(&format!("XADD {KEY} * {fields}")).await;
    world.run(&format!("XADD {KEY} * {}", fields.replace("count 5", "count five"))).await;

    let stored = events(world.log().await.read(..)).await;
    let expected = Stock::Sold {
        sku: "5".into(),
        count: 5,
        price: 2.5,
        gift: true,
        shelf: "true".into(),
        sizes: vec![1, 2],
        rebate: Some(-1),
    };
    assert_eq!(stored[0].decode::<Stock>().unwrap(), expected);
    assert!(fails(stored[1].decode::<Stock>(), ErrorKind::Invalid).contains("five"));
}

#[tokio::test]
async fn an_event_may_take_in_the_added_fields_and_its_decoder_sees_its_true_id() {
    #[derive(Clone, Default)]
    struct Ids(Vec<String>);
    impl Decider for Ids {
        type Command = ();
        type Event = BTreeMap<String, String>;
        type Error = ();
        fn decide(&self, (): &()) -> Result<Vec<Self::Event>, ()> {
            Ok(vec![BTreeMap::new()])
        }
        fn apply(&mut self, event: &Self::Event) {
            self.0.push(event["id"].clone());
        }
        fn decode(event: &echomq::Event) -> echomq::Result<Self::Event> {
            Ok(event
                .decode::<Self::Event>()?
                .into_iter()
                .chain([("id".into(), event.id().to_string())])
                .collect())
        }
    }
    let world = World::new().await;
    let stream = accounts(&world).await;
    let cached = stream.entities::<Ids>().cached(10);
    cached.command_all([("a", &()), ("a", &())]).await.unwrap().unwrap();
    let executed = cached.get("a").command(&()).field("by", "clerk").await.unwrap().unwrap();
    assert_eq!(executed.events[0].event["by"], "clerk");
    let true_ids: Vec<_> = ids(stream.read(..)).await.iter().map(ToString::to_string).collect();
    assert_eq!(cached.get("a").load().await.unwrap().state.0, true_ids);
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_that_share_a_cache_take_turns_and_so_need_only_one_attempt() {
    let world = World::new().await;
    let entities = accounts(&world).await.entities::<Account>().cached(10).max_attempts(1);
    let both_ways = [["a", "b"], ["b", "a"]].into_iter().cycle().take(200);
    let commands =
        both_ways.map(|keys| tokio::spawn(entities.command_all(keys.map(|key| (key, &1))).into_future()));
    for outcome in join_all(commands).await {
        outcome.unwrap().unwrap().unwrap();
    }
    assert_eq!(entities.get("a").load().await.unwrap().state.balance, 200);
}

#[tokio::test]
async fn a_command_that_is_not_being_polled_does_not_hold_up_the_others_for_ever() {
    let world = World::new().await;
    let entities = accounts(&world).await.entities::<Account>().cached(10);
    let account = entities.get("a");
    let mut set_aside = pin!(account.command(&1).into_future());
    assert!(futures::poll!(&mut set_aside).is_pending());

    let other = tokio::time::timeout(MS * 30_000, account.execute(&2));
    other.await.expect("it never got its turn").unwrap().unwrap();
    set_aside.await.unwrap().unwrap();
    assert_eq!(account.load().await.unwrap().state.balance, 3);
}
