//! Looks for what silently loses data, and says how to mend each thing that it finds.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::archive::Store;
use crate::connector::{Command, Connector, Route, Value};
use crate::error::{ErrorKind, Result};
use crate::live::MAX_CLOCK_LEAD;
use crate::reconcile::{Catalog, Tiers};

const SKEW_WARNING: Duration = Duration::from_secs(2);
/// Five times the archiver's usual delay.
const TOO_LONG: Duration = Duration::from_secs(300);

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// Checked, and sound.
    Ok,
    /// It could lose data, or could not be checked.
    Warning,
    /// It loses data, or has.
    Problem,
}

/// The result of one of [`Bus::doctor`](crate::Bus::doctor)'s checks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Which check: `eviction`, `persistence`, `clock`, `store`, `bucket`, `stream`, `sweeping`,
    /// `groups`, `headroom` or `gaps`.
    pub check: &'static str,
    /// The server, store or stream that it is about.
    pub subject: String,
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub message: String,
    /// What to do, unless all is well.
    pub remedy: Option<String>,
}

struct Report {
    subject: String,
    findings: Vec<Finding>,
}

impl Report {
    fn add(
        &mut self,
        check: &'static str,
        severity: Severity,
        message: impl ToString,
        remedy: impl ToString,
    ) {
        let remedy = (severity != Severity::Ok).then(|| remedy.to_string());
        self.findings.push(Finding {
            check,
            subject: self.subject.clone(),
            severity,
            message: message.to_string(),
            remedy,
        });
    }
}

pub(crate) async fn examine(catalog: &Catalog) -> Result<Vec<Finding>> {
    let mut report = Report { subject: String::new(), findings: Vec::new() };
    for shard in catalog.connector.shards().await? {
        report.subject = catalog.connector.shard_address(shard).await?;
        server(&catalog.connector, shard, &mut report).await?;
    }
    let mut reachable = catalog.clone();
    if let Some(store) = &catalog.store {
        report.subject.clone_from(&store.url);
        if !self::store(store, &mut report).await {
            reachable.store = None;
        }
    }
    for name in reachable.governed().await? {
        report.subject = name.to_string();
        if let Err(error) = stream(&catalog.tiers(name), &mut report).await {
            report.add("stream", Severity::Problem, error, "mend that, or nothing is archived");
        }
    }
    Ok(report.findings)
}

/// Hosted servers hide some commands, which is not a failure.
fn unless_hidden<T>(answer: Result<Option<T>>) -> Result<Option<T>> {
    answer.or_else(|error| {
        if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Invalid) { Ok(None) } else { Err(error) }
    })
}

async fn server(connector: &Connector, shard: Route, report: &mut Report) -> Result<()> {
    let info = async |section, field| unless_hidden(connector.info(shard, section, field).await);
    let config = async |name: &str| {
        let answer = connector.call(shard, Command::read("CONFIG").args(["GET", name])).await;
        unless_hidden(answer.and_then(|pairs| pairs.record()?.take(name).maybe(Value::text)))
    };

    let eviction = info("memory", "maxmemory_policy").await?.or(config("maxmemory-policy").await?);
    let (severity, message) = match eviction.as_deref() {
        Some("noeviction") => (Severity::Ok, "a full server refuses writes and evicts nothing".to_owned()),
        Some(policy) if policy.starts_with("volatile") => (
            Severity::Warning,
            format!("maxmemory-policy is {policy}: a full server evicts receipts and once tokens"),
        ),
        Some(policy) => {
            (Severity::Problem, format!("maxmemory-policy is {policy}: a full server deletes whole streams"))
        }
        None => (Severity::Warning, "the server does not show its maxmemory-policy".to_owned()),
    };
    report.add("eviction", severity, message, "set maxmemory-policy to noeviction");

    let (severity, message) =
        match (info("persistence", "aof_enabled").await?.as_deref(), config("save").await?.as_deref()) {
            (Some("1"), _) => (Severity::Ok, "the append-only file is on"),
            (Some(_), Some("")) => (
                Severity::Problem,
                "persistence is off: a restart loses every unarchived event, group and job",
            ),
            (Some(_), _) => (
                Severity::Warning,
                "the append-only file is off: a restart loses everything since the last snapshot",
            ),
            (None, _) => (Severity::Warning, "the server does not show whether it persists"),
        };
    report.add(
        "persistence",
        severity,
        message,
        "set appendonly to yes, or turn on your provider's persistence",
    );

    let remedy = "run NTP on this host and on the server";
    let Some([seconds, micros]) =
        unless_hidden(connector.call(shard, Command::read("TIME")).await.and_then(Value::tuple).map(Some))?
    else {
        report.add("clock", Severity::Warning, "the server does not show its time", remedy);
        return Ok(());
    };
    let theirs = Duration::from_secs(seconds.count()?) + Duration::from_micros(micros.count()?);
    let skew = theirs.abs_diff(Timestamp::now().as_duration().unsigned_abs());
    let message = format!("this host's clock and the server's differ by {} ms", skew.as_millis());
    report.add("clock", severity_of_skew(skew), message, remedy);
    Ok(())
}

fn severity_of_skew(skew: Duration) -> Severity {
    match skew {
        _ if skew > MAX_CLOCK_LEAD => Severity::Problem,
        _ if skew > SKEW_WARNING => Severity::Warning,
        _ => Severity::Ok,
    }
}

/// Returns whether the store answered.
async fn store(store: &Store, report: &mut Report) -> bool {
    if store.endpoint.as_deref().is_some_and(is_tigris) {
        let message =
            "on Tigris, create-only puts hold across regions only in single-region and multi-region buckets";
        report.add(
            "bucket",
            Severity::Warning,
            message,
            "check that the bucket is one of those, and not global or dual-region",
        );
    }
    let proof = store.prove().await;
    match &proof {
        Ok(()) => report.add("store", Severity::Ok, "it refuses a second create of one key", ""),
        Err(error) => report.add(
            "store",
            Severity::Problem,
            error,
            "nothing is archived or trimmed until the store passes this check",
        ),
    }
    proof.is_ok()
}

fn is_tigris(endpoint: &str) -> bool {
    endpoint.contains("t3.storage.dev") || endpoint.contains("tigris")
}

async fn stream(tiers: &Tiers, report: &mut Report) -> Result<()> {
    let view = tiers.view(None).await?;
    let (facts, info, before) =
        (&view.facts, crate::info::describe_view(tiers, &view).await?, report.findings.len());
    for gap in &info.gaps {
        report.add(
            "gaps",
            Severity::Problem,
            gap,
            "find what trims or deletes from this stream; reads can pass with --allow-gaps",
        );
    }
    if let Some(id) = info.maybe_lost_after {
        let message =
            format!("the server once lost this stream: events after {id}, up to that loss, may be gone");
        report.add(
            "gaps",
            Severity::Warning,
            message,
            "turn on persistence, and have producers send that period again",
        );
    }
    for group in &info.groups {
        let Some(latest) = group.lost.last() else { continue };
        let message = format!("the group {} has lost events, last of all: {latest}", group.name);
        let remedy = "archive rather than discard, or let retention wait for groups; this stays on record \
                      until the group is removed";
        report.add("groups", Severity::Problem, message, remedy);
    }
    if info.policy.is_none() {
        let message = "it has no policy now, so new events are neither archived nor trimmed";
        report.add("sweeping", Severity::Warning, message, "set one with `emq policy set`");
    }
    if let Some(policy) = &info.policy {
        let since = |ms: u64| Duration::from_millis(facts.now_ms.saturating_sub(ms));
        if facts.swept_ms.is_none_or(|ms| since(ms) > TOO_LONG) {
            let message = "it has a policy, and nothing has swept it in the last five minutes";
            report.add(
                "sweeping",
                Severity::Warning,
                message,
                "run `emq serve`, or spawn the library's archiver",
            );
        }
        for group in info.groups.iter().filter(|group| group.holds_memory) {
            let remedy = "run its members, remove it with `emq group rm`, or set --pass-groups";
            report.add(
                "groups",
                Severity::Warning,
                format!("the group {} holds events in memory past the limit", group.name),
                remedy,
            );
        }
        let headroom =
            Duration::from_millis(facts.top.ms().saturating_sub(facts.first.unwrap_or(facts.top).ms()));
        if !policy.get_discard() && facts.removed() > facts.ours && headroom < TOO_LONG {
            let message = format!(
                "something else trims it, to {} events that span {headroom:?}; a longer pause in archiving loses some",
                facts.length
            );
            report.add(
                "headroom",
                Severity::Warning,
                message,
                "drop the producer's MAXLEN or MINID, or raise it",
            );
        }
    }
    if report.findings.len() == before {
        report.add("stream", Severity::Ok, "it is swept, and has no gaps", "");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_is_a_problem_once_appends_would_be_refused() {
        let found = [1, 3, 61].map(|seconds| severity_of_skew(Duration::from_secs(seconds)));
        assert_eq!(found, [Severity::Ok, Severity::Warning, Severity::Problem]);
    }

    #[test]
    fn tigris_is_known_by_its_endpoints() {
        assert!(is_tigris("https://t3.storage.dev") && is_tigris("https://fly.storage.tigris.dev"));
        assert!(!is_tigris("http://127.0.0.1:9000"));
    }
}
