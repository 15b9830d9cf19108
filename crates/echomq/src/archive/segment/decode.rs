//! A segment's checked parts back into events.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, RecordBatch, StringArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};

use super::layout::{BRAND, DECODED, FIXED, INDEX_KEY, column_name};
use super::{Block, Part};
use crate::archive::{Filter, unseal};
use crate::error::{Error, Result, error};
use crate::event::{Event, PageBuilder, Span};
use crate::id::{BrandedId, EntryId, EventId, Snowflake};

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Corrupt, "it cannot be decoded: {cause}")
}

/// Which rows and fields of a row group to turn into events.
#[derive(Clone)]
pub(in crate::archive) struct Wanted {
    pub(in crate::archive) after: EntryId,
    pub(in crate::archive) through: EntryId,
    pub(in crate::archive) filter: Filter,
    pub(in crate::archive) fields: Option<Arc<[String]>>,
}

impl Wanted {
    pub(in crate::archive) const EVERYTHING: Self =
        Self { after: EntryId::MIN, through: EntryId::MAX, filter: Filter::All, fields: None };

    fn needs_column(&self, name: &str) -> bool {
        let for_filter = matches!(&self.filter, Filter::Key { field, .. } if **field == *name);
        // Markers and escaped names are few, and decoding needs them.
        for_filter
            || name.starts_with('~')
            || self.fields.as_ref().is_none_or(|fields| fields.iter().any(|field| field == name))
    }
}

pub(in crate::archive) struct Footer {
    metadata: ArrowReaderMetadata,
    pub(in crate::archive) blocks: Vec<Block>,
}

impl Footer {
    pub(in crate::archive) fn parse(tail: &Bytes) -> Result<Self> {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(tail).map_err(damaged)?;
        let index = metadata
            .file_metadata()
            .key_value_metadata()
            .into_iter()
            .flatten()
            .find(|pair| pair.key == INDEX_KEY);
        let blocks: Vec<Block> =
            unseal(index.and_then(|pair| pair.value.as_ref()).map_or(b"", String::as_bytes))?;
        if blocks.len() != metadata.num_row_groups() {
            return Err(damaged("its index does not match its row groups"));
        }
        let metadata =
            ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new()).map_err(damaged)?;
        Ok(Self { metadata, blocks })
    }

    pub(in crate::archive) fn memory(&self) -> usize {
        self.metadata.metadata().memory_size()
    }

    pub(in crate::archive) fn field_columns(&self) -> impl Iterator<Item = &str> {
        self.metadata.schema().fields().iter().skip(FIXED.len()).map(|field| field.name().as_str())
    }

    /// Each row group's filter on the key column, which is the first of the fields.
    pub(in crate::archive) fn blooms(&self, part: Part, bytes: Bytes) -> Result<Vec<Option<Sbbf>>> {
        let source = Excerpt { offset: part.offset, bytes };
        let key_columns =
            self.metadata.metadata().row_groups().iter().map(|group| group.columns().get(FIXED.len()));
        key_columns
            .map(|column| {
                column
                    .map_or(Ok(None), |column| Sbbf::read_from_column_chunk(column, &source))
                    .map_err(damaged)
            })
            .collect()
    }

    /// Blocks.
    pub(in crate::archive) fn decode(
        &self,
        index: usize,
        bytes: Bytes,
        wanted: &Wanted,
    ) -> Result<Vec<Event>> {
        let block = &self.blocks[index];
        let fields = (FIXED.len()..).zip(self.field_columns()).filter(|(_, name)| wanted.needs_column(name));
        let columns = DECODED.into_iter().chain(fields.map(|(column, _)| column));
        let source = Excerpt { offset: block.part.offset, bytes };
        let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(source, self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns))
            .with_row_groups(vec![index])
            .with_batch_size(block.rows as usize)
            .build()
            .map_err(damaged)?;
        let batch = batches
            .next()
            .transpose()
            .map_err(damaged)?
            .filter(|batch| batch.num_rows() as u64 == block.rows);
        assemble(&batch.ok_or_else(|| damaged("a row group is short"))?, wanted)
            .ok_or_else(|| damaged("a row is malformed"))?
    }
}

/// Where one pair of an entry comes from.
enum Source {
    Brand(Span),
    Column(Span, Option<usize>),
    Extra,
}

/// Lays the wanted rows out as one page. `None` means that the columns contradict each other.
pub(super) fn assemble(batch: &RecordBatch, wanted: &Wanted) -> Option<Result<Vec<Event>>> {
    let [ms, seq, shapes, extras, fields @ ..] = batch.columns() else { return None };
    let (ms, seq) =
        (ms.as_primitive_opt::<UInt64Type>()?.values(), seq.as_primitive_opt::<UInt64Type>()?.values());
    let (shapes, extras) = (shapes.as_string_opt::<i32>()?, extras.as_string_opt::<i32>()?);
    let fields: Vec<&StringArray> =
        fields.iter().map(|column| column.as_string_opt()).collect::<Option<_>>()?;
    let names = batch.schema_ref().fields().iter().skip(DECODED.len()).map(|field| field.name().as_bytes());
    let places: HashMap<&[u8], usize> = names.zip(0..).collect();

    let id = |row: usize| EntryId::new(ms[row], seq[row]);
    let passes = |row: usize| match &wanted.filter {
        Filter::All => true,
        Filter::Ids(ids) => ids.binary_search(&id(row)).is_ok(),
        Filter::Key { field, key } => {
            extras.is_valid(row)
                || places
                    .get(field.as_bytes())
                    .is_some_and(|&column| fields[column].value(row).as_bytes() == &**key)
        }
    };
    let rows: Vec<_> = (0..ms.len())
        .filter(|&row| wanted.after < id(row) && id(row) <= wanted.through && passes(row))
        .collect();

    // With most rows wanted, whole columns are copied at once, and values only pointed at.
    let bulk = rows.len() * 2 > ms.len();
    let all_text: usize = fields.iter().map(|column| column.value_data().len()).sum();
    let mut buffer = Vec::with_capacity(if bulk { all_text } else { 0 } + rows.len() * 14 + 1024);
    let mut starts = Vec::new();
    for column in fields.iter().filter(|_| bulk) {
        starts.push(buffer.len());
        buffer.extend_from_slice(column.value_data());
    }

    let mut page = PageBuilder::with_capacity(rows.len(), rows.len() * (fields.len() + 1).min(16));
    let (mut plans, mut known, mut current) = (Vec::new(), HashMap::new(), ("", 0));
    for row in rows {
        let shape = shapes.value(row);
        if shape != current.0 || plans.is_empty() {
            let place = *known.entry(shape).or_insert(plans.len());
            if place == plans.len() {
                plans.push(plan(shape, &places, &mut buffer)?);
            }
            current = (shape, place);
        }
        let extra: Vec<[&str; 2]> =
            if extras.is_valid(row) { serde_json::from_str(extras.value(row)).ok()? } else { Vec::new() };
        let (mut extra, mut branded) = (extra.into_iter(), false);
        for source in &plans[current.1] {
            match *source {
                Source::Brand(name) => {
                    let brand = BrandedId::event(Snowflake::from_entry(id(row))?);
                    page.pair(name, Span::push(&mut buffer, &brand.to_bytes()));
                    branded = true;
                }
                Source::Column(name, None) => page.pair(name, Span::LEFT_OUT),
                Source::Column(name, Some(column)) if bulk => {
                    let (start, offsets) = (starts[column], fields[column].value_offsets());
                    page.pair(
                        name,
                        Span::new(start + offsets[row] as usize..start + offsets[row + 1] as usize),
                    );
                }
                Source::Column(name, Some(column)) => {
                    page.pair(name, Span::push(&mut buffer, fields[column].value(row).as_bytes()))
                }
                Source::Extra => {
                    let [name, value] = extra.next()?.map(|text| STANDARD.decode(text).ok());
                    page.pair(Span::push(&mut buffer, &name?), Span::push(&mut buffer, &value?));
                }
            }
        }
        page.entry(EventId::new(id(row), branded));
    }
    Some(page.finish(buffer.into()))
}

fn plan(shape: &str, places: &HashMap<&[u8], usize>, buffer: &mut Vec<u8>) -> Option<Vec<Source>> {
    let items: Vec<Option<String>> = serde_json::from_str(shape).ok()?;
    let source = |item: Option<String>| match item.as_deref() {
        None => Source::Extra,
        Some(BRAND) => Source::Brand(Span::push(buffer, b"id")),
        Some(name) => Source::Column(
            Span::push(buffer, name.as_bytes()),
            places.get(column_name(name.as_bytes())).copied(),
        ),
    };
    Some(items.into_iter().map(source).collect())
}

/// One part of a file, addressed by the whole file's offsets.
struct Excerpt {
    offset: u64,
    bytes: Bytes,
}

impl Excerpt {
    fn from(&self, start: u64, at_least: usize) -> parquet::errors::Result<Bytes> {
        let skip = start.checked_sub(self.offset).and_then(|skip| usize::try_from(skip).ok());
        skip.filter(|skip| skip.saturating_add(at_least) <= self.bytes.len())
            .map(|skip| self.bytes.slice(skip..))
            .ok_or_else(|| ParquetError::EOF("a column lies outside its row group".into()))
    }
}

impl Length for Excerpt {
    fn len(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl ChunkReader for Excerpt {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.from(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
