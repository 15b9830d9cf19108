//! Checks one stream for what it has lost, and for what it is about to lose.

use std::time::Duration;

use super::finding::{Finding, Findings};
use crate::groups;
use crate::model::error::Result;
use crate::model::id::EventId;
use crate::model::policy::Policy;
use crate::report::info::{StreamInfo, describe_view};
use crate::storage::live::{LiveState, MAX_CLOCK_LEAD};
use crate::storage::sync::{StorageView, StreamStorage, SyncStatus, observe};

/// A pause in archiving that should do no harm. It is five times the archiver's usual delay.
const TOLERABLE_PAUSE: Duration = Duration::from_secs(300);

pub(super) async fn examine(storage: &StreamStorage, has_archiver: bool) -> Vec<Finding> {
    let mut findings = Findings::about(storage.name());
    if let Err(error) = check(storage, has_archiver, &mut findings).await {
        findings.problem("stream", error, "mend that, or nothing is archived");
    }
    if findings.list.is_empty() {
        findings.ok("stream", "it is swept, and has no gaps");
    }
    findings.list
}

async fn check(storage: &StreamStorage, has_archiver: bool, findings: &mut Findings) -> Result<()> {
    let view = observe(storage).await?;
    if view.status == SyncStatus::Detached {
        findings.ok("stream", "its history has been detached, so it is a plain stream");
        return Ok(());
    }
    let info = describe_view(storage, &view).await?;
    check_losses(&info, findings);
    if info.is_erasing {
        let message = "an erasure is under way or was cut short, so its events may still be in some files";
        findings.warning("erasure", message, "run that `emq erase` again, or `emq sweep`");
    }
    check_owed_groups(storage, &view, findings).await?;
    check_top(&view.live_state, findings);

    let Some(policy) = &info.policy else {
        let message = "it has no policy now, so new events are neither archived nor trimmed";
        findings.warning("sweeping", message, "set one with `emq policy set`");
        return Ok(());
    };
    if info.is_gone {
        return Ok(());
    }
    // An archiver leaves an idle stream alone, so the time of its last sweep says nothing while one is running.
    if !has_archiver {
        check_sweeping(&view.live_state, findings);
    }
    for group in info.groups.iter().filter(|group| group.holds_memory) {
        let message = format!("the group {} holds events in memory past the limit", group.name);
        findings.warning(
            "groups",
            message,
            "run its members, remove it with `emq group rm`, or set --pass-groups",
        );
    }
    if !policy.get_discard() {
        check_headroom(&view.live_state, findings);
        if !info.groups.is_empty() && !has_limit(policy) && storage.live.server_deletes_acked().await? {
            let message = "its policy has no limit, so an entry that a delete with ACKED spared for the archive \
                           stays in memory";
            findings.warning("limits", message, "set one, as with `emq policy set --max-len 100000`");
        }
    }
    Ok(())
}

fn check_losses(info: &StreamInfo, findings: &mut Findings) {
    for gap in &info.gaps {
        if info.accepted_gaps.contains(gap) {
            findings.ok("gaps", format_args!("accepted: {gap}"));
        } else {
            let remedy = "find what trims or deletes from this stream, and connect it through the gateway; reads can \
                          pass with --allow-gaps, or for good after `emq archive accept`";
            findings.problem("gaps", gap, remedy);
        }
    }
    // Under a pattern, keys are meant to come and go.
    if let Some(id) = info.maybe_lost_after.filter(|_| info.pattern.is_none()) {
        let id = EventId::from(id).with_time();
        let message =
            format!("the server once lost this stream: events after {id}, up to that loss, may be gone");
        let remedy = "turn on persistence, and have producers send that period again; if a client deleted the key \
                      through the gateway, nothing was lost";
        findings.warning("gaps", message, remedy);
    }
    for group in &info.groups {
        if let Some(latest) = group.lost.last() {
            let message = format!("the group {} has lost events, last of all: {latest}", group.name);
            let remedy = "archive rather than discard, or let retention wait for groups; this stays on record \
                          until the group is removed";
            findings.problem("groups", message, remedy);
        }
    }
}

async fn check_owed_groups(
    storage: &StreamStorage,
    view: &StorageView,
    findings: &mut Findings,
) -> Result<()> {
    let waiting = groups::waiting_in_archive(storage, view).await?;
    for waiting in waiting.iter().filter(|waiting| !waiting.has_member) {
        let message = format!(
            "the group {} is owed {} events, has {} pending that have left memory, and has no running member that \
             can read the archive",
            waiting.group, waiting.owed, waiting.trimmed_pending
        );
        let remedy = "connect its stock members through the gateway (`emq serve --resp`), or run `emq consume` or the \
                      library in that group, or give the events up with `emq group seek`";
        findings.warning("groups", message, remedy);
    }
    Ok(())
}

/// Every later id must be greater than the top, so one id from the future takes the time out of all of them.
fn check_top(live_state: &LiveState, findings: &mut Findings) {
    let top = live_state.top;
    if Duration::from_millis(top.ms().saturating_sub(live_state.now_ms)) > MAX_CLOCK_LEAD {
        let top = EventId::from(top).with_time();
        let message = format!(
            "its top, {top}, is ahead of the server's clock, so reads by time are wrong, and ages count \
             from when events are archived"
        );
        findings.warning(
            "ids",
            message,
            "find the producer that chose that id; only a new stream gets true times again",
        );
    }
}

fn has_limit(policy: &Policy) -> bool {
    policy.get_max_len().is_some() || policy.get_max_bytes().is_some() || policy.get_max_age().is_some()
}

fn check_sweeping(live_state: &LiveState, findings: &mut Findings) {
    let since_sweep =
        live_state.swept_ms.map(|ms| Duration::from_millis(live_state.now_ms.saturating_sub(ms)));
    if since_sweep.is_none_or(|time| time > TOLERABLE_PAUSE) {
        let message = "it has a policy, and nothing has swept it in the last five minutes";
        findings.warning("sweeping", message, "run `emq serve`, or spawn the library's archiver");
    }
}

/// When another client trims the stream, the time that its entries span is all that the archiver has.
fn check_headroom(live_state: &LiveState, findings: &mut Findings) {
    let is_trimmed_by_others = live_state.removed_by_others() > 0;
    let oldest = live_state.first_id.unwrap_or(live_state.top);
    let headroom = Duration::from_millis(live_state.top.ms().saturating_sub(oldest.ms()));
    if is_trimmed_by_others && headroom < TOLERABLE_PAUSE {
        let message = format!(
            "something else trims it or deletes from it, leaving {} events that span {headroom:?}; a longer pause in archiving loses some",
            live_state.length
        );
        findings.warning(
            "headroom",
            message,
            "connect those clients through the gateway (`emq serve --resp`), or drop the producer's MAXLEN or MINID",
        );
    }
}
