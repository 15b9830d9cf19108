//! Commands and scripts, encoded as they are built.

use std::sync::OnceLock;

use super::resp::{put_bulk, put_header};
use crate::id::EntryId;

/// A Lua script, put together from files that share helpers.
pub(crate) struct Script {
    flags: &'static str,
    files: &'static [&'static str],
    compiled: OnceLock<(String, String)>,
}

impl Script {
    /// A script that a read-only user may run.
    pub(crate) const fn reading(files: &'static [&'static str]) -> Self {
        Self { flags: " flags=no-writes", files, compiled: OnceLock::new() }
    }

    /// A script that runs at `maxmemory` too, since a full server must be able to drain.
    pub(crate) const fn draining(files: &'static [&'static str]) -> Self {
        Self { flags: " flags=allow-oom", files, compiled: OnceLock::new() }
    }

    /// A script that adds data, which a full server refuses before it starts.
    pub(crate) const fn growing(files: &'static [&'static str]) -> Self {
        Self { flags: "", files, compiled: OnceLock::new() }
    }

    /// A call with these keys, ready for its arguments.
    pub(crate) fn call<K: Arg>(&'static self, keys: impl IntoIterator<Item = K>) -> Command {
        let mut command = Command::bare().args(keys);
        command.script = Some((self, command.count));
        command.writes = !self.is_reading();
        command
    }

    fn is_reading(&self) -> bool {
        self.flags.ends_with("no-writes")
    }

    /// The source, less its comment lines, and its digest.
    fn compiled(&self) -> &(String, String) {
        self.compiled.get_or_init(|| {
            let lines = self.files.iter().flat_map(|file| file.lines()).map(str::trim);
            let code: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
            let source = format!("#!lua{}\n{}", self.flags, code.join("\n"));
            let digest = sha1_smol::Sha1::from(&source).digest().to_string();
            (source, digest)
        })
    }
}

/// One command.
#[derive(Clone)]
pub(crate) struct Command {
    script: Option<(&'static Script, usize)>,
    body: Vec<u8>,
    count: usize,
    always_source: bool,
    pub(super) writes: bool,
    pub(super) repeatable: bool,
    pub(super) reply_limit: usize,
}

impl Command {
    /// Arguments with no command, to be joined to one.
    pub(crate) fn bare() -> Self {
        Self {
            script: None,
            body: Vec::with_capacity(128),
            count: 0,
            always_source: false,
            writes: false,
            repeatable: true,
            reply_limit: usize::MAX,
        }
    }

    pub(crate) fn read(name: &str) -> Self {
        Self::bare().arg(name)
    }

    pub(crate) fn write(name: &str) -> Self {
        Self { writes: true, ..Self::read(name) }
    }

    /// Marks it as unsafe to send again when its reply is lost.
    pub(crate) fn at_most_once(self) -> Self {
        Self { repeatable: false, ..self }
    }

    /// Sends the script's source every time, for where a `NOSCRIPT` error would come too late.
    pub(crate) fn with_source(self) -> Self {
        Self { always_source: true, ..self }
    }

    /// Has a larger reply dropped rather than held in memory.
    pub(crate) fn reply_limit(self, bytes: usize) -> Self {
        Self { reply_limit: bytes, ..self }
    }

    pub(crate) fn arg(mut self, arg: impl Arg) -> Self {
        self.push(arg);
        self
    }

    pub(crate) fn args<A: Arg>(self, args: impl IntoIterator<Item = A>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub(crate) fn push(&mut self, arg: impl Arg) {
        arg.put(&mut self.body);
        self.count += 1;
    }

    /// Adds another's arguments.
    pub(crate) fn join(&mut self, other: &Self) {
        self.body.extend_from_slice(&other.body);
        self.count += other.count;
    }

    pub(crate) fn clear(&mut self) {
        self.body.clear();
        self.count = 0;
    }

    pub(crate) fn arg_count(&self) -> usize {
        self.count
    }

    pub(crate) fn same_args(&self, other: &Self) -> bool {
        self.body == other.body
    }

    /// `is_loaded` says whether this connection has sent a script's source before.
    fn encode(&self, out: &mut Vec<u8>, is_loaded: impl FnOnce(&'static str) -> bool) {
        out.reserve(self.body.len() + 96);
        if let Some((script, keys)) = self.script {
            let (source, digest) = script.compiled();
            let (verb, code) =
                if !self.always_source && is_loaded(digest) { ("EVALSHA", digest) } else { ("EVAL", source) };
            put_header(out, b'*', self.count + 3);
            put_bulk(out, &[verb.as_bytes(), if script.is_reading() { b"_RO" } else { b"" }]);
            code.put(out);
            keys.put(out);
        } else {
            put_header(out, b'*', self.count);
        }
        out.extend_from_slice(&self.body);
    }
}

/// Commands that are encoded already, for when there are too many to keep apart.
pub(crate) struct Encoded {
    pub(super) bytes: Vec<u8>,
    pub(super) count: usize,
    pub(super) reply_limit: usize,
}

impl Default for Encoded {
    fn default() -> Self {
        Self { bytes: Vec::with_capacity(1024), count: 0, reply_limit: usize::MAX }
    }
}

impl FromIterator<Command> for Encoded {
    fn from_iter<I: IntoIterator<Item = Command>>(commands: I) -> Self {
        let mut encoded = Self::default();
        commands.into_iter().for_each(|command| encoded.push(&command));
        encoded
    }
}

impl Encoded {
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// Begins a command, which must be given exactly this many [words](Self::word).
    #[inline]
    pub(crate) fn begin(&mut self, words: usize) -> &mut Self {
        put_header(&mut self.bytes, b'*', words);
        self.count += 1;
        self
    }

    #[inline]
    pub(crate) fn word(&mut self, word: impl Arg) -> &mut Self {
        word.put(&mut self.bytes);
        self
    }

    pub(crate) fn extend(&mut self, more: &Self) {
        self.bytes.extend_from_slice(&more.bytes);
        self.count += more.count;
    }

    pub(crate) fn push(&mut self, command: &Command) {
        self.push_with(command, |_| false);
    }

    pub(super) fn push_with(&mut self, command: &Command, is_loaded: impl FnOnce(&'static str) -> bool) {
        command.encode(&mut self.bytes, is_loaded);
        self.count += 1;
        self.reply_limit = self.reply_limit.min(command.reply_limit);
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }
}

/// What can be a command's argument.
pub(crate) trait Arg {
    fn put(&self, out: &mut Vec<u8>);
}

macro_rules! arg {
    ($($type:ty),+ => |$this:ident| $parts:expr) => {$(
        impl Arg for $type {
            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                let $this = self;
                put_bulk(out, $parts);
            }
        }
    )+};
}

arg!(str, String, [u8], Vec<u8>, bytes::Bytes => |bytes| &[AsRef::<[u8]>::as_ref(bytes)]);
arg!(u32, u64, usize => |number| &[itoa::Buffer::new().format(*number).as_bytes()]);
arg!(bool => |flag| &[if *flag { b"1" } else { b"0" }]);
arg!([&[u8]; 2] => |parts| parts);
arg!(std::time::Duration => |time| &[itoa::Buffer::new().format(time.as_millis().min(1 << 50)).as_bytes()]);
arg!(EntryId => |id| &[
    itoa::Buffer::new().format(id.ms()).as_bytes(),
    b"-",
    itoa::Buffer::new().format(id.seq()).as_bytes(),
]);

impl<A: Arg + ?Sized> Arg for &A {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        (**self).put(out);
    }
}

/// `None` is the empty string, which scripts read as "not given".
impl<A: Arg> Arg for Option<A> {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(arg) => arg.put(out),
            None => "".put(out),
        }
    }
}
