//! Globs as Valkey's own `SCAN` and ACLs write them: `*`, `?`, `[a-z]`, `[^a-z]` and `\` before any of those.
//!
//! They match bytes, and no byte is special. Crates for file names would read a hash tag's braces as a choice.

use std::ops::RangeInclusive;

#[derive(Clone, Debug)]
pub(crate) struct Glob(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Byte(u8),
    AnyByte,
    AnyRun,
    Class { ranges: Vec<RangeInclusive<u8>>, is_negated: bool },
}

type Bytes<'a> = std::iter::Peekable<std::str::Bytes<'a>>;

impl Glob {
    /// An error says what is wrong with the text.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let mut bytes = text.bytes().peekable();
        let mut parts = Vec::new();
        while let Some(byte) = bytes.next() {
            parts.push(match byte {
                b'*' => Part::AnyRun,
                b'?' => Part::AnyByte,
                b'[' => parse_class(&mut bytes)?,
                b'\\' => Part::Byte(bytes.next().ok_or(r"it ends with a \ that escapes nothing")?),
                byte => Part::Byte(byte),
            });
        }
        Ok(Self(parts))
    }

    /// Returns the bytes that it matches literally, with `None` in place of each wildcard.
    pub(crate) fn literal_bytes(&self) -> impl Iterator<Item = Option<u8>> {
        self.0.iter().map(|part| if let Part::Byte(byte) = part { Some(*byte) } else { None })
    }

    /// Only the last `*` ever needs to take more, so this needs no recursion and no exponential time.
    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        let mut part_index = 0;
        let mut text_index = 0;
        let mut last_run = None;
        while let Some(&byte) = text.get(text_index) {
            match self.0.get(part_index) {
                Some(Part::AnyRun) => {
                    part_index += 1;
                    last_run = Some((part_index, text_index));
                }
                Some(part) if part.matches(byte) => {
                    part_index += 1;
                    text_index += 1;
                }
                _ => {
                    let Some((part_after_run, run_end)) = &mut last_run else {
                        return false;
                    };
                    *run_end += 1;
                    part_index = *part_after_run;
                    text_index = *run_end;
                }
            }
        }
        self.0[part_index..].iter().all(|part| matches!(part, Part::AnyRun))
    }
}

impl Part {
    fn matches(&self, byte: u8) -> bool {
        match self {
            Self::Byte(wanted) => byte == *wanted,
            Self::AnyByte | Self::AnyRun => true,
            Self::Class { ranges, is_negated } => {
                ranges.iter().any(|range| range.contains(&byte)) != *is_negated
            }
        }
    }
}

/// Reads what follows a `[`, up to and including its `]`.
fn parse_class(bytes: &mut Bytes<'_>) -> Result<Part, &'static str> {
    let is_negated = bytes.next_if_eq(&b'^').is_some();
    let mut ranges = Vec::new();
    while bytes.next_if_eq(&b']').is_none() {
        let first = class_member(bytes)?;
        let mut last = first;
        if bytes.next_if_eq(&b'-').is_some() {
            if bytes.peek() == Some(&b']') {
                ranges.push(b'-'..=b'-');
            } else {
                last = class_member(bytes)?;
            }
        }
        if last < first {
            return Err("a range in [ ] runs backwards");
        }
        ranges.push(first..=last);
    }
    if ranges.is_empty() {
        return Err("it has an empty [ ]");
    }
    Ok(Part::Class { ranges, is_negated })
}

fn class_member(bytes: &mut Bytes<'_>) -> Result<u8, &'static str> {
    bytes.next_if_eq(&b'\\');
    match bytes.next() {
        Some(byte) if byte.is_ascii() => Ok(byte),
        Some(_) => Err("[ ] matches one byte, so it can hold only ASCII"),
        None => Err("a [ is never closed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(glob: &str, text: &str) -> bool {
        Glob::parse(glob).unwrap().matches(text.as_bytes())
    }

    #[test]
    fn wildcards_match_as_they_do_on_the_server() {
        assert!(matches("chat:*", "chat:") && matches("chat:*", "chat:a/b:c") && !matches("chat:*", "chat"));
        assert!(matches("*:log", "a:log:log") && !matches("*:log", "a:logs"));
        assert!(matches("r?n", "run") && !matches("r?n", "rn"));
        assert!(matches("u[0-9_-]", "u7") && matches("u[0-9_-]", "u-") && !matches("u[0-9_-]", "ux"));
        assert!(matches("u[^0-9]", "ux") && !matches("u[^0-9]", "u7"));
        assert!(matches(r"a\*{*}", "a*{7}") && !matches(r"a\*{*}", "ab{7}"));
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(&("*a".repeat(100) + "b"), &"a".repeat(5000)));
    }

    #[test]
    fn a_glob_that_is_cut_short_or_can_match_nothing_is_refused() {
        for glob in ["a[", "a[b", "a[b-", "a[]", "a[z-a]", "a[é]", "a\\"] {
            assert!(Glob::parse(glob).is_err(), "{glob}");
        }
    }
}
