//! The permutation argument, which enforces copy constraints.
//!
//! Every routed wire gives a fraction, (value + β · own label + γ) / (value + β · next label + γ). The running product
//! of all fractions returns to one only if copies agree. It is committed after every eight wires.

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::Field;
use rayon::prelude::*;

use crate::fft::Domain;
use crate::lanes::{Arithmetic, BLOCK, Block, Constant, Element, dispatch};
use crate::matrix::Matrix;
use crate::polynomials::Polynomials;
use crate::witness::Witness;
use crate::{Circuit, Error, F};

/// One repetition of the argument.
pub(crate) struct Repetition {
    beta: Constant,
    gamma: Constant,
    /// β times the label of each routed wire in the first row.
    scaled_labels: Vec<Constant>,
}

/// Up to eight routed wires, from `first_wire` on, with the labels that they map to.
pub(crate) struct Chunk<'a> {
    pub(crate) first_wire: usize,
    pub(crate) columns: Vec<[&'a [Block]; 2]>,
    pub(crate) points: &'a [Block],
}

impl Repetition {
    pub(crate) fn new(beta: F, gamma: F, labels: &[F]) -> Self {
        let scaled_labels = labels.iter().map(|&label| (beta * label).into()).collect();
        Self { beta: beta.into(), gamma: gamma.into(), scaled_labels }
    }

    /// The numerator and the denominator of a chunk's fractions multiplied together.
    #[inline(always)]
    pub(crate) fn fraction<A: Arithmetic>(
        &self,
        arithmetic: A,
        chunk: &Chunk,
        row: usize,
        part: usize,
    ) -> [A::Element; 2] {
        let point = arithmetic.load(&chunk.points[row], part);
        let (beta, gamma) = (arithmetic.constant(&self.beta), arithmetic.constant(&self.gamma));
        let mut products = [point; 2];
        let labels = &self.scaled_labels[chunk.first_wire..];
        for (index, ([values, next_labels], label)) in chunk.columns.iter().zip(labels).enumerate() {
            let value = arithmetic.load(&values[row], part) + gamma;
            let own = value + point * arithmetic.constant(label);
            let next = value + beta * arithmetic.load(&next_labels[row], part);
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
    circuit: &Circuit,
    domain: &Domain,
    witness: &Witness,
    repetitions: &[Repetition],
) -> Result<Polynomials, Error> {
    let chunks = circuit.labels.groups.width();
    let count = repetitions.len() * chunks;
    let fractions = chunk_fractions(circuit, domain, witness, repetitions)?;
    let padded_rows = domain.rows.next_multiple_of(BLOCK);
    let fraction = |repetition: usize, side: usize, step: usize| {
        let (row, chunk) = (step / chunks, step % chunks);
        GoldilocksField(fractions.column(chunk).as_flattened()[(2 * repetition + side) * padded_rows + row])
    };

    // Before a step, the product is the numerators so far, times the denominators still to come, over all denominators.
    let steps = domain.rows * chunks;
    let mut products = Matrix::new(repetitions.len(), steps.div_ceil(BLOCK))?;
    products.par_columns_mut().enumerate().try_for_each(|(repetition, products)| {
        let products = &mut products.as_flattened_mut()[..steps];
        let mut running = F::ONE;
        for (step, product) in products.iter_mut().enumerate().rev() {
            running *= fraction(repetition, 1, step);
            *product = running.0;
        }
        running = running.try_inverse().ok_or(Error::UnluckyChallenge)?;
        for (step, product) in products.iter_mut().enumerate() {
            *product = (running * GoldilocksField(*product)).0;
            running *= fraction(repetition, 0, step);
        }
        Ok(())
    })?;

    let mut sources = vec![&[][..]; count];
    for (repetition, products) in products.columns().enumerate() {
        for chunk in 0..chunks {
            sources[product_index(repetition, chunk, repetitions.len(), chunks)] = &products.as_flattened()[chunk..];
        }
    }
    Polynomials::from_values(domain, count, |index, row| GoldilocksField(sources[index][row * chunks]))
}

/// A column for each chunk, with the numerators of all rows and then their denominators, for each repetition in turn.
fn chunk_fractions(
    circuit: &Circuit,
    domain: &Domain,
    witness: &Witness,
    repetitions: &[Repetition],
) -> Result<Matrix, Error> {
    let blocks = domain.rows.div_ceil(BLOCK);
    let mut points = vec![[0; BLOCK]; blocks];
    for (word, point) in points.as_flattened_mut().iter_mut().zip(F::two_adic_subgroup(circuit.common().degree_bits()))
    {
        *word = point.0;
    }
    let mut fractions = Matrix::new(circuit.labels.groups.width(), 2 * repetitions.len() * blocks)?;
    fractions.par_columns_mut().enumerate().try_for_each(|(group, fractions)| {
        let first_wire = group * BLOCK;
        let width = BLOCK.min(circuit.labels.count - first_wire);
        let mut scratch = Matrix::new(1, domain.rows + 2 * width * blocks)?;
        let (labels, by_wire) = scratch.column_mut(0).split_at_mut(domain.rows);
        domain.evaluate(circuit.labels.groups.column(group), labels)?;
        for row in 0..domain.rows {
            for (wire, &label) in labels[domain.reverse(row)][..width].iter().enumerate() {
                let slot = 2 * wire * blocks + row / BLOCK;
                by_wire[slot][row % BLOCK] = witness.wire(first_wire + wire, row).0;
                by_wire[slot + blocks][row % BLOCK] = label;
            }
        }
        let columns = by_wire.chunks_exact(2 * blocks).map(|both| both.split_at(blocks).into()).collect();
        let chunk = Chunk { first_wire, columns, points: &points };
        dispatch!(domain.backend, store_fractions(&chunk, repetitions, fractions));
        Ok(())
    })?;
    Ok(fractions)
}

#[inline(always)]
fn store_fractions<A: Arithmetic>(arithmetic: A, chunk: &Chunk, repetitions: &[Repetition], fractions: &mut [Block]) {
    let blocks = chunk.points.len();
    for (repetition, fractions) in repetitions.iter().zip(fractions.chunks_exact_mut(2 * blocks)) {
        for row in 0..blocks {
            for part in 0..A::PARTS {
                let [numerator, denominator] = repetition.fraction(arithmetic, chunk, row, part);
                arithmetic.store(numerator, &mut fractions[row], part);
                arithmetic.store(denominator, &mut fractions[blocks + row], part);
            }
        }
    }
}
