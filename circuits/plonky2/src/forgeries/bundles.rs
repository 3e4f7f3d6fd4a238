//! Attempts on the wrapper and the merge.

use std::array::from_fn;
use std::sync::LazyLock;

use plonky2::field::types::Field;
use plonky2::hash::hash_types::HashOut;
use plonky2::iop::witness::PartialWitness;
use shoal_attest::Tag;
use shoal_prover::{F, Proof};

use super::device::{Device, claiming};
use super::trial::{Attempt, Prepared, Stage};
use super::weakening::without;
use crate::circuits::claim::Claim;
use crate::circuits::merge::{Child, VerifyingKey, key_digest};
use crate::circuits::{Built, attestation, build_in_shape, bundle_config, merge, wrapper};
use crate::curve::tag_map::{self, Lift};
use crate::field;
use crate::gadgets::Builder;
use crate::pinned::PINS;
use crate::rules::Rule;

pub const INVENTED_TAG: Tag = [1; 32];

/// A device with its honest proofs.
pub struct Attested {
    pub device: Device,
    attestation: Proof,
    pub wrapped: Proof,
}

pub static FIRST: LazyLock<Attested> = LazyLock::new(|| Attested::new(Device::honest()));
static SECOND: LazyLock<Attested> =
    LazyLock::new(|| Attested::new(Device::with(|witness| witness.tag_key = [8; 32].into())));

impl Attested {
    fn new(device: Device) -> Self {
        let attestation = device.attempt().valid_proof();
        let wrapped = wrapping(&attestation, lift(&device.tag), &PINS.merge_key).valid_proof();
        Self { device, attestation, wrapped }
    }

    /// The prover is free to choose both.
    pub fn wrapped_with(&self, lift: Lift, merge_key: &[F; 4]) -> Proof {
        wrapping(&self.attestation, lift, merge_key).valid_proof()
    }
}

/// A circuit in the bundles' shape that proves any claim at all.
pub struct Impostor {
    prepared: Prepared,
    key: VerifyingKey,
}

/// It has the wrapper's circuit digest, so that only its cap gives it away.
pub static IMPOSTOR: LazyLock<Impostor> = LazyLock::new(|| {
    let (mut builder, shape) = (Builder::new(bundle_config()), &PINS.merge.verifier.common);
    let inputs = builder.add_virtual_targets(shape.num_public_inputs);
    builder.register_public_inputs(&inputs);
    // The shape has no constant gate, so this makes a row that can hold constants.
    let zero = builder.zero();
    builder.random_access(zero, inputs[..16].to_vec());
    let built = under_digest(build_in_shape(builder, shape), wrapper_key().circuit_digest);
    Impostor { key: built.verifier_only.clone(), prepared: Prepared::new(built) }
});

/// The impostor's proof of a device that does not exist.
pub static INVENTED: LazyLock<Proof> = LazyLock::new(|| IMPOSTOR.invent_device(PINS.merge_key));

impl Impostor {
    pub fn invent_device(&self, merge_key: [F; 4]) -> Proof {
        let mut attempt = Attempt::new(Stage::Wrapper, PartialWitness::new());
        attempt.public_inputs = Claim { merge_key, ..claim_of(&[INVENTED_TAG]) }.public_inputs();
        self.prepared.prove(&attempt)
    }

    pub fn key_digest(&self) -> [F; 4] {
        key_digest(&self.key)
    }

    pub fn child<'a>(&'a self, proof: &'a Proof, is_merge: bool) -> Child<'a> {
        Child { proof, key: &self.key, is_merge }
    }
}

/// The library's verifier takes a key's circuit digest on trust, so a prover can claim any.
fn under_digest(mut built: Built, digest: HashOut<F>) -> Built {
    (built.verifier_only.circuit_digest, built.prover_only.circuit_digest) = (digest, digest);
    built
}

fn wrapper_key() -> &'static VerifyingKey {
    &PINS.wrapper.verifier.verifier_only
}

pub fn lift(tag: &Tag) -> Lift {
    tag_map::lift(field::reduce(tag))
}

fn claim_of(tags: &[Tag]) -> Claim<F> {
    let tags: Vec<_> = tags.iter().map(field::reduce).collect();
    Claim {
        context: field::reduce(&FIRST.device.context),
        aggregated_tag: tag_map::aggregate(&tags).unwrap().elements(),
        count: F::from_canonical_usize(tags.len()),
        merge_key: PINS.merge_key,
    }
}

fn wrapping(attestation: &Proof, lift: Lift, merge_key: &[F; 4]) -> Attempt {
    let inputs = wrapper::Inputs::allocate(&mut Builder::new(bundle_config()), &PINS.attestation.verifier.common);
    Attempt::new(Stage::Wrapper, inputs.assign(attestation, lift, merge_key).unwrap())
}

fn merge_inputs() -> merge::Inputs {
    merge::Inputs::allocate(&mut Builder::new(bundle_config()), &PINS.wrapper.verifier.common)
}

pub fn merging(left: Child, right: Child) -> Attempt {
    Attempt::new(Stage::Merge, merge_inputs().assign([left, right]).unwrap())
}

pub fn wrapped(proof: &Proof) -> Child<'_> {
    Child { proof, key: wrapper_key(), is_merge: false }
}

pub enum Side {
    Left,
    Right,
}

fn beside_an_honest_child(child: Child, side: Side) -> Attempt {
    match side {
        Side::Left => merging(child, wrapped(&FIRST.wrapped)),
        Side::Right => merging(wrapped(&FIRST.wrapped), child),
    }
}

pub fn honest_wrapper() -> Attempt {
    wrapping(&FIRST.attestation, lift(&FIRST.device.tag), &PINS.merge_key)
}

pub fn honest_merge() -> Attempt {
    merging(wrapped(&FIRST.wrapped), wrapped(&SECOND.wrapped))
}

pub fn wrapper_claiming(change: fn(&mut Claim<F>)) -> Attempt {
    with_claim(honest_wrapper(), &[FIRST.device.tag], change)
}

pub fn merge_claiming(change: fn(&mut Claim<F>)) -> Attempt {
    with_claim(honest_merge(), &[FIRST.device.tag, SECOND.device.tag], change)
}

fn with_claim(mut attempt: Attempt, tags: &[Tag], change: fn(&mut Claim<F>)) -> Attempt {
    let mut claim = claim_of(tags);
    change(&mut claim);
    attempt.public_inputs = claim.public_inputs();
    attempt
}

pub fn other_context(claim: &mut Claim<F>) {
    claim.context[3] += F::ONE;
}

pub fn invented_point(claim: &mut Claim<F>) {
    claim.aggregated_tag = claim_of(&[INVENTED_TAG]).aggregated_tag;
}

pub fn one_more(claim: &mut Claim<F>) {
    claim.count += F::ONE;
}

pub fn other_merge_key(claim: &mut Claim<F>) {
    claim.merge_key[3] += F::ONE;
}

pub fn point_off_the_curve() -> Attempt {
    let mut lift = lift(&FIRST.device.tag);
    lift.point.y = lift.point.y + lift.point.z;
    wrapping(&FIRST.attestation, lift, &PINS.merge_key)
}

pub fn point_of_an_invented_tag() -> Attempt {
    let lift = lift(&INVENTED_TAG);
    wrapping(&FIRST.attestation, lift, &PINS.merge_key)
        .with_loose([&field::reduce(&INVENTED_TAG)[..], &[lift.counter]].concat())
}

pub fn attestation_with_its_tag_replaced() -> Attempt {
    let mut attestation = FIRST.attestation.clone();
    attestation.public_inputs[4..].copy_from_slice(&field::reduce(&INVENTED_TAG));
    wrapping(&attestation, lift(&INVENTED_TAG), &PINS.merge_key)
}

pub fn attestation_by_a_laxer_circuit() -> Attempt {
    let (lax, _) = without(Rule::FirmwareMinimum, attestation::build);
    let key = [lax.verifier_only.circuit_digest.elements.into(), lax.verifier_only.constants_sigmas_cap.flatten()];
    let attestation = Prepared::new(lax).prove(&claiming(|witness| witness.claims.firmware_version = 1));
    wrapping(&attestation, lift(&FIRST.device.tag), &PINS.merge_key).with_loose(key.concat())
}

pub fn one_bundle_twice() -> Attempt {
    merging(wrapped(&FIRST.wrapped), wrapped(&FIRST.wrapped))
}

pub fn children_of_two_rounds() -> Attempt {
    let earlier = Device::with(|witness| (witness.opening.round, witness.response_path.index) = (4, 1));
    beside_an_honest_child(wrapped(&Attested::new(earlier).wrapped), Side::Right)
}

pub fn child_with_its_point_replaced(side: Side) -> Attempt {
    let proof = Proof { public_inputs: claim_of(&[INVENTED_TAG]).public_inputs(), ..SECOND.wrapped.clone() };
    beside_an_honest_child(wrapped(&proof), side)
}

pub fn impostor_as_child(side: Side, is_merge: bool) -> Attempt {
    beside_an_honest_child(IMPOSTOR.child(&INVENTED, is_merge), side)
}

pub fn impostor_under_the_wrappers_cap() -> Attempt {
    impostor_as_child(Side::Left, false).with_loose(wrapper_key().constants_sigmas_cap.flatten())
}

pub fn impostor_that_names_itself_the_merge() -> Attempt {
    beside_an_honest_child(IMPOSTOR.child(&IMPOSTOR.invent_device(IMPOSTOR.key_digest()), true), Side::Right)
}

/// Selecting by two gives twice the named merge key less the wrapper's, which is here the impostor's.
pub fn impostor_on_the_line_through_both_keys() -> Attempt {
    let (wrapper, impostor) = (key_digest(wrapper_key()), IMPOSTOR.key_digest());
    let merge_key = from_fn(|i| (wrapper[i] + impostor[i]) / F::TWO);
    let accomplice = FIRST.wrapped_with(lift(&FIRST.device.tag), &merge_key);
    let mut attempt = merging(IMPOSTOR.child(&IMPOSTOR.invent_device(merge_key), true), wrapped(&accomplice));
    attempt.inputs.target_values.insert(merge_inputs().children[0].is_merge.target, F::TWO);
    attempt
}

pub fn wrapper_under_another_circuit_digest() -> Attempt {
    let built = under_digest(wrapper::build(&PINS.attestation.verifier), HashOut::ZERO);
    let (key, prepared) = (built.verifier_only.clone(), Prepared::new(built));
    let child = Child { proof: &prepared.prove(&honest_wrapper()), key: &key, is_merge: false };
    merging(child, wrapped(&SECOND.wrapped)).with_loose(wrapper_key().circuit_digest.elements)
}

#[test]
fn an_honest_merge_makes_the_claim_that_the_forgeries_alter() {
    let claim = claim_of(&[FIRST.device.tag, SECOND.device.tag]);
    assert_eq!(honest_merge().valid_proof().public_inputs, claim.public_inputs());
    assert_eq!(FIRST.wrapped.public_inputs, claim_of(&[FIRST.device.tag]).public_inputs());
}
