//! The quotient: all constraints, combined by powers of a challenge, over the polynomial that vanishes on the rows.
//!
//! The library's order of terms is: each running product starts at one; each of its steps; the gates' constraints.

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::Field;
use plonky2::hash::hash_types::HashOut;
use plonky2::plonk::circuit_data::CommonCircuitData;
use rayon::prelude::*;

use crate::copies::{Chunk, Repetition, product_index};
use crate::fft::{Domain, RATE_BITS};
use crate::gates::{Gate, Row};
use crate::lanes::{Arithmetic, BLOCK, Block, Constant, Element, centre, dispatch};
use crate::matrix::Matrix;
use crate::polynomials::Polynomials;
use crate::poseidon::TOGETHER;
use crate::{Circuit, D, Error, F};

/// A selector's value in rows whose gate belongs to another selector.
const UNUSED_SELECTOR: usize = u32::MAX as usize;

const ROWS_PER_TASK: usize = 64;

/// A gate, and how to tell its rows.
pub(crate) struct SelectedGate {
    gate: Gate,
    constraints: usize,
    selector: usize,
    /// The values that the selector has in all other rows.
    other_values: Vec<Constant>,
}

impl SelectedGate {
    pub(crate) fn all(common: &CommonCircuitData<F, D>) -> Result<Vec<Self>, Error> {
        let selectors = &common.selectors_info;
        let unused = (selectors.num_selectors() > 1).then_some(UNUSED_SELECTOR);
        let gates = common.gates.iter().zip(&selectors.selector_indices).enumerate();
        gates
            .filter(|(_, (gate, _))| gate.0.num_constraints() > 0)
            .map(|(index, (gate, &selector))| {
                let others = selectors.groups[selector].clone().filter(|&other| other != index).chain(unused);
                let other_values = others.map(|value| Constant::new(value as u64)).collect();
                Ok(Self { gate: Gate::recognise(gate)?, constraints: gate.0.num_constraints(), selector, other_values })
            })
            .collect()
    }
}

/// Everything that the constraints are evaluated on.
pub(crate) struct Quotient<'a> {
    pub(crate) circuit: &'a Circuit,
    pub(crate) domain: &'a Domain,
    pub(crate) wires: &'a Matrix,
    pub(crate) products: &'a Matrix,
    pub(crate) repetitions: &'a [Repetition],
    pub(crate) public_inputs_hash: HashOut<F>,
}

impl Quotient<'_> {
    /// For each challenge, the quotient in eight pieces as long as the circuit.
    pub(crate) fn polynomials(&self, challenges: &[F]) -> Result<Polynomials, Error> {
        let Self { circuit, domain, .. } = *self;
        let common = circuit.common();
        let terms = self.first_gate_term() + common.num_gate_constraints;
        let powers: Vec<Vec<_>> =
            challenges.iter().map(|challenge| challenge.powers().take(terms).map(Constant::from).collect()).collect();
        // The polynomial X, and the one that is 1 in the first row and 0 in the others.
        let share = F::inverse_2exp(common.degree_bits());
        let helpers = |index, degree| if index == 0 { F::from_bool(degree == 1) } else { share };
        let helpers = Polynomials::from_coefficients(2, domain.rows, helpers)?.extend(domain)?;
        let constants = circuit.constants.extend(domain)?;

        // Row by row, a sum for each challenge.
        let mut sums = Matrix::new(1, domain.rows * challenges.len())?;
        let sums = sums.column_mut(0);
        let task_size = ROWS_PER_TASK * challenges.len();
        sums.par_chunks_mut(task_size).with_max_len(1).enumerate().for_each(|(task, sums)| {
            dispatch!(
                domain.backend,
                sum_gates(self, &constants, helpers.column(1), &powers, task * ROWS_PER_TASK, sums)
            );
        });
        drop(constants);

        // The labels are needed eight at a time, so their whole extension is never held.
        let mut labels = Matrix::new(BLOCK, domain.rows)?;
        for first_wire in (0..circuit.labels.count).step_by(BLOCK) {
            let wires = first_wire..circuit.labels.count.min(first_wire + BLOCK);
            (labels.par_columns_mut().zip(wires.clone()))
                .try_for_each(|(values, wire)| circuit.labels.extend_one(domain, wire, values))?;
            let columns = wires.zip(labels.columns()).map(|(wire, labels)| [self.wires.column(wire), labels]).collect();
            let chunk = Chunk { first_wire, columns, points: helpers.column(0) };
            sums.par_chunks_mut(task_size).with_max_len(4).enumerate().for_each(|(task, sums)| {
                dispatch!(domain.backend, add_copy_steps(self, &chunk, &powers, task * ROWS_PER_TASK, sums));
            });
        }
        drop(labels);

        let mut pieces = Polynomials::zero(BLOCK * challenges.len(), domain.rows)?;
        pieces.groups.par_columns_mut().enumerate().try_for_each(|(challenge, blocks)| {
            for (row, block) in blocks.iter_mut().enumerate() {
                *block = sums[domain.reverse(row) * challenges.len() + challenge];
            }
            divide_into_pieces(domain, blocks)
        })?;
        Ok(pieces)
    }

    fn chunks(&self) -> usize {
        self.circuit.labels.groups.width()
    }

    fn first_gate_term(&self) -> usize {
        self.repetitions.len() * (1 + self.chunks())
    }
}

/// Sets `sums` to the gates' terms and those that start the running products at one.
#[inline(always)]
fn sum_gates<A: Arithmetic>(
    arithmetic: A,
    quotient: &Quotient,
    constants: &Matrix,
    is_first_row: &[Block],
    powers: &[Vec<Constant>],
    first_row: usize,
    sums: &mut [Block],
) {
    let common = quotient.circuit.common();
    let (selectors, wires) = (common.selectors_info.num_selectors(), common.config.num_wires);
    let public_inputs_hash = quotient.public_inputs_hash.elements.map(Constant::from);
    let columns: Vec<_> = quotient.wires.columns().take(wires).chain(constants.columns()).collect();
    let zeros = [arithmetic.zero(); TOGETHER];
    let mut loaded = vec![arithmetic.zero(); TOGETHER * columns.len()];
    let mut constraints = vec![zeros; common.num_gate_constraints];
    let mut totals = vec![zeros; powers.len()];

    let vectors = sums.len() / powers.len() * A::PARTS;
    for first in (0..vectors).step_by(TOGETHER) {
        // A circuit with too few rows repeats its last.
        let places: [_; TOGETHER] = std::array::from_fn(|index| {
            let vector = (first + index).min(vectors - 1);
            (first_row + vector / A::PARTS, vector % A::PARTS)
        });
        for (loaded, (row, part)) in loaded.chunks_exact_mut(columns.len()).zip(places) {
            for (element, column) in loaded.iter_mut().zip(&columns) {
                *element = arithmetic.load(&column[row], part);
                if let Some(ahead) = column.get(row + TOGETHER) {
                    arithmetic.prefetch(ahead);
                }
            }
        }
        let loaded: [_; TOGETHER] = std::array::from_fn(|index| loaded[index * columns.len()..].split_at(wires));
        let rows = loaded.map(|(wires, constants)| Row { wires, constants: &constants[selectors..] });

        totals.fill(zeros);
        let mut filters = zeros;
        for (index, (row, part)) in places.into_iter().enumerate() {
            filters[index] = arithmetic.load(&is_first_row[row], part);
        }
        let mut starts = vec![zeros; quotient.repetitions.len()];
        for (starts, products) in starts.iter_mut().zip(quotient.products.columns()) {
            for (start, (row, part)) in starts.iter_mut().zip(places) {
                *start = arithmetic.load(&products[row], part) - arithmetic.one();
            }
        }
        add_filtered(arithmetic, &starts, &filters, powers, 0, &mut totals);

        for selected in &quotient.circuit.gates {
            let constraints = &mut constraints[..selected.constraints];
            selected.gate.evaluate(arithmetic, &rows, &public_inputs_hash, constraints);
            filters = [arithmetic.one(); TOGETHER];
            for other in &selected.other_values {
                for (filter, (_, constants)) in filters.iter_mut().zip(loaded) {
                    *filter = *filter * (arithmetic.constant(other) - constants[selected.selector]);
                }
            }
            add_filtered(arithmetic, constraints, &filters, powers, quotient.first_gate_term(), &mut totals);
        }

        for (challenge, totals) in totals.iter().enumerate() {
            for (&total, (row, part)) in totals.iter().zip(places) {
                arithmetic.store(total, &mut sums[(row - first_row) * powers.len() + challenge], part);
            }
        }
    }
}

/// Adds `filter · Σ challenge^(first_term + i) · constraints[i]` to each challenge's total.
#[inline(always)]
fn add_filtered<A: Arithmetic>(
    arithmetic: A,
    constraints: &[[A::Element; TOGETHER]],
    filters: &[A::Element; TOGETHER],
    powers: &[Vec<Constant>],
    first_term: usize,
    totals: &mut [[A::Element; TOGETHER]],
) {
    for (totals, powers) in totals.iter_mut().zip(powers) {
        let mut sums = [arithmetic.zero(); TOGETHER];
        for (constraints, power) in constraints.iter().zip(&powers[first_term..]) {
            let power = arithmetic.constant(power);
            for (sum, &constraint) in sums.iter_mut().zip(constraints) {
                *sum = *sum + constraint * power;
            }
        }
        for index in 0..TOGETHER {
            totals[index] = totals[index] + sums[index].reduce() * filters[index];
        }
    }
}

/// Adds the terms which say that each running product grows by this chunk's fraction.
#[inline(always)]
fn add_copy_steps<A: Arithmetic>(
    arithmetic: A,
    quotient: &Quotient,
    chunk: &Chunk,
    powers: &[Vec<Constant>],
    first_row: usize,
    sums: &mut [Block],
) {
    let Quotient { domain, products, repetitions, .. } = *quotient;
    let (step, chunks) = (chunk.first_wire / BLOCK, quotient.chunks());
    for (index, repetition) in repetitions.iter().enumerate() {
        let before = products.column(product_index(index, step, repetitions.len(), chunks));
        let after = products.column(product_index(index, (step + 1) % chunks, repetitions.len(), chunks));
        let term = repetitions.len() + index * chunks + step;
        for (row, sums) in (first_row..).zip(sums.chunks_exact_mut(powers.len())) {
            // The last step leads into the next row.
            let row_after =
                if step + 1 == chunks { domain.reverse((domain.reverse(row) + 1) & (domain.rows - 1)) } else { row };
            for part in 0..A::PARTS {
                let [numerator, denominator] = repetition.fraction(arithmetic, chunk, row, part);
                let constraint = arithmetic.load(&before[row], part) * numerator
                    - arithmetic.load(&after[row_after], part) * denominator;
                for (sum, powers) in sums.iter_mut().zip(powers) {
                    let total = arithmetic.load(sum, part) + constraint * arithmetic.constant(&powers[term]);
                    arithmetic.store(total, sum, part);
                }
            }
        }
    }
}

/// Takes a polynomial's values on the cosets, divides by Xⁿ − 1, and leaves the coefficients of piece k in lane k.
///
/// On a coset Xⁿ is a constant u, so interpolating there gives (u − 1) · Σ uᵏ · pieceₖ. The eight u are a coset of the
/// eighth roots of unity, so a small inverse transform across the lanes separates the pieces.
fn divide_into_pieces(domain: &Domain, blocks: &mut [Block]) -> Result<(), Error> {
    domain.interpolate(blocks)?;
    let unshifts = domain.shifts.map(|shift| shift.inverse());
    let mut factors =
        domain.shifts.map(|shift| (shift.exp_u64(domain.rows as u64) - F::ONE).inverse() * F::inverse_2exp(RATE_BITS));
    for block in &mut *blocks {
        for lane in 0..BLOCK {
            block[lane] = (GoldilocksField(block[lane]) * factors[lane]).0;
            factors[lane] *= unshifts[lane];
        }
    }
    let weights =
        unshifts.map(|unshift| std::array::from_fn(|piece| centre(unshift.exp_u64((piece * domain.rows) as u64).0)));
    dispatch!(domain.backend, mix_lanes(&weights, blocks));
    Ok(())
}

#[inline(always)]
fn mix_lanes<A: Arithmetic>(arithmetic: A, weights: &[Block; BLOCK], blocks: &mut [Block]) {
    for block in blocks {
        let words = *block;
        for part in 0..A::PARTS {
            let mut sum = arithmetic.zero();
            for (word, weights) in words.into_iter().zip(weights) {
                sum = sum + arithmetic.load(&[word; BLOCK], 0) * arithmetic.load_centred(weights, part);
            }
            arithmetic.store(sum, block, part);
        }
    }
}
