//! The curve gadgets under a prover that chooses its own hints. This tries every hint, whether a rule names it or not.

use crypto_bigint::U320;
use plonky2::field::types::Field;
use plonky2::iop::target::Target;
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use shoal_prover::{Circuit, F, danger};

use super::Builder;
use super::point::PointTarget;
use super::quintic::QuinticTarget;
use crate::circuits::bundle_config;
use crate::curve::schnorr::multiple_of_generator;
use crate::curve::{Point, Projective, tag_map};

/// A circuit around one gadget, whose inputs are fixed and whose output is public.
struct Harness {
    circuit: Circuit,
    inputs: PartialWitness<F>,
    /// The targets that the gadget made for itself, which include all its hints.
    internal: Vec<Target>,
}

impl Harness {
    fn new(inputs: &[F], gadget: impl FnOnce(&mut Builder, &[Target]) -> PointTarget) -> Self {
        let (mut builder, mut assignment) = (Builder::new(bundle_config()), PartialWitness::new());
        let targets = builder.add_virtual_targets(inputs.len());
        assignment.set_target_arr(&targets, inputs).unwrap();
        let output = gadget(&mut builder, &targets);
        builder.register_public_inputs(&output.targets());
        let Target::VirtualTarget { index: end } = builder.add_virtual_target() else { unreachable!() };
        let internal = (inputs.len()..end).map(|index| Target::VirtualTarget { index }).collect();
        Self { circuit: Circuit::new(builder.build()).unwrap(), inputs: assignment, internal }
    }

    /// The output, if the verifier accepts the proof.
    fn output(&self, overrides: &[(Target, F)]) -> Option<Vec<F>> {
        let proof = danger::prove_unchecked(&self.circuit, self.inputs.clone(), overrides).unwrap();
        self.circuit.verifier_data().verify(proof.clone()).is_ok().then_some(proof.public_inputs)
    }

    #[track_caller]
    fn assert_only_output(&self, expected: Projective) {
        let expected = expected.to_affine().unwrap().elements().to_vec();
        assert_eq!(self.output(&[]).as_ref(), Some(&expected));
        assert!(self.internal.len() >= 5);
        for &target in &self.internal {
            let output = self.output(&[(target, F::from_canonical_u32(0xbad))]);
            assert!(output.is_none_or(|output| output == expected), "{target:?} is not constrained");
        }
    }
}

fn point(scalar: u8) -> Point {
    multiple_of_generator(&U320::from_u8(scalar))
}

fn on_points(left: Point, right: Point, gadget: fn(PointTarget, &mut Builder, PointTarget) -> PointTarget) -> Harness {
    Harness::new(&[left.elements(), right.elements()].concat(), |builder, inputs| {
        let ([left, right], []) = inputs.as_chunks() else { unreachable!() };
        gadget(PointTarget::from_targets(*left), builder, PointTarget::from_targets(*right))
    })
}

#[test]
fn no_hint_can_change_a_sum() {
    on_points(point(3), point(5), PointTarget::add).assert_only_output(point(8).into());
    on_points(point(3), point(5), PointTarget::double_and_add).assert_only_output(point(11).into());
}

#[test]
fn no_hint_can_change_a_tags_point() {
    let (tag, lift) = ([F::ONE; 4], tag_map::lift([F::ONE; 4]));
    let inputs = [&tag[..], &[lift.counter], &lift.point.to_affine().unwrap().y.0].concat();
    let harness = Harness::new(&inputs, |builder, inputs| {
        let y = QuinticTarget(inputs[5..].try_into().unwrap());
        PointTarget::from_tag(builder, inputs[..4].try_into().unwrap(), inputs[4], y)
    });
    harness.assert_only_output(lift.point.double());
}

#[test]
fn sums_that_the_affine_formulas_do_not_cover_are_refused() {
    let negated = |scalar| (-Projective::from(point(scalar))).to_affine().unwrap();
    for right in [point(3), negated(3)] {
        assert_eq!(on_points(point(3), right, PointTarget::add).output(&[]), None);
    }
    for right in [point(3), negated(3), negated(6)] {
        assert_eq!(on_points(point(3), right, PointTarget::double_and_add).output(&[]), None);
    }
}
