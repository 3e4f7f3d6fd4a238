//! The gate that interpolates a coset and evaluates the result, by the barycentric formula.

use plonky2::field::types::Field;
use plonky2::gates::coset_interpolation::CosetInterpolationGate;

use super::Sink;
use super::extension::Pair;
use crate::lanes::{Arithmetic, Constant};
use crate::{D, F};

pub(crate) struct Interpolation {
    /// Each point of the subgroup, with its weight.
    points: Vec<[Constant; 2]>,
    degree: usize,
}

impl Interpolation {
    pub(super) fn new(gate: &CosetInterpolationGate<F, D>) -> Self {
        let points = F::two_adic_subgroup(gate.subgroup_bits).into_iter().zip(&gate.barycentric_weights);
        Self { points: points.map(|(point, &weight)| [point.into(), weight.into()]).collect(), degree: gate.degree }
    }

    /// The wires are the shift, the values, the point, the result, the running sums and then the running products at
    /// each checkpoint, the point divided by the shift, and the shift's inverse. Checkpoints keep the degree down.
    #[inline(always)]
    pub(super) fn evaluate<A: Arithmetic>(&self, arithmetic: A, wires: &[A::Element], sink: &mut Sink<A::Element>) {
        let checkpoints = (self.points.len() - 2) / (self.degree - 1);
        let shift = wires[0];
        let (values, rest) = wires[1..].split_at(D * self.points.len());
        let (point, result) = (Pair::at(rest, 0), Pair::at(rest, D));
        let (sums, rest) = rest[2 * D..].split_at(D * checkpoints);
        let (products, rest) = rest.split_at(D * checkpoints);
        let (unshifted, shift_inverse) = (Pair::at(rest, 0), rest[D]);
        sink.push(shift * shift_inverse - arithmetic.one());
        sink.push_pair(point - unshifted.scale(shift));

        let mut sum = Pair(arithmetic.zero(), arithmetic.zero());
        let mut product = Pair(arithmetic.one(), arithmetic.zero());
        let mut checkpoint = 0;
        for (index, [point, weight]) in self.points.iter().enumerate() {
            if index == self.degree + checkpoint * (self.degree - 1) {
                let claimed = (Pair::at(sums, D * checkpoint), Pair::at(products, D * checkpoint));
                sink.push_pair(claimed.0 - sum);
                sink.push_pair(claimed.1 - product);
                (sum, product) = claimed;
                checkpoint += 1;
            }
            let distance = Pair(unshifted.0 - arithmetic.constant(point), unshifted.1);
            let weighted = Pair::at(values, D * index).scale(arithmetic.constant(weight));
            sum = (sum * distance + weighted * product).reduce();
            product = (product * distance).reduce();
        }
        sink.push_pair(result - sum);
    }
}
