//! Certificates that admit a key to the fleet's network, and are good for nothing else.

use std::path::Path;

use shoal_proto::store::v1 as proto;
pub use shoal_proto::store::v1::{Certificate, Role};

use crate::format::{self, fixed, required};
use crate::revocation::Revocations;
use crate::signing::{self, Purpose};
use crate::{Error, Fleet, PublicKey, Result, Secret};

/// A network key with its certificate.
#[derive(Clone, Debug)]
pub struct Membership {
    pub secret: Secret,
    pub certificate: Certificate,
}

impl Membership {
    pub const FILE: &str = "member.key";

    /// A fresh key, certified by the operator.
    pub(crate) fn from_operator(fleet: &Fleet, operator: &Secret, role: Role) -> Self {
        let secret = Secret::random();
        Self { certificate: certify(fleet, operator, role, signing::public_key(&secret)), secret }
    }

    /// Certifies a device's key, as a manufacturer.
    pub(crate) fn admit_device(&self, fleet: &Fleet, secret: Secret) -> Self {
        let certificate = certify(fleet, &self.secret, Role::Device, signing::public_key(&secret));
        Self { secret, certificate: Certificate { issuer: self.certificate.grant.clone(), ..certificate } }
    }

    pub fn public_key(&self) -> PublicKey {
        signing::public_key(&self.secret)
    }

    pub fn read(path: &Path) -> Result<Self> {
        format::read_as(path, Self::from_proto)
    }

    pub(crate) fn write_into(&self, folder: &Path) -> Result<()> {
        format::create(&folder.join(Self::FILE), &self.to_proto())
    }

    pub(crate) fn from_proto(membership: proto::Membership) -> Result<Self> {
        Ok(Self {
            secret: Secret::from_field(membership.network_secret, "network key")?,
            certificate: required(membership.certificate, "certificate")?,
        })
    }

    pub(crate) fn to_proto(&self) -> proto::Membership {
        proto::Membership { network_secret: self.secret.expose().into(), certificate: Some(self.certificate.clone()) }
    }
}

pub(crate) fn certify(fleet: &Fleet, issuer: &Secret, role: Role, holder: PublicKey) -> Certificate {
    let body = proto::Grant { role: role.into(), network_key: holder.into() };
    Certificate { grant: Some(signing::sign(issuer, Purpose::Certificate, fleet.id(), &body)), issuer: None }
}

/// What a checked certificate says.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub role: Role,
    pub key: PublicKey,
    issuer: PublicKey,
}

impl Member {
    /// The caller must also check that its peer holds `key`.
    pub fn verify(fleet: &Fleet, certificate: &Certificate) -> Result<Self> {
        let grant = required(certificate.grant.as_ref(), "certificate")?;
        let Some(issuer) = &certificate.issuer else {
            return Self::open(fleet, *fleet.operator_key(), grant);
        };
        let issuer = Self::open(fleet, *fleet.operator_key(), issuer)?;
        let member = Self::open(fleet, issuer.key, grant)?;
        if (issuer.role, member.role) != (Role::Manufacturer, Role::Device) {
            return Err(Error::invalid("only a manufacturer may pass on a certificate, and only to a device"));
        }
        Ok(member)
    }

    pub fn is_evicted(&self, revocations: &Revocations) -> bool {
        revocations.evicted_keys.contains(&self.key) || revocations.evicted_keys.contains(&self.issuer)
    }

    fn open(fleet: &Fleet, issuer: PublicKey, signed: &proto::Signed) -> Result<Self> {
        let grant: proto::Grant = signing::open(&issuer, Purpose::Certificate, fleet.id(), signed)?;
        Ok(Self { role: grant.role(), key: fixed(&grant.network_key, "network key")?, issuer })
    }
}
