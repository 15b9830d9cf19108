//! A group that is ordered by key across four members, against one that is not ordered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use echomq::{Bus, NewEvent, Start};
use testkit::Valkey;
use tokio::task::JoinSet;

use crate::data::{self, NAMES};
use crate::measure::{Outcome, Sample, Task};
use crate::report::Target::AtLeast;
use crate::report::{Report, Rounds, Target};

const MEMBERS: usize = 4;
const KEYS: u32 = 10_000;

/// What each of the four members does.
struct Load {
    name: &'static str,
    concurrency: usize,
    handler_time: Duration,
    /// The share of the events that it handles, so that each load takes about as long.
    events_divisor: u64,
}

const LOADS: [Load; 3] = [
    Load {
        name: "empty handlers, concurrency 1,000",
        concurrency: 1000,
        handler_time: Duration::ZERO,
        events_divisor: 1,
    },
    Load {
        name: "empty handlers, concurrency 1",
        concurrency: 1,
        handler_time: Duration::ZERO,
        events_divisor: 10,
    },
    Load {
        name: "handlers of 1 ms, concurrency 32",
        concurrency: 32,
        handler_time: Duration::from_millis(1),
        events_divisor: 4,
    },
];

pub fn targets(report: &Report) -> Vec<(&'static str, Rounds, Target)> {
    let ratio = |load: &Load| {
        report.values(&format!("ordered, {}", load.name))
            / report.values(&format!("unordered, {}", load.name))
    };
    vec![
        ("ordered group / unordered, empty handlers, concurrency 1,000", ratio(&LOADS[0]), AtLeast(0.5)),
        ("the same, concurrency 1", ratio(&LOADS[1]), AtLeast(0.5)),
        ("the same, handlers of 1 ms, concurrency 32", ratio(&LOADS[2]), AtLeast(0.5)),
    ]
}

pub async fn run(report: &mut Report, is_tiny: bool, rounds: usize) -> Outcome {
    let server = Valkey::start().await;
    let stream = Bus::builder().url(server.url()).connect().await?.stream("bench", "orders")?;
    for load in &LOADS {
        let count = if is_tiny { 2000 } else { 200_000 } / load.events_divisor;
        let with_random_key = |mut row: data::Row| {
            row[1] = format!("key-{:05}", fastrand::u32(..KEYS));
            NewEvent::from_iter(NAMES.into_iter().zip(row))
        };
        let events: Vec<_> = data::rows(count).map(with_random_key).collect();
        for batch in events.chunks(NewEvent::MAX_BATCH_LEN) {
            stream.append_all(batch.to_vec()).await?;
        }
        for _ in 0..rounds {
            for (name, is_ordered) in [("unordered", false), ("ordered", true)] {
                let clock = Task { server: server.pid(), ..Task::default() }.start();
                let rate = drain(&server, load, is_ordered, count).await?;
                report.add(
                    &format!("{name}, {}", load.name),
                    "events/s",
                    Sample { value: rate, ..clock.rate(count) },
                );
                stream.remove_group("g").await?;
            }
        }
        stream.remove().await?;
    }
    Ok(())
}

/// Each member has a connection of its own. Returns the events a second, until the last one starts.
async fn drain(server: &Valkey, load: &Load, is_ordered: bool, count: u64) -> Outcome<f64> {
    let handled = Arc::new(AtomicU64::new(0));
    let micros_to_last = Arc::new(AtomicU64::new(0));
    let began = Instant::now();
    let mut members = JoinSet::new();
    for _ in 0..MEMBERS {
        let stream = Bus::builder().url(server.url()).connect().await?.stream("bench", "orders")?;
        let group = stream.group("g", Start::Beginning).concurrency(load.concurrency).drain();
        let group = if is_ordered { group.order_by("key").across_members() } else { group };
        let (handled, micros_to_last, handler_time) =
            (Arc::clone(&handled), Arc::clone(&micros_to_last), load.handler_time);
        members.spawn(group.run(move |_| {
            if handled.fetch_add(1, Ordering::Relaxed) + 1 == count {
                micros_to_last.store(began.elapsed().as_micros() as u64, Ordering::Relaxed);
            }
            async move {
                if !handler_time.is_zero() {
                    tokio::time::sleep(handler_time).await;
                }
            }
        }));
    }
    members.join_all().await.into_iter().collect::<Result<(), _>>()?;
    assert_eq!(handled.load(Ordering::Relaxed), count);
    Ok(count as f64 * 1e6 / micros_to_last.load(Ordering::Relaxed) as f64)
}
