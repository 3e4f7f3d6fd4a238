//! GF(p⁵) in a circuit. One operation, twenty to a row, computes c·x·y + d·z, so sums ride along with products.

use std::array::from_fn;

use plonky2::field::types::Field;
use plonky2::iop::target::Target;
use shoal_prover::F;

use super::{Builder, hints};
use crate::curve::Quintic;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QuinticTarget(pub [Target; 5]);

impl QuinticTarget {
    pub fn constant(builder: &mut Builder, value: Quintic) -> Self {
        Self(value.0.map(|coefficient| builder.constant(coefficient)))
    }

    /// weight·self + other_weight·other.
    pub fn combine(self, builder: &mut Builder, weight: F, other: Self, other_weight: F) -> Self {
        let one = builder.one();
        Self(from_fn(|i| builder.arithmetic(weight, other_weight, self.0[i], one, other.0[i])))
    }

    pub fn add(self, builder: &mut Builder, other: Self) -> Self {
        self.combine(builder, F::ONE, other, F::ONE)
    }

    pub fn sub(self, builder: &mut Builder, other: Self) -> Self {
        self.combine(builder, F::ONE, other, F::NEG_ONE)
    }

    pub fn mul_add(self, builder: &mut Builder, factor: Self, addend: Self) -> Self {
        self.multiply(builder, factor, addend, F::ONE)
    }

    pub fn mul_sub(self, builder: &mut Builder, factor: Self, subtrahend: Self) -> Self {
        self.multiply(builder, factor, subtrahend, F::NEG_ONE)
    }

    /// No weighted sum of zeros is one.
    pub fn assert_nonzero(self, builder: &mut Builder) {
        let (weights, zero) = (hints::nonzero_weights(builder, self), builder.zero());
        let sum = (0..5).fold(zero, |sum, i| builder.mul_add(weights[i], self.0[i], sum));
        builder.assert_one(sum);
    }

    /// 25 operations, or 15 for a square.
    fn multiply(self, builder: &mut Builder, factor: Self, addend: Self, addend_weight: F) -> Self {
        let is_square = self == factor;
        Self(from_fn(|power| {
            let (mut sum, mut sum_weight) = (addend.0[power], addend_weight);
            for (i, j) in (0..5).map(|i| (i, (power + 5 - i) % 5)).filter(|(i, j)| !is_square || i <= j) {
                let wrap = if i + j < 5 { F::ONE } else { Quintic::NON_RESIDUE };
                let weight = if is_square && i < j { wrap.double() } else { wrap };
                sum = builder.arithmetic(weight, sum_weight, self.0[i], factor.0[j], sum);
                sum_weight = F::ONE;
            }
            sum
        }))
    }
}
