//! The constraints of the library's gates, in lanes.
//!
//! Wire layouts and the order of constraints are the library's. The tests compare every gate with its original.

mod extension;
mod hashing;
mod interpolation;

use plonky2::gates::arithmetic_base::ArithmeticGate;
use plonky2::gates::arithmetic_extension::ArithmeticExtensionGate;
use plonky2::gates::base_sum::BaseSumGate;
use plonky2::gates::constant::ConstantGate;
use plonky2::gates::coset_interpolation::CosetInterpolationGate;
use plonky2::gates::exponentiation::ExponentiationGate;
use plonky2::gates::gate::GateRef;
use plonky2::gates::multiplication_extension::MulExtensionGate;
use plonky2::gates::noop::NoopGate;
use plonky2::gates::poseidon::PoseidonGate;
use plonky2::gates::poseidon_mds::PoseidonMdsGate;
use plonky2::gates::public_input::PublicInputGate;
use plonky2::gates::random_access::RandomAccessGate;
use plonky2::gates::reducing::ReducingGate;
use plonky2::gates::reducing_extension::ReducingExtensionGate;

use self::extension::Pair;
use self::interpolation::Interpolation;
use crate::lanes::{Arithmetic, Constant, Element};
use crate::poseidon::TOGETHER;
use crate::{D, Error, F};

/// The longest list whose selection stays within the limits of the lanes. No longer one fits 80 routed wires.
const MAX_ACCESS_BITS: usize = 6;

pub(crate) enum Gate {
    Noop,
    Constant {
        count: usize,
    },
    PublicInput,
    Arithmetic {
        operations: usize,
    },
    ArithmeticExtension {
        operations: usize,
    },
    MulExtension {
        operations: usize,
    },
    BinarySum {
        bits: usize,
    },
    RandomAccess {
        bits: usize,
        copies: usize,
        constants: usize,
    },
    /// Horner's rule on coefficients of `width` wires each.
    Reducing {
        coefficients: usize,
        width: usize,
    },
    Exponentiation {
        bits: usize,
    },
    Interpolation(Interpolation),
    Poseidon,
    PoseidonMds,
}

/// What a gate sees of one vector of points.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a, E> {
    pub(crate) wires: &'a [E],
    /// Without the selectors.
    pub(crate) constants: &'a [E],
}

/// Takes one row's constraints in order.
struct Sink<'a, E> {
    slots: std::slice::IterMut<'a, [E; TOGETHER]>,
    row: usize,
}

impl<E: Element> Sink<'_, E> {
    #[inline(always)]
    fn push(&mut self, constraint: E) {
        self.slots.next().expect("the library counted the gate's constraints")[self.row] = constraint;
    }

    #[inline(always)]
    fn push_pair(&mut self, constraint: Pair<E>) {
        self.push(constraint.0);
        self.push(constraint.1);
    }
}

impl Gate {
    pub(crate) fn recognise(gate: &GateRef<F, D>) -> Result<Self, Error> {
        let any = gate.0.as_any();
        Ok(if any.is::<NoopGate>() {
            Self::Noop
        } else if any.is::<ConstantGate>() {
            Self::Constant { count: gate.0.num_constants() }
        } else if any.is::<PublicInputGate>() {
            Self::PublicInput
        } else if let Some(gate) = any.downcast_ref::<ArithmeticGate>() {
            Self::Arithmetic { operations: gate.num_ops }
        } else if let Some(gate) = any.downcast_ref::<ArithmeticExtensionGate<D>>() {
            Self::ArithmeticExtension { operations: gate.num_ops }
        } else if let Some(gate) = any.downcast_ref::<MulExtensionGate<D>>() {
            Self::MulExtension { operations: gate.num_ops }
        } else if let Some(gate) = any.downcast_ref::<BaseSumGate<2>>() {
            Self::BinarySum { bits: gate.num_limbs }
        } else if let Some(gate) = any.downcast_ref::<RandomAccessGate<F, D>>()
            && gate.bits <= MAX_ACCESS_BITS
        {
            Self::RandomAccess { bits: gate.bits, copies: gate.num_copies, constants: gate.num_extra_constants }
        } else if let Some(gate) = any.downcast_ref::<ReducingGate<D>>() {
            Self::Reducing { coefficients: gate.num_coeffs, width: 1 }
        } else if let Some(gate) = any.downcast_ref::<ReducingExtensionGate<D>>() {
            Self::Reducing { coefficients: gate.num_coeffs, width: D }
        } else if let Some(gate) = any.downcast_ref::<ExponentiationGate<F, D>>() {
            Self::Exponentiation { bits: gate.num_power_bits }
        } else if let Some(gate) = any.downcast_ref::<CosetInterpolationGate<F, D>>() {
            Self::Interpolation(Interpolation::new(gate))
        } else if any.is::<PoseidonGate<F, D>>() {
            Self::Poseidon
        } else if any.is::<PoseidonMdsGate<F, D>>() {
            Self::PoseidonMds
        } else {
            return Err(Error::Unsupported(format!("the gate {}", gate.0.id())));
        })
    }

    /// Writes constraint c of row r to `constraints[c][r]`.
    #[inline(always)]
    pub(crate) fn evaluate<A: Arithmetic>(
        &self,
        arithmetic: A,
        rows: &[Row<A::Element>; TOGETHER],
        public_inputs_hash: &[Constant],
        constraints: &mut [[A::Element; TOGETHER]],
    ) {
        if let Self::Poseidon = self {
            return hashing::poseidon(arithmetic, rows, constraints);
        }
        let one = arithmetic.one();
        for (index, &row) in rows.iter().enumerate() {
            let sink = &mut Sink { slots: constraints.iter_mut(), row: index };
            match *self {
                Self::Noop | Self::Poseidon => {}
                Self::Constant { count } => equal_constants(&row.constants[..count], row.wires, sink),
                Self::PublicInput => {
                    for (&wire, word) in row.wires.iter().zip(public_inputs_hash) {
                        sink.push(wire - arithmetic.constant(word));
                    }
                }
                Self::Arithmetic { operations } => {
                    for &[left, right, addend, output] in &row.wires.as_chunks().0[..operations] {
                        sink.push(output - (left * right * row.constants[0] + addend * row.constants[1]));
                    }
                }
                Self::ArithmeticExtension { operations } => extension::multiply_add(row, operations, sink),
                Self::MulExtension { operations } => extension::multiply(row, operations, sink),
                Self::BinarySum { bits } => {
                    let bits = &row.wires[1..=bits];
                    sink.push(from_bits(arithmetic, bits) - row.wires[0]);
                    are_bits(bits, sink);
                }
                Self::RandomAccess { bits, copies, constants } => {
                    random_access(arithmetic, row, bits, copies, constants, sink);
                }
                Self::Reducing { coefficients, width } => extension::reducing(row.wires, coefficients, width, sink),
                Self::Exponentiation { bits } => exponentiation(one, row.wires, bits, sink),
                Self::Interpolation(ref gate) => gate.evaluate(arithmetic, row.wires, sink),
                Self::PoseidonMds => hashing::linear_layer(row.wires, sink),
            }
        }
    }
}

#[inline(always)]
fn equal_constants<E: Element>(constants: &[E], wires: &[E], sink: &mut Sink<E>) {
    for (&constant, &wire) in constants.iter().zip(wires) {
        sink.push(constant - wire);
    }
}

#[inline(always)]
fn are_bits<E: Element>(bits: &[E], sink: &mut Sink<E>) {
    for &bit in bits {
        sink.push(bit.square() - bit);
    }
}

/// The number with these bits, least significant first.
#[inline(always)]
fn from_bits<A: Arithmetic>(arithmetic: A, bits: &[A::Element]) -> A::Element {
    let mut sum = arithmetic.zero();
    for bits in bits.rchunks(16) {
        for &bit in bits.iter().rev() {
            sum = sum.times_add(2, bit);
        }
        sum = sum.reduce();
    }
    sum
}

/// Each copy is an index, the claimed item and the list. The spare constants follow, then the bits of each index.
#[inline(always)]
fn random_access<A: Arithmetic>(
    arithmetic: A,
    row: Row<A::Element>,
    bits: usize,
    copies: usize,
    constants: usize,
    sink: &mut Sink<A::Element>,
) {
    let (lists, rest) = row.wires.split_at((2 + (1 << bits)) * copies);
    let mut halved = [arithmetic.zero(); 1 << (MAX_ACCESS_BITS - 1)];
    for (copy, wires) in lists.chunks_exact(2 + (1 << bits)).enumerate() {
        let index_bits = &rest[constants + copy * bits..][..bits];
        are_bits(index_bits, sink);
        sink.push(from_bits(arithmetic, index_bits) - wires[0]);
        let mut chosen = wires[2];
        for (level, &bit) in index_bits.iter().enumerate() {
            for pair in 0..1 << (bits - 1 - level) {
                let items = if level == 0 { &wires[2..] } else { &halved[..] };
                chosen = items[2 * pair] + bit * (items[2 * pair + 1] - items[2 * pair]);
                halved[pair] = chosen;
            }
        }
        sink.push(chosen - wires[1]);
    }
    equal_constants(&row.constants[..constants], rest, sink);
}

/// The base, the exponent's bits, the result, then the value after each step of square-and-multiply.
#[inline(always)]
fn exponentiation<E: Element>(one: E, wires: &[E], bits: usize, sink: &mut Sink<E>) {
    let base_less_one = wires[0] - one;
    let mut previous = one;
    for (&bit, &step) in wires[1..=bits].iter().rev().zip(&wires[bits + 2..]) {
        sink.push(previous.square() * (bit * base_less_one + one) - step);
        previous = step;
    }
    sink.push(wires[bits + 1] - previous);
}
