//! Compares the curve code with [`model`].

use std::array::from_fn;

use crypto_bigint::U320;
use num_bigint::BigUint;
use plonky2::field::types::{Field, PrimeField64};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_attest::Secret;
use shoal_attest::backend::Backend;
use shoal_attest::hashing::Domain;
use shoal_prover::F;

use super::model::{self, PRIME};
use super::schnorr::{GENERATOR, ORDER};
use super::{Point, Projective, Quintic, tag_map};
use crate::{Plonky2, sponge};

fn element(value: Quintic) -> model::Element {
    value.0.map(|coefficient| coefficient.to_canonical_u64().into())
}

fn coordinates(point: Option<Point>) -> Option<[u64; 10]> {
    point.map(|point| point.elements().map(|element| element.to_canonical_u64()))
}

fn projective(point: &model::Point) -> Projective {
    model::coordinates(point).map_or(Projective::INFINITY, |words| {
        let [x, y] = [0, 5].map(|start| Quintic(from_fn(|i| F::from_canonical_u64(words[start + i]))));
        Point { x, y }.into()
    })
}

#[track_caller]
fn assert_same(point: Projective, expected: &model::Point) {
    assert_eq!(coordinates(point.to_affine()), model::coordinates(expected));
    assert_ne!((point.y, point.z), (Quintic::ZERO, Quintic::ZERO), "the formulas failed");
}

fn order_two() -> model::Point {
    Some((model::number(0), model::number(0)))
}

fn multiple(scalar: u8) -> model::Point {
    model::times(&model::GENERATOR, &scalar.into())
}

fn encode(point: &model::Point) -> Vec<u8> {
    model::bytes(&model::coordinates(point).unwrap())
}

#[test]
fn field_operations_match() {
    let mut random = StdRng::seed_from_u64(1);
    let mut sample = || {
        let edges = [0, 1, PRIME - 1, PRIME, u64::MAX, u32::MAX.into(), random.random(), random.random()];
        Quintic(from_fn(|_| F::from_noncanonical_u64(edges[random.random_range(0..edges.len())])))
    };
    // These give the square root's loop each of its lengths.
    let roots_of_unity = (0..=32).map(|bits| Quintic::from_base(F::primitive_root_of_unity(bits)));
    let values: Vec<Quintic> = (0..100).map(|_| sample()).chain(roots_of_unity).chain([Quintic::ZERO]).collect();
    for value in values {
        let (other, modelled) = (sample(), element(value));
        assert_eq!(element(value * other), model::mul(&modelled, &element(other)));
        assert_eq!(element(value.square()), model::mul(&modelled, &modelled));
        let inverse =
            if value == Quintic::ZERO { modelled.clone() } else { model::divide(&model::number(1), &modelled) };
        assert_eq!(element(value.inverse()), inverse);
        let root = value.square_root().map(|(numerator, denominator)| element(numerator * denominator.inverse()));
        assert_eq!((value.is_square(), &root), (root.is_some(), &model::square_root(&modelled)));
    }
}

#[test]
fn the_generator_has_prime_order_and_the_curve_twice_as_many_points() {
    let order = &*model::ORDER;
    assert_eq!(BigUint::from_bytes_le(ORDER.to_le_bytes().as_slice()), *order);
    for base in [2u8, 3, 5, 7, 11] {
        assert_eq!(BigUint::from(base).modpow(&(order - 1u8), order), 1u8.into());
    }
    assert_same(*GENERATOR, &model::GENERATOR);
    assert!(model::GENERATOR.is_some() && model::times(&model::GENERATOR, order).is_none());
    // Hasse's interval is far too short for a second multiple of the order.
    let (middle, radius) = (&*model::FIELD_SIZE + 1u8, model::FIELD_SIZE.sqrt() * 2u8);
    assert!((&middle - &radius..middle + radius).contains(&(order * 2u8)));
}

#[test]
fn sums_match_and_fail_only_for_points_that_differ_by_the_point_of_order_two() {
    let subgroup = [None, multiple(1), multiple(2), model::negate(&multiple(1)), model::negate(&multiple(2))];
    let points: Vec<_> = subgroup.iter().flat_map(|point| [point.clone(), model::sum(point, &order_two())]).collect();
    for (left, right) in points.iter().flat_map(|left| points.iter().map(move |right| (left, right))) {
        let sum = projective(left) + projective(right);
        if model::sum(left, &model::negate(right)) == order_two() {
            // No later sum may turn the failure into a point.
            assert_eq!((sum.to_affine(), (sum + *GENERATOR).to_affine()), (None, None));
        } else {
            assert_same(sum, &model::sum(left, right));
        }
    }
}

#[test]
fn multiples_match() {
    let random = U320::from_le_slice(&StdRng::seed_from_u64(2).random::<[u8; 40]>());
    let near_order = [ORDER.wrapping_sub(&U320::ONE), *ORDER, ORDER.wrapping_add(&U320::ONE)];
    for scalar in [U320::ZERO, U320::ONE, U320::from_u8(2), U320::MAX, random].iter().chain(&near_order) {
        let integer = BigUint::from_bytes_le(scalar.to_le_bytes().as_slice());
        assert_same(GENERATOR.times(scalar), &model::times(&model::GENERATOR, &integer));
        assert_same(Projective::INFINITY.times(scalar), &None);
    }
}

#[test]
fn the_sponge_matches_and_keeps_domains_and_lengths_apart() {
    let mut digests = std::collections::HashSet::new();
    for (domain, length) in [Domain::Tag, Domain::Credential].into_iter().flat_map(|d| (1..=25).map(move |n| (d, n))) {
        for word in [0, PRIME - 1] {
            let digest: [F; 8] = sponge::hash(domain, &vec![F::from_canonical_u64(word); length]);
            assert_eq!(digest.map(|element| element.to_canonical_u64()), model::hash(domain, &vec![word; length]));
            assert!(digests.insert(digest));
        }
    }
}

#[test]
fn tags_map_to_the_models_points_and_lists_to_its_sums() {
    let mut random = StdRng::seed_from_u64(3);
    let mut tags = vec![[0; 4], [PRIME - 1; 4], [0; 4]];
    tags.resize_with(130, || from_fn(|_| random.random_range(0..PRIME)));
    let elements: Vec<[F; 4]> = tags.iter().map(|tag| tag.map(F::from_canonical_u64)).collect();
    let (mut total, mut highest_counter) = (None, 0);
    for (index, &tag) in tags.iter().enumerate() {
        let ((counter, point), lift) = (model::lift(Domain::TagToGroup, tag), tag_map::lift(elements[index]));
        assert_eq!(lift.counter, F::from_canonical_u64(counter));
        assert_same(lift.point, &point);
        (total, highest_counter) = (model::sum(&total, &model::double(&point)), highest_counter.max(counter));
        assert_eq!(coordinates(tag_map::aggregate(&elements[..=index])), model::coordinates(&total));
    }
    assert!(highest_counter >= 4);
    assert_eq!(model::times(&total, &model::ORDER), None);
    assert_eq!(tag_map::aggregate(&[]), None);
}

#[test]
fn only_the_one_encoding_of_a_point_of_the_subgroup_is_a_key() {
    let valid = encode(&multiple(3));
    let with_word = |index: usize, word: u64| {
        let mut words = model::words(&valid);
        words[index] = word;
        model::bytes(&words)
    };
    let refused = [
        encode(&order_two()),
        encode(&model::sum(&multiple(3), &order_two())),
        with_word(2, 1),
        with_word(7, 1),
        with_word(9, PRIME),
        vec![0; 80],
        valid[..72].into(),
        [&valid[..], &[0]].concat(),
        Vec::new(),
    ];
    let lifted = (0..8).map(|word| encode(&model::lift(Domain::TagToGroup, [word; 4]).1));
    let is_key = |bytes: &[u8]| {
        let accepted = Plonky2::default().key_digest(bytes).is_ok();
        assert_eq!(accepted, model::decode_key(bytes).is_some());
        accepted
    };
    assert!(is_key(&valid) && !refused.iter().any(|bytes| is_key(bytes)));
    assert!((1..8).contains(&lifted.filter(|bytes| is_key(bytes)).count()));
}

#[test]
fn keys_and_signatures_are_the_models_byte_for_byte() {
    let (backend, mut random) = (Plonky2::default(), StdRng::seed_from_u64(4));
    // Each word of the second message is above the field's order.
    for (secret, message) in [([0; 32], [0; 32]), ([0xff; 32], [0xff; 32]), random.random(), random.random()] {
        let secret = Secret::from(secret);
        let (challenge, scalar) = model::sign(&secret, &message);
        let (key, signature) = (backend.public_key(&secret), backend.sign(&secret, &message));
        assert_eq!(key, encode(&model::public_key(&secret)));
        assert_eq!(signature, model::encode_signature(&challenge, &scalar));
        backend.verify_signature(&key, &message, &signature).unwrap();
    }
}

#[test]
fn verification_agrees_with_the_model() {
    let (secret, message, order) = (Secret::from([4; 32]), [9; 32], &*model::ORDER);
    let (key, (challenge, scalar)) = (model::public_key(&secret), model::sign(&secret, &message));
    let holds = |key: &model::Point, message: &[u8; 32], signature: &[u8]| {
        let accepted = Plonky2::default().verify_signature(&encode(key), message, signature).is_ok();
        assert_eq!(accepted, model::verify(key, message, signature));
        accepted
    };
    let valid = model::encode_signature(&challenge, &scalar);
    assert!(holds(&key, &message, &valid));
    assert!(!holds(&key, &[8; 32], &valid) && !holds(&model::negate(&key), &message, &valid));
    for wrong_length in [&valid[..55], &[&valid[..], &[0]].concat(), &[]] {
        assert!(!holds(&key, &message, wrong_length));
    }

    let commits_to_infinity = &challenge * model::signing_scalar(&secret) % order;
    for scalar in [&scalar + 1u8, &scalar + order, order - &scalar, BigUint::ZERO, order.clone(), commits_to_infinity] {
        assert!(!holds(&key, &message, &model::encode_signature(&challenge, &scalar)));
    }
    for challenge in [&challenge + 1u8, BigUint::ZERO, PRIME.into(), u128::MAX.into()] {
        assert!(!holds(&key, &message, &model::encode_signature(&challenge, &scalar)));
    }
    assert!(!holds(&key, &message, &[0; 56]));
}
