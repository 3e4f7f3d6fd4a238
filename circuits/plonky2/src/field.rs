//! Conversions between bytes and the Goldilocks field.

use plonky2::field::types::{Field, Field64, PrimeField64};
use shoal_attest::Digest;
use shoal_prover::F;

/// Reads each eight bytes as a little-endian number, and reduces it.
pub fn reduce(block: &Digest) -> [F; 4] {
    std::array::from_fn(|index| F::from_noncanonical_u64(u64::from_le_bytes(block.as_chunks().0[index])))
}

pub fn to_digest(elements: &[F]) -> Digest {
    let words: [[u8; 8]; 4] = std::array::from_fn(|index| elements[index].to_canonical_u64().to_le_bytes());
    words.as_flattened().try_into().expect("four words fill a digest")
}

pub fn encode(elements: &[F]) -> Vec<u8> {
    elements.iter().flat_map(|element| element.to_canonical_u64().to_le_bytes()).collect()
}

/// The inverse of [`encode`]. A number from the field's order up would be a second encoding, and is refused.
pub fn decode<const N: usize>(bytes: &[u8]) -> Option<[F; N]> {
    let (words, []) = bytes.as_chunks() else { return None };
    let numbers = <[[u8; 8]; N]>::try_from(words).ok()?.map(u64::from_le_bytes);
    numbers.iter().all(|&number| number < F::ORDER).then(|| numbers.map(F::from_canonical_u64))
}
