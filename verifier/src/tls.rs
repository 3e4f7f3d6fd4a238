//! A daemon's certificates, and what each of its clients may do.

use std::future::pending;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use shoal_attest::{Error, Result};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::pem::{Pem, refuse};

/// How long a connection can outlast its client's certificate.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Settings {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The CAs of clients' certificates, with any revocation lists. Without it no client has one.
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
    loaded: watch::Sender<Loaded>,
}

struct Loaded {
    acceptor: TlsAcceptor,
    clients: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    pub fn load(settings: Settings) -> Result<Self> {
        Ok(Self { loaded: watch::Sender::new(settings.load()?), settings })
    }

    /// New connections get the files as they are now, and open ones are checked again. If the files are refused,
    /// nothing changes.
    pub fn reload(&self) -> Result<()> {
        self.loaded.send_replace(self.settings.load()?);
        Ok(())
    }

    /// Also gives a future that ends when the client's certificate has expired or is no longer trusted.
    pub(crate) async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, Rights, impl Future<Output = rustls::Error> + use<>)> {
        // This comes first, so that a reload during the handshake is not missed.
        let mut loaded = self.loaded.subscribe();
        let acceptor = loaded.borrow_and_update().acceptor.clone();
        let stream = acceptor.accept(socket).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let rights = match chain[..] {
            [_, ..] => Rights::Change,
            [] if self.settings.require_client_certificate => Rights::Health,
            [] => Rights::Read,
        };
        Ok((stream, rights, withdrawal(chain, loaded)))
    }
}

async fn withdrawal(chain: Vec<CertificateDer<'static>>, mut loaded: watch::Receiver<Loaded>) -> rustls::Error {
    while let Some((own, intermediates)) = chain.split_first()
        && timeout(RECHECK, loaded.changed()).await.unwrap_or(Ok(())).is_ok()
    {
        if let Err(cause) = loaded.borrow().clients.verify_client_cert(own, intermediates, UnixTime::now()) {
            return cause;
        }
    }
    pending().await
}

impl Settings {
    fn load(&self) -> Result<Loaded> {
        let clients =
            self.client_ca.as_deref().map_or_else(|| Ok(WebPkiClientVerifier::no_client_auth()), clients_of)?;
        let (chain, key) = (Pem::read(&self.certificate)?.certificates()?, Pem::read(&self.key)?.key()?);
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config
            .expect("the provider has TLS 1.2 and 1.3")
            .with_client_cert_verifier(clients.clone())
            .with_single_cert(chain, key);
        let mut config = config.map_err(|cause| {
            Error::malformed(format!("is not the key of {}: {cause}", self.certificate.display())).in_file(&self.key)
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        // A resumed session keeps its client's certificate unchecked, also after that has expired.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Loaded { acceptor: Arc::new(config).into(), clients })
    }
}

fn clients_of(path: &Path) -> Result<Arc<dyn ClientCertVerifier>> {
    let (file, mut roots) = (Pem::read(path)?, RootCertStore::empty());
    file.certificates()?.into_iter().try_for_each(|root| roots.add(root)).map_err(refuse(path))?;
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
        .with_crls(file.revocation_lists()?)
        // A CA that has revoked nothing need have no list.
        .allow_unknown_revocation_status()
        .allow_unauthenticated()
        .build()
        .map_err(refuse(path))
}

/// The process's provider, which tonic uses too. It is aws-lc, unless the program has installed another.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().install_default().ok();
    CryptoProvider::get_default().expect("a provider is installed by now").clone()
}
