//! The table's two kinds of Avro file. Nothing here does I/O.
//!
//! A manifest file lists some segments, and a manifest list names those files. The names and ids in the two
//! `.avsc` schemas are fixed by Iceberg's specification.

use apache_avro::{Codec, DeflateSettings, Reader, Schema, Writer};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::metadata::{TIME_ID, Version};
use crate::model::error::{Error, Result, error};
use crate::model::id::EventId;
use crate::storage::archive::segment::Segment;

const MANIFEST_ENTRY_SCHEMA: &str = include_str!("manifest_entry.avsc");
const MANIFEST_FILE_SCHEMA: &str = include_str!("manifest_file.avsc");
const STATUS_ADDED: i32 = 1;
const CONTENT_DATA: i32 = 0;

/// One item of a manifest list.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename = "manifest_file")]
pub(super) struct ManifestFile {
    pub(super) manifest_path: String,
    manifest_length: i64,
    partition_spec_id: i32,
    content: i32,
    sequence_number: i64,
    min_sequence_number: i64,
    added_snapshot_id: i64,
    added_files_count: i32,
    existing_files_count: i32,
    deleted_files_count: i32,
    added_rows_count: i64,
    existing_rows_count: i64,
    deleted_rows_count: i64,
}

#[derive(Serialize)]
#[serde(rename = "manifest_entry")]
struct ManifestEntry {
    status: i32,
    snapshot_id: Option<i64>,
    sequence_number: Option<i64>,
    file_sequence_number: Option<i64>,
    data_file: DataFile,
}

#[derive(Serialize)]
#[serde(rename = "r2")]
struct DataFile {
    content: i32,
    file_path: String,
    file_format: &'static str,
    partition: NoPartition,
    record_count: i64,
    file_size_in_bytes: i64,
    lower_bounds: Option<Vec<Bound>>,
    upper_bounds: Option<Vec<Bound>>,
}

#[derive(Serialize)]
#[serde(rename = "r102")]
struct NoPartition {}

#[derive(Serialize)]
struct Bound {
    key: u32,
    #[serde(with = "apache_avro::serde::bytes")]
    value: Vec<u8>,
}

/// Engines skip the segments that lie outside a query's range of times by these.
fn time_bound(id: EventId) -> Option<Vec<Bound>> {
    Some(vec![Bound { key: TIME_ID, value: id.entry().time()?.as_microsecond().to_le_bytes().to_vec() }])
}

/// Returns a manifest file that is to be stored at `url`, and its item for the manifest list.
pub(super) fn write_manifest_file(
    version: &Version<'_>,
    url: String,
    segments: &[Segment],
    url_of: impl Fn(&Segment) -> String,
) -> Result<(Bytes, ManifestFile)> {
    let number = version.number().cast_signed();
    let entries = segments.iter().map(|segment| ManifestEntry {
        status: STATUS_ADDED,
        snapshot_id: Some(number),
        sequence_number: Some(number),
        file_sequence_number: Some(number),
        data_file: DataFile {
            content: CONTENT_DATA,
            file_path: url_of(segment),
            file_format: "PARQUET",
            partition: NoPartition {},
            record_count: segment.count.cast_signed(),
            file_size_in_bytes: segment.bytes.cast_signed(),
            lower_bounds: time_bound(segment.first),
            upper_bounds: time_bound(segment.last),
        },
    });
    let header = [
        ("schema", version.schema.to_string()),
        ("schema-id", version.schema["schema-id"].to_string()),
        ("partition-spec", "[]".to_owned()),
        ("partition-spec-id", "0".to_owned()),
        ("content", "data".to_owned()),
    ];
    let bytes = write(MANIFEST_ENTRY_SCHEMA, header, entries).map_err(failed)?;
    let item = ManifestFile {
        manifest_path: url,
        manifest_length: bytes.len() as i64,
        content: CONTENT_DATA,
        sequence_number: number,
        min_sequence_number: number,
        added_snapshot_id: number,
        added_files_count: segments.len() as i32,
        added_rows_count: segments.iter().map(|segment| segment.count.cast_signed()).sum(),
        ..ManifestFile::default()
    };
    Ok((bytes, item))
}

pub(super) fn write_manifest_list(version: &Version<'_>, files: &[ManifestFile]) -> Result<Bytes> {
    let header = ["snapshot-id", "sequence-number"].map(|name| (name, version.number().to_string()));
    write(MANIFEST_FILE_SCHEMA, header, files).map_err(failed)
}

pub(super) fn read_manifest_list(bytes: &[u8]) -> Result<Vec<ManifestFile>> {
    let items = Reader::new(bytes).map_err(failed)?;
    items.map(|item| apache_avro::from_value(&item?)).collect::<Result<_, _>>().map_err(failed)
}

fn write(
    schema: &str,
    header: impl IntoIterator<Item = (&'static str, String)>,
    records: impl IntoIterator<Item = impl Serialize>,
) -> apache_avro::AvroResult<Bytes> {
    let schema = Schema::parse_str(schema)?;
    // With no compression the header would name no codec, and PyIceberg refuses such a file.
    let mut writer = Writer::with_codec(&schema, Vec::new(), Codec::Deflate(DeflateSettings::default()))?;
    for (name, value) in header.into_iter().chain([("format-version", "2".to_owned())]) {
        writer.add_user_metadata(name.to_owned(), value)?;
    }
    for record in records {
        writer.append_value(apache_avro::to_value(record)?)?;
    }
    Ok(writer.into_inner()?.into())
}

fn failed(cause: apache_avro::Error) -> Error {
    error!(Corrupt, "the table's Avro is not valid: {cause}").caused_by(cause)
}
