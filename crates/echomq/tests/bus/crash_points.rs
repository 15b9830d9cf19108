//! A process is killed at each named crash point of the commit path, every time that it gets there.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use echomq::{Bus, Stream};
use testkit::{Child, eventually};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::*;

pub const CRASHED: i32 = 9;
const KEPT: u64 = 5;

#[tokio::test]
async fn a_crash_after_claiming_an_epoch_loses_nothing() {
    crash_each_time_at("EpochClaimed", |left| left.commits == 0 && left.store_is_named).await;
}

#[tokio::test]
async fn a_crash_after_an_upload_leaves_only_an_orphan() {
    crash_each_time_at("SegmentUploaded", |left| left.segment_files == left.segments + 1).await;
}

#[tokio::test]
async fn a_crash_after_a_commit_leaves_it_for_the_next_client_to_publish() {
    crash_each_time_at("CommitWritten", |left| left.published_commits + 1 == left.commits).await;
}

#[tokio::test]
async fn a_crash_after_publishing_loses_nothing() {
    crash_each_time_at("CommitPublished", |left| left.published_commits == left.commits).await;
}

#[tokio::test]
async fn a_crash_after_a_trim_loses_nothing() {
    crash_each_time_at("EntriesTrimmed", |left| left.live == KEPT).await;
}

#[tokio::test]
async fn a_crash_after_deleting_merged_files_loses_nothing() {
    crash_each_time_at("RetiredFilesDeleted", |left| left.segment_files == 1).await;
}

/// Crashes a child at its first visit to `point`, then another at its second, and so on until one finishes.
/// `is_as_named` must hold of what each crash leaves, which shows that the point is where its name says.
async fn crash_each_time_at(point: &'static str, is_as_named: fn(&Remains) -> bool) {
    if let Some(role) = testkit::role() {
        return run_as_child(point, &role).await;
    }
    for visit in 1.. {
        let world = World::new().await;
        let role = format!("{visit} {} {}", world.server.url(), world.archive.path().display());
        let exit = Child::spawn(testkit::respawn(&role)).wait().await;
        if exit.success() {
            assert!(visit > 1, "{point} was never reached");
            return;
        }
        assert_eq!(exit.code(), Some(CRASHED));

        let left = Remains::in_world(&world).await;
        assert!(is_as_named(&left), "visit {visit} left {left:?}");
        check_recovery(&world).await;
    }
}

/// Goes through the whole commit path: a first policy, eight sweeps, their merge, and the clean-up.
async fn run_as_child(point: &'static str, role: &str) {
    let [visit, url, archive] = role.split(' ').collect::<Vec<_>>()[..] else { panic!("{role}") };
    crash_at(Some(point), visit.parse().unwrap());

    let bus = Bus::builder().url(url).archive(archive).connect().await.unwrap();
    let stream = log(&bus);
    stream.set_policy(keep(KEPT)).await.unwrap();
    for round in 0..8 {
        fill(&stream, round * 10..round * 10 + 10).await;
        stream.sweep().await.unwrap();
    }
    // The archiver trims on every tick for as long as it runs, so it would never run out of such visits.
    if point != "EntriesTrimmed" {
        delete_retired_files(&bus, &stream).await;
    }
}

async fn delete_retired_files(bus: &Bus, stream: &Stream) {
    let archive = std::path::Path::new(bus.archive_url().unwrap());
    let archiver = bus.archiver().tick(MS * 10).grace(Duration::ZERO).spawn();
    let only_segments_are_left =
        async || count_segment_files(archive) == stream.segments().await.unwrap().len();
    eventually("the clean-up", only_segments_are_left).await;
    archiver.stop().await.unwrap();
}

fn count_segment_files(archive: &std::path::Path) -> usize {
    files(archive, ".parquet").len()
}

/// Every event must be readable straight after the crash, and the next sweep must finish the work.
async fn check_recovery(world: &World) {
    let info: std::collections::HashMap<String, redis::Value> =
        world.stock.run(&["XINFO", "STREAM", KEY]).await;
    let appended: u64 = redis::from_redis_value_ref(&info["entries-added"]).unwrap();
    let bus = world.bus().await;
    let stream = log(&bus);
    assert_eq!(numbers(stream.read(..)).await, upto(0..appended));

    fill(&stream, appended..appended + 10).await;
    assert_eq!(stream.sweep().await.unwrap().gaps, []);
    assert_eq!(world.len().await, KEPT);
    delete_retired_files(&bus, &stream).await;

    stream.verify().await.unwrap();
    assert_eq!(numbers(open(world.builder().offline()).await.read(..)).await, upto(0..appended + 10));
}

/// What a crash left, as seen without any client that could mend it.
#[derive(Debug)]
struct Remains {
    live: u64,
    store_is_named: bool,
    published_commits: usize,
    commits: usize,
    /// The segments that the commits add, with those that were merged since.
    segments: usize,
    segment_files: usize,
}

impl Remains {
    async fn in_world(world: &World) -> Self {
        let meta_key = format!("{KEY}:meta");
        let published_commits: Option<usize> = world.stock.run(&["HGET", &meta_key, "commit"]).await;
        let records = files(world.archive.path(), "/log/");
        let adds_segment = |record: &&std::path::PathBuf| {
            let text = std::fs::read_to_string(record).unwrap();
            text.contains("\"add\"") || text.contains("\"merge\"")
        };
        Self {
            live: world.len().await,
            store_is_named: world.stock.run(&["HEXISTS", &meta_key, "store"]).await,
            published_commits: published_commits.unwrap_or(0),
            commits: records.len(),
            segments: records.iter().filter(adds_segment).count(),
            segment_files: count_segment_files(world.archive.path()),
        }
    }
}

/// Has this process end, with no clean-up, at one of its visits to a crash point, or to any if none is named.
pub fn crash_at(point: Option<&'static str>, visit: u32) {
    let crash = CrashAt { point, visits_left: AtomicU32::new(visit) };
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(crash)).unwrap();
}

struct CrashAt {
    point: Option<&'static str>,
    visits_left: AtomicU32,
}

impl<S: tracing::Subscriber> Layer<S> for CrashAt {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if event.metadata().target() != "echomq::crash_point" {
            return;
        }
        event.record(&mut |_: &tracing::field::Field, point: &dyn std::fmt::Debug| {
            let point = format!("{point:?}");
            if self.point.is_none_or(|wanted| wanted == point)
                && self.visits_left.fetch_sub(1, Ordering::Relaxed) == 1
            {
                // The harness captures `println!`, but not writes to the handle.
                std::io::stdout().write_all(format!("crashed at {point}\n").as_bytes()).unwrap();
                std::process::exit(CRASHED);
            }
        });
    }
}
