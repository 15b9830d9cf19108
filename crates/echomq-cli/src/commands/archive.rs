//! `emq archive`.

use echomq::{Attach, SegmentInfo, StreamName};

use crate::context::{Consent, Context};
use crate::failure::{Result, failure};
use crate::output::report::{Report, print_list, report};
use crate::output::{notice, progress, say};

/// A stream's Parquet segments
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq archive verify shop/orders")]
pub enum Archive {
    /// Print the committed segments, a path or URL a line
    #[command(after_help = "Example:\n  emq archive files shop/orders")]
    Files(Named),
    /// Print a DuckDB view over the committed segments, named after the stream
    #[command(after_help = "Example:\n  emq archive sql quakes > view.sql && duckdb -init view.sql")]
    Sql(Named),
    /// Read every segment from the store, and check it
    #[command(after_help = "Example:\n  emq archive verify shop/orders --offline --archive s3://acme/events")]
    Verify(Named),
    /// Bind this server's stream to its history in the store, or to a copy of it in another store
    #[command(
        after_help = "Example:\n  emq archive attach shop/orders --continue --archive s3://acme/events"
    )]
    Attach(Attachment),
}

#[derive(clap::Args)]
pub struct Named {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
}

#[derive(clap::Args)]
pub struct Attachment {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// Go on from that history; live entries that it contradicts are set aside in the store
    #[arg(long = "continue", required_unless_present = "new", conflicts_with = "new")]
    go_on: bool,
    /// End that history, though its segments stay, and start a new one
    #[arg(long)]
    new: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Archive {
    pub async fn run(self, context: &Context) -> Result {
        match self {
            Self::Files(Named { stream }) => {
                let files = files(context, &stream).await?;
                if context.json {
                    return print_list(&files.iter().map(describe).collect::<Vec<_>>(), true);
                }
                files.iter().try_for_each(|file| say(&file.url))
            }
            Self::Sql(Named { stream }) => print_view(&stream, &files(context, &stream).await?),
            Self::Verify(Named { stream }) => {
                let stream = context.existing(&stream).await?;
                let spinner = progress::spinner("verifying");
                let files = stream.verify().await?;
                let events: u64 = files.iter().map(|file| file.events).sum();
                drop(spinner);
                report! { stream: stream.name().to_string(), segments: files.len(), events: events, sound: true }.print(context.json)
            }
            Self::Attach(Attachment { stream, new, consent, .. }) => {
                if new {
                    consent.to(&format!("leave the archived history of {stream} out of every read"))?;
                }
                context
                    .stream(&stream)
                    .await?
                    .attach(if new { Attach::New } else { Attach::Continue })
                    .await?;
                notice(format_args!("{stream} is attached"));
                Ok(())
            }
        }
    }
}

async fn files(context: &Context, name: &StreamName) -> Result<Vec<SegmentInfo>> {
    Ok(context.existing(name).await?.segments().await?)
}

fn describe(file: &SegmentInfo) -> Report {
    report! { url: file.url, first: file.first, last: file.last, events: file.events, bytes: file.bytes }
}

fn print_view(stream: &StreamName, files: &[SegmentInfo]) -> Result {
    if files.is_empty() {
        return Err(failure!(
            Failed,
            "nothing of {stream} is archived yet; give it a policy, then `emq sweep`"
        ));
    }
    let name = stream.to_string();
    let view = name.strip_prefix("key:").or_else(|| name.rsplit('/').next()).unwrap_or(&name);
    say(format_args!(
        "CREATE OR REPLACE VIEW \"{}\" AS SELECT * FROM read_parquet([",
        view.replace('"', "\"\"")
    ))?;
    files.iter().try_for_each(|file| say(format_args!("  '{}',", file.url.replace('\'', "''"))))?;
    say("], union_by_name = true, hive_partitioning = false);")
}
