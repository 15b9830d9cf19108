//! The flags that say how to read an input file.

use std::path::Path;

use clap::ValueEnum;
use encoding_rs::Encoding;

use crate::failure::{Result, failure};

/// That many rows are held in memory, since the end of a file shows only when it comes.
const MAX_ROWS_SKIPPED_LAST: i64 = 20;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading the file")]
pub struct Options {
    /// The file's format [default: from its content]
    #[arg(long, requires = "file")]
    pub(super) format: Option<Format>,
    /// Sort the rows by this field, and give each event an id at its own time
    #[arg(long, value_name = "NAME", requires = "file")]
    pub(super) time_field: Option<String>,
    /// How that field is written, as in '%d.%m.%Y %H:%M' [default: any usual way]
    #[arg(long, value_name = "FORM", requires = "time_field")]
    pub(super) time_format: Option<String>,
    /// Take what `emq read` prints, and keep its ids
    #[arg(long, requires = "file", conflicts_with = "time_field")]
    pub(super) restore: bool,
    /// With --restore, give the events new ids
    #[arg(long, requires = "restore")]
    pub(super) new_ids: bool,
    /// The events are the objects of the array at this path, as in Records or data.items
    #[arg(long, value_name = "PATH", requires = "file", conflicts_with = "restore")]
    pub(super) records: Option<String>,
    /// Store the members of nested JSON objects as fields of their own, such as user.id
    #[arg(long, requires = "file", conflicts_with = "restore")]
    pub(super) flatten: bool,
    /// Keep JSON's types on a raw key too; stock clients then see one more field, ~json
    #[arg(long, requires = "file")]
    pub keep_types: bool,
    /// The names of the columns, for a table that has no header
    #[arg(
        long,
        value_name = "A,B",
        requires = "file",
        value_delimiter = ',',
        conflicts_with = "header_line"
    )]
    pub(super) columns: Vec<String>,
    /// Leave out this many rows below the header, such as a row of units
    #[arg(long, value_name = "N", requires = "file", default_value_t = 0, hide_default_value = true)]
    pub(super) skip_first: u64,
    /// Leave out this many rows at the end, such as a row of totals
    #[arg(long, value_name = "N", requires = "file", default_value_t = 0, hide_default_value = true)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=MAX_ROWS_SKIPPED_LAST))]
    pub(super) skip_last: u8,
    /// Whether the import is one of several, of a file that something may still be writing.
    #[arg(skip)]
    pub may_be_growing: bool,
    /// What separates cells: one character, or `tab` [default: from the content]
    #[arg(long, value_name = "CHAR", requires = "file", value_parser = parse_delimiter)]
    pub(super) delimiter: Option<u8>,
    /// The line that names the columns; lines above it are passed over
    #[arg(long, value_name = "N", requires = "file", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) header_line: Option<u64>,
    /// The text encoding, such as windows-1251 [default: UTF-8, UTF-16, or else a guess]
    #[arg(long, value_name = "NAME", requires = "file", value_parser = parse_encoding)]
    pub(super) encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    Csv,
    Tsv,
}

impl Format {
    /// Returns the format that a name such as `orders.csv` or `orders.csv.gz` suggests.
    pub fn from_file_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let (_, extension) = name.trim_end_matches(".gz").rsplit_once('.')?;
        let ignore_case = true;
        Self::from_str(extension, ignore_case).ok()
    }
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(failure!(Usage, "give one ASCII character, or `tab`")),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| failure!(Usage, "expected the likes of utf-8, utf-16le, windows-1251 or shift_jis"))
}
