//! Gates that compute in the quadratic extension.

use std::ops::{Add, Mul, Sub};

use plonky2::field::extension::Extendable;

use super::{Row, Sink};
use crate::lanes::Element;
use crate::{D, F};

/// The square of the adjoined root.
const NON_RESIDUE: i32 = <F as Extendable<D>>::W.0 as i32;

/// Extension elements in lanes.
#[derive(Clone, Copy)]
pub(super) struct Pair<E>(pub(super) E, pub(super) E);

impl<E: Element> Pair<E> {
    #[inline(always)]
    pub(super) fn at(wires: &[E], first: usize) -> Self {
        Self(wires[first], wires[first + 1])
    }

    #[inline(always)]
    pub(super) fn scale(self, factor: E) -> Self {
        Self(self.0 * factor, self.1 * factor)
    }

    #[inline(always)]
    pub(super) fn reduce(self) -> Self {
        Self(self.0.reduce(), self.1.reduce())
    }
}

impl<E: Element> Add for Pair<E> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl<E: Element> Sub for Pair<E> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }
}

impl<E: Element> Mul for Pair<E> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let (firsts, seconds) = (self.0 * other.0, self.1 * other.1);
        Self(seconds.times_add(NON_RESIDUE, firsts), (self.0 + self.1) * (other.0 + other.1) - (firsts + seconds))
    }
}

/// Each operation is two factors, an addend and the result.
#[inline(always)]
pub(super) fn multiply_add<E: Element>(row: Row<E>, operations: usize, sink: &mut Sink<E>) {
    for wires in &row.wires.as_chunks::<{ 4 * D }>().0[..operations] {
        let product = (Pair::at(wires, 0) * Pair::at(wires, D)).scale(row.constants[0]);
        sink.push_pair(Pair::at(wires, 3 * D) - Pair::at(wires, 2 * D).scale(row.constants[1]) - product);
    }
}

/// Each operation is two factors and the result.
#[inline(always)]
pub(super) fn multiply<E: Element>(row: Row<E>, operations: usize, sink: &mut Sink<E>) {
    for wires in &row.wires.as_chunks::<{ 3 * D }>().0[..operations] {
        sink.push_pair(Pair::at(wires, 2 * D) - (Pair::at(wires, 0) * Pair::at(wires, D)).scale(row.constants[0]));
    }
}

/// The result, the factor, the starting value, the coefficients, then the value after each step but the last.
#[inline(always)]
pub(super) fn reducing<E: Element>(wires: &[E], count: usize, width: usize, sink: &mut Sink<E>) {
    let factor = Pair::at(wires, D);
    let mut previous = Pair::at(wires, 2 * D);
    let (coefficients, steps) = wires[3 * D..].split_at(count * width);
    for (index, coefficient) in coefficients.chunks_exact(width).enumerate() {
        let step = if index + 1 == count { Pair::at(wires, 0) } else { Pair::at(steps, D * index) };
        let Pair(first, second) = previous * factor - step;
        sink.push_pair(Pair(first + coefficient[0], if width == D { second + coefficient[1] } else { second }));
        previous = step;
    }
}
