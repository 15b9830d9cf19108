//! `emq consume`: runs a member of a consumer group.

use std::time::Duration;

use echomq::internal::time;
use echomq::{ErrorKind, Group, Start, Stream, StreamName};

use super::group;
use crate::context::Context;
use crate::failure::{Result, failure};
use crate::lookup;
use crate::output::{Style, notice};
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
    /// Where the group starts, if it is new; `emq group seek` moves one that exists
    #[arg(long, value_name = "beginning|new|AT")]
    start: Option<String>,
    /// This member's name; a restart under it takes up its unfinished events at once [default: random]
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// Take over the events of a member that has been silent for this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time::duration)]
    claim_after: Duration,
    /// Handle the events of each value of this field one at a time and in order, across all members.
    /// The group keeps this for good
    #[arg(long, value_name = "FIELD")]
    order_by: Option<String>,
    /// Go on when events that the group was due are gone for good
    #[arg(long)]
    allow_gaps: bool,
    #[command(flatten)]
    work: worker::Options,
}

impl Consume {
    pub async fn run(self, context: &Context) -> Result {
        let start = self.start.as_deref().map_or(Ok(Start::Existing), |text| context.start(text))?;
        let stream = self.open_stream(start, context).await?;
        let worker = Worker::new(&self.work, context.printer(Style::default()))?;
        let mut member = self
            .group_of(&stream, start)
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
        let finished = worker.finish().await;
        outcome?;
        finished
    }

    fn group_of(&self, stream: &Stream, start: Start) -> Group {
        group::ordered_by(stream.group(&self.group, start), self.order_by.as_deref())
    }

    /// Without `--start`, both the stream and the group must exist already.
    async fn open_stream(&self, start: Start, context: &Context) -> Result<Stream> {
        if start != Start::Existing {
            let stream = context.stream_to_wait_on(&self.stream).await?;
            match self.group_of(&stream, start).create().await {
                Ok(true) => {}
                Ok(false) => group::say_start_is_unused(&stream, &self.group),
                // The member outlasts an outage, and makes the group then.
                Err(error) if error.kind() == ErrorKind::Unavailable => notice(error),
                Err(error) => return Err(error.into()),
            }
            return Ok(stream);
        }
        let stream = context.existing_stream(&self.stream).await?;
        if !lookup::group_exists(&stream, &self.group).await? {
            let name = &self.group;
            return Err(failure!(Usage, "{name:?} is a new group, so it needs --start beginning, new or AT"));
        }
        Ok(stream)
    }
}
