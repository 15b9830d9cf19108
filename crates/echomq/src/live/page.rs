//! Pages of live entries, each with the facts as of right behind it.

use super::{Facts, Live};
use crate::connector::{Aside, Command, Doorbell};
use crate::error::Result;
use crate::event::Event;
use crate::id::EntryId;

pub(crate) struct LivePage {
    pub(crate) events: Vec<Event>,
    /// Whether the page reaches the far end of the range asked for.
    pub(crate) whole: bool,
    pub(crate) facts: Facts,
}

/// How many entries to ask for so that a page stays near one size in bytes. Valkey counts only entries.
#[derive(Clone, Copy)]
pub(crate) struct PageSize(usize);

impl PageSize {
    const MOST: usize = 1024;
    const BYTES: usize = 2 << 20;
    /// Sizes can jump; a reply past this is dropped as it arrives and asked for again in smaller pages.
    const CEILING: usize = 32 << 20;

    pub(crate) fn get(self) -> usize {
        self.0
    }

    pub(crate) fn at_most(self, count: u64) -> Self {
        Self(self.0.min(count.try_into().unwrap_or(usize::MAX)).max(1))
    }

    pub(crate) fn limit(self, command: Command) -> Command {
        if self.0 > 1 { command.reply_limit(Self::CEILING) } else { command }
    }

    /// Adapts to a reply of `bytes` that held `count` entries. No bytes means that it was dropped.
    pub(crate) fn learn(&mut self, count: usize, bytes: usize) {
        self.0 = match (count, bytes) {
            (_, 0) => self.0 / 16,
            (0, _) => self.0,
            _ => (self.0 * 4).min(Self::MOST).min(Self::BYTES * count / bytes),
        }
        .max(1);
    }
}

impl Default for PageSize {
    fn default() -> Self {
        Self(128)
    }
}

impl Live {
    /// The first entries in `(after, through]`, from whichever end. The range must not be empty.
    pub(crate) async fn page(
        &self,
        after: EntryId,
        through: EntryId,
        reverse: bool,
        size: &mut PageSize,
    ) -> Result<LivePage> {
        let start = after.successor().unwrap_or(after);
        let (verb, ends) =
            if reverse { ("XREVRANGE", [through, start]) } else { ("XRANGE", [start, through]) };
        loop {
            let count = size.get();
            let range = Command::read(verb).arg(self.keys.stream()).args(ends).arg("COUNT").arg(count);
            let answer =
                self.connector.pipeline(self.route, &[size.limit(range), self.facts_command()]).await?;
            let facts = Facts::parse(answer.replies[1].value()?, answer.link)?;
            let reply = &answer.replies[0];
            let events = if reply.is_oversized() { Vec::new() } else { reply.events()? };
            size.learn(events.len(), reply.size());
            if !reply.is_oversized() {
                let whole =
                    events.len() < count || events.last().is_some_and(|event| event.entry() == ends[1]);
                return Ok(LivePage { events, whole, facts });
            }
        }
    }

    /// Those of these entries that are there, in the order given.
    pub(crate) async fn pick(&self, ids: impl Iterator<Item = EntryId>) -> Result<LivePage> {
        let one = |id| Command::read("XRANGE").arg(self.keys.stream()).args([id, id]);
        let commands: Vec<_> = ids.map(one).chain([self.facts_command()]).collect();
        let answer = self.connector.pipeline(self.route, &commands).await?;
        let (entries, facts) = answer.replies.split_at(commands.len() - 1);
        let mut events = Vec::new();
        for reply in entries {
            events.append(&mut reply.events()?);
        }
        Ok(LivePage { events, whole: true, facts: Facts::parse(facts[0].value()?, answer.link)? })
    }

    /// Counts the entries in `(after, through]` by reading them, and stops once past `most`.
    pub(crate) async fn count(&self, mut after: EntryId, through: EntryId, most: u64) -> Result<u64> {
        let (mut count, mut size) = (0, PageSize::default());
        while after < through && count <= most {
            let page = self.page(after, through, false, &mut size).await?;
            count += page.events.len() as u64;
            after = page.events.last().filter(|_| !page.whole).map_or(through, Event::entry);
        }
        Ok(count)
    }

    /// The id of the first entry after `after`.
    pub(crate) async fn oldest_after(&self, after: EntryId, facts: &Facts) -> Result<Option<EntryId>> {
        if after >= facts.top || facts.edge() >= after {
            return Ok(facts.first.filter(|first| *first > after));
        }
        Ok(self.page(after, facts.top, false, &mut PageSize(1)).await?.events.first().map(Event::entry))
    }

    pub(crate) fn aside(&self) -> Aside {
        Aside::new(self.connector.clone(), self.route.slot)
    }

    /// Blocks until there may be an entry after `after`. A blocking read cannot be atomic with the
    /// facts, so its entry is never used.
    pub(crate) fn wait_past(&self, after: EntryId) -> Command {
        Command::read("XREAD")
            .args(["COUNT", "1", "BLOCK"])
            .arg(Doorbell::LONGEST)
            .arg("STREAMS")
            .arg(self.keys.stream())
            .arg(after)
    }
}
