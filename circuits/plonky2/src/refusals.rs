//! Attacks on the recursion and the tag group, by a prover that skips every check. Attacks on the statement itself are
//! in the suite that all back ends share.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use plonky2::field::types::{Field, Field64};
use plonky2::hash::hash_types::HashOut;
use plonky2::iop::target::Target;
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_attest::backend::Part;
use shoal_attest::component::Component;
use shoal_attest::component::software::{CONFIG_FILE, SoftwareComponent};
use shoal_attest::folder::{ConfigFile, DeviceFolder, Enrolment, FleetFolder};
use shoal_attest::hashing::Domain;
use shoal_attest::statement::Statement;
use shoal_attest::{Digest, Schedule, Tag};
use shoal_prover::{Circuit, F, Proof};

use crate::circuits::claim::Claim;
use crate::circuits::merge::{Child, VerifyingKey, key_digest};
use crate::circuits::{build_in_shape, bundle_config};
use crate::curve::tag_map::{self, Lift};
use crate::gadgets::Builder;
use crate::pinned::PINS;
use crate::proving::Prover::{Dishonest, Honest};
use crate::{Plonky2, field, verifying};

/// One honest device's proofs.
struct Device {
    context: Digest,
    tag: Tag,
    attestation: Proof,
    wrapped: Proof,
}

static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    let (image, folder) = (root.path().join("image"), root.path().join("device"));
    std::fs::write(&image, "firmware").unwrap();
    let schedule = Schedule::new(jiff::Timestamp::now(), Duration::from_secs(3600)).unwrap();
    let fleet = FleetFolder::init(&root.path().join("fleet"), Arc::new(Plonky2::default()), schedule).unwrap();
    let enrolment = Enrolment {
        name: "device".to_owned(),
        manufacturer: 1,
        firmware_version: 1,
        image: vec![image],
        device_paths: Vec::new(),
        rounds: Some(4),
        config: ConfigFile { name: "node.toml", text: String::new() },
    };
    fleet.enroll(&enrolment, &folder).unwrap();
    let release = fleet.release(1).unwrap();
    let statement = Statement::new(fleet.fleet(), release.round, "").unwrap();
    let mut component = SoftwareComponent::open(&folder.join(CONFIG_FILE)).unwrap();
    let respond = |challenge: &_, version| Ok(component.respond(challenge, version).unwrap());
    let witness = DeviceFolder::open(&folder).unwrap().witness(&statement, &release.revocations, respond).unwrap();
    let (context, tag) = (*statement.context(), statement.tags([&witness.tag_key])[0]);
    let attestation = Honest.attestation(&context, &witness, &tag).unwrap();
    let wrapped = Honest.wrapper(&attestation, tag_map::lift(field::reduce(&tag)), &PINS.merge_key).unwrap();
    Device { context, tag, attestation, wrapped }
});

const INVENTED_TAG: Tag = [1; 32];

/// A circuit in the bundles' shape that proves any claim at all.
struct Impostor {
    circuit: Circuit,
    inputs: Vec<Target>,
    key: VerifyingKey,
}

static IMPOSTOR: LazyLock<Impostor> = LazyLock::new(|| Impostor::new(None));

impl Impostor {
    /// The library's verifier takes a key's digest on trust, so an impostor can claim any.
    fn new(circuit_digest: Option<HashOut<F>>) -> Self {
        let (mut builder, shape) = (Builder::new(bundle_config()), &PINS.merge.verifier.common);
        let inputs = builder.add_virtual_targets(shape.num_public_inputs);
        builder.register_public_inputs(&inputs);
        // The shape has no constant gate, so this makes a row that can hold constants.
        let zero = builder.zero();
        builder.random_access(zero, inputs[..16].to_vec());
        let mut built = build_in_shape(builder, shape);
        if let Some(digest) = circuit_digest {
            (built.verifier_only.circuit_digest, built.prover_only.circuit_digest) = (digest, digest);
        }
        Self { key: built.verifier_only.clone(), circuit: Circuit::new(built).unwrap(), inputs }
    }

    fn invent_device(&self, merge_key: [F; 4]) -> Proof {
        let aggregated_tag = tag_map::aggregate(&[field::reduce(&INVENTED_TAG)]).unwrap().elements();
        let claim = Claim { context: field::reduce(&DEVICE.context), aggregated_tag, count: F::ONE, merge_key };
        let mut assignment = PartialWitness::new();
        assignment.set_target_arr(&self.inputs, &claim.public_inputs()).unwrap();
        let proof = Honest.prove(&self.circuit, assignment).unwrap();
        self.circuit.verifier_data().verify(proof.clone()).unwrap();
        proof
    }
}

fn wrapped(proof: &Proof) -> Child<'_> {
    Child { proof, key: &PINS.wrapper.verifier.verifier_only, is_merge: false }
}

fn refusal(proof: &Proof, tags: &[Tag]) -> String {
    verifying::verify(&DEVICE.context, &Part { proof: proof.to_bytes(), tags: tags.into() }).unwrap_err().to_string()
}

#[test]
fn the_honest_proof_that_these_attacks_start_from_holds() {
    assert_eq!(DEVICE.wrapped.to_bytes().len(), verifying::PROOF_BYTES);
    verifying::verify(&DEVICE.context, &Part { proof: DEVICE.wrapped.to_bytes(), tags: vec![DEVICE.tag] }).unwrap();
}

#[test]
fn a_proof_of_another_circuit_is_no_bundle() {
    assert!(refusal(&IMPOSTOR.invent_device(PINS.merge_key), &[INVENTED_TAG]).contains("does not hold"));
}

#[test]
fn a_merge_refuses_an_inner_proof_of_another_circuit() {
    let (invented, key) = (IMPOSTOR.invent_device(PINS.merge_key), IMPOSTOR.key.clone());
    let pinned = &PINS.merge.verifier.verifier_only;
    for (key, is_merge) in [(&key, false), (&key, true), (pinned, true)] {
        let merged = Dishonest.merge([wrapped(&DEVICE.wrapped), Child { proof: &invented, key, is_merge }]).unwrap();
        assert!(refusal(&merged, &[DEVICE.tag, INVENTED_TAG]).contains("does not hold"));
    }
}

#[test]
fn a_merge_refuses_another_circuit_under_the_pinned_circuit_digest() {
    let impostor = Impostor::new(Some(PINS.wrapper.verifier.verifier_only.circuit_digest));
    let child = Child { proof: &impostor.invent_device(PINS.merge_key), key: &impostor.key, is_merge: false };
    let merged = Dishonest.merge([wrapped(&DEVICE.wrapped), child]).unwrap();
    assert!(refusal(&merged, &[DEVICE.tag, INVENTED_TAG]).contains("does not hold"));
}

#[test]
fn a_merge_refuses_one_bundle_twice() {
    let merged = Dishonest.merge([wrapped(&DEVICE.wrapped), wrapped(&DEVICE.wrapped)]).unwrap();
    assert!(refusal(&merged, &[DEVICE.tag, INVENTED_TAG]).contains("does not hold"));
}

#[test]
fn the_list_must_be_as_long_as_the_count() {
    assert!(refusal(&DEVICE.wrapped, &[DEVICE.tag, INVENTED_TAG]).contains("counts 1"));
}

#[test]
fn another_circuit_cannot_name_itself_the_merge() {
    let key = IMPOSTOR.key.clone();
    let invented = IMPOSTOR.invent_device(key_digest(&key));
    let impostor = || Child { proof: &invented, key: &key, is_merge: true };
    let beside_honest = Dishonest.merge([wrapped(&DEVICE.wrapped), impostor()]).unwrap();
    assert!(refusal(&beside_honest, &[DEVICE.tag, INVENTED_TAG]).contains("does not hold"));

    // With an accomplice that names the same key the merge holds, and only the verifier's pin refuses it.
    let lift = tag_map::lift(field::reduce(&DEVICE.tag));
    let accomplice = Honest.wrapper(&DEVICE.attestation, lift, &key_digest(&key)).unwrap();
    let merged = Honest.merge([wrapped(&accomplice), impostor()]).unwrap();
    assert!(refusal(&merged, &[DEVICE.tag, INVENTED_TAG]).contains("another merge circuit"));
}

#[test]
fn the_wrapper_refuses_an_attestation_with_another_tag() {
    let mut attestation = DEVICE.attestation.clone();
    attestation.public_inputs[4..].copy_from_slice(&field::reduce(&INVENTED_TAG));
    let proof = Dishonest.wrapper(&attestation, tag_map::lift(field::reduce(&INVENTED_TAG)), &PINS.merge_key).unwrap();
    assert!(refusal(&proof, &[INVENTED_TAG]).contains("does not hold"));
}

#[test]
fn the_wrapper_refuses_a_point_off_the_curve() {
    let mut lift = tag_map::lift(field::reduce(&DEVICE.tag));
    lift.point.y = lift.point.y + lift.point.z;
    let proof = Dishonest.wrapper(&DEVICE.attestation, lift, &PINS.merge_key).unwrap();
    assert!(refusal(&proof, &[DEVICE.tag]).contains("does not hold"));
}

#[test]
fn a_device_cannot_count_twice_under_two_points_for_its_tag() {
    let tag = field::reduce(&DEVICE.tag);
    let first = tag_map::lift(tag);
    let second = tag_map::lift_each(Domain::TagToGroup, &[tag], first.counter + F::ONE)[0];
    let [again, negated] = [second, Lift { point: -first.point, ..first }]
        .map(|lift| Honest.wrapper(&DEVICE.attestation, lift, &PINS.merge_key).unwrap());
    for proof in [&again, &negated] {
        assert!(refusal(proof, &[DEVICE.tag]).contains("not the ones that the proof covers"));
    }
    let merged = Honest.merge([wrapped(&DEVICE.wrapped), wrapped(&again)]).unwrap();
    for tags in [[DEVICE.tag, DEVICE.tag], [DEVICE.tag, INVENTED_TAG]] {
        assert!(refusal(&merged, &tags).contains("not the ones that the proof covers"));
    }
}

#[test]
fn an_unreduced_tag_is_refused_though_it_would_map_to_the_same_point() {
    let (reduced, mut unreduced) = ([0; 32], [0; 32]);
    unreduced[..8].copy_from_slice(&F::ORDER.to_le_bytes());
    assert_eq!(field::reduce(&reduced), field::reduce(&unreduced));
    assert!(refusal(&DEVICE.wrapped, &[reduced, unreduced]).contains("one valid encoding"));
}

#[test]
fn an_unreduced_number_in_a_proof_is_refused() {
    let mut proof = DEVICE.wrapped.to_bytes();
    let count = proof.len() - 5 * 8;
    assert_eq!(proof[count..][..8], 1u64.to_le_bytes());
    proof[count..][..8].copy_from_slice(&(F::ORDER + 1).to_le_bytes());
    assert!(verifying::decode(&proof).unwrap_err().to_string().contains("not reduced"));
}

#[test]
fn any_changed_byte_of_a_proof_is_refused() {
    let (mut random, honest) = (StdRng::seed_from_u64(7), DEVICE.wrapped.to_bytes());
    for _ in 0..300 {
        let (mut proof, position) = (honest.clone(), random.random_range(0..honest.len()));
        proof[position] ^= random.random_range(1..=u8::MAX);
        assert!(
            verifying::verify(&DEVICE.context, &Part { proof, tags: vec![DEVICE.tag] }).is_err(),
            "byte {position}"
        );
    }
}
