//! The quotient: all constraints, combined by powers of a challenge, over the polynomial that vanishes on the rows.
//!
//! The library's order of terms is: each running product starts at one; each of its steps; the gates' constraints.

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::Field;
use plonky2::hash::hash_types::HashOut;
use plonky2::plonk::circuit_data::CommonCircuitData;
use rayon::prelude::*;

use crate::copies::{Chunk, Repetition, product_index};
use crate::fft::{COSETS, Domain, Points, RATE_BITS};
use crate::gates::{Gate, Row};
use crate::lanes::{Arithmetic, BLOCK, Block, Constant, Element, centre, dispatch};
use crate::matrix::Matrix;
use crate::polynomials::Polynomials;
use crate::poseidon::TOGETHER;
use crate::workspace::{Values, Workspace};
use crate::{Circuit, D, Error, F};

/// A selector's value in rows whose gate belongs to another selector.
const UNUSED_SELECTOR: usize = u32::MAX as usize;

const TILES_PER_TASK: usize = 32;

// The helper polynomials: X, the one that is 1 in the first row and 0 in the others, and each running product one row on.
const POINT: usize = 0;
const IS_FIRST_ROW: usize = 1;
pub(crate) const NEXT_PRODUCTS: usize = 2;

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
    pub(crate) wires: &'a Polynomials,
    pub(crate) products: &'a Polynomials,
    pub(crate) repetitions: &'a [Repetition],
    pub(crate) public_inputs_hash: HashOut<F>,
}

/// The same on one coset, with the powers of each challenge.
struct Coset<'a> {
    quotient: &'a Quotient<'a>,
    powers: &'a [Vec<Constant>],
    constants: Values<'a>,
    labels: Values<'a>,
    wires: Values<'a>,
    products: Values<'a>,
    helpers: Values<'a>,
}

impl Quotient<'_> {
    /// For each challenge, the quotient in eight pieces as long as the circuit.
    pub(crate) fn polynomials(
        &self,
        domain: &Domain,
        workspace: &mut Workspace,
        challenges: &[F],
    ) -> Result<Polynomials, Error> {
        let terms = self.first_gate_term() + self.circuit.common().num_gate_constraints;
        let powers: &Vec<Vec<_>> =
            &challenges.iter().map(|challenge| challenge.powers().take(terms).map(Constant::from).collect()).collect();
        let batches =
            [self.circuit.constants(), self.circuit.labels(), self.wires, self.products, &self.helpers(domain)?];

        let mut pieces = Polynomials::zero(COSETS * challenges.len(), domain.rows)?;
        // Tile by tile, a sum for each challenge.
        let mut sums = Matrix::new(1, domain.tiles() * challenges.len())?;
        let sums = sums.column_mut(0);
        for index in 0..COSETS {
            let [constants, labels, wires, products, helpers] =
                workspace.evaluate(domain, Points::Coset(index), batches)?;
            let coset = &Coset { quotient: self, powers, constants, labels, wires, products, helpers };
            let tasks = sums.par_chunks_mut(TILES_PER_TASK * challenges.len()).with_max_len(1).enumerate();
            tasks.for_each(|(task, sums)| {
                dispatch!(domain.backend, sum_constraints(coset, task * TILES_PER_TASK, sums))
            });
            pieces.groups.par_columns_mut().enumerate().for_each(|(challenge, blocks)| {
                for (row, block) in blocks.iter_mut().enumerate() {
                    let position = domain.reverse(row);
                    block[index] = sums[position / BLOCK * challenges.len() + challenge][position % BLOCK];
                }
            });
        }
        pieces.groups.par_columns_mut().try_for_each(|blocks| divide_into_pieces(domain, blocks))?;
        Ok(pieces)
    }

    fn helpers(&self, domain: &Domain) -> Result<Polynomials, Error> {
        let row_bits = self.circuit.common().degree_bits();
        let (subgroup, share) = (F::two_adic_subgroup(row_bits), F::inverse_2exp(row_bits));
        Polynomials::from_coefficients(NEXT_PRODUCTS + self.repetitions.len(), domain.rows, |index, degree| match index
        {
            POINT => F::from_bool(degree == 1),
            IS_FIRST_ROW => share,
            _ => self.products.coefficient(index - NEXT_PRODUCTS, degree) * subgroup[degree],
        })
    }

    fn chunks(&self) -> usize {
        self.circuit.labels().groups.width()
    }

    fn first_gate_term(&self) -> usize {
        self.repetitions.len() * (1 + self.chunks())
    }
}

#[inline(always)]
fn sum_constraints<A: Arithmetic>(arithmetic: A, coset: &Coset, first_tile: usize, sums: &mut [Block]) {
    let Coset { quotient, powers, .. } = *coset;
    let common = quotient.circuit.common();
    let (selectors, wires) = (common.selectors_info.num_selectors(), coset.wires.count);
    let width = wires + coset.constants.count;
    let public_inputs_hash = quotient.public_inputs_hash.elements.map(Constant::from);
    let zeros = [arithmetic.zero(); TOGETHER];
    let mut loaded = vec![arithmetic.zero(); TOGETHER * width];
    let mut constraints = vec![zeros; common.num_gate_constraints.max(quotient.first_gate_term())];
    let mut totals = vec![zeros; powers.len()];

    let vectors = sums.len() / powers.len() * A::PARTS;
    for first in (0..vectors).step_by(TOGETHER) {
        // A circuit with too few rows repeats its last.
        let places: [_; TOGETHER] = std::array::from_fn(|index| {
            let vector = (first + index).min(vectors - 1);
            (first_tile + vector / A::PARTS, vector % A::PARTS)
        });
        for (index, (loaded, (tile, part))) in loaded.chunks_exact_mut(width).zip(places).enumerate() {
            let (wires, constants) = loaded.split_at_mut(wires);
            for (loaded, values) in [(wires, coset.wires), (constants, coset.constants)] {
                for (group, loaded) in loaded.chunks_mut(BLOCK).enumerate() {
                    for (element, block) in loaded.iter_mut().zip(values.group(group, tile)) {
                        *element = arithmetic.load(block, part);
                    }
                }
            }
            copy_constraints(arithmetic, coset, (tile, part), index, &mut constraints);
        }
        totals.fill(zeros);
        let ones = [arithmetic.one(); TOGETHER];
        add_filtered(arithmetic, &constraints[..quotient.first_gate_term()], &ones, powers, 0, &mut totals);

        let loaded: [_; TOGETHER] = std::array::from_fn(|index| loaded[index * width..][..width].split_at(wires));
        let rows = loaded.map(|(wires, constants)| Row { wires, constants: &constants[selectors..] });
        for selected in &quotient.circuit.gates {
            let constraints = &mut constraints[..selected.constraints];
            selected.gate.evaluate(arithmetic, &rows, &public_inputs_hash, constraints);
            let mut filters = ones;
            for other in &selected.other_values {
                for (filter, (_, constants)) in filters.iter_mut().zip(loaded) {
                    *filter = *filter * (arithmetic.constant(other) - constants[selected.selector]);
                }
            }
            add_filtered(arithmetic, constraints, &filters, powers, quotient.first_gate_term(), &mut totals);
        }

        for (challenge, totals) in totals.iter().enumerate() {
            for (&total, (tile, part)) in totals.iter().zip(places) {
                arithmetic.store(total, &mut sums[(tile - first_tile) * powers.len() + challenge], part);
            }
        }
    }
}

/// The constraints that each running product starts at one, and grows by each chunk's fraction.
#[inline(always)]
fn copy_constraints<A: Arithmetic>(
    arithmetic: A,
    coset: &Coset,
    (tile, part): (usize, usize),
    row: usize,
    constraints: &mut [[A::Element; TOGETHER]],
) {
    let Coset { quotient, labels, wires, products, helpers, .. } = *coset;
    let (repeats, chunks) = (quotient.repetitions.len(), quotient.chunks());
    let points = helpers.get(POINT, tile);
    for (repeat, repetition) in quotient.repetitions.iter().enumerate() {
        let mut before = arithmetic.load(products.get(product_index(repeat, 0, repeats, chunks), tile), part);
        constraints[repeat][row] = arithmetic.load(helpers.get(IS_FIRST_ROW, tile), part) * (before - arithmetic.one());
        for index in 0..chunks {
            // This loop is long enough to fetch the next tiles a little at a time.
            for values in [wires, labels, products] {
                arithmetic.prefetch(values.group_if_any(repeat * chunks + index, tile + TOGETHER));
            }
            let after = if index + 1 == chunks {
                helpers.get(NEXT_PRODUCTS + repeat, tile)
            } else {
                products.get(product_index(repeat, index + 1, repeats, chunks), tile)
            };
            let after = arithmetic.load(after, part);
            let chunk =
                Chunk { index, values: wires.group(index, tile), next_labels: labels.group(index, tile), points, part };
            let [numerator, denominator] = repetition.fraction(arithmetic, &chunk);
            constraints[repeats + repeat * chunks + index][row] = (before * numerator - after * denominator).reduce();
            before = after;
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
        // Two sums at a time fit the registers.
        for first in (0..TOGETHER).step_by(2) {
            let mut sums = [arithmetic.empty_sum(); 2];
            for (constraints, power) in constraints.iter().zip(&powers[first_term..]) {
                for (sum, &constraint) in sums.iter_mut().zip(&constraints[first..]) {
                    *sum = A::Element::add_product(*sum, constraint, arithmetic.constant(power));
                }
            }
            for (index, sum) in (first..).zip(sums) {
                totals[index] = totals[index] + A::Element::finish_sum(sum).reduce() * filters[index];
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
