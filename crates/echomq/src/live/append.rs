//! The append script's two ends: parts into arguments, and its receipt into verdicts.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::json;

use super::{Live, lua};
use crate::connector::{Command, Script, Value};
use crate::error::{Error, Result, error};
use crate::event::NewEvent;
use crate::id::{BrandedId, EntryId, EventId, Minter, Snowflake};
use crate::keys;

static OPEN: Script = Script::growing(&[lua::IDS, lua::SURVEY, include_str!("open.lua")]);
static APPEND: Script = Script::growing(&[lua::IDS, lua::SURVEY, lua::HEADS, include_str!("append.lua")]);
static TOUCH: Script = Script::draining(&[include_str!("touch.lua")]);

/// How long a writer's record outlives its last append. Resends come within seconds.
pub(super) const RECORD_LIFE: Duration = Duration::from_secs(600);

/// How far a host's clock may be ahead of the server's.
pub(crate) const MAX_CLOCK_LEAD: Duration = Duration::from_secs(60);

/// What lands whole or not at all.
#[derive(Default)]
pub(crate) struct Part {
    pub(crate) events: Vec<NewEvent>,
    pub(crate) terms: Option<Box<Terms>>,
}

/// What a part depends on, and what else it does.
#[derive(Default)]
pub(crate) struct Terms {
    /// `0-0` expects none, here and in `keys`.
    pub(crate) top: Option<EntryId>,
    pub(crate) keys: Vec<(Vec<u8>, EntryId)>,
    pub(crate) once: Option<(String, Duration)>,
    pub(crate) progress: Option<(String, u64, u64)>,
    pub(crate) jobs: Vec<JobRow>,
}

#[derive(Clone, Debug)]
pub(crate) struct JobRow {
    pub(crate) id: Option<BrandedId>,
    /// Whether the id is ours to replace.
    pub(crate) minted: bool,
    pub(crate) payload: Bytes,
    pub(crate) due: When,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum When {
    After(Duration),
    At(Timestamp),
}

impl Part {
    pub(crate) fn has_given_ids(&self) -> bool {
        self.events.first().is_some_and(|event| event.id().is_some())
    }

    pub(crate) fn jobs(&self) -> &[JobRow] {
        self.terms.as_ref().map_or(&[], |terms| &terms.jobs)
    }

    /// Parts like this can only fail together, so they travel as one.
    fn is_simple(&self) -> bool {
        self.terms.is_none() && !self.has_given_ids()
    }

    fn terms_json(&self) -> Option<String> {
        let terms = self.terms.as_ref()?;
        let job = |job: &JobRow| match job.due {
            When::After(delay) => {
                json!({"id": job.id, "minted": job.minted, "delay": delay.as_millis().min(1 << 50) as u64})
            }
            When::At(time) => json!({"id": job.id, "minted": job.minted, "at": time.as_millisecond()}),
        };
        let heads: Vec<_> = terms.keys.iter().map(|(_, head)| head).collect();
        let mut object = json!({"heads": heads, "jobs": terms.jobs.iter().map(job).collect::<Vec<_>>()});
        if let Some(top) = terms.top {
            object["top"] = json!(top);
        }
        if let Some((name, from, to)) = &terms.progress {
            object["progress"] = json!([name, from.to_string(), to.to_string()]);
        }
        if let Some((token, window)) = &terms.once {
            object["once"] = json!(token);
            object["window"] = json!(window.as_millis().min(1 << 50) as u64);
            if self.has_given_ids() {
                let ids = self.events.iter().filter_map(NewEvent::id);
                object["given"] = json!(ids.fold("=".to_owned(), |all, id| all + " " + &id.to_string()));
            }
        }
        Some(object.to_string())
    }
}

/// How one part ended.
pub(crate) enum Outcome {
    Landed {
        ids: Vec<EventId>,
        /// The places of the jobs that were there already.
        known_jobs: Vec<usize>,
    },
    Refused(Error),
    /// The key heads must catch up first.
    HeadsBehind,
    /// A job id that we minted is taken.
    JobIdTaken,
}

impl Outcome {
    pub(crate) fn last_id(&self) -> Option<EntryId> {
        match self {
            Self::Landed { ids, .. } => ids.last().map(|id| id.entry()),
            _ => None,
        }
    }
}

pub(crate) enum Receipt {
    Outcomes(Vec<Outcome>),
    /// The batch has not landed, and the writer must reconcile and start a new record.
    Reopen,
    /// The writer's record is gone, so nothing can be said of earlier tries.
    NoRecord,
    /// Nothing was written, because the ids are too far ahead of the server's clock.
    ClockAhead(Error),
}

/// Parts with their ids minted, which stay the same however often they are sent.
pub(crate) struct Batch<'a> {
    pub(super) live: &'a Live,
    pub(super) parts: &'a [Part],
    /// For each run of parts that travel together, its first id, unless its ids are given.
    pub(super) firsts: Vec<Option<EntryId>>,
}

fn travel_together(a: &Part, b: &Part) -> bool {
    a.is_simple() && b.is_simple()
}

fn event_count(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.events.len()).sum()
}

impl<'a> Batch<'a> {
    pub(crate) fn new(live: &'a Live, parts: &'a [Part], minter: &Minter) -> Result<Self> {
        let mint = |run: &[Part]| {
            (!run[0].has_given_ids())
                .then(|| minter.reserve(event_count(run) as u64).map(Snowflake::entry))
                .transpose()
        };
        Ok(Self { live, parts, firsts: parts.chunk_by(travel_together).map(mint).collect::<Result<_>>()? })
    }

    pub(crate) fn event_count(&self) -> usize {
        event_count(self.parts)
    }

    /// The host's clock, if any id was minted from it.
    pub(crate) fn clock_ms(&self) -> Option<u64> {
        self.firsts.iter().flatten().last().map(|first| first.ms())
    }

    pub(crate) fn command(&self, record: &str, number: u64, known_top: EntryId, resend: bool) -> Command {
        let stream = &self.live.keys;
        let mut more = Vec::new();
        if self.firsts.len() > 1 || self.parts[0].terms.is_some() {
            more.extend(["meta", "heads", "once", "once-due", "progress"].map(|suffix| stream.of(suffix)));
        }
        let mut jobs = self.parts.iter().flat_map(Part::jobs).filter_map(|job| job.id).peekable();
        // Jobs leave the top as it was, so it proves nothing about them.
        let top_proves = resend && jobs.peek().is_none();
        if let Some(queue) = stream.name.queue().filter(|_| jobs.peek().is_some()) {
            more.extend(["pending", "schedule", "wake"].map(|suffix| keys::of_queue(queue, suffix)));
            more.extend(jobs.map(|id| keys::of_queue(queue, format_args!("job:{id}"))));
        }
        let keys = [stream.stream(), record.as_bytes()].into_iter().chain(more.iter().map(String::as_bytes));
        let command = APPEND.call(keys).arg(number).arg(known_top).arg(top_proves).arg(RECORD_LIFE);
        let earliest = Duration::from_millis(self.clock_ms().unwrap_or(0)).saturating_sub(MAX_CLOCK_LEAD);
        let (mut command, mut body) = (command.arg(earliest).arg(stream.branded), Command::bare());
        for (run, first) in self.parts.chunk_by(travel_together).zip(&self.firsts) {
            body.clear();
            run[0].terms.iter().flat_map(|terms| &terms.keys).for_each(|(key, _)| body.push(key));
            run[0].jobs().iter().for_each(|job| body.push(&job.payload));
            put_runs(&mut body, run.iter().flat_map(|part| &part.events), stream.branded);
            command = command.arg(body.arg_count()).arg(run[0].terms_json());
            command = command.args([first.map(EntryId::ms), first.map(EntryId::seq)]).arg(event_count(run));
            command.join(&body);
        }
        command
    }

    /// An error means that this try wrote nothing.
    pub(crate) fn receipt(&self, reply: Value) -> Result<Receipt> {
        let text = reply.text()?;
        let mut lines = text.lines();
        match lines.next().unwrap_or_default().split_once(' ').unwrap_or((&text, "")) {
            ("reopen", _) => return Ok(Receipt::Reopen),
            ("unknown", _) => return Ok(Receipt::NoRecord),
            ("clock", server) => {
                let time = |ms| EntryId::new(ms, 0).time().unwrap_or(Timestamp::MAX);
                let (host, server) =
                    (time(self.clock_ms().unwrap_or(0)), time(server.parse().unwrap_or_default()));
                return Ok(Receipt::ClockAhead(error!(
                    Invalid,
                    "this host's clock ({host}) is more than a minute ahead of the server's ({server}); set them right"
                )));
            }
            _ => {}
        }
        let mut outcomes = Vec::with_capacity(self.parts.len());
        for group in self.parts.chunk_by(travel_together) {
            let (line, mut offset) = (lines.next().unwrap_or_default(), 0);
            for part in group {
                let unreadable =
                    || Outcome::Refused(error!(OutcomeUnknown, "the server's receipt is unreadable: {line}"));
                outcomes.push(self.outcome(part, line, offset).unwrap_or_else(unreadable));
                offset += part.events.len() as u64;
            }
        }
        Ok(Receipt::Outcomes(outcomes))
    }

    fn outcome(&self, part: &Part, line: &str, offset: u64) -> Option<Outcome> {
        let mut words = line.split(' ');
        let (verdict, detail) = (words.next()?, words.next().unwrap_or_default());
        let branded = self.live.keys.branded;
        let minted = |count: u64| {
            let first: EntryId = detail.parse().ok()?;
            Some((offset..offset + count).map(|steps| EventId::new(advance(first, steps), branded)).collect())
        };
        let shown = |id: EntryId| {
            if id == EntryId::MIN { "none".to_owned() } else { EventId::new(id, branded).to_string() }
        };
        let found = || detail.parse().ok().map(shown);
        let refusal = match verdict {
            "ok" => {
                let given = || part.events.iter().filter_map(NewEvent::id).collect();
                let ids = if part.has_given_ids() { given() } else { minted(part.events.len() as u64)? };
                let known_jobs = words.map(|place| place.parse().ok()).collect::<Option<_>>()?;
                return Some(Outcome::Landed { ids, known_jobs });
            }
            "once" => {
                let ids = match detail {
                    "=" => words.map(|id| id.parse().ok()).collect::<Option<_>>()?,
                    _ => minted(words.next()?.parse().ok()?)?,
                };
                return Some(Outcome::Landed { ids, known_jobs: Vec::new() });
            }
            "behind" => return Some(Outcome::HeadsBehind),
            "collision" => return Some(Outcome::JobIdTaken),
            "top" => error!(
                Conflict,
                "its last event is {}, not {} as expected",
                found()?,
                shown(part.terms.as_ref()?.top?)
            ),
            "key" => {
                let (key, expected) = part.terms.as_ref()?.keys.get(words.next()?.parse::<usize>().ok()?)?;
                let key = String::from_utf8_lossy(key);
                error!(
                    Conflict,
                    "the last event of key {key:?} is {}, not {} as expected",
                    found()?,
                    shown(*expected)
                )
            }
            "progress" => {
                let (name, from, _) = part.terms.as_ref()?.progress.as_ref()?;
                error!(
                    Conflict,
                    "the progress of {name} is {detail}, not {from}: another process has moved it"
                )
            }
            "stale" => {
                error!(Conflict, "the id {} is not after its top, {}", part.events.first()?.id()?, found()?)
            }
            "full" => error!(Invalid, "no id is left after its top, {detail}"),
            "keyless" => {
                error!(Invalid, "it has no key field; set one with `emq policy set --key-field NAME`")
            }
            _ => return None,
        };
        Some(Outcome::Refused(refusal))
    }
}

/// The script's rule for the ids of a part, which also holds for a top outside the snowflakes' range.
pub(super) fn advance(first: EntryId, steps: u64) -> EntryId {
    let sequence = first.seq() % 4096 + steps;
    EntryId::new(
        first.ms().saturating_add(sequence / 4096),
        first.seq() - first.seq() % 4096 + sequence % 4096,
    )
}

/// Events as runs that share their field names, so that the names travel once.
fn put_runs<'a>(out: &mut Command, events: impl Iterator<Item = &'a NewEvent>, brand_minted: bool) {
    let (mut names, mut values, mut count) = (Command::bare(), Command::bare(), 0usize);
    let (mut next_names, mut marker) = (Command::bare(), Vec::new());
    let mut flush = |names: &Command, values: &mut Command, count: &mut usize| {
        if *count > 0 {
            out.push(std::mem::take(count));
            out.push(names.arg_count());
            out.join(names);
            out.join(values);
            values.clear();
        }
    };
    for event in events {
        let brand = event.id().and_then(EventId::branded);
        let branded = if event.id().is_some() { brand.is_some() } else { brand_minted };
        let marker_name = event.wire_marker(branded, &mut marker);
        next_names.clear();
        brand.iter().for_each(|_| next_names.push("id"));
        event.wire_fields(branded).for_each(|(name, _)| next_names.push(name));
        marker_name.iter().for_each(|name| next_names.push(name));
        if !next_names.same_args(&names) {
            flush(&names, &mut values, &mut count);
            std::mem::swap(&mut names, &mut next_names);
        }
        event.id().iter().for_each(|id| values.push(id.entry()));
        brand.iter().for_each(|brand| values.push(&brand.to_bytes()[..]));
        event.fields().for_each(|field| values.push(field.value()));
        marker_name.iter().for_each(|_| values.push(&marker));
        count += 1;
    }
    flush(&names, &mut values, &mut count);
}

impl Live {
    /// Starts a writer's record at this key, and returns the top.
    pub(crate) async fn open_writer(&self, record: &str) -> Result<EntryId> {
        self.call(self.script(&OPEN, [record.to_owned()]).arg(RECORD_LIFE)).await?.entry_id()
    }

    /// Answers 1, having written, if the server has the writer's batch `number`.
    pub(crate) fn touch_writer(record: &str, number: u64) -> Command {
        TOUCH.call([record]).arg(number).arg(RECORD_LIFE).with_source()
    }

    pub(crate) async fn progress(&self, name: &str) -> Result<u64> {
        self.call(Command::read("HGET").arg(self.keys.of("progress")).arg(name)).await?.count()
    }
}
