//! The manufacturer's signature within the circuit, on Grumpkin: y² = x³ − 17.

use std::sync::LazyLock;

use ark_ec::{CurveGroup, PrimeGroup};
use ark_ff::{AdditiveGroup, Field};
use shoal_attest::hashing::Domain;
use shoal_bn254::field::{Fr, Linear};
use shoal_bn254::inputs::SignatureInputs;
use shoal_bn254::rule::Rule;
use shoal_bn254::schnorr::{self, DIGITS, Projective};

use super::gadgets::{Gadgets, HALF_BITS};
use crate::system::System;

/// For each digit, 1, 3, 5 and 7 times its power of 8 times the generator.
static GENERATOR_TABLE: LazyLock<Vec<schnorr::Point>> = LazyLock::new(|| {
    let powers = std::iter::successors(Some(Projective::generator()), |power| Some(power.double().double().double()));
    let odd_multiples =
        |power: Projective| std::iter::successors(Some(power), move |last| Some(*last + power.double()));
    Projective::normalize_batch(&powers.take(DIGITS).flat_map(|power| odd_multiples(power).take(4)).collect::<Vec<_>>())
});

/// A finite point.
pub struct Point<S: System> {
    pub x: S::Wire,
    pub y: S::Wire,
}

pub fn verify<S: System>(
    system: &mut S,
    signature: &SignatureInputs,
    key: &Point<S>,
    key_digest: &S::Wire,
    message: &S::Wire,
) {
    let challenge = system.variable(signature.challenge);
    let multiplier = system.bind(Rule::Challenge, &challenge);
    let challenge_bits = system.bits(Rule::ChallengeBits, &multiplier, HALF_BITS);
    let negated_key = Point { x: key.x.clone(), y: key.y.times(-Fr::ONE) };
    let key_multiple = negated_key.times_challenge(system, &challenge_bits);
    let commitment = add_multiple_of_generator(system, key_multiple, signature);
    let digest = system.hash(Domain::SignatureChallenge, &[&commitment.x, &commitment.y, key_digest, message]);
    system.rule(Rule::Signature, |system| system.assert_low_half(&digest, &challenge));
}

/// Whatever the digits, what this adds is a known multiple of the generator.
fn add_multiple_of_generator<S: System>(system: &mut S, start: Point<S>, signature: &SignatureInputs) -> Point<S> {
    signature.digits.iter().zip(GENERATOR_TABLE.as_chunks::<4>().0).fold(start, |sum, (digit, entries)| {
        let [low, high] = [system.bit(Rule::DigitLow, digit[0]), system.bit(Rule::DigitHigh, digit[1])];
        let is_positive = system.bit(Rule::DigitSign, digit[2]);
        let both = system.multiply(&low, &high);
        let select = |[first, second, third, fourth]: [Fr; 4]| {
            let terms = [(&low, second - first), (&high, third - first), (&both, fourth - third - second + first)];
            terms.into_iter().fold(S::Wire::constant(first), |sum, (bit, step)| sum.plus(&bit.times(step)))
        };
        let y = with_sign(system, &select(entries.map(|entry| entry.y)), &is_positive);
        sum.add(system, &Point { x: select(entries.map(|entry| entry.x)), y })
    })
}

fn with_sign<S: System>(system: &mut S, value: &S::Wire, is_positive: &S::Wire) -> S::Wire {
    system.multiply_and_subtract(&value.plus(value), is_positive, value)
}

impl<S: System> Point<S> {
    /// Refuses equal and opposite points.
    fn add(&self, system: &mut S, other: &Self) -> Self {
        let run = other.x.minus(&self.x);
        let inverse = system.rule(Rule::DistinctPoints, |system| system.divide(&Linear::constant(Fr::ONE), &run));
        let slope = system.multiply(&other.y.minus(&self.y), &inverse);
        self.along(system, &slope, &other.x)
    }

    /// The sum with the point at `other_x` on the line of this slope.
    fn along(&self, system: &mut S, slope: &S::Wire, other_x: &S::Wire) -> Self {
        let x = system.multiply_and_subtract(slope, slope, &self.x.plus(other_x));
        Self { y: system.multiply_and_subtract(&self.x.minus(&x), slope, &self.y), x }
    }

    /// Checks that the point is on the curve. The curve's order is an odd prime, so `y` is then not zero.
    fn double(&self, system: &mut S) -> Self {
        let [x_squared, y_squared] = [&self.x, &self.y].map(|coordinate| system.multiply(coordinate, coordinate));
        let x_cubed = y_squared.plus(&Linear::constant(17.into()));
        system.rule(Rule::KeyOnCurve, |system| system.enforce(&x_squared, &self.x, &x_cubed));
        let slope = system.divide(&x_squared.times(3.into()), &self.y.plus(&self.y));
        self.along(system, &slope, &self.x)
    }

    /// Multiplies by 2^128 + 2 * challenge + 1. Each step takes a multiple k to (k ± 1) + k. As k stays between 2 and
    /// 2^130, far below the order, no two points that it adds share an x.
    fn times_challenge(&self, system: &mut S, bits: &[S::Wire]) -> Self {
        bits.iter().rfold(self.double(system), |sum, bit| {
            let y = with_sign(system, &self.y, bit);
            let slope = system.divide(&y.minus(&sum.y), &self.x.minus(&sum.x));
            // The second slope follows from the first, without the y of the point in between.
            let between_x = system.multiply_and_subtract(&slope, &slope, &sum.x.plus(&self.x));
            let both_slopes = system.divide(&sum.y.plus(&sum.y), &sum.x.minus(&between_x));
            sum.along(system, &both_slopes.minus(&slope), &between_x)
        })
    }
}

#[cfg(test)]
mod tests {
    use shoal_bn254::schnorr::{Scalar, Signature};

    use super::*;
    use crate::system::Assignment;

    fn point(multiple: impl Into<Scalar>) -> Point<Assignment> {
        let point = (Projective::generator() * multiple.into()).into_affine();
        Point { x: point.x, y: point.y }
    }

    fn result(build: impl FnOnce(&mut Assignment) -> Point<Assignment>) -> Option<[Fr; 2]> {
        let mut assignment = Assignment::with_capacity(0);
        let Point { x, y } = build(&mut assignment);
        assignment.is_satisfied().then_some([x, y])
    }

    #[test]
    fn multiples_are_right_at_the_edges() {
        for scalar in [0, 1, 2, -1, -2].map(Scalar::from) {
            let (start, signature) = (Scalar::from(3).pow([999]), Signature { challenge: 0, scalar }.into());
            let sum = result(|system| add_multiple_of_generator(system, point(start), &signature));
            assert_eq!(sum, result(|_| point(start + scalar)));
        }
        let base = Scalar::from(2).pow([128]);
        for (bit, multiple) in [(Fr::ZERO, base + Scalar::ONE), (Fr::ONE, base * Scalar::from(3) - Scalar::ONE)] {
            assert_eq!(result(|system| point(1).times_challenge(system, &[bit; 128])), result(|_| point(multiple)));
        }
    }

    #[test]
    fn exceptional_additions_and_points_off_the_curve_are_refused() {
        for other in [5, -5] {
            assert_eq!(result(|system| point(5).add(system, &point(other))), None);
        }
        assert_eq!(result(|system| Point { y: Fr::ONE, ..point(5) }.double(system)), None);
    }
}
