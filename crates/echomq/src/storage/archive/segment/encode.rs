//! Writes events as a Parquet file, and notes the checksum of each of its parts.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{BloomFilterPosition, EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::index::{Part, RegisteredColumns, RowGroup, Segment};
use super::layout::{BRAND_COLUMN, CLASHES_KEY, COLUMNS_KEY, FIXED_COLUMNS, INDEX_KEY, MAX_ROW_GROUP_ROWS};
use super::rows::{Pair, RowGroupBuilder, cannot_encode, encoding_failed};
use super::schema::Schema;
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::format::UnknownFields;
use crate::model::id::EventId;
use crate::storage::archive::seal::seal;

const BLOOM_FALSE_POSITIVE_RATE: f64 = 0.002;
const DICTIONARY_SAMPLE_ROWS: usize = 1024;
/// Parquet holds a decimal of up to this many digits as a whole number, and a longer one as bytes.
const MAX_DIGITS_IN_64_BITS: u8 = 18;

/// A segment in memory, which has no file name yet.
pub(crate) struct EncodedSegment {
    pub(crate) bytes: Bytes,
    pub(crate) segment: Segment,
    row_groups: Vec<RowGroup>,
}

impl EncodedSegment {
    /// Returns its parts in the order of the file: the row groups, any bloom filters, and the footer.
    pub(crate) fn parts(&self) -> Vec<(Part, Bytes)> {
        let mut parts: Vec<_> = self.row_groups.iter().map(|row_group| row_group.part).collect();
        parts.extend(self.segment.blooms.as_ref().map(|(_, part)| *part));
        parts.push(self.segment.footer);
        parts
            .into_iter()
            .map(|part| (part, self.bytes.slice(part.offset as usize..part.end() as usize)))
            .collect()
    }
}

/// Its work keeps a processor busy, so it belongs off the runtime's threads.
pub(crate) struct Encoder {
    rows: RowGroupBuilder,
    first_id: Option<EventId>,
    last_id: Option<EventId>,
    decoded_bytes: u64,
    row_groups: Vec<RowGroup>,
    /// This is made with the first row group, from which it chooses its encodings.
    writer: Option<ArrowWriter<Vec<u8>>>,
}

impl Encoder {
    /// Makes one segment of these events, which must be in order.
    pub(crate) fn encode(events: &[Event], schema: Schema) -> Result<EncodedSegment> {
        let mut encoder = Self::new(schema);
        encoder.push(events)?;
        encoder.finish()
    }

    pub(crate) fn new(schema: Schema) -> Self {
        Self {
            rows: RowGroupBuilder::new(schema),
            first_id: None,
            last_id: None,
            decoded_bytes: 0,
            row_groups: Vec::new(),
            writer: None,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.first_id.is_none()
    }

    pub(crate) fn push(&mut self, events: &[Event]) -> Result<()> {
        let mut pairs = Vec::new();
        for event in events {
            let id = event.id();
            if Some(id) <= self.last_id {
                return Err(cannot_encode(format_args!("{id} is out of order")));
            }
            self.rows.push(event, &mut pairs)?;
            self.first_id.get_or_insert(id);
            self.last_id = Some(id);
            self.decoded_bytes += pairs.iter().map(Pair::size).sum::<usize>() as u64;
            if self.rows.is_full() {
                self.write_row_group()?;
            }
        }
        Ok(())
    }

    fn write_row_group(&mut self) -> Result<()> {
        let Some(rows) = self.rows.take_rows()? else {
            return Ok(());
        };
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(start_file(&rows.batch, &self.rows.schema)?),
        };
        writer.write(&rows.batch).map_err(encoding_failed)?;
        // The first call ends the row group, and the second moves all its bytes to the file.
        writer.flush().map_err(encoding_failed)?;
        writer.sync().map_err(encoding_failed)?;

        // The first part starts at the file's magic number, so that the parts cover every byte.
        let start = self.row_groups.last().map_or(0, |row_group| row_group.part.end() as usize);
        let file = writer.inner();
        self.row_groups.push(RowGroup {
            first: rows.first,
            last: rows.last,
            rows: rows.batch.num_rows() as u64,
            part: Part::of(file, start..file.len()),
            has_keys_outside_column: rows.has_keys_outside_column,
            has_misfits: rows.has_misfits,
        });
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<EncodedSegment> {
        self.write_row_group()?;
        let (Some(mut writer), Some(first), Some(last)) = (self.writer, self.first_id, self.last_id) else {
            return Err(cannot_encode("no events"));
        };
        let RowGroupBuilder { schema, misfits, .. } = self.rows;
        writer.append_key_value_metadata(sealed_note(INDEX_KEY, &self.row_groups)?);
        if schema.is_registered {
            writer.append_key_value_metadata(sealed_note(
                COLUMNS_KEY,
                &[&schema.exact[..], &schema.typed].concat(),
            )?);
        } else if !schema.clashes.is_empty() {
            writer.append_key_value_metadata(sealed_note(CLASHES_KEY, &schema.clashes)?);
        }
        let row_groups_end = writer.inner().len();
        let file = writer.into_inner().map_err(encoding_failed)?;

        // Any bloom filters lie between the last row group and the footer.
        let footer_start = match schema.key_field {
            Some(_) => find_footer(&file).ok_or_else(|| cannot_encode("no footer"))?,
            None => row_groups_end,
        };
        let segment = Segment {
            file: String::new(),
            first,
            last,
            count: self.row_groups.iter().map(|row_group| row_group.rows).sum(),
            bytes: file.len() as u64,
            footer: Part::of(&file, footer_start..file.len()),
            blooms: schema.key_field.map(|name| (name, Part::of(&file, row_groups_end..footer_start))),
            archived_early_ms: None,
            decoded_bytes: Some(self.decoded_bytes),
            registered: schema.is_registered.then(|| RegisteredColumns {
                typed: schema.typed.iter().map(|column| column.id).collect(),
                misfits: misfits.into_iter().collect(),
            }),
            unknown: UnknownFields::new(),
        };
        Ok(EncodedSegment { bytes: file.into(), segment, row_groups: self.row_groups })
    }
}

fn sealed_note(key: &str, value: &impl serde::Serialize) -> Result<KeyValue> {
    Ok(KeyValue::new(key.to_owned(), String::from_utf8(seal(value)?).map_err(encoding_failed)?))
}

/// A Parquet file ends with its footer, the footer's length, and a magic number.
fn find_footer(file: &[u8]) -> Option<usize> {
    let (rest, &footer_length) = file.strip_suffix(b"PAR1")?.split_last_chunk()?;
    rest.len().checked_sub(u32::from_le_bytes(footer_length) as usize)
}

/// Chooses each column's encoding from the first row group.
fn start_file(sample: &RecordBatch, schema: &Schema) -> Result<ArrowWriter<Vec<u8>>> {
    // `ColumnPath::from` would split a field's name at its dots.
    let path_of = |name: &str| ColumnPath::new(vec![name.to_owned()]);
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1).map_err(encoding_failed)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_bloom_filter_position(BloomFilterPosition::End);
    for (place, (field, column)) in sample.schema_ref().fields().iter().zip(sample.columns()).enumerate() {
        let path = path_of(field.name());
        // Searches and SQL engines skip row groups by the least and the greatest value of a column.
        if ![BRAND_COLUMN, "_shape"].contains(&field.name().as_str()) {
            properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Chunk);
        }
        let is_of_field = place >= FIXED_COLUMNS.len()
            && place < FIXED_COLUMNS.len() + schema.exact.len() + schema.typed.len();
        properties = match column.data_type() {
            // Neighbouring branded ids differ only in their last digits.
            _ if field.name() == BRAND_COLUMN => {
                properties.set_column_encoding(path, Encoding::DELTA_BYTE_ARRAY)
            }
            DataType::Utf8 | DataType::Binary if mostly_repeats(column) => {
                properties.set_column_dictionary_enabled(path, true)
            }
            DataType::Utf8 | DataType::Binary => {
                properties.set_column_encoding(path, Encoding::DELTA_LENGTH_BYTE_ARRAY)
            }
            _ if is_of_field && mostly_repeats(column) => {
                properties.set_column_dictionary_enabled(path, true)
            }
            // Times and the halves of an id rise steadily, and other whole numbers seldom need all their bits.
            DataType::Int64
            | DataType::UInt64
            | DataType::Timestamp(..)
            | DataType::Decimal128(..=MAX_DIGITS_IN_64_BITS, _) => {
                properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED)
            }
            _ => properties,
        };
    }
    if let Some(name) = schema.key_field.as_ref().map(|_| &schema.exact[0].name) {
        properties = properties
            .set_bloom_filter_for_dictionary_encoded_chunks(true)
            .set_column_bloom_filter_fpp(path_of(name), BLOOM_FALSE_POSITIVE_RATE)
            .set_column_bloom_filter_max_ndv(path_of(name), MAX_ROW_GROUP_ROWS as u64);
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), sample.schema(), options).map_err(encoding_failed)
}

fn mostly_repeats(column: &dyn Array) -> bool {
    fn count_distinct<T: Eq + std::hash::Hash>(values: impl Iterator<Item = T>) -> usize {
        values.take(DICTIONARY_SAMPLE_ROWS).collect::<HashSet<_>>().len()
    }
    let distinct = match column.data_type() {
        DataType::Utf8 => count_distinct(column.as_string::<i32>().iter()),
        DataType::Binary => count_distinct(column.as_binary::<i32>().iter()),
        DataType::Int64 => count_distinct(column.as_primitive::<Int64Type>().iter()),
        DataType::Decimal128(..) => count_distinct(column.as_primitive::<Decimal128Type>().iter()),
        DataType::Float64 => {
            count_distinct(column.as_primitive::<Float64Type>().iter().map(|value| value.map(f64::to_bits)))
        }
        _ => return false,
    };
    distinct * 2 <= column.len().min(DICTIONARY_SAMPLE_ROWS)
}
