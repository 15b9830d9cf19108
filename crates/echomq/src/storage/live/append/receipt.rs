//! Reads the server's answer to a batch. `lua/append.lua` describes its lines.

use std::ops::Range;

use jiff::Timestamp;

use super::batch::Batch;
use super::pending::{AckedEvent, PendingAppend};
use super::repeat::Repeat;
use crate::model::error::{Error, error};
use crate::model::event::NewEvent;
use crate::model::id::{EntryId, EventId, advance_entry_id};
use crate::model::tasks::lock;

pub(crate) enum Receipt {
    /// The batch has been dealt with, by this try or an earlier one. There is an outcome for each append.
    Outcomes(Vec<Outcome>),
    /// The batch has not landed, but the server has lost earlier writes. The writer must start anew.
    Reopen,
    /// This try wrote nothing, and the record cannot tell what became of earlier tries.
    Unknown,
    /// Nothing was written, because the ids are too far ahead of the server's clock.
    ClockAhead(Error),
}

/// How one append ended.
pub(crate) enum Outcome {
    Landed {
        ids: Vec<EventId>,
        notes: LandingNotes,
        /// This is set if what landed was an earlier append with the same once token.
        repeat: Option<Repeat>,
    },
    Refused(Error),
    /// Its expectations cannot be checked until the key heads have caught up.
    HeadsBehind,
    /// Its expectations cannot be checked until the heads of their keys have been looked up in the archive.
    ColdKeys,
    /// It expects a key's head, and no policy with a key field is recorded for the stream.
    NoKeyField,
    /// A job id that we minted is taken.
    JobIdTaken,
}

/// What the server has to say of an append that landed.
#[derive(Default)]
pub(crate) struct LandingNotes {
    /// The indexes of its jobs that were there already, in order.
    pub(crate) duplicate_jobs: Vec<usize>,
    /// The indexes of its changes whose jobs were not waiting.
    pub(crate) absent_jobs: Vec<usize>,
    /// Whether it expected a key's head, and has an event with no key.
    pub(crate) has_unkeyed_event: bool,
}

impl LandingNotes {
    fn parse<'a>(words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut notes = Self::default();
        for word in words {
            match word.split_once(':') {
                Some(("duplicate", index)) => notes.duplicate_jobs.push(index.parse().ok()?),
                Some(("absent", index)) => notes.absent_jobs.push(index.parse().ok()?),
                None if word == "unkeyed" => notes.has_unkeyed_event = true,
                _ => return None,
            }
        }
        Some(notes)
    }
}

impl Outcome {
    pub(crate) fn last_id(&self) -> Option<EntryId> {
        match self {
            Self::Landed { ids, .. } => ids.last().map(|id| id.entry()),
            _ => None,
        }
    }
}

impl Batch<'_> {
    pub(crate) fn parse_receipt(&self, text: &str) -> Receipt {
        let mut lines = text.lines();
        let first_line = lines.next().unwrap_or_default();
        match first_line.split_once(' ').unwrap_or((first_line, "")) {
            ("reopen", _) => Receipt::Reopen,
            ("unknown", _) => Receipt::Unknown,
            ("clock", server_ms) => {
                Receipt::ClockAhead(self.clock_error(server_ms.parse().unwrap_or_default()))
            }
            _ => Receipt::Outcomes(self.parse_outcomes(lines)),
        }
    }

    fn clock_error(&self, server_ms: u64) -> Error {
        let as_time = |ms| EntryId::new(ms, 0).time().unwrap_or(Timestamp::MAX);
        let host = as_time(self.clock_ms().unwrap_or(0));
        let server = as_time(server_ms);
        error!(
            Invalid,
            "this host's clock ({host}) is more than a minute ahead of the server's ({server}); set them right"
        )
    }

    fn parse_outcomes<'a>(&self, mut lines: impl Iterator<Item = &'a str>) -> Vec<Outcome> {
        let mut outcomes = Vec::with_capacity(self.appends.len());
        for part in &self.parts {
            let line = lines.next().unwrap_or_default();
            let mut events_before = 0;
            for append in part.appends {
                let parser = OutcomeParser { append, events_before, branded: self.keys.branded };
                outcomes.push(parser.parse(line).unwrap_or_else(|| {
                    Outcome::Refused(error!(OutcomeUnknown, "the server's receipt is unreadable: {line}"))
                }));
                events_before += append.events.len() as u64;
            }
        }
        outcomes
    }
}

/// Reads what the server keeps for a once token. `lua/once_tokens.lua` describes it.
fn parse_ids_of_token<'a>(mut words: impl Iterator<Item = &'a str>, branded: bool) -> Option<Vec<EventId>> {
    match words.next()? {
        "=" => words.map(|id| id.parse().ok()).collect(),
        first_id => minted_ids(first_id, 0..words.next()?.parse().ok()?, branded),
    }
}

/// Returns the ids that lie these many steps after the first one that a part was given.
fn minted_ids(first_of_part: &str, steps: Range<u64>, branded: bool) -> Option<Vec<EventId>> {
    let first: EntryId = first_of_part.parse().ok()?;
    Some(steps.map(|steps| EventId::new(advance_entry_id(first, steps), branded)).collect())
}

/// Says what a part's outcome means for one of its appends. Its methods return `None` for a line that makes no sense.
struct OutcomeParser<'a> {
    append: &'a PendingAppend,
    /// How many events the part has ahead of this append's.
    events_before: u64,
    branded: bool,
}

impl OutcomeParser<'_> {
    fn parse(&self, line: &str) -> Option<Outcome> {
        let mut words = line.split(' ');
        let code = words.next()?;
        let detail = words.next().unwrap_or_default();
        match code {
            "ok" => {
                let ids = if self.append.has_given_ids() {
                    self.append.events.iter().filter_map(NewEvent::id).collect()
                } else {
                    let steps = self.events_before..self.events_before + self.append.events.len() as u64;
                    minted_ids(detail, steps, self.branded)?
                };
                Some(Outcome::Landed { ids, notes: LandingNotes::parse(words)?, repeat: None })
            }
            "once" => {
                let repeat = match detail {
                    "same" => Repeat::Same,
                    "different" => Repeat::Different,
                    _ => Repeat::Unknown,
                };
                let ids = parse_ids_of_token(words, self.branded)?;
                Some(Outcome::Landed { ids, notes: LandingNotes::default(), repeat: Some(repeat) })
            }
            "behind" => Some(Outcome::HeadsBehind),
            "cold" => Some(Outcome::ColdKeys),
            "keyless" => Some(Outcome::NoKeyField),
            "collision" => Some(Outcome::JobIdTaken),
            _ => self.refusal(code, detail, words.next()).map(Outcome::Refused),
        }
    }

    fn refusal(&self, code: &str, detail: &str, head_index: Option<&str>) -> Option<Error> {
        let extras = self.append.extras.as_ref();
        let found = detail.parse().ok().map(|id| self.show(id));
        Some(match code {
            "top" => {
                let expected = self.show(extras?.expected_top?);
                error!(Conflict, "its last event is {}, not {expected} as expected", found?)
            }
            "key" => {
                let head = extras?.expected_heads.get(head_index?.parse::<usize>().ok()?)?;
                let key = String::from_utf8_lossy(&head.key);
                let expected = self.show(head.id);
                error!(Conflict, "the last event of key {key:?} is {}, not {expected} as expected", found?)
                    .of_changed_key()
            }
            "unheld" => {
                let AckedEvent { member, id } = self.append.acks().get(detail.parse::<usize>().ok()?)?;
                if lock(&member.acked_by_append).contains(&id.entry()) {
                    return Some(error!(
                        Conflict,
                        "an earlier append of this handler has acked the event {id}, so nothing was appended; ack \
                         with the handler's last append only"
                    ));
                }
                error!(
                    Conflict,
                    "this member of the group {} no longer holds the event {id}, so nothing was appended; it has been \
                     finished or taken over",
                    member.group
                )
            }
            "progress" => {
                let step = self.append.progress()?;
                error!(
                    Conflict,
                    "the progress of {} is {detail}, not {}: another process has moved it",
                    step.name,
                    step.from
                )
            }
            "stale" => {
                let given = self.append.events.first()?.id()?;
                error!(Conflict, "the id {given} is not after its top, {}", found?)
            }
            "full" => error!(Invalid, "no id is left after its top, {detail}"),
            _ => return None,
        })
    }

    fn show(&self, id: EntryId) -> String {
        if id == EntryId::MIN { "none".to_owned() } else { EventId::new(id, self.branded).with_time() }
    }
}
