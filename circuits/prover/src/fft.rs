//! Fourier transforms with one polynomial in each lane.
//!
//! A polynomial modulo Xᵐ − r² splits into its remainders modulo X^(m/2) − r and X^(m/2) + r. Repeating this takes
//! coefficients in order to values in bit-reversed order, and a coset's shift simply becomes part of the roots r.

use std::sync::{Mutex, PoisonError};

use plonky2::field::types::Field;
use plonky2::util::{log2_strict, reverse_bits};

use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, Stash, Tile, centre, dispatch};
use crate::matrix::Matrix;
use crate::{Error, F};

/// The low-degree extension has as many cosets as a block has lanes, which the Merkle trees and the quotient rely on.
pub(crate) const COSETS: usize = BLOCK;
pub(crate) const RATE_BITS: usize = COSETS.ilog2() as usize;

/// Up to this size a transform stays within the limits of the lanes without reducing.
pub(crate) const MAX_ROW_BITS: usize = 16;

/// A part of a transform that fits the first-level cache with its roots.
const CACHED_ROWS: usize = 64;
const PREFETCH_ROWS: usize = 64;

/// The rows of a circuit, and the cosets to which its polynomials are extended.
pub(crate) struct Domain {
    pub(crate) backend: Backend,
    pub(crate) rows: usize,
    /// Position p of coset c is the library's leaf c · rows + p.
    pub(crate) shifts: [F; COSETS],
    /// A column for each coset, then one for the subgroup. The root at index k splits into those at 2k and 2k + 1.
    roots: Matrix,
    spare_scratch: Mutex<Vec<Matrix>>,
}

/// Where to evaluate. A polynomial that is k times shorter than the circuit, as in FRI, gets the k-th powers of these.
#[derive(Clone, Copy)]
pub(crate) enum Points {
    Subgroup,
    Coset(usize),
}

impl Domain {
    pub(crate) fn new(backend: Backend, row_bits: usize) -> Result<Self, Error> {
        let rows: usize = 1 << row_bits;
        let step = F::primitive_root_of_unity(row_bits + RATE_BITS);
        let shifts =
            std::array::from_fn(|coset| F::coset_shift() * step.exp_u64(reverse_bits(coset, RATE_BITS) as u64));
        let mut roots = Matrix::new(COSETS + 1, rows.div_ceil(BLOCK))?;
        let subgroup = F::two_adic_subgroup(row_bits);
        for (column, shift) in shifts.into_iter().chain([F::ONE]).enumerate() {
            let roots = roots.column_mut(column).as_flattened_mut();
            for level in 0..row_bits {
                let shift = shift.exp_power_of_2(row_bits - 1 - level);
                for (node, root) in roots[1 << level..2 << level].iter_mut().enumerate() {
                    *root = centre((shift * subgroup[reverse_bits(node, row_bits) / 2]).0);
                }
            }
        }
        Ok(Self { backend, rows, shifts, roots, spare_scratch: Mutex::default() })
    }

    /// The tiles that one group of polynomials fills on one coset.
    pub(crate) fn tiles(&self) -> usize {
        self.rows.div_ceil(BLOCK)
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

    /// Evaluates each lane's polynomial. Polynomial i at position p goes to `values[p / 8][i][p % 8]`.
    pub(crate) fn evaluate(&self, coefficients: &[Block], points: Points, values: &mut [Tile]) -> Result<(), Error> {
        self.with_scratch(coefficients.len(), |scratch| {
            dispatch!(self.backend, split_fully(self.roots(points), coefficients, scratch, Some(values)));
        })
    }

    /// Replaces each lane's values on the subgroup by its coefficients, both in natural order.
    pub(crate) fn interpolate(&self, blocks: &mut [Block]) -> Result<(), Error> {
        let scale = F::inverse_2exp(log2_strict(self.rows)).into();
        self.with_scratch(self.rows, |scratch| dispatch!(self.backend, invert(self, &scale, scratch, blocks)))
    }

    fn roots(&self, points: Points) -> &[u64] {
        self.roots.column(if let Points::Coset(coset) = points { coset } else { COSETS }).as_flattened()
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
    split_fully(arithmetic, domain.roots(Points::Subgroup), blocks, scratch, None);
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
    roots: &[u64],
    coefficients: &[Block],
    scratch: &mut [Stash],
    mut values: Option<&mut [Tile]>,
) {
    let rows = scratch.len();
    // Later passes take two levels at once, so an odd level goes with the loading.
    let largest = 1 << (rows.ilog2() & !1);
    for row in 0..largest {
        for ahead in [row + PREFETCH_ROWS, largest + row + PREFETCH_ROWS] {
            arithmetic.prefetch(coefficients.get(ahead..ahead + 1).unwrap_or_default());
        }
        for part in 0..A::PARTS {
            let mut low = arithmetic.load(&coefficients[row], part);
            if largest < rows {
                let high = arithmetic.load(&coefficients[largest + row], part) * spread(arithmetic, roots[1]);
                arithmetic.stash(low - high, &mut scratch[largest + row], part);
                low = low + high;
            }
            arithmetic.stash(low, &mut scratch[row], part);
        }
    }
    // Depth first, so that each part is finished while it is in the cache.
    let cached = rows.min(CACHED_ROWS);
    for start in (0..rows).step_by(cached) {
        if let Some(values) = &values {
            arithmetic.prefetch(values[start / BLOCK..][..cached / BLOCK].as_flattened());
        }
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
        let Some(values) = &mut values else { continue };
        for (stashes, tile) in scratch[start..start + cached].chunks(BLOCK).zip(&mut values[start / BLOCK..]) {
            for (stash, block) in stashes.iter().zip(&mut *tile) {
                for part in 0..A::PARTS {
                    arithmetic.store(arithmetic.unstash(stash, part), block, part);
                }
            }
            arithmetic.transpose(tile);
        }
    }
}

#[inline(always)]
fn split_twice<A: Arithmetic>(arithmetic: A, roots: &[u64], node: usize, remainder: &mut [Stash]) {
    let quarter = remainder.len() / 4;
    let (first, rest) = remainder.split_at_mut(quarter);
    let (second, rest) = rest.split_at_mut(quarter);
    let (third, fourth) = rest.split_at_mut(quarter);
    let root = spread(arithmetic, roots[node]);
    let (left_root, right_root) = (spread(arithmetic, roots[2 * node]), spread(arithmetic, roots[2 * node + 1]));
    for row in 0..quarter {
        for part in 0..A::PARTS {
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

#[inline(always)]
fn spread<A: Arithmetic>(arithmetic: A, root: u64) -> A::Element {
    arithmetic.load_centred(&[root; BLOCK], 0)
}
