//! Hand-encoded RESP on a blocking socket: the limit of the wire. It writes the same entries as we do.

use std::io::{Read, Write};
use std::net::TcpStream;

use echomq::{BrandedId, Minter};

use super::{BATCH, KEY};
use crate::data::{NAMES, Tally, parse, rows};
use crate::measure::{Outcome, Sample, Task};

struct Socket {
    stream: TcpStream,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
}

fn put(out: &mut Vec<u8>, words: &[&str]) {
    let mut header = |kind: u8, count: usize, body: Option<&str>| {
        out.push(kind);
        out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        out.extend_from_slice(b"\r\n");
        body.iter().flat_map(|body| [body.as_bytes(), b"\r\n"]).for_each(|part| out.extend_from_slice(part));
    };
    header(b'*', words.len(), None);
    words.iter().for_each(|word| header(b'$', word.len(), Some(word)));
}

impl Socket {
    fn open(task: &Task) -> Outcome<Self> {
        let stream = TcpStream::connect(("127.0.0.1", task.port))?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: vec![0; 1 << 20], unread: 0..0 })
    }

    /// No value in this data holds a line break, so a reply is just lines.
    fn line(&mut self) -> Outcome<&[u8]> {
        loop {
            let start = self.unread.start;
            if let Some(end) = memchr::memchr(b'\n', &self.buffer[self.unread.clone()]) {
                self.unread.start += end + 1;
                let line = &self.buffer[start..start + end - 1];
                return if line.starts_with(b"-") {
                    Err(String::from_utf8_lossy(line).into())
                } else {
                    Ok(line)
                };
            }
            self.buffer.copy_within(self.unread.clone(), 0);
            match self.stream.read(&mut self.buffer[self.unread.len()..])? {
                0 => return Err("the connection closed".into()),
                read => self.unread = 0..self.unread.len() + read,
            }
        }
    }

    fn skip(&mut self, lines: usize) -> Outcome {
        (0..lines).try_for_each(|_| self.line().map(drop))
    }
}

pub fn run(task: &Task, path: &str) -> Outcome<Sample> {
    let (mut socket, mut out) = (Socket::open(task)?, Vec::new());
    if path == "batch append" {
        let (rows, minter): (Vec<_>, _) = (rows(task.events).collect(), Minter::default());
        let clock = task.start();
        for batch in rows.chunks(BATCH) {
            out.clear();
            for [kind, key, amount, note] in batch {
                let flake = minter.mint()?;
                let (entry, brand) = (flake.entry().to_string(), BrandedId::new("EVT", flake)?.to_string());
                put(
                    &mut out,
                    &[
                        "XADD", KEY, &entry, "id", &brand, NAMES[0], kind, NAMES[1], key, NAMES[2], amount,
                        NAMES[3], note,
                    ],
                );
            }
            socket.stream.write_all(&out)?;
            socket.skip(2 * batch.len())?;
        }
        return Ok(clock.rate(task.events));
    }

    let (clock, mut tally, mut start) = (task.start(), Tally::default(), "-".to_owned());
    loop {
        out.clear();
        put(&mut out, &["XRANGE", KEY, &start, "+", "COUNT", &BATCH.to_string()]);
        socket.stream.write_all(&out)?;
        let count = parse(&socket.line()?[1..]);
        for _ in 0..count {
            socket.skip(2)?;
            start.replace_range(.., "(");
            start.push_str(str::from_utf8(socket.line()?)?);
            socket.skip(16)?;
            tally.add(socket.line()?);
            socket.skip(4)?;
        }
        if count < BATCH as u64 {
            let sample = clock.rate(task.events);
            tally.check(task.events);
            return Ok(sample);
        }
    }
}
