//! A command that the gateway has a part in, with the streams that it names.

use std::sync::Arc;

use echomq::EntryId;
use echomq::internal::resp::{command_words, encode};
use echomq::internal::stock::{References, StockStream, Wish};

use super::request::{Opening, Parsed, Request};

pub(super) struct Step {
    pub(super) request: Request,
    pub(super) opening: Opening,
    /// There is at least one.
    pub(super) keys: Vec<Key>,
    /// Whether it stands in a transaction behind a step that it must not overtake, and so is done after that.
    pub(super) is_put_off: bool,
}

pub(super) struct Key {
    pub(super) name: Vec<u8>,
    /// This is `None` if the key is the server's alone. That can be so only for some keys of a command with several.
    pub(super) stream: Option<Arc<StockStream>>,
}

impl Step {
    /// Returns `None` if the command needs nothing from us after all. `is_in_order` says that no earlier step of the
    /// same transaction is still to be done.
    pub(super) fn new(parsed: Parsed, keys: Vec<Key>, is_in_order: bool) -> Option<Self> {
        let Parsed { request, mut opening } = refuse_ids_among_archived(parsed, &keys);
        if let (Request::ReadGroup(read), Some((_, group)), 2..) = (&request, &opening.group, keys.len()) {
            opening = read.opening(group, keys.iter().map(|key| (&key.name[..], key.stream.is_some())));
        }
        let streams = || keys.iter().filter_map(|key| key.stream.as_deref());
        let server_knows_all = is_in_order && streams().all(|stream| !stream.has_hidden());
        let needs_nothing = match request {
            Request::Trim(_) => streams().all(|stream| !stream.takes_wishes()),
            Request::SetTop(_) => true,
            Request::Length => server_knows_all,
            Request::Range { .. } | Request::Read { .. } => {
                server_knows_all && streams().all(StockStream::sees_only_live)
            }
            Request::CreateConsumer => is_in_order,
            _ => false,
        };
        (!needs_nothing).then_some(Self { request, opening, keys, is_put_off: false })
    }

    /// Returns the stream of a command that has one key.
    pub(super) fn stream(&self) -> Option<&Arc<StockStream>> {
        self.keys.first()?.stream.as_ref()
    }

    pub(super) fn group(&self) -> &[u8] {
        self.opening.group.as_ref().map_or(&[], |(_, name)| name)
    }

    /// Returns the trim that it carries, if it is an `XADD`.
    pub(super) fn wish_of_append(&self) -> Option<Option<Wish>> {
        match self.request {
            Request::Append { wish, .. } => Some(wish),
            _ => None,
        }
    }

    /// Returns whether it is a read that the server is likely to answer in full, as one of the newest entries is.
    pub(super) fn may_be_answered_by_server(&self) -> bool {
        const MOST_ENTRIES: u64 = 1000;
        let is_trusted = self.stream().is_some_and(|stream| stream.trusted_after().is_some());
        is_trusted
            && matches!(self.request, Request::Range { is_reverse: true, count: Some(..=MOST_ENTRIES), .. })
    }

    /// Returns whether our part of it reads or changes groups, so that a later command on them must wait for it.
    pub(super) fn holds_up_groups(&self) -> bool {
        !matches!(
            self.request,
            Request::Append { .. }
                | Request::Trim(_)
                | Request::Length
                | Request::Range { .. }
                | Request::Read { .. }
                | Request::Delete(_)
                | Request::DeleteEach { references: References::Keep, acks: false, .. }
                | Request::Ack(_)
                | Request::CreateGroupAtTop
                | Request::SetExpiry
                | Request::Refuse(_)
        )
    }

    /// Returns what stands for it in the client's transaction.
    pub(super) fn command_to_queue(&self) -> Vec<u8> {
        match self.request {
            // The other keys go in their place. With none, this still shows whether the client may write to ours.
            Request::DeleteKeys => {
                let harmless = || encode::command([b"XDEL", &self.keys[0].name[..], b"0-0"]);
                self.delete_of_other_keys().unwrap_or_else(harmless)
            }
            _ if self.is_put_off => self.opening.for_no_group(),
            _ => self.opening.command.clone(),
        }
    }

    /// For a `DEL` or `UNLINK`, returns the same command for only those keys that are the server's alone.
    pub(super) fn delete_of_other_keys(&self) -> Option<Vec<u8>> {
        let others: Vec<_> =
            self.keys.iter().filter(|key| key.stream.is_none()).map(|key| &key.name[..]).collect();
        let name = command_words(&self.opening.command).next()?;
        (!others.is_empty()).then(|| encode::command([name].into_iter().chain(others)))
    }
}

/// The server allows any id on a key that has gone, and the stream would then be in conflict with its archive.
fn refuse_ids_among_archived(parsed: Parsed, keys: &[Key]) -> Parsed {
    let [Key { name, stream: Some(stream) }] = keys else {
        return parsed;
    };
    let refuse =
        |problem, opening| Parsed { request: Request::Refuse(encode::error("ERR", problem)), opening };
    match parsed.request {
        Request::Append { id: Some(id), .. }
            if id != EntryId::MIN && id <= stream.last_archived_id() && !stream.may_start_ids_again() =>
        {
            let problem = "The ID specified in XADD is equal or smaller than the target stream top item";
            refuse(problem, Opening::appending_nothing(name))
        }
        Request::SetTop(id) if id < stream.last_archived_id() => refuse(
            "The ID specified in XSETID is smaller than the target stream top item",
            Opening::setting_no_top(name),
        ),
        _ => parsed,
    }
}
