//! Arithmetic, ranges and hashes within the circuit.

use ark_ff::{AdditiveGroup, BigInteger, Field, PrimeField};
use shoal_attest::hashing::Domain;
use shoal_attest::merkle::Shape;
use shoal_bn254::field::{Fr, Linear, halves};
use shoal_bn254::poseidon;
use shoal_bn254::rule::Rule;

use crate::system::System;

pub const HALF_BITS: usize = 128;
const HIGH_HALF_BITS: usize = Fr::MODULUS_BIT_SIZE as usize - HALF_BITS;

impl<S: System> Gadgets for S {}

pub trait Gadgets: System {
    fn assert_equal(&mut self, rule: Rule, left: &Self::Wire, right: &Self::Wire) {
        self.rule(rule, |system| system.enforce(left, &Linear::constant(Fr::ONE), right));
    }

    fn multiply(&mut self, left: &Self::Wire, right: &Self::Wire) -> Self::Wire {
        self.multiply_and_subtract(left, right, &Linear::constant(Fr::ZERO))
    }

    /// The result is one variable, which keeps a chain of these from growing long combinations.
    fn multiply_and_subtract(&mut self, left: &Self::Wire, right: &Self::Wire, less: &Self::Wire) -> Self::Wire {
        let result = self.variable(Self::value(left) * Self::value(right) - Self::value(less));
        self.enforce(left, right, &result.plus(less));
        result
    }

    /// The caller must know that the two cannot both be zero, or the quotient is free.
    fn divide(&mut self, dividend: &Self::Wire, divisor: &Self::Wire) -> Self::Wire {
        let quotient = self.variable(Self::value(dividend) * Self::value(divisor).inverse().unwrap_or_default());
        self.enforce(divisor, &quotient, dividend);
        quotient
    }

    fn assert_bit(&mut self, rule: Rule, bit: &Self::Wire) {
        self.rule(rule, |system| system.enforce(bit, bit, bit));
    }

    fn bit(&mut self, rule: Rule, value: Fr) -> Self::Wire {
        let bit = self.rule(rule, |system| system.variable(value));
        self.assert_bit(rule, &bit);
        bit
    }

    /// Demands that `number` has at most `count` bits, far fewer than the field's, and returns them from the lowest.
    fn bits(&mut self, rule: Rule, number: &Self::Wire, count: usize) -> Vec<Self::Wire> {
        let integer = Self::value(number).into_bigint();
        let mut bits: Vec<_> = (1..count).map(|index| self.bit(rule, integer.get_bit(index).into())).collect();
        // The lowest bit is what the others leave, which saves a constraint on the sum.
        let twice_the_rest =
            bits.iter().rfold(Self::Wire::constant(Fr::ZERO), |sum, bit| sum.plus(bit).times(2.into()));
        let lowest = number.minus(&twice_the_rest);
        self.assert_bit(rule, &lowest);
        bits.insert(0, lowest);
        bits
    }

    /// A negative difference wraps to far above 2^bits.
    fn assert_at_least(&mut self, rule: Rule, larger: &Self::Wire, smaller: &Self::Wire, bits: usize) {
        self.bits(rule, &larger.minus(smaller), bits);
    }

    /// Demands that `low`, which the caller has bounded to 128 bits, is the low half of `whole`. The high half stays
    /// below the modulus's, so the halves cannot be those of `whole` plus the modulus.
    fn assert_low_half(&mut self, whole: &Self::Wire, low: &Self::Wire) {
        let high = whole.minus(low).times(Fr::ONE / Fr::from(2).pow([HALF_BITS as u64]));
        self.bits(Rule::HighHalfFits, &high, HIGH_HALF_BITS);
        let greatest = Linear::constant((halves(Fr::MODULUS)[1] - 1).into());
        self.assert_at_least(Rule::HighHalfIsBelowModulus, &greatest, &high, HIGH_HALF_BITS);
    }

    fn low_half(&mut self, whole: &Self::Wire) -> Self::Wire {
        let low = self.variable(halves(Self::value(whole).into_bigint())[0].into());
        self.bits(Rule::LowHalfFits, &low, HALF_BITS);
        self.assert_low_half(whole, &low);
        low
    }

    fn hash(&mut self, domain: Domain, inputs: &[&Self::Wire]) -> Self::Wire {
        let inputs: Vec<_> = (0..).zip(inputs).map(|(at, input)| self.bind(Rule::Hashed(domain, at), input)).collect();
        poseidon::hash_with(domain, &inputs, |base| {
            // Only two of the three variables are ever a right factor, which shortens the prover's sum in G2.
            let square = self.multiply(base, base);
            let fourth_power = self.multiply(&square, &square);
            self.multiply(&fourth_power, base)
        })
    }

    fn merkle_root(&mut self, shape: Shape, leaf: Self::Wire, index: &Self::Wire, siblings: &[Fr]) -> Self::Wire {
        assert_eq!(siblings.len(), shape.depth);
        let bits = self.bits(Rule::IndexBits(shape.domain), index, shape.depth);
        bits.iter().zip(siblings).fold(leaf, |node, (is_right, sibling)| {
            let sibling = self.variable(*sibling);
            let swap = self.multiply(&sibling.minus(&node), is_right);
            self.hash(shape.domain, &[&node.plus(&swap), &sibling.minus(&swap)])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::{Assignment, Combination, Matrices};

    fn holds(build: impl FnOnce(&mut Assignment)) -> bool {
        let mut assignment = Assignment::with_capacity(0);
        build(&mut assignment);
        assignment.is_satisfied()
    }

    #[test]
    fn a_range_ends_where_it_should() {
        for (number, fits) in [(0, true), (255, true), (256, false), (-1, false)] {
            assert_eq!(holds(|system| drop(system.bits(Rule::Firmware, &number.into(), 8))), fits, "{number}");
        }
    }

    #[test]
    fn each_row_of_a_range_stops_a_number_that_the_others_let_through() {
        let mut matrices = Matrices::default();
        let number = matrices.variable(Fr::ZERO);
        matrices.bits(Rule::ChallengeBits, &number, 8);
        // The variables are the constant, the number, and its bits but the lowest, whose row is the last.
        for (row, bit) in (1..8).chain([0]).enumerate() {
            let mut variables = [1, 256, 0, 0, 0, 0, 0, 0, 0].map(Fr::from);
            variables[1 + bit] = Fr::from(256 >> bit);
            let value = |wire: &Combination| wire.0.iter().map(|(&at, weight)| variables[at] * weight).sum::<Fr>();
            let holds = |[left, right, product]: &[Combination; 3]| value(left) * value(right) == value(product);
            assert_eq!((0..8).filter(|&index| !holds(&matrices.rows[index])).collect::<Vec<_>>(), [row]);
        }
    }

    #[test]
    fn only_the_canonical_low_half_passes() {
        // Zero plus the modulus has the modulus's own high half, and the other value one that is greater.
        for whole in [Fr::ZERO, Fr::from(2).pow([200])] {
            let mut wrapped = whole.into_bigint();
            wrapped.add_with_carry(&Fr::MODULUS);
            for (low, passes) in [(0, true), (1, false), (halves(wrapped)[0], false)] {
                assert_eq!(holds(|system| system.assert_low_half(&whole, &low.into())), passes, "{whole}, {low}");
            }
        }
    }
}
