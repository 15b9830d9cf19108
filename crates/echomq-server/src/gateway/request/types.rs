//! What a client has asked for, and how the server is asked whether it may.

use std::time::Duration;

use echomq::EntryId;
use echomq::internal::resp::{command_words, encode};
use echomq::internal::stock::{ClaimOptions, PendingFilter, References, Wish};

/// No client can make a group of this name through the gateway, so a command on it does nothing.
pub(super) const NO_SUCH_GROUP: &[u8] = b"~emq:none";

pub(in crate::gateway) struct Parsed {
    pub(in crate::gateway) request: Request,
    pub(in crate::gateway) opening: Opening,
}

pub(in crate::gateway) enum Request {
    /// Its opening is the `XADD` without its trim. `id` is the greatest that the entry can get, if the client gave one.
    Append {
        wish: Option<Wish>,
        id: Option<EntryId>,
    },
    Trim(Wish),
    /// Its opening is the command itself.
    SetTop(EntryId),
    Length,
    /// The ids are looked at only after the server has accepted them.
    Range {
        start: Vec<u8>,
        end: Vec<u8>,
        is_reverse: bool,
        count: Option<u64>,
    },
    /// There is an id for each key. A `block` of zero means for ever.
    Read {
        ids: Vec<Vec<u8>>,
        count: Option<u64>,
        block: Option<Duration>,
    },

    Delete(Vec<EntryId>),
    /// This is `XDELEX`, or with a group `XACKDEL`.
    DeleteEach {
        ids: Vec<EntryId>,
        references: References,
        acks: bool,
    },
    DeleteKeys,
    /// This is `EXPIRE` or its like, behind a `DEL` of its key in a transaction. Its opening is the command itself.
    SetExpiry,

    /// With no id, the group starts at the top.
    CreateGroup(Option<EntryId>),
    /// This is an `XGROUP CREATE` at `$` in a transaction. Its opening is the command itself.
    CreateGroupAtTop,
    MoveGroup(Option<EntryId>),
    DestroyGroup,
    CreateConsumer,
    DeleteConsumer(Vec<u8>),
    ReadGroup(GroupRead),
    Ack(Vec<EntryId>),
    PendingSummary,
    Pending {
        filter: PendingFilter,
        count: u64,
    },
    Claim {
        consumer: Vec<u8>,
        ids: Vec<EntryId>,
        options: ClaimOptions,
    },
    AutoClaim {
        consumer: Vec<u8>,
        start: EntryId,
        count: u64,
        options: ClaimOptions,
    },

    DescribeStream(StreamInfo),
    DescribeGroups,
    DescribeConsumers,

    /// If the server accepts the opening, the client gets this reply, which is an error.
    Refuse(Vec<u8>),
}

pub(in crate::gateway) struct GroupRead {
    pub(in crate::gateway) consumer: Vec<u8>,
    /// For each key, the id after which the consumer's own pending entries are read, or `None` for new entries.
    pub(in crate::gateway) ids: Vec<Option<EntryId>>,
    pub(in crate::gateway) count: Option<u64>,
    pub(in crate::gateway) block: Option<Duration>,
    pub(in crate::gateway) no_ack: bool,
}

#[derive(Clone, Copy)]
pub(in crate::gateway) enum StreamInfo {
    Short,
    /// Each list in the reply has at most this many items.
    Full(u64),
}

/// What goes to the server first, on the client's own connection. It is the command itself or a harmless form of it.
pub(in crate::gateway) struct Opening {
    pub(in crate::gateway) command: Vec<u8>,
    /// Some commands have no harmless form that succeeds. An error that starts like this shows that they got past the ACL.
    pub(in crate::gateway) expected_error: Option<&'static str>,
    /// The place of the word that names a group, and that name.
    pub(in crate::gateway) group: Option<(usize, Vec<u8>)>,
}

impl Opening {
    pub(in crate::gateway) fn new<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> Self {
        Self { command: encode::command(words), expected_error: None, group: None }
    }

    /// Makes an opening that only reads the key, for a command that we cannot make harmless.
    pub(in crate::gateway) fn reading(key: &[u8]) -> Self {
        Self::new([b"XLEN", key])
    }

    /// Makes the opening of an `XADD` that is to be refused.
    pub(in crate::gateway) fn appending_nothing(key: &[u8]) -> Self {
        Self::new([b"XADD", key, b"0-0", b"field", b"value"])
            .expecting("ERR The ID specified in XADD must be greater")
    }

    /// Makes the opening of an `XSETID` that is to be refused.
    pub(in crate::gateway) fn setting_no_top(key: &[u8]) -> Self {
        Self::new([b"XSETID", key, b"no-id"]).expecting("ERR Invalid stream ID")
    }

    pub(super) fn expecting(self, error: &'static str) -> Self {
        Self { expected_error: Some(error), ..self }
    }

    pub(super) fn with_group_at(self, place: usize) -> Self {
        let name = command_words(&self.command).nth(place).unwrap_or_default().to_vec();
        Self { group: Some((place, name)), ..self }
    }

    /// Returns its command with a group that does not exist in place of the real one. That does nothing at all.
    pub(in crate::gateway) fn for_no_group(&self) -> Vec<u8> {
        let group_place = self.group.as_ref().map(|(place, _)| *place);
        let words = command_words(&self.command).enumerate();
        encode::command(
            words.map(|(place, word)| if Some(place) == group_place { NO_SUCH_GROUP } else { word }),
        )
    }

    /// Returns whether a reply that begins with this line shows that the client may do what it asked.
    pub(in crate::gateway) fn is_accepted_by(&self, reply: &[u8]) -> bool {
        match reply {
            [b'-' | b'!', text @ ..] => {
                self.expected_error.is_some_and(|error| text.starts_with(error.as_bytes()))
            }
            _ => true,
        }
    }
}

impl Parsed {
    /// `what` is a command or an option, in the client's own spelling.
    pub(in crate::gateway) fn refusing(what: &[u8], opening: Opening) -> Self {
        const LONGEST_SHOWN: usize = 64;
        let what = what[..what.len().min(LONGEST_SHOWN)].escape_ascii();
        let problem = format!("the gateway does not support {what} on a stream with history");
        Self { request: Request::Refuse(encode::error("ERR", &problem)), opening }
    }

    /// Like [`refusing`](Self::refusing), for a command on a group whose opening is not harmless yet.
    pub(super) fn refusing_on_group(what: &[u8], opening: &Opening) -> Self {
        let expected_error = opening.expected_error.or(Some("NOGROUP"));
        Self::refusing(what, Opening { command: opening.for_no_group(), expected_error, group: None })
    }
}
