//! What the steps of an open transaction mean for the commands behind them, which the server runs first.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use echomq::internal::resp::command_words;
use echomq::internal::stock::StockStream;

use super::request::{Opening, Request, is};
use super::step::{Key, Step};

const EXPIRY_COMMANDS: [&str; 4] = ["EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT"];
/// These can move a stream's entries to a key or away from it, without our seeing which.
const UNFOLLOWED_COMMANDS: [&str; 7] = ["RENAME", "RENAMENX", "COPY", "RESTORE", "EVAL", "EVALSHA", "FCALL"];

#[derive(Default)]
pub(super) struct QueuedSteps {
    /// Whether the transaction may have any.
    pub(super) has_any: bool,
    /// The keys on which one of them holds up later commands for groups.
    held_up_keys: HashSet<Vec<u8>>,
    /// These keys are deleted only after `EXEC`.
    deleted_keys: HashMap<Vec<u8>, Arc<StockStream>>,
}

/// What an ordinary command does to a key that its transaction has deleted before it.
pub(super) enum AfterDelete {
    /// The delete must leave this expiry in place.
    SetsExpiry(Box<Step>),
    /// The delete would take what this has put there, or miss what it has moved away.
    CannotBeFollowed,
}

impl QueuedSteps {
    pub(super) fn add(&mut self, step: &Step) {
        self.has_any = true;
        if step.holds_up_groups() {
            self.held_up_keys.extend(step.keys.iter().map(|key| key.name.clone()));
        }
        if matches!(step.request, Request::DeleteKeys) {
            let streams = step.keys.iter().filter_map(|key| Some((key.name.clone(), key.stream.clone()?)));
            self.deleted_keys.extend(streams);
        }
    }

    pub(super) fn hold_up(&self, step: &Step) -> bool {
        step.keys.iter().any(|key| self.held_up_keys.contains(&key.name))
    }

    /// Returns `None` if the command has no bearing on any delete.
    pub(super) fn judge_after_delete(&self, command: &[u8]) -> Option<AfterDelete> {
        if self.deleted_keys.is_empty() {
            return None;
        }
        let mut words = command_words(command);
        let name = words.next()?;
        if UNFOLLOWED_COMMANDS.iter().any(|unfollowed| is(name, unfollowed)) {
            return words
                .any(|word| self.deleted_keys.contains_key(word))
                .then_some(AfterDelete::CannotBeFollowed);
        }
        if !EXPIRY_COMMANDS.iter().any(|expiry| is(name, expiry)) {
            return None;
        }
        let (key, stream) = self.deleted_keys.get_key_value(words.next()?)?;
        Some(AfterDelete::SetsExpiry(Box::new(Step {
            request: Request::SetExpiry,
            opening: Opening::new(command_words(command)),
            keys: vec![Key { name: key.clone(), stream: Some(Arc::clone(stream)) }],
            is_put_off: false,
        })))
    }
}
