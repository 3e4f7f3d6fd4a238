//! Batches of polynomials by their coefficients, eight polynomials to a block.

use plonky2::field::extension::quadratic::QuadraticExtension;
use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::{Field, PrimeField64};
use rayon::prelude::*;

use crate::fft::Domain;
use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, Element, centre, dispatch};
use crate::matrix::Matrix;
use crate::{Error, Extension, F};

const ROWS_PER_TASK: usize = 128;

/// Polynomial i is lane i % 8 of column i / 8. Spare lanes are zero.
pub(crate) struct Polynomials {
    pub(crate) groups: Matrix,
    pub(crate) count: usize,
}

/// Coefficients that are weighed and summed between two steps of Horner's rule.
const RUN: usize = 128;

/// What it takes to evaluate at two points of the base field, or to get both parts of the value at an extension point.
pub(crate) struct Powers {
    run: [[Constant; 2]; RUN],
    /// The matrix that multiplies both results by the power after the run.
    leap: [[Constant; 2]; 2],
}

impl Powers {
    pub(crate) fn of_extension(point: Extension) -> Self {
        let leap = point.exp_u64(RUN as u64);
        let leap = [leap, leap * QuadraticExtension([F::ZERO, F::ONE])];
        Self::new(|exponent| point.exp_u64(exponent).0, leap.map(|row| row.0))
    }

    pub(crate) fn of_both(points: [F; 2]) -> Self {
        let [first, second] = points.map(|point| point.exp_u64(RUN as u64));
        Self::new(|exponent| points.map(|point| point.exp_u64(exponent)), [[first, F::ZERO], [F::ZERO, second]])
    }

    fn new(power: impl Fn(u64) -> [F; 2], leap: [[F; 2]; 2]) -> Self {
        let run = std::array::from_fn(|exponent| power(exponent as u64).map(Constant::from));
        Self { run, leap: leap.map(|row| row.map(Constant::from)) }
    }
}

impl Polynomials {
    pub(crate) fn zero(count: usize, rows: usize) -> Result<Self, Error> {
        Ok(Self { groups: Matrix::new(count.div_ceil(BLOCK), rows)?, count })
    }

    /// From `coefficient(polynomial, degree)`.
    pub(crate) fn from_coefficients(
        count: usize,
        rows: usize,
        coefficient: impl Fn(usize, usize) -> F + Sync,
    ) -> Result<Self, Error> {
        let mut polynomials = Self::zero(count, rows)?;
        polynomials.fill(coefficient);
        Ok(polynomials)
    }

    /// To the polynomials that take `value(polynomial, row)`.
    pub(crate) fn set_values(
        &mut self,
        domain: &Domain,
        value: impl Fn(usize, usize) -> F + Sync,
    ) -> Result<(), Error> {
        self.fill(value);
        self.groups.par_columns_mut().try_for_each(|blocks| domain.interpolate(blocks))
    }

    fn fill(&mut self, element: impl Fn(usize, usize) -> F + Sync) {
        let count = self.count;
        // Row by row, which is how the library lays out a witness.
        self.groups.bands_mut(ROWS_PER_TASK).into_par_iter().enumerate().for_each(|(task, mut groups)| {
            for row in 0..groups[0].len() {
                for (group, blocks) in groups.iter_mut().enumerate() {
                    for (word, index) in blocks[row].iter_mut().zip(group * BLOCK..count) {
                        *word = element(index, task * ROWS_PER_TASK + row).to_canonical_u64();
                    }
                }
            }
        });
    }

    pub(crate) fn coefficient(&self, index: usize, degree: usize) -> F {
        GoldilocksField(self.groups.column(index / BLOCK)[degree][index % BLOCK])
    }

    /// For each polynomial, its two results for each of `powers` in turn.
    pub(crate) fn evaluate(&self, backend: Backend, powers: &[Powers]) -> Vec<Vec<F>> {
        let groups = (0..self.groups.width()).into_par_iter().with_max_len(1).flat_map_iter(|group| {
            let coefficients = self.groups.column(group);
            let blocks: Vec<_> =
                powers.iter().flat_map(|powers| dispatch!(backend, evaluate(coefficients, powers))).collect();
            let lanes = 0..BLOCK.min(self.count - group * BLOCK);
            lanes.map(move |lane| blocks.iter().map(|block| GoldilocksField(block[lane])).collect())
        });
        groups.collect()
    }

    /// Each polynomial's value at `point`.
    pub(crate) fn evaluate_at(&self, backend: Backend, point: Extension) -> Vec<Extension> {
        let values = self.evaluate(backend, &[Powers::of_extension(point)]);
        values.into_iter().map(|parts| QuadraticExtension([parts[0], parts[1]])).collect()
    }
}

#[inline(always)]
fn evaluate<A: Arithmetic>(arithmetic: A, coefficients: &[Block], powers: &Powers) -> [Block; 2] {
    let mut stored = [[0; BLOCK]; 2];
    for part in 0..A::PARTS {
        let mut results = [arithmetic.zero(); 2];
        for run in coefficients.chunks(RUN).rev() {
            let mut sums = [arithmetic.empty_sum(); 2];
            for (&result, weights) in results.iter().zip(&powers.leap) {
                add_weighed(arithmetic, &mut sums, result, weights);
            }
            for (block, weights) in run.iter().zip(&powers.run) {
                add_weighed(arithmetic, &mut sums, arithmetic.load(block, part), weights);
            }
            results = [A::Element::finish_sum(sums[0]).reduce(), A::Element::finish_sum(sums[1]).reduce()];
        }
        for (result, block) in results.into_iter().zip(&mut stored) {
            arithmetic.store(result, block, part);
        }
    }
    stored
}

#[inline(always)]
fn add_weighed<A: Arithmetic>(
    arithmetic: A,
    sums: &mut [<A::Element as Element>::Sum; 2],
    term: A::Element,
    weights: &[Constant; 2],
) {
    for (sum, weight) in sums.iter_mut().zip(weights) {
        *sum = A::Element::add_product(*sum, term, arithmetic.constant(weight));
    }
}

/// A group of polynomials, with both parts of the factor of each.
struct Term<'a> {
    coefficients: &'a [Block],
    factors: [Block; 2],
}

/// The coefficients of Σ factorⁱ · polynomialᵢ, over the given number of leading polynomials of each batch.
pub(crate) fn combine(domain: &Domain, batches: &[(&Polynomials, usize)], factor: Extension) -> Vec<Extension> {
    let mut powers = factor.powers();
    let mut terms = Vec::new();
    for &(batch, count) in batches {
        for (coefficients, first) in batch.groups.columns().zip((0..count).step_by(BLOCK)) {
            let mut factors = [[centre(0); BLOCK]; 2];
            for (lane, power) in (0..BLOCK.min(count - first)).zip(&mut powers) {
                [factors[0][lane], factors[1][lane]] = power.0.map(|part| centre(part.0));
            }
            terms.push(Term { coefficients, factors });
        }
    }
    let mut sums = vec![Extension::ZERO; domain.rows];
    sums.par_chunks_mut(ROWS_PER_TASK).enumerate().for_each(|(task, sums)| {
        dispatch!(domain.backend, combine_rows(&terms, task * ROWS_PER_TASK, sums));
    });
    sums
}

#[inline(always)]
fn combine_rows<A: Arithmetic>(arithmetic: A, terms: &[Term], first_row: usize, sums: &mut [Extension]) {
    for (row, sum) in (first_row..).zip(sums) {
        let mut lanes = [arithmetic.empty_sum(); 2];
        for term in terms {
            arithmetic.prefetch(term.coefficients.get(row + 4..row + 5).unwrap_or_default());
            for part in 0..A::PARTS {
                let coefficient = arithmetic.load(&term.coefficients[row], part);
                for (lanes, factors) in lanes.iter_mut().zip(&term.factors) {
                    *lanes = A::Element::add_product(*lanes, coefficient, arithmetic.load_centred(factors, part));
                }
            }
        }
        for (sum, lanes) in sum.0.iter_mut().zip(lanes) {
            let mut block = [0; BLOCK];
            arithmetic.store(A::Element::finish_sum(lanes), &mut block, 0);
            *sum = F::from_noncanonical_u128(block.into_iter().map(u128::from).sum());
        }
    }
}
