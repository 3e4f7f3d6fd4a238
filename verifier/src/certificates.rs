//! A private CA in one folder, the certificates that it issues and revokes, and a key for tokens.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateRevocationListParams, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, SerialNumber,
};
use rustls::pki_types::{CertificateDer, ServerName};
use shoal_attest::files::{self, Access};
use shoal_attest::{Error, Result};
use x509_parser::{parse_x509_certificate, parse_x509_crl};
use zeroize::Zeroizing;

use crate::pem::{Pem, refuse};

const CA_LIFETIME: Duration = Duration::from_secs(3650 * 24 * 3600);

/// For a peer whose clock is behind.
const BACKDATING: Duration = Duration::from_secs(3600);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const CA_FILE: &str = "ca.pem";
const CA_KEY_FILE: &str = "ca.key";
const LIST_BEGIN: &str = "-----BEGIN X509 CRL-----";
const LIST_END: &str = "-----END X509 CRL-----";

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
    let is_new = !folder.join(CA_KEY_FILE).exists();
    let ca = if is_new { Authority::of(KeyPair::generate().map_err(failure)?) } else { Authority::open(folder) }?;

    let mut outputs = Vec::new();
    let mut add = |stem: &str, extension: &str, public: String, key: &KeyPair| {
        outputs.push((folder.join(format!("{stem}.{extension}")), Zeroizing::new(public), Access::Everyone));
        outputs.push((folder.join(format!("{stem}.key")), Zeroizing::new(key.serialize_pem()), Access::Owner));
    };
    if is_new {
        let token_key = KeyPair::generate().map_err(failure)?;
        add("ca", "pem", ca.certificate.pem(), &ca.key);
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
        add(name, "pem", leaf.signed_by(&key, &ca.certificate, &ca.key).map_err(failure)?.pem(), &key);
    }

    if let Some((path, ..)) = outputs.iter().find(|(path, ..)| path.exists()) {
        return Err(Error::usage(format!("{} already exists, and will not be overwritten", path.display())));
    }
    let mut written = Vec::new();
    for (path, text, access) in outputs {
        if let Err(cause) = files::create(&path, text.as_bytes(), access) {
            // Half a set would only be in the way of the next attempt.
            written.iter().for_each(|path| drop(std::fs::remove_file(path)));
            return Err(cause);
        }
        written.push(path);
    }
    Ok(written)
}

/// Adds clients to the CA's revocation list. The list follows the certificate in the CA's file, whose path is returned.
pub fn revoke(folder: &Path, clients: &[String]) -> Result<PathBuf> {
    let _turn = files::lock(folder)?;
    let (ca, path) = (Authority::open(folder)?, folder.join(CA_FILE));
    let (file, now) = (Pem::read(&path)?, SystemTime::now());
    let entry = |serial: &[u8], revocation_time| RevokedCertParams {
        serial_number: SerialNumber::from_slice(serial),
        revocation_time,
        reason_code: None,
        invalidity_date: None,
    };
    let mut revoked = BTreeMap::new();
    for list in file.revocation_lists()? {
        let (_, list) = parse_x509_crl(&list).map_err(refuse(&path))?;
        if list.issuer().as_raw() != ca.name {
            return Err(refuse(&path)("holds the revocation list of another CA"));
        }
        for known in list.iter_revoked_certificates() {
            revoked.insert(known.raw_serial().to_vec(), entry(known.raw_serial(), known.revocation_date.to_datetime()));
        }
    }
    for name in clients {
        let serial = ca.serial_of_client(&folder.join(format!("{name}.pem")))?;
        revoked.entry(serial).or_insert_with_key(|serial| entry(serial, now.into()));
    }
    let list = CertificateRevocationListParams {
        this_update: (now - BACKDATING).into(),
        next_update: (now + CA_LIFETIME).into(),
        // The list only grows.
        crl_number: (revoked.len() as u64).into(),
        issuing_distribution_point: None,
        revoked_certs: revoked.into_values().collect(),
        key_identifier_method: KeyIdMethod::Sha256,
    };
    let list = list.signed_by(&ca.certificate, &ca.key).and_then(|list| list.pem()).map_err(failure)?;
    let old = String::from_utf8_lossy(file.text());
    let (before, rest) = old.split_once(LIST_BEGIN).unwrap_or((&old, ""));
    let after = rest.split_once(LIST_END).map_or("", |(_, after)| after);
    files::replace(&path, format!("{}\n{list}{}", before.trim_end(), after.trim_start()).as_bytes(), Access::Everyone)?;
    Ok(path)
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

struct Authority {
    certificate: Certificate,
    key: KeyPair,
    /// In DER.
    name: Vec<u8>,
}

impl Authority {
    /// A certificate takes only the name and the key id from its issuer, and both follow from the key.
    fn of(key: KeyPair) -> Result<Self> {
        let name = format!("Shoal CA {}", hex::encode(&key.public_key_raw()[1..5]));
        let mut ca = parameters(&name, Vec::new(), CA_LIFETIME).map_err(failure)?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = ca.self_signed(&key).map_err(failure)?;
        let name = subject_of(certificate.der()).expect("it was made just now");
        Ok(Self { certificate, key, name })
    }

    /// Refuses a CA from elsewhere, in whose name it would issue certificates that nobody accepts.
    fn open(folder: &Path) -> Result<Self> {
        let (key_path, path) = (folder.join(CA_KEY_FILE), folder.join(CA_FILE));
        let ca = Self::of(KeyPair::try_from(&Pem::read(&key_path)?.key()?).map_err(refuse(&key_path))?)?;
        let is_own = |known: &CertificateDer| subject_of(known).as_ref() == Some(&ca.name);
        if !Pem::read(&path)?.certificates()?.iter().any(is_own) {
            return Err(refuse(&path)("is not the CA that `shoal certificates` made with ca.key"));
        }
        Ok(ca)
    }

    fn serial_of_client(&self, path: &Path) -> Result<Vec<u8>> {
        let chain = Pem::read(path)?.certificates()?;
        let (_, certificate) = parse_x509_certificate(&chain[0]).map_err(refuse(path))?;
        let is_client = certificate.extended_key_usage().ok().flatten().is_some_and(|usage| usage.value.client_auth);
        if !is_client || certificate.issuer().as_raw() != self.name {
            return Err(refuse(path)("is not a client's certificate from this CA"));
        }
        Ok(certificate.raw_serial().to_vec())
    }
}

fn subject_of(certificate: &[u8]) -> Option<Vec<u8>> {
    parse_x509_certificate(certificate).ok().map(|(_, certificate)| certificate.subject().as_raw().to_vec())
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
