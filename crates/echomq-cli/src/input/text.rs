//! Bytes to UTF-8 text: gzip is unpacked, the encoding is found, and nothing is ever replaced.

use std::io::{self, BufRead, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use flate2::read::MultiGzDecoder;

const CHUNK: usize = 64 << 10;

pub type Bytes = Box<dyn Read + Send>;

/// Text in UTF-8, without a byte-order mark. All that precedes a bad byte is read before the error.
pub struct Text {
    source: Bytes,
    /// `None` while everything has been ASCII.
    decoder: Option<Decoder>,
    raw: Vec<u8>,
    decoded: Vec<u8>,
    consumed: usize,
    ended: bool,
    fault: Option<String>,
    guessed: bool,
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

fn first_bytes(source: &mut Bytes) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    source.take(4).read_to_end(&mut start).map(|_| start)
}

impl Text {
    pub fn open(mut source: Bytes, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let mut start = first_bytes(&mut source)?;
        if start.starts_with(&[0x1f, 0x8b]) {
            source = Box::new(MultiGzDecoder::new(Cursor::new(start).chain(source)));
            start = first_bytes(&mut source)?;
        }
        let found = match start[..] {
            [b'P', b'K', 3, 4] | [0xd0, 0xcf, 0x11, 0xe0] => {
                return Err(invalid("this is a workbook or a zip file; save it as CSV, or unpack it"));
            }
            [b'P', b'A', b'R', b'1'] | [0x28, 0xb5, 0x2f, 0xfd] | [0xff, 0xfe, 0, 0] => {
                return Err(invalid(
                    "this is Parquet, zstd or UTF-32; convert it to CSV or JSON Lines in UTF-8",
                ));
            }
            [b'`', b'`', b'`', _] => {
                return Err(invalid("line 1 is a Markdown code fence; remove both fences"));
            }
            [1..=255, 0, ..] => Some(UTF_16LE),
            [0, 1..=255, ..] => Some(UTF_16BE),
            _ => None,
        };
        let encoding = Encoding::for_bom(&start).map(|(marked, _)| marked).or(encoding).or(found);
        let decoder = encoding.map(Encoding::new_decoder_with_bom_removal);
        let (raw, decoded) = (start, Vec::new());
        Ok(Self { source, decoder, raw, decoded, consumed: 0, ended: false, fault: None, guessed: false })
    }

    /// Whether it was taken to be Windows-1252, for not being UTF-8.
    pub fn guessed(&self) -> bool {
        self.guessed
    }

    /// What has arrived, without consuming it: at least enough to satisfy `enough`, unless the text ends.
    pub fn preview(&mut self, enough: impl Fn(&[u8]) -> bool) -> io::Result<(&[u8], bool)> {
        while !self.ended && self.fault.is_none() && !enough(&self.decoded[self.consumed..]) {
            self.decode_more()?;
        }
        Ok((&self.decoded[self.consumed..], self.ended))
    }

    fn read_raw(&mut self) -> io::Result<()> {
        let held = self.raw.len();
        self.raw.resize(held + CHUNK, 0);
        let read = self.source.read(&mut self.raw[held..]);
        self.raw.truncate(held + *read.as_ref().unwrap_or(&0));
        self.ended = read? == 0;
        Ok(())
    }

    fn decode_more(&mut self) -> io::Result<()> {
        self.read_raw()?;
        if self.decoder.is_none() && !self.raw.is_ascii() {
            // A character cut in two by the end of a chunk is no evidence.
            while !self.ended && self.raw.len() - Encoding::ascii_valid_up_to(&self.raw) < 4 {
                self.read_raw()?;
            }
            self.guessed = self.raw.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
            let encoding = if self.guessed { WINDOWS_1252 } else { UTF_8 };
            self.decoder = Some(encoding.new_decoder_without_bom_handling());
        }
        let Some(decoder) = &mut self.decoder else {
            self.decoded.append(&mut self.raw);
            return Ok(());
        };
        // Western text has its accents one or two at a time. Other scripts have whole words of high bytes.
        if self.guessed
            && let Some(place) = self.raw.windows(4).position(|run| run.iter().all(|byte| !byte.is_ascii()))
        {
            self.raw.truncate(place);
            self.fault = Some("UTF-8 or Windows-1252".to_owned());
        }
        let held = self.decoded.len();
        self.decoded.resize(held + 3 * self.raw.len() + 16, 0);
        let (result, _, written) =
            decoder.decode_to_utf8_without_replacement(&self.raw, &mut self.decoded[held..], self.ended);
        self.decoded.truncate(held + written);
        self.raw.clear();
        if result != DecoderResult::InputEmpty {
            self.fault = Some(decoder.encoding().name().to_owned());
        }
        Ok(())
    }
}

impl BufRead for Text {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.decoded.len() {
            self.decoded.clear();
            self.consumed = 0;
            self.preview(|text| !text.is_empty())?;
            if let (Some(expected), []) = (&self.fault, &self.decoded[..]) {
                return Err(invalid(format!(
                    "the text is not {expected}; name its encoding with --encoding, such as windows-1252, \
                     windows-1251 or shift_jis"
                )));
            }
        }
        Ok(&self.decoded[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl Read for Text {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(into)?;
        self.consume(amount);
        Ok(amount)
    }
}
