//! The spellings of dates and times: ISO forms, Unix numbers, month names and numeric dates.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{TimeError, UNKNOWN};

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
const IMPOSSIBLE: TimeError = TimeError::Other("is not a date and time that exists");

/// How to read `01/02/2026`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DateOrder {
    /// Day first
    Dmy,
    /// Month first
    Mdy,
}

/// A time with as much as its text says.
pub enum Written {
    Instant(Timestamp),
    Clock(DateTime, Option<TimeZone>),
    Day(Date),
}

impl Written {
    pub fn parse(text: &str, order: Option<DateOrder>) -> Result<Self, TimeError> {
        let text = text.trim();
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if is_digits(whole) && is_digits(fraction) {
            return Self::from_digits(whole, fraction).ok_or(UNKNOWN);
        }
        if let Ok(instant) = text.parse() {
            return Ok(Self::Instant(instant));
        }
        let Some((before, after)) = text.split_once(':') else {
            return match text.parse() {
                Ok(clock) if text.contains('T') && !text.contains('[') => Ok(Self::Clock(clock, None)),
                _ => date(text, order).map(Self::Day),
            };
        };
        let day = before.trim_end_matches(|digit: char| digit.is_ascii_digit());
        // Web server logs put a colon between the year and the hour.
        let (day, clock) =
            if before.len() - day.len() == 4 { (before, after) } else { text.split_at(day.len()) };
        let day = day.strip_suffix('T').filter(|day| day.ends_with(char::is_numeric)).unwrap_or(day);
        // C's `ctime` puts the year last.
        let (day, clock) = match clock.rsplit_once(' ') {
            Some((clock, year)) if year.len() == 4 && is_digits(year) => {
                (date(&format!("{day} {year}"), order)?, clock)
            }
            _ => (date(day, order)?, clock),
        };
        let (time, zone) = time_and_zone(clock)?;
        Ok(Self::Clock(DateTime::from_parts(day, time), zone))
    }

    /// The number of digits tells the unit, for any time from 1973 to 2286.
    fn from_digits(whole: &str, fraction: &str) -> Option<Self> {
        let nanos_in_unit: i128 = match (whole.len(), fraction) {
            (8, "") => return whole.parse().ok().map(Self::Day),
            (14, "") => {
                return Some(Self::Clock(format!("{}T{}", &whole[..8], &whole[8..]).parse().ok()?, None));
            }
            (9 | 10, _) => 1_000_000_000,
            (12 | 13, _) => 1_000_000,
            (15 | 16, _) => 1_000,
            (18 | 19, _) => 1,
            _ => return None,
        };
        let part = i128::from(billionths(fraction)) * nanos_in_unit / 1_000_000_000;
        Timestamp::from_nanosecond(whole.parse::<i128>().ok()? * nanos_in_unit + part).ok().map(Self::Instant)
    }

    pub fn start(self, zone: &TimeZone) -> Result<Timestamp, TimeError> {
        match self {
            Self::Instant(instant) => Ok(instant),
            Self::Day(day) => zone.to_timestamp(day.into()).or(Err(IMPOSSIBLE)),
            Self::Clock(clock, own) => match own.as_ref().unwrap_or(zone).to_ambiguous_timestamp(clock) {
                twice if twice.is_ambiguous() => Err(TimeError::Other(
                    "is skipped or repeated by a clock change; add its offset, or give one as --tz",
                )),
                once => once.compatible().or(Err(IMPOSSIBLE)),
            },
        }
    }

    pub fn end(self, zone: &TimeZone) -> Result<Timestamp, TimeError> {
        let Self::Day(day) = self else { return self.start(zone) };
        let next = Self::Day(day.tomorrow().or(Err(IMPOSSIBLE))?).start(zone)?;
        next.checked_sub(SignedDuration::from_millis(1)).or(Err(IMPOSSIBLE))
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn billionths(digits: &str) -> i32 {
    digits.bytes().chain([b'0'; 9]).take(9).fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'))
}

/// The place of the name that `word` spells or shortens.
fn place_in(names: &str, word: &str) -> Option<usize> {
    let shortens = |name: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.split(' ').position(shortens).filter(|_| word.len() >= 3)
}

fn date(text: &str, order: Option<DateOrder>) -> Result<Date, TimeError> {
    let (mut numbers, mut month) = (Vec::new(), None);
    for word in text.split(|letter: char| !letter.is_alphanumeric()) {
        let digits = ["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
        if let Ok(number) = digits.parse::<i16>() {
            numbers.push((number, digits.len()));
        } else if let (Some(place), None) = (place_in(MONTHS, word), month) {
            month = Some(place as i16 + 1);
        } else if !matches!(word, "" | "at" | "of") && place_in(WEEKDAYS, word).is_none() {
            return Err(UNKNOWN);
        }
    }
    let full = |year, digits| if digits == 4 { year } else { year + if year < 69 { 2000 } else { 1900 } };
    let (year, month, day) = match (month, &numbers[..]) {
        (Some(month), &[(year, 4), (day, 1 | 2)]) | (None, &[(year, 4), (month, 1 | 2), (day, 1 | 2)]) => {
            (year, month, day)
        }
        (Some(month), &[(day, 1 | 2), (year, digits @ (2 | 4))]) => (full(year, digits), month, day),
        (None, &[(first, 1 | 2), (second, 1 | 2), (year, digits @ (2 | 4))]) => match order {
            Some(DateOrder::Dmy) if second > 12 => {
                return Err(TimeError::Other("is not day-first, as the rest are"));
            }
            Some(DateOrder::Mdy) if first > 12 => {
                return Err(TimeError::Other("is not month-first, as the rest are"));
            }
            Some(DateOrder::Dmy) => (full(year, digits), second, first),
            None if first > 12 => (full(year, digits), second, first),
            None if second <= 12 && first != second => return Err(TimeError::Order),
            _ => (full(year, digits), first, second),
        },
        _ => return Err(UNKNOWN),
    };
    Date::new(year, month as i8, day as i8).or(Err(IMPOSSIBLE))
}

fn time_and_zone(text: &str) -> Result<(Time, Option<TimeZone>), TimeError> {
    let end = text.find(|letter| !matches!(letter, '0'..='9' | ':' | '.' | ',')).unwrap_or(text.len());
    let (clock, rest) = (&text[..end], text[end..].trim_start());
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let parts: Result<Vec<i8>, _> = clock.split(':').map(str::parse).collect();
    let (hour, minute, second) = match parts.as_deref() {
        Ok(&[hour, minute]) if fraction.is_empty() => (hour, minute, 0),
        Ok(&[hour, minute, second]) if is_digits(fraction) => (hour, minute, second),
        _ => return Err(UNKNOWN),
    };
    let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
    let (hour, rest) = match (word.to_ascii_lowercase().as_str(), hour) {
        ("am" | "a.m.", 1..=12) => (hour % 12, after),
        ("pm" | "p.m.", 1..=12) => (hour % 12 + 12, after),
        _ => (hour, rest),
    };
    let time = Time::new(hour, minute, second, billionths(fraction)).or(Err(IMPOSSIBLE))?;
    // A name after an offset, as in `+0100 CET`, adds nothing.
    let zone = match rest.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok((time, None)),
        [offset, ..] if offset.contains(['+', '-']) => zone(offset),
        [name] => zone(name),
        _ => None,
    };
    let unknown = TimeError::Other("has an unknown or ambiguous zone; write an offset, such as +01:00");
    Ok((time, Some(zone.ok_or(unknown)?)))
}

/// `UTC`, an offset or an IANA name. Abbreviations are left out, since `CST` and `IST` each name several.
pub fn zone(text: &str) -> Option<TimeZone> {
    let offset = ["UTC", "utc", "GMT", "Z"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
    let (sign, digits) = match offset.split_at_checked(1) {
        Some(("+", digits)) => (1, digits),
        Some(("-", digits)) => (-1, digits),
        _ if offset.is_empty() && !text.is_empty() => return Some(TimeZone::UTC),
        _ => return TimeZone::get(text).ok().filter(|_| text.contains('/')),
    };
    let (hours, minutes) = match digits.len() {
        1 | 2 => (digits, "0"),
        _ => digits.split_once(':').or_else(|| digits.split_at_checked(2).filter(|_| digits.len() == 4))?,
    };
    let (hours, minutes) =
        (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|&minutes| minutes < 60)?);
    Offset::from_seconds(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60)).ok().map(TimeZone::fixed)
}
