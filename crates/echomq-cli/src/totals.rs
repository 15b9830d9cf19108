//! What `emq fold` computes: a count, and exact decimal sums, minimums and maximums, for each key.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use echomq::Event;

use crate::failure::{Result, failure};
use crate::field::Wanted;
use crate::output::{Printer, json};

/// Adding `1e999999999` to `1` would take a gigabyte.
const MAX_DIGITS: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Sum,
    Min,
    Max,
}

impl Measure {
    fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    fn combine(self, so_far: BigDecimal, next: BigDecimal) -> BigDecimal {
        match self {
            Self::Sum => so_far + next,
            Self::Min => so_far.min(next),
            Self::Max => so_far.max(next),
        }
    }
}

pub struct Totals {
    by: Option<Wanted>,
    /// Those of one measure are side by side.
    columns: Vec<(Measure, Wanted)>,
    keyed: BTreeMap<Vec<u8>, Row>,
    keyless: Row,
}

#[derive(Clone)]
struct Row {
    count: u64,
    values: Vec<Option<BigDecimal>>,
}

impl Totals {
    pub fn new(by: Option<Wanted>, columns: Vec<(Measure, Wanted)>) -> Self {
        let keyless = Row { count: 0, values: vec![None; columns.len()] };
        Self { by, columns, keyed: BTreeMap::new(), keyless }
    }

    /// The fields that it reads.
    pub fn fields(&mut self) -> impl Iterator<Item = &mut Wanted> {
        self.by.iter_mut().chain(self.columns.iter_mut().map(|(_, wanted)| wanted))
    }

    pub fn add(&mut self, event: &Event) -> Result {
        let row = match self.by.as_ref().and_then(|by| by.value_in(event)) {
            None => &mut self.keyless,
            Some(key) => match self.keyed.get_mut(key.value()) {
                Some(row) => row,
                None => {
                    let empty = Row { count: 0, values: vec![None; self.columns.len()] };
                    self.keyed.entry(key.value().to_vec()).or_insert(empty)
                }
            },
        };
        row.count += 1;
        for ((measure, wanted), total) in self.columns.iter().zip(&mut row.values) {
            let Some(field) = wanted.value_in(event) else { continue };
            let text = field.value().trim_ascii();
            if text.is_empty() || text == b"null" && field.json().is_some() {
                continue;
            }
            let next = decimal(text).ok_or_else(|| {
                let (name, text) = (wanted.name(), String::from_utf8_lossy(text));
                failure!(
                    Usage,
                    "event {}: {name} is {text:.80?}, which is not a number like -1234.5",
                    event.id()
                )
            })?;
            *total = Some(match total.take() {
                Some(so_far) => measure.combine(so_far, next),
                None => next,
            });
        }
        Ok(())
    }

    /// Events without the key come first, under `null`.
    pub fn print(&self, printer: &mut Printer) -> Result {
        let keyless = (self.by.is_none() || self.keyless.count > 0).then_some((None, &self.keyless));
        for (key, row) in keyless.into_iter().chain(self.keyed.iter().map(|(key, row)| (Some(key), row))) {
            let values = self.columns.iter().zip(&row.values).map(|((measure, wanted), value)| {
                let text = value.as_ref().map(|value| value.normalized().to_plain_string());
                (*measure, wanted.name(), text.or_else(|| (*measure == Measure::Sum).then(|| "0".to_owned())))
            });
            let values: Vec<_> = values.collect();
            let as_cells = || {
                let key = key.map(|key| json::text(key)).unwrap_or_default();
                let measured = values.iter().map(|(measure, name, text)| {
                    (format!("{}({name})", measure.name()).into(), text.as_deref().unwrap_or_default().into())
                });
                [("key".into(), key), ("count".into(), row.count.to_string().into())]
                    .into_iter()
                    .chain(measured)
                    .collect()
            };
            printer.row(|line| write_json(line, key, row.count, &values), as_cells)?;
        }
        Ok(())
    }
}

fn write_json(
    line: &mut Vec<u8>,
    key: Option<&Vec<u8>>,
    count: u64,
    values: &[(Measure, &str, Option<String>)],
) {
    line.extend(b"{\"key\":");
    match key {
        Some(key) => json::bytes(line, key),
        None => line.extend(b"null"),
    }
    line.extend(format!(",\"count\":{count}").bytes());
    for group in values.chunk_by(|one, other| one.0 == other.0) {
        line.extend(format!(",\"{}\":", group[0].0.name()).bytes());
        for (place, (_, name, text)) in group.iter().enumerate() {
            line.push(if place == 0 { b'{' } else { b',' });
            json::bytes(line, name.as_bytes());
            line.extend(format!(":{}", text.as_deref().unwrap_or("null")).bytes());
        }
        line.push(b'}');
    }
    line.push(b'}');
}

fn decimal(text: &[u8]) -> Option<BigDecimal> {
    let text = str::from_utf8(text).ok().filter(|text| text.len() as u64 <= MAX_DIGITS)?;
    // The decimal parser alone would also take `1_000` and `1.-5`.
    text.parse::<f64>().ok()?;
    text.parse::<BigDecimal>()
        .ok()
        .filter(|number| number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS)
}
