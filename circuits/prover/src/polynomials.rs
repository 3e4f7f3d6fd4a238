//! Batches of polynomials by their coefficients, eight polynomials to a block.

use plonky2::field::extension::quadratic::QuadraticExtension;
use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::{Field, PrimeField64};
use rayon::prelude::*;

use crate::fft::Domain;
use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, centre, dispatch};
use crate::matrix::Matrix;
use crate::{Error, Extension, F};

/// Polynomial i is lane i % 8 of column i / 8. Spare lanes are zero.
pub(crate) struct Polynomials {
    pub(crate) groups: Matrix,
    pub(crate) count: usize,
}

/// Two weights for each coefficient, such as the powers of two points or the two parts of an extension point's.
pub(crate) struct Weights(Vec<[Constant; 2]>);

impl Weights {
    pub(crate) fn powers(point: Extension, rows: usize) -> Self {
        Self(point.powers().take(rows).map(|power| power.0.map(Constant::from)).collect())
    }

    pub(crate) fn powers_of_both([first, second]: [F; 2], rows: usize) -> Self {
        Self(
            first
                .powers()
                .zip(second.powers())
                .take(rows)
                .map(|(first, second)| [first.into(), second.into()])
                .collect(),
        )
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
        polynomials.groups.par_columns_mut().enumerate().for_each(|(group, blocks)| {
            for (row, block) in blocks.iter_mut().enumerate() {
                for (word, index) in block.iter_mut().zip(group * BLOCK..count) {
                    *word = coefficient(index, row).to_canonical_u64();
                }
            }
        });
        Ok(polynomials)
    }

    /// From `value(polynomial, row)`.
    pub(crate) fn from_values(
        domain: &Domain,
        count: usize,
        value: impl Fn(usize, usize) -> F + Sync,
    ) -> Result<Self, Error> {
        let mut polynomials = Self::from_coefficients(count, domain.rows, value)?;
        polynomials.groups.par_columns_mut().try_for_each(|blocks| domain.interpolate(blocks))?;
        Ok(polynomials)
    }

    pub(crate) fn rows(&self) -> usize {
        self.groups.rows()
    }

    /// Writes the low-degree extension of one polynomial.
    pub(crate) fn extend_one(&self, domain: &Domain, index: usize, values: &mut [Block]) -> Result<(), Error> {
        domain.extend(self.groups.column(index / BLOCK), index % BLOCK, values)
    }

    /// The low-degree extensions, one to a column.
    pub(crate) fn extend(&self, domain: &Domain) -> Result<Matrix, Error> {
        let mut values = Matrix::new(self.count, self.rows())?;
        values.par_columns_mut().enumerate().try_for_each(|(index, column)| self.extend_one(domain, index, column))?;
        Ok(values)
    }

    /// Both weighted sums of each polynomial's coefficients.
    pub(crate) fn weigh(&self, backend: Backend, weights: &Weights) -> Vec<[F; 2]> {
        let mut sums: Vec<_> = (0..self.groups.width())
            .into_par_iter()
            .flat_map_iter(|group| {
                let [first, second] = dispatch!(backend, weigh_rows(self.groups.column(group), weights));
                first.into_iter().zip(second).map(|(first, second)| [first, second].map(GoldilocksField))
            })
            .collect();
        sums.truncate(self.count);
        sums
    }

    /// Each polynomial's value at the point whose `powers` are given.
    pub(crate) fn evaluate(&self, backend: Backend, powers: &Weights) -> Vec<Extension> {
        self.weigh(backend, powers).into_iter().map(QuadraticExtension).collect()
    }
}

#[inline(always)]
fn weigh_rows<A: Arithmetic>(arithmetic: A, blocks: &[Block], weights: &Weights) -> [Block; 2] {
    let mut stored = [[0; BLOCK]; 2];
    for part in 0..A::PARTS {
        let mut sums = [arithmetic.zero(); 2];
        for (block, weights) in blocks.iter().zip(&weights.0) {
            let coefficient = arithmetic.load(block, part);
            for (sum, weight) in sums.iter_mut().zip(weights) {
                *sum = *sum + coefficient * arithmetic.constant(weight);
            }
        }
        for (sum, block) in sums.into_iter().zip(&mut stored) {
            arithmetic.store(sum, block, part);
        }
    }
    stored
}

/// A group of polynomials, with both parts of the factor of each.
struct Term<'a> {
    coefficients: &'a [Block],
    factors: [Block; 2],
}

/// The coefficients of Σ factorⁱ · polynomialᵢ, over the given number of leading polynomials of each batch.
pub(crate) fn combine(domain: &Domain, batches: &[(&Polynomials, usize)], factor: Extension) -> Vec<Extension> {
    const ROWS_PER_TASK: usize = 128;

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
        let mut lanes = [arithmetic.zero(); 2];
        for term in terms {
            for part in 0..A::PARTS {
                let coefficient = arithmetic.load(&term.coefficients[row], part);
                for (lanes, factors) in lanes.iter_mut().zip(&term.factors) {
                    *lanes = *lanes + coefficient * arithmetic.load_centred(factors, part);
                }
            }
        }
        for (sum, lanes) in sum.0.iter_mut().zip(lanes) {
            let mut block = [0; BLOCK];
            arithmetic.store(lanes, &mut block, 0);
            *sum = F::from_noncanonical_u128(block.into_iter().map(u128::from).sum());
        }
    }
}
