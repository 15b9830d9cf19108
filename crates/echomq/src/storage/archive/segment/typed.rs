//! Fills a typed column from events.

use arrow_array::ArrayRef;
use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder,
    StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_schema::DataType;

use super::registry::Column;
use crate::model::column_type::{
    ColumnType, parse_bool, parse_decimal, parse_float, parse_int, parse_microseconds,
};
use crate::model::event::Event;

pub(super) struct TypedColumnBuilder {
    path: String,
    column_type: ColumnType,
    values: Values,
}

enum Values {
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal { digits: Decimal128Builder, precision: u8, scale: u8 },
    Bool(BooleanBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
}

impl TypedColumnBuilder {
    pub(super) fn new(column: &Column) -> Self {
        let values = match column.column_type {
            ColumnType::Int => Values::Int(Int64Builder::new()),
            ColumnType::Float => Values::Float(Float64Builder::new()),
            ColumnType::Decimal { precision, scale } => {
                let digits =
                    Decimal128Builder::new().with_data_type(DataType::Decimal128(precision, scale as i8));
                Values::Decimal { digits, precision, scale }
            }
            ColumnType::Bool => Values::Bool(BooleanBuilder::new()),
            ColumnType::Timestamp => {
                Values::Timestamp(TimestampMicrosecondBuilder::new().with_timezone("UTC"))
            }
            ColumnType::Text => Values::Text(StringBuilder::new()),
            ColumnType::Binary => Values::Binary(BinaryBuilder::new()),
        };
        Self { path: column.field.clone(), column_type: column.column_type, values }
    }

    /// Returns false if the event has a value that does not fit, which leaves a NULL.
    pub(super) fn push(&mut self, event: &Event) -> bool {
        let value = event.value_at(&self.path);
        let value = value.as_deref().filter(|value| !self.column_type.is_blank(value));
        let is_stored = match &mut self.values {
            Values::Int(column) => store(column, value.and_then(parse_int)),
            Values::Float(column) => store(column, value.and_then(parse_float)),
            Values::Decimal { digits, precision, scale } => {
                store(digits, value.and_then(|value| parse_decimal(value, *precision, *scale)))
            }
            Values::Bool(column) => store(column, value.and_then(parse_bool)),
            Values::Timestamp(column) => store(column, value.and_then(parse_microseconds)),
            Values::Text(column) => store(column, value.and_then(|value| str::from_utf8(value).ok())),
            Values::Binary(column) => store(column, value),
        };
        is_stored || value.is_none()
    }

    /// Takes out the values so far.
    pub(super) fn finish(&mut self) -> ArrayRef {
        let builder: &mut dyn ArrayBuilder = match &mut self.values {
            Values::Int(column) => column,
            Values::Float(column) => column,
            Values::Decimal { digits, .. } => digits,
            Values::Bool(column) => column,
            Values::Timestamp(column) => column,
            Values::Text(column) => column,
            Values::Binary(column) => column,
        };
        builder.finish()
    }
}

/// Returns whether there was a value.
fn store<T>(column: &mut impl Extend<Option<T>>, value: Option<T>) -> bool {
    let is_some = value.is_some();
    column.extend([value]);
    is_some
}
