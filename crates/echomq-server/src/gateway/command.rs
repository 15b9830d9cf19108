//! Tells what a command means to the gateway: nothing, a change to the connection, or work on some keys.

use std::ops::Range;

use echomq::internal::resp::{command_words, parse_integer};
use echomq::internal::stock::Use;

use super::request::is;

/// No command that matters here has a longer name than `PUNSUBSCRIBE`.
const LONGEST_NAME: usize = 12;

pub(super) enum Command {
    /// It is sent on as it is.
    Ordinary(Effect),
    /// It is sent on as it is, unless one of its keys holds a stream with a history.
    OnKeys { key_places: Range<usize>, purpose: Use },
    /// This is an `XADD` with no option that lets the server choose the id. Alone, it can do no harm.
    SimpleAppend,
}

/// What a command's reply may change about the connection.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    None,
    Select(u32),
    Hello,
    Reset,
    Watch,
    Unwatch,
    Multi,
    Exec,
    Discard,
    /// It gets a confirmation for each name. With no names, there is one for each subscription of that kind.
    Subscription {
        kind: ChannelKind,
        names: usize,
    },
    /// From here on, replies cannot be matched to commands.
    Anything,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChannelKind {
    Plain,
    Pattern,
    Shard,
}

impl Command {
    /// Only the few commands that matter are read beyond their names.
    /// One of those with the wrong shape is forwarded too, so that the server words the error.
    pub(super) fn classify(command: &[u8]) -> Self {
        Self::recognize(command).unwrap_or(Self::Ordinary(Effect::None))
    }

    fn recognize(command: &[u8]) -> Option<Self> {
        let mut arguments = command_words(command);
        let name = arguments.next()?;
        // This runs for every command, so the name is put in capitals without an allocation.
        let mut buffer = [0; LONGEST_NAME + 1];
        let capitals = &mut buffer[..name.len().min(LONGEST_NAME + 1)];
        capitals.copy_from_slice(&name[..capitals.len()]);
        capitals.make_ascii_uppercase();

        let word_count = || command_words(command).count();
        let on_keys = |key_places, purpose| Some(Self::OnKeys { key_places, purpose });
        let subscription = |kind| Effect::Subscription { kind, names: word_count() - 1 };
        let effect = match &*capitals {
            b"XADD" if arguments.nth(1)? == b"*" => return Some(Self::SimpleAppend),
            b"XRANGE" | b"XREVRANGE" => return on_keys(1..2, Use::Read),
            b"XREAD" => return on_keys(places_of_stream_keys(command)?, Use::Other),
            b"XREADGROUP" => return on_keys(places_of_stream_keys(command)?, Use::Other),
            b"XGROUP" | b"XINFO" => return on_keys(2..3, Use::Other),
            b"DEL" | b"UNLINK" => return on_keys(1..word_count(), Use::DeleteKey),
            // Every stream command has such a name, so this takes in those that we have never heard of.
            [b'X', ..] => return on_keys(1..2, Use::Other),
            b"SELECT" => Effect::Select(parse_integer(arguments.next()?)?.try_into().ok()?),
            b"HELLO" => Effect::Hello,
            b"RESET" => Effect::Reset,
            b"WATCH" => Effect::Watch,
            b"UNWATCH" => Effect::Unwatch,
            b"MULTI" => Effect::Multi,
            b"EXEC" => Effect::Exec,
            b"DISCARD" => Effect::Discard,
            b"SUBSCRIBE" | b"UNSUBSCRIBE" => subscription(ChannelKind::Plain),
            b"PSUBSCRIBE" | b"PUNSUBSCRIBE" => subscription(ChannelKind::Pattern),
            b"SSUBSCRIBE" | b"SUNSUBSCRIBE" => subscription(ChannelKind::Shard),
            b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => Effect::Anything,
            b"CLIENT" if arguments.next()?.eq_ignore_ascii_case(b"REPLY") => Effect::Anything,
            b"SCRIPT" if arguments.next()?.eq_ignore_ascii_case(b"DEBUG") => Effect::Anything,
            _ => return None,
        };
        Some(Self::Ordinary(effect))
    }
}

/// Returns the words at these places of a command.
pub(super) fn words_at(command: &[u8], places: Range<usize>) -> impl Iterator<Item = &[u8]> {
    command_words(command).skip(places.start).take(places.len())
}

/// The keys of an `XREAD` or `XREADGROUP` are the first half of what follows the word `STREAMS`.
/// They must be the very keys that the server sees, since those are the ones that its ACL is asked about.
fn places_of_stream_keys(command: &[u8]) -> Option<Range<usize>> {
    let mut words = command_words(command).enumerate();
    let first_key = loop {
        let (place, word) = words.next()?;
        if is(word, "STREAMS") {
            break place + 1;
        }
        // A group or a consumer may itself be called "streams".
        if is(word, "GROUP") {
            words.nth(1)?;
        }
    };
    Some(first_key..first_key + words.count() / 2)
}
