//! Chooses the parser for an input, and checks each event that the parser gives.

use std::path::Path;

use echomq::EventId;

use super::json::Json;
use super::options::{Format, Options};
use super::record::{MAX_RECORD_BYTES, Record, bad_line};
use super::table::Table;
use super::text::{self, Arrival, ByteSource, Text};
use crate::failure::Result;

/// The events of one input, in its own order. Each is within the limits of an event.
pub struct Records {
    parser: Parser,
    previous_id: Option<EventId>,
}

enum Parser {
    Json(Box<Json>),
    Table(Box<Table>),
}

impl Records {
    /// `path` is used only as a hint of the format.
    pub fn open(source: ByteSource, arrival: Arrival, path: &Path, options: &Options) -> Result<Self> {
        let mut text = text::open(source, arrival, options.encoding)?;
        let format_of_content = starts_like_json(&mut text).then_some(Format::Jsonl);
        let format = options.format.or(format_of_content).or(Format::from_file_name(path));
        let parser = match format {
            _ if options.restore => Parser::Json(Json::open(text, options)?.into()),
            Some(Format::Jsonl) => Parser::Json(Json::open(text, options)?.into()),
            Some(Format::Tsv) => Parser::Table(Table::open(text, Some(b'\t'), options)?.into()),
            Some(Format::Csv) => Parser::Table(Table::open(text, Some(b','), options)?.into()),
            None => Parser::Table(Table::open(text, None, options)?.into()),
        };
        Ok(Self { parser, previous_id: None })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let record = match &mut self.parser {
            Parser::Json(json) => json.next_record()?,
            Parser::Table(table) => table.next_record()?,
        };
        if let Some(record) = &record {
            self.check(record)?;
        }
        Ok(record)
    }

    fn check(&mut self, Record { line, event }: &Record) -> Result {
        event.check().map_err(|cause| bad_line(*line, cause))?;
        // An event that is being restored may have no fields, since it was in a stream once.
        let is_empty = event.id().is_none() && event.fields().next().is_none();
        if is_empty {
            return Err(bad_line(*line, "an event needs at least one field"));
        }
        if let (Some(previous), Some(id)) = (self.previous_id, event.id())
            && id <= previous
        {
            let (id, previous) = (id.with_time(), previous.with_time());
            return Err(bad_line(
                *line,
                format_args!("{id} is not after {previous}; ids must rise, or give --new-ids"),
            ));
        }
        self.previous_id = event.id();
        Ok(())
    }

    /// Returns a message for each thing that has been assumed about the input since the last call.
    pub fn take_assumptions(&mut self) -> Vec<String> {
        let (of_parser, text) = match &mut self.parser {
            Parser::Json(json) => (json.take_assumptions(), json.text_mut()),
            Parser::Table(table) => (table.take_assumptions(), table.text_mut()),
        };
        let mut messages = Vec::new();
        if let Some(encoding) = text.source_mut().take_legacy_guess() {
            let name = encoding.name().replace("windows", "Windows");
            messages.push(format!("read as {name} (--encoding names another)"));
        }
        messages.extend(of_parser);
        messages
    }
}

fn starts_like_json(text: &mut Text) -> bool {
    let tells_the_format = |byte: &u8| !b" \t\r\n[".contains(byte);
    let start = text.peek_until(MAX_RECORD_BYTES + 1, |piece| piece.iter().any(tells_the_format));
    match start.trim_ascii_start() {
        // A table's header may start with a bracket too, as in `[time],[name]`.
        [b'[', next, ..] if next.is_ascii_alphabetic() => false,
        [b'[' | b'{', ..] => true,
        // JSON with a comment is refused as JSON, rather than imported as a table of one column.
        [b'/', b'/', ..] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read};

    use encoding_rs::{UTF_8, WINDOWS_1252};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::failure::Exit;

    fn parse_from(source: ByteSource, arrival: Arrival, options: &Options) -> Result<Vec<Record>> {
        let mut records = Records::open(source, arrival, Path::new("-"), options)?;
        std::iter::from_fn(|| records.next_record().transpose()).collect()
    }

    fn parse(bytes: impl Into<Vec<u8>>, options: &Options) -> Result<Vec<Record>> {
        parse_from(Box::new(io::Cursor::new(bytes.into())), Arrival::Complete, options)
    }

    fn values(records: &[Record]) -> Vec<&str> {
        let fields = records.iter().flat_map(|record| record.event.fields());
        fields.map(|field| str::from_utf8(field.value()).unwrap()).collect()
    }

    fn values_in(bytes: impl Into<Vec<u8>>) -> Vec<String> {
        let records = parse(bytes, &Options::default()).unwrap();
        values(&records).into_iter().map(str::to_owned).collect()
    }

    fn message_for(bytes: impl Into<Vec<u8>>) -> String {
        parse(bytes, &Options::default()).err().unwrap().message
    }

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    /// A pipe that gives one byte at a time.
    struct Trickle(io::Cursor<Vec<u8>>);

    impl Read for Trickle {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            self.0.by_ref().take(1).read(into)
        }
    }

    #[test]
    fn a_replacement_character_that_the_file_holds_is_kept() {
        assert_eq!(values_in("a\nx\u{fffd}\n"), ["x\u{fffd}"]);
        assert_eq!(values_in(utf16("\u{feff}a\nx\u{fffd}\n")), ["x\u{fffd}"]);
    }

    #[test]
    fn damaged_text_is_refused_on_its_own_line() {
        let lone_surrogate = [utf16("\u{feff}a\nx\n"), vec![0x00, 0xd8], utf16("y\n")].concat();
        assert!(message_for(lone_surrogate).starts_with("line 3: the text is not UTF-16LE"));
        let half_a_character = [utf16("\u{feff}a\nx"), vec![b'y']].concat();
        assert!(message_for(half_a_character).starts_with("line 2: the text is not UTF-16LE"));
        let stray_byte = [b"a\n\xe9\n", "é\né\n".as_bytes()].concat();
        assert!(message_for(stray_byte).starts_with("line 2: the text is not UTF-8"));
    }

    #[test]
    fn the_first_accent_may_come_after_any_amount_of_ascii() {
        let text = format!("name\n{}Müller\n", "Smith\n".repeat(100_000));
        for encoding in [UTF_8, WINDOWS_1252] {
            assert_eq!(values_in(encoding.encode(&text).0).last().unwrap(), "Müller");
        }
    }

    #[test]
    fn a_western_table_whose_only_special_characters_are_signs_is_not_taken_for_another_script() {
        for cell in ["£5.00", "25ºC", "5µg", "¡Hola!", "Acme®"] {
            let text = format!("value\n{}", format!("{cell}\n").repeat(10_000));
            assert_eq!(values_in(WINDOWS_1252.encode(&text).0)[0], cell);
        }
    }

    #[test]
    fn a_pipe_may_split_a_character_between_reads() {
        let text = "name,city\r\nZoë,\"東\r\n京\"\r\nAnn,Oslo\r\n";
        for bytes in [text.into(), format!("\u{feff}{text}").into(), utf16(text)] {
            let pipe = Box::new(Trickle(io::Cursor::new(bytes)));
            let records = parse_from(pipe, Arrival::Gradual, &Options::default()).unwrap();
            assert_eq!(values(&records), ["Zoë", "東\r\n京", "Ann", "Oslo"]);
            assert_eq!(records[1].line, 4);
        }
    }

    #[test]
    fn a_quote_counts_only_at_the_start_of_a_cell() {
        assert_eq!(values_in("a,b\n5\" nails,\"x\"\"y\" \n"), ["5\" nails", "x\"y"]);
        assert_eq!(values_in("a, b\nx, \" y, z\"\nv, w\nt, u\n"), ["x", " y, z", "v", "w", "t", "u"]);
        assert!(message_for("a,b\nx,y\n\"v\"w,z\n").starts_with("line 3: text follows a closing quote"));
    }

    #[test]
    fn an_endless_line_is_refused() {
        for start in ["a,b\nx,", "a,b\nx,\"", "{\"a\":\""] {
            let endless = Box::new(start.as_bytes().chain(io::repeat(b'y')));
            let failure = parse_from(endless, Arrival::Gradual, &Options::default()).err().unwrap();
            assert!(failure.message.contains("8 MiB"), "{failure}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_give_events_or_a_usage_error(
            bytes in prop::string::bytes_regex(
                r#"(?s-u)([\[\]{}",;:\t\r\n\\ a1]|sep=|\{"a":|\xff\xfe|\x1f\x8b|"id":"1-1"|"fields":|\{"\$json":|.){0,40}"#
            ).unwrap(),
            restore: bool,
            flatten: bool,
            records in prop::option::of("a|a\\.1"),
        ) {
            let outcome = parse(bytes, &Options { restore, flatten, records, ..Options::default() });
            prop_assert!(outcome.err().is_none_or(|failure| failure.exit == Exit::Usage));
        }

        #[test]
        fn cells_written_by_the_csv_crate_come_back(rows in prop::collection::vec(["x[a,;\"\r\n é]{0,6}"; 3], 1..9)) {
            let mut writer = csv::Writer::from_writer(b"a,b,c\n".to_vec());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            prop_assert_eq!(values_in(writer.into_inner().unwrap()), rows.concat());
        }
    }
}
