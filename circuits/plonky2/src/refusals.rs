//! The checks that the verifier makes outside the circuits. Most of these proofs hold, so that only that check refuses them.

use plonky2::field::types::{Field, Field64};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_attest::backend::Part;
use shoal_attest::hashing::Domain;
use shoal_attest::{Result, Tag};
use shoal_prover::{F, Proof};

use crate::curve::tag_map::{self, Lift};
use crate::forgeries::bundles::{FIRST, IMPOSTOR, INVENTED, INVENTED_TAG, lift, merging, wrapped};
use crate::pinned::PINS;
use crate::{field, verifying};

fn verify(proof: Vec<u8>, tags: &[Tag]) -> Result<()> {
    verifying::verify(&FIRST.device.context, &Part { proof, tags: tags.into() })
}

#[track_caller]
fn assert_refused(proof: &Proof, tags: &[Tag], phrase: &str) {
    let reason = verify(proof.to_bytes(), tags).unwrap_err().to_string();
    assert!(reason.contains(phrase), "no {phrase:?} in {reason:?}");
}

#[test]
fn a_proof_holds_in_its_own_context_only() {
    let part = Part { proof: FIRST.wrapped.to_bytes(), tags: vec![FIRST.device.tag] };
    verifying::verify(&FIRST.device.context, &part).unwrap();
    assert!(verifying::verify(&[0; 32], &part).unwrap_err().to_string().contains("another round"));
}

#[test]
fn a_proof_of_another_circuit_is_no_bundle() {
    assert_refused(&INVENTED, &[INVENTED_TAG], "does not hold");
}

#[test]
fn the_list_must_be_as_long_as_the_count() {
    assert_refused(&FIRST.wrapped, &[FIRST.device.tag, INVENTED_TAG], "counts 1");
}

#[test]
fn another_circuit_cannot_be_the_merge_though_both_children_name_it() {
    let accomplice = FIRST.wrapped_with(lift(&FIRST.device.tag), &IMPOSTOR.key_digest());
    let invented = IMPOSTOR.invent_device(IMPOSTOR.key_digest());
    let merged = merging(wrapped(&accomplice), IMPOSTOR.child(&invented, true)).valid_proof();
    assert_refused(&merged, &[FIRST.device.tag, INVENTED_TAG], "another merge circuit");
}

#[test]
fn a_device_cannot_count_twice_under_two_points_for_its_tag() {
    let tag = FIRST.device.tag;
    let first = lift(&tag);
    let second = tag_map::lift_each(Domain::TagToGroup, &[field::reduce(&tag)], first.counter + F::ONE)[0];
    let [again, negated] =
        [second, Lift { point: -first.point, ..first }].map(|lift| FIRST.wrapped_with(lift, &PINS.merge_key));
    let merged = merging(wrapped(&FIRST.wrapped), wrapped(&again)).valid_proof();
    let lists: [(_, &[Tag]); 4] =
        [(&again, &[tag]), (&negated, &[tag]), (&merged, &[tag, tag]), (&merged, &[tag, INVENTED_TAG])];
    for (proof, tags) in lists {
        assert_refused(proof, tags, "not the ones that the proof covers");
    }
}

#[test]
fn an_unreduced_tag_is_refused_though_it_would_map_to_the_same_point() {
    let (reduced, mut unreduced) = ([0; 32], [0; 32]);
    unreduced[..8].copy_from_slice(&F::ORDER.to_le_bytes());
    assert_eq!(field::reduce(&reduced), field::reduce(&unreduced));
    assert_refused(&FIRST.wrapped, &[reduced, unreduced], "one valid encoding");
}

#[test]
fn an_unreduced_number_in_a_proof_is_refused() {
    let mut proof = FIRST.wrapped.to_bytes();
    let count = proof.len() - 5 * 8;
    assert_eq!(proof[count..][..8], 1u64.to_le_bytes());
    proof[count..][..8].copy_from_slice(&(F::ORDER + 1).to_le_bytes());
    assert!(verifying::decode(&proof).unwrap_err().to_string().contains("not reduced"));
}

/// A proof states the lengths of its Merkle paths and of its public inputs, so one can grow at the cost of another.
#[test]
fn a_proof_of_the_right_length_and_another_shape_is_refused() {
    let shorten: [(fn(&mut Proof), _); 2] = [
        (|proof| proof.public_inputs.truncate(proof.public_inputs.len() - 4), "wrong structure"),
        (|proof| _ = proof.proof.opening_proof.query_round_proofs[1].steps[0].merkle_proof.siblings.pop(), "not hold"),
    ];
    for (shorten, phrase) in shorten {
        let mut proof = FIRST.wrapped.clone();
        let siblings = &mut proof.proof.opening_proof.query_round_proofs[0].steps[0].merkle_proof.siblings;
        siblings.push(siblings[0]);
        shorten(&mut proof);
        assert_eq!(proof.to_bytes().len(), verifying::PROOF_BYTES);
        assert_refused(&proof, &[FIRST.device.tag], phrase);
    }
}

#[test]
fn any_changed_byte_of_a_proof_is_refused() {
    let (mut random, honest) = (StdRng::seed_from_u64(7), FIRST.wrapped.to_bytes());
    for _ in 0..300 {
        let (mut proof, position) = (honest.clone(), random.random_range(0..honest.len()));
        proof[position] ^= random.random_range(1..=u8::MAX);
        assert!(verify(proof, &[FIRST.device.tag]).is_err(), "byte {position}");
    }
}
