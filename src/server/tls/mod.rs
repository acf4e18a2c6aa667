//! The server's certificate, key and client CA, kept in step with their files.
//!
//! A mounted Secret changes by a symlink swap that file watchers miss, so the content is polled.
//! Files that don't make a working set, as in the middle of a rotation, leave the last one in use.

mod any_client;

use std::{
    convert::Infallible,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tracing::{info, warn};
use x509_cert::{Certificate, der::Decode};

use self::any_client::AnyClient;
use crate::{model::Time, translate::wire::format_time};

const POLL: Duration = Duration::from_secs(1);

/// The PEM files that `--tls-cert`, `--tls-key` and `--client-ca` name.
#[derive(Clone, Debug)]
pub struct Files {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

/// Why a set of files can't be served. No variant quotes a key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("{0} is not a PEM certificate file; it needs whole BEGIN CERTIFICATE blocks")]
    NoCertificate(PathBuf),
    #[error("{0} is not a PEM key file; it needs an unencrypted RSA, ECDSA or Ed25519 private key")]
    NoKey(PathBuf),
    #[error("cannot serve {cert} with {key}: {cause}; give a certificate and its own key")]
    Pair { cert: PathBuf, key: PathBuf, cause: rustls::Error },
    #[error("cannot use {0} as the client CA: {1}")]
    ClientCa(PathBuf, String),
}

/// The TLS settings in use. Clones share them.
#[derive(Clone)]
pub struct Tls {
    files: Arc<Files>,
    loaded: Arc<Mutex<Arc<Loaded>>>,
}

impl Tls {
    /// Reads the files for the first time.
    pub fn load(files: Files) -> Result<Self, Error> {
        let loaded = Loaded::new(&files, Contents::read(&files)?)?;
        Ok(Self { files: Arc::new(files), loaded: Arc::new(Mutex::new(Arc::new(loaded))) })
    }

    /// When the certificate in use expires.
    pub fn expiry(&self) -> Option<Time> {
        self.current().expiry
    }

    /// Reads the files again, and says whether they had changed. An error changes nothing.
    pub fn reload(&self) -> Result<bool, Error> {
        let contents = Contents::read(&self.files)?;
        if contents == self.current().contents {
            return Ok(false);
        }
        let loaded = Loaded::new(&self.files, contents)?;
        *self.loaded.lock() = Arc::new(loaded);
        Ok(true)
    }

    /// Reloads for ever, logging each change and each new fault once.
    pub(crate) async fn follow_files(&self) -> Infallible {
        let mut last_fault = None;
        loop {
            tokio::time::sleep(POLL).await;
            let tls = self.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || tls.reload()).await else {
                continue;
            };
            let outcome = outcome.map_err(|error| error.to_string());
            match &outcome {
                Ok(true) => info!(expires = self.expiry().map(format_time), "reloaded TLS files"),
                Err(error) if last_fault.as_ref() != Some(error) => {
                    warn!(error, "keeping the previous TLS files");
                }
                _ => {}
            }
            last_fault = outcome.err();
        }
    }

    /// Shakes hands, and says whether the client proved to hold a certificate of the client CA.
    pub(crate) async fn accept(&self, tcp: TcpStream) -> io::Result<(TlsStream<TcpStream>, bool)> {
        let loaded = self.current();
        let stream = loaded.acceptor.accept(tcp).await?;
        let certified = match (&loaded.client_ca, stream.get_ref().1.peer_certificates()) {
            (Some(ca), Some([leaf, chain @ ..])) => {
                ca.verify_client_cert(leaf, chain, UnixTime::now()).is_ok()
            }
            _ => false,
        };
        Ok((stream, certified))
    }

    fn current(&self) -> Arc<Loaded> {
        Arc::clone(&self.loaded.lock())
    }
}

#[derive(PartialEq)]
struct Contents {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl Contents {
    fn read(files: &Files) -> Result<Self, Error> {
        let read = |path: &Path| fs::read(path).map_err(|error| Error::Read(path.into(), error));
        Ok(Self {
            cert: read(&files.cert)?,
            key: read(&files.key)?,
            client_ca: files.client_ca.as_deref().map(read).transpose()?,
        })
    }
}

struct Loaded {
    contents: Contents,
    acceptor: TlsAcceptor,
    client_ca: Option<Arc<dyn ClientCertVerifier>>,
    expiry: Option<Time>,
}

impl Loaded {
    fn new(files: &Files, contents: Contents) -> Result<Self, Error> {
        let chain = certificates(&files.cert, &contents.cert)?;
        let expiry = chain.first().and_then(not_after);
        let key = PrivateKeyDer::from_pem_slice(&contents.key)
            .map_err(|_| Error::NoKey(files.key.clone()))?;
        let client_ca = files.client_ca.as_deref().zip(contents.client_ca.as_deref());
        let client_ca = client_ca.map(|(path, pem)| verifier(path, pem)).transpose()?;

        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for TLS 1.2 and 1.3");
        let builder = match &client_ca {
            Some(ca) => builder.with_client_cert_verifier(Arc::new(AnyClient(Arc::clone(ca)))),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_single_cert(chain, key).map_err(|cause| Error::Pair {
            cert: files.cert.clone(),
            key: files.key.clone(),
            cause,
        })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { contents, acceptor: Arc::new(config).into(), client_ca, expiry })
    }
}

/// The cryptography behind every TLS connection.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but kube's client uses it too"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| Error::NoCertificate(path.into()))
}

fn verifier(path: &Path, pem: &[u8]) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path, pem)? {
        roots.add(certificate).map_err(|error| Error::ClientCa(path.into(), error.to_string()))?;
    }
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
    verifier.map_err(|error| Error::ClientCa(path.into(), error.to_string()))
}

/// When a certificate expires, if it can be read.
pub fn not_after(der: &CertificateDer) -> Option<Time> {
    let certificate = Certificate::from_der(der).ok()?;
    Some(Time(0) + certificate.tbs_certificate().validity().not_after.to_unix_duration())
}
