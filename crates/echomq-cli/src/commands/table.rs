//! `emq table`.

use echomq::{At, EntryId, Events, Stream, StreamName, Window};

use crate::context::Context;
use crate::failure::Result;
use crate::field::{self, Wanted};
use crate::output::{Style, notice, progress};

/// Print the latest event for each key, sorted by key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  emq table shop/orders --by order --as-of 2026-03-01")]
pub struct Table {
    /// The field that holds the key
    #[arg(long, value_name = "FIELD")]
    by: String,
    #[command(flatten)]
    history: History,
    #[command(flatten)]
    style: Style,
}

/// The part of a log that a state is made from.
#[derive(clap::Args)]
pub struct History {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: StreamName,
    /// The state as of this id or time, inclusive; a bare date is the end of that day
    #[arg(long, value_name = "AT")]
    as_of: Option<String>,
    /// Go on where history is missing
    #[arg(long)]
    allow_gaps: bool,
}

impl History {
    pub async fn open(&self, context: &Context) -> Result<Replay> {
        let as_of = self.as_of.as_ref().map(|text| context.locale().as_of(text)).transpose()?;
        Ok(Replay {
            stream: context.existing(&self.stream).await?,
            as_of: as_of.unwrap_or(EntryId::MAX.into()),
            allow_gaps: self.allow_gaps,
        })
    }
}

pub struct Replay {
    stream: Stream,
    as_of: At,
    allow_gaps: bool,
}

impl Replay {
    /// With a start, history that has expired is an error rather than a state made from part of the log.
    fn window(&self) -> Window {
        Window::ALL.after(EntryId::MIN).through(self.as_of)
    }

    pub fn events(&self) -> Events {
        let events = self.stream.read(self.window());
        if self.allow_gaps { events.allow_gaps() } else { events }
    }
}

impl Table {
    pub async fn run(self, context: &Context) -> Result {
        let (replay, mut by) = (self.history.open(context).await?, Wanted::new(self.by));
        let spinner = progress::spinner("replaying");
        field::settle(vec![&mut by], replay.events()).await?;
        let table = replay.stream.table(by.spelling()).as_of(replay.as_of);
        let rows = if replay.allow_gaps { table.allow_gaps() } else { table }.await?.state;
        if replay.allow_gaps {
            // A table does not say which gaps it passed, and a read of no fields is cheap.
            let mut events = replay.events().needing([""; 0]);
            while events.next_batch().await?.is_some() {}
            events.gaps().iter().for_each(notice);
        }
        drop(spinner);
        let mut printer = context.printer(self.style);
        rows.iter().try_for_each(|(_, event)| printer.event(event))?;
        printer.finish()
    }
}
