//! The private server that makes the default need no configuration.
//!
//! A lock file is the server's standard input, so the lock is held exactly as long as the server
//! runs. That, and no pid file, is what keeps two servers off one folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::connector::{Connector, Target, TlsFiles};
use crate::error::{Error, Result, error};

const SOCKET: &str = "valkey.sock";
const LOG: &str = "valkey.log";
/// Long enough to load, or to save, a large data set.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
enum Life {
    /// It keeps its data, and outlives this process.
    Lasting,
    /// It stays in our process group, so Ctrl-C, which runs no destructor, ends it too.
    Brief,
}

/// The private server of a data folder, as [`Bus::local`](crate::Bus::local) starts it.
///
/// ```
/// # #[tokio::main] async fn main() -> echomq::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// let bus = echomq::Bus::local(folder.path()).await?;
/// let server = echomq::LocalServer::at(folder.path())?;
/// assert!(server.is_running()?);
/// assert!(server.stop().await?);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct LocalServer {
    folder: PathBuf,
}

impl LocalServer {
    /// The server of this data folder, running or not.
    pub fn at(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        let dir = fs::canonicalize(dir).or_else(|_| std::path::absolute(dir));
        Ok(Self {
            folder: dir
                .map_err(|cause| error!(Invalid, "the data folder cannot be used: {cause}"))?
                .join("server"),
        })
    }

    /// Its Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.folder.join(SOCKET)
    }

    /// Whether it is up.
    pub fn is_running(&self) -> Result<bool> {
        Ok(self.folder.is_dir() && self.lock()?.is_none())
    }

    /// Shuts it down and waits until it has gone. False if it was not running.
    pub async fn stop(&self) -> Result<bool> {
        if !self.is_running()? {
            return Ok(false);
        }
        let mut socket = self.connector()?.socket().await?;
        socket.write_all(b"SHUTDOWN\r\n").await.map_err(|cause| self.failed(cause))?;
        // It hangs up when it goes, and answers only to refuse.
        let mut answer = [0; 256];
        if let Ok(size @ 1..) = socket.read(&mut answer).await {
            let answer = String::from_utf8_lossy(&answer[..size]);
            return Err(error!(Unavailable, "the local server will not stop: {}", answer.trim()));
        }
        let started = Instant::now();
        while self.is_running()? {
            if started.elapsed() > PATIENCE {
                return Err(error!(Unavailable, "the local server did not stop; {}", self.last_words()));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(true)
    }

    /// Starts the server of `dir` unless it is up. It outlives this process.
    pub(crate) async fn ensure(dir: &Path) -> Result<Self> {
        let server = Self::create(dir)?;
        let mut child = Reaped(None);
        server.start(Life::Lasting, &mut child.0).await?;
        Ok(server)
    }

    fn create(dir: &Path) -> Result<Self> {
        let (folder, mut private) = (dir.join("server"), fs::DirBuilder::new());
        private.recursive(true).mode(0o700);
        private
            .create(&folder)
            .and_then(|()| private.create(dir.join("archive")))
            .and_then(|()| fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)))
            .map_err(|cause| error!(Invalid, "cannot use {} as the data folder: {cause}", dir.display()))?;
        Self::at(dir)
    }

    async fn start(&self, life: Life, child: &mut Option<Child>) -> Result<()> {
        let (connector, started) = (self.connector()?, Instant::now());
        loop {
            let Err(cause) = connector.reach().await else { return Ok(()) };
            if let Some(child) = child {
                if let Some(status) = child.try_wait().map_err(|cause| self.failed(cause))? {
                    return Err(error!(
                        Unavailable,
                        "the local server ended ({status}); {}",
                        self.last_words()
                    ));
                }
            } else if let Some(lock) = self.lock()? {
                *child = Some(self.spawn(&lock, life)?);
            }
            if !cause.is_transient() || started.elapsed() > PATIENCE {
                return Err(cause);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn spawn(&self, lock: &File, life: Life) -> Result<Child> {
        let chosen = std::env::var_os("EMQ_SERVER_BIN").filter(|name| !name.is_empty());
        let programs = chosen
            .clone()
            .map_or_else(|| vec!["valkey-server".into(), "redis-server".into()], |name| vec![name]);
        for program in programs {
            let program = PathBuf::from(program);
            let has_folder = program.components().count() > 1;
            let program = if has_folder {
                std::path::absolute(program).map_err(|cause| self.failed(cause))?
            } else {
                program
            };
            // The socket's path is relative, so the folder's may be of any length.
            let mut command = Command::new(program);
            command.args(["--port", "0", "--unixsocket", SOCKET, "--unixsocketperm", "700"]);
            command.args(["--logfile", LOG, "--save", ""]).current_dir(&self.folder);
            command.stdin(lock.try_clone().map_err(|cause| self.failed(cause))?);
            if life == Life::Lasting {
                command.args(["--appendonly", "yes", "--appendfsync", "always"]).process_group(0);
            }
            match command.stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                spawned => return spawned.map_err(|cause| self.failed(cause)),
            }
        }
        let missing = chosen.map_or_else(
            || "neither valkey-server nor redis-server is on PATH".to_owned(),
            |name| format!("EMQ_SERVER_BIN names {}, which is not there", name.display()),
        );
        Err(error!(
            NotFound,
            "{missing}; install a server with `brew install valkey`, `apt install valkey-server` (or \
             redis-server) or `micromamba install -c conda-forge valkey-server`, or give a URL"
        ))
    }

    /// The folder's lock, unless a server holds it.
    fn lock(&self) -> Result<Option<File>> {
        let opened = File::options().create(true).append(true).read(true).open(self.folder.join("lock"));
        let file = opened.map_err(|cause| self.failed(cause))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(self.failed(cause)),
        }
    }

    fn connector(&self) -> Result<Connector> {
        Connector::new(Target::socket(&self.socket()), &TlsFiles::default(), Duration::from_secs(10))
    }

    fn failed(&self, cause: io::Error) -> Error {
        error!(Unavailable, "the local server in {}: {cause}", self.folder.display())
    }

    fn last_words(&self) -> String {
        let path = self.folder.join(LOG);
        let log = fs::read_to_string(&path).unwrap_or_default();
        format!("{} ends with {:?}", path.display(), log.lines().last().unwrap_or_default())
    }
}

/// Leaves a child running, and collects it should it end before this process does.
struct Reaped(Option<Child>);

impl Drop for Reaped {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            std::thread::spawn(move || child.wait());
        }
    }
}

/// A server in a temporary folder; both go when this is dropped.
pub(crate) struct Ephemeral {
    child: Option<Child>,
    pub(crate) server: LocalServer,
    pub(crate) dir: tempfile::TempDir,
}

impl Ephemeral {
    pub(crate) async fn start() -> Result<Self> {
        let dir = tempfile::tempdir().map_err(|cause| error!(Unavailable, "no temporary folder: {cause}"))?;
        let mut this = Self { child: None, server: LocalServer::create(dir.path())?, dir };
        this.server.start(Life::Brief, &mut this.child).await?;
        Ok(this)
    }
}

impl Drop for Ephemeral {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child
            && let Err(cause) = child.kill().and_then(|()| child.wait())
        {
            tracing::warn!(%cause, "the ephemeral server could not be ended");
        }
    }
}
