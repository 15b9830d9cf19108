//! Times, durations and points in a log, as people write them. What is ambiguous is never guessed.

mod calendar;

use std::time::Duration;

use echomq::{At, EventId};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};

pub use calendar::DateOrder;
use calendar::Written;

use crate::failure::{Failure, Result, failure};

/// Why a text gives no instant.
#[derive(Debug, PartialEq)]
pub enum TimeError {
    /// It could be day-first or month-first.
    Order,
    Other(&'static str),
}

const UNKNOWN: TimeError = TimeError::Other(
    "is not a time: expected the likes of 2026-03-01T14:30:00Z, 2026-03-01 14:30, 1 Mar 2026, or Unix \
     seconds, milliseconds or microseconds",
);

impl TimeError {
    pub fn about(self, text: &str) -> Failure {
        let text: String = text.chars().take(80).collect();
        match self {
            Self::Order => failure!(
                Usage,
                "{text:?} could be day-first or month-first; give --date-order dmy or --date-order mdy"
            ),
            Self::Other(reason) => failure!(Usage, "{text:?} {reason}"),
        }
    }
}

/// What a time may leave unsaid.
#[derive(Clone)]
pub struct Locale {
    pub zone: TimeZone,
    pub order: Option<DateOrder>,
}

impl Locale {
    /// An instant. A bare date is the start of that day.
    pub fn instant(&self, text: &str) -> Result<Timestamp, TimeError> {
        Written::parse(text, self.order)?.start(&self.zone)
    }

    /// An id, a time, or a duration for that long ago.
    pub fn point(&self, text: &str) -> Result<At> {
        self.locate(text, Written::start)
    }

    /// Like [`point`](Self::point), but a bare date is the end of that day.
    pub fn as_of(&self, text: &str) -> Result<At> {
        self.locate(text, Written::end)
    }

    fn locate(&self, text: &str, edge: fn(Written, &TimeZone) -> Result<Timestamp, TimeError>) -> Result<At> {
        let text = text.trim();
        if is_year_and_month(text) {
            return Err(failure!(Usage, "{text:?} has no day: write {text}-01"));
        }
        match text.parse::<EventId>() {
            Ok(id) => return Ok(id.into()),
            Err(error) if text.len() == 14 && text.bytes().take(3).all(|byte| byte.is_ascii_uppercase()) => {
                return Err(error.into());
            }
            Err(_) => {}
        }
        match (text, duration(text.strip_suffix(" ago").unwrap_or(text))) {
            ("now", _) => Ok(Timestamp::now().into()),
            ("0", _) => Ok(Timestamp::UNIX_EPOCH.into()),
            (_, Ok(ago)) => Ok(Timestamp::now().checked_sub(ago).unwrap_or(Timestamp::MIN).into()),
            _ => match Written::parse(text, self.order).and_then(|written| edge(written, &self.zone)) {
                Ok(instant) => Ok(instant.into()),
                Err(error) => Err(error.about(text)),
            },
        }
    }
}

/// `2026-03` would pass for an entry id from 1970.
fn is_year_and_month(text: &str) -> bool {
    matches!(text.as_bytes(), [b'1' | b'2', b'0' | b'9', _, _, b'-', b'0' | b'1', b'0'..=b'9'])
}

/// The order that a numeric date proves, by being valid in that order alone.
pub fn order_proved_by(text: &str) -> Option<DateOrder> {
    let fits = |order| Written::parse(text, Some(order)).is_ok();
    match (fits(DateOrder::Dmy), fits(DateOrder::Mdy)) {
        (true, false) => Some(DateOrder::Dmy),
        (false, true) => Some(DateOrder::Mdy),
        _ => None,
    }
}

/// `250ms`, `15m`, `1h30m`, `7d`, `2w`.
pub fn duration(text: &str) -> Result<Duration> {
    // The span syntax also takes `14:30:00`, which a person means as a time of day.
    let span = text.parse::<Span>().ok().filter(|_| !text.contains(':'));
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|signed| Duration::try_from(signed).ok())
        .ok_or_else(|| failure!(Usage, "{text:?} is not a duration, such as 250ms, 30s, 15m, 12h or 365d"))
}

/// A duration in the largest unit that [`duration`] reads back exactly.
pub fn spell(duration: Duration) -> String {
    let ms = duration.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) = units.into_iter().find(|(size, _)| ms.is_multiple_of(*size)).unwrap_or((1, "ms"));
    format!("{}{unit}", ms / size)
}

/// An IANA name, an offset, or `local`.
pub fn zone(text: &str) -> Result<TimeZone> {
    let found = if text == "local" { TimeZone::try_system().ok() } else { calendar::zone(text) };
    found.ok_or_else(|| failure!(Usage, "{text:?} is not a time zone, such as Europe/Paris, +05:30 or local"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn locale(name: &str) -> Locale {
        Locale { zone: zone(name).unwrap(), order: None }
    }

    #[test]
    fn the_usual_spellings_of_an_instant_agree() {
        let spellings = "2025-03-14T15:09:00Z|2025-03-14 15:09|2025-03-14T20:39:00+05:30|20250314T150900Z\
            |2025-03-14 16:09:00 +0100|2025-03-14 15:09:00 UTC|2025/03/14 15:09:00|14.03.2025 15:09\
            |3/14/25 3:09 PM|14 March 2025 15:09|March 14th, 2025 at 3:09pm|14-Mar-25 15:09|1741964940\
            |Fri, 14 Mar 2025 11:09:00 -0400|Fri Mar 14 15:09:00 UTC 2025|14/Mar/2025:15:09:00 +0000\
            |1741964940.000|1741964940000|1741964940000000|20250314150900|2025-03-14 16:09 Europe/Paris";
        for text in spellings.split('|') {
            assert_eq!(locale("UTC").instant(text), Ok(Timestamp::constant(1741964940, 0)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused() {
        assert_eq!(locale("UTC").instant("01/02/2025"), Err(TimeError::Order));
        for text in ["2025-02-30", "45730", "1.74E+12", "2025-03-14 25:00", "2025-03-14 10:00 IST", ""] {
            assert!(locale("UTC").instant(text).is_err(), "{text}");
        }
        assert!(locale("Europe/Paris").instant("2025-10-26 02:30").is_err());
        assert!(locale("UTC").point("2025-03").is_err());
    }

    #[test]
    fn a_bare_date_as_of_is_the_end_of_that_day_in_the_zone() {
        let end: Timestamp = "2025-03-14T21:59:59.999Z".parse().unwrap();
        assert_eq!(locale("+02:00").as_of("2025-03-14").unwrap().last(), At::from(end).last());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_text_panics(text in "([0-9]{1,5}|[0-9]{9,20}|[-+/:., TZé]|Mar|pm|UTC|EVT|d|\\PC){0,12}") {
            let locale = locale("Europe/Paris");
            prop_assert!(locale.instant(&text).is_err() || locale.point(&text).is_ok());
            prop_assert!(locale.as_of(&text).err().is_none_or(|failure| !failure.message.is_empty()));
        }
    }
}
