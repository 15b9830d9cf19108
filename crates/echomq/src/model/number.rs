//! Reads a field's text as a number, without losing a digit.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, ToPrimitive};

/// Longer numbers and larger exponents count as text. Writing out `1e-999999999` would take a gigabyte.
const MAX_DIGITS: usize = 1000;

/// A finite number, such as `-12`, `3.50` or `1e6`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number<'a> {
    text: &'a str,
    /// The nearest float, which settles nearly every comparison.
    pub(crate) rounded: f64,
}

impl<'a> Number<'a> {
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(bytes.trim_ascii()).ok().filter(|text| text.len() <= MAX_DIGITS)?;
        let rounded: f64 = text.parse().ok()?;
        let number = Self { text, rounded };
        // A tiny number rounds to zero, so only its exponent shows whether it is within the limit.
        let is_in_range = rounded.is_finite() && (rounded != 0.0 || number.has_small_exponent());
        is_in_range.then_some(number)
    }

    fn has_small_exponent(self) -> bool {
        let exponent = self.text.split_once(['e', 'E']).map_or("0", |(_, exponent)| exponent);
        exponent.parse::<i64>().is_ok_and(|exponent| exponent.unsigned_abs() <= MAX_DIGITS as u64)
    }

    fn exact(self) -> Option<BigDecimal> {
        self.text.parse().ok()
    }

    /// Rounding never swaps two numbers, so their digits matter only if they round to the same float.
    #[inline]
    pub(crate) fn compare(self, other: Number<'_>) -> Ordering {
        match self.rounded.partial_cmp(&other.rounded) {
            Some(Ordering::Equal) | None if self.text == other.text => Ordering::Equal,
            Some(Ordering::Equal) | None => self.exact().cmp(&other.exact()),
            Some(ordering) => ordering,
        }
    }

    /// Returns it with the decimal point moved `places` to the right, unless that leaves a fraction or is too large.
    pub(crate) fn scaled(self, places: u8) -> Option<i128> {
        if self.text.contains(['e', 'E']) {
            let scaled = self.exact()? * BigDecimal::new(1.into(), -i64::from(places));
            return scaled.is_integer().then(|| scaled.to_i128())?;
        }
        let unsigned = self.text.trim_start_matches(['+', '-']);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let fraction = fraction.trim_end_matches('0');
        let missing_zeros = usize::from(places).checked_sub(fraction.len())?;
        let mut digits =
            whole.bytes().chain(fraction.bytes()).chain(std::iter::repeat_n(b'0', missing_zeros));
        let size =
            digits.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        Some(if self.text.starts_with('-') { -size } else { size })
    }

    /// Returns how many digits it needs before its decimal point, and how many after.
    pub(crate) fn digits(self) -> Option<(u64, u64)> {
        let exact = self.exact()?.normalized();
        let after_point = exact.fractional_digit_count();
        Some((exact.digits().saturating_add_signed(-after_point), after_point.max(0).unsigned_abs()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number<'_> {
        Number::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn only_finite_numbers_of_a_bounded_size_are_numbers() {
        for text in ["", "NaN", "inf", "1e999", "1e-99999999999", "0x10", "1_000", "1,5", "1.-5", "--1"] {
            assert!(Number::parse(text.as_bytes()).is_none(), "{text}");
        }
    }

    #[test]
    fn numbers_that_round_to_one_float_are_still_told_apart() {
        let compare = |left, right| number(left).compare(number(right));
        assert_eq!(compare("9007199254740993", "9007199254740992"), Ordering::Greater);
        assert_eq!(compare("0.1", "0.10000000000000000001"), Ordering::Less);
        for same in ["100.0", "1e2", " +100 ", "0100", "100.", ".1e3"] {
            assert_eq!(compare(same, "100"), Ordering::Equal, "{same}");
        }
    }

    #[test]
    fn scaling_never_rounds() {
        assert_eq!(number("-12.30").scaled(2), Some(-1230));
        assert_eq!(number("12.000").scaled(0), Some(12));
        assert_eq!(number("1.5e-1").scaled(2), Some(15));
        assert_eq!(number(".5").scaled(1), Some(5));
        for too_fine_or_large in ["12.345", "1e-3", "1e40"] {
            assert_eq!(number(too_fine_or_large).scaled(2), None);
        }
    }
}
