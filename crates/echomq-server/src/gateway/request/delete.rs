//! Parses `XDEL`, `XDELEX` and `XACKDEL`. No entry has the id `0-0`, so a delete of that is their harmless form.

use echomq::internal::resp::parse_integer;
use echomq::internal::stock::References;

use super::ids::{is, strict_ids};
use super::types::{Opening, Parsed, Request};

const NO_ENTRY: &[u8] = b"0-0";

pub(super) fn parse_xdel(words: &[&[u8]]) -> Option<Parsed> {
    let ids = strict_ids(&words[2..]).filter(|ids| !ids.is_empty())?;
    Some(Parsed { request: Request::Delete(ids), opening: Opening::new([words[0], words[1], NO_ENTRY]) })
}

/// `acks` says that it is an `XACKDEL`, which names a group after its key.
pub(super) fn parse_xdelex(words: &[&[u8]], acks: bool) -> Option<Parsed> {
    let (start, mut rest) = words.split_at_checked(if acks { 3 } else { 2 })?;
    let mut harmless = start.to_vec();
    let mut references = References::Keep;
    let mut ids = None;
    let mut unknown = None;
    while let [option, more @ ..] = rest {
        rest = more;
        harmless.push(option);
        if is(option, "IDS") {
            let (count, more) = more.split_first()?;
            let count = parse_integer(count)
                .and_then(|count| usize::try_from(count).ok())
                .filter(|count| *count > 0)?;
            let (id_words, more) = more.split_at_checked(count)?;
            ids = Some(strict_ids(id_words)?);
            harmless.extend([b"1", NO_ENTRY]);
            rest = more;
        } else if is(option, "DELREF") {
            references = References::Delete;
        } else if is(option, "ACKED") {
            references = References::Spare;
        } else if !is(option, "KEEPREF") {
            unknown = unknown.or(Some(option));
        }
    }

    let opening = if acks { Opening::new(harmless).with_group_at(2) } else { Opening::new(harmless) };
    let ids = ids?;
    Some(match unknown {
        Some(option) => Parsed::refusing(option, opening),
        None => Parsed { request: Request::DeleteEach { ids, references, acks }, opening },
    })
}
