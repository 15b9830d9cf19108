//! `emq ls`.

use echomq::Stream;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::output::notice;
use crate::output::report::{Report, print_list, report};

/// List the streams
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq ls --json")]
pub struct Ls {}

impl Ls {
    pub async fn run(self, context: &Context) -> Result {
        let bus = context.bus().await?;
        let (mut rows, mut failed) = (Vec::new(), None::<Failure>);
        for name in bus.streams().await? {
            match summary(&bus.open(name)).await {
                Ok(row) => rows.push(row),
                Err(failure) => failed.replace(failure).into_iter().for_each(notice),
            }
        }
        if rows.is_empty() && failed.is_none() {
            notice("there are no streams yet; `emq append` makes one");
        }
        print_list(&rows, context.json)?;
        failed.map_or(Ok(()), Err)
    }
}

async fn summary(stream: &Stream) -> Result<Report> {
    let info = stream.info().await?;
    Ok(report! {
        stream: stream.name().to_string(),
        total: info.total,
        live: info.live,
        live_bytes: info.live_bytes,
        archived: info.archived,
        archived_bytes: info.archived_bytes,
        policy: info.policy.map(|policy| if policy.get_discard() { "discard" } else { "archive" }),
        groups: info.groups.len(),
        gaps: info.gaps.len(),
    })
}
