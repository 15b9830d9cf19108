//! `emq sweep`.

use echomq::{Stream, StreamName};

use crate::context::{self, Context};
use crate::failure::{Failure, Result, failure};
use crate::output::report::{Report, print_list, report};
use crate::output::{notice, progress};

/// Archive everything up to the top, then trim, now
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emq sweep\n  emq sweep shop/orders --dry-run")]
pub struct Sweep {
    /// [default: every stream with a policy]
    stream: Option<StreamName>,
    /// Print what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Sweep {
    pub async fn run(self, context: &Context) -> Result {
        let bus = context.bus().await?;
        if let Some(name) = &self.stream {
            let swept = self.sweep(&context::existing(&bus, name).await?).await?;
            let no_policy = || failure!(Usage, "{name} has no policy; `emq policy set {name}` gives it one");
            return print_list(&[swept.ok_or_else(no_policy)?], context.json);
        }
        let (mut rows, mut failed) = (Vec::new(), None::<Failure>);
        for name in bus.streams().await? {
            // One failing stream does not hold up the rest.
            match self.sweep(&bus.open(name)).await {
                Ok(row) => rows.extend(row),
                Err(failure) => failed.replace(failure).into_iter().for_each(notice),
            }
        }
        if rows.is_empty() && failed.is_none() {
            notice("no stream has a policy; `emq policy set` gives one");
        }
        print_list(&rows, context.json)?;
        failed.map_or(Ok(()), Err)
    }

    async fn sweep(&self, stream: &Stream) -> Result<Option<Report>> {
        if stream.policy().await?.is_none() {
            return Ok(None);
        }
        let _spinner = progress::spinner(&format!("sweeping {}", stream.name()));
        let done = if self.dry_run { stream.preview_sweep(None).await? } else { stream.sweep().await? };
        Ok(Some(report! {
            stream: stream.name().to_string(),
            archived: done.archived,
            archived_bytes: done.archived_bytes,
            trimmed: done.trimmed,
            gaps: done.gaps.len(),
            dry_run: self.dry_run,
        }))
    }
}
