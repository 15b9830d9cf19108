//! Events from files as people save them. What is ambiguous gets a message, never a silent guess.

mod batches;
mod import;
mod layout;
mod objects;
mod restore;
mod rows;
mod sort;
mod table;
mod text;

use std::io;
use std::path::Path;

use echomq::{EventId, NewEvent};
use encoding_rs::Encoding;

pub use batches::Batches;
pub use import::{Events, Import, Summary};
use objects::Objects;
use table::Table;
use text::{Bytes, Text};

use crate::failure::{Failure, Result, failure};

/// No event within the limits takes more text than this, even with every byte escaped.
const MAX_RECORD: usize = 7 * NewEvent::MAX_BYTES;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading the file")]
pub struct Options {
    /// The file's format [default: from its content]
    #[arg(long, requires = "file")]
    format: Option<Format>,
    /// Sort the rows by this field, and give each event an id at its own time
    #[arg(long, value_name = "NAME", requires = "file")]
    time_field: Option<String>,
    /// Take what `emq read` prints, and keep its ids
    #[arg(long, requires = "file", conflicts_with = "time_field")]
    restore: bool,
    /// What separates cells: one character, or `tab` [default: from the content]
    #[arg(long, value_name = "CHAR", requires = "file", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The line that names the columns; lines above it are passed over
    #[arg(long, value_name = "N", requires = "file", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,
    /// The text encoding, such as windows-1251 [default: UTF-8, UTF-16 or Windows-1252]
    #[arg(long, value_name = "NAME", requires = "file", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    Csv,
    Tsv,
}

fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(failure!(Usage, "give one ASCII character, or `tab`")),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| failure!(Usage, "expected the likes of utf-8, utf-16le, windows-1251 or shift_jis"))
}

fn bad_input(cause: &io::Error, line: u64) -> Failure {
    failure!(Usage, "line {line}: {cause}")
}

struct Record {
    line: u64,
    event: NewEvent,
}

/// The events of one input, in its own order, each within the limits.
struct Records {
    parser: Parser,
    last_id: Option<EventId>,
}

enum Parser {
    Json(Objects),
    Printed(Objects),
    Table(Table),
}

impl Records {
    fn open(bytes: Bytes, path: &Path, options: &Options) -> Result<Self> {
        let unreadable = |cause| failure!(Usage, "{cause}");
        let mut text = Text::open(bytes, options.encoding).map_err(unreadable)?;
        let enough =
            |seen: &[u8]| seen.len() > MAX_RECORD || seen.iter().any(|byte| !b" \t\r\n[".contains(byte));
        let (start, _) = text.preview(enough).map_err(unreadable)?;
        let named = named_format(path);
        let format = options.format.or_else(|| is_json(start).then_some(Format::Jsonl)).or(named);
        let parser = match format {
            _ if options.restore => Parser::Printed(Objects::new(text)),
            Some(Format::Jsonl) => Parser::Json(Objects::new(text)),
            Some(Format::Tsv) => Parser::Table(Table::open(text, Some(b'\t'), options)?),
            Some(Format::Csv) => Parser::Table(Table::open(text, Some(b','), options)?),
            None => Parser::Table(Table::open(text, None, options)?),
        };
        Ok(Self { parser, last_id: None })
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        let parse = |objects: &mut Objects, parse: fn(&str) -> Result<NewEvent>| -> Result<_> {
            let Some((line, object)) = objects.next_object()? else { return Ok(None) };
            let event = parse(object).map_err(|failure| {
                // The JSON parser counts its lines from the start of the object.
                failure!(
                    Usage,
                    "line {line}: {}",
                    failure.message.replace(" at line ", " at the object's line ")
                )
            })?;
            Ok(Some(Record { line, event }))
        };
        let record = match &mut self.parser {
            Parser::Json(objects) => parse(objects, |object| Ok(NewEvent::from_json(object)?))?,
            Parser::Printed(objects) => parse(objects, restore::event)?,
            Parser::Table(table) => table.next_record()?,
        };
        let Some(Record { line, event }) = &record else { return Ok(None) };
        event.check().map_err(|cause| failure!(Usage, "line {line}: {cause}"))?;
        if event.fields().next().is_none() && event.id().is_none() {
            return Err(failure!(Usage, "line {line}: an event needs at least one field"));
        }
        if let (Some(last), Some(id)) = (std::mem::replace(&mut self.last_id, event.id()), event.id())
            && id <= last
        {
            return Err(failure!(Usage, "line {line}: {id} is not after {last}; ids must rise"));
        }
        Ok(record)
    }

    /// What was assumed about the input, for the user to know.
    fn assumptions(&self) -> impl Iterator<Item = String> {
        let (text, header) = match &self.parser {
            Parser::Json(objects) | Parser::Printed(objects) => (objects.text(), None),
            Parser::Table(table) => (table.text(), table.title_end()),
        };
        let encoding = text.guessed().then(|| "read as Windows-1252 (--encoding names another)".to_owned());
        let title = header.map(|line| format!("the header is on line {line} (--header-line names another)"));
        encoding.into_iter().chain(title)
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}

fn named_format(path: &Path) -> Option<Format> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    clap::ValueEnum::from_str(name.trim_end_matches(".gz").rsplit_once('.')?.1, true).ok()
}

/// A header may start with a bracket too, as in `[time],[name]`.
fn is_json(start: &[u8]) -> bool {
    match start.trim_ascii_start() {
        [b'[', rest @ ..] => !rest.first().is_some_and(u8::is_ascii_alphabetic),
        [b'/', b'/', ..] | [b'{', ..] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(bytes: Vec<u8>, options: &Options) -> Result<Vec<Record>> {
        Records::open(Box::new(io::Cursor::new(bytes)), Path::new("-"), options)?.collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_give_events_or_a_usage_error(
            bytes in prop::string::bytes_regex(
                r#"(?s-u)([\[\]{}",;:\t\r\n\\ a1]|sep=|\xff\xfe|\x1f\x8b|"id":"1-1"|"fields":|\{"\$json":|.){0,40}"#
            ).unwrap(),
            restore: bool,
        ) {
            let outcome = parse(bytes, &Options { restore, ..Options::default() });
            prop_assert!(outcome.err().is_none_or(|failure| failure.exit == crate::failure::Exit::Usage));
        }

        #[test]
        fn cells_written_by_the_csv_crate_come_back(rows in prop::collection::vec(["x[a,;\"\r\n é]{0,6}"; 3], 1..9)) {
            let mut writer = csv::Writer::from_writer(b"a,b,c\n".to_vec());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let records = parse(writer.into_inner().unwrap(), &Options::default()).unwrap();
            let cells = records.iter().flat_map(|record| record.event.fields()).map(|field| field.value());
            prop_assert!(cells.eq(rows.iter().flatten().map(String::as_bytes)));
        }
    }
}
