//! A client's bytes, cut into whole commands.
//!
//! The server must see exactly the commands that we count, or one command's reply could vouch for
//! another. So only arrays of bulk strings in their one canonical form go upstream.

use std::io;

use bytes::{Buf, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::OwnedReadHalf;

use super::{CHUNK, frames};

const MAX_COMMAND: usize = 64 << 20;
const MAX_WORDS: usize = 1 << 20;
const MAX_INLINE: usize = 64 << 10;
const MAX_HEADER: usize = 32;

/// What is wrong with a client's input, in Valkey's words where it has some.
pub type Malformed = &'static str;

pub struct Requests {
    socket: OwnedReadHalf,
    input: Input,
}

impl Requests {
    pub fn new(socket: OwnedReadHalf) -> Self {
        Self { socket, input: Input::default() }
    }

    /// The next command, if all of it has arrived. It stays next until it is [taken](Self::take).
    pub fn peek(&mut self) -> Result<Option<&[u8]>, Malformed> {
        self.input.peek()
    }

    pub fn take(&mut self) {
        self.input.take();
    }

    /// False once the client has stopped sending.
    pub async fn fill(&mut self) -> io::Result<bool> {
        let buffer = &mut self.input.buffer;
        if buffer.is_empty() && buffer.try_reclaim(16 * CHUNK) {
            *buffer = BytesMut::new();
        }
        buffer.reserve(CHUNK / 2);
        Ok(self.socket.read_buf(buffer).await? > 0)
    }

    /// Keeps taking input while a reply is under way, since many clients write a whole pipeline before
    /// they read. It returns when the client stops sending.
    pub async fn read_ahead(&mut self) -> io::Result<()> {
        while self.input.buffer.len() < MAX_COMMAND {
            if !self.fill().await? {
                return Ok(());
            }
        }
        std::future::pending().await
    }

    /// Closing a socket with unread input resets it, and the client might never see its error.
    pub async fn discard(&mut self) -> io::Result<()> {
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.map(drop)
    }
}

#[derive(Default)]
struct Input {
    buffer: BytesMut,
    /// How much of the first command is checked, and how many words remain, so that a long one is scanned once.
    checked: usize,
    words: usize,
    /// The first command, if it came as a line of text.
    inline: Option<Vec<u8>>,
}

impl Input {
    fn peek(&mut self) -> Result<Option<&[u8]>, Malformed> {
        while self.checked == 0 {
            if !self.begin()? {
                return Ok(None);
            }
            // An empty command has no reply.
            if self.words == 0 && self.inline.is_none() {
                self.take();
            }
        }
        while self.words > 0 {
            let rest = &self.buffer[self.checked..];
            if rest.first().is_some_and(|&kind| kind != b'$') {
                return Err("expected '$'");
            }
            let Some((header, length)) = header(rest, "invalid bulk length")? else { return Ok(None) };
            let end = header.saturating_add(length.ok_or("invalid bulk length")?);
            if end > MAX_COMMAND.saturating_sub(self.checked) {
                return Err("a command is limited to 64 MiB");
            }
            match rest.get(end..end + 2) {
                Some(b"\r\n") => (self.checked, self.words) = (self.checked + end + 2, self.words - 1),
                Some(_) => return Err("invalid CRLF in request"),
                None => return Ok(None),
            }
        }
        Ok(Some(self.inline.as_deref().unwrap_or(&self.buffer[..self.checked])))
    }

    /// Reads a command's first line, if it is all there.
    fn begin(&mut self) -> Result<bool, Malformed> {
        const INVALID: Malformed = "invalid multibulk length";
        if self.buffer.starts_with(b"*") {
            let Some((header, words)) = header(&self.buffer, INVALID)? else { return Ok(false) };
            if words > Some(MAX_WORDS) {
                return Err(INVALID);
            }
            (self.checked, self.words) = (header, words.unwrap_or(0));
        } else {
            let Some(line) = line_within(&self.buffer, MAX_INLINE, "too big inline request")? else {
                return Ok(false);
            };
            let words = split(line).ok_or("unbalanced quotes in request")?;
            (self.checked, self.inline) = (line.len(), (!words.is_empty()).then(|| frames::command(words)));
        }
        Ok(true)
    }

    fn take(&mut self) {
        self.buffer.advance(self.checked);
        (self.checked, self.inline) = (0, None);
    }
}

fn line_within(input: &[u8], most: usize, problem: Malformed) -> Result<Option<&[u8]>, Malformed> {
    match frames::line(&input[..input.len().min(most)]) {
        None if input.len() >= most => Err(problem),
        line => Ok(line),
    }
}

/// The size of a header, and the length that it declares.
fn header(input: &[u8], problem: Malformed) -> Result<Option<(usize, Option<usize>)>, Malformed> {
    let Some(line) = line_within(input, MAX_HEADER, problem)? else { return Ok(None) };
    Ok(Some((line.len(), frames::length(line).map_err(|_| problem)?)))
}

/// The words of an inline command, with Valkey's quotes and escapes.
fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    let mut words = Vec::new();
    while !line.trim_ascii_start().is_empty() {
        line = line.trim_ascii_start();
        let (mut word, mut quote) = (Vec::new(), None);
        loop {
            let (byte, used) = match (quote, line) {
                (None, []) => break,
                (None, [byte, ..]) if byte.is_ascii_whitespace() => break,
                (Some(_), []) => return None,
                (None, [mark @ (b'"' | b'\''), ..]) => {
                    quote = Some(*mark);
                    (None, 1)
                }
                (Some(mark), [byte, ..]) if *byte == mark => {
                    quote = None;
                    (None, 1)
                }
                (Some(b'"'), [b'\\', b'x', high, low, ..]) if hex(high).and(hex(low)).is_some() => {
                    (Some(hex(high)? << 4 | hex(low)?), 4)
                }
                (Some(b'"'), [b'\\', letter, ..]) => {
                    let place = b"nrtba".iter().position(|known| known == letter);
                    (Some(place.map_or(*letter, |place| b"\n\r\t\x08\x07"[place])), 2)
                }
                (Some(b'\''), [b'\\', b'\'', ..]) => (Some(b'\''), 2),
                (_, [byte, ..]) => (Some(*byte), 1),
            };
            word.extend(byte);
            line = &line[used..];
        }
        words.push(word);
    }
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::gateway::command;

    fn commands(bytes: &[u8], piece: usize) -> Result<Vec<Vec<u8>>, Malformed> {
        let (mut input, mut found) = (Input::default(), Vec::new());
        for piece in bytes.chunks(piece) {
            input.buffer.extend_from_slice(piece);
            while let Some(command) = input.peek()? {
                found.push(command.to_vec());
                input.take();
            }
        }
        Ok(found)
    }

    const SAMPLE: &[u8] = b"*0\r\n\r\n*2\r\n$3\r\nGET\r\n$2\r\n\r\n\r\n*-1\r\nSET 'a b' \"\\x41\\n\"\n";

    #[test]
    fn commands_come_whole_and_canonical_however_they_arrive() {
        let expected = vec![frames::command(["GET", "\r\n"]), frames::command(["SET", "a b", "A\n"])];
        for piece in 1..SAMPLE.len() {
            assert_eq!(commands(SAMPLE, piece), Ok(expected.clone()));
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
                assert_eq!(frames::command(command::words(&found).unwrap()), found);
            }
        }
    }
}
