//! EchoMQ and its peers, in turn, on the same events.
//!
//! `bench [--tiny] [--once] [wire] [archive] [remote] [growth] [many] [load] [gateway] [entities] [order] [table]` runs the sections named, or all of them.

mod cases;
mod daemon;
mod data;
mod entities;
mod gateway;
mod key_order;
mod load;
mod many;
mod measure;
mod placement;
mod report;
mod sections;
mod table;

use measure::{Outcome, Sample};
use report::Report;
use report::Target::{AtLeast, AtMost};

#[tokio::main]
async fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, task] = &arguments[..]
        && flag == "--task"
    {
        // As a task, so that it runs on the runtime's own threads as a service's code would.
        let task: measure::Task = serde_json::from_str(task)?;
        if let Some(core) = task.core {
            placement::pin(std::process::id(), &[core])?;
        }
        let sample = tokio::spawn(async move {
            if task.case == table::ERASING { table::erase(&task).await } else { cases::run(&task).await }
        })
        .await??;
        println!("{}", serde_json::to_string(&sample)?);
        return Ok(());
    }
    let given = |word: &str| arguments.iter().any(|argument| argument == word);
    let wanted = |section| given(section) || arguments.iter().all(|argument| argument.starts_with('-'));
    let rounds = if given("--tiny") || given("--once") { 1 } else { 5 };
    let mut run = sections::Run::new(given("--tiny"), rounds)?;
    if wanted("wire") {
        run.wire().await?;
    }
    if wanted("archive") {
        run.archive().await?;
    }
    if wanted("remote") {
        run.remote().await?;
    }
    if wanted("growth") {
        run.growth().await?;
    }
    if wanted("many") {
        many::run(&mut run.report, given("--tiny")).await?;
    }
    if wanted("load") {
        load::run(&mut run.report, given("--tiny")).await?;
    }
    if wanted("gateway") {
        gateway::run(&mut run.report, given("--tiny")).await?;
    }
    if wanted("entities") {
        entities::run(&mut run.report, given("--tiny"), rounds).await?;
    }
    if wanted("order") {
        key_order::run(&mut run.report, given("--tiny"), rounds).await?;
    }
    if wanted("table") {
        table::run(&mut run.report, given("--tiny"), rounds).await?;
    }
    print_targets(&run.report);
    report::print_targets(gateway::targets(&run.report));
    report::print_targets(many::targets(&run.report).into_iter().chain(load::targets(&run.report)));
    report::print_targets(entities::targets(&run.report).into_iter().chain(key_order::targets(&run.report)));
    report::print_targets(table::targets(&run.report));
    run.report.print_cases();
    Ok(())
}

fn print_targets(report: &Report) {
    let value = |case: &str| report.rounds(case, |sample| sample.value);
    let versus =
        |path: &str, peer: &str| value(&format!("echomq: {path}")) / value(&format!("{peer}: {path}"));
    let growth = |path: &str, figure: fn(&Sample) -> f64| {
        report.rounds(&format!("echomq: {path}, long log"), figure)
            / report.rounds(&format!("echomq: {path}, short log"), figure)
    };
    let peak = |path: &str| report.rounds(&format!("echomq: {path}, long log"), |sample| sample.peak_mib);
    let jetstream_replay =
        value("JetStream: live replay, pulled").max(value("JetStream: live replay, pushed"));
    let top_append = value("echomq: batch append").max(value("echomq: 8 processes"));
    report::print_targets([
        ("batch append / JetStream", versus("batch append", "JetStream"), AtLeast(1.2)),
        ("batch append / bare pipeline", versus("batch append", "bare socket"), AtLeast(0.7)),
        ("single appends from 64 tasks / JetStream", versus("single appends", "JetStream"), AtLeast(1.2)),
        (
            "append latency / plain XADD, two cores",
            versus("append latency, two cores", "redis crate"),
            AtMost(1.3),
        ),
        (
            "append latency / plain XADD, one core",
            versus("append latency, one core", "redis crate"),
            AtMost(1.3),
        ),
        ("8 processes / 1", value("echomq: 8 processes") / value("echomq: batch append"), AtLeast(0.7)),
        ("live replay / JetStream", value("echomq: live replay") / jetstream_replay.clone(), AtLeast(1.1)),
        ("live replay / bare socket", versus("live replay", "bare socket"), AtLeast(0.8)),
        ("group consume / JetStream", versus("group consume", "JetStream"), AtLeast(1.5)),
        (
            "archive replay / JetStream's replay",
            value("echomq: archive replay") / jetstream_replay.typical(),
            AtLeast(5.0),
        ),
        ("archiving / top append rate", value("echomq: archiving") / top_append.typical(), AtLeast(1.5)),
        (
            "archive bytes / Valkey's memory",
            value("size in the archive") / value("size in Valkey"),
            AtMost(0.35),
        ),
        ("100-event window, long log / short", growth("window", |sample| sample.value), AtMost(1.5)),
        ("one key's 20 events, long log / short", growth("one key", |sample| sample.value), AtMost(1.5)),
        ("memory of a replay, long log / short", growth("replay", |sample| sample.peak_mib), AtMost(1.5)),
        ("memory of a sweep, long log / short", growth("sweep", |sample| sample.peak_mib), AtMost(1.5)),
        ("peak MiB of either, long log", peak("replay").max(peak("sweep")), AtMost(256.0)),
        ("`emq read` / library", value("emq: read") / value("echomq: archive replay"), AtLeast(0.5)),
        (
            "`emq append --file` / library",
            value("emq: append --file") / value("echomq: batch append"),
            AtLeast(0.8),
        ),
        (
            "gateway pass-through / direct",
            value("gateway: batch append") / value("bare socket: batch append"),
            AtLeast(0.5),
        ),
        (
            "gateway paging the archive / Valkey's memory",
            value("gateway: paging") / value("bare socket: paging"),
            AtLeast(1.0),
        ),
    ]);
}
