//! What a proof system supplies: a hash function and a signature scheme that suit its circuits, and the proofs.

use std::str::FromStr;

use serde::Deserialize;
use shoal_proto::store::v1 as proto;

use crate::hashing::{Domain, Word};
use crate::witness::Witness;
use crate::{Digest, Error, Result, Secret, Tag};

/// Lies beside `fleet.pub` in the fleet's folder and each device's, for a back end that has one. It is no secret.
pub const PROVING_KEY_FILE: &str = "proving.key";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum BackendKind {
    Plonky2,
    Noir,
    Groth16,
}

impl BackendKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plonky2 => "plonky2",
            Self::Noir => "noir",
            Self::Groth16 => "groth16",
        }
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Plonky2, Self::Noir, Self::Groth16].into_iter().find(|kind| kind.name() == name);
        found.ok_or_else(|| {
            Error::usage(format!("there is no back end named {name:?}: choose plonky2, noir or groth16"))
        })
    }
}

impl TryFrom<String> for BackendKind {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

/// One proof, and the tags of the devices that it claims to cover, in strictly ascending order.
#[derive(Clone, PartialEq, Eq)]
pub struct Part {
    pub proof: Vec<u8>,
    pub tags: Vec<Tag>,
}

impl Part {
    pub fn to_proto(&self) -> proto::Part {
        proto::Part { proof: self.proof.clone(), tags: self.tags.as_flattened().into() }
    }
}

/// The kinds of proof that a process is going to make.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub attest: bool,
    pub merge: bool,
}

/// A proof system. `context` is always [`Statement::context`](crate::statement::Statement::context).
pub trait Backend: Send + Sync {
    fn kind(&self) -> BackendKind;

    /// The verifying key that `fleet.pub` pins, where each fleet has its own.
    fn fleet_verifying_key(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The contents of [`PROVING_KEY_FILE`], where each fleet has its own.
    fn fleet_proving_key(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Whether [`merge`](Self::merge) can work on this machine. If not, bundles are only put side by side.
    fn can_merge(&self) -> bool {
        true
    }

    /// Hashes each run of `width` words. All runs have the same sequence of word types.
    fn hash_each(&self, domain: Domain, width: usize, words: &[Word]) -> Vec<Digest>;

    /// A manufacturer's public key.
    fn public_key(&self, secret: &Secret) -> Vec<u8>;

    /// The digest that stands for a manufacturer's key in the circuit. Refuses what is not a valid key.
    fn key_digest(&self, key: &[u8]) -> Result<Digest>;

    fn sign(&self, secret: &Secret, message: &Digest) -> Vec<u8>;

    fn verify_signature(&self, key: &[u8], message: &Digest, signature: &[u8]) -> Result<()>;

    /// Loads or builds circuits now, instead of within the first proof.
    fn prepare(&self, work: Work) -> Result<()>;

    /// Proves, in zero knowledge, that `witness` satisfies the statement and has this `tag`.
    fn attest(&self, context: &Digest, witness: &Witness, tag: &Tag) -> Result<Vec<u8>>;

    /// Proves that both parts are valid. The result covers the union of their tags.
    fn merge(&self, context: &Digest, left: &Part, right: &Part) -> Result<Vec<u8>>;

    /// Checks that the proof holds under the pinned keys and covers exactly the listed tags, and that each tag is in
    /// its one encoding. The caller checks that they are distinct.
    fn verify(&self, context: &Digest, part: &Part) -> Result<()>;
}
