//! The Plonky2 back end: attestation and merge circuits over the curve ecGFp5.
//!
//! `docs/circuits.md` describes them, and `docs/threat-model.md` argues that they are sound.

mod cache;
mod circuits;
mod curve;
mod field;
#[cfg(test)]
mod forgeries;
mod gadgets;
mod pinned;
mod proving;
#[cfg(test)]
mod refusals;
mod rules;
mod sponge;
mod verifying;

use shoal_attest::backend::{Backend, BackendKind, Part, Work};
use shoal_attest::hashing::{Domain, Word};
use shoal_attest::witness::Witness;
use shoal_attest::{Digest, Error, Result, Secret, Tag};

use crate::circuits::merge::Child;
use crate::curve::schnorr::{self, Signature};
use crate::curve::{Point, tag_map};
use crate::pinned::PINS;
#[doc(hidden)]
pub use crate::pinned::generate as generate_pinned_files;
use crate::proving::Prover;
#[doc(hidden)]
pub use crate::verifying::aggregate_tags;

pub struct Plonky2 {
    prover: Prover,
}

impl Default for Plonky2 {
    fn default() -> Self {
        Self { prover: Prover::Honest }
    }
}

pub mod danger {
    /// A back end whose prover skips all its checks, for tests of what the verifier refuses. Its verifier is the usual one.
    pub fn dishonest() -> super::Plonky2 {
        super::Plonky2 { prover: super::Prover::Dishonest }
    }
}

impl Backend for Plonky2 {
    fn kind(&self) -> BackendKind {
        BackendKind::Plonky2
    }

    fn hash_each(&self, domain: Domain, width: usize, words: &[Word]) -> Vec<Digest> {
        sponge::hash_words(domain, width, words)
    }

    fn public_key(&self, secret: &Secret) -> Vec<u8> {
        field::encode(&schnorr::public_key(secret).elements())
    }

    fn key_digest(&self, key: &[u8]) -> Result<Digest> {
        Ok(field::to_digest(&schnorr::key_digest(&decode_key(key)?)))
    }

    fn sign(&self, secret: &Secret, message: &Digest) -> Vec<u8> {
        schnorr::sign(secret, message).encode()
    }

    fn verify_signature(&self, key: &[u8], message: &Digest, signature: &[u8]) -> Result<()> {
        let key = decode_key(key)?;
        match Signature::decode(signature) {
            Some(signature) if schnorr::verify(&key, message, &signature) => Ok(()),
            _ => Err(Error::invalid("the manufacturer's signature does not hold")),
        }
    }

    fn prepare(&self, work: Work) -> Result<()> {
        proving::prepare(work)
    }

    fn attest(&self, context: &Digest, witness: &Witness, tag: &Tag) -> Result<Vec<u8>> {
        self.prepare(Work { attest: true, merge: false })?;
        let attestation = self.prover.attestation(context, witness, tag)?;
        Ok(self.prover.wrapper(&attestation, tag_map::lift(field::reduce(tag)), &PINS.merge_key)?.to_bytes())
    }

    fn merge(&self, _context: &Digest, left: &Part, right: &Part) -> Result<Vec<u8>> {
        let proofs = [verifying::decode(&left.proof)?, verifying::decode(&right.proof)?];
        let child = |proof, part| Child {
            proof,
            key: &verifying::verifier_of(part).verifier_only,
            is_merge: part.tags.len() != 1,
        };
        Ok(self.prover.merge([child(&proofs[0], left), child(&proofs[1], right)])?.to_bytes())
    }

    fn verify(&self, context: &Digest, part: &Part) -> Result<()> {
        verifying::verify(context, part)
    }
}

fn decode_key(key: &[u8]) -> Result<Point> {
    let point = field::decode(key).and_then(Point::from_elements);
    point.ok_or_else(|| Error::malformed("a manufacturer's key is not a point of the group"))
}

fn prover_error(cause: impl ToString) -> Error {
    Error::Prover(cause.to_string())
}
