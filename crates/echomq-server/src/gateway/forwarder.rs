//! Decides what goes to the server for each of a client's commands, and when the flow must pause.
//!
//! Commands are sent long before their replies arrive. So what is known here of the connection is what the last
//! pause showed, less whatever the commands since then may have changed.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use echomq::internal::resp::{ProtocolError, RequestParser, command_words, encode};
use echomq::internal::stock::Use;

use super::answer::error_reply;
use super::batch::Batch;
use super::budget::{Budget, Reservation};
use super::command::{Command, Effect, words_at};
use super::connection_state::ConnectionState;
use super::databases::Databases;
use super::lookups::Lookups;
use super::queued_steps::{AfterDelete, QueuedSteps};
use super::replies::Expected;
use super::request::{Opening, Parsed, Request, parse};
use super::sockets::ClientInput;
use super::step::{Key, Step};

/// The flow pauses once what is noted about unanswered commands may take this much, which is what bounds it.
const MAX_EXPECTED_BYTES: usize = 1 << 20;
/// About what a step takes beyond the copies of its command.
const STEP_OVERHEAD: usize = 512;
/// About what is held for each key of a command, while it is looked up and as part of a step.
const KEY_OVERHEAD: usize = 256;
/// Only a transaction can reach this, since a pause comes first otherwise. A `DEL` in it then takes any key to be new.
const MAX_MADE_KEYS: usize = 1 << 17;
const TYPICAL_WORDS: usize = 24;

/// Why commands have stopped flowing. The pause begins once every command before it has been answered.
pub(super) enum Pause {
    /// The next command can be dealt with only once the earlier ones have their replies.
    CatchUp,
    /// The next command is allowed only if the client has logged in.
    CheckLogin,
    /// This step must have the connection to itself.
    Step(Box<Step>),
    /// This `EXEC` ends a transaction that has steps.
    Exec(Vec<u8>),
    Malformed(ProtocolError),
    NoMemory,
}

/// What the server will do with the next command.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Run,
    Queue,
    /// It will run it or queue it.
    RunOrQueue,
    /// Even the database may have changed.
    Unknown,
    /// We could not follow the reply, so we have no part in any command.
    Unfollowed,
}

/// What to do with one command.
enum Decision {
    Taken,
    /// These keys must be looked up first.
    LookUp(HashSet<(Vec<u8>, Use)>),
    /// The command stays the next one.
    PauseBefore(Pause),
    PauseWith(Pause),
}

pub(super) struct Forwarder<'a> {
    databases: &'a Databases,
    lookups: Lookups,
    mode: Mode,
    /// A read that the server may answer in part is under way. It must not see what later commands write.
    is_reading: bool,
    queued_steps: QueuedSteps,
    /// The hashes of keys that commands which may not have run yet would make. A lookup cannot see those keys.
    made_keys: HashSet<u64>,
    last_noticed_key: Vec<u8>,
    keys_memory: Reservation,
    expected_memory: Reservation,
    transaction_memory: Reservation,
    is_short_of_memory: bool,
}

impl<'a> Forwarder<'a> {
    pub(super) fn new(databases: &'a Databases, budget: &Budget) -> Self {
        Self {
            databases,
            lookups: Lookups::new(0),
            mode: Mode::Run,
            is_reading: false,
            queued_steps: QueuedSteps::default(),
            made_keys: HashSet::new(),
            last_noticed_key: Vec::new(),
            keys_memory: budget.reservation(),
            expected_memory: budget.reservation(),
            transaction_memory: budget.reservation(),
            is_short_of_memory: false,
        }
    }

    /// Takes in how the connection stands, now that every command has been answered.
    pub(super) fn catch_up(&mut self, state: &ConnectionState) {
        self.mode = match state.transaction() {
            _ if state.has_lost_track || state.is_resp2_subscriber() => Mode::Unfollowed,
            // Which database its later commands will meet shows only after EXEC.
            Some(transaction) if !transaction.selects.is_empty() => Mode::Unfollowed,
            Some(_) => Mode::Queue,
            None => Mode::Run,
        };
        if state.database != self.lookups.database {
            self.lookups = Lookups::new(state.database);
        }
        self.is_reading = false;
        self.is_short_of_memory = false;
        self.expected_memory.set(0);
        if state.transaction().is_none_or(|transaction| transaction.steps.is_empty()) {
            self.queued_steps = QueuedSteps::default();
            self.transaction_memory.set(0);
        }
        if state.transaction().is_none() {
            self.made_keys = HashSet::new();
        }
    }

    /// Takes the commands that have arrived whole, and stops at one that needs a pause.
    pub(super) async fn fill(&mut self, batch: &mut Batch, client: &mut ClientInput) -> Option<Pause> {
        self.lookups.forget();
        self.keys_memory.set(0);
        self.last_noticed_key.clear();
        while !batch.is_full() {
            let is_logged_in = client.is_logged_in();
            let command = match client.commands.peek() {
                Ok(Some(command)) => command,
                Ok(None) => break,
                Err(problem) if RequestParser::needs_login(problem) => return Some(Pause::CheckLogin),
                Err(problem) => return Some(Pause::Malformed(problem)),
            };
            let kind = Command::classify(command);
            let ends_login = matches!(kind, Command::Ordinary(Effect::Reset));
            // After such a command, nothing could show whether the client has logged in.
            if matches!(kind, Command::Ordinary(Effect::Anything)) && !is_logged_in {
                return Some(Pause::CheckLogin);
            }

            match self.decide(batch, command, kind) {
                Decision::Taken => client.commands.take(),
                Decision::LookUp(keys) => {
                    self.lookups.look_up(keys, client.commands.buffer(), self.databases).await
                }
                Decision::PauseBefore(pause) => return Some(pause),
                Decision::PauseWith(pause) => {
                    client.commands.take();
                    return Some(pause);
                }
            }
            if ends_login {
                client.set_logged_in(false);
            }
        }
        None
    }

    fn decide(&mut self, batch: &mut Batch, command: &[u8], kind: Command) -> Decision {
        let may_follow_read = matches!(kind, Command::OnKeys { purpose: Use::Read, .. });
        if self.is_short_of_memory || (self.is_reading && !may_follow_read) {
            return Decision::PauseBefore(Pause::CatchUp);
        }
        if let Some(after_delete) = self.queued_steps.judge_after_delete(command) {
            return self.decide_after_delete(batch, command, after_delete);
        }
        match kind {
            Command::Ordinary(Effect::Exec) if self.queued_steps.has_any => {
                Decision::PauseWith(Pause::Exec(command.to_vec()))
            }
            Command::Ordinary(effect) => {
                self.note_effect(effect);
                self.send(
                    batch,
                    command,
                    if effect == Effect::None { Expected::Replies(1) } else { Expected::Reply(effect) },
                )
            }
            // The steps before it in its transaction must know what it has added.
            Command::SimpleAppend if self.queued_steps.has_any => {
                self.decide_on_keys(batch, command, 1..2, Use::Other)
            }
            Command::SimpleAppend => {
                self.notice_write(command_words(command).nth(1).unwrap_or_default());
                self.send(batch, command, Expected::Replies(1))
            }
            Command::OnKeys { key_places, purpose } => {
                self.decide_on_keys(batch, command, key_places, purpose)
            }
        }
    }

    fn decide_after_delete(
        &mut self,
        batch: &mut Batch,
        command: &[u8],
        after_delete: AfterDelete,
    ) -> Decision {
        match (self.mode, after_delete) {
            (Mode::Queue | Mode::Unfollowed, AfterDelete::SetsExpiry(step)) => {
                self.queue(batch, command, *step)
            }
            (Mode::Queue | Mode::Unfollowed, AfterDelete::CannotBeFollowed) => {
                let problem = "the gateway does not support this command on a stream with history that the same \
                               transaction has deleted";
                // The server refuses this for want of a key, and then runs none of the transaction.
                self.send(batch, &encode::command(["XLEN"]), Expected::Refusal(problem))
            }
            _ => Decision::PauseBefore(Pause::CatchUp),
        }
    }

    fn note_effect(&mut self, effect: Effect) {
        self.mode = match (effect, self.mode) {
            (Effect::None | Effect::Watch | Effect::Unwatch, mode) => mode,
            (Effect::Multi | Effect::Exec | Effect::Discard, Mode::Run | Mode::Queue | Mode::RunOrQueue) => {
                Mode::RunOrQueue
            }
            _ => Mode::Unknown,
        };
    }

    fn decide_on_keys(
        &mut self,
        batch: &mut Batch,
        command: &[u8],
        places: Range<usize>,
        purpose: Use,
    ) -> Decision {
        match self.mode {
            Mode::Unknown => return Decision::PauseBefore(Pause::CatchUp),
            Mode::Unfollowed => return self.send(batch, command, Expected::Replies(1)),
            _ => {}
        }
        self.keys_memory.set(0);
        if !self.keys_memory.grow(places.len() * KEY_OVERHEAD) {
            return Decision::PauseBefore(Pause::NoMemory);
        }

        let mut needs_us = false;
        let mut unknown = HashSet::new();
        for key in words_at(command, places.clone()) {
            let purpose = self.purpose_for(key, purpose);
            // Outside a transaction the key is there once the earlier commands have run.
            if purpose == Use::DeleteNewKey && self.mode != Mode::Queue {
                return Decision::PauseBefore(Pause::CatchUp);
            }
            match self.lookups.get(key, purpose) {
                Some(found) => needs_us |= !matches!(found, Ok(None)),
                None => drop(unknown.insert((key.to_vec(), purpose))),
            }
        }
        if !unknown.is_empty() {
            return Decision::LookUp(unknown);
        }
        match needs_us.then(|| self.make_step(command, places, purpose)).flatten() {
            Some(step) => self.decide_on_step(batch, command, step),
            None => self.send(batch, command, Expected::Replies(1)),
        }
    }

    fn purpose_for(&self, key: &[u8], purpose: Use) -> Use {
        let may_be_new = || {
            self.made_keys.len() == MAX_MADE_KEYS
                || self.made_keys.contains(&self.made_keys.hasher().hash_one(key))
        };
        if purpose == Use::DeleteKey && may_be_new() { Use::DeleteNewKey } else { purpose }
    }

    fn make_step(&mut self, command: &[u8], places: Range<usize>, purpose: Use) -> Option<Step> {
        let mut words = Vec::with_capacity(TYPICAL_WORDS);
        words.extend(command_words(command));
        let mut parsed = parse(&words);
        let mut keys = Vec::new();
        for name in words.get(places)? {
            let stream = self.lookups.get(name, self.purpose_for(name, purpose))?.unwrap_or_else(|error| {
                parsed = Some(Parsed {
                    request: Request::Refuse(error_reply(&error)),
                    opening: Opening::reading(name),
                });
                None
            });
            keys.push(Key { name: name.to_vec(), stream });
        }
        Step::new(parsed?, keys, !self.queued_steps.has_any)
    }

    fn decide_on_step(&mut self, batch: &mut Batch, command: &[u8], mut step: Step) -> Decision {
        if matches!(step.request, Request::Append { .. } | Request::CreateGroup(_)) {
            self.notice_write(&step.keys[0].name);
        }
        if let (Some(wish), Some(stream)) = (step.wish_of_append(), step.stream()) {
            let wish = wish.filter(|_| stream.takes_wishes());
            match wish {
                _ if self.queued_steps.has_any && wish.is_none() => step.opening.command = command.to_vec(),
                _ if self.queued_steps.has_any => {}
                Some(wish) => {
                    let appends = Expected::Appends { stream: Arc::clone(stream), wish, count: 1 };
                    return self.send(batch, &step.opening.command, appends);
                }
                None => return self.send(batch, command, Expected::Replies(1)),
            }
        }

        match self.mode {
            Mode::Queue => self.queue(batch, command, step),
            Mode::Run if step.may_be_answered_by_server() => {
                self.is_reading = true;
                self.send(batch, command, Expected::Step(Box::new(step)))
            }
            Mode::Run if matches!(step.request, Request::Ack(_)) => {
                self.send(batch, command, Expected::Step(Box::new(step)))
            }
            Mode::Run => Decision::PauseWith(Pause::Step(Box::new(step))),
            _ => Decision::PauseBefore(Pause::CatchUp),
        }
    }

    fn queue(&mut self, batch: &mut Batch, command: &[u8], mut step: Step) -> Decision {
        let is_held_up = self.queued_steps.hold_up(&step);
        // The group's first read finds what it is owed. This way, later commands of the transaction find the key.
        let sees_history = step.stream().is_some_and(|stream| !stream.sees_only_live());
        match step.request {
            _ if is_held_up || !sees_history => {}
            Request::CreateGroup(Some(_)) => return self.send(batch, command, Expected::Replies(1)),
            Request::CreateGroup(None) => {
                step.request = Request::CreateGroupAtTop;
                step.opening = Opening { command: command.to_vec(), expected_error: None, ..step.opening };
            }
            _ => {}
        }

        if !self.transaction_memory.grow(memory_of_step(command) + step.keys.len() * KEY_OVERHEAD) {
            return Decision::PauseBefore(Pause::NoMemory);
        }
        step.is_put_off = is_held_up
            && !matches!(step.request, Request::Append { .. } | Request::DeleteKeys | Request::SetExpiry);
        self.queued_steps.add(&step);
        self.send(batch, &step.command_to_queue(), Expected::Step(Box::new(step)))
    }

    fn send(&mut self, batch: &mut Batch, command: &[u8], expected: Expected) -> Decision {
        let bytes = if matches!(expected, Expected::Step(_)) {
            memory_of_step(command)
        } else {
            size_of::<Expected>()
        };
        if batch.add(command, expected) {
            self.hold_until_pause(bytes);
        }
        Decision::Taken
    }

    fn hold_until_pause(&mut self, bytes: usize) {
        let memory = &mut self.expected_memory;
        self.is_short_of_memory |= memory.bytes() > MAX_EXPECTED_BYTES || !memory.grow_if_plenty(bytes);
    }

    /// If the key is in another database than the archiver's, the archiver finds nothing under it.
    fn notice_write(&mut self, key: &[u8]) {
        // A producer's pipeline mostly names one key again and again.
        if key != self.last_noticed_key {
            self.databases.first().bus().notice_write(key);
            key.clone_into(&mut self.last_noticed_key);
            let hash = self.made_keys.hasher().hash_one(key);
            if self.made_keys.len() < MAX_MADE_KEYS && self.made_keys.insert(hash) {
                self.hold_until_pause(2 * size_of_val(&hash));
            }
        }
    }
}

fn memory_of_step(command: &[u8]) -> usize {
    3 * command.len() + STEP_OVERHEAD
}
