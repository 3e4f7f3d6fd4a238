//! Turns a device's zero-knowledge proof into a bundle of one (the paper's attestation relation, IV-B).

use plonky2::gates::coset_interpolation::CosetInterpolationGate;
use plonky2::gates::gate::GateRef;
use plonky2::iop::target::Target;
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use plonky2::plonk::circuit_data::VerifierCircuitData;
use plonky2::plonk::proof::ProofWithPublicInputsTarget;
use shoal_prover::{C, D, F, Proof};

use super::claim::Claim;
use super::{Built, Shape, bundle_config};
use crate::curve::tag_map::Lift;
use crate::gadgets::Builder;
use crate::gadgets::hash::DigestTarget;
use crate::gadgets::point::PointTarget;
use crate::gadgets::quintic::QuinticTarget;
use crate::rules::Rule;

pub struct Inputs {
    attestation: ProofWithPublicInputsTarget<D>,
    counter: Target,
    y: QuinticTarget,
    merge_key: DigestTarget,
}

/// The result's shape is the one that all bundles share.
pub fn build(attestation: &VerifierCircuitData<F, C, D>) -> Built {
    let mut builder = Builder::new(bundle_config());
    Inputs::allocate(&mut builder, &attestation.common).constrain(&mut builder, attestation);

    // Only the merge folds by 16, but both circuits must list the same gates. Building the merge checks that they do.
    let mut interpolation = CosetInterpolationGate::new(4);
    interpolation.degree = 6;
    builder.add_gate_to_gate_set(GateRef::new(interpolation));
    builder.build()
}

impl Inputs {
    pub fn allocate(builder: &mut Builder, attestation: &Shape) -> Self {
        Self {
            attestation: builder.add_virtual_proof_with_pis(attestation),
            counter: builder.add_virtual_target(),
            y: QuinticTarget(builder.add_virtual_target_arr()),
            merge_key: builder.add_virtual_target_arr(),
        }
    }

    pub fn constrain(&self, builder: &mut Builder, attestation: &VerifierCircuitData<F, C, D>) {
        let mut key = builder.constant_verifier_data(&attestation.verifier_only);
        for digest in [&mut key.circuit_digest].into_iter().chain(&mut key.constants_sigmas_cap.0) {
            digest.elements = Rule::AttestationKey.bind(builder, digest.elements);
        }
        if Rule::AttestationProof.applies() {
            builder.verify_proof::<C>(&self.attestation, &key, &attestation.common);
        }

        let ([context, tag], []) = self.attestation.public_inputs.as_chunks() else {
            unreachable!("an attestation's public inputs are two digests")
        };
        let aggregated_tag = PointTarget::from_tag(builder, *tag, self.counter, self.y).targets();
        let claim = Claim { context: *context, aggregated_tag, count: builder.one(), merge_key: self.merge_key };
        claim.publish(builder, Rule::WrappedClaim);
    }

    pub fn assign(&self, attestation: &Proof, lift: Lift, merge_key: &[F; 4]) -> anyhow::Result<PartialWitness<F>> {
        let mut assignment = PartialWitness::new();
        assignment.set_proof_with_pis_target(&self.attestation, attestation)?;
        assignment.set_target(self.counter, lift.counter)?;
        assignment.set_target_arr(&self.y.0, &(lift.point.y * lift.point.z.inverse()).0)?;
        assignment.set_target_arr(&self.merge_key, merge_key)?;
        Ok(assignment)
    }
}
