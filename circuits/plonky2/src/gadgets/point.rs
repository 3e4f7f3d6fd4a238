//! Affine curve arithmetic in a circuit.
//!
//! The slopes are hints. Each is constrained by slope · run = rise with run ≠ 0, so it has one value, and a sum for which
//! the affine formulas do not hold makes the circuit unsatisfiable. Honest provers meet none but with negligible chance.

use std::array::from_fn;

use plonky2::field::types::Field;
use plonky2::iop::target::Target;
use shoal_attest::hashing::Domain;
use shoal_prover::F;

use super::hash::{DigestTarget, hash};
use super::quintic::QuinticTarget;
use super::{Builder, hints};
use crate::curve::{COEFFICIENTS, Point, Quintic};
use crate::rules::Rule;

/// The operations assume that their operands are on the curve.
#[derive(Clone, Copy)]
pub struct PointTarget {
    x: QuinticTarget,
    y: QuinticTarget,
}

impl PointTarget {
    pub fn from_targets(targets: [Target; 10]) -> Self {
        Self { x: QuinticTarget(from_fn(|i| targets[i])), y: QuinticTarget(from_fn(|i| targets[i + 5])) }
    }

    pub fn constant(builder: &mut Builder, point: Point) -> Self {
        Self::from_targets(point.elements().map(|element| builder.constant(element)))
    }

    /// The image of `tag` in the group, from the counter and the y of its [`Lift`](crate::curve::tag_map::Lift).
    ///
    /// A prover may choose another counter, or the other y. That only gives a point that no list of tags sums to.
    pub fn from_tag(builder: &mut Builder, tag: DigestTarget, counter: Target, y: QuinticTarget) -> Self {
        let counted_tag = [&tag[..], &[counter]].concat();
        let x = QuinticTarget(hash(builder, Domain::TagToGroup, &[(Rule::PointOfTag, &counted_tag)]));
        let [zero, a, b] =
            [Quintic::ZERO, COEFFICIENTS.a, COEFFICIENTS.b].map(|value| QuinticTarget::constant(builder, value));
        let x_squared_plus_a = x.mul_add(builder, x, a);
        let y_squared = x_squared_plus_a.mul_add(builder, x, b);
        let square = y.mul_add(builder, y, zero);
        Rule::OnCurve.connect(builder, square.0, y_squared.0);

        // The tangent's rise 3x² + A and its run 2y are never both zero, because the curve is not singular.
        let rise = x_squared_plus_a.combine(builder, F::from_canonical_u8(3), a, -F::TWO);
        let run = y.add(builder, y);
        let slope = constrained_slope(builder, Rule::TangentSlope, zero, rise, run);
        Self { x, y }.third_point(builder, x, slope)
    }

    pub fn targets(self) -> [Target; 10] {
        from_fn(|i| if i < 5 { self.x.0[i] } else { self.y.0[i - 5] })
    }

    /// `options[index]`. This also constrains `index` to be below their number, a power of two.
    pub fn select(builder: &mut Builder, index: Target, options: &[Self]) -> Self {
        let column = |i: usize| options.iter().map(|option| option.targets()[i]).collect();
        Self::from_targets(from_fn(|i| builder.random_access(index, column(i))))
    }

    pub fn negate(self, builder: &mut Builder) -> Self {
        Self { x: self.x, y: QuinticTarget(self.y.0.map(|coefficient| builder.neg(coefficient))) }
    }

    /// The sum of two points with different x.
    pub fn add(self, builder: &mut Builder, other: Self) -> Self {
        let slope = self.chord_slope(builder, other);
        self.third_point(builder, other.x, slope)
    }

    /// 2·self + other, as (self + other) + self without the first sum's y (Eisenträger, Lauter and Montgomery).
    pub fn double_and_add(self, builder: &mut Builder, other: Self) -> Self {
        let first_slope = self.chord_slope(builder, other);
        let sum_x = self.third_x(builder, other.x, first_slope);
        // A point of odd order has y ≠ 0, so this constraint itself keeps the run from being zero.
        let (zero, run) = (QuinticTarget::constant(builder, Quintic::ZERO), self.x.sub(builder, sum_x));
        let mean_slope = constrained_slope(builder, Rule::SecondSlope, zero, self.y, run);
        let second_slope = mean_slope.combine(builder, F::TWO, first_slope, F::NEG_ONE);
        self.third_point(builder, sum_x, second_slope)
    }

    fn chord_slope(self, builder: &mut Builder, other: Self) -> QuinticTarget {
        let run = other.x.sub(builder, self.x);
        if Rule::DistinctX.applies() {
            run.assert_nonzero(builder);
        }
        constrained_slope(builder, Rule::ChordSlope, self.y, other.y, run)
    }

    fn third_x(self, builder: &mut Builder, other_x: QuinticTarget, slope: QuinticTarget) -> QuinticTarget {
        let known = self.x.add(builder, other_x);
        slope.mul_sub(builder, slope, known)
    }

    /// The sum of this point and the one at `other_x` on the line of this slope.
    fn third_point(self, builder: &mut Builder, other_x: QuinticTarget, slope: QuinticTarget) -> Self {
        let x = self.third_x(builder, other_x, slope);
        let run = self.x.sub(builder, x);
        Self { x, y: slope.mul_sub(builder, run, self.y) }
    }
}

fn constrained_slope(
    builder: &mut Builder,
    rule: Rule,
    from: QuinticTarget,
    to: QuinticTarget,
    run: QuinticTarget,
) -> QuinticTarget {
    let slope = hints::slope(builder, from, to, run);
    let reached = slope.mul_add(builder, run, from);
    rule.connect(builder, reached.0, to.0);
    slope
}
