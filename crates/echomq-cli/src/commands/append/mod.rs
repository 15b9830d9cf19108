//! `emq append`: appends one event from the command line, or the events of a file or a pipe.

mod appender;
mod fit;
mod resume;

use std::path::{Path, PathBuf};

use echomq::{Durability, NewEvent, StreamName};

use appender::{Appender, Conditions, Expected};
use fit::Fit;
use resume::ImportCounter;

use crate::context::Context;
use crate::failure::{Result, failure};
use crate::input::{self, Batches, Batching, EarlierImports, IdKind, Import};
use crate::output::notice;

/// Append one event, or a file of them, and print each id
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emq append shop/orders type=placed sku=A-1
  emq append quakes --file earthquakes.csv --time-field time
  emq read orders | emq append backup --file - --restore")]
pub struct Append {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The fields of one event
    #[arg(value_name = "NAME=VALUE", value_parser = parse_field)]
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    fields: Vec<(String, String)>,
    /// CSV, TSV or JSON, perhaps gzipped; - is standard input
    #[arg(long)]
    file: Option<PathBuf>,
    /// Append only what has not been imported from this file before, even if it has grown since
    #[arg(long, requires = "file", conflicts_with = "once")]
    resume: bool,
    /// Append only if this is the stream's newest id
    #[arg(long, value_name = "ID|none", value_parser = parse_expected)]
    expect: Option<Expected>,
    /// Append only if this is the newest id of the events' key
    #[arg(long, value_name = "ID|none", value_parser = parse_expected)]
    expect_key: Option<Expected>,
    /// A repeat with this token within 10 minutes appends nothing, and prints the first ids
    #[arg(long, value_name = "TOKEN")]
    once: Option<String>,
    /// Wait until the events are on replicas or on disk; give it twice for both
    #[arg(long, value_name = "replicas=N|fsync", value_parser = parse_durability)]
    wait: Vec<Durability>,
    #[command(flatten)]
    input: input::Options,
}

impl Append {
    pub async fn run(self, context: &Context) -> Result {
        match &self.file {
            Some(path) => self.append_file(path, context).await,
            None => self.append_fields(context).await,
        }
    }

    async fn append_fields(&self, context: &Context) -> Result {
        let stream = context.stream(&self.stream).await?;
        let appender = Appender::new(stream, self.conditions(), self.wait.clone());
        appender.append_one(NewEvent::from(self.fields.clone())).await
    }

    async fn append_file(&self, path: &Path, context: &Context) -> Result {
        let id_kind = if self.stream.queue().is_some() { IdKind::Branded } else { IdKind::Plain };
        let mut earlier_imports = EarlierImports::new();
        if self.resume {
            earlier_imports = resume::earlier_imports(&context.stream(&self.stream).await?).await?;
        }
        let mut options = self.input.clone();
        options.may_be_growing = self.resume;
        let Import { events, summary } =
            Import::open(path, &options, context.locale(), id_kind, &earlier_imports)?;
        let is_pipe = summary.is_none();
        if self.resume && is_pipe {
            return Err(failure!(Usage, "a pipe cannot be resumed; save it to a file first"));
        }

        let stream = context.stream(&self.stream).await?;
        let mut appender = Appender::new(stream.clone(), self.conditions(), self.wait.clone());
        // A once token already says what a repeat does, so an import that has one needs no counter.
        if let Some(summary) = summary.filter(|summary| summary.count > 0)
            && self.once.is_none()
        {
            let mut counter = ImportCounter::read(&stream, summary).await?;
            let already_appended = if self.resume {
                counter.resume(&stream, &earlier_imports).await?
            } else {
                counter.resume_or_repeat(&stream).await?
            };
            appender.continue_import(counter, already_appended);
        }

        // A condition applies to a batch, so with one the batches must not depend on the timing of a pipe.
        let is_timing_harmless = is_pipe && self.conditions().is_empty();
        let batching = if is_timing_harmless { Batching::AsEventsArrive } else { Batching::WhenFull };
        let mut fit = Fit::to(&stream, id_kind, self.input.keep_types).await;
        let remaining =
            Box::new(events.skip(appender.appended() as usize).map(move |event| Ok(fit.prepare(event?))));
        let total = summary.map(|summary| summary.count);
        appender.append_batches(&Batches::new(remaining, batching), total).await?;
        if appender.appended() == 0 {
            notice("the input has no events");
        }
        Ok(())
    }

    fn conditions(&self) -> Conditions {
        Conditions { top: self.expect, key_head: self.expect_key, once_token: self.once.clone() }
    }
}

fn parse_field(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(failure!(Usage, "write a field as NAME=VALUE, or a file as --file {text}")),
    }
}

fn parse_expected(text: &str) -> Result<Expected> {
    let id = if text == "none" { None } else { Some(text.parse()?) };
    Ok(Expected(id))
}

fn parse_durability(text: &str) -> Result<Durability> {
    match text.strip_prefix("replicas=").map(str::parse) {
        Some(Ok(count)) => Ok(Durability::Replicas(count)),
        None if text == "fsync" => Ok(Durability::Fsync),
        _ => Err(failure!(Usage, "expected fsync, or the likes of replicas=1")),
    }
}
