//! Computes a count for each key, with sums, minimums and maximums in exact decimals.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use echomq::Event;

use super::numbers::NumberForm;
use crate::failure::{Result, failure};
use crate::field::FieldName;

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    pub fn name(self) -> &'static str {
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

/// One aggregate of one field, such as the sum of `amount`.
pub struct Column {
    pub aggregate: Aggregate,
    pub field: FieldName,
    pub form: NumberForm,
}

impl Column {
    /// Returns `None` if the event has no value for this column.
    fn number_in(&self, event: &Event) -> Result<Option<BigDecimal>> {
        let value = event.value_at(self.field.as_stored());
        let Some(text) = value.as_deref().map(<[u8]>::trim_ascii).filter(|text| !self.form.is_null(text))
        else {
            return Ok(None);
        };
        let is_json_number =
            || event.json_at(self.field.as_stored()).is_some_and(|json| !json.starts_with('"'));
        let number = self.form.parse(text, is_json_number).ok_or_else(|| {
            let id = event.id().with_time();
            let name = self.field.as_given();
            let text = String::from_utf8_lossy(text);
            failure!(Usage, "event {id}: {name} is {text:.80?}, {}", self.form.advice())
        })?;
        Ok(Some(number))
    }
}

/// The totals of one key.
pub struct Row {
    pub count: u64,
    /// There is a value for each column, which is `None` until some event has a number for it.
    pub values: Vec<Option<BigDecimal>>,
}

impl Row {
    fn new(columns: &[Column]) -> Self {
        Self { count: 0, values: vec![None; columns.len()] }
    }

    fn add(&mut self, event: &Event, columns: &[Column]) -> Result {
        self.count += 1;
        for (column, value) in columns.iter().zip(&mut self.values) {
            let Some(number) = column.number_in(event)? else {
                continue;
            };
            *value = match value.take() {
                Some(so_far) => Some(column.aggregate.combine(so_far, number)),
                None => Some(number),
            };
        }
        Ok(())
    }
}

pub struct Totals {
    key_field: Option<FieldName>,
    columns: Vec<Column>,
    rows_by_key: BTreeMap<Vec<u8>, Row>,
    row_without_key: Row,
}

impl Totals {
    pub fn new(key_field: Option<FieldName>, columns: Vec<Column>) -> Self {
        Self { key_field, row_without_key: Row::new(&columns), columns, rows_by_key: BTreeMap::new() }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Returns the names of all the fields that it reads.
    pub fn field_names(&mut self) -> impl Iterator<Item = &mut FieldName> {
        let in_columns = self.columns.iter_mut().map(|column| &mut column.field);
        self.key_field.iter_mut().chain(in_columns)
    }

    pub fn add(&mut self, event: &Event) -> Result {
        let Some(key) = self.key_field.as_ref().and_then(|name| name.key_in(event)) else {
            return self.row_without_key.add(event, &self.columns);
        };
        // Looking first saves copying the key for every event.
        if let Some(row) = self.rows_by_key.get_mut(&*key) {
            return row.add(event, &self.columns);
        }
        let new_row = self.rows_by_key.entry(key.into_owned()).or_insert(Row::new(&self.columns));
        new_row.add(event, &self.columns)
    }

    /// Returns each key with its row, in the order of the keys. Events that have no key come first.
    pub fn rows(&self) -> impl Iterator<Item = (Option<&[u8]>, &Row)> {
        let shows_row_without_key = self.key_field.is_none() || self.row_without_key.count > 0;
        let without_key = shows_row_without_key.then_some((None, &self.row_without_key));
        let with_keys = self.rows_by_key.iter().map(|(key, row)| (Some(key.as_slice()), row));
        without_key.into_iter().chain(with_keys)
    }
}
