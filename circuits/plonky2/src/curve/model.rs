//! Checks the curve code against a big-integer model that shares no arithmetic with it and uses the curve's original form.

use std::array::from_fn;

use crypto_bigint::U320;
use num_bigint::BigUint;
use plonky2::field::types::{Field, Field64, PrimeField64};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_attest::Secret;
use shoal_attest::hashing::Domain;
use shoal_prover::F;

use super::schnorr::{self, GENERATOR, ORDER, Signature};
use super::{Point, Projective, Quintic, tag_map};
use crate::{field, sponge};

type Element = [BigUint; 5];
type ModelPoint = Option<(Element, Element)>;

fn prime() -> BigUint {
    F::ORDER.into()
}

fn small(constant: u32, linear: u32) -> Element {
    [constant, linear, 0, 0, 0].map(BigUint::from)
}

fn add(left: &Element, right: &Element) -> Element {
    from_fn(|i| (&left[i] + &right[i]) % prime())
}

fn sub(left: &Element, right: &Element) -> Element {
    from_fn(|i| (&left[i] + prime() - &right[i]) % prime())
}

fn mul(left: &Element, right: &Element) -> Element {
    let mut product = small(0, 0);
    for (i, j) in (0..5).flat_map(|i| (0..5).map(move |j| (i, j))) {
        product[(i + j) % 5] += &left[i] * &right[j] * if i + j < 5 { 1u8 } else { 3 };
    }
    product.map(|coefficient| coefficient % prime())
}

fn pow(base: &Element, exponent: &BigUint) -> Element {
    (0..exponent.bits()).rev().fold(small(1, 0), |power, bit| {
        let squared = mul(&power, &power);
        if exponent.bit(bit) { mul(&squared, base) } else { squared }
    })
}

fn divide(numerator: &Element, denominator: &Element) -> Element {
    mul(numerator, &pow(denominator, &(prime().pow(5) - 2u8)))
}

/// Chord and tangent on y² = x³ + 2x² + 263z·x.
fn add_points(left: &ModelPoint, right: &ModelPoint) -> ModelPoint {
    let (Some((x1, y1)), Some((x2, y2))) = (left, right) else { return left.clone().or(right.clone()) };
    let slope = if x1 != x2 {
        divide(&sub(y2, y1), &sub(x2, x1))
    } else if add(y1, y2) == small(0, 0) {
        return None;
    } else {
        divide(&add(&mul(&add(&mul(&small(3, 0), x1), &small(4, 0)), x1), &small(0, 263)), &add(y1, y1))
    };
    let x3 = sub(&mul(&slope, &slope), &add(&add(x1, x2), &small(2, 0)));
    let y3 = sub(&mul(&slope, &sub(x1, &x3)), y1);
    Some((x3, y3))
}

fn times(point: &ModelPoint, scalar: &BigUint) -> ModelPoint {
    (0..scalar.bits()).rev().fold(None, |sum, bit| {
        let doubled = add_points(&sum, &sum);
        if scalar.bit(bit) { add_points(&doubled, point) } else { doubled }
    })
}

fn element(value: Quintic) -> Element {
    value.0.map(|coefficient| coefficient.to_canonical_u64().into())
}

fn model_point(point: Projective) -> ModelPoint {
    point.to_affine().map(|Point { x, y }| (sub(&element(x), &divide(&small(2, 0), &small(3, 0))), element(y)))
}

fn integer(scalar: &U320) -> BigUint {
    BigUint::from_bytes_le(scalar.to_le_bytes().as_slice())
}

fn random_tags(seed: u64, count: usize) -> Vec<[F; 4]> {
    let mut random = StdRng::seed_from_u64(seed);
    (0..count).map(|_| field::reduce(&random.random())).collect()
}

#[test]
fn field_operations_match() {
    let mut random = StdRng::seed_from_u64(1);
    let mut sample = || {
        let edges = [0, 1, F::ORDER - 1, u64::MAX, u32::MAX.into(), random.random(), random.random(), random.random()];
        Quintic(from_fn(|_| F::from_noncanonical_u64(edges[random.random_range(0..edges.len())])))
    };
    for _ in 0..100 {
        let (left, right) = (sample(), sample());
        assert_eq!(element(left * right), mul(&element(left), &element(right)));
        assert_eq!(element(left.square()), mul(&element(left), &element(left)));
        assert_eq!(element(left.inverse()), divide(&small(1, 0), &element(left)));
        let is_square = pow(&element(left), &(prime().pow(5) >> 1)) == small(1, 0);
        let root = left.square_root().map(|(numerator, denominator)| numerator * denominator.inverse());
        assert_eq!(root.map(Quintic::square), is_square.then_some(left));
    }
    assert_eq!(Quintic::ZERO.square_root(), None);
}

#[test]
fn the_generator_has_prime_order_on_the_published_curve() {
    let (order, generator) = (integer(&ORDER), model_point(*GENERATOR));
    let (x, y) = generator.clone().unwrap();
    assert_eq!(mul(&y, &y), mul(&x, &add(&mul(&x, &add(&x, &small(2, 0))), &small(0, 263))));
    assert_eq!(times(&generator, &order), None);
    assert_eq!(GENERATOR.times(&ORDER).to_affine(), None);
    for base in [2u8, 3, 5, 7, 11] {
        assert_eq!(BigUint::from(base).modpow(&(&order - 1u8), &order), 1u8.into());
    }
}

#[test]
fn a_signature_satisfies_the_models_equation() {
    let (secret, message) = (Secret::from([4; 32]), [9; 32]);
    let (key, signature) = (schnorr::public_key(&secret), schnorr::sign(&secret, &message));
    let challenge = integer(&schnorr::challenge_scalar(signature.challenge));
    let key_multiple = times(&model_point(-Projective::from(key)), &challenge);
    let (x, y) = add_points(&times(&model_point(*GENERATOR), &integer(&signature.scalar)), &key_multiple).unwrap();
    let shifted = add(&x, &divide(&small(2, 0), &small(3, 0)));
    let commitment = shifted.iter().chain(&y).map(|value| F::from_canonical_u64(value.try_into().unwrap()));
    let input: Vec<F> = commitment.chain(schnorr::key_digest(&key)).chain(field::reduce(&message)).collect();
    assert_eq!(sponge::hash(Domain::SignatureChallenge, &input), signature.challenge);
}

#[test]
fn a_signature_holds_for_its_key_and_message_only() {
    let (secret, message) = (Secret::from([4; 32]), [9; 32]);
    let (key, encoded) = (schnorr::public_key(&secret), schnorr::sign(&secret, &message).encode());
    let signature = Signature::decode(&encoded).unwrap();
    assert!(schnorr::verify(&key, &message, &signature));
    assert!(!schnorr::verify(&key, &[8; 32], &signature));
    assert!(!schnorr::verify(&schnorr::public_key(&Secret::from([5; 32])), &message, &signature));
    let unreduced = Signature { scalar: signature.scalar.wrapping_add(&ORDER), ..signature };
    assert!(Signature::decode(&unreduced.encode()).is_none());
    assert!(Signature::decode(&encoded[1..]).is_none());
}

#[test]
fn only_points_of_the_subgroup_decode() {
    let mut accepted = 0;
    for tag in random_tags(2, 24) {
        let point = tag_map::lift(tag).point;
        let in_subgroup = point.times(&ORDER).y != Quintic::ZERO && point.times(&ORDER).z == Quintic::ZERO;
        let mut elements = point.to_affine().unwrap().elements();
        assert_eq!(Point::from_elements(elements).is_some(), in_subgroup);
        accepted += usize::from(in_subgroup);
        elements[7] += F::ONE;
        assert_eq!(Point::from_elements(elements), None);
    }
    assert!((1..24).contains(&accepted));
}

#[test]
fn the_aggregated_tag_is_the_models_sum() {
    let tags = random_tags(3, 150);
    let sum = tags.iter().fold(None, |sum, &tag| add_points(&sum, &model_point(tag_map::lift(tag).point)));
    let aggregated = tag_map::aggregate(&tags).unwrap();
    assert_eq!(model_point(aggregated.into()), add_points(&sum, &sum));
    assert!(Point::from_elements(aggregated.elements()).is_some());
    assert_eq!(tag_map::aggregate(&[]), None);
}
