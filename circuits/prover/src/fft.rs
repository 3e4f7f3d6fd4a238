//! Fourier transforms with one independent transform in each lane, so that no lanes are ever shuffled.
//!
//! A polynomial modulo Xᵐ − r² splits into its remainders modulo X^(m/2) − r and X^(m/2) + r. Repeating this takes
//! coefficients in order to values in bit-reversed order, and a coset's shift simply becomes part of the roots r.

use std::sync::{Mutex, PoisonError};

use plonky2::field::types::Field;
use plonky2::util::{log2_strict, reverse_bits};

use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, Stash, centre, dispatch};
use crate::matrix::Matrix;
use crate::{Error, F};

/// The low-degree extension has one coset in each lane.
pub(crate) const RATE_BITS: usize = BLOCK.ilog2() as usize;

/// Up to this size no kernel needs to reduce inside a transform or a sum over all rows.
pub(crate) const MAX_ROW_BITS: usize = 16;

/// A part of a transform that fits the first-level cache with its roots.
const CACHED_ROWS: usize = 64;

/// The rows of a circuit, and the cosets to which its polynomials are extended.
pub(crate) struct Domain {
    pub(crate) backend: Backend,
    pub(crate) rows: usize,
    /// Lane c of row r of an extension is the library's leaf c · rows + r.
    pub(crate) shifts: [F; BLOCK],
    /// For the subgroup, then the cosets. The root at index k splits into those at 2k and 2k + 1.
    roots: Matrix,
    spare_scratch: Mutex<Vec<Matrix>>,
}

#[derive(Clone, Copy)]
enum Input<'a> {
    /// A different polynomial in each lane.
    Lanes(&'a [Block]),
    /// One lane's polynomial in all lanes.
    Spread(&'a [Block], usize),
}

impl Domain {
    pub(crate) fn new(backend: Backend, row_bits: usize) -> Result<Self, Error> {
        let rows = 1 << row_bits;
        let step = F::primitive_root_of_unity(row_bits + RATE_BITS);
        let shifts = std::array::from_fn(|lane| F::coset_shift() * step.exp_u64(reverse_bits(lane, RATE_BITS) as u64));
        let mut roots = Matrix::new(2, rows)?;
        let subgroup = F::two_adic_subgroup(row_bits);
        for level in 0..row_bits {
            let level_shifts = shifts.map(|shift| shift.exp_power_of_2(row_bits - 1 - level));
            for node in 0..1 << level {
                let root = subgroup[reverse_bits(node, row_bits) / 2];
                roots.column_mut(0)[(1 << level) + node] = [centre(root.0); BLOCK];
                roots.column_mut(1)[(1 << level) + node] = level_shifts.map(|shift| centre((shift * root).0));
            }
        }
        Ok(Self { backend, rows, shifts, roots, spare_scratch: Mutex::default() })
    }

    /// The point of an extension's leaf.
    pub(crate) fn point(&self, leaf: usize) -> F {
        let generator = F::primitive_root_of_unity(log2_strict(self.rows));
        self.shifts[leaf / self.rows] * generator.exp_u64(self.reverse(leaf % self.rows) as u64)
    }

    #[inline(always)]
    pub(crate) fn reverse(&self, row: usize) -> usize {
        reverse_bits(row, self.rows.trailing_zeros() as usize)
    }

    /// Evaluates one lane's polynomial on all cosets. A polynomial that is k times shorter than the circuit is
    /// evaluated on the k-th powers of their points, as FRI's layers are.
    pub(crate) fn extend(&self, coefficients: &[Block], lane: usize, values: &mut [Block]) -> Result<(), Error> {
        self.transform(self.roots.column(1), Input::Spread(coefficients, lane), values)
    }

    /// Evaluates each lane's polynomial on the subgroup, in bit-reversed order.
    pub(crate) fn evaluate(&self, coefficients: &[Block], values: &mut [Block]) -> Result<(), Error> {
        self.transform(self.roots.column(0), Input::Lanes(coefficients), values)
    }

    /// Replaces each lane's values on the subgroup by its coefficients, both in natural order.
    pub(crate) fn interpolate(&self, blocks: &mut [Block]) -> Result<(), Error> {
        let scale = F::inverse_2exp(log2_strict(self.rows)).into();
        self.with_scratch(self.rows, |scratch| dispatch!(self.backend, invert(self, &scale, scratch, blocks)))
    }

    fn transform(&self, roots: &[Block], input: Input, values: &mut [Block]) -> Result<(), Error> {
        self.with_scratch(values.len(), |scratch| {
            dispatch!(self.backend, split_fully(roots, input, scratch, Some(values)));
        })
    }

    fn with_scratch(&self, rows: usize, work: impl FnOnce(&mut [Stash])) -> Result<(), Error> {
        let spares = || self.spare_scratch.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = spares().pop();
        let mut scratch = spare.map_or_else(|| Matrix::new(1, 2 * self.rows), Ok)?;
        work(&mut scratch.column_mut(0).as_chunks_mut().0[..rows]);
        spares().push(scratch);
        Ok(())
    }
}

/// The inverse transform is the forward one, read backwards and scaled.
#[inline(always)]
fn invert<A: Arithmetic>(
    arithmetic: A,
    domain: &Domain,
    scale: &Constant,
    scratch: &mut [Stash],
    blocks: &mut [Block],
) {
    split_fully(arithmetic, domain.roots.column(0), Input::Lanes(blocks), scratch, None);
    for (degree, block) in blocks.iter_mut().enumerate() {
        let stash = &scratch[domain.reverse(degree.wrapping_neg() & (domain.rows - 1))];
        for part in 0..A::PARTS {
            arithmetic.store(arithmetic.unstash(stash, part) * arithmetic.constant(scale), block, part);
        }
    }
}

/// Leaves the values in `scratch`, and also in `values` if given.
#[inline(always)]
fn split_fully<A: Arithmetic>(
    arithmetic: A,
    roots: &[Block],
    input: Input,
    scratch: &mut [Stash],
    mut values: Option<&mut [Block]>,
) {
    let rows = scratch.len();
    // Later passes take two levels at once, so an odd level goes with the loading.
    let largest = 1 << (rows.ilog2() & !1);
    for row in 0..largest {
        for part in 0..A::PARTS {
            let mut low = input.load(arithmetic, row, part);
            if largest < rows {
                let high = input.load(arithmetic, largest + row, part) * arithmetic.load_centred(&roots[1], part);
                arithmetic.stash(low - high, &mut scratch[largest + row], part);
                low = low + high;
            }
            arithmetic.stash(low, &mut scratch[row], part);
        }
    }
    // Depth first, so that each part is finished while it is in the cache.
    let cached = largest.min(CACHED_ROWS);
    for start in (0..rows).step_by(cached) {
        let mut size = largest;
        while size >= 4 {
            if start & (size - 1) == 0 {
                let first_node = (rows + start) >> size.ilog2();
                for (offset, node) in scratch[start..start + size.max(cached)].chunks_exact_mut(size).enumerate() {
                    split_twice(arithmetic, roots, first_node + offset, node);
                }
            }
            size /= 4;
        }
        if let Some(values) = &mut values {
            for (stash, block) in scratch[start..start + cached].iter().zip(&mut values[start..]) {
                for part in 0..A::PARTS {
                    arithmetic.store(arithmetic.unstash(stash, part), block, part);
                }
            }
        }
    }
}

#[inline(always)]
fn split_twice<A: Arithmetic>(arithmetic: A, roots: &[Block], node: usize, remainder: &mut [Stash]) {
    let quarter = remainder.len() / 4;
    let (first, rest) = remainder.split_at_mut(quarter);
    let (second, rest) = rest.split_at_mut(quarter);
    let (third, fourth) = rest.split_at_mut(quarter);
    for part in 0..A::PARTS {
        let root = arithmetic.load_centred(&roots[node], part);
        let left_root = arithmetic.load_centred(&roots[2 * node], part);
        let right_root = arithmetic.load_centred(&roots[2 * node + 1], part);
        for row in 0..quarter {
            let turned_fourth = arithmetic.unstash(&fourth[row], part) * root;
            let turned_third = arithmetic.unstash(&third[row], part) * root;
            let (plain_first, plain_second) =
                (arithmetic.unstash(&first[row], part), arithmetic.unstash(&second[row], part));
            let (left_high, right_high) =
                ((plain_second + turned_fourth) * left_root, (plain_second - turned_fourth) * right_root);
            let (left_low, right_low) = (plain_first + turned_third, plain_first - turned_third);
            arithmetic.stash(left_low + left_high, &mut first[row], part);
            arithmetic.stash(left_low - left_high, &mut second[row], part);
            arithmetic.stash(right_low + right_high, &mut third[row], part);
            arithmetic.stash(right_low - right_high, &mut fourth[row], part);
        }
    }
}

impl Input<'_> {
    #[inline(always)]
    fn load<A: Arithmetic>(self, arithmetic: A, row: usize, part: usize) -> A::Element {
        match self {
            Self::Lanes(blocks) => arithmetic.load(&blocks[row], part),
            Self::Spread(blocks, lane) => arithmetic.load(&[blocks[row][lane]; BLOCK], 0),
        }
    }
}
