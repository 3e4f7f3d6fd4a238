//! A device's folder as its host sees it: the tag key and the credentials, and never the device key.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shoal_proto::store::v1 as proto;

use crate::bundle::Bundle;
use crate::credential::Credential;
use crate::revocation::Revocations;
use crate::round::Challenge;
use crate::statement::Statement;
use crate::witness::Witness;
use crate::{Error, Result, Secret, files, format, ledger};

const TAG_KEY_FILE: &str = "tag.key";
const CREDENTIALS: &str = "credentials";
const LEDGER_FILE: &str = "rounds.ledger";

pub struct DeviceFolder {
    path: PathBuf,
    tag_key: Secret,
}

impl DeviceFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let read_key = |key: proto::Key| Secret::from_field(key.secret, "tag key");
        Ok(Self { path: path.to_owned(), tag_key: format::read_as(&path.join(TAG_KEY_FILE), read_key)? })
    }

    pub fn tag_key(&self) -> &Secret {
        &self.tag_key
    }

    /// Read afresh each time, so that a new credential needs no restart.
    pub fn credentials(&self) -> Result<Vec<Credential>> {
        let paths = files::list(&self.path.join(CREDENTIALS), "credential")?;
        paths.iter().map(|path| format::read_as(path, Credential::from_proto)).collect()
    }

    /// The witness under the first credential that fits the round and the measured firmware, newest firmware first.
    ///
    /// `respond` asks the trusted component, given the challenge and the credential's firmware version.
    pub fn witness(
        &self,
        statement: &Statement,
        revocations: &Revocations,
        mut respond: impl FnMut(&Challenge, u32) -> Result<Secret>,
    ) -> Result<Witness> {
        let (mut credentials, round) = (self.credentials()?, statement.round().number());
        credentials.sort_by_key(|credential| {
            let claims = &credential.claims;
            Reverse((credential.rounds().contains(&round), claims.firmware_version, claims.first_round))
        });
        let mut first_failure = None;
        for credential in &credentials {
            let ask = |challenge: &Challenge| respond(challenge, credential.claims.firmware_version);
            match Witness::assemble(statement, revocations, credential, &self.tag_key, ask) {
                Ok(witness) => return Ok(witness),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or_else(|| Error::CannotAttest("it has no credential".to_owned())))
    }

    /// Proves this device's attestation, unless it has proved under another message of the same round.
    pub fn attest(&self, statement: &Arc<Statement>, witness: &Witness) -> Result<Bundle> {
        ledger::admit(&self.path.join(LEDGER_FILE), statement.round())?;
        Bundle::attest(statement.clone(), witness)
    }

    pub(super) fn install(folder: &Path, tag_key: &Secret, credential: &Credential) -> Result<()> {
        format::create(&folder.join(TAG_KEY_FILE), &proto::Key { secret: tag_key.expose().into() })?;
        let (credentials, claims) = (folder.join(CREDENTIALS), &credential.claims);
        files::create_folder(&credentials)?;
        let name = format!("firmware-{}-from-round-{}.credential", claims.firmware_version, claims.first_round);
        format::create(&credentials.join(name), &credential.to_proto())
    }
}
