//! A daemon's certificates, and what each of its clients may do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use shoal_attest::{Error, Result, files};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use zeroize::Zeroizing;

/// Room for a bundle of several hundred certificates.
const MAX_PEM_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Settings {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Signs the certificates of clients. Without it no client has one.
    pub client_ca: Option<PathBuf>,
    #[serde(default)]
    pub require_client_certificate: bool,
}

/// What a connection may do. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    Health,
    Read,
    /// Cause work in the swarm, or change what is trusted.
    Change,
}

pub struct Tls {
    settings: Settings,
    acceptor: watch::Sender<TlsAcceptor>,
}

impl Tls {
    pub fn load(settings: Settings) -> Result<Self> {
        Ok(Self { acceptor: watch::Sender::new(settings.acceptor()?), settings })
    }

    /// New connections get the files as they are now. If those are refused, nothing changes.
    pub fn reload(&self) -> Result<()> {
        self.acceptor.send_replace(self.settings.acceptor()?);
        Ok(())
    }

    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream<TcpStream>, Rights)> {
        let acceptor = self.acceptor.borrow().clone();
        let stream = acceptor.accept(socket).await?;
        let rights = match stream.get_ref().1.peer_certificates() {
            Some([_, ..]) => Rights::Change,
            _ if self.settings.require_client_certificate => Rights::Health,
            _ => Rights::Read,
        };
        Ok((stream, rights))
    }
}

impl Settings {
    fn acceptor(&self) -> Result<TlsAcceptor> {
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                read_certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(refuse(path))?;
                let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
                clients.allow_unauthenticated().build().map_err(refuse(path))?
            }
        };
        let (chain, key) = (read_certificates(&self.certificate)?, read_key(&self.key)?);
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config
            .expect("the provider has TLS 1.2 and 1.3")
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, key);
        let mut config = config.map_err(|cause| {
            Error::malformed(format!("is not the key of {}: {cause}", self.certificate.display())).in_file(&self.key)
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

/// The process's provider, which tonic uses too. It is aws-lc, unless the program has installed another.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().install_default().ok();
    CryptoProvider::get_default().expect("a provider is installed by now").clone()
}

pub(crate) fn read_pem(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    let file = Zeroizing::new(files::read(path, MAX_PEM_BYTES)?);
    Ok(Zeroizing::new(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file).to_vec()))
}

pub(crate) fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    // The parser's own message may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&read_pem(path)?);
    key.map_err(|_| Error::malformed("holds no unencrypted private key in PEM").in_file(path))
}

pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>().ok();
    chain.filter(|chain| !chain.is_empty()).ok_or_else(|| Error::malformed("holds no certificate in PEM").in_file(path))
}

fn refuse<Cause: ToString>(path: &Path) -> impl Fn(Cause) -> Error {
    |cause| Error::malformed(cause.to_string()).in_file(path)
}
