//! Parses `XACK`, `XPENDING`, `XCLAIM` and `XAUTOCLAIM`.

use bytes::Bytes;
use echomq::internal::resp::parse_integer;
use echomq::internal::stock::{ClaimOptions, PendingFilter};

use super::ids::{at_least_zero, first_of_range, is, last_of_range, strict_id, strict_ids};
use super::types::{Opening, Parsed, Request};

const GROUP_PLACE: usize = 2;
const DEFAULT_AUTOCLAIM_COUNT: u64 = 100;

fn on_group<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> Opening {
    Opening::new(words).with_group_at(GROUP_PLACE)
}

pub(super) fn parse_xack(words: &[&[u8]]) -> Option<Parsed> {
    Some(Parsed { request: Request::Ack(strict_ids(words.get(3..)?)?), opening: on_group(words) })
}

pub(super) fn parse_xpending(words: &[&[u8]]) -> Option<Parsed> {
    let (min_idle_ms, range) = match words.get(3..)? {
        [] => return Some(Parsed { request: Request::PendingSummary, opening: on_group(words) }),
        [option, ms, range @ ..] if is(option, "IDLE") => (at_least_zero(ms)?, range),
        range => (0, range),
    };
    let [first, last, count, more @ ..] = range else {
        return None;
    };
    let filter = PendingFilter {
        first: first_of_range(first)?,
        last: last_of_range(last)?,
        consumer: more.first().map(|name| Bytes::copy_from_slice(name)),
        min_idle_ms,
    };
    let mut harmless = words.to_vec();
    harmless[words.len() - more.len() - 1] = b"0";
    Some(Parsed {
        request: Request::Pending { filter, count: at_least_zero(count)? },
        opening: on_group(harmless),
    })
}

pub(super) fn parse_xclaim(words: &[&[u8]]) -> Option<Parsed> {
    let (start @ [_, _, _, consumer, min_idle], rest) =
        words.split_first_chunk().filter(|(_, rest)| !rest.is_empty())?;
    let ids: Vec<_> = rest.iter().map_while(|word| strict_id(word)).collect();
    let option_words = &rest[ids.len()..];
    let opening = on_group(start.iter().chain([&&b"0-0"[..]]).chain(option_words));

    let mut options = ClaimOptions { min_idle_ms: at_least_zero(min_idle)?, ..ClaimOptions::default() };
    let mut rest = option_words;
    while let [option, more @ ..] = rest {
        rest = more;
        if is(option, "FORCE") {
            options.force = true;
        } else if is(option, "JUSTID") {
            options.just_id = true;
        } else if ["IDLE", "TIME", "RETRYCOUNT"].iter().any(|name| is(option, name)) {
            let (number, more) = more.split_first()?;
            let number = parse_integer(number)?;
            rest = more;
            if is(option, "RETRYCOUNT") {
                options.delivery_count = number.try_into().ok();
            } else {
                options.idle_ms = is(option, "IDLE").then_some(number);
                options.time_ms = is(option, "TIME").then_some(number);
            }
        } else if option_words.iter().any(|word| is(word, "LASTID")) {
            // That option is for replication. Even with no entry to claim, it would move the group past what it is owed.
            return Some(Parsed::refusing_on_group(option, &opening));
        } else {
            return Some(Parsed::refusing(option, opening));
        }
    }
    Some(Parsed { request: Request::Claim { consumer: consumer.to_vec(), ids, options }, opening })
}

pub(super) fn parse_xautoclaim(words: &[&[u8]]) -> Option<Parsed> {
    const START_PLACE: usize = 5;
    let ([_, _, _, consumer, min_idle, start], mut rest) = words.split_first_chunk()?;
    let mut harmless = words.to_vec();
    harmless[START_PLACE] = b"+";
    let opening = on_group(harmless);

    let mut options = ClaimOptions { min_idle_ms: at_least_zero(min_idle)?, ..ClaimOptions::default() };
    let mut count = DEFAULT_AUTOCLAIM_COUNT;
    loop {
        rest = match rest {
            [option, number, more @ ..] if is(option, "COUNT") => {
                count = at_least_zero(number)?;
                more
            }
            [option, more @ ..] if is(option, "JUSTID") => {
                options.just_id = true;
                more
            }
            [option, ..] => return Some(Parsed::refusing(option, opening)),
            [] => break,
        };
    }
    let request =
        Request::AutoClaim { consumer: consumer.to_vec(), start: first_of_range(start)?, count, options };
    Some(Parsed { request, opening })
}
