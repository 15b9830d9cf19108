//! The arguments of `XRANGE`, `XREVRANGE` and `XREAD`, read as Valkey reads them.
//!
//! Nothing here words an error. A command of the wrong shape is passed on, and ids are looked at only
//! after the server has accepted them.

use std::time::Duration;

use echomq::{EntryId, Error, ErrorKind, Result, StreamName, Timestamp, Window};

use super::frames;

pub struct Read {
    pub streams: Vec<StreamName>,
    /// Whether it also names the empty key, which no [`StreamName`] can.
    pub names_empty_key: bool,
    pub count: Option<u64>,
    pub form: Form,
    /// The same read of the same keys, which neither blocks nor returns more than an entry for each.
    pub probe: Vec<u8>,
}

pub enum Form {
    Range {
        start: Vec<u8>,
        end: Vec<u8>,
        reverse: bool,
    },
    /// A `block` of zero is for ever.
    Streams {
        ids: Vec<Vec<u8>>,
        block: Option<Duration>,
    },
}

impl Read {
    pub fn range(words: &[&[u8]], reverse: bool) -> Option<Self> {
        let [verb, key, first, second, options @ ..] = words else { return None };
        let mut count = None;
        for option in options.chunks(2) {
            let [name, number] = option else { return None };
            count = Some(frames::integer(number).filter(|_| name.eq_ignore_ascii_case(b"COUNT"))?);
        }
        let (start, end) = if reverse { (second, first) } else { (first, second) };
        Some(Self {
            streams: vec![StreamName::from_key(key).ok()?],
            names_empty_key: false,
            // With a count below one, the reply does not depend on the entries.
            count: match count {
                Some(..=0) => return None,
                count => count.map(i64::unsigned_abs),
            },
            form: Form::Range { start: start.to_vec(), end: end.to_vec(), reverse },
            probe: frames::command([*verb, key, first, second, b"COUNT", b"1"]),
        })
    }

    pub fn streams(words: &[&[u8]]) -> Option<Self> {
        let (mut rest, mut count, mut block) = (words.get(1..)?, None, None);
        let operands = loop {
            let [option, value, more @ ..] = rest else { return None };
            match &*option.to_ascii_uppercase() {
                b"STREAMS" => break &rest[1..],
                b"COUNT" => count = u64::try_from(frames::integer(value)?).ok().filter(|&count| count > 0),
                b"BLOCK" => block = Some(timeout(value)?),
                _ => return None,
            }
            rest = more;
        };
        let (keys, ids) = operands.split_at(operands.len() / 2);
        let named =
            keys.iter().zip(ids).filter_map(|(key, id)| Some((StreamName::from_key(key).ok()?, id.to_vec())));
        let (streams, ids): (Vec<_>, Vec<_>) = named.unzip();
        // What has not happened yet cannot be in the archive.
        if operands.len() % 2 == 1 || ids.iter().all(|id| id == b"$") {
            return None;
        }
        Some(Self {
            names_empty_key: streams.len() < keys.len(),
            streams,
            count,
            form: Form::Streams { ids, block },
            probe: frames::command([words[0], b"COUNT", b"1", b"STREAMS"].iter().chain(operands)),
        })
    }

    pub fn blocks(&self) -> bool {
        matches!(self.form, Form::Streams { block: Some(_), .. })
    }
}

fn timeout(text: &[u8]) -> Option<Duration> {
    let ms = frames::integer(text)?;
    ms.checked_add(Timestamp::now().as_millisecond())?;
    ms.try_into().ok().map(Duration::from_millis)
}

pub fn window(start: &[u8], end: &[u8]) -> Result<Window> {
    let window = match start {
        [b'(', start @ ..] => after(id(start, 0)?),
        start => after(id(start, 0)?.predecessor().unwrap_or(EntryId::MIN)),
    };
    Ok(match end {
        [b'(', end @ ..] => window.before(id(end, u64::MAX)?),
        end => window.through(id(end, u64::MAX)?),
    })
}

/// Clients write `0` for "from the beginning", so like `-` it starts at the oldest event kept.
pub fn after(id: EntryId) -> Window {
    if id == EntryId::MIN { Window::ALL } else { Window::ALL.after(id) }
}

/// `seq` completes an id that has only its first half.
pub fn id(text: &[u8], seq: u64) -> Result<EntryId> {
    let half = |digits: &str| digits.trim_ascii_start().parse().ok();
    let parse = |text| match text {
        "-" => Some(EntryId::MIN),
        "+" => Some(EntryId::MAX),
        _ => match text.split_once('-') {
            Some((ms, seq)) => Some(EntryId::new(half(ms)?, half(seq)?)),
            None => Some(EntryId::new(half(text)?, seq)),
        },
    };
    let unknown = || format!("the gateway cannot read the stream id \"{}\"", text.escape_ascii());
    str::from_utf8(text).ok().and_then(parse).ok_or_else(|| Error::new(ErrorKind::Invalid, unknown()))
}
