//! A private CA in one folder, the certificates of its servers and clients, and a key for tokens.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::ServerName;
use shoal_attest::files::{self, Access};
use shoal_attest::{Error, Result};
use zeroize::Zeroizing;

use crate::tls;

pub const CA_LIFETIME: Duration = Duration::from_secs(3650 * 24 * 3600);

/// For a peer whose clock is behind.
const BACKDATING: Duration = Duration::from_secs(3600);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub struct Order {
    /// The stems of the files to write.
    pub servers: Vec<String>,
    pub clients: Vec<String>,
    /// The names and addresses of the servers, beside those of loopback.
    pub hosts: Vec<String>,
    pub lifetime: Duration,
}

/// Makes the CA and the token key if the folder has no CA, and returns what it wrote. It overwrites nothing.
pub fn issue(folder: &Path, order: &Order) -> Result<Vec<PathBuf>> {
    order.check()?;
    files::create_folder(folder)?;
    let _turn = files::lock(folder)?;
    let is_new = !folder.join("ca.key").exists();
    let ca_key = if is_new { KeyPair::generate() } else { KeyPair::try_from(&tls::read_key(&folder.join("ca.key"))?) };
    let ca_key = ca_key.map_err(failure)?;
    // A certificate takes only the name and the key id from its issuer, and both follow from the key.
    let ca = authority(&ca_key).map_err(failure)?;

    let mut outputs = Vec::new();
    let mut add = |stem: &str, extension: &str, public: String, key: &KeyPair| {
        outputs.push((folder.join(format!("{stem}.{extension}")), Zeroizing::new(public), Access::Everyone));
        outputs.push((folder.join(format!("{stem}.key")), Zeroizing::new(key.serialize_pem()), Access::Owner));
    };
    if is_new {
        let token_key = KeyPair::generate().map_err(failure)?;
        add("ca", "pem", ca.pem(), &ca_key);
        add("token", "pub", token_key.public_key_pem(), &token_key);
    }
    let hosts: Vec<_> = order.hosts.iter().cloned().chain(LOOPBACK.map(String::from)).collect();
    let servers = order.servers.iter().map(|name| (name, hosts.clone(), ExtendedKeyUsagePurpose::ServerAuth));
    let clients = order.clients.iter().map(|name| (name, Vec::new(), ExtendedKeyUsagePurpose::ClientAuth));
    for (name, hosts, purpose) in servers.chain(clients) {
        let mut leaf = parameters(name, hosts, order.lifetime).map_err(failure)?;
        (leaf.is_ca, leaf.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        (leaf.key_usages, leaf.extended_key_usages) = (vec![KeyUsagePurpose::DigitalSignature], vec![purpose]);
        let key = KeyPair::generate().map_err(failure)?;
        add(name, "pem", leaf.signed_by(&key, &ca, &ca_key).map_err(failure)?.pem(), &key);
    }

    if let Some((path, ..)) = outputs.iter().find(|(path, ..)| path.exists()) {
        return Err(Error::usage(format!("{} already exists, and will not be overwritten", path.display())));
    }
    let write = |(path, text, access): (PathBuf, Zeroizing<String>, _)| {
        files::create(&path, text.as_bytes(), access).map(|()| path)
    };
    outputs.into_iter().map(write).collect()
}

impl Order {
    fn check(&self) -> Result<()> {
        let mut taken = vec!["ca", "token"];
        for name in self.servers.iter().chain(&self.clients) {
            if !crate::is_plain_name(name) || taken.contains(&name.as_str()) {
                let rule = "a name has only letters, digits, - and _, is used once, and is not ca or token";
                return Err(Error::usage(format!("{name:?} cannot name a certificate: {rule}")));
            }
            taken.push(name);
        }
        let is_host = |host: &str| ServerName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok();
        if let Some(host) = self.hosts.iter().find(|host| !is_host(host)) {
            return Err(Error::usage(format!("{host:?} is not a host name or an IP address, without a port")));
        }
        if self.lifetime.is_zero() || self.lifetime > CA_LIFETIME {
            return Err(Error::usage("a certificate lasts from one second to 3650 days"));
        }
        Ok(())
    }
}

fn authority(key: &KeyPair) -> Result<Certificate, rcgen::Error> {
    let name = format!("Shoal CA {}", hex::encode(&key.public_key_raw()[1..5]));
    let mut ca = parameters(&name, Vec::new(), CA_LIFETIME)?;
    (ca.is_ca, ca.key_usages) = (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    ca.self_signed(key)
}

fn parameters(name: &str, hosts: Vec<String>, lifetime: Duration) -> Result<CertificateParams, rcgen::Error> {
    let (mut parameters, now) = (CertificateParams::new(hosts)?, SystemTime::now());
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = ((now - BACKDATING).into(), (now + lifetime).into());
    Ok(parameters)
}

fn failure(cause: rcgen::Error) -> Error {
    Error::usage(format!("cannot make a certificate: {cause}"))
}
