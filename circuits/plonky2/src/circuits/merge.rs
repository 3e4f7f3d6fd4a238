//! Two bundles into one (the paper's aggregation relation, IV-B).

use plonky2::iop::target::{BoolTarget, Target};
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use plonky2::plonk::circuit_data::{VerifierCircuitTarget, VerifierOnlyCircuitData};
use plonky2::plonk::proof::ProofWithPublicInputsTarget;
use shoal_attest::hashing::Domain;
use shoal_prover::{C, D, F, Proof};

use super::claim::Claim;
use super::{Built, Shape, build_in_shape, bundle_config};
use crate::gadgets::Builder;
use crate::gadgets::hash::{DigestTarget, Preimage, hash};
use crate::gadgets::point::PointTarget;
use crate::rules::Rule;
use crate::sponge;

pub type VerifyingKey = VerifierOnlyCircuitData<C, D>;

/// One of the two proofs to merge.
pub struct Child<'a> {
    pub proof: &'a Proof,
    pub key: &'a VerifyingKey,
    pub is_merge: bool,
}

pub struct ChildTarget {
    proof: ProofWithPublicInputsTarget<D>,
    key: VerifierCircuitTarget,
    pub is_merge: BoolTarget,
}

pub struct Inputs {
    pub children: [ChildTarget; 2],
}

pub fn key_digest(key: &VerifyingKey) -> [F; 4] {
    sponge::hash(
        Domain::VerifyingKey,
        &[&key.circuit_digest.elements[..], &key.constants_sigmas_cap.flatten()].concat(),
    )
}

pub fn build(shape: &Shape, wrapper_key: &VerifyingKey) -> Built {
    let mut builder = Builder::new(bundle_config());
    Inputs::allocate(&mut builder, shape).constrain(&mut builder, shape, wrapper_key);
    build_in_shape(builder, shape)
}

impl ChildTarget {
    /// Verifies the proof under the wrapper's key or the merge key that it names, and nothing else.
    fn verify(&self, builder: &mut Builder, shape: &Shape, wrapper_key: DigestTarget) -> Claim<Target> {
        if Rule::ChildProof.applies() {
            builder.verify_proof::<C>(&self.proof, &self.key, shape);
        }
        let claim = Claim::from_public_inputs(&self.proof.public_inputs);

        let cap: Vec<Target> = self.key.constants_sigmas_cap.0.iter().flat_map(|node| node.elements).collect();
        let key: &Preimage = &[(Rule::ChildCircuitDigest, &self.key.circuit_digest.elements), (Rule::ChildCap, &cap)];
        let used_key: DigestTarget = hash(builder, Domain::VerifyingKey, key);
        if Rule::IsMergeBoolean.applies() {
            builder.assert_bool(self.is_merge);
        }
        let allowed_key = std::array::from_fn(|i| builder.select(self.is_merge, claim.merge_key[i], wrapper_key[i]));
        Rule::ChildKey.connect(builder, used_key, allowed_key);
        claim
    }
}

impl Inputs {
    pub fn allocate(builder: &mut Builder, shape: &Shape) -> Self {
        let child = |_| ChildTarget {
            proof: builder.add_virtual_proof_with_pis(shape),
            key: builder.add_virtual_verifier_data(shape.config.fri_config.cap_height),
            is_merge: builder.add_virtual_bool_target_unsafe(),
        };
        Self { children: std::array::from_fn(child) }
    }

    pub fn constrain(&self, builder: &mut Builder, shape: &Shape, wrapper_key: &VerifyingKey) {
        let wrapper_key = key_digest(wrapper_key).map(|element| builder.constant(element));
        let [left, right] = self.children.each_ref().map(|child| child.verify(builder, shape, wrapper_key));

        Rule::SameContext.connect(builder, left.context, right.context);
        Rule::SameMergeKey.connect(builder, left.merge_key, right.merge_key);
        // Both points come from verified proofs, so they are in the group. The sum refuses a bundle merged with itself.
        let [left_tag, right_tag] = [left, right].map(|claim| PointTarget::from_targets(claim.aggregated_tag));
        let aggregated_tag = left_tag.add(builder, right_tag).targets();
        let claim = Claim { aggregated_tag, count: builder.add(left.count, right.count), ..left };
        claim.publish(builder, Rule::MergedClaim);
    }

    pub fn assign(&self, children: [Child; 2]) -> anyhow::Result<PartialWitness<F>> {
        let mut assignment = PartialWitness::new();
        for (target, child) in self.children.iter().zip(children) {
            assignment.set_proof_with_pis_target(&target.proof, child.proof)?;
            assignment.set_verifier_data_target(&target.key, child.key)?;
            assignment.set_bool_target(target.is_merge, child.is_merge)?;
        }
        Ok(assignment)
    }
}
