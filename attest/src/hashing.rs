//! Every hash that a circuit recomputes, written once for all back ends.

use sha2::{Digest as _, Sha256};

use crate::backend::Backend;
use crate::{Digest, Secret, Tag};

/// Numbers in hashes are below this, so that they fit every back end's field, and differences cannot wrap.
pub const NUMBER_BITS: usize = 62;

/// Keeps the uses of the back end's hash function apart. The values are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    RoundContext = 1,
    RosterLeaf = 2,
    RosterNode = 3,
    GapLeaf = 4,
    GapNode = 5,
    ResponseLeaf = 6,
    ResponseNode = 7,
    Credential = 8,
    TagKeyCommitment = 9,
    Tag = 10,
    ManufacturerKey = 11,
    SignatureChallenge = 12,
    TagToGroup = 13,
    VerifyingKey = 14,
    Generator = 15,
}

/// One input of the back end's hash function.
#[derive(Clone, Copy)]
pub enum Word {
    /// Below 2^[`NUMBER_BITS`].
    Number(u64),
    /// A digest or a random value, which the back end reduces into its field.
    Block(Digest),
}

pub fn hash(backend: &dyn Backend, domain: Domain, words: &[Word]) -> Digest {
    backend.hash_each(domain, words.len(), words)[0]
}

/// What the manufacturer signs in the place of the tag key, which it need never see (paper, Appendix E).
pub fn tag_key_commitment(backend: &dyn Backend, tag_key: &Secret) -> Digest {
    hash(backend, Domain::TagKeyCommitment, &[Word::Block(*tag_key.expose())])
}

/// The tag of each key. The challenge is no input, so that a device has one tag a round whatever it was shown.
pub fn tags<'a>(
    backend: &dyn Backend,
    tag_keys: impl IntoIterator<Item = &'a Secret>,
    fleet: &Digest,
    round: u64,
    verifier_context: &Digest,
) -> Vec<Tag> {
    let words = |key: &Secret| {
        [Word::Block(*key.expose()), Word::Block(*fleet), Word::Number(round), Word::Block(*verifier_context)]
    };
    backend.hash_each(Domain::Tag, 4, &tag_keys.into_iter().flat_map(words).collect::<Vec<_>>())
}

/// SHA-256 for one purpose outside the circuit. Only the last input may vary in length.
pub(crate) fn sha256(purpose: &str, inputs: &[&[u8]]) -> Digest {
    let mut hasher = Sha256::new().chain_update("shoal v1 ").chain_update(purpose).chain_update([0]);
    inputs.iter().for_each(|input| hasher.update(input));
    hasher.finalize().into()
}
