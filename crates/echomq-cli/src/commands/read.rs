//! `emq read`: prints a range of a log, or follows it.

use echomq::{At, ErrorKind, EventId, Events, StreamName, Window};
use tokio_util::sync::CancellationToken;

use super::search::Search;
use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::{Format, Printer, Style, notice};
use crate::shutdown;

/// Print events from the archive and the server as one log
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emq read quakes --from 2025-05-20 --to 2025-05-21
  emq read shop/orders --reverse --count 10
  emq read shop/orders --where 'amount>100' --where user.country=SE
  emq read shop/orders --follow --cursor audit")]
pub struct Read {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// Start at this id or time, or this long ago
    #[arg(long, value_name = "AT")]
    from: Option<String>,
    /// Start after this id
    #[arg(long, value_name = "ID")]
    after: Option<EventId>,
    /// Stop before this id or time
    #[arg(long, value_name = "AT")]
    to: Option<String>,
    /// Print at most this many
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Newest first
    #[arg(long, conflicts_with_all = ["follow", "cursor"])]
    reverse: bool,
    /// Only the events with this value in the stream's key field
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    search: Search,
    /// Wait for new events
    #[arg(long)]
    follow: bool,
    /// Go on from the place saved under this name, and save it as events are printed
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,
    /// Read an earlier history of a key that a pattern has seen used again; the first is 1
    #[arg(long, value_name = "N", conflicts_with_all = ["follow", "cursor"])]
    history: Option<u64>,
    /// Go on where history is missing
    #[arg(long)]
    allow_gaps: bool,
    #[command(flatten)]
    style: Style,
}

impl Read {
    pub async fn run(self, context: &Context) -> Result {
        if self.follow && self.is_csv() {
            return Err(failure!(
                Usage,
                "CSV needs every column before its first row, so it cannot --follow"
            ));
        }
        let mut events = self.events(context).await?;
        let stop = if self.follow { shutdown::on_signal()? } else { CancellationToken::new() };
        let mut printer = context.printer(self.style);
        let outcome = self.print(&mut events, &mut printer, &stop).await;
        // The events before a failure are sound, so they are printed before it is reported.
        let finished = printer.finish();
        outcome.and(finished)?;
        if self.cursor.is_some() {
            events.save_cursor().await?;
        }
        Ok(())
    }

    fn is_csv(&self) -> bool {
        self.style.format == Some(Format::Csv)
    }

    fn window(&self, context: &Context) -> Result<Window> {
        let from = parse_point(self.from.as_deref(), context)?;
        let to = parse_point(self.to.as_deref(), context)?;
        if let (Some(from), Some(to)) = (from, to)
            && from.first() > to.first()
        {
            return Err(failure!(Usage, "--from is later than --to; swap them, even with --reverse"));
        }
        let mut window = Window::ALL;
        if let Some(from) = from {
            window = window.since(from);
        }
        if let Some(to) = to {
            window = window.before(to);
        }
        if let Some(id) = self.after {
            window = window.after(id);
        }
        Ok(window)
    }

    async fn events(&self, context: &Context) -> Result<Events> {
        let window = self.window(context)?;
        let stream = if self.follow {
            context.stream_to_wait_on(&self.stream).await?
        } else {
            context.existing_stream(&self.stream).await?
        };
        let stream = match self.history {
            Some(number) => stream.history(number).await?,
            None => stream,
        };
        let conditions = self.search.conditions_for(&stream).await?;
        let mut events = conditions.into_iter().fold(stream.read(window), Events::matching);
        if self.reverse {
            events = events.reverse();
        }
        if self.follow {
            events = events.follow();
        }
        if self.allow_gaps {
            events = events.allow_gaps();
        }
        if let Some(count) = self.count {
            events = events.limit(count);
        }
        if let Some(key) = &self.key {
            events = events.key(key);
        }
        if let Some(name) = &self.cursor {
            events = events.cursor(name);
        }
        Ok(events)
    }

    async fn print(&self, events: &mut Events, printer: &mut Printer, stop: &CancellationToken) -> Result {
        // A follower must show each batch at once, and a cursor must know that the batch was written.
        let must_flush_each_batch = self.follow || self.cursor.is_some();
        // A cursor moves only past what has left the process, and CSV leaves it only at the end.
        let saves_cursor_each_batch = self.cursor.is_some() && !self.is_csv();
        let mut reported_gaps = 0;
        loop {
            let batch = match stop.run_until_cancelled(events.next_batch()).await {
                Some(batch) => batch?,
                None => None,
            };
            events.gaps().iter().skip(reported_gaps).for_each(notice);
            reported_gaps = events.gaps().len();
            let Some(batch) = batch else {
                return Ok(());
            };
            if must_flush_each_batch {
                printer.events(&batch)?;
            } else {
                printer.events_in_bulk(&batch)?;
            }
            if saves_cursor_each_batch {
                self.save_cursor(events).await?;
            }
        }
    }

    async fn save_cursor(&self, events: &mut Events) -> Result {
        match events.save_cursor().await {
            // A follower outlasts an outage, and saves its place again after the next batch.
            Err(error) if self.follow && error.kind() == ErrorKind::Unavailable => notice(error),
            saved => saved?,
        }
        Ok(())
    }
}

fn parse_point(text: Option<&str>, context: &Context) -> Result<Option<At>> {
    match text {
        Some(text) => Ok(Some(context.locale().point(text)?)),
        None => Ok(None),
    }
}
