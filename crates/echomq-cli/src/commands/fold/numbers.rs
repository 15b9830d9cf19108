//! Reads numbers as people write them. Where a comma could mean two things, a flag must say which.

use bigdecimal::BigDecimal;

/// Longer numbers and larger exponents are refused. Adding `1e999999999` to `1` would take a gigabyte.
const MAX_DIGITS: u64 = 1000;

#[derive(Clone, Default, clap::Args)]
pub struct NumberForm {
    /// Numbers are written like 1.234,5
    #[arg(long)]
    pub decimal_comma: bool,
    /// Numbers are written like 1,234.5, so that 1,234 is a whole number too
    #[arg(long, conflicts_with = "decimal_comma")]
    decimal_point: bool,
    /// Pass over this value, such as NA, as if it were empty
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    nulls: Vec<String>,
}

impl NumberForm {
    pub fn is_null(&self, text: &[u8]) -> bool {
        text.is_empty() || self.nulls.iter().any(|null| null.as_bytes() == text)
    }

    /// The point of a JSON number is a decimal one whatever the flags say.
    pub fn parse(&self, text: &[u8], is_json_number: impl FnOnce() -> bool) -> Option<BigDecimal> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() as u64 <= MAX_DIGITS)?;
        if self.decimal_comma && (text.contains(',') || !is_json_number()) {
            return parse_grouped(text, &['.', ' ', '\u{a0}', '\u{202f}'], ',');
        }
        if !text.contains(',') {
            return parse_plain(text);
        }
        let comma_can_only_group = self.decimal_point || text.contains('.') || text.matches(',').count() > 1;
        comma_can_only_group.then(|| parse_grouped(text, &[','], '.'))?
    }

    /// Says which flag could make sense of a value that is no number.
    pub fn advice(&self) -> &'static str {
        if self.decimal_comma {
            "which is not a number like -1.234,5; leave out --decimal-comma for 1.5, or give --null TEXT to pass over a value"
        } else {
            "which is not a number like -1234.5; give --decimal-comma for 8,78, --decimal-point for 1,234, or --null \
             TEXT to pass over a value"
        }
    }
}

/// Every group of digits after the first must have three.
fn parse_grouped(text: &str, separators: &[char], decimal_mark: char) -> Option<BigDecimal> {
    let (whole, fraction) =
        text.split_once(decimal_mark).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<_> = whole.split(separators).collect();
    if let [first, later @ ..] = &groups[..]
        && !later.is_empty()
    {
        let leading_digits = first.trim_start_matches(['+', '-']);
        let starts_well = (1..=3).contains(&leading_digits.len()) && !leading_digits.starts_with('0');
        (starts_well && later.iter().all(|group| group.len() == 3)).then_some(())?;
    }
    let whole = groups.concat();
    parse_plain(&fraction.map_or(whole.clone(), |fraction| format!("{whole}.{fraction}")))
}

fn parse_plain(text: &str) -> Option<BigDecimal> {
    // The decimal parser alone would also take `1_000` and `1.-5`.
    text.parse::<f64>().ok()?;
    let number: BigDecimal = text.parse().ok()?;
    let exponent = number.fractional_digit_count().unsigned_abs();
    (exponent <= MAX_DIGITS).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_is_never_guessed_at() {
        let comma = NumberForm { decimal_comma: true, ..NumberForm::default() };
        let point = NumberForm { decimal_point: true, ..NumberForm::default() };
        let cases = [
            ("8,78", ["", "8.78", ""]),
            ("1,234", ["", "1.234", "1234"]),
            ("1.234", ["1.234", "1234", "1.234"]),
            ("0.123", ["0.123", "", "0.123"]),
            ("8.78", ["8.78", "", "8.78"]),
            ("-1,234.50", ["-1234.50", "", "-1234.50"]),
            ("1,234,567", ["1234567", "", "1234567"]),
            ("1.234,50", ["", "1234.50", ""]),
            ("1 234,5", ["", "1234.5", ""]),
        ];
        for (text, expected) in cases {
            let read = |form: &NumberForm| {
                form.parse(text.as_bytes(), || false).map_or(String::new(), |n| n.to_string())
            };
            assert_eq!([&NumberForm::default(), &comma, &point].map(read), expected, "{text}");
        }
        assert_eq!(comma.parse(b"1.234", || true).unwrap().to_string(), "1.234");
    }
}
