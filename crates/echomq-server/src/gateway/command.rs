//! Tells what a command means to the gateway: nothing, a change to the connection, or a read to answer.

use echomq::internal::resp::{command_words, parse_integer};

use super::range_read::RangeRead;

/// No command that matters here has a longer name than `PUNSUBSCRIBE`.
const LONGEST_NAME: usize = 12;

pub(super) enum Command {
    Forward(Expected),
    Read(RangeRead),
    /// An ordinary command that may make a stream. Its key is the word at this place.
    MayMakeStream {
        key_place: usize,
    },
}

/// What the server will send for a command that was forwarded, and what that reply may change.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    /// One reply each for this many ordinary commands.
    Replies(usize),
    Select(u32),
    Hello,
    Reset,
    Multi,
    Exec,
    Discard,
    /// A confirmation for each name. With no names, there is one for each subscription of that kind.
    Subscription {
        kind: ChannelKind,
        names: usize,
    },
    /// From here on, replies cannot be matched to commands.
    Anything,
}

#[derive(Clone, Copy)]
pub(super) enum ChannelKind {
    Plain,
    Pattern,
    Shard,
}

impl Command {
    /// Only the few commands that matter are read beyond their names.
    /// One of those with the wrong shape is forwarded too, so that the server words the error.
    pub(super) fn classify(command: &[u8]) -> Self {
        Self::recognize(command).unwrap_or(Self::Forward(Expected::Replies(1)))
    }

    fn recognize(command: &[u8]) -> Option<Self> {
        let mut arguments = command_words(command);
        let name = arguments.next()?;
        // This runs for every command, so the name is put in capitals without an allocation.
        let mut buffer = [0; LONGEST_NAME];
        let capitals = buffer.get_mut(..name.len())?;
        capitals.copy_from_slice(name);
        capitals.make_ascii_uppercase();

        let words = || Vec::from_iter(command_words(command));
        let subscription = |kind| Expected::Subscription { kind, names: command_words(command).count() - 1 };
        let expected = match &*capitals {
            b"XRANGE" => return RangeRead::parse_xrange(&words()).map(Self::Read),
            b"XREVRANGE" => return RangeRead::parse_xrevrange(&words()).map(Self::Read),
            b"XREAD" => return RangeRead::parse_xread(&words()).map(Self::Read),
            b"XADD" => return Some(Self::MayMakeStream { key_place: 1 }),
            b"XGROUP" => return Some(Self::MayMakeStream { key_place: 2 }),
            b"SELECT" => Expected::Select(parse_integer(arguments.next()?)?.try_into().ok()?),
            b"HELLO" => Expected::Hello,
            b"RESET" => Expected::Reset,
            b"MULTI" => Expected::Multi,
            b"EXEC" => Expected::Exec,
            b"DISCARD" => Expected::Discard,
            b"SUBSCRIBE" | b"UNSUBSCRIBE" => subscription(ChannelKind::Plain),
            b"PSUBSCRIBE" | b"PUNSUBSCRIBE" => subscription(ChannelKind::Pattern),
            b"SSUBSCRIBE" | b"SUNSUBSCRIBE" => subscription(ChannelKind::Shard),
            b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => Expected::Anything,
            b"CLIENT" if arguments.next()?.eq_ignore_ascii_case(b"REPLY") => Expected::Anything,
            b"SCRIPT" if arguments.next()?.eq_ignore_ascii_case(b"DEBUG") => Expected::Anything,
            _ => return None,
        };
        Some(Self::Forward(expected))
    }
}
