//! `emq info`: describes one stream.

use echomq::{Gap, StreamName};

use super::{group, policy};
use crate::context::Context;
use crate::failure::Result;
use crate::output::notice;
use crate::output::report::{Report, report};

/// Show one stream's tiers, policy, groups and gaps
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq info shop/orders --json")]
pub struct Info {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
}

impl Info {
    pub async fn run(self, context: &Context) -> Result {
        let info = context.existing_stream(&self.stream).await?.info().await?;
        if let Some(id) = info.maybe_lost_after {
            let cause = if info.is_gone {
                "its key was deleted, has expired or was evicted"
            } else {
                "its key was once deleted or lost by the server, or it was attached again"
            };
            notice(format_args!("{cause}; events after {id} may have been lost with it"));
        }
        let describe_policy =
            if info.pattern.is_some() { policy::describe_for_pattern } else { policy::describe };
        let tiers = report! {
            stream: self.stream.to_string(),
            key: String::from_utf8_lossy(self.stream.key()),
            total: info.total,
            live: info.live,
            live_bytes: info.live_bytes,
            archived: info.archived,
            archived_bytes: info.archived_bytes,
            segments: info.segments,
            archive_url: info.archive_url,
            first: info.first,
            top: info.top,
            oldest_unarchived: info.oldest_unarchived,
            last_archived: info.last_archived,
            watermark: info.watermark,
            swept: info.swept,
            maybe_lost_after: info.maybe_lost_after,
            gone: info.is_gone,
            history: info.history,
            key_heads: info.key_heads,
            key_heads_bytes: info.key_heads_bytes,
            pattern: info.pattern,
            erased: info.erased,
            erasing: info.is_erasing,
            misfits: info.misfits,
            to_rewrite_bytes: info.bytes_to_rewrite,
        };
        tiers
            .section("policy", info.policy.as_ref().map(describe_policy))
            .list("gaps", info.gaps.iter().map(|gap| describe_gap(gap, &info.accepted_gaps)))
            .list("groups", info.groups.iter().map(group::describe))
            .print(context.report_format())
    }
}

fn describe_gap(gap: &Gap, accepted: &[Gap]) -> Report {
    report! {
        after: gap.after,
        through: gap.through,
        count: gap.count,
        cause: gap.cause,
        accepted: accepted.contains(gap),
    }
}
