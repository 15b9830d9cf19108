//! `emq consume`.

use std::time::Duration;

use echomq::{Start, StreamName};

use crate::context::Context;
use crate::failure::{Result, failure};
use crate::output::Style;
use crate::time;
use crate::worker::{self, Item, Worker};

/// Join a consumer group, and print each event or hand it to a command
#[derive(clap::Args)]
#[command(after_help = "Examples:
  emq consume shop/orders --group audit --start beginning --drain
  emq consume shop/orders --group billing --start new --exec 'python3 handler.py'")]
pub struct Consume {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The group; its members share the events
    #[arg(long)]
    group: String,
    /// Where the group starts, if it is new
    #[arg(long, value_name = "beginning|new|AT")]
    start: Option<String>,
    /// This member's name; a restart under it takes up its unfinished events at once [default: random]
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// Take over the events of a member that has been silent for this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time::duration)]
    claim_after: Duration,
    /// Go on when events that the group was due are gone for good
    #[arg(long)]
    allow_gaps: bool,
    #[command(flatten)]
    work: worker::Options,
}

impl Consume {
    pub async fn run(self, context: &Context) -> Result {
        let start = match self.start.as_deref() {
            None => Start::Existing,
            Some("beginning") => Start::Beginning,
            Some("new") => Start::New,
            Some(point) => Start::At(context.locale().point(point)?),
        };
        let stream = match self.start {
            Some(_) => context.awaited(&self.stream).await?,
            None => context.existing(&self.stream).await?,
        };
        if self.start.is_none() && stream.groups().await?.iter().all(|group| group.name != self.group) {
            return Err(failure!(
                Usage,
                "{:?} is a new group, so it needs --start beginning, new or AT",
                self.group
            ));
        }
        let worker = Worker::new(&self.work, context.printer(Style::default()))?;
        let mut member = stream
            .group(&self.group, start)
            .concurrency(self.work.concurrency())
            .max_attempts(self.work.max_attempts)
            .claim_after(self.claim_after)
            .until(worker.stopped());
        if let Some(name) = self.member {
            member = member.member(name);
        }
        if self.allow_gaps {
            member = member.allow_gaps();
        }
        if self.work.drain {
            member = member.drain();
        }
        let outcome = member.run(|delivery| worker.handle(Item::Event(delivery))).await;
        outcome.map_err(Into::into).and(worker.finish().await)
    }
}
