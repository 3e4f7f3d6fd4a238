//! The operator's signed word on who may be counted.

use std::collections::BTreeSet;

use shoal_proto::store::v1 as proto;

use crate::format::{fixed, required};
use crate::hashing::sha256;
use crate::merkle::Shape;
use crate::revocation::{GapTree, Revocations};
use crate::signing::{self, Purpose};
use crate::{Digest, Error, Fleet, PublicKey, Result, Secret};

const MAX_CONTEXTS: usize = 32;
pub const MAX_CONTEXT_BYTES: usize = 64;

/// One accepted signing key. A manufacturer has two while it changes keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcceptedKey {
    pub manufacturer: u32,
    pub key: Vec<u8>,
    pub minimum_firmware: u32,
}

/// What the operator decides in a policy, apart from the revocation list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub sequence: u64,
    pub from_round: u64,
    /// All boards sign with this one key, so that a round's message is the same from each.
    pub board_key: PublicKey,
    pub keys: Vec<AcceptedKey>,
    /// The verifier contexts allowed besides the default one, whose name is empty.
    pub contexts: Vec<String>,
}

impl Terms {
    pub fn manufacturers(&self) -> BTreeSet<u32> {
        self.keys.iter().map(|key| key.manufacturer).collect()
    }

    /// `None` if the manufacturer is not accepted.
    pub fn minimum_firmware(&self, manufacturer: u32) -> Option<u32> {
        self.keys.iter().filter(|key| key.manufacturer == manufacturer).map(|key| key.minimum_firmware).min()
    }

    /// Whether a credential under this key, for this firmware version, is good.
    pub fn accepts(&self, manufacturer: u32, key: &[u8], firmware_version: u32) -> bool {
        let is_key = |accepted: &&AcceptedKey| accepted.manufacturer == manufacturer && accepted.key == key;
        self.keys.iter().find(is_key).is_some_and(|accepted| firmware_version >= accepted.minimum_firmware)
    }

    fn check_limits(&self) -> Result<()> {
        let max_keys = Shape::ROSTER.capacity();
        if self.keys.len() > max_keys {
            return Err(Error::malformed(format!("a policy accepts at most {max_keys} manufacturer keys")));
        }
        if self.contexts.len() > MAX_CONTEXTS || self.contexts.iter().any(|name| name.len() > MAX_CONTEXT_BYTES) {
            return Err(Error::malformed(format!(
                "a policy names at most {MAX_CONTEXTS} verifier contexts, of at most {MAX_CONTEXT_BYTES} bytes each"
            )));
        }
        Ok(())
    }
}

/// A policy whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Policy {
    terms: Terms,
    revocation_root: Digest,
    revocations_digest: Digest,
    signed: proto::Signed,
}

impl Policy {
    pub(crate) fn verify(fleet: &Fleet, signed: proto::Signed) -> Result<Self> {
        let body: proto::Policy = signing::open(fleet.operator_key(), Purpose::Policy, fleet.id(), &signed)?;
        let accepted = |entry: proto::Manufacturer| AcceptedKey {
            manufacturer: entry.id,
            key: entry.key,
            minimum_firmware: entry.minimum_firmware,
        };
        let terms = Terms {
            sequence: body.sequence,
            from_round: body.from_round,
            board_key: fixed(&body.board_key, "board key")?,
            keys: body.manufacturers.into_iter().map(accepted).collect(),
            contexts: body.contexts,
        };
        terms.check_limits()?;
        Ok(Self {
            terms,
            revocation_root: fixed(&body.revocation_root, "revocation root")?,
            revocations_digest: fixed(&body.revocations_digest, "revocation list's digest")?,
            signed,
        })
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn revocation_root(&self) -> &Digest {
        &self.revocation_root
    }

    pub fn revocations_digest(&self) -> &Digest {
        &self.revocations_digest
    }

    /// Decodes a list that came apart from the policy, and checks that it is this policy's.
    pub fn adopt_revocations(&self, list: proto::Revocations) -> Result<Revocations> {
        let revocations = Revocations::from_proto(list)?;
        if revocations.digest() != self.revocations_digest {
            return Err(Error::invalid("the revocation list is not the one that the policy names"));
        }
        Ok(revocations)
    }

    pub(crate) fn digest(&self) -> Digest {
        sha256("policy", &[&self.signed.body])
    }

    pub(crate) fn signed(&self) -> &proto::Signed {
        &self.signed
    }
}

/// A policy with its revocation list.
#[derive(Clone, Debug)]
pub struct FullPolicy {
    pub policy: Policy,
    pub revocations: Revocations,
}

impl FullPolicy {
    pub(crate) fn sign(fleet: &Fleet, operator: &Secret, terms: Terms, revocations: Revocations) -> Result<Self> {
        terms.check_limits()?;
        revocations.check_limit()?;
        let revocation_root = GapTree::new(fleet.backend(), &terms.manufacturers(), &revocations).root();
        let entry = |key: AcceptedKey| proto::Manufacturer {
            id: key.manufacturer,
            key: key.key,
            minimum_firmware: key.minimum_firmware,
        };
        let body = proto::Policy {
            sequence: terms.sequence,
            from_round: terms.from_round,
            board_key: terms.board_key.into(),
            manufacturers: terms.keys.into_iter().map(entry).collect(),
            revocation_root: revocation_root.into(),
            revocations_digest: revocations.digest().into(),
            contexts: terms.contexts,
        };
        let policy = Policy::verify(fleet, signing::sign(operator, Purpose::Policy, fleet.id(), &body))?;
        Ok(Self { policy, revocations })
    }

    pub(crate) fn from_proto(fleet: &Fleet, file: proto::PolicyFile) -> Result<Self> {
        let policy = Policy::verify(fleet, required(file.policy, "policy")?)?;
        let revocations = policy.adopt_revocations(file.revocations.unwrap_or_default())?;
        Ok(Self { policy, revocations })
    }

    pub(crate) fn to_proto(&self) -> proto::PolicyFile {
        proto::PolicyFile { policy: Some(self.policy.signed.clone()), revocations: Some(self.revocations.to_proto()) }
    }
}
