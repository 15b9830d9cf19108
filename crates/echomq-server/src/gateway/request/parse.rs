//! Hands a command to the parser for its name.

use super::types::{Opening, Parsed, Request};
use super::{append, delete, group, pending, range_read};

/// The archiver's marker group has a name that starts like this.
pub(in crate::gateway) const RESERVED_GROUP_PREFIX: &[u8] = b"~emq:";

/// Returns `None` for a command that is to be sent on as it is. `words` has at least a name and a key.
pub(in crate::gateway) fn parse(words: &[&[u8]]) -> Option<Parsed> {
    let [name, key, ..] = words else {
        return None;
    };
    let parsed = match &*name.to_ascii_uppercase() {
        b"XADD" => append::parse_xadd(words),
        b"XTRIM" => append::parse_xtrim(words),
        b"XSETID" => append::parse_xsetid(words),
        b"XLEN" => Some(Parsed { request: Request::Length, opening: Opening::new(words) }),
        b"XRANGE" => range_read::parse_xrange(words, false),
        b"XREVRANGE" => range_read::parse_xrange(words, true),
        b"XREAD" => range_read::parse_xread(words),
        b"XDEL" => delete::parse_xdel(words),
        b"XDELEX" => delete::parse_xdelex(words, false),
        b"XACKDEL" => delete::parse_xdelex(words, true),
        b"DEL" | b"UNLINK" => Some(Parsed { request: Request::DeleteKeys, opening: Opening::new(words) }),
        b"XGROUP" => group::parse_xgroup(words),
        b"XREADGROUP" => group::parse_xreadgroup(words),
        b"XINFO" => group::parse_xinfo(words),
        b"XACK" => pending::parse_xack(words),
        b"XPENDING" => pending::parse_xpending(words),
        b"XCLAIM" => pending::parse_xclaim(words),
        b"XAUTOCLAIM" => pending::parse_xautoclaim(words),
        b"XNACK" => Some(Parsed::refusing_on_group(name, &Opening::new(words).with_group_at(2))),
        // These set up how the server finds repeated appends, which has no bearing on history.
        b"XCFGSET" | b"XIDMPRECORD" => None,
        _ => Some(Parsed::refusing(name, Opening::reading(key))),
    }?;

    // The marker group is hidden, and nobody may move or destroy it through the gateway.
    if parsed.opening.group.as_ref().is_some_and(|(_, group)| group.starts_with(RESERVED_GROUP_PREFIX)) {
        return Some(Parsed::refusing_on_group(b"a group whose name starts with ~emq:", &parsed.opening));
    }
    Some(parsed)
}
