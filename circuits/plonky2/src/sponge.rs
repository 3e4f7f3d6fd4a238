//! The hash function: a Poseidon sponge of rate 8, with the domain and the input's length in its capacity.

use plonky2::field::types::Field;
use rayon::prelude::*;
use shoal_attest::Digest;
use shoal_attest::hashing::{Domain, Word};
use shoal_prover::{F, permute_batch};

use crate::field;

pub const RATE: usize = 8;
pub const WIDTH: usize = 12;

/// Enough states to fill the vector lanes many times, and few enough to stay in the first-level cache.
const BATCH: usize = 128;

pub fn initial_state(domain: Domain, length: usize) -> [F; WIDTH] {
    let mut state = [F::ZERO; WIDTH];
    state[RATE] = F::from_canonical_u8(domain as u8);
    state[RATE + 1] = F::from_canonical_usize(length);
    state
}

/// The final state for each run of `length` elements. Its first [`RATE`] elements are the output.
pub fn absorb_each(domain: Domain, length: usize, elements: &[F]) -> Vec<[F; WIDTH]> {
    let mut states = vec![initial_state(domain, length); elements.len() / length];
    for offset in (0..length).step_by(RATE) {
        let block = offset..length.min(offset + RATE);
        for (state, input) in states.iter_mut().zip(elements.chunks_exact(length)) {
            state[..block.len()].copy_from_slice(&input[block.clone()]);
        }
        permute_batch(&mut states);
    }
    states
}

pub fn hash<const N: usize>(domain: Domain, elements: &[F]) -> [F; N] {
    const { assert!(N <= RATE) };
    let state = absorb_each(domain, elements.len(), elements)[0];
    std::array::from_fn(|index| state[index])
}

/// Hashes each run of `width` words, on all cores if there are many.
pub fn hash_words(domain: Domain, width: usize, words: &[Word]) -> Vec<Digest> {
    let hash_batch = |words: &[Word]| -> Vec<Digest> {
        let mut elements = Vec::with_capacity(4 * words.len());
        for word in words {
            match word {
                Word::Number(number) => elements.push(F::from_canonical_u64(*number)),
                Word::Block(block) => elements.extend(field::reduce(block)),
            }
        }
        let length = elements.len() / (words.len() / width);
        absorb_each(domain, length, &elements).iter().map(|state| field::to_digest(state)).collect()
    };
    if words.len() <= 8 * BATCH * width {
        words.chunks(BATCH * width).flat_map(hash_batch).collect()
    } else {
        words.par_chunks(BATCH * width).with_min_len(4).flat_map_iter(hash_batch).collect()
    }
}
