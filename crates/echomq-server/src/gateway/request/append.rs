//! Parses `XADD`, `XTRIM` and `XSETID`.

use echomq::EntryId;
use echomq::internal::resp::parse_integer;
use echomq::internal::stock::Wish;

use super::ids::{is, strict_id};
use super::types::{Opening, Parsed, Request};

const GREATEST_LENGTH: &[u8] = b"9223372036854775807";

/// The options of an `XADD` or `XTRIM`.
#[derive(Default)]
struct Options {
    wish: Option<Wish>,
    threshold_place: usize,
    /// The places of the words that ask for the trim.
    trim_places: Vec<usize>,
    /// The place of the first word that is no option.
    end: usize,
}

/// Returns `None` if the server is sure to refuse them.
fn parse_options(words: &[&[u8]]) -> Option<Options> {
    let mut options = Options { end: 2, ..Options::default() };
    let mut is_approximate = false;
    let mut has_limit = false;
    while let Some(&[option, ref rest @ ..]) = words.get(options.end..) {
        let is_by_length = is(option, "MAXLEN");
        let size = if (is_by_length || is(option, "MINID")) && !rest.is_empty() {
            let has_sign = rest.len() > 1 && (is(rest[0], "~") || is(rest[0], "="));
            is_approximate = has_sign && is(rest[0], "~");
            options.threshold_place = options.end + 1 + usize::from(has_sign);
            let wish = parse_wish(is_by_length, words[options.threshold_place])?;
            if options.wish.replace(wish).is_some() {
                return None;
            }
            options.trim_places.extend(options.end..=options.threshold_place);
            2 + usize::from(has_sign)
        } else if is(option, "LIMIT") && !rest.is_empty() {
            parse_integer(rest[0]).filter(|limit| *limit >= 0)?;
            has_limit = true;
            options.trim_places.extend([options.end, options.end + 1]);
            2
        } else if let Some(size) = size_of_other_option(option) {
            size
        } else {
            break;
        };
        options.end += size;
    }
    (is_approximate || !has_limit).then_some(options)
}

fn parse_wish(is_by_length: bool, threshold: &[u8]) -> Option<Wish> {
    Some(match is_by_length {
        true => Wish { max_length: Some(parse_integer(threshold)?.try_into().ok()?), first_kept: None },
        false => Wish { max_length: None, first_kept: Some(strict_id(threshold)?) },
    })
}

/// These are left for the server. Those that say what a trim does to groups have no trim left to act on.
fn size_of_other_option(option: &[u8]) -> Option<usize> {
    let sizes =
        [("NOMKSTREAM", 1), ("KEEPREF", 1), ("DELREF", 1), ("ACKED", 1), ("IDMPAUTO", 2), ("IDMP", 3)];
    sizes.into_iter().find(|(name, _)| is(option, name)).map(|(_, size)| size)
}

pub(super) fn parse_xadd(words: &[&[u8]]) -> Option<Parsed> {
    let options = parse_options(words)?;
    let id_word = *words.get(options.end)?;
    if id_word.first().is_some_and(u8::is_ascii_alphabetic) {
        return Some(Parsed::refusing(id_word, Opening::appending_nothing(words[1])));
    }
    let id = match id_word.strip_suffix(b"-*") {
        Some(ms) => strict_id(ms).map(|id| EntryId::new(id.ms(), u64::MAX)),
        None => strict_id(id_word),
    };
    let mut untrimmed = words.to_vec();
    let mut places = 0..;
    untrimmed
        .retain(|_| places.next().is_some_and(|place| options.trim_places.binary_search(&place).is_err()));
    Some(Parsed { request: Request::Append { wish: options.wish, id }, opening: Opening::new(untrimmed) })
}

pub(super) fn parse_xtrim(words: &[&[u8]]) -> Option<Parsed> {
    let options = parse_options(words)?;
    let Some(wish) = options.wish else {
        // Either there is no trim, or it stands behind an option that we do not know.
        return Some(Parsed::refusing(
            words.get(options.end)?,
            Opening::new([words[0], words[1], b"MINID", b"0"]),
        ));
    };
    let mut harmless = words.to_vec();
    harmless[options.threshold_place] = if wish.max_length.is_some() { GREATEST_LENGTH } else { b"0" };
    let opening = Opening::new(harmless);
    Some(match words.get(options.end) {
        Some(unknown) => Parsed::refusing(unknown, opening),
        None => Parsed { request: Request::Trim(wish), opening },
    })
}

pub(super) fn parse_xsetid(words: &[&[u8]]) -> Option<Parsed> {
    let id = strict_id(words.get(2)?)?;
    Some(match words.get(3) {
        // Its options change the counts by which lost events are found.
        Some(option) => Parsed::refusing(option, Opening::setting_no_top(words[1])),
        None => Parsed { request: Request::SetTop(id), opening: Opening::new(words) },
    })
}
