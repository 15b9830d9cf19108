//! A reply as a tree that keeps its exact bytes. It shares no code with the gateway's own parser.

use std::fmt;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;

#[derive(Clone, PartialEq)]
pub struct Value {
    /// Its first line, and a string's bytes.
    bytes: Vec<u8>,
    pub items: Vec<Value>,
}

impl Value {
    pub async fn read(socket: &mut BufReader<TcpStream>) -> Self {
        let mut bytes = Vec::new();
        assert!(socket.read_until(b'\n', &mut bytes).await.unwrap() > 0, "the connection closed");
        let length = str::from_utf8(&bytes[1..]).ok().and_then(|text| text.trim().parse::<usize>().ok());
        let mut items = Vec::new();
        match (bytes[0], length) {
            (kind @ (b'*' | b'>' | b'~' | b'%'), Some(length)) => {
                for _ in 0..length * if kind == b'%' { 2 } else { 1 } {
                    items.push(Box::pin(Self::read(socket)).await);
                }
            }
            (b'$' | b'=', Some(length)) => {
                let body = bytes.len();
                bytes.resize(body + length + 2, 0);
                socket.read_exact(&mut bytes[body..]).await.unwrap();
            }
            _ => {}
        }
        Self { bytes, items }
    }

    pub fn integer(number: usize) -> Self {
        Self { bytes: format!(":{number}\r\n").into(), items: Vec::new() }
    }

    /// Replaces it with a value that equals every other masked one.
    pub fn mask(&mut self) {
        *self = Self { bytes: b"+masked\r\n".into(), items: Vec::new() };
    }

    /// Returns a string's text, or else its first line without the type.
    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes[1..]);
        text.lines().last().unwrap().to_owned()
    }

    pub fn number(&self) -> u64 {
        self.text().parse().unwrap_or_else(|_| panic!("{self} is no number"))
    }

    pub fn is_error(&self) -> bool {
        self.bytes[0] == b'-'
    }

    /// Returns the value of this name, in a map or in an array of names and values.
    pub fn field(&mut self, name: &str) -> Option<&mut Self> {
        self.items.chunks_exact_mut(2).find(|pair| pair[0].text() == name).map(|pair| &mut pair[1])
    }

    /// Returns the milliseconds of each id, in an array of entries or of rows that start with an id.
    pub fn ids(&self) -> Vec<u64> {
        assert!(!self.is_error(), "{self}");
        let ms_of = |item: &Self| {
            item.items.first().unwrap_or(item).text().split('-').next().unwrap().parse().unwrap()
        };
        self.items.iter().map(ms_of).collect()
    }

    /// Like [`ids`](Self::ids), for the first stream in a reply to `XREAD` or `XREADGROUP`, in RESP2.
    pub fn ids_read(&self) -> Vec<u64> {
        assert!(!self.is_error(), "{self}");
        self.items.first().map_or(Vec::new(), |stream| stream.items[1].ids())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.bytes.escape_ascii())?;
        self.items.iter().try_for_each(|item| item.fmt(f))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_string().replace("\\r\\n", " "))
    }
}
