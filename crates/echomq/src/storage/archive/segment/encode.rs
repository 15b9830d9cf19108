//! Writes events as a Parquet file, and notes the checksum of each of its parts.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, StringArray};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{BloomFilterPosition, EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::index::{Part, RowGroup, Segment};
use super::layout::{BRAND_COLUMN, FieldColumns, INDEX_KEY, MAX_ROW_GROUP_ROWS};
use super::rows::{Pair, RowGroupBuilder, cannot_encode, encoding_failed, field_pairs};
use crate::model::error::Result;
use crate::model::event::Event;
use crate::model::format::UnknownFields;
use crate::model::id::EventId;
use crate::storage::archive::seal::seal;

const BLOOM_FALSE_POSITIVE_RATE: f64 = 0.002;
const DICTIONARY_SAMPLE_ROWS: usize = 1024;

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
    /// The field that gets bloom filters. Its column is the first of the field columns.
    key_field: Option<String>,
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
    pub(crate) fn encode(events: &[Event], key_field: Option<&str>) -> Result<EncodedSegment> {
        fn names(event: &Event) -> impl Iterator<Item = &[u8]> {
            field_pairs(event).map(|(name, _)| name)
        }
        // Comparing an event's names with its neighbour's is much cheaper than offering each as a column.
        let runs_with_same_names = events.chunk_by(|left, right| names(left).eq(names(right)));
        let mut encoder = Self::new(runs_with_same_names.flat_map(|run| names(&run[0])), key_field);
        encoder.push(events)?;
        encoder.finish()
    }

    /// `names` are the candidates for columns. Any other field still comes back, through `_extra`.
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a [u8]>, key_field: Option<&str>) -> Self {
        let mut columns = FieldColumns::default();
        if let Some(key_field) = key_field {
            columns.offer(key_field.as_bytes());
        }
        for name in names {
            columns.offer(name);
        }
        let key_has_column = columns.names.first().map(String::as_str) == key_field;
        let key_field = key_field.filter(|_| key_has_column).map(str::to_owned);
        Self {
            rows: RowGroupBuilder::new(columns, key_field.clone()),
            key_field,
            first_id: None,
            last_id: None,
            decoded_bytes: 0,
            row_groups: Vec::new(),
            writer: None,
        }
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
            none => none.insert(start_file(&rows.batch, self.key_field.as_deref())?),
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
        });
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<EncodedSegment> {
        self.write_row_group()?;
        let (Some(mut writer), Some(first), Some(last)) = (self.writer, self.first_id, self.last_id) else {
            return Err(cannot_encode("no events"));
        };
        let index = String::from_utf8(seal(&self.row_groups)?).map_err(encoding_failed)?;
        writer.append_key_value_metadata(KeyValue::new(INDEX_KEY.to_owned(), index));
        let row_groups_end = writer.inner().len();
        let file = writer.into_inner().map_err(encoding_failed)?;

        // Any bloom filters lie between the last row group and the footer.
        let footer_start = match self.key_field {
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
            blooms: self.key_field.map(|name| (name, Part::of(&file, row_groups_end..footer_start))),
            archived_early_ms: None,
            decoded_bytes: Some(self.decoded_bytes),
            unknown: UnknownFields::new(),
        };
        Ok(EncodedSegment { bytes: file.into(), segment, row_groups: self.row_groups })
    }
}

/// A Parquet file ends with its footer, the footer's length, and a magic number.
fn find_footer(file: &[u8]) -> Option<usize> {
    let (rest, &footer_length) = file.strip_suffix(b"PAR1")?.split_last_chunk()?;
    rest.len().checked_sub(u32::from_le_bytes(footer_length) as usize)
}

/// Chooses each column's encoding from the first row group.
fn start_file(sample: &RecordBatch, key_field: Option<&str>) -> Result<ArrowWriter<Vec<u8>>> {
    // `ColumnPath::from` would split a field's name at its dots.
    let path_of = |name: &str| ColumnPath::new(vec![name.to_owned()]);
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1).map_err(encoding_failed)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_bloom_filter_position(BloomFilterPosition::End);
    for (field, column) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        let path = path_of(field.name());
        properties = match column.as_string_opt::<i32>() {
            // The times and the halves of the id rise steadily, and SQL engines skip row groups by them.
            None => properties
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED)
                .set_column_statistics_enabled(path, EnabledStatistics::Chunk),
            // Neighbouring branded ids differ only in their last digits.
            Some(_) if field.name() == BRAND_COLUMN => {
                properties.set_column_encoding(path, Encoding::DELTA_BYTE_ARRAY)
            }
            Some(texts) if mostly_repeats(texts) => properties.set_column_dictionary_enabled(path, true),
            Some(_) => properties.set_column_encoding(path, Encoding::DELTA_LENGTH_BYTE_ARRAY),
        };
    }
    if let Some(name) = key_field {
        properties = properties
            .set_bloom_filter_for_dictionary_encoded_chunks(true)
            .set_column_bloom_filter_fpp(path_of(name), BLOOM_FALSE_POSITIVE_RATE)
            .set_column_bloom_filter_max_ndv(path_of(name), MAX_ROW_GROUP_ROWS as u64);
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), sample.schema(), options).map_err(encoding_failed)
}

fn mostly_repeats(texts: &StringArray) -> bool {
    let sampled = texts.len().min(DICTIONARY_SAMPLE_ROWS);
    let distinct: HashSet<_> = texts.iter().take(sampled).collect();
    distinct.len() * 2 <= sampled
}
