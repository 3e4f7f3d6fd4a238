//! What a proof system supplies: a hash function and a signature scheme that suit its circuits, and the proofs.

use std::str::FromStr;

use serde::Deserialize;

use crate::hashing::{Domain, Word};
use crate::witness::Witness;
use crate::{Digest, Error, Result, Secret, Tag};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum BackendKind {
    Plonky2,
}

impl BackendKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plonky2 => "plonky2",
        }
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "plonky2" => Ok(Self::Plonky2),
            _ => Err(Error::usage(format!("this release has no back end named {name:?}; it has plonky2"))),
        }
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

/// The kinds of proof that a process is going to make.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub attest: bool,
    pub merge: bool,
}

/// A proof system. `context` is always [`Statement::context`](crate::statement::Statement::context).
pub trait Backend: Send + Sync {
    fn kind(&self) -> BackendKind;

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
