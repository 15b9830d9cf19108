//! A TCP proxy in front of Valkey that loses requests and replies on demand.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

const CHUNK: usize = 256 << 10;

/// A running proxy.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    faults: Mutex<Faults>,
    cuts: watch::Sender<()>,
}

#[derive(Default)]
struct Faults {
    target: u16,
    down: bool,
    delay: Duration,
    traps: Vec<(Vec<u8>, Fate)>,
    writes_left: Option<usize>,
    random: Option<(fastrand::Rng, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Forward,
    LoseRequest,
    LoseReply,
}

impl Faults {
    fn fate_of(&mut self, requests: &[u8]) -> Fate {
        if self.down {
            return Fate::LoseRequest;
        }
        let holds = |needle: &[u8]| requests.windows(needle.len()).any(|window| window == needle);
        if let Some(place) = self.traps.iter().position(|(needle, _)| holds(needle)) {
            return self.traps.remove(place).1;
        }
        self.writes_left = self.writes_left.map(|left| left - 1);
        self.down = self.writes_left.take_if(|left| *left == 0).is_some();
        let unlucky = self.random.as_mut().is_some_and(|(random, rate)| random.f64() < *rate);
        if self.down || unlucky { Fate::LoseReply } else { Fate::Forward }
    }
}

impl Shared {
    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Proxy {
    /// A proxy to this port on loopback.
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let port = listener.local_addr().expect("a bound address").port();
        let faults = Mutex::new(Faults { target, ..Faults::default() });
        let shared = Arc::new(Shared { faults, cuts: watch::Sender::new(()) });
        Self { port, task: tokio::spawn(accept(listener, shared.clone())), shared }
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes every connection, and leads new ones to another port.
    pub fn retarget(&self, port: u16) {
        self.retarget_next(port);
        self.cut();
    }

    /// Leads new connections to another port, and leaves the open ones as they are.
    pub fn retarget_next(&self, port: u16) {
        self.shared.faults().target = port;
    }

    /// Closes every connection.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// While it is down, every connection is closed. This also cancels [`down_after`](Self::down_after).
    pub fn set_down(&self, down: bool) {
        let mut faults = self.shared.faults();
        (faults.down, faults.writes_left) = (down, None);
        if down {
            self.cut();
        }
    }

    /// Holds back each reply for this long.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.faults().delay = delay;
    }

    /// The next request that holds `needle` is run by the server, but its connection closes unanswered.
    pub fn drop_reply_to(&self, needle: &[u8]) {
        self.shared.faults().traps.push((needle.to_vec(), Fate::LoseReply));
    }

    /// The next request that holds `needle` never reaches the server, and its connection closes.
    pub fn drop_request(&self, needle: &[u8]) {
        self.shared.faults().traps.push((needle.to_vec(), Fate::LoseRequest));
    }

    /// How many one-time faults have yet to happen.
    pub fn pending_faults(&self) -> usize {
        let faults = self.shared.faults();
        faults.traps.len() + usize::from(faults.writes_left.is_some())
    }

    /// Goes down once this many more writes of clients have reached the server. The last gets no reply.
    pub fn down_after(&self, writes: usize) {
        match writes {
            0 => self.set_down(true),
            _ => self.shared.faults().writes_left = Some(writes),
        }
    }

    /// Loses each reply, and its connection, with this probability.
    pub fn set_drop_rate(&self, seed: u64, probability: f64) {
        self.shared.faults().random = Some((fastrand::Rng::with_seed(seed), probability));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let (shared, mut cuts) = (shared.clone(), shared.cuts.subscribe());
        if shared.faults().down {
            continue;
        }
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = cuts.changed() => Ok(()),
                ending = relay(client, &shared) => ending,
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(mut client: TcpStream, shared: &Shared) -> io::Result<()> {
    let target = shared.faults().target;
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let unanswered = tokio::select! {
        unanswered = relay_requests(from_client, to_server, shared) => unanswered?,
        ending = relay_replies(from_server, to_client, shared) => return ending,
    };
    if let Some(requests) = unanswered {
        server.write_all(&requests).await?;
        // The first reply may be to an earlier request. The server closes only after it has run them all.
        server.readable().await?;
        server.shutdown().await?;
        tokio::io::copy(&mut server, &mut tokio::io::sink()).await?;
    }
    if shared.faults().down {
        shared.cuts.send_replace(());
    }
    Ok(())
}

/// Forwards whole commands until a fault strikes. Returns those whose replies are to be lost.
async fn relay_requests(
    mut client: ReadHalf<'_>,
    mut server: WriteHalf<'_>,
    shared: &Shared,
) -> io::Result<Option<Vec<u8>>> {
    let mut framer = Framer::default();
    loop {
        framer.buffer.reserve(CHUNK);
        if client.read_buf(&mut framer.buffer).await? == 0 {
            return Ok(None);
        }
        let requests = framer.take_whole();
        if requests.is_empty() {
            continue;
        }
        let fate = shared.faults().fate_of(&requests);
        match fate {
            Fate::Forward => server.write_all(&requests).await?,
            Fate::LoseRequest => return Ok(None),
            Fate::LoseReply => return Ok(Some(requests)),
        }
    }
}

async fn relay_replies(
    mut server: ReadHalf<'_>,
    mut client: WriteHalf<'_>,
    shared: &Shared,
) -> io::Result<()> {
    let mut replies = Vec::with_capacity(CHUNK);
    while server.read_buf(&mut replies).await? > 0 {
        let delay = shared.faults().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        client.write_all(&replies).await?;
        replies.clear();
    }
    Ok(())
}

/// Finds where commands end, so that a fault strikes a whole one however TCP splits it.
#[derive(Default)]
struct Framer {
    buffer: Vec<u8>,
    scanned: usize,
    arguments_left: usize,
}

impl Framer {
    fn take_whole(&mut self) -> Vec<u8> {
        let mut whole = 0;
        while let Some((kind, number, body)) = self.header() {
            match kind {
                b'*' => (self.scanned, self.arguments_left) = (body, number),
                _ if body + number + 2 > self.buffer.len() => break,
                _ => (self.scanned, self.arguments_left) = (body + number + 2, self.arguments_left - 1),
            }
            if self.arguments_left == 0 {
                whole = self.scanned;
            }
        }
        self.scanned -= whole;
        self.buffer.drain(..whole).collect()
    }

    /// The next `*count` or `$length` line, and where it ends.
    fn header(&self) -> Option<(u8, usize, usize)> {
        let rest = &self.buffer[self.scanned..];
        let end = rest.iter().position(|&byte| byte == b'\n')?;
        let number = String::from_utf8_lossy(&rest[1..end]).trim_end().parse().expect("a RESP command");
        Some((rest[0], number, self.scanned + end + 1))
    }
}
