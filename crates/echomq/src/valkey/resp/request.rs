//! Cuts a client's bytes into whole commands, for the gateway.
//!
//! The server must see exactly the commands that the gateway counts, or one command's reply could be
//! taken for another's. So every command comes out as an array of strings, in its one canonical form.

use bytes::{Buf, BytesMut};

use super::encode;
use super::line::{ENDING_SIZE, Line, ShortLine};

const MAX_WORDS: usize = 1 << 20;
const MAX_INLINE_BYTES: usize = 64 << 10;
/// Valkey's own limits for a client that has not logged in.
const MAX_WORDS_BEFORE_LOGIN: usize = 10;
const MAX_WORD_BYTES_BEFORE_LOGIN: usize = 16 << 10;
/// This is ample for the line that declares a length.
const MAX_HEADER_BYTES: usize = 32;

/// What is wrong with a client's input, in Valkey's words where it has some.
pub type ProtocolError = &'static str;

/// Holds a client's input, and gives it out a command at a time.
#[derive(Clone, Debug, Default)]
pub struct RequestParser {
    buffer: BytesMut,
    /// How many bytes of the first command have been checked, so that a long one is scanned only once.
    checked: usize,
    /// How many words of the first command lie beyond those bytes.
    words_left: usize,
    /// The first command in canonical form, if it came as a line of text.
    inline: Option<Vec<u8>>,
    /// Whether only the small commands of a client that has not logged in are allowed.
    is_restricted: bool,
}

impl RequestParser {
    /// The most bytes in one command.
    pub const MAX_COMMAND_BYTES: usize = 64 << 20;

    /// Sets whether to allow only the small commands of a client that has not logged in.
    /// A command that was refused for that reason is still the next one.
    pub fn restrict(&mut self, is_restricted: bool) {
        self.is_restricted = is_restricted;
    }

    /// Returns whether lifting the restriction would mend this problem.
    pub fn needs_login(problem: ProtocolError) -> bool {
        problem.starts_with("unauthenticated")
    }

    /// Returns the buffer that new input must be added to.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    /// Returns the next command, if all of it has arrived. It stays the next until it is [taken](Self::take).
    pub fn peek(&mut self) -> Result<Option<&[u8]>, ProtocolError> {
        while self.checked == 0 {
            if !self.check_first_line()? {
                return Ok(None);
            }
            // The server sends no reply to an empty command, so it must not be counted.
            if self.words_left == 0 && self.inline.is_none() {
                self.take();
            }
        }
        while self.words_left > 0 {
            if !self.check_word()? {
                return Ok(None);
            }
        }
        Ok(Some(self.inline.as_deref().unwrap_or(&self.buffer[..self.checked])))
    }

    /// Drops the command that [`peek`](Self::peek) returned.
    pub fn take(&mut self) {
        self.buffer.advance(self.checked);
        self.checked = 0;
        self.inline = None;
    }

    /// Returns false if the line has not all arrived.
    fn check_first_line(&mut self) -> Result<bool, ProtocolError> {
        const BAD_COUNT: ProtocolError = "invalid multibulk length";
        if !self.buffer.starts_with(b"*") {
            return self.check_inline_command();
        }
        let Some(line) = line_within(&self.buffer, MAX_HEADER_BYTES, BAD_COUNT)? else {
            return Ok(false);
        };
        let words = line.length().map_err(|_| BAD_COUNT)?.unwrap_or(0);
        if words > MAX_WORDS {
            return Err(BAD_COUNT);
        }
        if self.is_restricted && words > MAX_WORDS_BEFORE_LOGIN {
            return Err("unauthenticated multibulk length");
        }
        self.checked = line.size;
        self.words_left = words;
        Ok(true)
    }

    fn check_inline_command(&mut self) -> Result<bool, ProtocolError> {
        let Some(line) = line_within(&self.buffer, MAX_INLINE_BYTES, "too big inline request")? else {
            return Ok(false);
        };
        let words = split_inline(&self.buffer[..line.size]).ok_or("unbalanced quotes in request")?;
        self.checked = line.size;
        self.inline = (!words.is_empty()).then(|| encode::command(words));
        Ok(true)
    }

    /// Returns false if the word has not all arrived.
    fn check_word(&mut self) -> Result<bool, ProtocolError> {
        const BAD_LENGTH: ProtocolError = "invalid bulk length";
        let rest = &self.buffer[self.checked..];
        if rest.first().is_some_and(|&kind| kind != b'$') {
            return Err("expected '$'");
        }
        let Some(line) = line_within(rest, MAX_HEADER_BYTES, BAD_LENGTH)? else {
            return Ok(false);
        };
        let Ok(Some(length)) = line.length() else {
            return Err(BAD_LENGTH);
        };
        let end = line.size.saturating_add(length);
        if end > Self::MAX_COMMAND_BYTES.saturating_sub(self.checked) {
            return Err("a command is limited to 64 MiB");
        }
        if self.is_restricted && length > MAX_WORD_BYTES_BEFORE_LOGIN {
            return Err("unauthenticated bulk length");
        }
        match rest.get(end..end + ENDING_SIZE) {
            Some(b"\r\n") => {
                self.checked += end + ENDING_SIZE;
                self.words_left -= 1;
                Ok(true)
            }
            Some(_) => Err("invalid CRLF in request"),
            None => Ok(false),
        }
    }
}

/// Returns the words of a command that [`RequestParser::peek`] gave, its name first.
pub fn command_words(command: &[u8]) -> impl Iterator<Item = &[u8]> {
    let first_line_size = match ShortLine::first(command) {
        Some(line) => line.size,
        None => Line::first(command).map_or(command.len(), |line| line.size),
    };
    let mut rest = &command[first_line_size..];
    std::iter::from_fn(move || {
        let (line_size, length) = match ShortLine::first(rest) {
            Some(line) => (line.size, line.length),
            None => Line::first(rest).and_then(|line| Some((line.size, line.length().ok()??)))?,
        };
        let (word, after_word) = rest[line_size..].split_at_checked(length)?;
        rest = after_word.get(ENDING_SIZE..)?;
        Some(word)
    })
}

/// Returns the first line if it has arrived, or `too_long` once it can no longer end within `limit` bytes.
fn line_within(
    input: &[u8],
    limit: usize,
    too_long: ProtocolError,
) -> Result<Option<Line<'_>>, ProtocolError> {
    match Line::first(&input[..input.len().min(limit)]) {
        None if input.len() >= limit => Err(too_long),
        line => Ok(line),
    }
}

/// Splits a command that was typed as one line. Returns `None` if a quote is left open.
fn split_inline(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let mut word = Vec::new();
        while let [byte, after_byte @ ..] = rest
            && !byte.is_ascii_whitespace()
        {
            rest = match byte {
                b'"' | b'\'' => read_quoted(after_byte, *byte, &mut word)?,
                _ => {
                    word.push(*byte);
                    after_byte
                }
            };
        }
        words.push(word);
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

/// Adds quoted text to `word`, with Valkey's escapes. Returns what follows the closing quote.
fn read_quoted<'a>(mut rest: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, used) = match (quote, rest) {
            (_, []) => return None,
            (_, [byte, after_quote @ ..]) if *byte == quote => return Some(after_quote),
            (b'"', [b'\\', b'x', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (u8::from_str_radix(str::from_utf8(&rest[2..4]).ok()?, 16).ok()?, 4)
            }
            (b'"', [b'\\', letter, ..]) => (unescape(*letter), 2),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        rest = &rest[used..];
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(bytes: &[u8], piece_size: usize) -> Result<Vec<Vec<u8>>, ProtocolError> {
        let mut parser = RequestParser::default();
        let mut found = Vec::new();
        for piece in bytes.chunks(piece_size) {
            parser.buffer().extend_from_slice(piece);
            while let Some(command) = parser.peek()? {
                found.push(command.to_vec());
                parser.take();
            }
        }
        Ok(found)
    }

    const SAMPLE: &[u8] = b"*0\r\n\r\n*2\r\n$3\r\nGET\r\n$2\r\n\r\n\r\n*-1\r\nSET 'a b' \"\\x41\\n\"\n";

    #[test]
    fn commands_come_whole_and_canonical_however_they_arrive() {
        let expected = vec![encode::command(["GET", "\r\n"]), encode::command(["SET", "a b", "A\n"])];
        for piece_size in 1..SAMPLE.len() {
            assert_eq!(commands(SAMPLE, piece_size), Ok(expected.clone()));
        }
    }

    #[test]
    fn whatever_is_accepted_decodes_and_encodes_to_the_same_bytes() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let mut bytes = SAMPLE.to_vec();
            for _ in 0..random.usize(1..4) {
                bytes[random.usize(..SAMPLE.len())] = random.choice(*b"*$-+019\r\n\"'\\ \0").unwrap();
            }
            for found in commands(&bytes, 5).unwrap_or_default() {
                assert_eq!(encode::command(command_words(&found)), found);
            }
        }
    }
}
