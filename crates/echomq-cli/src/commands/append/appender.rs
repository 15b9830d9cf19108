//! Appends batches one after another, carries the conditions from each to the next, and prints the ids.

use std::io::{self, IsTerminal, Write};

use echomq::{Appended, Durability, EventId, NewEvent, Repeat, Stream};

use super::resume::ImportCounter;
use crate::failure::{Exit, Failure, Result, failure};
use crate::input::Batches;
use crate::output::{json, notice, progress};

/// The length of a branded id and its newline.
const ID_LINE_BYTES: usize = 15;

/// The newest id that an append expects to find, or `None` if it expects no event at all.
#[derive(Clone, Copy)]
pub struct Expected(pub Option<EventId>);

pub struct Conditions {
    pub top: Option<Expected>,
    pub key_head: Option<Expected>,
    pub once_token: Option<String>,
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.top.is_none() && self.key_head.is_none() && self.once_token.is_none()
    }
}

pub struct Appender {
    stream: Stream,
    conditions: Conditions,
    durabilities: Vec<Durability>,
    /// Only an import that can be resumed has a counter.
    counter: Option<ImportCounter>,
    appended: u64,
    /// How the batch before was a repeat, if it was one.
    last_repeat: Option<Repeat>,
}

impl Appender {
    pub fn new(stream: Stream, conditions: Conditions, durabilities: Vec<Durability>) -> Self {
        Self { stream, conditions, durabilities, counter: None, appended: 0, last_repeat: None }
    }

    /// Returns how many of the input's events are in the stream, counting those of a resumed import.
    pub fn appended(&self) -> u64 {
        self.appended
    }

    pub fn continue_import(&mut self, counter: ImportCounter, already_appended: u64) {
        self.counter = Some(counter);
        self.appended = already_appended;
        // The earlier import met the expectations, and its own events have since made them false.
        if already_appended > 0 {
            self.conditions.top = None;
            self.conditions.key_head = None;
        }
    }

    pub async fn append_one(mut self, event: NewEvent) -> Result {
        print_ids(&self.append(vec![event]).await?)
    }

    /// `total` is the number of events in the input, if that is known.
    pub async fn append_batches(&mut self, batches: &Batches, total: Option<u64>) -> Result {
        let outcome = self.append_until_end(batches, total).await;
        outcome.map_err(|failure| self.say_how_far_it_got(failure))
    }

    async fn append_until_end(&mut self, batches: &Batches, total: Option<u64>) -> Result {
        let bar = progress::events("appending", total);
        while let Some(batch) = batches.next().await? {
            if batch.has_more && self.conditions.key_head.is_some() {
                return Err(failure!(
                    Usage,
                    "--expect-key takes one atomic batch: at most 10,000 events or 8 MiB"
                ));
            }
            let ids = self.append(batch.events).await?;
            bar.set_position(self.appended);
            if io::stdout().is_terminal() {
                bar.suspend(|| print_ids(&ids))?;
            } else {
                print_ids(&ids)?;
            }
        }
        Ok(())
    }

    async fn append(&mut self, events: Vec<NewEvent>) -> Result<Vec<EventId>> {
        let Appended { ids, repeat, .. } = self.send(events).await?;
        self.mention_repeat(repeat);
        let count = ids.len() as u64;
        self.appended += count;
        if let Some(counter) = &mut self.counter {
            counter.value += std::mem::take(&mut counter.inherited) + count;
        }
        // The next batch expects this one's last id, so that no other writer gets in between.
        if let Some(top) = &mut self.conditions.top {
            *top = Expected(ids.last().copied());
        }
        Ok(ids)
    }

    /// A long file has many batches, so this speaks only when one fares otherwise than the one before.
    fn mention_repeat(&mut self, repeat: Option<Repeat>) {
        if std::mem::replace(&mut self.last_repeat, repeat) == repeat {
            return;
        }
        let message = match repeat {
            None => "these events are new, and were appended",
            Some(Repeat::Different) => {
                "the --once token was first used for different events, so these were not appended; the ids are \
                 those of the first"
            }
            Some(_) => {
                "this is a repeat of the --once token, so nothing was appended; the ids are those of the first"
            }
        };
        match self.appended {
            0 => notice(message),
            before => notice(format_args!("from event {} on: {message}", before + 1)),
        }
    }

    async fn send(&self, events: Vec<NewEvent>) -> Result<Appended<Vec<EventId>>> {
        let expected_key = match self.conditions.key_head {
            Some(Expected(head)) => Some((self.shared_key(&events).await?, head)),
            None => None,
        };
        let count = events.len() as u64;
        let mut append = self.stream.append_all(events);
        if let Some(Expected(top)) = self.conditions.top {
            append = append.expect(top);
        }
        if let Some((key, head)) = expected_key {
            append = append.expect_key(key, head);
        }
        if let Some(token) = self.once_token_of_next_batch() {
            append = append.once(token);
        }
        if let Some(counter) = &self.counter {
            append = append.progress(&counter.name, counter.value, counter.value + counter.inherited + count);
        }
        for durability in &self.durabilities {
            append = append.wait_for(*durability);
        }
        Ok(append.outcome().await?)
    }

    /// A token covers one append, so each later batch adds its offset in the input to the user's token.
    fn once_token_of_next_batch(&self) -> Option<String> {
        let token = self.conditions.once_token.as_ref()?;
        match self.appended {
            0 => Some(token.clone()),
            offset => Some(format!("{token}+{offset}")),
        }
    }

    /// Returns the key of the events, which `--expect-key` needs to be the same for all of them.
    async fn shared_key(&self, events: &[NewEvent]) -> Result<Vec<u8>> {
        let policy = self.stream.policy().await?;
        let Some(key_field) = policy.as_ref().and_then(|policy| policy.get_key_field()) else {
            let stream = self.stream.name();
            return Err(failure!(
                Usage,
                "--expect-key needs a key field: emq policy set {stream} --key-field NAME"
            ));
        };
        let mut keys = events.iter().map(|event| value_of(event, key_field));
        match keys.next().flatten() {
            Some(key) if keys.all(|other| other == Some(key)) => Ok(key.to_vec()),
            _ => Err(failure!(
                Usage,
                "with --expect-key, every event needs the field {key_field:?}, with the same value"
            )),
        }
    }

    fn say_how_far_it_got(&self, failure: Failure) -> Failure {
        let noun = if self.appended == 1 { "event" } else { "events" };
        let failure = failure.and(format_args!("{} {noun} went in before that", self.appended));
        let may_have_begun = self.appended > 0 || failure.exit == Exit::OutcomeUnknown;
        if self.counter.is_some() && may_have_begun {
            return failure.and("the same command with --resume goes on from there");
        }
        failure
    }
}

fn value_of<'a>(event: &'a NewEvent, name: &str) -> Option<&'a [u8]> {
    let field = event.fields().find(|field| field.name() == name.as_bytes())?;
    Some(field.value())
}

fn print_ids(ids: &[EventId]) -> Result {
    let mut lines = Vec::with_capacity(ID_LINE_BYTES * ids.len());
    for &id in ids {
        json::write_id(&mut lines, id);
        lines.push(b'\n');
    }
    match io::stdout().write_all(&lines) {
        // Nobody is reading the ids any more, but the rest of the input must still go in.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
