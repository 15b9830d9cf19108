//! Reads ids, counts and options exactly as the server does.
//!
//! A command that we cannot read is sent on for the server to refuse. So we must read all that it would accept.

use std::time::Duration;

use echomq::internal::resp::parse_integer;
use echomq::{EntryId, Error, ErrorKind, Result, Timestamp, Window};

const LONGEST_ID: usize = 127;

/// Returns whether the server would take this word for that option.
pub(in crate::gateway) fn is(word: &[u8], option: &str) -> bool {
    let is_option_and_end = |(start, rest): (&[u8], &[u8])| {
        start.eq_ignore_ascii_case(option.as_bytes()) && up_to_nul(rest).is_empty()
    };
    word.split_at_checked(option.len()).is_some_and(is_option_and_end)
}

/// The server reads most words with C's functions, which stop there.
fn up_to_nul(word: &[u8]) -> &[u8] {
    word.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Reads an id of the form `MS-SEQUENCE` or `MS`.
pub(super) fn strict_id(text: &[u8]) -> Option<EntryId> {
    numeric_id(text, 0)
}

pub(super) fn strict_ids(words: &[&[u8]]) -> Option<Vec<EntryId>> {
    words.iter().map(|word| strict_id(word)).collect()
}

/// Like [`strict_id`], and it also reads `-` and `+`.
pub(super) fn any_id(text: &[u8], default_sequence: u64) -> Option<EntryId> {
    match up_to_nul(text) {
        b"-" => Some(EntryId::MIN),
        b"+" => Some(EntryId::MAX),
        _ => numeric_id(text, default_sequence),
    }
}

fn numeric_id(text: &[u8], default_sequence: u64) -> Option<EntryId> {
    let text = str::from_utf8(up_to_nul(text)).ok().filter(|_| text.len() <= LONGEST_ID)?;
    match text.split_once('-') {
        Some((ms, sequence)) => Some(EntryId::new(id_half(ms)?, id_half(sequence)?)),
        None => Some(EntryId::new(id_half(text)?, default_sequence)),
    }
}

/// The server falls back on C's `strtoull`, which allows spaces in front, a sign, and even a minus that wraps round.
fn id_half(text: &str) -> Option<u64> {
    if parse_integer(text.as_bytes()).is_some_and(i64::is_negative) {
        return None;
    }
    let text = text.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    match text.strip_prefix('-') {
        Some(digits) if !digits.starts_with('+') => digits.parse().ok().map(u64::wrapping_neg),
        _ => text.parse().ok(),
    }
}

/// Reads the low end of a range. A `(` in front leaves that id out.
pub(super) fn first_of_range(text: &[u8]) -> Option<EntryId> {
    match text {
        [b'(', id @ ..] => numeric_id(id, 0)?.successor(),
        id => any_id(id, 0),
    }
}

pub(super) fn last_of_range(text: &[u8]) -> Option<EntryId> {
    match text {
        [b'(', id @ ..] => numeric_id(id, u64::MAX)?.predecessor(),
        id => any_id(id, u64::MAX),
    }
}

/// The server refuses a timeout that is negative, or whose deadline would overflow.
pub(super) fn timeout(text: &[u8]) -> Option<Duration> {
    let ms = parse_integer(text)?;
    let _deadline = ms.checked_add(Timestamp::now().as_millisecond())?;
    ms.try_into().ok().map(Duration::from_millis)
}

/// Reads a number of which the server takes any below zero for zero.
pub(super) fn at_least_zero(text: &[u8]) -> Option<u64> {
    Some(parse_integer(text)?.max(0).unsigned_abs())
}

/// Parses the ends of a range that the server has accepted.
pub(in crate::gateway) fn parse_window(start: &[u8], end: &[u8]) -> Result<Window> {
    let first = first_of_range(start).ok_or_else(|| unreadable(start))?;
    let last = last_of_range(end).ok_or_else(|| unreadable(end))?;
    Ok(window_after(first.predecessor().unwrap_or(EntryId::MIN)).through(last))
}

/// Parses an id that the server has accepted.
pub(in crate::gateway) fn parse_id(text: &[u8]) -> Result<EntryId> {
    any_id(text, 0).ok_or_else(|| unreadable(text))
}

/// Clients write `0` for "from the beginning", so like `-` it starts at the oldest event kept.
pub(in crate::gateway) fn window_after(id: EntryId) -> Window {
    if id == EntryId::MIN { Window::ALL } else { Window::ALL.after(id) }
}

fn unreadable(text: &[u8]) -> Error {
    Error::new(
        ErrorKind::Invalid,
        format!("the gateway cannot read the stream id \"{}\"", text.escape_ascii()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_id_is_read_exactly_when_and_as_the_server_reads_it() {
        let server = testkit::Valkey::start().await;
        let stock = server.client().await;
        let halves = [
            "7",
            "007",
            "+7",
            " 7",
            "7 ",
            "-7",
            "-07",
            "-0",
            "+",
            "-",
            "",
            "x",
            "-+7",
            "7\0x",
            "18446744073709551615",
            "18446744073709551616",
        ];
        let pairs =
            halves.iter().flat_map(|ms| halves.iter().map(move |sequence| format!("{ms}-{sequence}")));
        for text in pairs.chain(halves.map(String::from)) {
            stock.run::<()>(&["DEL", "s"]).await;
            let added = stock.try_run::<String>(&["XADD", "s", &text, "f", "v"]).await.ok();
            assert_eq!(strict_id(text.as_bytes()).map(|id| id.to_string()), added, "{text:?}");
        }
    }
}
