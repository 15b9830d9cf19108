//! `emq append`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use echomq::{Durability, EventId, NewEvent, Stream, StreamName};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result, failure};
use crate::input::{self, Batches, Import, Summary};
use crate::output::{json, notice, progress};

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
    #[arg(value_name = "NAME=VALUE", value_parser = pair, required_unless_present = "file", conflicts_with = "file")]
    fields: Vec<(String, String)>,
    /// CSV, TSV or JSON, perhaps gzipped; - is standard input
    #[arg(long)]
    file: Option<PathBuf>,
    /// Append nothing if this file has been imported in full before
    #[arg(long, requires = "file", conflicts_with = "once")]
    resume: bool,
    /// Append only if this is the stream's newest id
    #[arg(long, value_name = "ID|none", value_parser = expected)]
    expect: Option<Expected>,
    /// Append only if this is the newest id of the events' key
    #[arg(long, value_name = "ID|none", value_parser = expected)]
    expect_key: Option<Expected>,
    /// A repeat with this token within 10 minutes appends nothing, and prints the first ids
    #[arg(long, value_name = "TOKEN")]
    once: Option<String>,
    /// Wait until the events are on replicas or on disk; give it twice for both
    #[arg(long, value_name = "replicas=N|fsync", value_parser = durability)]
    wait: Vec<Durability>,
    #[command(flatten)]
    input: input::Options,
}

#[derive(Clone, Copy)]
struct Expected(Option<EventId>);

fn expected(text: &str) -> Result<Expected> {
    Ok(Expected((text != "none").then(|| text.parse()).transpose()?))
}

fn pair(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(failure!(Usage, "write a field as NAME=VALUE, or a file as --file {text}")),
    }
}

fn durability(text: &str) -> Result<Durability> {
    match text.strip_prefix("replicas=").map(str::parse) {
        Some(Ok(count)) => Ok(Durability::Replicas(count)),
        None if text == "fsync" => Ok(Durability::Fsync),
        _ => Err(failure!(Usage, "expected fsync, or the likes of replicas=1")),
    }
}

/// How far an import is, by a counter on the server that moves with each batch.
struct Place {
    name: String,
    /// The events of this file that were ever appended, over all its imports.
    counter: u64,
}

impl Append {
    pub async fn run(mut self, context: &Context) -> Result {
        let Some(path) = &self.file else {
            let event = NewEvent::from(self.fields.clone());
            let stream = context.stream(&self.stream).await?;
            return print_ids(&self.send(&stream, vec![event], 0, None).await?);
        };
        let branded = self.stream.queue().is_some();
        let Import { events, summary } = Import::open(path, &self.input, &context.locale(), branded)?;
        if self.resume && summary.is_none() {
            return Err(failure!(Usage, "a pipe cannot be resumed; save it to a file first"));
        }
        let stream = context.stream(&self.stream).await?;
        let (mut place, mut done) = (None, 0);
        // A token already says what a repeat does.
        if let Some(summary) = summary.as_ref().filter(|summary| summary.count > 0 && self.once.is_none()) {
            let name = format!("import-{:032x}", summary.fingerprint);
            let counter = stream.progress(&name).await?;
            done = self.already_done(&stream, summary, counter).await?;
            place = Some(Place { name, counter });
        }
        let conditional = self.once.is_some() || self.expect.is_some() || self.expect_key.is_some();
        let batches = Batches::new(Box::new(events.skip(done as usize)), summary.is_none() && !conditional);
        let total = summary.map(|summary| summary.count);
        let outcome = self.send_all(&stream, &batches, &mut place, &mut done, total).await;
        outcome.map_err(|failure| cut_short(failure, done, place.is_some()))?;
        if done == 0 {
            notice("the input has no events");
        }
        Ok(())
    }

    async fn already_done(&mut self, stream: &Stream, summary: &Summary, counter: u64) -> Result<u64> {
        let (count, done) = (summary.count, counter % summary.count);
        if done > 0 {
            notice(format_args!("resuming an earlier import after {done} of {count} events"));
            (self.expect, self.expect_key) = (None, None);
            return Ok(done);
        }
        if counter > 0 && self.resume {
            notice(format_args!("all {count} events were imported before"));
            return Ok(count);
        }
        if let Some((first, line)) = summary.first
            && let Some(top) = stream.top().await?.filter(|top| first <= *top)
        {
            let when =
                |id: EventId| id.time().map_or_else(|| id.to_string(), |time| format!("{id} at {time}"));
            let (first, top) = (when(first), when(top));
            let why =
                if counter > 0 { "this file was imported before" } else { "a log only grows at its end" };
            return Err(failure!(
                Conflict,
                "line {line}: {first} is not after the stream's newest id, {top}, and {why}; use another \
                 stream, or leave out --time-field or --restore to append under new ids"
            ));
        }
        if counter > 0 {
            notice("this file was imported before, and goes in again (--resume would skip it)");
        }
        Ok(0)
    }

    async fn send_all(
        &mut self,
        stream: &Stream,
        batches: &Batches,
        place: &mut Option<Place>,
        done: &mut u64,
        total: Option<u64>,
    ) -> Result {
        let bar = progress::events("appending", total);
        while let Some((events, more)) = batches.next().await? {
            if more && self.expect_key.is_some() {
                return Err(failure!(
                    Usage,
                    "--expect-key takes one atomic batch: at most 10,000 events or 8 MiB"
                ));
            }
            let ids = self.send(stream, events, *done, place.as_ref()).await?;
            *done += ids.len() as u64;
            if let Some(place) = place {
                place.counter += ids.len() as u64;
            }
            self.expect = self.expect.map(|_| Expected(ids.last().copied()));
            bar.set_position(*done);
            if io::stdout().is_terminal() { bar.suspend(|| print_ids(&ids)) } else { print_ids(&ids) }?;
        }
        Ok(())
    }

    /// `offset` counts the events of this input that came before.
    async fn send(
        &self,
        stream: &Stream,
        events: Vec<NewEvent>,
        offset: u64,
        place: Option<&Place>,
    ) -> Result<Vec<EventId>> {
        let key = match self.expect_key {
            Some(Expected(head)) => Some((only_key(stream, &events).await?, head)),
            None => None,
        };
        let count = events.len() as u64;
        let mut append = stream.append_all(events);
        if let Some(Expected(top)) = self.expect {
            append = append.expect(top);
        }
        if let Some((key, head)) = key {
            append = append.expect_key(key, head);
        }
        if let Some(token) = &self.once {
            append = append.once(if offset == 0 { token.clone() } else { format!("{token}+{offset}") });
        }
        if let Some(Place { name, counter }) = place {
            append = append.progress(name, *counter, counter + count);
        }
        Ok(self.wait.iter().copied().fold(append, echomq::Append::wait_for).await?)
    }
}

async fn only_key(stream: &Stream, events: &[NewEvent]) -> Result<Vec<u8>> {
    let policy = stream.policy().await?;
    let Some(name) = policy.as_ref().and_then(|policy| policy.get_key_field()) else {
        return Err(failure!(
            Usage,
            "--expect-key needs a key field: emq policy set {} --key-field NAME",
            stream.name()
        ));
    };
    let mut keys = events
        .iter()
        .map(|event| Some(event.fields().find(|field| field.name() == name.as_bytes())?.value()));
    match keys.next().flatten() {
        Some(key) if keys.all(|other| other == Some(key)) => Ok(key.to_vec()),
        _ => Err(failure!(
            Usage,
            "with --expect-key, every event needs the field {name:?}, with the same value"
        )),
    }
}

fn cut_short(failure: Failure, done: u64, resumable: bool) -> Failure {
    let events = if done == 1 { "event" } else { "events" };
    let failure = failure.and(format_args!("{done} {events} went in before that"));
    let can_go_on = resumable && (done > 0 || failure.exit == Exit::OutcomeUnknown);
    if can_go_on { failure.and("the same command with --resume goes on from there") } else { failure }
}

/// A closed pipe is passed over, since the rest of the input must still go in.
fn print_ids(ids: &[EventId]) -> Result {
    let mut lines = Vec::with_capacity(15 * ids.len());
    for &id in ids {
        json::id(&mut lines, id);
        lines.push(b'\n');
    }
    match io::stdout().write_all(&lines) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
