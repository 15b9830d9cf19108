//! `emq erase`: shows which events an erasure would take, asks, and erases them.

use echomq::{Condition, Erasure, EventId, Selection, Stream};
use futures::StreamExt;

use super::search;
use super::stream_list::StreamList;
use super::target::{StreamOrPattern, Target};
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Failure, Result, failure};
use crate::lookup;
use crate::output::report::{Report, report};
use crate::output::{notice, progress};

const PREVIEWS_AT_ONCE: usize = 4;
/// Of a pattern's streams, only this many have some of their events shown, or the conditions' names looked for.
const STREAMS_WITH_SAMPLES: usize = 5;

/// Erase events for good, from the server, the archive and the cache
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emq erase shop/orders --key customer-17 --dry-run
  emq erase --pattern 'key:chat:*' --where user.id=u-17 --yes")]
pub struct Erase {
    #[command(flatten)]
    target: StreamOrPattern,
    #[command(flatten)]
    which: Which,
    /// Show what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// These events
    #[arg(long, value_name = "ID", num_args = 1.., conflicts_with = "pattern")]
    id: Vec<EventId>,
    /// The events with this value in the stream's key field
    #[arg(long)]
    key: Option<String>,
    /// The events for which this holds; NAME=7 also takes 007 and 7.0, and NAME='"7"' does not
    #[arg(long = "where", value_name = "COND")]
    conditions: Vec<Condition>,
}

impl Which {
    fn selection(self) -> Selection {
        match self.key {
            Some(key) => Selection::Key(key.into()),
            None if self.id.is_empty() => Selection::Matching(self.conditions),
            None => Selection::Ids(self.id),
        }
    }
}

impl Erase {
    pub async fn run(self, context: &Context) -> Result {
        let selection = self.which.selection();
        let streams = open_streams(self.target.target(), context).await?;
        warn_of_absent_names(&streams, &selection).await;
        let mut list = StreamList::default();
        let previews = preview(streams, &selection, &mut list).await;
        // With --yes nobody is looking, and the very data that is to be forgotten would end up in some job's log.
        if self.dry_run || !self.consent.is_given() {
            show_samples(&previews);
        }

        if self.dry_run {
            previews.iter().for_each(|(stream, preview)| list.add(Ok(describe(stream, preview, true))));
        } else if !previews.is_empty() {
            self.consent.require(&consequences(&previews))?;
            for (stream, _) in &previews {
                let _spinner = progress::spinner(&format!("erasing from {}", stream.name()));
                let erased = stream.erase(&selection).await.map_err(|error| match error.kind() {
                    echomq::ErrorKind::Unavailable => {
                        Failure::from(error).and("the same command goes on from there")
                    }
                    _ => error.into(),
                });
                list.add(erased.map(|erased| describe(stream, &erased, false)));
            }
            notice(
                "an erasure cannot reach the server's AOF and older dumps, backups or bucket versions; see docs/erasure.md",
            );
        }
        list.print(context, "nothing matches, so nothing was erased")
    }
}

async fn open_streams(target: Target, context: &Context) -> Result<Vec<Stream>> {
    let bus = context.bus().await?;
    let pattern = match target {
        Target::Pattern(pattern) => pattern,
        Target::Stream(name) => {
            let is_like_glob = name.key().contains(&b'*');
            let advice = if is_like_glob {
                "--pattern takes a glob"
            } else {
                "`emq rm --purge` deletes a removed stream's files"
            };
            return Ok(vec![
                lookup::existing_stream(&bus, &name).await.map_err(|failure| failure.and(advice))?,
            ]);
        }
    };
    let names = bus.streams().await?.into_iter().filter(|name| pattern.matches(name));
    let streams: Vec<_> = names.map(|name| bus.open(name)).collect();
    if streams.is_empty() {
        return Err(failure!(Failed, "no stream matches {pattern}; `emq ls` lists them"));
    }
    Ok(streams)
}

/// A mistyped name would otherwise pass for a person who has no events.
async fn warn_of_absent_names(streams: &[Stream], selection: &Selection) {
    let Selection::Matching(conditions) = selection else { return };
    let mut sample = Vec::new();
    for stream in streams.iter().take(STREAMS_WITH_SAMPLES) {
        match search::newest_events(stream).await {
            Ok(events) => sample.extend(events),
            Err(failure) => notice(format_args!("cannot check the conditions' names: {failure}")),
        }
    }
    conditions.iter().for_each(|condition| search::warn_if_absent(&sample, condition.name()));
}

/// Returns the streams that have anything to erase. One that fails goes on the list, and does not hold up the rest.
async fn preview(
    streams: Vec<Stream>,
    selection: &Selection,
    list: &mut StreamList,
) -> Vec<(Stream, Erasure)> {
    let _spinner = progress::spinner("searching");
    let searches =
        streams.into_iter().map(|stream| async { (stream.preview_erase(selection).await, stream) });
    let mut outcomes = futures::stream::iter(searches).buffered(PREVIEWS_AT_ONCE);
    let mut previews = Vec::new();
    while let Some((outcome, stream)) = outcomes.next().await {
        match outcome {
            Ok(preview) if preview.is_empty() => {}
            Ok(preview) if previews.len() < STREAMS_WITH_SAMPLES => previews.push((stream, preview)),
            Ok(mut preview) => {
                preview.sample.clear();
                previews.push((stream, preview));
            }
            Err(error) => list.add(Err(error.into())),
        }
    }
    previews
}

fn show_samples(previews: &[(Stream, Erasure)]) {
    for (stream, preview) in previews {
        let name = stream.name();
        if preview.resumes {
            notice(format_args!("{name}: an earlier erasure was cut short, and has yet to be finished"));
        }
        if !preview.sample.is_empty() {
            notice(format_args!("{name}: {} to erase, starting with:", preview.events));
        }
        preview.sample.iter().for_each(|event| notice(format_args!("  {:.200}", format!("{event:?}"))));
    }
}

fn consequences(previews: &[(Stream, Erasure)]) -> String {
    let events: u64 = previews.iter().map(|(_, preview)| preview.events).sum();
    let place = match previews {
        [(stream, _)] => stream.name().to_string(),
        _ => format!("{} streams", previews.len()),
    };
    format!(
        "erase {events} of the events of {place} for good, with their copies; archive and trim what is in memory up to \
         the last of them, and a little beyond; and leave the archive at format 2, which the first release cannot open"
    )
}

fn describe(stream: &Stream, erasure: &Erasure, dry_run: bool) -> Report {
    report! {
        stream: stream.name(),
        events: erasure.events,
        first: erasure.first,
        last: erasure.last,
        segments: erasure.segments,
        copies: erasure.copies,
        dry_run: dry_run,
    }
}
