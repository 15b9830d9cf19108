//! `emq archive`: lists and checks a stream's segments, and binds a stream to its history or frees it.

use echomq::{Attach, StreamName};

use super::target::StreamOrPattern;
use super::{archive_columns, archive_files};
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::Result;
use crate::output::report::report;
use crate::output::{notice, progress, say};

/// A stream's Parquet segments
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  emq archive verify shop/orders")]
pub enum Archive {
    /// Print the committed segments, a path or URL a line
    #[command(after_help = "Example:\n  emq archive files shop/orders")]
    Files(StreamOrPattern),
    /// Print a DuckDB view over the committed segments, named after the stream
    #[command(after_help = "Example:\n  emq archive sql quakes > view.sql && duckdb -init view.sql")]
    Sql(StreamOrPattern),
    /// Print the path or URL of the stream's Iceberg table, which never changes
    #[command(
        after_help = "Examples:\n  emq archive table quakes\n  duckdb -c \"FROM iceberg_scan('$(emq archive table quakes)')\""
    )]
    Table(StreamArgument),
    /// Read the whole stream, and list each field with the type that its values fit
    #[command(after_help = "Example:\n  emq archive columns quakes")]
    Columns(StreamArgument),
    /// Read every segment from the store, and check it
    #[command(after_help = "Example:\n  emq archive verify shop/orders --offline --archive s3://acme/events")]
    Verify(StreamArgument),
    /// Bind this server's stream to its history in the store, or to a copy of it in another store
    #[command(
        after_help = "Example:\n  emq archive attach shop/orders --continue --archive s3://acme/events"
    )]
    Attach(AttachOptions),
    /// Accept the gaps known now: they stay in `info`, and reads and groups pass over them
    #[command(after_help = "Example:\n  emq archive accept shop/orders")]
    Accept(LastingChange),
    /// Leave a plain stream, with nothing of ours on the server; --offline still reads its history
    #[command(after_help = "Example:\n  emq archive detach key:orders")]
    Detach(LastingChange),
}

#[derive(clap::Args)]
pub struct LastingChange {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct StreamArgument {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
}

#[derive(clap::Args)]
pub struct AttachOptions {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// Go on from that history; live entries that it contradicts are set aside in the store
    #[arg(long = "continue", required_unless_present = "new", conflicts_with = "new")]
    continue_history: bool,
    /// End that history, though its segments stay, and start a new one
    #[arg(long)]
    new: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Archive {
    pub async fn run(self, context: &Context) -> Result {
        match self {
            Self::Files(target) => archive_files::print_files(&target.target(), context).await,
            Self::Sql(target) => archive_files::print_view(&target.target(), context).await,
            Self::Table(StreamArgument { stream }) => print_table_url(&stream, context).await,
            Self::Columns(StreamArgument { stream }) => archive_columns::print(&stream, context).await,
            Self::Verify(StreamArgument { stream }) => verify(&stream, context).await,
            Self::Attach(options) => attach(options, context).await,
            Self::Accept(change) => accept_gaps(change, context).await,
            Self::Detach(change) => detach(change, context).await,
        }
    }
}

async fn print_table_url(name: &StreamName, context: &Context) -> Result {
    let url = context.existing_stream(name).await?.table_url().await?;
    if context.json {
        return report! { stream: name, url: url }.print(context.report_format());
    }
    say(url)
}

async fn verify(name: &StreamName, context: &Context) -> Result {
    let stream = context.existing_stream(name).await?;
    let spinner = progress::spinner("verifying");
    let segments = stream.verify().await?;
    drop(spinner);
    let report = report! {
        stream: stream.name().to_string(),
        segments: segments.len(),
        events: segments.iter().map(|segment| segment.events).sum::<u64>(),
        sound: true,
    };
    report.print(context.report_format())
}

async fn attach(options: AttachOptions, context: &Context) -> Result {
    let name = &options.stream;
    if options.new {
        options.consent.require(&format!("leave the archived history of {name} out of every read"))?;
    }
    let choice = if options.new { Attach::New } else { Attach::Continue };
    let stream = context.stream(name).await?;
    stream.attach(choice).await?;
    notice(format_args!("{name} is attached"));
    if stream.policy().await?.is_none() {
        notice("it has no policy, so nothing more is archived until `emq policy set` gives it one");
    }
    Ok(())
}

async fn accept_gaps(change: LastingChange, context: &Context) -> Result {
    let name = &change.stream;
    let stream = context.existing_stream(name).await?;
    let info = stream.info().await?;
    let new_gaps: Vec<_> = info.gaps.iter().filter(|gap| !info.accepted_gaps.contains(gap)).collect();
    if new_gaps.is_empty() {
        notice(format_args!("{name} has no gaps to accept"));
        return Ok(());
    }
    new_gaps.iter().for_each(notice);
    change.consent.require(&format!("let every reader of {name} pass over those without an error"))?;
    let accepted = stream.accept_gaps().await?;
    // More may have been lost while the question stood.
    accepted.iter().filter(|gap| !info.gaps.contains(gap)).for_each(notice);
    notice(format_args!("gaps of {name} that readers now pass over: {}", accepted.len()));
    Ok(())
}

async fn detach(change: LastingChange, context: &Context) -> Result {
    let name = &change.stream;
    let stream = context.existing_stream(name).await?;
    change.consent.require(&format!(
        "stop archiving {name}, delete its policy, cursors and dead letters, and move any archive that it has to \
         format 2, which the first release cannot open"
    ))?;
    stream.detach().await?;
    notice(format_args!(
        "{name} is a plain stream again, with no policy, cursors or dead letters; any history of it is at format 2, where --offline reads it and \
         `emq archive attach` takes it up again"
    ));
    Ok(())
}
