//! Lays events out as the columns of one row group. `layout.rs` describes those columns.

use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch, TimestampMillisecondArray, UInt64Array};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::layout::{
    BRAND_COLUMN, FIXED_COLUMNS, FieldColumns, MAX_ROW_GROUP_ROWS, NEVER_NULL_COLUMNS, column_name,
};
use crate::model::error::{Error, Result, error};
use crate::model::event::Event;
use crate::model::id::{BrandedId, EntryId};

const FULL_ROW_GROUP_BYTES: usize = 4 << 20;
const OVERHEAD_BYTES_PER_PAIR: usize = 16;
/// Arrow's strings have 32-bit offsets, and base 64 adds a third.
const MAX_ENTRY_BYTES: usize = 1 << 30;

pub(super) fn cannot_encode(problem: impl std::fmt::Display) -> Error {
    error!(Incompatible, "a segment could not be encoded: {problem}")
}

pub(super) fn encoding_failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    cannot_encode(&cause).caused_by(cause)
}

/// Returns an entry's pairs without its branded id, which has a column of its own.
pub(super) fn field_pairs(event: &Event) -> impl Iterator<Item = (&[u8], &[u8])> {
    event.wire_fields().skip(event.id().branded().is_some().into())
}

pub(super) struct Pair<'a> {
    name: &'a [u8],
    value: &'a [u8],
    /// The value again, if it is UTF-8. Only such a value can go in a column.
    text: Option<&'a str>,
}

impl Pair<'_> {
    pub(super) fn size(&self) -> usize {
        self.name.len() + self.value.len()
    }
}

/// Where each pair of an entry goes. Neighbouring entries mostly share one, so it is kept until one differs.
struct Shape {
    branded: bool,
    pairs: Vec<PairPlace>,
    unused_columns: Vec<usize>,
    /// This is what goes in the `_shape` column.
    json: String,
}

struct PairPlace {
    name: Vec<u8>,
    is_text: bool,
    /// With no column, the pair goes in `_extra`.
    column: Option<usize>,
}

impl Shape {
    fn of(branded: bool, pairs: &[Pair<'_>], columns: &FieldColumns) -> Self {
        let mut is_used = vec![false; columns.names.len()];
        let mut items = Vec::from_iter(branded.then_some(Some(BRAND_COLUMN)));
        let mut places = Vec::with_capacity(pairs.len());
        for pair in pairs {
            // An entry may repeat a name, and only the first of those pairs can have the column.
            let column =
                columns.index_of(pair.name).filter(|&column| pair.text.is_some() && !is_used[column]);
            if let Some(column) = column {
                is_used[column] = true;
            }
            items.push(column.and(str::from_utf8(pair.name).ok()));
            places.push(PairPlace { name: pair.name.to_vec(), is_text: pair.text.is_some(), column });
        }
        let unused_columns = (0..is_used.len()).filter(|&column| !is_used[column]).collect();
        Self { branded, pairs: places, unused_columns, json: serde_json::json!(items).to_string() }
    }

    fn fits(&self, branded: bool, pairs: &[Pair<'_>]) -> bool {
        let planned = self.pairs.iter().map(|place| (&place.name[..], place.is_text));
        self.branded == branded && planned.eq(pairs.iter().map(|pair| (pair.name, pair.text.is_some())))
    }
}

pub(super) struct RowGroupBuilder {
    columns: FieldColumns,
    key_field: Option<String>,
    last_shape: Option<Shape>,

    ids: Vec<EntryId>,
    brands: StringBuilder,
    shapes: StringBuilder,
    extras: StringBuilder,
    values: Vec<StringBuilder>,
    bytes: usize,
    has_keys_outside_column: bool,
}

pub(super) struct Rows {
    pub(super) batch: RecordBatch,
    pub(super) first: EntryId,
    pub(super) last: EntryId,
    pub(super) has_keys_outside_column: bool,
}

impl RowGroupBuilder {
    pub(super) fn new(columns: FieldColumns, key_field: Option<String>) -> Self {
        Self {
            values: columns.names.iter().map(|_| StringBuilder::new()).collect(),
            columns,
            key_field,
            last_shape: None,
            ids: Vec::new(),
            brands: StringBuilder::new(),
            shapes: StringBuilder::new(),
            extras: StringBuilder::new(),
            bytes: 0,
            has_keys_outside_column: false,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.ids.len() == MAX_ROW_GROUP_ROWS || self.bytes >= FULL_ROW_GROUP_BYTES
    }

    /// `pairs` is scratch space, which the caller keeps so that it is allocated once.
    pub(super) fn push<'a>(&mut self, event: &'a Event, pairs: &mut Vec<Pair<'a>>) -> Result<()> {
        pairs.clear();
        pairs.extend(field_pairs(event).map(|(name, value)| Pair {
            name,
            value,
            text: str::from_utf8(value).ok(),
        }));
        let bytes: usize = pairs.iter().map(|pair| pair.size() + OVERHEAD_BYTES_PER_PAIR).sum();
        if bytes > MAX_ENTRY_BYTES {
            return Err(cannot_encode(format_args!("{} is larger than 1 GiB", event.id())));
        }

        let brand = event.id().branded().map(BrandedId::to_bytes);
        self.push_pairs(brand.is_some(), pairs);
        self.brands.append_option(brand.as_ref().and_then(|text| str::from_utf8(text).ok()));
        self.ids.push(event.entry());
        self.bytes += bytes;
        Ok(())
    }

    fn push_pairs(&mut self, branded: bool, pairs: &[Pair<'_>]) {
        self.last_shape.take_if(|shape| !shape.fits(branded, pairs));
        let shape = self.last_shape.get_or_insert_with(|| Shape::of(branded, pairs, &self.columns));

        let mut extras = Vec::new();
        for (pair, place) in pairs.iter().zip(&shape.pairs) {
            if let Some(column) = place.column {
                self.values[column].append_option(pair.text);
                continue;
            }
            let is_key =
                self.key_field.as_ref().is_some_and(|field| field.as_bytes() == column_name(pair.name));
            self.has_keys_outside_column |= is_key;
            extras.push([BASE64_STANDARD.encode(pair.name), BASE64_STANDARD.encode(pair.value)]);
        }
        for &column in &shape.unused_columns {
            self.values[column].append_null();
        }
        self.shapes.append_value(&shape.json);
        self.extras.append_option((!extras.is_empty()).then(|| serde_json::json!(extras).to_string()));
    }

    /// Takes out the rows so far, if there are any, and starts the next row group.
    pub(super) fn take_rows(&mut self) -> Result<Option<Rows>> {
        let (Some(&first), Some(&last)) = (self.ids.first(), self.ids.last()) else {
            return Ok(None);
        };
        // An id beyond the year 9999 is no time that an SQL engine could show, so it gets a null.
        let times = self.ids.iter().map(|id| id.time().map(|_| id.ms() as i64));
        let mut arrays: Vec<ArrayRef> = vec![
            Arc::new(TimestampMillisecondArray::from_iter(times).with_timezone("UTC")),
            Arc::new(UInt64Array::from_iter_values(self.ids.iter().map(|id| id.ms()))),
            Arc::new(UInt64Array::from_iter_values(self.ids.iter().map(|id| id.seq()))),
        ];
        let text_columns =
            [&mut self.brands, &mut self.shapes, &mut self.extras].into_iter().chain(&mut self.values);
        arrays.extend(text_columns.map(ArrayBuilder::finish));

        let names = FIXED_COLUMNS.into_iter().chain(self.columns.names.iter().map(String::as_str));
        let columns =
            names.zip(arrays).map(|(name, array)| (name, array, !NEVER_NULL_COLUMNS.contains(&name)));
        let batch = RecordBatch::try_from_iter_with_nullable(columns).map_err(encoding_failed)?;

        self.ids.clear();
        self.bytes = 0;
        let has_keys_outside_column = std::mem::take(&mut self.has_keys_outside_column);
        Ok(Some(Rows { batch, first, last, has_keys_outside_column }))
    }
}
