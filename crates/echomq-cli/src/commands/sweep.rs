//! `emq sweep`: archives and trims one stream, or all of them.

use echomq::{Stream, StreamName, StreamPattern};
use futures::StreamExt;

use super::stream_list::StreamList;
use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::progress;
use crate::output::report::{Report, print_list, report};

/// Each sweep can hold two slices in memory.
const SWEEPS_AT_ONCE: usize = 4;

/// Archive everything up to the top, then trim, now
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emq sweep\n  emq sweep shop/orders --dry-run")]
pub struct Sweep {
    /// [default: every stream with a policy]
    stream: Option<StreamName>,
    /// Only the streams that match, such as 'key:chat:*' or 'shop/*'
    #[arg(long, value_name = "GLOB", conflicts_with = "stream")]
    pattern: Option<StreamPattern>,
    /// Print what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Sweep {
    pub async fn run(self, context: &Context) -> Result {
        match &self.stream {
            Some(name) => self.sweep_named(name, context).await,
            None => self.sweep_all(context).await,
        }
    }

    async fn sweep_named(&self, name: &StreamName, context: &Context) -> Result {
        let stream = context.existing_stream(name).await?;
        let spinner = progress::spinner(&format!("sweeping {name}"));
        let row = self.sweep(&stream).await?;
        drop(spinner);
        match row {
            Some(row) => print_list(&[row], context.report_format()),
            None => Err(failure!(Usage, "{name} has no policy; `emq policy set {name}` gives it one")),
        }
    }

    async fn sweep_all(&self, context: &Context) -> Result {
        let bus = context.bus().await?;
        // After a wipe, this brings the patterns back before any stream is asked for its policy.
        bus.pattern_policies().await?;
        let mut names = bus.streams().await?;
        names.retain(|name| self.pattern.as_ref().is_none_or(|pattern| pattern.matches(name)));

        let spinner = progress::spinner("sweeping");
        let streams = futures::stream::iter(names).map(|name| bus.open(name));
        let mut sweeps =
            streams.map(|stream| async move { self.sweep(&stream).await }).buffered(SWEEPS_AT_ONCE);
        let mut list = StreamList::default();
        while let Some(outcome) = sweeps.next().await {
            if let Some(outcome) = outcome.transpose() {
                list.add(outcome);
            }
        }
        drop(spinner);
        list.print(context, "no stream has a policy; `emq policy set` gives one")
    }

    /// Returns `None` for a stream that has no policy.
    async fn sweep(&self, stream: &Stream) -> Result<Option<Report>> {
        if stream.policy().await?.is_none() {
            return Ok(None);
        }
        let swept = if self.dry_run { stream.preview_sweep(None).await? } else { stream.sweep().await? };
        Ok(Some(report! {
            stream: stream.name().to_string(),
            archived: swept.archived,
            archived_bytes: swept.archived_bytes,
            trimmed: swept.trimmed,
            gaps: swept.gaps.len(),
            dry_run: self.dry_run,
            rewritten_bytes: swept.rewritten_bytes,
        }))
    }
}
