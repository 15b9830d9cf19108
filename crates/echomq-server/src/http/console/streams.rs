//! Every stream at a glance: filtered, sorted and paged from a census, and marked where it needs attention.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use echomq::{Finding, Severity, StreamPattern, StreamSummary, Timestamp};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::params::Params;
use super::state::Console;
use super::summary::{rate, sum_up_patterns, waiting_since};

const DEFAULT_LISTED: usize = 50;
const MAX_LISTED: usize = 500;
const RATES_AT_ONCE: usize = 16;
/// A rate may need the store, and the other figures are wanted most while that is down.
const TIME_FOR_RATES: Duration = Duration::from_secs(1);

/// A stream, with what is wrong with it.
struct Listed<'a> {
    summary: &'a StreamSummary,
    attention: Vec<&'static str>,
}

pub(super) async fn list(console: Console, params: Params) -> ApiResult {
    let pattern: Option<StreamPattern> = params.optional("pattern")?;
    let only_in_trouble = params.flag("attention")?;
    let census = console.census.fresh().await;
    let findings = console.findings.latest();
    if let Some(Err(error)) = findings.as_ref().map(|findings| &findings.value) {
        params.warn(format!("no stream is marked for the doctor's findings, since it failed: {error}"));
    }
    let troubles = findings
        .iter()
        .flat_map(|findings| findings.value.iter().flatten())
        .filter(|finding| is_trouble(finding));
    let named_by_doctor: HashSet<&str> = troubles.map(|finding| finding.subject.as_str()).collect();

    let mut listed: Vec<Listed> = (census.value.streams.iter())
        .filter(|summary| pattern.as_ref().is_none_or(|pattern| pattern.matches(&summary.name)))
        .map(|summary| Listed { summary, attention: reasons_for_attention(summary, &named_by_doctor) })
        .filter(|stream| !only_in_trouble || !stream.attention.is_empty())
        .collect();
    sort(&mut listed, params.text("sort")?)?;
    if params.flag("descending")? {
        listed.reverse();
    }

    let shown: Vec<_> =
        listed.iter().skip(params.offset()?).take(params.limit(DEFAULT_LISTED, MAX_LISTED)?).collect();
    let deadline = tokio::time::Instant::now() + TIME_FOR_RATES;
    let rows: Vec<_> = shown.into_iter().map(|stream| row(&console, stream, deadline)).collect();
    let rows: Vec<_> = stream::iter(rows).buffered(RATES_AT_ONCE).collect().await;
    let sum =
        |figure: fn(&StreamSummary) -> u64| listed.iter().map(|stream| figure(stream.summary)).sum::<u64>();
    Ok(json!({
        "server": console.bus.connector().url(),
        "archive": console.bus.archive_url(),
        "now_ms": Timestamp::now().as_millisecond(),
        "complete": census.value.is_complete,
        "streams": rows,
        "sums": {
            "streams": listed.len(),
            "attention": listed.iter().filter(|stream| !stream.attention.is_empty()).count(),
            "total": sum(|stream| stream.total),
            "live": sum(|stream| stream.live),
            "live_bytes": sum(|stream| stream.live_bytes),
            "archived": sum(|stream| stream.archived),
            "archived_bytes": sum(|stream| stream.archived_bytes),
        },
        "patterns": sum_up_patterns(&census.value),
    }))
}

pub(super) async fn doctor(console: Console, _: Params) -> ApiResult {
    let answer = console.findings.fresh().await;
    let mut findings = answer.value.clone()?;
    findings.sort_by_key(|finding| Reverse(finding.severity));
    Ok(json!({"findings": findings, "checked_ms": answer.as_of.as_millisecond()}))
}

fn is_trouble(finding: &Finding) -> bool {
    finding.severity != Severity::Ok
}

fn reasons_for_attention(stream: &StreamSummary, named_by_doctor: &HashSet<&str>) -> Vec<&'static str> {
    let groups = &stream.group_details;
    let reasons = [
        ("gaps", stream.unaccepted_gaps > 0),
        ("dead_letters", groups.iter().any(|group| group.dead > 0)),
        ("group_loss", groups.iter().any(|group| !group.lost.is_empty())),
        // A loss is recorded when a member meets it. Until then it shows only as a lag that cannot be counted.
        ("lag_unknown", groups.iter().any(|group| group.lag.is_none() && group.lost.is_empty())),
        // Under a pattern, keys are meant to come and go.
        ("key_gone", stream.is_gone && stream.pattern.is_none()),
        ("findings", named_by_doctor.contains(stream.name.to_string().as_str())),
    ];
    reasons.into_iter().filter(|(_, applies)| *applies).map(|(reason, _)| reason).collect()
}

/// Streams that tie stay in the order of their names.
fn sort(streams: &mut [Listed], order: Option<&str>) -> ApiResult<()> {
    streams.sort_by_cached_key(|stream| stream.summary.name.to_string());
    match order.unwrap_or("attention") {
        "name" => {}
        "attention" => streams.sort_by_key(|stream| stream.attention.is_empty()),
        "total" => streams.sort_by_key(|stream| stream.summary.total),
        "live_bytes" => streams.sort_by_key(|stream| stream.summary.live_bytes),
        "unarchived" => streams.sort_by_key(|stream| waiting_since(stream.summary).map(Reverse)),
        // A lag that is unknown counts as the worst.
        "lag" => streams.sort_by_key(|stream| {
            stream.summary.group_details.iter().map(|group| group.lag.unwrap_or(u64::MAX)).max()
        }),
        other => {
            return Err(ApiError::invalid(format_args!(
                "sort is {other:?}, and must be attention, name, total, live_bytes, unarchived or lag"
            )));
        }
    }
    Ok(())
}

async fn row(console: &Console, stream: &Listed<'_>, deadline: tokio::time::Instant) -> Value {
    let opened = console.bus.open(stream.summary.name.clone());
    let rate = match tokio::time::timeout_at(deadline, rate(&opened)).await {
        Ok(rate) => rate.inspect_err(|error| tracing::debug!(%error, "a stream's rate is unknown")).ok(),
        Err(_) => None,
    };
    let mut row = json!(stream.summary);
    row["attention"] = json!(stream.attention);
    row["rate"] = json!(rate);
    row["oldest_unarchived_ms"] = json!(stream.summary.unarchived_since.map(Timestamp::as_millisecond));
    row
}
