//! Opens a socket to one server, in the clear or over TLS, and greets it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::command::Command;
use super::line::Line;
use super::resp::Value;
use super::url::{Address, Login};
use crate::error::{Result, error};

/// The longest socket path that every Unix accepts.
const MAX_SOCKET_PATH: usize = 100;

/// A byte stream to a server: TCP, TLS or a Unix socket.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// PEM files for TLS.
#[derive(Clone, Debug, Default)]
pub(crate) struct TlsFiles {
    pub(crate) authority: Option<PathBuf>,
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    fn load(&self) -> Result<TlsConnector> {
        fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
            match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
                Ok(found) if !found.is_empty() => Ok(found),
                Ok(_) => Err(error!(Invalid, "{} holds no PEM certificate", path.display())),
                Err(cause) => Err(error!(Invalid, "cannot read {}: {cause}", path.display())),
            }
        }
        let unusable = |cause| error!(Invalid, "the TLS files cannot be used: {cause}");
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authority {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let config = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(roots);
        let config = match &self.identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|cause| error!(Invalid, "cannot read a key from {}: {cause}", key.display()))?;
                config.with_client_auth_cert(certificates(certificate)?, key).map_err(unusable)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }
}

/// What a server said of itself.
pub(crate) struct Greeting {
    pub(super) clustered: bool,
    /// The process's own name for itself, if this user may ask.
    run_id: Option<String>,
}

impl Greeting {
    /// Without the right to ask, every new connection is taken to lead to another process.
    pub(crate) fn is_same_process(&self, other: &Self) -> bool {
        self.run_id.is_some() && self.run_id == other.run_id
    }
}

pub(super) struct Dialer {
    tls: Option<TlsConnector>,
    pub(super) timeout: Duration,
}

impl Dialer {
    pub(super) fn new(tls: bool, files: &TlsFiles, timeout: Duration) -> Result<Self> {
        if !tls && (files.authority.is_some() || files.identity.is_some()) {
            return Err(error!(
                Invalid,
                "certificates were given, but the URL is not rediss:// or valkeys://"
            ));
        }
        Ok(Self { tls: tls.then(|| files.load()).transpose()?, timeout })
    }

    pub(super) async fn socket(&self, address: &Address) -> Result<Box<dyn Socket>> {
        match tokio::time::timeout(self.timeout, self.connect(address)).await {
            Ok(Ok(socket)) => Ok(socket),
            Ok(Err(cause)) if cause.kind() == std::io::ErrorKind::InvalidData => {
                Err(error!(Denied, "TLS with {address} failed: {cause}; check the CA and the host name"))
            }
            Ok(Err(cause)) => Err(error!(Unavailable, "cannot connect to {address}: {cause}")),
            Err(_) => Err(error!(Unavailable, "cannot connect to {address} in {:?}", self.timeout)),
        }
    }

    async fn connect(&self, address: &Address) -> std::io::Result<Box<dyn Socket>> {
        let (host, port) = match address {
            Address::Tcp(host, port) => (&**host, *port),
            Address::Unix(path) if path.as_os_str().len() <= MAX_SOCKET_PATH => {
                return Ok(Box::new(UnixStream::connect(path).await?));
            }
            Address::Unix(path) => {
                let folder = tempfile::tempdir_in("/tmp")?;
                let shortcut = folder.path().join("s");
                std::os::unix::fs::symlink(path, &shortcut)?;
                return Ok(Box::new(UnixStream::connect(shortcut).await?));
            }
        };
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(host.to_owned()).map_err(std::io::Error::other)?;
        Ok(Box::new(tls.connect(name, socket).await?))
    }

    /// A line that is logged in to `database` on a server of a version that we can use.
    pub(super) async fn line(
        &self,
        address: &Address,
        login: &Login,
        database: u32,
    ) -> Result<(Line, Greeting)> {
        let mut line = Line::over(self.socket(address).await?);
        let greeting = self.greet(&mut line, login, database).await.map_err(|error| error.at(address))?;
        Ok((line, greeting))
    }

    async fn greet(&self, line: &mut Line, login: &Login, database: u32) -> Result<Greeting> {
        let too_old = || error!(Incompatible, "the server is too old: use Valkey 7.2 or Redis 7.0, or later");
        let mut hello = Command::read("HELLO").arg("2");
        if let Some(password) = &login.password {
            hello = hello.arg("AUTH").arg(login.user.as_deref().unwrap_or(b"default")).arg(password);
        }
        let hello = line.ask(hello, self.timeout).await?;
        // An old server's "unknown command" error would echo the password.
        if hello.refusal().is_some_and(|refusal| refusal.contains("unknown command")) {
            return Err(too_old());
        }
        let mut server = hello.value()?.record()?;
        let major = server.take("version").text()?.split('.').next().map(str::parse::<u32>);
        if matches!(major, Some(Ok(..7))) {
            return Err(too_old());
        }
        let clustered = server.take("mode").maybe(Value::text)?.as_deref() == Some("cluster");
        if database != 0 {
            line.ask(Command::read("SELECT").arg(database), self.timeout).await?.value()?;
        }
        let info = match line.ask(Command::read("INFO").arg("server"), self.timeout).await?.value() {
            Err(error) if error.is_transient() => return Err(error),
            info => info.and_then(Value::text).unwrap_or_default(),
        };
        let run_id = info.lines().find_map(|line| line.strip_prefix("run_id:")).map(str::to_owned);
        Ok(Greeting { clustered, run_id })
    }
}
