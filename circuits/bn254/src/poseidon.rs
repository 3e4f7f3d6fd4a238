//! The hash function: a sponge of rate 3 over Barretenberg's Poseidon2, with the domain and the input's length in its
//! capacity. It is written once, for field elements and for the wires of a circuit.

use std::array::from_fn;
use std::sync::LazyLock;

use ark_ff::{AdditiveGroup, BigInt, BigInteger, Field, MontFp, PrimeField};
use rayon::prelude::*;
use shoal_attest::Digest;
use shoal_attest::hashing::{Domain, Word};

use crate::field::{self, Fr, Linear};

const WIDTH: usize = 4;
const RATE: usize = 3;
/// As many again follow the partial rounds.
const OPENING_ROUNDS: usize = 4;
const PARTIAL_ROUNDS: usize = 56;

/// Fewer hashes than this are not worth another thread.
const BATCH: usize = 64;

/// The partial rounds' matrix is all ones, plus this diagonal.
pub(crate) const DIAGONAL: [Fr; WIDTH] = [
    MontFp!("0x10dc6e9c006ea38b04b1e03b4bd9490c0d03f98929ca1d7fb56821fd19d3b6e7"),
    MontFp!("0x0c28145b6a44df3e0149b3d0a30b3bb599df9756d4dd9b84a86b38cfb45a740b"),
    MontFp!("0x00544b8338791518b2c7645a50392798b21f75bb60e3596170067d00141cac15"),
    MontFp!("0x222c01175718386f2e2e82eb122789e352e105a3b8fa852613bc534433ee428b"),
];

struct RoundConstants {
    opening: [[Fr; WIDTH]; OPENING_ROUNDS],
    partial: [Fr; PARTIAL_ROUNDS],
    closing: [[Fr; WIDTH]; OPENING_ROUNDS],
}

/// Drawn from the Grain register, as the Poseidon paper prescribes.
static ROUND_CONSTANTS: LazyLock<RoundConstants> = LazyLock::new(|| {
    let bits = Fr::MODULUS_BIT_SIZE as usize;
    let seed =
        [(1, 2), (0, 4), (bits, 12), (WIDTH, 12), (2 * OPENING_ROUNDS, 10), (PARTIAL_ROUNDS, 10), ((1 << 30) - 1, 30)];
    let mut register = seed.into_iter().fold(0u128, |register, (value, width)| register << width | value as u128);
    let mut step = || {
        let bit = [0, 13, 23, 38, 51, 62].into_iter().fold(0, |bit, tap| bit ^ (register >> (79 - tap))) & 1;
        register = register << 1 | bit;
        bit == 1
    };
    let pairs = std::iter::repeat_with(|| (step(), step())).skip(80);
    let mut stream = pairs.filter_map(|(is_kept, bit)| is_kept.then_some(bit));
    let mut draw = || loop {
        let candidate: Vec<bool> = stream.by_ref().take(bits).collect();
        if let Some(constant) = Fr::from_bigint(BigInt::from_bits_be(&candidate)) {
            return constant;
        }
    };
    RoundConstants {
        opening: from_fn(|_| from_fn(|_| draw())),
        partial: from_fn(|_| draw()),
        closing: from_fn(|_| from_fn(|_| draw())),
    }
});

pub fn hash(domain: Domain, inputs: &[Fr]) -> Fr {
    hash_with(domain, inputs, fifth_power)
}

/// The same hash of a circuit's wires, given the one step that is not linear.
pub fn hash_with<Wire: Linear>(domain: Domain, inputs: &[Wire], fifth_power: impl FnMut(&Wire) -> Wire) -> Wire {
    sponge(domain as u8, inputs, fifth_power)
}

/// Barretenberg's own hash, which is this sponge with no domain.
pub fn barretenberg_hash(inputs: &[Fr]) -> Fr {
    sponge(0, inputs, fifth_power)
}

/// Hashes each run of `width` words, on all cores if there are many.
pub fn hash_words(domain: Domain, width: usize, words: &[Word]) -> Vec<Digest> {
    let element = |word: &Word| match word {
        Word::Number(number) => Fr::from(*number),
        Word::Block(block) => field::reduce(block),
    };
    let hash_run = |run: &[Word]| {
        let elements = zeroize::Zeroizing::new(run.iter().map(element).collect::<Vec<_>>());
        field::to_digest(hash(domain, &elements))
    };
    if words.len() < 2 * BATCH * width {
        words.chunks(width).map(hash_run).collect()
    } else {
        words.par_chunks(width).with_min_len(BATCH).map(hash_run).collect()
    }
}

#[inline(always)]
fn fifth_power(value: &Fr) -> Fr {
    value.square().square() * value
}

fn sponge<Wire: Linear>(domain: u8, inputs: &[Wire], mut fifth_power: impl FnMut(&Wire) -> Wire) -> Wire {
    let capacity = Fr::from((inputs.len() as u128) << 64 | u128::from(domain));
    let mut state = [Fr::ZERO, Fr::ZERO, Fr::ZERO, capacity].map(Wire::constant);
    for block in inputs.chunks(RATE) {
        for (cell, input) in state.iter_mut().zip(block) {
            *cell = cell.plus(input);
        }
        permute(&mut state, &mut fifth_power);
    }
    let [output, ..] = state;
    output
}

fn permute<Wire: Linear>(state: &mut [Wire; WIDTH], fifth_power: &mut impl FnMut(&Wire) -> Wire) {
    let RoundConstants { opening, partial, closing } = &*ROUND_CONSTANTS;
    mix(state);
    full_rounds(state, opening, fifth_power);
    for constant in partial {
        state[0] = fifth_power(&state[0].plus(&Wire::constant(*constant)));
        let sum = state[1].plus(&state[2]).plus(&state[3]).plus(&state[0]);
        for (cell, factor) in state.iter_mut().zip(DIAGONAL) {
            *cell = cell.times(factor).plus(&sum);
        }
    }
    full_rounds(state, closing, fifth_power);
}

fn full_rounds<Wire: Linear>(
    state: &mut [Wire; WIDTH],
    rounds: &[[Fr; WIDTH]],
    fifth_power: &mut impl FnMut(&Wire) -> Wire,
) {
    for constants in rounds {
        for (cell, constant) in state.iter_mut().zip(constants) {
            *cell = fifth_power(&cell.plus(&Wire::constant(*constant)));
        }
        mix(state);
    }
}

/// Multiplies by the rows (5 7 1 3), (4 6 1 1), (1 3 5 7) and (1 1 4 6).
fn mix<Wire: Linear>(state: &mut [Wire; WIDTH]) {
    let double = |value: &Wire| value.plus(value);
    let (upper, lower) = (state[0].plus(&state[1]), state[2].plus(&state[3]));
    let (with_second, with_fourth) = (double(&state[1]).plus(&lower), double(&state[3]).plus(&upper));
    let second = double(&double(&upper)).plus(&with_second);
    let fourth = double(&double(&lower)).plus(&with_fourth);
    *state = [with_fourth.plus(&second), second, with_second.plus(&fourth), fourth];
}

#[cfg(test)]
mod tests {
    use acir::FieldElement;

    use super::*;

    #[test]
    fn the_permutation_is_noirs() {
        let mut state = [0, 1, -1, 7].map(Fr::from);
        for _ in 0..8 {
            let expected = bn254_blackbox_solver::poseidon2_permutation(&state.map(FieldElement::from_repr)).unwrap();
            permute(&mut state, &mut fifth_power);
            assert_eq!(state.map(FieldElement::from_repr), *expected);
        }
    }

    #[test]
    fn domains_and_lengths_are_kept_apart() {
        assert_ne!(hash(Domain::Tag, &[Fr::ONE]), hash(Domain::Credential, &[Fr::ONE]));
        assert_ne!(hash(Domain::Tag, &[Fr::ONE]), hash(Domain::Tag, &[Fr::ONE, Fr::ZERO]));
    }
}
