//! What the Noir and Groth16 back ends share: the hash, the signature, and a witness as elements of BN254's scalar field.
//!
//! `docs/backends.md` gives the argument for their soundness.

pub mod field;
pub mod inputs;
#[cfg(test)]
mod model;
pub mod multiples;
pub mod poseidon;
pub mod rule;
pub mod schnorr;

use shoal_attest::Error;

/// The methods of `Backend` that need no proof system. Expand it within the trait's implementation.
#[macro_export]
macro_rules! hash_and_signature_methods {
    () => {
        fn hash_each(
            &self,
            domain: shoal_attest::hashing::Domain,
            width: usize,
            words: &[shoal_attest::hashing::Word],
        ) -> Vec<shoal_attest::Digest> {
            $crate::poseidon::hash_words(domain, width, words)
        }

        fn public_key(&self, secret: &shoal_attest::Secret) -> Vec<u8> {
            $crate::schnorr::PublicKey::of(secret).encode()
        }

        fn key_digest(&self, key: &[u8]) -> shoal_attest::Result<shoal_attest::Digest> {
            Ok($crate::field::to_digest($crate::schnorr::PublicKey::decode(key)?.digest()))
        }

        fn sign(&self, secret: &shoal_attest::Secret, message: &shoal_attest::Digest) -> Vec<u8> {
            $crate::schnorr::Signature::new(secret, message).encode()
        }

        fn verify_signature(
            &self,
            key: &[u8],
            message: &shoal_attest::Digest,
            signature: &[u8],
        ) -> shoal_attest::Result<()> {
            $crate::schnorr::PublicKey::decode(key)?.verify(message, signature)
        }
    };
}

/// Whether a prover checks its witness before it proves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prover {
    Honest,
    /// For tests of what the verifier refuses.
    Dishonest,
}

impl Prover {
    /// What becomes of a constraint that the witness does not satisfy.
    pub fn unsatisfied(self) -> Result<(), Error> {
        match self {
            Self::Honest => Err(Error::Prover("the witness does not satisfy the circuit".to_owned())),
            Self::Dishonest => Ok(()),
        }
    }
}
