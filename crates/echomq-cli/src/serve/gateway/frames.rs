//! RESP bytes: finding where a reply ends without holding it, and writing the frames that we make.

use std::io;

use echomq::{ErrorKind, Event};

/// Follows one reply of either protocol as it arrives in pieces. It keeps two counters, however
/// long or deep the reply is.
pub struct Extent {
    values: usize,
    bytes: usize,
}

impl Extent {
    pub fn new() -> Self {
        Self { values: 1, bytes: 0 }
    }

    pub fn is_complete(&self) -> bool {
        self.values == 0 && self.bytes == 0
    }

    /// How many bytes of `input` belong to the reply. An unfinished line is left for the next call.
    pub fn advance(&mut self, input: &[u8]) -> io::Result<usize> {
        let mut at = 0;
        loop {
            let body = self.bytes.min(input.len() - at);
            (at, self.bytes) = (at + body, self.bytes - body);
            if self.values == 0 || self.bytes > 0 {
                return Ok(at);
            }
            let Some(line) = line(&input[at..]) else { return Ok(at) };
            at += line.len();
            let inner = match line[0] {
                b'$' | b'=' | b'!' => {
                    self.bytes = length(line)?.map_or(0, |length| length.saturating_add(2));
                    0
                }
                b'*' | b'~' | b'>' => length(line)?.unwrap_or(0),
                b'%' => length(line)?.unwrap_or(0).saturating_mul(2),
                // Attributes come before the value that they describe.
                b'|' => length(line)?.unwrap_or(0).saturating_mul(2).saturating_add(1),
                b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => 0,
                _ => return Err(not_resp()),
            };
            self.values = (self.values - 1).saturating_add(inner);
        }
    }
}

/// The first line with its ending, once all of it is there.
pub fn line(input: &[u8]) -> Option<&[u8]> {
    memchr::memchr(b'\n', input).map(|end| &input[..=end])
}

/// The number in a line such as `*3\r\n`. A null has none.
pub fn length(line: &[u8]) -> io::Result<Option<usize>> {
    let number = line.get(1..).and_then(|rest| integer(rest.strip_suffix(b"\r\n")?));
    Ok(number.ok_or_else(not_resp)?.try_into().ok())
}

/// An integer as strictly as Valkey reads one: no plus sign, no spaces, no leading zeros.
pub fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        b"0" => return Some(0),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        [b'1'..=b'9', ..] => (1, text),
        _ => return None,
    };
    digits.iter().try_fold(0i64, |sum, &digit| {
        sum.checked_mul(10)?.checked_add(sign * i64::from(char::from(digit).to_digit(10)?))
    })
}

fn not_resp() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the server's reply is not RESP")
}

#[inline]
pub fn header(out: &mut Vec<u8>, kind: u8, length: u64) {
    let digit = |number: u64| b'0' + number as u8;
    // Nearly every length is short, and a copy of fixed size is several times faster.
    match length {
        0..10 => out.extend_from_slice(&[kind, digit(length), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(length / 10), digit(length % 10), b'\r', b'\n']),
        _ => {
            out.push(kind);
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

#[inline]
pub fn bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    header(out, b'$', bytes.len() as u64);
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// A stream entry, which is the same in both protocols.
pub fn entry(out: &mut Vec<u8>, event: &Event) {
    let (id, mut ms, mut seq) = (event.id().entry(), itoa::Buffer::new(), itoa::Buffer::new());
    let (ms, seq) = (ms.format(id.ms()), seq.format(id.seq()));
    header(out, b'*', 2);
    header(out, b'$', (ms.len() + 1 + seq.len()) as u64);
    out.extend_from_slice(ms.as_bytes());
    out.push(b'-');
    out.extend_from_slice(seq.as_bytes());
    out.extend_from_slice(b"\r\n");
    header(out, b'*', 2 * event.wire_fields().count() as u64);
    for (name, value) in event.wire_fields() {
        bulk(out, name);
        bulk(out, value);
    }
}

pub fn command<W: AsRef<[u8]>>(words: impl IntoIterator<Item = W>) -> Vec<u8> {
    let (words, mut out) = (Vec::from_iter(words), Vec::new());
    header(&mut out, b'*', words.len() as u64);
    words.iter().for_each(|word| bulk(&mut out, word.as_ref()));
    out
}

pub fn error(code: &str, message: &str) -> Vec<u8> {
    format!("-{code} {}\r\n", message.replace(['\r', '\n'], " ")).into_bytes()
}

pub fn failure(cause: &echomq::Error) -> Vec<u8> {
    let code = match cause.kind() {
        ErrorKind::HistoryMissing | ErrorKind::Corrupt => "NOHISTORY",
        ErrorKind::Unavailable => "TRYAGAIN",
        _ => "ERR",
    };
    error(code, &cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_ends_at_the_same_byte_wherever_it_is_split() {
        let reply = b"|1\r\n+a\r\n_\r\n%2\r\n$4\r\n\r\n*9\r\n*-1\r\n=5\r\ntxt:x\r\n~2\r\n$-1\r\n,1.5\r\n";
        let input = [&reply[..], b"+next\r\n"].concat();
        for split in 0..input.len() {
            let mut extent = Extent::new();
            let first = extent.advance(&input[..split]).unwrap();
            assert_eq!(extent.is_complete(), split >= reply.len());
            assert_eq!(first + extent.advance(&input[first..]).unwrap(), reply.len());
        }
    }
}
