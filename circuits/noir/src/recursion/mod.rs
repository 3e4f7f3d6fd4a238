//! Merging on the test setup, and attacks on the recursion and the tag group. Attacks on the statement itself are in the
//! suite that all back ends share. A merge takes most of a minute, so these tests make four in all.

pub mod test_setup;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ark_ff::{AdditiveGroup, Field};
use shoal_attest::backend::{Backend, Part};
use shoal_attest::bundle::Bundle;
use shoal_attest::component::Component;
use shoal_attest::component::software::{CONFIG_FILE, SoftwareComponent};
use shoal_attest::folder::{DeviceFolder, Enrolment, FleetFolder};
use shoal_attest::statement::Statement;
use shoal_attest::witness::Witness;
use shoal_attest::{Digest, Error, Schedule, Tag};
use shoal_bn254::Prover;
use shoal_bn254::field::{Fr, reduce};
use shoal_bn254::inputs::Inputs;

use self::test_setup::{PATIENCE, TestSetup, installed};
use crate::barretenberg::{self, ProofSystem, Request};
use crate::circuits::{ATTESTATION, MERGE};
use crate::claim::{self, Claim};
use crate::proof::{Key, Proof};
use crate::{Noir, Toolchain, reference};

const INVENTED_TAG: Tag = [1; 32];

/// Three honest devices in one round.
struct Swarm {
    setup: TestSetup,
    noir: Arc<Noir>,
    context: Digest,
    witnesses: [Witness; 3],
    attestations: [Bundle; 3],
}

static SWARM: LazyLock<Option<Swarm>> = LazyLock::new(|| {
    let setup = TestSetup::new()?;
    let noir = Arc::new(backend(&setup, setup.key(&ATTESTATION), setup.key(&MERGE)));
    let scratch = tempfile::tempdir().unwrap();
    let image = scratch.path().join("image");
    std::fs::write(&image, "approved").unwrap();
    let hourly = Schedule::new(jiff::Timestamp::now(), Duration::from_secs(3600)).unwrap();
    let operator = FleetFolder::init(&scratch.path().join("operator"), noir.clone(), hourly).unwrap();
    let release = operator.release(1).unwrap();
    let statement = Arc::new(Statement::new(operator.fleet(), release.round, "").unwrap());
    let witnesses = ["a", "b", "c"].map(|name| {
        let folder = scratch.path().join(name);
        let enrolment = Enrolment { rounds: Some(2), ..Enrolment::new(name, &image) };
        operator.enroll(&enrolment, &folder).unwrap();
        let mut component = SoftwareComponent::open(&folder.join(CONFIG_FILE)).unwrap();
        let ask = |challenge: &_, version| Ok(component.respond(challenge, version).unwrap());
        DeviceFolder::open(&folder).unwrap().witness(&statement, &release.revocations, ask).unwrap()
    });
    let attestations = witnesses.each_ref().map(|witness| Bundle::attest(statement.clone(), witness).unwrap());
    Some(Swarm { setup, noir, context: *statement.context(), witnesses, attestations })
});

static PAIR: LazyLock<Bundle> = LazyLock::new(|| {
    let [first, second, _] = &SWARM.as_ref().unwrap().attestations;
    first.merge(second).unwrap()
});

fn backend(setup: &TestSetup, attestation_key: Key, merge_key: Key) -> Noir {
    Noir { system: Box::new(setup.clone()), attestation_key, merge_key: Some(merge_key), prover: Prover::Honest }
}

impl Swarm {
    fn part(&self, device: usize) -> &Part {
        &self.attestations[device].parts()[0]
    }

    fn attestation_inputs(&self, claim: &Claim, counter: Fr) -> Vec<Fr> {
        [&claim.public_inputs()[..], &[counter], &Inputs::new(&self.witnesses[0]).unwrap().flatten()].concat()
    }

    /// Proves a merge with these inputs, which satisfy every constraint outside the inner verifications.
    fn assert_merge_refused(&self, context: &Digest, inputs: &[Fr], tags: Vec<Tag>) {
        let solved = MERGE.solve(inputs, Prover::Honest).unwrap();
        let proof = self.setup.prove(&MERGE, self.noir.merge_key().unwrap(), solved).unwrap();
        let proof = proof.pack(claim::aggregate(&tags).unwrap());
        assert_refused(&self.noir, context, &Part { proof, tags });
    }
}

#[track_caller]
fn assert_refused(verifier: &Noir, context: &Digest, part: &Part) {
    let error = verifier.verify(context, part).unwrap_err();
    assert!(matches!(&error, Error::Invalid(reason) if reason.contains("does not hold")), "{error}");
}

#[test]
fn a_merge_takes_its_own_proofs_and_covers_exactly_their_tags() {
    let Some(swarm) = &*SWARM else { return };
    let all = PAIR.merge(&swarm.attestations[2]).unwrap();
    let [part] = all.parts() else { panic!("the bundles were only put side by side") };
    swarm.noir.verify(&swarm.context, part).unwrap();
    assert_eq!((part.tags.len(), part.proof.len()), (3, swarm.part(0).proof.len()));

    let (one, two) = (part.tags[0], part.tags[1]);
    for tags in [
        vec![one],
        vec![one, two],
        vec![one, two, two],
        vec![one, two, INVENTED_TAG],
        [&part.tags[..], &[INVENTED_TAG]].concat(),
    ] {
        assert_refused(&swarm.noir, &swarm.context, &Part { tags, ..part.clone() });
    }
    assert_refused(&swarm.noir, &[7; 32], part);
}

#[test]
fn a_merge_refuses_an_inner_proof_of_another_circuit() {
    let Some(swarm) = &*SWARM else { return };
    let ((circuit, key), noir) = (swarm.setup.impostor(0), &swarm.noir);
    let (_, claim) = noir.expectation(&swarm.context, &[INVENTED_TAG]).unwrap();
    let solved = circuit.solve(&swarm.attestation_inputs(&claim, Fr::ZERO), Prover::Honest).unwrap();
    let proof = swarm.setup.prove(&circuit, &key, solved).unwrap();
    assert!(swarm.setup.verify(&key, &claim.public_inputs(), &proof).unwrap());
    let invented = Part { proof: proof.pack(claim.aggregated_tag), tags: vec![INVENTED_TAG] };
    assert_refused(noir, &swarm.context, &invented);

    // The proof holds under the key beside it. Only that key's hash is not an allowed one.
    let mut inputs = noir.merge_inputs(&swarm.context, [swarm.part(0), &invented]).unwrap();
    inputs.truncate(inputs.len() - key.fields().len() - proof.fields().len());
    inputs.extend(key.fields().iter().chain(proof.fields()));
    swarm.assert_merge_refused(&swarm.context, &inputs, vec![swarm.part(0).tags[0], INVENTED_TAG]);
}

#[test]
fn a_merge_refuses_inner_proofs_of_another_round() {
    let Some(swarm) = &*SWARM else { return };
    let inputs = swarm.noir.merge_inputs(&[7; 32], [swarm.part(0), swarm.part(1)]).unwrap();
    swarm.assert_merge_refused(&[7; 32], &inputs, vec![swarm.part(0).tags[0], swarm.part(1).tags[0]]);
}

#[test]
fn a_merge_that_allowed_other_keys_than_the_verifiers_is_refused() {
    let Some(swarm) = &*SWARM else { return };
    let verifier = backend(&swarm.setup, swarm.setup.impostor(0).1, swarm.setup.key(&MERGE));
    assert_refused(&verifier, &swarm.context, &PAIR.parts()[0]);
}

#[test]
fn an_attestation_has_no_witness_with_any_one_input_changed() {
    let Some(swarm) = &*SWARM else { return };
    let tags = &swarm.part(0).tags;
    let (_, claim) = swarm.noir.expectation(&swarm.context, tags).unwrap();
    let honest = swarm.attestation_inputs(&claim, claim::lift(reduce(&tags[0])).0);
    ATTESTATION.solve(&honest, Prover::Honest).unwrap();
    for position in 0..honest.len() {
        let mut inputs = honest.clone();
        inputs[position] += Fr::ONE;
        assert!(ATTESTATION.solve(&inputs, Prover::Honest).is_err(), "input {position}");
    }
}

#[test]
fn another_point_for_a_tag_can_be_proved_but_counts_for_nothing() {
    let Some(swarm) = &*SWARM else { return };
    let tags = swarm.part(0).tags.clone();
    let (key, claim) = swarm.noir.expectation(&swarm.context, &tags).unwrap();
    let negated = Claim { aggregated_tag: -claim.aggregated_tag, ..claim };
    let inputs = swarm.attestation_inputs(&negated, claim::lift(reduce(&tags[0])).0);
    let proof = swarm.setup.prove(&ATTESTATION, key, ATTESTATION.solve(&inputs, Prover::Honest).unwrap()).unwrap();
    assert!(swarm.setup.verify(key, &negated.public_inputs(), &proof).unwrap());
    for claimed in [claim.aggregated_tag, negated.aggregated_tag] {
        assert_refused(&swarm.noir, &swarm.context, &Part { proof: proof.pack(claimed), tags: tags.clone() });
    }
}

#[test]
fn a_false_list_is_refused_before_its_tags_are_hashed() {
    let Some(swarm) = &*SWARM else { return };
    // Hashing would stop at these with another error, since they are not reduced.
    let tags = vec![[0xff; 32]; 1000];
    assert_refused(&swarm.noir, &swarm.context, &Part { tags, ..swarm.part(0).clone() });
}

#[test]
fn the_product_accepts_neither_the_test_setup_nor_its_proofs() {
    let (Some(swarm), Some(program)) = (&*SWARM, installed("@aztec/bb.js")) else { return };
    let refusal = reference::check(test_setup::points(100).as_chunks().0).unwrap_err();
    assert!(refusal.to_string().contains("not the reference points"));

    // Not even with the test's points in its folder, and the test's keys in the place of its own.
    let folder = tempfile::tempdir().unwrap();
    let toolchain = Toolchain::at(folder.path()).unwrap();
    symlink(&program, toolchain.program_path()).unwrap();
    symlink(swarm.setup.points_path(), toolchain.points_path()).unwrap();
    assert!(toolchain.check_points(MERGE.points).unwrap_err().to_string().contains("real reference points"));
    let product = Noir {
        attestation_key: swarm.setup.key(&ATTESTATION),
        ..Noir::open(toolchain, &swarm.noir.fleet_verifying_key()).unwrap()
    };
    assert!(!product.can_merge());
    for part in [swarm.part(0), &PAIR.parts()[0]] {
        // The older build pads its proofs with infinity, so they are refused before the pinned `bb` is asked.
        assert!(product.verify(&swarm.context, part).unwrap_err().to_string().contains("at infinity"));
        let (key, claim) = product.expectation(&swarm.context, &part.tags).unwrap();
        let request = Request::verify(key, &claim.public_inputs(), &Proof::unpack(&part.proof).unwrap().0);
        let place_points = |place: &Path| symlink(swarm.setup.points_path(), place);
        let reply = barretenberg::call(Command::new(&program), place_points, vec![request], PATIENCE).unwrap();
        assert!(!reply.verdict().unwrap());
    }
}
