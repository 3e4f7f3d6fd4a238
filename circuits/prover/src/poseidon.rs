//! The Poseidon permutation in lanes.
//!
//! Its linear layer is a circulant of size 12 = 4 · 3, plus 8 in the top corner. A four-point Fourier transform splits
//! the circulant into convolutions of size three with tiny coefficients. The 22 partial rounds change one word only,
//! so they stay in the transformed domain, and their round constants are gathered onto that word.

use plonky2::field::types::Field64;
use plonky2::hash::poseidon::{
    ALL_ROUND_CONSTANTS, HALF_N_FULL_ROUNDS, N_PARTIAL_ROUNDS, N_ROUNDS, Poseidon, SPONGE_WIDTH,
};

use crate::F;
use crate::lanes::{Arithmetic, BLOCK, Backend, Constant, Element, dispatch};

pub(crate) const WIDTH: usize = SPONGE_WIDTH;

/// States permuted together. One S-box is a chain of dependent products, and four fill the processor's pipes.
pub(crate) const TOGETHER: usize = 4;

pub(crate) type States<E> = [[E; WIDTH]; TOGETHER];

const PARTIAL_ROUNDS: std::ops::Range<usize> = HALF_N_FULL_ROUNDS..HALF_N_FULL_ROUNDS + N_PARTIAL_ROUNDS;
const CORNER: i32 = F::MDS_MATRIX_DIAG[0] as i32;

/// In partial rounds only the first constant counts: the others have been carried forward through the linear layer.
static ROUND_CONSTANTS: [[Constant; WIDTH]; N_ROUNDS] = {
    const ORDER: u128 = F::ORDER as u128;
    let mut constants = [[Constant::new(0); WIDTH]; N_ROUNDS];
    let mut owed = [0; WIDTH];
    let mut round = 0;
    while round < N_ROUNDS {
        let partial = PARTIAL_ROUNDS.start <= round && round < PARTIAL_ROUNDS.end;
        let mut carried = [0; WIDTH];
        let mut word = 0;
        while word < WIDTH {
            let total = (owed[word] + ALL_ROUND_CONSTANTS[round * WIDTH + word] as u128) % ORDER;
            constants[round][word] = Constant::new(total as u64);
            let mut target = 0;
            while partial && word > 0 && target < WIDTH {
                carried[target] += total * F::MDS_MATRIX_CIRC[(WIDTH + word - target) % WIDTH] as u128;
                target += 1;
            }
            word += 1;
        }
        owed = carried;
        round += 1;
    }
    constants
};

/// Applies the library's Poseidon permutation to each state, in vector lanes on the calling thread.
pub fn permute_batch(states: &mut [[F; WIDTH]]) {
    permute_batch_on(Backend::selected_or_widest(), states);
}

pub(crate) fn permute_batch_on(backend: Backend, states: &mut [[F; WIDTH]]) {
    dispatch!(backend, permute_rows(states));
}

#[inline(always)]
fn permute_rows<A: Arithmetic>(arithmetic: A, rows: &mut [[F; WIDTH]]) {
    let lanes = BLOCK / A::PARTS;
    let mut blocks = [[[0; BLOCK]; WIDTH]; TOGETHER];
    let mut states = [[arithmetic.zero(); WIDTH]; TOGETHER];
    for rows in rows.chunks_mut(lanes * TOGETHER) {
        for (index, row) in rows.iter().enumerate() {
            for (block, word) in blocks[index / lanes].iter_mut().zip(row) {
                block[index % lanes] = word.0;
            }
        }
        for (word, block) in states.as_flattened_mut().iter_mut().zip(blocks.as_flattened()) {
            *word = arithmetic.load(block, 0);
        }
        permute(arithmetic, &mut states);
        for (word, block) in states.as_flattened().iter().zip(blocks.as_flattened_mut()) {
            arithmetic.store(*word, block, 0);
        }
        for (index, row) in rows.iter_mut().enumerate() {
            for (block, word) in blocks[index / lanes].iter().zip(row) {
                word.0 = block[index % lanes];
            }
        }
    }
}

/// Permutes the states. Their words need not be reduced, and do not come out reduced.
#[inline(never)]
pub(crate) fn permute<A: Arithmetic>(arithmetic: A, states: &mut States<A::Element>) {
    arithmetic.enter(
        #[inline(always)]
        || permute_tapped(arithmetic, states, &mut Untapped),
    );
}

/// Sees the input of each S-box after the first round, in order, and may replace it.
pub(crate) trait Tap<E> {
    fn tap(&mut self, inputs: &mut [E; TOGETHER]);
}

struct Untapped;

impl<E> Tap<E> for Untapped {
    #[inline(always)]
    fn tap(&mut self, _: &mut [E; TOGETHER]) {}
}

#[inline(always)]
pub(crate) fn permute_tapped<A: Arithmetic>(
    arithmetic: A,
    states: &mut States<A::Element>,
    tap: &mut impl Tap<A::Element>,
) {
    for round in (0..PARTIAL_ROUNDS.start).chain(PARTIAL_ROUNDS.end..N_ROUNDS) {
        for (word, constant) in ROUND_CONSTANTS[round].iter().enumerate() {
            let mut words = [arithmetic.constant(constant); TOGETHER];
            for index in 0..TOGETHER {
                words[index] = states[index][word] + words[index];
            }
            if round > 0 {
                tap.tap(&mut words);
            }
            let words = seventh_powers(words);
            for index in 0..TOGETHER {
                states[index][word] = words[index];
            }
        }
        if round + 1 == PARTIAL_ROUNDS.start {
            partial_rounds(arithmetic, states, tap);
        } else {
            for state in &mut *states {
                *state = linear_layer(state);
            }
        }
    }
}

/// Runs from the S-boxes of the last full round before the partial rounds to the constants of the first one after.
#[inline(always)]
fn partial_rounds<A: Arithmetic>(arithmetic: A, states: &mut States<A::Element>, tap: &mut impl Tap<A::Element>) {
    let mut spectra = [Spectrum([[arithmetic.zero(); 3]; 4]); TOGETHER];
    let mut powers = [arithmetic.zero(); TOGETHER];
    for index in 0..TOGETHER {
        spectra[index] = Spectrum::of(&states[index]).convolve();
        powers[index] = states[index][0];
    }
    for round in PARTIAL_ROUNDS {
        let constant = arithmetic.constant(&ROUND_CONSTANTS[round][0]);
        let mut firsts = powers;
        for index in 0..TOGETHER {
            firsts[index] = spectra[index].first_word();
            powers[index] = powers[index].times_add(CORNER, constant) + firsts[index];
        }
        tap.tap(&mut powers);
        powers = seventh_powers(powers);
        for (index, spectrum) in spectra.iter_mut().enumerate() {
            let next = spectrum.with_first_word_raised(powers[index] - firsts[index]).convolve();
            // A round adds eight bits, so the limbs have room for two.
            *spectrum = if round % 2 == 0 { next.reduce() } else { next };
        }
    }
    for index in 0..TOGETHER {
        states[index] = spectra[index].words(powers[index]);
    }
}

#[inline(always)]
fn seventh_powers<E: Element>(mut words: [E; TOGETHER]) -> [E; TOGETHER] {
    for word in &mut words {
        *word = word.reduce();
    }
    let mut squares = words;
    for square in &mut squares {
        *square = square.square();
    }
    for index in 0..TOGETHER {
        words[index] = words[index] * squares[index];
        squares[index] = squares[index].square();
    }
    for index in 0..TOGETHER {
        words[index] = words[index] * squares[index];
    }
    words
}

#[inline(always)]
pub(crate) fn linear_layer<E: Element>(state: &[E; WIDTH]) -> [E; WIDTH] {
    Spectrum::of(state).convolve().words(state[0])
}

/// The four-point transforms of three interleaved quarters of a state: their sums, their alternating sums, and the
/// real and imaginary parts of their sums with powers of i.
///
/// [`Spectrum::convolve`] leaves out the factors 64, 4, 2 and 2 of these rows, so that the way back needs no division.
#[derive(Clone, Copy)]
struct Spectrum<E>([[E; 3]; 4]);

/// Word 3m + 4t (mod 12) is at position m of transform t, which makes the circulant a two-dimensional convolution.
const POSITIONS: [[usize; 4]; 3] = [[0, 3, 6, 9], [4, 7, 10, 1], [8, 11, 2, 5]];

impl<E: Element> Spectrum<E> {
    #[inline(always)]
    fn of(state: &[E; WIDTH]) -> Self {
        let [mut sums, mut alternating, mut real, mut imaginary] = [[state[0]; 3]; 4];
        for (index, [first, second, third, fourth]) in POSITIONS.into_iter().enumerate() {
            let (even, odd) = (state[first] + state[third], state[second] + state[fourth]);
            sums[index] = even + odd;
            alternating[index] = even - odd;
            real[index] = state[first] - state[third];
            imaginary[index] = state[second] - state[fourth];
        }
        Self([sums, alternating, real, imaginary])
    }

    /// Multiplies by the circulant, whose rows here are (1, 1, 2), (−1, 2, 8) and (2 + i, −16 + i, −1 + 4i).
    #[inline(always)]
    fn convolve(mut self) -> Self {
        let [sums, alternating, real, imaginary] = self.0;
        let total = sums[0] + sums[1] + sums[2];
        // The complex row is (−1 + i)·(1, 1, 1) + 3·(1, −5, i).
        let (total_real, total_imaginary) = (real[0] + real[1] + real[2], imaginary[0] + imaginary[1] + imaginary[2]);
        let (common_real, common_imaginary) = (-(total_real + total_imaginary), total_real - total_imaginary);
        for here in 0..3 {
            let (next, last) = ((here + 1) % 3, (here + 2) % 3);
            self.0[0][here] = total + sums[last];
            self.0[1][here] = alternating[last].times_add(8, alternating[next].times_add(2, -alternating[here]));
            self.0[2][here] = real[next].times_add(-5, real[here] - imaginary[last]).times_add(3, common_real);
            self.0[3][here] =
                imaginary[next].times_add(-5, imaginary[here] + real[last]).times_add(3, common_imaginary);
        }
        self
    }

    /// The state after a convolution, with the corner's share of `first_input` added.
    #[inline(always)]
    fn words(self, first_input: E) -> [E; WIDTH] {
        let [sums, alternating, real, imaginary] = self.0;
        let mut state = [first_input; WIDTH];
        for (index, [first, second, third, fourth]) in POSITIONS.into_iter().enumerate() {
            let even = sums[index].times_add(16, alternating[index]);
            let odd = sums[index].times_add(16, -alternating[index]);
            state[first] = even + real[index];
            state[second] = odd + imaginary[index];
            state[third] = even - real[index];
            state[fourth] = odd - imaginary[index];
        }
        state[0] = first_input.times_add(CORNER, state[0]);
        state
    }

    /// The first word after a convolution, without the corner's share.
    #[inline(always)]
    fn first_word(&self) -> E {
        self.0[0][0].times_add(16, self.0[1][0] + self.0[2][0])
    }

    /// Turns the result of one convolution into the input of the next, with `change` added to the first word.
    #[inline(always)]
    fn with_first_word_raised(mut self, change: E) -> Self {
        for (row, factor) in [64, 4, 2].into_iter().enumerate() {
            let [first, second, third] = self.0[row];
            self.0[row] = [first.times_add(factor, change), second.times(factor), third.times(factor)];
        }
        for word in &mut self.0[3] {
            *word = word.times(2);
        }
        self
    }

    #[inline(always)]
    fn reduce(mut self) -> Self {
        for word in self.0.as_flattened_mut() {
            *word = word.reduce();
        }
        self
    }
}
