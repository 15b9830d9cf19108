//! What a command means to the gateway: nothing, a change to the connection, or a read to answer.

use redis_protocol::resp2::decode::decode_range;
use redis_protocol::resp2::types::RangeFrame;

use super::frames;
use super::read::Read;

pub enum Command {
    Pass(Expect),
    Read(Read),
}

/// What the server will send for a command that was passed on.
#[derive(Clone, Copy)]
pub enum Expect {
    /// One reply each for this many commands.
    Replies(usize),
    Select(u32),
    Hello,
    Reset,
    Multi,
    Exec,
    Discard,
    /// A confirmation for each name; with no names, for each subscription of the kind.
    Subscription {
        kind: Channel,
        names: usize,
    },
    /// From here on, replies cannot be matched to commands.
    Anything,
}

#[derive(Clone, Copy)]
pub enum Channel {
    Plain,
    Pattern,
    Shard,
}

impl Command {
    /// `raw` is a canonical command. Only the few that matter are decoded.
    pub fn of(raw: &[u8]) -> Self {
        Self::special(raw).unwrap_or(Self::Pass(Expect::Replies(1)))
    }

    fn special(raw: &[u8]) -> Option<Self> {
        let (name, mut upper) = (name(raw)?, [0; 12]);
        let upper = upper.get_mut(..name.len())?;
        upper.copy_from_slice(name);
        upper.make_ascii_uppercase();
        let subscription = |kind| Some(Expect::Subscription { kind, names: words(raw)?.len() - 1 });
        let second_is = |word: &[u8]| Some(words(raw)?.get(1)?.eq_ignore_ascii_case(word));
        Some(Self::Pass(match &*upper {
            b"XRANGE" => return Read::range(&words(raw)?, false).map(Self::Read),
            b"XREVRANGE" => return Read::range(&words(raw)?, true).map(Self::Read),
            b"XREAD" => return Read::streams(&words(raw)?).map(Self::Read),
            b"SELECT" => Expect::Select(frames::integer(words(raw)?.get(1)?)?.try_into().ok()?),
            b"HELLO" => Expect::Hello,
            b"RESET" => Expect::Reset,
            b"MULTI" => Expect::Multi,
            b"EXEC" => Expect::Exec,
            b"DISCARD" => Expect::Discard,
            b"SUBSCRIBE" | b"UNSUBSCRIBE" => subscription(Channel::Plain)?,
            b"PSUBSCRIBE" | b"PUNSUBSCRIBE" => subscription(Channel::Pattern)?,
            b"SSUBSCRIBE" | b"SUNSUBSCRIBE" => subscription(Channel::Shard)?,
            b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => Expect::Anything,
            b"CLIENT" if second_is(b"REPLY")? => Expect::Anything,
            b"SCRIPT" if second_is(b"DEBUG")? => Expect::Anything,
            _ => return None,
        }))
    }
}

fn name(raw: &[u8]) -> Option<&[u8]> {
    let rest = &raw[frames::line(raw)?.len()..];
    let header = frames::line(rest)?;
    rest[header.len()..].get(..frames::length(header).ok()??)
}

/// The decoder recurses and trusts lengths, so it is given only what is already known to be flat and whole.
pub fn words(raw: &[u8]) -> Option<Vec<&[u8]>> {
    let (RangeFrame::Array(frames), _) = decode_range(raw).ok()?? else { return None };
    let word = |frame| match frame {
        RangeFrame::BulkString((start, end)) => raw.get(start..end),
        _ => None,
    };
    frames.into_iter().map(word).collect()
}
