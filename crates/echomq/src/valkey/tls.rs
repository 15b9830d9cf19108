//! Loads the certificates that a TLS connection needs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use tokio_rustls::TlsAcceptor;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore, ServerConfig, crypto};

use crate::model::error::{Error, Result, error};

/// PEM files for TLS.
#[derive(Clone, Debug, Default)]
pub(crate) struct TlsFiles {
    /// The authorities to trust instead of the system's.
    pub(crate) authority: Option<PathBuf>,
    /// The client's own certificate, and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub(super) fn is_empty(&self) -> bool {
        self.authority.is_none() && self.identity.is_none()
    }

    pub(super) fn load(&self) -> Result<TlsConnector> {
        let authorities = match &self.authority {
            Some(path) => read_certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);

        let config = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(roots);
        let config = match &self.identity {
            Some((certificate, key)) => {
                let key = read_key(key)?;
                config.with_client_auth_cert(read_certificates(certificate)?, key).map_err(unusable)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }
}

/// Loads the PEM files with which a server accepts TLS connections.
pub fn tls_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_no_client_auth()
        .with_single_cert(read_certificates(certificate)?, read_key(key)?)
        .map_err(unusable)?;
    Ok(Arc::new(config).into())
}

/// Returns whether a handshake failed only because the certificate does not bear the name that we asked for.
pub(super) fn is_for_another_name(failure: &io::Error) -> bool {
    let cause = failure.get_ref().and_then(|cause| cause.downcast_ref());
    let Some(rustls::Error::InvalidCertificate(fault)) = cause else {
        return false;
    };
    matches!(fault, CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. })
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| error!(Invalid, "cannot read {}: {cause}", path.display()).caused_by(cause))?;
    if found.is_empty() {
        return Err(error!(Invalid, "{} holds no PEM certificate", path.display()));
    }
    Ok(found)
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path).map_err(|cause| {
        error!(Invalid, "cannot read a key from {}: {cause}", path.display()).caused_by(cause)
    })
}

fn unusable(cause: rustls::Error) -> Error {
    error!(Invalid, "the TLS files cannot be used: {cause}").caused_by(cause)
}
