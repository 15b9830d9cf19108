//! The types that a column of the table can have, and which text fits each.
//!
//! A value fits only if the type holds it exactly, so that no query gives a wrong number. Floats are the exception.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::error::{Error, Result, error};
use crate::model::number::Number;
use crate::model::time::Locale;

/// The most digits that Iceberg and Parquet's readers allow in a decimal.
pub(crate) const MAX_PRECISION: u8 = 38;

/// The type of a [typed column](crate::Policy::column). It is written as in `int` or `decimal(12,2)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// A whole number that fits in 64 bits, with its sign.
    Int,
    /// The nearest 64-bit float.
    Float,
    /// An exact number. One with more digits on either side of its point does not fit.
    Decimal {
        /// How many digits it has in all, from 1 to 38.
        precision: u8,
        /// How many of those come after the point.
        scale: u8,
    },
    /// `true` or `false` in any case, or `1` or `0`.
    Bool,
    /// An instant, to the microsecond. A time that names no zone is in UTC.
    Timestamp,
    /// Any UTF-8.
    Text,
    /// Any bytes.
    Binary,
}

const PLAIN_NAMES: [(&str, ColumnType); 6] = [
    ("int", ColumnType::Int),
    ("float", ColumnType::Float),
    ("bool", ColumnType::Bool),
    ("timestamp", ColumnType::Timestamp),
    ("text", ColumnType::Text),
    ("binary", ColumnType::Binary),
];

impl ColumnType {
    pub(crate) fn check(self) -> Result<Self> {
        match self {
            Self::Decimal { precision, scale }
                if !(1..=MAX_PRECISION).contains(&precision) || scale > precision =>
            {
                Err(error!(
                    Invalid,
                    "there is no {self}: a decimal has 1 to 38 digits, and no more than those after its point"
                ))
            }
            _ => Ok(self),
        }
    }

    /// Returns whether this text stands for no value, as an empty cell of a CSV file does.
    pub(crate) fn is_blank(self, value: &[u8]) -> bool {
        !matches!(self, Self::Text | Self::Binary) && value.trim_ascii().is_empty()
    }

    pub(crate) fn fits(self, value: &[u8]) -> bool {
        match self {
            Self::Int => parse_int(value).is_some(),
            Self::Float => parse_float(value).is_some(),
            Self::Decimal { precision, scale } => parse_decimal(value, precision, scale).is_some(),
            Self::Bool => parse_bool(value).is_some(),
            Self::Timestamp => parse_microseconds(value).is_some(),
            Self::Text => str::from_utf8(value).is_ok(),
            Self::Binary => true,
        }
    }
}

pub(crate) fn parse_int(value: &[u8]) -> Option<i64> {
    let plain = str::from_utf8(value).ok()?.parse().ok();
    plain.or_else(|| Number::parse(value)?.scaled(0)?.try_into().ok())
}

pub(crate) fn parse_float(value: &[u8]) -> Option<f64> {
    Some(Number::parse(value)?.rounded)
}

/// Returns the number's digits without its point, which is how Parquet holds a decimal.
pub(crate) fn parse_decimal(value: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let digits = Number::parse(value)?.scaled(scale)?;
    (digits.unsigned_abs() < 10u128.checked_pow(precision.into())?).then_some(digits)
}

pub(crate) fn parse_bool(value: &[u8]) -> Option<bool> {
    let value = value.trim_ascii();
    let is_one_of = |digit: &[u8], word: &[u8]| value == digit || value.eq_ignore_ascii_case(word);
    if is_one_of(b"1", b"true") { Some(true) } else { is_one_of(b"0", b"false").then_some(false) }
}

/// A date such as `01/02/2026` could be either of two days, so it does not fit.
pub(crate) fn parse_microseconds(value: &[u8]) -> Option<i64> {
    let instant = Locale { zone: TimeZone::UTC, order: None }.instant(str::from_utf8(value).ok()?).ok()?;
    Some(instant.as_microsecond())
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let plain = PLAIN_NAMES.iter().find(|(plain_name, _)| *plain_name == name).map(|pair| pair.1);
        let decimal = || {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            Some(Self::Decimal {
                precision: precision.trim().parse().ok()?,
                scale: scale.trim().parse().ok()?,
            })
        };
        match plain.or_else(decimal) {
            Some(found) => found.check(),
            None if name.starts_with("decimal") => Err(error!(
                Invalid,
                "a decimal needs its digits in all and after the point, as in decimal(12,2)"
            )),
            None => Err(error!(
                Invalid,
                "{text:?} is no type of a column; use int, float, decimal(P,S), bool, timestamp, text or binary"
            )),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            plain => f.write_str(PLAIN_NAMES.iter().find(|pair| pair.1 == *plain).map_or("", |pair| pair.0)),
        }
    }
}

impl Serialize for ColumnType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ColumnType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_fits_only_a_type_that_holds_it_exactly() {
        let cases: [(&str, &[&str], &[&str]); 5] = [
            (
                "int",
                &["-7", " 7 ", "7.0", "1e3", "9223372036854775807"],
                &["7.5", "9223372036854775808", "1,000"],
            ),
            ("decimal(4,2)", &["99.99", "-0.5", "1.500"], &["100", "0.005", "NaN"]),
            ("float", &["0.1", "1e300"], &["1e999", "inf", "8,78"]),
            ("bool", &["TRUE", "0"], &["yes", "2"]),
            (
                "timestamp",
                &["2025-06-05T09:16:03.063Z", "2025-06-05", "1750000000"],
                &["01/02/2026", "7", "now"],
            ),
        ];
        for (name, fitting, others) in cases {
            let column_type: ColumnType = name.parse().unwrap();
            assert_eq!(column_type.to_string(), name);
            fitting.iter().for_each(|value| assert!(column_type.fits(value.as_bytes()), "{name} {value}"));
            others.iter().for_each(|value| assert!(!column_type.fits(value.as_bytes()), "{name} {value}"));
        }
    }

    #[test]
    fn a_type_that_cannot_be_had_is_refused() {
        for name in ["decimal", "decimal(39,2)", "decimal(2,3)", "decimal(0,0)", "uint128", ""] {
            assert!(name.parse::<ColumnType>().is_err(), "{name}");
        }
    }
}
