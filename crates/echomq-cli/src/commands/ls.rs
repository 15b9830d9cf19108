//! `emq ls`: lists the streams.

use std::num::NonZeroUsize;

use echomq::{StreamName, StreamPattern, StreamSummary};

use super::stream_list::StreamList;
use crate::context::Context;
use crate::failure::Result;
use crate::output::notice;
use crate::output::report::{Report, report};

/// List the streams
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emq ls --json\n  emq ls --pattern 'key:chat:*' --count 100")]
pub struct Ls {
    /// Only the streams that match, such as 'key:chat:*' or 'shop/*'
    #[arg(long, value_name = "GLOB")]
    pattern: Option<StreamPattern>,
    /// Start after this stream
    #[arg(long, value_name = "STREAM")]
    after: Option<StreamName>,
    /// List at most this many
    #[arg(long, visible_alias = "limit", value_name = "N")]
    count: Option<NonZeroUsize>,
}

impl Ls {
    pub async fn run(self, context: &Context) -> Result {
        let limit = self.count.map_or(usize::MAX, NonZeroUsize::get);
        let page = context.bus().await?.list(self.pattern.as_ref(), self.after.as_ref(), limit).await?;
        let mut list = StreamList::default();
        for summary in page.streams {
            list.add(summary.map(describe).map_err(Into::into));
        }
        let is_filtered = self.pattern.is_some() || self.after.is_some();
        let printed = list.print(
            context,
            if is_filtered {
                "no stream matches"
            } else {
                "there are no streams yet; `emq append` makes one"
            },
        );
        if let Some(last) = page.next_after {
            notice(format_args!("there are more; go on with --after {last}"));
        }
        printed
    }
}

fn describe(summary: StreamSummary) -> Report {
    report! {
        stream: summary.name,
        total: summary.total,
        live: summary.live,
        live_bytes: summary.live_bytes,
        archived: summary.archived,
        archived_bytes: summary.archived_bytes,
        policy: summary.policy.map(|policy| if policy.get_discard() { "discard" } else { "archive" }),
        groups: summary.groups,
        gaps: summary.gaps,
        pattern: summary.pattern,
        gone: summary.is_gone,
    }
}
