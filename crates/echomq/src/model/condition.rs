//! A condition on one field of an event. Searches and erasures choose their events by these.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

use crate::model::column_type::parse_microseconds;
use crate::model::error::{Error, Result, error};
use crate::model::event::Event;
use crate::model::number::Number;
use crate::model::text::lossless_text;

const MAX_NAME_BYTES: usize = 1024;

/// `NAME=VALUE`, or the same with `!=`, `<`, `<=`, `>` or `>=`.
///
/// - The name is a field's, or a [path](Event::value_at) into JSON.
/// - If the value is a number, it is compared as one, exactly: `n=7` holds for `7.0` and `007`.
/// - If it is a time that starts with its date, as `2026-03-01` and `2026-03-01 14:30` do, it is compared as an instant.
/// - Any other value is compared as text, byte by byte. So is one in double quotes, such as `zip="01234"`.
/// - As in SQL, no condition holds for an event that lacks the field, or has JSON `null` there.
///
/// ```
/// use futures::TryStreamExt;
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let orders = echomq::Bus::ephemeral().await?.stream("shop", "orders")?;
/// orders.append([("amount", "99.50"), ("user", r#"{"country":"SE"}"#)]).await?;
/// let id = orders.append([("amount", "250"), ("user", r#"{"country":"SE"}"#)]).await?;
///
/// let search = orders.read(..).matching("amount>100".parse()?).matching("user.country=SE".parse()?);
/// assert_eq!(search.map_ok(|event| event.id()).try_collect::<Vec<_>>().await?, [id]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    name: String,
    pub(crate) comparison: Comparison,
    pub(crate) value: Bytes,
    is_quoted: bool,
    /// Its value in microseconds of Unix time, if that is compared as an instant.
    pub(crate) instant: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// The longer signs come first, since they start with the shorter ones.
const SIGNS: [(&str, Comparison); 6] = [
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("=", Comparison::Equal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

impl Comparison {
    /// `ordering` says how an event's value stands to the condition's.
    pub(crate) fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }
}

impl Condition {
    /// Holds where the field has exactly these bytes. Use this, and not parsing, for a value that a user gave.
    pub fn equals(name: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        let value = Bytes::copy_from_slice(value.as_ref());
        Self { name: name.into(), comparison: Comparison::Equal, value, is_quoted: true, instant: None }
    }

    /// The field or path that it is about.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same comparison, on another field or path.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Whether it holds for this event.
    pub fn matches(&self, event: &Event) -> bool {
        event.value_at(&self.name).is_some_and(|value| self.test()(&value))
    }

    /// Returns its value, if that is compared as a number.
    pub(crate) fn number(&self) -> Option<Number<'_>> {
        if self.is_quoted { None } else { Number::parse(&self.value) }
    }

    /// Returns whether its value is compared byte by byte. A number or a time can be written in many ways.
    pub(crate) fn compares_text(&self) -> bool {
        self.number().is_none() && self.instant.is_none()
    }

    /// Returns a function that tests values. It has read the condition's own number once, for all of them.
    pub(crate) fn test(&self) -> impl Fn(&[u8]) -> bool {
        let own_number = self.number();
        move |value| {
            let ordering = match (own_number, self.instant) {
                (Some(own_number), _) => Number::parse(value).map(|number| number.compare(own_number)),
                (_, Some(own_instant)) => parse_microseconds(value).map(|instant| instant.cmp(&own_instant)),
                _ => Some(value.cmp(&self.value[..])),
            };
            ordering
                .map_or(self.comparison == Comparison::NotEqual, |ordering| self.comparison.accepts(ordering))
        }
    }
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refused = |reason: &str| {
            let shown: String = text.chars().take(80).collect();
            error!(Invalid, "{shown:?} is no condition: {reason}")
        };
        let sign_at = |(place, _)| {
            let (sign, comparison) = SIGNS.into_iter().find(|(sign, _)| text[place..].starts_with(sign))?;
            Some((text[..place].trim(), comparison, text[place + sign.len()..].trim()))
        };
        let Some((name, comparison, value)) = text.char_indices().find_map(sign_at) else {
            return Err(refused(
                "write NAME=VALUE, or use one of != < <= > >=; in a shell, put it in single quotes",
            ));
        };
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(refused("it must start with the name of a field, of up to 1,024 bytes"));
        }
        let quoted = value
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .filter(|text| !text.contains("\" "));
        if let Some(reason) = likely_mistake(comparison, value).filter(|_| quoted.is_none()) {
            return Err(refused(reason));
        }
        Ok(Self {
            name: name.to_owned(),
            comparison,
            value: Bytes::copy_from_slice(quoted.unwrap_or(value).as_bytes()),
            is_quoted: quoted.is_some(),
            instant: starts_with_date(value).then(|| parse_microseconds(value.as_bytes())).flatten(),
        })
    }
}

/// Read as text, these values would quietly match nothing, or the wrong events. An erasure cannot be undone.
fn likely_mistake(comparison: Comparison, value: &str) -> Option<&'static str> {
    let is_ordering = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
    let is_like_number = value.bytes().all(|byte| b"0123456789+-., ".contains(&byte));
    if value.starts_with(['=', '<', '>', '\'']) {
        Some("its signs are = != < <= > >=, and text that needs quotes takes double ones")
    } else if value.contains(['=', '<', '>']) && (is_ordering || value.contains([' ', ',', '&', '|'])) {
        Some("it has a second sign; give each condition by itself, or put the value in double quotes")
    } else if is_ordering && value.is_empty() {
        Some("it has no value")
    } else if is_ordering && is_like_number && value.contains(',') {
        Some("write a number like -1234.5, or put text in double quotes")
    } else if starts_with_date(value) && is_ordering && parse_microseconds(value.as_bytes()).is_none() {
        Some("there is no such time; put text in double quotes")
    } else {
        None
    }
}

fn starts_with_date(text: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| if wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted };
    text.len() >= 10 && text.bytes().zip(*b"0000-00-00").all(fits)
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign =
            SIGNS.iter().find(|(_, comparison)| *comparison == self.comparison).map_or("", |sign| sign.0);
        let quote = if self.is_quoted { "\"" } else { "" };
        write!(f, "{}{sign}{quote}{}{quote}", self.name, lossless_text(&self.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing::events;

    fn matching(condition: &str) -> Vec<&'static str> {
        let values = ["7", "007", "7.5", "100", "-3", "", "seven", "a=b"];
        let condition: Condition = condition.parse().unwrap();
        let events = events((1..).zip(values));
        values
            .into_iter()
            .zip(events)
            .filter(|(_, event)| condition.matches(event))
            .map(|pair| pair.0)
            .collect()
    }

    #[test]
    fn numbers_compare_as_numbers_and_the_rest_as_text() {
        assert_eq!(matching("key=7"), ["7", "007"]);
        assert_eq!(matching("key=\"7\""), ["7"]);
        assert_eq!(matching("key > 7"), ["7.5", "100"]);
        assert_eq!(matching("key<=7.0"), ["7", "007", "-3"]);
        assert_eq!(matching("key!=7"), ["7.5", "100", "-3", "", "seven", "a=b"]);
        assert_eq!(matching("key>=b"), ["seven"]);
        assert_eq!(matching("key=a=b"), ["a=b"]);
        assert_eq!(matching("key="), [""]);
        assert_eq!(matching("other!=7"), [""; 0]);
    }

    #[test]
    fn times_compare_as_instants_however_they_are_written() {
        let events = events((1..).zip(["2026-03-01T09:30:00Z", "2026-03-01 09:30+01:00", "soon"]));
        let holds = |text: &str| {
            Vec::from_iter(events.iter().map(|event| text.parse::<Condition>().unwrap().matches(event)))
        };
        assert_eq!(holds("key>2026-03-01 09:00"), [true, false, false]);
        assert_eq!(holds("key=2026-03-01T08:30:00.000Z"), [false, true, false]);
        assert_eq!(holds(r#"key>"2026-03-01 09:00""#), [true, true, true]);
    }

    #[test]
    fn two_conditions_in_one_and_a_value_that_is_missing_or_misspelt_are_refused() {
        for text in
            ["n>2 AND n<3", "a=x and n>4", "a=x,b=y", r#"a="x" or a="y""#, "n>", "n>4,5", "at>2026-02-30"]
        {
            assert!(text.parse::<Condition>().is_err(), "{text}");
        }
        for text in ["a=", "a=x, y", "a=YQ==", r#"a="x and n>4""#] {
            assert!(text.parse::<Condition>().is_ok(), "{text}");
        }
    }

    #[test]
    fn another_language_s_signs_and_quotes_are_refused() {
        for text in ["key", "=7", "key==7", "key<>7", "key=>7", "key='a'"] {
            assert!(text.parse::<Condition>().is_err(), "{text}");
        }
    }
}
