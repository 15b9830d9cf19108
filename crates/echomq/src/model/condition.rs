//! A condition on one field of an event. Searches and erasures choose their events by these.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

use crate::model::error::{Error, Result, error};
use crate::model::event::Event;
use crate::model::number::Number;
use crate::model::text::lossless_text;

const MAX_NAME_BYTES: usize = 1024;

/// `NAME=VALUE`, or the same with `!=`, `<`, `<=`, `>` or `>=`.
///
/// - The name is a field's, or a [path](Event::value_at) into JSON.
/// - If the value is a number, it is compared as one, exactly: `n=7` holds for `7.0` and `007`.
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
        Self { name: name.into(), comparison: Comparison::Equal, value, is_quoted: true }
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

    /// Returns a function that tests values. It has read the condition's own number once, for all of them.
    pub(crate) fn test(&self) -> impl Fn(&[u8]) -> bool {
        let own_number = self.number();
        move |value| match own_number {
            None => self.comparison.accepts(value.cmp(&self.value[..])),
            Some(own_number) => match Number::parse(value) {
                Some(number) => self.comparison.accepts(number.compare(own_number)),
                None => self.comparison == Comparison::NotEqual,
            },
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
        // Read as they stand, `a==1`, `a<>1` and `a='x'` would quietly match nothing, or the wrong events.
        if value.starts_with(['=', '<', '>', '\'']) {
            return Err(refused(
                "its signs are = != < <= > >=, and text that needs quotes takes double ones",
            ));
        }
        let quoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let value = Bytes::copy_from_slice(quoted.unwrap_or(value).as_bytes());
        Ok(Self { name: name.to_owned(), comparison, value, is_quoted: quoted.is_some() })
    }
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
    fn another_language_s_signs_and_quotes_are_refused() {
        for text in ["key", "=7", "key==7", "key<>7", "key=>7", "key='a'"] {
            assert!(text.parse::<Condition>().is_err(), "{text}");
        }
    }
}
