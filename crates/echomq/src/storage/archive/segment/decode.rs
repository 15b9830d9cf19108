//! Turns a row group's columns back into entries, byte for byte. `layout.rs` describes the columns.
//!
//! Throughout this file, `None` means that the columns contradict each other.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch, StringArray};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::layout::{BRAND_COLUMN, column_name, wire_name_of};
use crate::model::error::Result;
use crate::model::event::{Event, PageBuilder, Span};
use crate::model::id::{BrandedId, EntryId, EventId, Snowflake};
use crate::storage::archive::selection::{Filter, Scan};

const BRANDED_ID_BYTES: usize = 14;

/// Lays the rows that a scan wants out as one page. `fields` names the columns that follow the fixed ones.
pub(super) fn rows_to_events(
    batch: &RecordBatch,
    fields: &[&str],
    scan: &Scan,
) -> Option<Result<Vec<Event>>> {
    let columns = Columns::of(batch, fields)?;
    let rows: Vec<_> = (0..batch.num_rows()).filter(|&row| columns.may_match(row, scan)).collect();

    let mut writer = PageWriter::new(&columns, rows.len(), batch.num_rows());
    let mut shapes = Shapes::default();
    for row in rows {
        let shape = shapes.get(columns.shapes.value(row), &columns, &mut writer.buffer)?;
        writer.add_row(row, shape)?;
    }
    Some(writer.page.finish(writer.buffer.into()))
}

/// Returns a column of exact values as bytes, whether it holds text or not. This copies nothing.
pub(super) fn exact_values(column: &ArrayRef) -> Option<BinaryArray> {
    column.as_string_opt().cloned().map(BinaryArray::from).or_else(|| column.as_binary_opt().cloned())
}

/// The columns that were read, by their types.
struct Columns<'a> {
    ms: &'a [u64],
    sequences: &'a [u64],
    shapes: &'a StringArray,
    extras: &'a StringArray,
    fields: Vec<BinaryArray>,
    field_index_by_name: HashMap<&'a [u8], usize>,
}

impl<'a> Columns<'a> {
    fn of(batch: &'a RecordBatch, field_names: &[&'a str]) -> Option<Self> {
        let [ms, sequences, shapes, extras, fields @ ..] = batch.columns() else {
            return None;
        };
        Some(Self {
            ms: ms.as_primitive_opt::<UInt64Type>()?.values(),
            sequences: sequences.as_primitive_opt::<UInt64Type>()?.values(),
            shapes: shapes.as_string_opt()?,
            extras: extras.as_string_opt()?,
            fields: fields.iter().map(exact_values).collect::<Option<_>>()?,
            field_index_by_name: field_names
                .iter()
                .map(|name| name.as_bytes())
                .zip(0..fields.len())
                .collect(),
        })
    }

    #[inline]
    fn id(&self, row: usize) -> EntryId {
        EntryId::new(self.ms[row], self.sequences[row])
    }

    #[inline]
    fn may_match(&self, row: usize, scan: &Scan) -> bool {
        if !scan.range.contains(self.id(row)) {
            return false;
        }
        match &scan.filter {
            Filter::All => true,
            Filter::Ids(ids) => ids.binary_search(&self.id(row)).is_ok(),
            // The key may be among the extras. Such a row is let through, and the caller checks its event.
            Filter::Key { .. } if self.extras.is_valid(row) => true,
            Filter::Key { field, key } => {
                let key_column = self.field_index_by_name.get(field.as_bytes());
                key_column.is_some_and(|&column| self.value(column, row) == &**key)
            }
        }
    }

    /// A shape names a column that is NULL only where the value is JSON's `null`.
    #[inline]
    fn value(&self, column: usize, row: usize) -> &[u8] {
        let values = &self.fields[column];
        if values.is_null(row) { b"null" } else { values.value(row) }
    }
}

/// Where one pair of an entry comes from. Its name is in the page's buffer once, for all rows of that shape.
#[derive(Clone, Copy)]
enum PairSource {
    Brand {
        name: Span,
    },
    Column {
        name: Span,
        column: usize,
    },
    /// Its column was not read, because the scan does not need that field.
    LeftOut {
        name: Span,
    },
    Extra,
}

/// The shapes met so far, parsed. A row group has few, and neighbouring rows mostly share one.
#[derive(Default)]
struct Shapes<'a> {
    parsed: Vec<Vec<PairSource>>,
    index_by_text: HashMap<&'a str, usize>,
    last_used: Option<(&'a str, usize)>,
}

impl<'a> Shapes<'a> {
    #[inline]
    fn get(&mut self, text: &'a str, columns: &Columns<'_>, buffer: &mut Vec<u8>) -> Option<&[PairSource]> {
        let index = match self.last_used {
            Some((last_text, index)) if last_text == text => index,
            _ => {
                let index = *self.index_by_text.entry(text).or_insert(self.parsed.len());
                if index == self.parsed.len() {
                    self.parsed.push(parse_shape(text, columns, buffer)?);
                }
                self.last_used = Some((text, index));
                index
            }
        };
        Some(&self.parsed[index])
    }
}

fn parse_shape(text: &str, columns: &Columns<'_>, buffer: &mut Vec<u8>) -> Option<Vec<PairSource>> {
    let items: Vec<Option<String>> = serde_json::from_str(text).ok()?;
    let source_of = |item: Option<String>| match item.as_deref() {
        None => PairSource::Extra,
        Some(BRAND_COLUMN) => PairSource::Brand { name: Span::push(buffer, b"id") },
        Some(item) => {
            let wire_name = wire_name_of(item);
            let name = Span::push(buffer, wire_name.as_bytes());
            match columns.field_index_by_name.get(column_name(wire_name.as_bytes())) {
                Some(&column) => PairSource::Column { name, column },
                None => PairSource::LeftOut { name },
            }
        }
    };
    Some(items.into_iter().map(source_of).collect())
}

struct PageWriter<'a> {
    columns: &'a Columns<'a>,
    page: PageBuilder,
    buffer: Vec<u8>,
    /// Where each field column's text starts in the buffer, if the columns were copied whole.
    column_starts: Option<Vec<usize>>,
}

impl<'a> PageWriter<'a> {
    fn new(columns: &'a Columns<'a>, wanted_rows: usize, all_rows: usize) -> Self {
        const ROOM_FOR_NAMES: usize = 1024;
        const MAX_RESERVED_PAIRS_PER_ROW: usize = 16;
        let pairs_per_row = (1 + columns.fields.len()).min(MAX_RESERVED_PAIRS_PER_ROW);
        let page = PageBuilder::with_capacity(wanted_rows, wanted_rows * pairs_per_row);
        let other_bytes = wanted_rows * BRANDED_ID_BYTES + ROOM_FOR_NAMES;

        // With most rows wanted, it is quicker to copy each column at once, and then only point at its values.
        if wanted_rows * 2 <= all_rows {
            return Self { columns, page, buffer: Vec::with_capacity(other_bytes), column_starts: None };
        }
        let text_bytes: usize = columns.fields.iter().map(|column| column.value_data().len()).sum();
        let mut buffer = Vec::with_capacity(text_bytes + other_bytes);
        let mut column_starts = Vec::new();
        for column in &columns.fields {
            column_starts.push(buffer.len());
            buffer.extend_from_slice(column.value_data());
        }
        Self { columns, page, buffer, column_starts: Some(column_starts) }
    }

    #[inline]
    fn add_row(&mut self, row: usize, shape: &[PairSource]) -> Option<()> {
        let id = self.columns.id(row);
        let mut extras: Vec<[&str; 2]> = Vec::new();
        if self.columns.extras.is_valid(row) {
            extras = serde_json::from_str(self.columns.extras.value(row)).ok()?;
        }
        let mut extras = extras.into_iter();

        let mut branded = false;
        for source in shape {
            let (name, value) = match *source {
                PairSource::Brand { name } => {
                    branded = true;
                    let brand = BrandedId::event(Snowflake::from_entry(id)?);
                    (name, Span::push(&mut self.buffer, &brand.to_bytes()))
                }
                PairSource::Column { name, column } => (name, self.value(column, row)),
                PairSource::LeftOut { name } => (name, Span::LEFT_OUT),
                PairSource::Extra => {
                    let [name, value] = extras.next()?;
                    (self.push_base64(name)?, self.push_base64(value)?)
                }
            };
            self.page.pair(name, value);
        }
        self.page.entry(EventId::new(id, branded));
        Some(())
    }

    #[inline]
    fn value(&mut self, column: usize, row: usize) -> Span {
        let values = &self.columns.fields[column];
        let Some(column_starts) = self.column_starts.as_ref().filter(|_| values.is_valid(row)) else {
            return Span::push(&mut self.buffer, self.columns.value(column, row));
        };
        let start = column_starts[column];
        let offsets = values.value_offsets();
        Span::new(start + offsets[row] as usize..start + offsets[row + 1] as usize)
    }

    fn push_base64(&mut self, text: &str) -> Option<Span> {
        Some(Span::push(&mut self.buffer, &BASE64_STANDARD.decode(text).ok()?))
    }
}
