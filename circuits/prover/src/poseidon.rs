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

/// States permuted together: one for each stage of [`Sboxes`].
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

/// Sees the input of each S-box after the first round, and may replace it. A state's S-boxes are counted from there.
pub(crate) trait Tap<E> {
    fn tap(&mut self, state: usize, sbox: usize, input: E) -> E;
}

struct Untapped;

impl<E> Tap<E> for Untapped {
    #[inline(always)]
    fn tap(&mut self, _: usize, _: usize, input: E) -> E {
        input
    }
}

/// Seventh powers on an assembly line. One power is a chain of dependent products, which would leave the processor
/// waiting; the stages here work on different words.
struct Sboxes<E> {
    reduced: E,
    first_and_second: [E; 2],
    third_and_fourth: [E; 2],
}

impl<E: Element> Sboxes<E> {
    #[inline(always)]
    fn idle(zero: E) -> Self {
        Self { reduced: zero, first_and_second: [zero; 2], third_and_fourth: [zero; 2] }
    }

    /// Returns the power of the word that was fed three calls ago.
    #[inline(always)]
    fn feed(&mut self, word: E) -> E {
        let ([first, second], [third, fourth]) = (self.first_and_second, self.third_and_fourth);
        let seventh = third * fourth;
        self.third_and_fourth = [(first * second), second.square()];
        self.first_and_second = [self.reduced, self.reduced.square()];
        self.reduced = word.reduce();
        seventh
    }
}

#[inline(always)]
pub(crate) fn permute_tapped<A: Arithmetic>(
    arithmetic: A,
    states: &mut States<A::Element>,
    tap: &mut impl Tap<A::Element>,
) {
    let mut squares = *states;
    for round in (0..PARTIAL_ROUNDS.start).chain(PARTIAL_ROUNDS.end..N_ROUNDS) {
        // Short passes over all words keep many independent products in flight.
        for (index, state) in states.iter_mut().enumerate() {
            for (position, (word, constant)) in state.iter_mut().zip(&ROUND_CONSTANTS[round]).enumerate() {
                let input = *word + arithmetic.constant(constant);
                *word = if round > 0 { tap.tap(index, sboxes_before(round) + position, input) } else { input }.reduce();
            }
        }
        let (words, squares) = (states.as_flattened_mut(), squares.as_flattened_mut());
        for (word, square) in words.iter().zip(&mut *squares) {
            *square = word.square();
        }
        for (word, square) in words.iter_mut().zip(&mut *squares) {
            (*word, *square) = (*word * *square, square.square());
        }
        for (cube, fourth) in words.iter_mut().zip(squares) {
            *cube = *cube * *fourth;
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

/// The S-boxes between the first round and this one.
#[inline(always)]
fn sboxes_before(round: usize) -> usize {
    let partial = round.clamp(PARTIAL_ROUNDS.start, PARTIAL_ROUNDS.end) - PARTIAL_ROUNDS.start;
    (round - 1 - partial) * WIDTH + partial
}

/// Runs from the S-boxes of the last full round before the partial rounds to the constants of the first one after.
#[inline(always)]
fn partial_rounds<A: Arithmetic>(arithmetic: A, states: &mut States<A::Element>, tap: &mut impl Tap<A::Element>) {
    let mut spectra = [Spectrum([[arithmetic.zero(); 3]; 4]); TOGETHER];
    for (spectrum, state) in spectra.iter_mut().zip(&*states) {
        *spectrum = Spectrum::of(state).convolve();
    }
    let mut sboxes = Sboxes::idle(arithmetic.zero());
    let mut firsts = [arithmetic.zero(); TOGETHER];
    let mut power = arithmetic.zero();
    // Each state's power comes off the line just before its next turn.
    for step in 0..(N_PARTIAL_ROUNDS + 1) * TOGETHER {
        let (done, state) = (step / TOGETHER, step % TOGETHER);
        let spectrum = &mut spectra[state];
        if done == 0 {
            power = states[state][0];
        } else if done % 2 == 0 {
            spectrum.advance::<false>(power - firsts[state]);
        } else {
            // A round adds eight bits, so the limbs have room for two.
            spectrum.advance::<true>(power - firsts[state]);
        }
        let mut input = power;
        if done < N_PARTIAL_ROUNDS {
            firsts[state] = spectrum.first_word();
            let round = PARTIAL_ROUNDS.start + done;
            let constant = arithmetic.constant(&ROUND_CONSTANTS[round][0]);
            input = tap.tap(state, sboxes_before(round), power.times_add(CORNER, constant) + firsts[state]);
        } else {
            states[state] = spectrum.words(power);
        }
        power = sboxes.feed(input);
    }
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

    /// Multiplies by the circulant.
    #[inline(always)]
    fn convolve(self) -> Self {
        let [sums, alternating, real, imaginary] = self.0;
        let [real, imaginary] = convolve_complex(real, imaginary);
        Self([convolve_sums(sums), convolve_alternating(alternating), real, imaginary])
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

    /// Adds `change` to the first word and convolves again. Going row by row keeps the work in registers.
    #[inline(always)]
    fn advance<const REDUCE: bool>(&mut self, change: E) {
        self.set_row::<REDUCE>(0, convolve_sums(self.restored_row(0, 64, change)));
        self.set_row::<REDUCE>(1, convolve_alternating(self.restored_row(1, 4, change)));
        let [first, second, third] = self.0[3];
        let [real, imaginary] =
            convolve_complex(self.restored_row(2, 2, change), [first.times(2), second.times(2), third.times(2)]);
        self.set_row::<REDUCE>(2, real);
        self.set_row::<REDUCE>(3, imaginary);
    }

    #[inline(always)]
    fn restored_row(&self, row: usize, factor: i32, change: E) -> [E; 3] {
        let [first, second, third] = self.0[row];
        [first.times_add(factor, change), second.times(factor), third.times(factor)]
    }

    #[inline(always)]
    fn set_row<const REDUCE: bool>(&mut self, row: usize, words: [E; 3]) {
        for (slot, word) in self.0[row].iter_mut().zip(words) {
            *slot = if REDUCE { word.reduce() } else { word };
        }
    }
}

/// By (1, 1, 2).
#[inline(always)]
fn convolve_sums<E: Element>([first, second, third]: [E; 3]) -> [E; 3] {
    let total = first + second + third;
    [total + third, total + first, total + second]
}

/// By (−1, 2, 8).
#[inline(always)]
fn convolve_alternating<E: Element>(row: [E; 3]) -> [E; 3] {
    let mut result = row;
    for here in 0..3 {
        result[here] = row[(here + 2) % 3].times_add(8, row[(here + 1) % 3].times_add(2, -row[here]));
    }
    result
}

/// By (2 + i, −16 + i, −1 + 4i), which is (−1 + i)·(1, 1, 1) + 3·(1, −5, i).
#[inline(always)]
fn convolve_complex<E: Element>(real: [E; 3], imaginary: [E; 3]) -> [[E; 3]; 2] {
    let (total_real, total_imaginary) = (real[0] + real[1] + real[2], imaginary[0] + imaginary[1] + imaginary[2]);
    let (common_real, common_imaginary) = (-(total_real + total_imaginary), total_real - total_imaginary);
    let mut result = [real, imaginary];
    for here in 0..3 {
        let (next, last) = ((here + 1) % 3, (here + 2) % 3);
        result[0][here] = real[next].times_add(-5, real[here] - imaginary[last]).times_add(3, common_real);
        result[1][here] = imaginary[next].times_add(-5, imaginary[here] + real[last]).times_add(3, common_imaginary);
    }
    result
}
