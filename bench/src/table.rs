//! What the Iceberg table and typed columns cost, how fast a search is, and what an erasure touches.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use echomq::{Bus, ColumnType, Events, NewEvent, Policy, Selection, Stream, Timestamp};
use testkit::Valkey;

use crate::data::{self, NAMES, Tally};
use crate::measure::{Outcome, Sample, Task};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Report, Rounds, Target};

pub const ERASING: &str = "erasing a key that lies in 3 segments";
const ERASED_KEY: &str = "key-to-erase";
/// The amounts are spread evenly below a million, so every row group has some of these, and none can be skipped.
const SEARCHED_BELOW: u64 = 1000;

/// It prints how many rows it has fetched, and how many seconds that took.
const DUCKDB: &str = "
import duckdb, sys, time
duckdb.execute(sys.stdin.read())
began = time.perf_counter()
rows = duckdb.execute(sys.argv[1]).to_arrow_table().num_rows
print(rows, time.perf_counter() - began)";

pub fn targets(report: &Report) -> Vec<(&'static str, Rounds, Target)> {
    let ratio = |one: &str, other: &str| report.values(one) / report.values(other);
    vec![
        (
            "archiving with the table and three types / without",
            ratio("archiving, typed", "archiving, plain"),
            AtLeast(0.75),
        ),
        ("the same, bytes", ratio("stored, typed", "stored, plain"), AtMost(1.2)),
        ("search for 0.1% / replay, speed", ratio("replay", "search"), AtLeast(3.0)),
        ("search / DuckDB, time", ratio("search", "search by DuckDB"), AtMost(2.0)),
        (
            "metadata for a commit, late / early",
            ratio("metadata for a late commit", "metadata for an early commit"),
            AtMost(2.0),
        ),
        ("segments that an erasure in 3 rewrites", report.values(ERASING), AtMost(3.0)),
        ("peak MiB of that erasure", report.rounds(ERASING, |sample| sample.peak_mib), AtMost(256.0)),
    ]
}

pub async fn run(report: &mut Report, is_tiny: bool, rounds: usize) -> Outcome {
    for _ in 0..rounds {
        archiving(report, if is_tiny { 2000 } else { 1_000_000 }).await?;
    }
    metadata(report, if is_tiny { 10 } else { 100 }).await?;
    // Eight tiny segments would be merged.
    let (segments, events_each) = if is_tiny { (6, 2000) } else { (100, 100_000) };
    search_and_erase(report, segments, events_each, rounds).await
}

async fn open(url: String, archive: &Path) -> Outcome<Stream> {
    let bus = Bus::builder().url(url).archive(archive.display().to_string()).connect().await?;
    Ok(bus.stream("bench", "orders")?)
}

async fn append(stream: &Stream, mut events: impl Iterator<Item = NewEvent>) -> Outcome {
    loop {
        let batch: Vec<_> = events.by_ref().take(5000).collect();
        if batch.is_empty() {
            return Ok(());
        }
        stream.append_all(batch).await?;
    }
}

fn event_of(row: data::Row) -> NewEvent {
    NewEvent::from_iter(NAMES.into_iter().zip(row))
}

/// Returns each file under a folder, with its size.
fn files_in(folder: &Path) -> Outcome<HashSet<(std::path::PathBuf, u64)>> {
    let mut files = HashSet::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_in(&path)?);
        } else {
            let size = path.metadata()?.len();
            files.insert((path, size));
        }
    }
    Ok(files)
}

/// The usual events get a price and a time too, so that there are three fields to give types to.
async fn archiving(report: &mut Report, count: u64) -> Outcome {
    let plain = Policy::archive().max_len(0);
    let price = ColumnType::Decimal { precision: 12, scale: 2 };
    let typed = plain.clone().iceberg(true).column("amount", ColumnType::Int).column("price", price);
    for (name, policy) in [("plain", plain), ("typed", typed.column("placed", ColumnType::Timestamp))] {
        let (server, archive) = (Valkey::start().await, tempfile::tempdir()?);
        let stream = open(server.url(), archive.path()).await?;
        let mut rng = fastrand::Rng::with_seed(3);
        let with_more = |(row, n): (data::Row, i64)| {
            let placed =
                Timestamp::from_millisecond(1_750_000_000_000 + n * 50 + rng.i64(0..50)).unwrap_or_default();
            event_of(row)
                .field("price", format!("{}.{:02}", rng.u32(..1000), rng.u8(..100)))
                .field("placed", placed.to_string())
        };
        append(&stream, data::rows(count).zip(0..).map(with_more)).await?;
        stream.set_policy(policy).await?;

        let clock = Task { server: server.pid(), ..Task::default() }.start();
        assert_eq!(stream.sweep().await?.archived, count);
        report.add(&format!("archiving, {name}"), "events/s", clock.rate(count));
        let bytes: u64 = files_in(archive.path())?.iter().map(|(_, size)| size).sum();
        report.note(&format!("stored, {name}"), "bytes/event", bytes as f64 / count as f64);
    }
    Ok(())
}

/// Each sweep commits one segment. Both figures are means over a fifth as many sweeps as the early ones are.
async fn metadata(report: &mut Report, early: u64) -> Outcome {
    let (server, archive) = (Valkey::start().await, tempfile::tempdir()?);
    let stream = open(server.url(), archive.path()).await?;
    stream.set_policy(Policy::archive().max_len(0).iceberg(true).column("amount", ColumnType::Int)).await?;
    let mut rows = data::rows(10 * early * 100);
    let mut known_files = HashSet::new();
    let mut written = Vec::new();
    for _ in 0..10 * early {
        append(&stream, rows.by_ref().take(100).map(event_of)).await?;
        stream.sweep().await?;
        let files = files_in(Path::new(&stream.table_url().await?))?;
        written.push(files.difference(&known_files).map(|(_, size)| *size as f64).sum::<f64>());
        known_files = files;
    }
    for (name, end) in
        [("metadata for an early commit", early as usize), ("metadata for a late commit", written.len())]
    {
        let last = &written[end - early as usize / 5..end];
        report.note(name, "bytes", last.iter().sum::<f64>() / last.len() as f64);
    }
    Ok(())
}

async fn search_and_erase(report: &mut Report, segments: u64, events_each: u64, rounds: usize) -> Outcome {
    let (server, archive) = (Valkey::start().await, tempfile::tempdir()?);
    let stream = open(server.url(), archive.path()).await?;
    let policy =
        Policy::archive().max_len(0).key_field("key").iceberg(true).column("amount", ColumnType::Int);
    stream.set_policy(policy).await?;
    let count = segments * events_each;
    let mut rows = data::rows(count).zip(0..).map(|(mut row, n)| {
        if n % (count / 3 + 1) == events_each / 2 {
            row[1] = ERASED_KEY.to_owned();
        }
        event_of(row)
    });
    for _ in 0..segments {
        append(&stream, rows.by_ref().take(events_each as usize)).await?;
        stream.sweep().await?;
    }
    assert_eq!(stream.segments().await?.len() as u64, segments);

    for _ in 0..rounds {
        // Each read has a client of its own, with nothing in memory.
        let (all, seconds) = timed(open(server.url(), archive.path()).await?.read(..)).await?;
        all.check(count);
        report.note("replay", "ms", seconds * 1e3);
        let condition = format!("amount<{SEARCHED_BELOW}").parse()?;
        let (found, seconds) =
            timed(open(server.url(), archive.path()).await?.read(..).matching(condition)).await?;
        report.note("search", "ms", seconds * 1e3);
        let (rows, seconds) = search_by_duckdb(&stream).await?;
        assert_eq!(rows, found.count);
        report.note("search by DuckDB", "ms", seconds * 1e3);
    }

    let before: HashSet<_> = stream.segments().await?.into_iter().map(|segment| segment.url).collect();
    let archive = archive.path().display().to_string();
    let task = Task {
        case: ERASING.to_owned(),
        port: server.port(),
        server: server.pid(),
        archive,
        ..Task::default()
    };
    let sample = task.run().await?;
    let rewritten = stream.segments().await?.iter().filter(|segment| !before.contains(&segment.url)).count();
    report.note("that erasure", "ms", 1e3 / sample.value);
    report.add(ERASING, "segments", Sample { value: rewritten as f64, ..sample });
    Ok(())
}

async fn timed(mut events: Events) -> Outcome<(Tally, f64)> {
    let began = Instant::now();
    let mut tally = Tally::default();
    while let Some(batch) = events.next_batch().await? {
        batch.iter().for_each(|event| tally.add(event.get("amount").unwrap_or_default()));
    }
    Ok((tally, began.elapsed().as_secs_f64()))
}

/// DuckDB filters on the typed column, and fetches the same fields. Its start is not timed.
async fn search_by_duckdb(stream: &Stream) -> Outcome<(u64, f64)> {
    let mut view = tempfile::NamedTempFile::new()?;
    std::io::Write::write_all(&mut view, stream.duckdb_view("orders").await?.unwrap_or_default().as_bytes())?;
    let query =
        format!("SELECT _ms, _seq, type, key, amount, note FROM orders WHERE amount < {SEARCHED_BELOW}");
    let mut python =
        tokio::process::Command::new(testkit::program("python3").ok_or("the benchmark needs python3")?);
    let output = python.args(["-c", DUCKDB, &query]).stdin(view.reopen()?).output().await?;
    let printed = String::from_utf8(output.stdout)?;
    let (rows, seconds) = printed.trim().split_once(' ').ok_or(String::from_utf8_lossy(&output.stderr))?;
    Ok((rows.parse()?, seconds.parse()?))
}

/// This runs in a process of its own, so that the peak memory is the erasure's.
pub async fn erase(task: &Task) -> Outcome<Sample> {
    let stream = open(task.url(), Path::new(&task.archive)).await?;
    let clock = task.start();
    assert_eq!(stream.erase(&Selection::Key(ERASED_KEY.into())).await?.events, 3);
    Ok(clock.rate(1))
}
