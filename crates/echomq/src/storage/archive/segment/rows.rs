//! Lays events out as the columns of one row group. `layout.rs` describes those columns.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, BinaryBuilder, StringBuilder};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array};
use arrow_schema::Field;
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::layout::{
    BRAND_COLUMN, FIXED_COLUMNS, MAX_ROW_GROUP_ROWS, NEVER_NULL_COLUMNS, SIGNED_SEQUENCE_COLUMN,
    SIGNED_SEQUENCE_ID, column_name, field_pairs, name_in_shape,
};
use super::schema::Schema;
use super::typed::TypedColumnBuilder;
use crate::model::column_type::ColumnType;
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

pub(super) struct Pair<'a> {
    name: &'a [u8],
    value: &'a [u8],
    /// Whether the value is UTF-8. Any other can go only in a binary column.
    is_text: bool,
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
    /// The id of the registered column that it would go in, were its value text.
    missed_column: Option<u32>,
}

impl Shape {
    fn of(branded: bool, pairs: &[Pair<'_>], schema: &Schema) -> Self {
        let mut is_used = vec![false; schema.exact.len()];
        let mut items = Vec::from_iter(branded.then_some(Some(BRAND_COLUMN)));
        let mut places = Vec::with_capacity(pairs.len());
        for pair in pairs {
            // An entry may repeat a name, and only the first of those pairs can have the column.
            let free_column = schema.index_of(pair.name).filter(|&column| !is_used[column]);
            let column = free_column
                .filter(|&column| pair.is_text || schema.exact[column].column_type == ColumnType::Binary);
            if let Some(column) = column {
                is_used[column] = true;
            }
            let missed_column =
                free_column.filter(|_| column.is_none()).map(|column| schema.exact[column].id);
            items.push(column.and(str::from_utf8(pair.name).ok().map(name_in_shape)));
            places.push(PairPlace { name: pair.name.to_vec(), is_text: pair.is_text, column, missed_column });
        }
        let unused_columns = (0..is_used.len()).filter(|&column| !is_used[column]).collect();
        Self { branded, pairs: places, unused_columns, json: serde_json::json!(items).to_string() }
    }

    fn fits(&self, branded: bool, pairs: &[Pair<'_>]) -> bool {
        let planned = self.pairs.iter().map(|place| (&place.name[..], place.is_text));
        self.branded == branded && planned.eq(pairs.iter().map(|pair| (pair.name, pair.is_text)))
    }
}

pub(super) struct RowGroupBuilder {
    pub(super) schema: Schema,
    /// How many values of the whole segment have not fitted, by the id of their column.
    pub(super) misfits: BTreeMap<u32, u64>,
    last_shape: Option<Shape>,

    ids: Vec<EntryId>,
    brands: StringBuilder,
    shapes: StringBuilder,
    extras: StringBuilder,
    values: Vec<BinaryBuilder>,
    typed: Vec<TypedColumnBuilder>,
    bytes: usize,
    has_keys_outside_column: bool,
    has_misfits: bool,
}

pub(super) struct Rows {
    pub(super) batch: RecordBatch,
    pub(super) first: EntryId,
    pub(super) last: EntryId,
    pub(super) has_keys_outside_column: bool,
    pub(super) has_misfits: bool,
}

impl RowGroupBuilder {
    pub(super) fn new(schema: Schema) -> Self {
        Self {
            values: schema.exact.iter().map(|_| BinaryBuilder::new()).collect(),
            typed: schema.typed.iter().map(TypedColumnBuilder::new).collect(),
            schema,
            misfits: BTreeMap::new(),
            last_shape: None,
            ids: Vec::new(),
            brands: StringBuilder::new(),
            shapes: StringBuilder::new(),
            extras: StringBuilder::new(),
            bytes: 0,
            has_keys_outside_column: false,
            has_misfits: false,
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
            is_text: str::from_utf8(value).is_ok(),
        }));
        let bytes: usize = pairs.iter().map(|pair| pair.size() + OVERHEAD_BYTES_PER_PAIR).sum();
        if bytes > MAX_ENTRY_BYTES {
            return Err(cannot_encode(format_args!("{} is larger than 1 GiB", event.id())));
        }

        let brand = event.id().branded().map(BrandedId::to_bytes);
        self.push_pairs(event, pairs);
        for (builder, column) in self.typed.iter_mut().zip(&self.schema.typed) {
            if !builder.push(event) {
                *self.misfits.entry(column.id).or_default() += 1;
                self.has_misfits = true;
            }
        }
        self.brands.append_option(brand.as_ref().and_then(|text| str::from_utf8(text).ok()));
        self.ids.push(event.entry());
        self.bytes += bytes;
        Ok(())
    }

    fn push_pairs(&mut self, event: &Event, pairs: &[Pair<'_>]) {
        let branded = event.id().branded().is_some();
        self.last_shape.take_if(|shape| !shape.fits(branded, pairs));
        let shape = self.last_shape.get_or_insert_with(|| Shape::of(branded, pairs, &self.schema));

        let mut extras = Vec::new();
        let key_field = self.schema.key_field.as_ref();
        let is_key =
            |pair: &Pair<'_>| key_field.is_some_and(|field| field.as_bytes() == column_name(pair.name));
        for (pair, place) in pairs.iter().zip(&shape.pairs) {
            if let Some(column) = place.column {
                // The shape says that the entry has this pair, so a NULL in its column can only stand for JSON's.
                let is_json_null = self.schema.is_registered
                    && pair.value == b"null"
                    && event.value_at(&self.schema.exact[column].field).is_none();
                self.values[column].append_option((!is_json_null).then_some(pair.value));
                self.has_keys_outside_column |= is_json_null && is_key(pair);
                continue;
            }
            if let Some(id) = place.missed_column {
                *self.misfits.entry(id).or_default() += 1;
            }
            self.has_keys_outside_column |= is_key(pair);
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
        let batch = self.take_batch()?;
        self.ids.clear();
        self.bytes = 0;
        let has_keys_outside_column = std::mem::take(&mut self.has_keys_outside_column);
        let has_misfits = std::mem::take(&mut self.has_misfits);
        Ok(Some(Rows { batch, first, last, has_keys_outside_column, has_misfits }))
    }

    fn take_batch(&mut self) -> Result<RecordBatch> {
        // An id beyond the year 9999 is no time that an SQL engine could show, so it gets a null.
        let times = self.ids.iter().map(|id| id.time().map(|_| id.ms() as i64));
        let mut arrays: Vec<ArrayRef> = vec![
            Arc::new(TimestampMillisecondArray::from_iter(times).with_timezone("UTC")),
            Arc::new(UInt64Array::from_iter_values(self.ids.iter().map(|id| id.ms()))),
            Arc::new(UInt64Array::from_iter_values(self.ids.iter().map(|id| id.seq()))),
        ];
        arrays.extend([&mut self.brands, &mut self.shapes, &mut self.extras].map(ArrayBuilder::finish));
        for (values, column) in self.values.iter_mut().zip(&self.schema.exact) {
            arrays.push(match column.column_type {
                ColumnType::Binary => Arc::new(values.finish()),
                _ => Arc::new(StringArray::try_from_binary(values.finish()).map_err(encoding_failed)?),
            });
        }
        arrays.extend(self.typed.iter_mut().map(TypedColumnBuilder::finish));
        if self.schema.is_registered {
            arrays.push(Arc::new(Int64Array::from_iter(
                self.ids.iter().map(|id| i64::try_from(id.seq()).ok()),
            )));
        }

        let fields: Vec<_> =
            self.names_and_ids().zip(&arrays).map(|(column, array)| self.field(column, array)).collect();
        RecordBatch::try_new(Arc::new(arrow_schema::Schema::new(fields)), arrays).map_err(encoding_failed)
    }

    fn names_and_ids(&self) -> impl Iterator<Item = (String, u32)> {
        let of_fields = self.schema.exact.iter().chain(&self.schema.typed);
        (FIXED_COLUMNS.map(str::to_owned).into_iter().zip(1..))
            .chain(of_fields.map(|column| (column.stored_name(), column.id)))
            .chain([(SIGNED_SEQUENCE_COLUMN.to_owned(), SIGNED_SEQUENCE_ID)])
    }

    fn field(&self, (name, id): (String, u32), array: &ArrayRef) -> Field {
        let may_be_null = !NEVER_NULL_COLUMNS.contains(&name.as_str());
        let field_id =
            self.schema.is_registered.then(|| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
        Field::new(name, array.data_type().clone(), may_be_null).with_metadata(HashMap::from_iter(field_id))
    }
}
