//! `emq read`.

use echomq::{EventId, Events, StreamName, Window};
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::{Format, Printer, Style, notice};
use crate::shutdown;

/// Print events from the archive and the server as one log
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emq read quakes --from 2025-05-20 --to 2025-05-21
  emq read shop/orders --reverse --count 10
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
    /// Wait for new events
    #[arg(long)]
    follow: bool,
    /// Go on from the place saved under this name, and save it as events are printed
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,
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
        // What came before a failure is right, so it is printed too.
        outcome.and(printer.finish())?;
        if self.cursor.is_some() {
            events.save_cursor().await?;
        }
        Ok(())
    }

    fn is_csv(&self) -> bool {
        self.style.format == Some(Format::Csv)
    }

    fn window(&self, context: &Context) -> Result<Window> {
        let point =
            |text: &Option<String>| text.as_ref().map(|text| context.locale().point(text)).transpose();
        let (from, to) = (point(&self.from)?, point(&self.to)?);
        if from.zip(to).is_some_and(|(from, to)| from.first() > to.first()) {
            return Err(failure!(Usage, "--from is later than --to; swap them, even with --reverse"));
        }
        let window = from.into_iter().fold(Window::ALL, Window::since);
        Ok(self.after.into_iter().fold(to.into_iter().fold(window, Window::before), Window::after))
    }

    async fn events(&self, context: &Context) -> Result<Events> {
        let window = self.window(context)?;
        let stream = if self.follow {
            context.awaited(&self.stream).await?
        } else {
            context.existing(&self.stream).await?
        };
        let mut events = stream.read(window);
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
        let mut gaps_told = 0;
        loop {
            let batch = stop.run_until_cancelled(events.next_batch()).await.transpose()?.flatten();
            events.gaps().iter().skip(gaps_told).for_each(notice);
            gaps_told = events.gaps().len();
            let Some(batch) = batch else { return Ok(()) };
            if self.follow || self.cursor.is_some() {
                printer.events(&batch)?;
            } else {
                printer.events_in_bulk(&batch)?;
            }
            // The cursor moves only past what has left the process, and CSV leaves at the end.
            if self.cursor.is_some() && !self.is_csv() {
                match events.save_cursor().await {
                    Err(error) if self.follow && error.kind() == echomq::ErrorKind::Unavailable => {
                        notice(error)
                    }
                    saved => saved?,
                }
            }
        }
    }
}
