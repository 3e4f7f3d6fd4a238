//! The proof of work that comes before FRI's queries, with one candidate in each lane.

use plonky2::field::types::Field;
use plonky2::hash::poseidon::SPONGE_RATE;
use rayon::prelude::*;

use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, dispatch};
use crate::poseidon::{TOGETHER, WIDTH, permute};
use crate::{Error, F, Transcript};

const BLOCKS_PER_TASK: usize = 8 * TOGETHER;

/// Finds an element after which the transcript's next challenge begins with `zero_bits` zeros.
pub(crate) fn grind(backend: Backend, transcript: &Transcript, zero_bits: u32) -> Result<F, Error> {
    let (pending, sponge) = (transcript.input_buffer(), transcript.sponge_state());
    let state = std::array::from_fn(|word| Constant::from(*pending.get(word).unwrap_or(&sponge.as_ref()[word])));
    // The element is public. Counted from zero, it would show how many threads shared the search.
    let start = rand::random::<u64>() >> 1;
    let found = (0..u32::MAX).into_par_iter().find_map_any(|task| {
        let first = start + u64::from(task) * (BLOCKS_PER_TASK * BLOCK) as u64;
        let mut blocks = [[0; BLOCK]; BLOCKS_PER_TASK];
        blocks.as_flattened_mut().iter_mut().zip(first..).for_each(|(word, candidate)| *word = candidate);
        dispatch!(backend, replace_by_challenges(&state, pending.len(), &mut blocks));
        let mut challenges = blocks.as_flattened().iter().zip(first..);
        challenges.find(|(challenge, _)| challenge.leading_zeros() >= zero_bits).map(|(_, candidate)| candidate)
    });
    found.map(F::from_canonical_u64).ok_or(Error::UnluckyChallenge)
}

#[inline(always)]
fn replace_by_challenges<A: Arithmetic>(
    arithmetic: A,
    state: &[Constant; WIDTH],
    position: usize,
    candidates: &mut [Block; BLOCKS_PER_TASK],
) {
    let mut states = [[arithmetic.zero(); WIDTH]; TOGETHER];
    for blocks in candidates.chunks_exact_mut(TOGETHER) {
        for part in 0..A::PARTS {
            for (words, block) in states.iter_mut().zip(&*blocks) {
                for (word, constant) in words.iter_mut().zip(state) {
                    *word = arithmetic.constant(constant);
                }
                words[position] = arithmetic.load(block, part);
            }
            permute(arithmetic, &mut states);
            for (words, block) in states.iter().zip(&mut *blocks) {
                arithmetic.store(words[SPONGE_RATE - 1], block, part);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_search_starts_somewhere_else() {
        let [first, second] =
            [(); 2].map(|()| grind(Backend::selected().unwrap(), &Transcript::new(), 4).unwrap().0 >> 40);
        assert!(first != second);
    }
}
