//! Turns a census into gauges. A pattern's streams are summed under one label, so that their number adds no series.

use std::collections::HashMap;
use std::time::Duration;

use echomq::internal::{group_label, pattern_label, stream_label};
use echomq::{Census, GroupInfo, Policy, StreamSummary, Timestamp};
use metrics::gauge;

/// Where each stream names its groups differently, only this many of a label's get series of their own.
const MOST_GROUPS_OF_PATTERN: usize = 20;
/// The rest are summed under this name.
const OTHER_GROUPS: &str = "~others";

pub(super) fn record(census: &Census) {
    gauge!("emq_scrape_complete").set(u8::from(census.is_complete));

    let mut by_label: HashMap<String, Vec<&StreamSummary>> = HashMap::new();
    for stream in &census.streams {
        let label = stream.pattern.as_ref().map_or_else(|| stream_label(&stream.name), pattern_label);
        by_label.entry(label).or_default().push(stream);
    }
    for pattern in &census.patterns {
        let label = pattern_label(pattern);
        let streams = by_label.remove(&label).unwrap_or_default();
        record_pattern(&label, &streams, census.patterns_epoch.as_deref());
    }
    for (label, streams) in &by_label {
        record_sums(label, streams, usize::MAX);
        if let [stream] = streams[..] {
            gauge!("emq_key_gone", "stream" => label.clone()).set(u8::from(stream.is_gone));
            record_epoch(label, stream.epoch.as_deref());
        }
    }
}

fn record_pattern(label: &str, streams: &[&StreamSummary], patterns_epoch: Option<&str>) {
    record_sums(label, streams, MOST_GROUPS_OF_PATTERN);
    record_epoch(label, patterns_epoch);
    let with_keys = streams.iter().filter(|stream| !stream.is_gone).count();
    gauge!("emq_pattern_streams", "stream" => label.to_owned()).set(with_keys as f64);

    if let Some((stream, seconds)) = longest_unarchived(streams) {
        let labels = [("stream", label.to_owned()), ("worst", stream_label(&stream.name))];
        gauge!("emq_pattern_worst_unarchived_seconds", &labels).set(seconds);
    }
    let groups =
        streams.iter().flat_map(|stream| stream.group_details.iter().map(move |group| (stream, group)));
    if let Some((stream, group)) = groups.max_by_key(|(_, group)| group.lag.unwrap_or(u64::MAX)) {
        let labels = [
            ("stream", label.to_owned()),
            ("worst", stream_label(&stream.name)),
            ("group", group_label(group)),
        ];
        gauge!("emq_pattern_worst_group_lag", &labels).set(nan_if_unknown(group.lag));
    }
}

fn record_sums(label: &str, streams: &[&StreamSummary], most_groups: usize) {
    let set = |name, value: f64| gauge!(name, "stream" => label.to_owned()).set(value);
    let sum = |figure: fn(&StreamSummary) -> u64| {
        streams.iter().map(|stream| figure(stream) as f64).fold(0.0, |sum, value| sum + value)
    };
    set("emq_live_events", sum(|stream| stream.live));
    set("emq_live_bytes", sum(|stream| stream.live_bytes));
    set("emq_archived_events", sum(|stream| stream.archived));
    set("emq_archived_bytes", sum(|stream| stream.archived_bytes));
    set("emq_gaps", sum(|stream| stream.gaps));
    // A gap that follows another is joined to it, so only these show that more has been lost.
    set("emq_unaccepted_gaps", sum(|stream| stream.unaccepted_gaps));
    set("emq_lost_events", sum(|stream| stream.lost_events));

    if streams.iter().any(|stream| is_archiving(stream)) {
        set("emq_oldest_unarchived_seconds", longest_unarchived(streams).map_or(0.0, |(_, seconds)| seconds));
        if let Some(delay) = streams.iter().filter_map(|stream| own_max_delay(stream)).max() {
            set("emq_max_delay_seconds", delay.as_secs_f64());
        }
    }
    for (group_label, groups) in groups_by_label(streams, most_groups) {
        let set = |name, figure: fn(&GroupInfo) -> Option<u64>| {
            let sum: f64 = groups.iter().map(|group| nan_if_unknown(figure(group))).sum();
            gauge!(name, "stream" => label.to_owned(), "group" => group_label.clone()).set(sum);
        };
        set("emq_group_lag", |group| group.lag);
        set("emq_group_owed", |group| group.owed);
        set("emq_group_pending", |group| Some(group.pending));
        set("emq_group_dead", |group| Some(group.dead));
    }
}

/// The names that most streams share keep their own label, so that the choice stays the same between scrapes.
fn groups_by_label<'a>(streams: &[&'a StreamSummary], most: usize) -> Vec<(String, Vec<&'a GroupInfo>)> {
    let mut by_label: HashMap<String, Vec<&GroupInfo>> = HashMap::new();
    for group in streams.iter().flat_map(|stream| &stream.group_details) {
        by_label.entry(group_label(group)).or_default().push(group);
    }
    let mut labelled = Vec::from_iter(by_label);
    if labelled.len() > most {
        labelled.sort_by(|(left_label, left), (right_label, right)| {
            right.len().cmp(&left.len()).then(left_label.cmp(right_label))
        });
        let others = labelled.drain(most..).flat_map(|(_, groups)| groups).collect();
        labelled.push((OTHER_GROUPS.to_owned(), others));
    }
    labelled
}

fn is_archiving(stream: &StreamSummary) -> bool {
    stream.policy.as_ref().is_some_and(|policy| !policy.get_discard())
}

fn own_max_delay(stream: &StreamSummary) -> Option<Duration> {
    let of_pattern = stream.pattern.as_ref().map(|_| Policy::PATTERN_MAX_DELAY);
    stream.policy.as_ref()?.get_max_delay().or(of_pattern)
}

/// Returns the stream that has had an event only in memory for longest, and for how many seconds.
fn longest_unarchived<'a>(streams: &[&'a StreamSummary]) -> Option<(&'a StreamSummary, f64)> {
    let archiving = streams.iter().filter(|stream| is_archiving(stream));
    let (stream, since) = archiving
        .filter_map(|stream| Some((*stream, stream.unarchived_since?)))
        .min_by_key(|(_, since)| *since)?;
    Some((stream, Timestamp::now().duration_since(since).as_secs_f64().max(0.0)))
}

/// A gauge holds only a number, so this takes the first hex digits of the epoch, which are random.
fn record_epoch(label: &str, epoch: Option<&str>) {
    if let Some(number) = epoch.and_then(|epoch| u32::from_str_radix(epoch.get(..8)?, 16).ok()) {
        gauge!("emq_epoch", "stream" => label.to_owned()).set(number);
    }
}

fn nan_if_unknown(count: Option<u64>) -> f64 {
    count.map_or(f64::NAN, |count| count as f64)
}
