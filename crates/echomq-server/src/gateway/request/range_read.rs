//! Parses `XRANGE`, `XREVRANGE` and `XREAD`.

use echomq::internal::resp::parse_integer;

use super::ids::{at_least_zero, is, timeout};
use super::types::{Opening, Parsed, Request};

pub(super) fn parse_xrange(words: &[&[u8]], is_reverse: bool) -> Option<Parsed> {
    let (required @ [_, _, near_end, far_end], options) = words.split_first_chunk()?;
    // If COUNT is given more than once, the last one holds.
    let mut count = None;
    for option in options.chunks(2) {
        match option {
            [name, number] if is(name, "COUNT") => count = Some(parse_integer(number)?),
            _ => return Some(Parsed::refusing(option[0], Opening::new(words))),
        }
    }
    // With a count below one, the reply does not depend on the entries.
    if count.is_some_and(|count| count < 1) {
        return None;
    }
    let (start, end) = if is_reverse { (far_end, near_end) } else { (near_end, far_end) };
    Some(Parsed {
        request: Request::Range {
            start: start.to_vec(),
            end: end.to_vec(),
            is_reverse,
            count: count.map(i64::unsigned_abs),
        },
        opening: Opening::new(required.iter().copied().chain([&b"COUNT"[..], b"1"])),
    })
}

pub(super) fn parse_xread(words: &[&[u8]]) -> Option<Parsed> {
    let (command_name, mut rest) = words.split_first()?;
    let mut count = None;
    let mut block = None;
    let mut unknown = Vec::new();
    let keys_and_ids = loop {
        rest = match rest {
            [option, more @ ..] if is(option, "STREAMS") => break more,
            [option, value, more @ ..] if is(option, "COUNT") => {
                // Here a count below one means no limit.
                count = Some(at_least_zero(value)?).filter(|&count| count > 0);
                more
            }
            [option, value, more @ ..] if is(option, "BLOCK") => {
                block = Some(timeout(value)?);
                more
            }
            [word, more @ ..] => {
                unknown.push(*word);
                more
            }
            [] => return None,
        };
    };
    if keys_and_ids.len() % 2 == 1 {
        return None;
    }

    let start = [*command_name, b"COUNT", b"1"];
    let opening = Opening::new(start.iter().chain(&unknown).chain([&&b"STREAMS"[..]]).chain(keys_and_ids));
    if let Some(option) = unknown.first() {
        return Some(Parsed::refusing(option, opening));
    }
    let ids = &keys_and_ids[keys_and_ids.len() / 2..];
    // What has not happened yet cannot be in the archive.
    if ids.iter().all(|id| id == b"$") {
        return None;
    }
    Some(Parsed {
        request: Request::Read { ids: ids.iter().map(|id| id.to_vec()).collect(), count, block },
        opening,
    })
}
