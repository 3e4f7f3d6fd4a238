//! The permutation argument, which enforces copy constraints.
//!
//! Every routed wire gives a fraction, (value + β · own label + γ) / (value + β · next label + γ). The running product
//! of all fractions returns to one only if copies agree. It is committed after every eight wires.

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::Field;
use rayon::prelude::*;

use crate::fft::{Domain, Points};
use crate::lanes::{Arithmetic, BLOCK, Block, Constant, Element, dispatch};
use crate::matrix::Matrix;
use crate::polynomials::Polynomials;
use crate::workspace::{Values, Workspace};
use crate::{Error, F};

/// One repetition of the argument.
pub(crate) struct Repetition {
    beta: Constant,
    gamma: Constant,
    /// β times the label of each routed wire in the first row.
    scaled_labels: Vec<Constant>,
}

/// Up to eight routed wires at one vector of points, with the labels that they map to.
pub(crate) struct Chunk<'a> {
    pub(crate) index: usize,
    pub(crate) values: &'a [Block],
    pub(crate) next_labels: &'a [Block],
    pub(crate) points: &'a Block,
    pub(crate) part: usize,
}

impl Repetition {
    pub(crate) fn new(beta: F, gamma: F, labels: &[F]) -> Self {
        let scaled_labels = labels.iter().map(|&label| (beta * label).into()).collect();
        Self { beta: beta.into(), gamma: gamma.into(), scaled_labels }
    }

    /// The numerator and the denominator of a chunk's fractions multiplied together.
    #[inline(always)]
    pub(crate) fn fraction<A: Arithmetic>(&self, arithmetic: A, chunk: &Chunk) -> [A::Element; 2] {
        let point = arithmetic.load(chunk.points, chunk.part);
        let (beta, gamma) = (arithmetic.constant(&self.beta), arithmetic.constant(&self.gamma));
        let mut products = [point; 2];
        let labels = &self.scaled_labels[chunk.index * BLOCK..];
        for (index, ((value, next_label), label)) in chunk.values.iter().zip(chunk.next_labels).zip(labels).enumerate()
        {
            let value = arithmetic.load(value, chunk.part) + gamma;
            let own = value + point * arithmetic.constant(label);
            let next = value + beta * arithmetic.load(next_label, chunk.part);
            products = match index {
                0 => [own, next],
                4 => [products[0].reduce() * own, products[1].reduce() * next],
                _ => [products[0] * own, products[1] * next],
            };
        }
        products
    }
}

/// Which committed polynomial holds a repetition's running product before a chunk. Those before a row come first.
pub(crate) fn product_index(repetition: usize, chunk: usize, repetitions: usize, chunks: usize) -> usize {
    if chunk == 0 { repetition } else { repetitions + repetition * (chunks - 1) + chunk - 1 }
}

/// The polynomials of the running products.
pub(crate) fn running_products(
    domain: &Domain,
    workspace: &mut Workspace,
    wires: &Polynomials,
    labels: &Polynomials,
    repetitions: &[Repetition],
) -> Result<Polynomials, Error> {
    let chunks = labels.groups.width();
    let count = repetitions.len() * chunks;
    let values = workspace.evaluate(domain, Points::Subgroup, [wires, labels])?;
    let mut points = vec![[0; BLOCK]; domain.tiles()];
    for (row, point) in F::two_adic_subgroup(domain.rows.ilog2() as usize).into_iter().enumerate() {
        points.as_flattened_mut()[domain.reverse(row)] = point.0;
    }
    // A column for each repetition. For each tile and chunk, it holds numerators and then denominators.
    let mut fractions = Matrix::new(repetitions.len(), domain.tiles() * chunks * 2)?;
    fractions.par_columns_mut().zip(repetitions).for_each(|(fractions, repetition)| {
        let tasks = fractions.par_chunks_mut(chunks * 2).with_min_len(64).enumerate();
        tasks.for_each(|(tile, fractions)| {
            dispatch!(domain.backend, store_fractions(repetition, values, &points[tile], tile, fractions));
        });
    });

    // Before a step, the product is the numerators so far, times the denominators still to come, over all denominators.
    let steps = domain.rows * chunks;
    let mut products = Matrix::new(repetitions.len(), steps.div_ceil(BLOCK))?;
    products.par_columns_mut().enumerate().try_for_each(|(repetition, products)| {
        let products = &mut products.as_flattened_mut()[..steps];
        let fractions = |row: usize, side: usize| {
            let position = domain.reverse(row);
            let tile = &fractions.column(repetition)[position / BLOCK * chunks * 2..][..chunks * 2];
            tile.chunks_exact(2).map(move |sides| GoldilocksField(sides[side][position % BLOCK]))
        };
        let mut running = F::ONE;
        for (row, products) in products.chunks_exact_mut(chunks).enumerate().rev() {
            for (product, denominator) in products.iter_mut().zip(fractions(row, 1)).rev() {
                running *= denominator;
                *product = running.0;
            }
        }
        running = running.try_inverse().ok_or(Error::UnluckyChallenge)?;
        for (row, products) in products.chunks_exact_mut(chunks).enumerate() {
            for (product, numerator) in products.iter_mut().zip(fractions(row, 0)) {
                *product = (running * GoldilocksField(*product)).0;
                running *= numerator;
            }
        }
        Ok(())
    })?;

    let mut sources = vec![&[][..]; count];
    for (repetition, products) in products.columns().enumerate() {
        for chunk in 0..chunks {
            sources[product_index(repetition, chunk, repetitions.len(), chunks)] = &products.as_flattened()[chunk..];
        }
    }
    let mut polynomials = Polynomials::zero(count, domain.rows)?;
    polynomials.set_values(domain, |index, row| GoldilocksField(sources[index][row * chunks]))?;
    Ok(polynomials)
}

#[inline(always)]
fn store_fractions<A: Arithmetic>(
    arithmetic: A,
    repetition: &Repetition,
    [wires, labels]: [Values; 2],
    points: &Block,
    tile: usize,
    fractions: &mut [Block],
) {
    for (index, sides) in fractions.chunks_exact_mut(2).enumerate() {
        for part in 0..A::PARTS {
            let chunk =
                Chunk { index, values: wires.group(index, tile), next_labels: labels.group(index, tile), points, part };
            let [numerator, denominator] = repetition.fraction(arithmetic, &chunk);
            arithmetic.store(numerator, &mut sides[0], part);
            arithmetic.store(denominator, &mut sides[1], part);
        }
    }
}
