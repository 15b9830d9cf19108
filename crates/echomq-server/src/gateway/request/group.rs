//! Parses `XGROUP`, `XREADGROUP` and `XINFO`.

use echomq::EntryId;
use echomq::internal::resp::parse_integer;

use super::ids::{any_id, at_least_zero, is, strict_id, timeout};
use super::types::{GroupRead, Opening, Parsed, Request, StreamInfo};

/// A read of a consumer's own entries after this id finds none. The very last id would mean `>` to the server.
const AFTER_ALL_ENTRIES: &str = "18446744073709551615-18446744073709551614";
const DEFAULT_FULL_INFO_COUNT: u64 = 10;

pub(super) fn parse_xgroup(words: &[&[u8]]) -> Option<Parsed> {
    let [_, subcommand, key, ..] = words else {
        return None;
    };
    let itself = Opening::new(words).with_group_at(3);
    match &*subcommand.to_ascii_uppercase() {
        b"CREATE" => parse_placing(words, strict_id, Request::CreateGroup),
        b"SETID" => parse_placing(words, |id| any_id(id, 0), Request::MoveGroup),
        b"DESTROY" => {
            let opening = Opening { command: itself.for_no_group(), ..itself };
            Some(Parsed { request: Request::DestroyGroup, opening })
        }
        b"CREATECONSUMER" => Some(Parsed { request: Request::CreateConsumer, opening: itself }),
        b"DELCONSUMER" => {
            Some(Parsed { request: Request::DeleteConsumer(words.get(4)?.to_vec()), opening: itself })
        }
        _ => Some(Parsed::refusing(subcommand, Opening::reading(key))),
    }
}

/// The server looks at the id last of all. So if that is all it objects to, it would have done the command.
fn parse_placing(
    words: &[&[u8]],
    read_id: fn(&[u8]) -> Option<EntryId>,
    request: fn(Option<EntryId>) -> Request,
) -> Option<Parsed> {
    const ID_PLACE: usize = 4;
    let start = *words.get(ID_PLACE)?;
    let after = if is(start, "$") { None } else { Some(read_id(start)?) };

    let mut harmless = words.to_vec();
    harmless[ID_PLACE] = b"no-id";
    let opening = Opening::new(harmless).with_group_at(3).expecting("ERR Invalid stream ID");
    // ENTRIESREAD only helps the server to guess a lag, and ours is counted.
    let is_known =
        |word: &[u8]| is(word, "MKSTREAM") || is(word, "ENTRIESREAD") || parse_integer(word).is_some();
    Some(match words[ID_PLACE + 1..].iter().find(|word| !is_known(word)) {
        Some(option) => Parsed::refusing(option, opening),
        None => Parsed { request: request(after), opening },
    })
}

pub(super) fn parse_xreadgroup(words: &[&[u8]]) -> Option<Parsed> {
    let mut read =
        GroupRead { consumer: Vec::new(), ids: Vec::new(), count: None, block: None, no_ack: false };
    let mut group_place = None;
    let mut unknown = None;
    let mut rest = &words[1..];
    let keys_and_ids = loop {
        rest = match rest {
            [option, more @ ..] if is(option, "STREAMS") => break more,
            [option, _group, consumer, more @ ..] if is(option, "GROUP") => {
                group_place = Some(words.len() - more.len() - 2);
                read.consumer = consumer.to_vec();
                more
            }
            [option, value, more @ ..] if is(option, "COUNT") => {
                read.count = Some(at_least_zero(value)?).filter(|&count| count > 0);
                more
            }
            [option, value, more @ ..] if is(option, "BLOCK") => {
                read.block = Some(timeout(value)?);
                more
            }
            [option, more @ ..] if is(option, "NOACK") => {
                read.no_ack = true;
                more
            }
            [word, more @ ..] => {
                unknown = unknown.or(Some(word));
                more
            }
            [] => return None,
        };
    };
    let group_place = group_place.filter(|_| keys_and_ids.len() % 2 == 0)?;
    if let Some(option) = unknown {
        return Some(Parsed::refusing_on_group(option, &Opening::new(words).with_group_at(group_place)));
    }

    let (keys, ids) = keys_and_ids.split_at(keys_and_ids.len() / 2);
    for id in ids {
        read.ids.push(if is(id, ">") { None } else { Some(strict_id(id)?).filter(|id| *id != EntryId::MAX) });
    }
    let opening = read.opening(words[group_place], keys.iter().map(|key| (*key, true)));
    Some(Parsed { request: Request::ReadGroup(read), opening })
}

impl GroupRead {
    /// Each key comes with whether it has a history. Those are read harmlessly, and the others as the client has asked.
    pub(in crate::gateway) fn opening<'a>(
        &self,
        group: &[u8],
        keys: impl Iterator<Item = (&'a [u8], bool)>,
    ) -> Opening {
        let count = self.count.unwrap_or(0).to_string();
        let mut words = vec![&b"XREADGROUP"[..], b"GROUP", group, &self.consumer, b"COUNT", count.as_bytes()];
        words.extend(self.no_ack.then_some(&b"NOACK"[..]));
        words.push(b"STREAMS");
        let mut ids = Vec::new();
        for ((key, has_history), after) in keys.zip(&self.ids) {
            words.push(key);
            ids.push(match after {
                _ if has_history => AFTER_ALL_ENTRIES.to_owned(),
                Some(after) => after.to_string(),
                None => ">".to_owned(),
            });
        }
        words.extend(ids.iter().map(String::as_bytes));
        Opening::new(words).with_group_at(2)
    }
}

pub(super) fn parse_xinfo(words: &[&[u8]]) -> Option<Parsed> {
    let opening = Opening::new(words);
    let request = match &words[1..] {
        [subcommand, _] if is(subcommand, "GROUPS") => Request::DescribeGroups,
        [subcommand, _, _] if is(subcommand, "CONSUMERS") => {
            return Some(Parsed { request: Request::DescribeConsumers, opening: opening.with_group_at(3) });
        }
        [subcommand, _] if is(subcommand, "STREAM") => Request::DescribeStream(StreamInfo::Short),
        [subcommand, _, full, options @ ..] if is(subcommand, "STREAM") && is(full, "FULL") => {
            let count = match options {
                [] => DEFAULT_FULL_INFO_COUNT,
                [option, count] if is(option, "COUNT") => match parse_integer(count)? {
                    ..0 => DEFAULT_FULL_INFO_COUNT,
                    0 => u64::MAX,
                    count => count.unsigned_abs(),
                },
                [option, ..] => return Some(Parsed::refusing(option, opening)),
            };
            Request::DescribeStream(StreamInfo::Full(count))
        }
        _ => return Some(Parsed::refusing(words.get(3).unwrap_or(&words[1]), opening)),
    };
    Some(Parsed { request, opening })
}
