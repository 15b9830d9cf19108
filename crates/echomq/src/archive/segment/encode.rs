//! Events into a segment.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, TimestampMillisecondArray, UInt64Array};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{BloomFilterPosition, EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::layout::{BLOCK_ROWS, BRAND, Columns, FIXED, INDEX_KEY, column_name};
use super::{Block, Part, Segment};
use crate::archive::seal;
use crate::error::{Error, Result, error};
use crate::event::Event;
use crate::id::{EntryId, EventId};

const BLOCK_BYTES: usize = 4 << 20;
/// Arrow's strings have 32-bit offsets, and base 64 adds a third.
const MAX_ENTRY: usize = 1 << 30;
const BLOOM_FALSE_POSITIVES: f64 = 0.002;

/// A segment in memory, which has no file name yet.
pub(crate) struct Encoded {
    pub(crate) bytes: Bytes,
    pub(crate) segment: Segment,
    blocks: Vec<Block>,
}

impl Encoded {
    pub(in crate::archive) fn parts(&self) -> Vec<(Part, Bytes)> {
        let parts = self
            .blocks
            .iter()
            .map(|block| block.part)
            .chain(self.segment.blooms.iter().map(|(_, part)| *part));
        parts
            .chain([self.segment.footer])
            .map(|part| (part, self.bytes.slice(part.offset as usize..part.end() as usize)))
            .collect()
    }
}

/// Where each pair of an entry goes. Neighbours mostly share one.
#[derive(Default)]
struct Plan {
    branded: bool,
    /// For each pair after the branded id: its name, whether its value is text, and its column.
    pairs: Vec<(Vec<u8>, bool, Option<usize>)>,
    unused: Vec<usize>,
    shape: String,
}

/// All of its work blocks, and belongs off the runtime's threads.
pub(crate) struct Encoder {
    columns: Columns,
    key_field: Option<String>,
    plan: Plan,
    ids: Vec<EntryId>,
    brands: StringBuilder,
    shapes: StringBuilder,
    extras: StringBuilder,
    values: Vec<StringBuilder>,
    block_bytes: usize,
    loose_keys: bool,
    ends: Option<(EventId, EventId)>,
    blocks: Vec<Block>,
    writer: Option<ArrowWriter<Vec<u8>>>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(Incompatible, "a segment could not be encoded: {cause}")
}

impl Encoder {
    /// One segment of these events, which are in order.
    pub(crate) fn encode(events: &[Event], key_field: Option<&str>) -> Result<Encoded> {
        fn names(event: &Event) -> impl Iterator<Item = &[u8]> {
            event.wire_fields().skip(event.id().branded().is_some().into()).map(|(name, _)| name)
        }
        let shapes = events.chunk_by(|a, b| names(a).eq(names(b)));
        let mut encoder = Self::new(shapes.flat_map(|alike| names(&alike[0])), key_field);
        encoder.push(events)?;
        encoder.finish()
    }

    /// `names` are the candidates for columns. Any other field still round-trips, through `_extra`.
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a [u8]>, key_field: Option<&str>) -> Self {
        let mut columns = Columns::default();
        key_field.iter().for_each(|name| columns.offer(name.as_bytes()));
        names.for_each(|name| columns.offer(name));
        Self {
            values: columns.names.iter().map(|_| StringBuilder::new()).collect(),
            key_field: key_field
                .filter(|_| columns.names.first().map(String::as_str) == key_field)
                .map(str::to_owned),
            columns,
            plan: Plan::default(),
            ids: Vec::new(),
            brands: StringBuilder::new(),
            shapes: StringBuilder::new(),
            extras: StringBuilder::new(),
            block_bytes: 0,
            loose_keys: false,
            ends: None,
            blocks: Vec::new(),
            writer: None,
        }
    }

    pub(crate) fn push(&mut self, events: &[Event]) -> Result<()> {
        let mut pairs = Vec::new();
        for event in events {
            let (id, brand) = (event.id(), event.id().branded());
            if self.ends.is_some_and(|(_, last)| id <= last) {
                return Err(failed(format_args!("{id} is out of order")));
            }
            pairs.clear();
            let fields = event.wire_fields().skip(brand.is_some().into());
            pairs.extend(fields.map(|(name, value)| (name, value, str::from_utf8(value).ok())));
            let size: usize = pairs.iter().map(|(name, value, _)| name.len() + value.len() + 16).sum();
            if size > MAX_ENTRY {
                return Err(failed(format_args!("{id} is larger than 1 GiB")));
            }
            self.push_pairs(brand.is_some(), &pairs)?;
            self.brands.append_option(
                brand.map(|brand| brand.to_bytes()).as_ref().and_then(|text| str::from_utf8(text).ok()),
            );
            self.ids.push(id.entry());
            self.ends = Some((self.ends.map_or(id, |(first, _)| first), id));
            self.block_bytes += size;
            if self.ids.len() == BLOCK_ROWS || self.block_bytes >= BLOCK_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn push_pairs(&mut self, branded: bool, pairs: &[(&[u8], &[u8], Option<&str>)]) -> Result<()> {
        let planned = self.plan.pairs.iter().map(|(name, text, _)| (&name[..], *text));
        if self.ends.is_none()
            || self.plan.branded != branded
            || !planned.eq(pairs.iter().map(|pair| (pair.0, pair.2.is_some())))
        {
            self.plan = self.plan_for(branded, pairs)?;
        }
        let mut extra = Vec::new();
        for ((name, value, text), (.., column)) in pairs.iter().zip(&self.plan.pairs) {
            if let Some(column) = column {
                self.values[*column].append_option(*text);
            } else {
                self.loose_keys |=
                    self.key_field.as_ref().is_some_and(|key| key.as_bytes() == column_name(name));
                extra.push([STANDARD.encode(name), STANDARD.encode(value)]);
            }
        }
        self.plan.unused.iter().for_each(|&column| self.values[column].append_null());
        self.shapes.append_value(&self.plan.shape);
        self.extras.append_option(
            (!extra.is_empty()).then(|| serde_json::to_string(&extra)).transpose().map_err(failed)?,
        );
        Ok(())
    }

    fn plan_for(&self, branded: bool, pairs: &[(&[u8], &[u8], Option<&str>)]) -> Result<Plan> {
        let mut used = vec![false; self.values.len()];
        let mut shape = Vec::from_iter(branded.then_some(Some(BRAND)));
        let mut planned = Vec::with_capacity(pairs.len());
        for (name, _, text) in pairs {
            let column = text
                .and(self.columns.place(name))
                .filter(|&column| !std::mem::replace(&mut used[column], true));
            shape.push(column.and(str::from_utf8(name).ok()));
            planned.push((name.to_vec(), text.is_some(), column));
        }
        let unused = (0..used.len()).filter(|&column| !used[column]).collect();
        Ok(Plan { branded, pairs: planned, unused, shape: serde_json::to_string(&shape).map_err(failed)? })
    }

    fn flush(&mut self) -> Result<()> {
        let (Some(&first), Some(&last)) = (self.ids.first(), self.ids.last()) else { return Ok(()) };
        let times = self.ids.iter().map(|id| id.time().map(|_| id.ms() as i64));
        let mut arrays: Vec<ArrayRef> = vec![
            Arc::new(TimestampMillisecondArray::from_iter(times).with_timezone("UTC")),
            Arc::new(UInt64Array::from_iter_values(self.ids.iter().map(|id| id.ms()))),
            Arc::new(UInt64Array::from_iter_values(self.ids.iter().map(|id| id.seq()))),
        ];
        let texts =
            [&mut self.brands, &mut self.shapes, &mut self.extras].into_iter().chain(&mut self.values);
        arrays.extend(texts.map(ArrayBuilder::finish));
        let names = FIXED.into_iter().chain(self.columns.names.iter().map(String::as_str));
        let columns =
            names.zip(arrays).map(|(name, array)| (name, array, !matches!(name, "_ms" | "_seq" | "_shape")));
        let batch = RecordBatch::try_from_iter_with_nullable(columns).map_err(failed)?;

        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(start_file(&batch, self.key_field.as_deref())?),
        };
        writer.write(&batch).and_then(|()| writer.flush()).map_err(failed)?;
        writer.sync().map_err(failed)?;
        // The first part starts at the file's magic number, so that the parts cover every byte.
        let start = self.blocks.last().map_or(0, |block| block.part.end() as usize);
        let part = Part::of(writer.inner(), start..writer.inner().len());
        self.blocks.push(Block {
            first,
            last,
            rows: self.ids.len() as u64,
            part,
            loose_keys: self.loose_keys,
        });
        (self.block_bytes, self.loose_keys) = (0, false);
        self.ids.clear();
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Encoded> {
        self.flush()?;
        let (Some(mut writer), Some((first, last))) = (self.writer, self.ends) else {
            return Err(failed("no events"));
        };
        let index = String::from_utf8(seal(&self.blocks)?).map_err(failed)?;
        writer.append_key_value_metadata(KeyValue::new(INDEX_KEY.to_owned(), index));
        let blocks_end = writer.inner().len();
        let file = writer.into_inner().map_err(failed)?;
        let Some((rest, &[a, b, c, d, ..])) = file.split_last_chunk::<8>() else {
            return Err(failed("no footer"));
        };
        let footer_start = match self.key_field {
            Some(_) => rest.len() - u32::from_le_bytes([a, b, c, d]) as usize,
            None => blocks_end,
        };
        let segment = Segment {
            file: String::new(),
            first,
            last,
            count: self.blocks.iter().map(|block| block.rows).sum(),
            bytes: file.len() as u64,
            footer: Part::of(&file, footer_start..file.len()),
            blooms: self.key_field.map(|name| (name, Part::of(&file, blocks_end..footer_start))),
        };
        Ok(Encoded { bytes: file.into(), segment, blocks: self.blocks })
    }
}

/// Chooses each column's encoding from the first row group.
fn start_file(sample: &RecordBatch, key_field: Option<&str>) -> Result<ArrowWriter<Vec<u8>>> {
    let path = |name: &str| ColumnPath::new(vec![name.to_owned()]);
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1).map_err(failed)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_bloom_filter_position(BloomFilterPosition::End);
    for (field, column) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        let path = path(field.name());
        properties = match column.as_string_opt::<i32>() {
            None => properties
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED)
                .set_column_statistics_enabled(path, EnabledStatistics::Chunk),
            Some(_) if field.name() == BRAND => {
                properties.set_column_encoding(path, Encoding::DELTA_BYTE_ARRAY)
            }
            Some(texts)
                if texts.iter().take(1024).collect::<HashSet<_>>().len() * 2
                    <= sample.num_rows().min(1024) =>
            {
                properties.set_column_dictionary_enabled(path, true)
            }
            Some(_) => properties.set_column_encoding(path, Encoding::DELTA_LENGTH_BYTE_ARRAY),
        };
    }
    if let Some(name) = key_field {
        properties = properties
            .set_bloom_filter_for_dictionary_encoded_chunks(true)
            .set_column_bloom_filter_fpp(path(name), BLOOM_FALSE_POSITIVES)
            .set_column_bloom_filter_max_ndv(path(name), BLOCK_ROWS as u64);
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), sample.schema(), options).map_err(failed)
}
