//! The curve, the hash, the map from tags and the signatures again, in big integers and by textbook methods.
//!
//! It uses nothing of this crate or of the prover. It adds on the curve's original form, and borrows only the library's
//! plainest Poseidon permutation, the domains' numbers and HMAC.

use std::array::from_fn;
use std::sync::LazyLock;

use num_bigint::BigUint;
use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::PrimeField64;
use plonky2::hash::poseidon::Poseidon;
use shoal_attest::Secret;
use shoal_attest::hashing::Domain;

/// A polynomial in z modulo z⁵ − 3, from its constant term up.
pub type Element = [BigUint; 5];
/// `None` is infinity.
pub type Point = Option<(Element, Element)>;

pub const PRIME: u64 = 0xffff_ffff_0000_0001;

pub static ORDER: LazyLock<BigUint> = LazyLock::new(|| {
    "1067993516717146951041484916571792702745057740581727230159139685185762082554198619328292418486241".parse().unwrap()
});
pub static FIELD_SIZE: LazyLock<BigUint> = LazyLock::new(|| BigUint::from(PRIME).pow(5));
pub static GENERATOR: LazyLock<Point> = LazyLock::new(|| double(&lift(Domain::Generator, [0; 4]).1));

/// What the short form, in which points are encoded and hashed, adds to x.
static SHIFT: LazyLock<Element> = LazyLock::new(|| divide(&number(2), &number(3)));

pub fn number(value: u64) -> Element {
    [value, 0, 0, 0, 0].map(BigUint::from)
}

fn times_z(value: u64) -> Element {
    [0, value, 0, 0, 0].map(BigUint::from)
}

fn add(left: &Element, right: &Element) -> Element {
    from_fn(|i| (&left[i] + &right[i]) % PRIME)
}

fn sub(left: &Element, right: &Element) -> Element {
    from_fn(|i| (&left[i] + PRIME - &right[i]) % PRIME)
}

pub fn mul(left: &Element, right: &Element) -> Element {
    let mut product = number(0);
    for (i, j) in (0..5).flat_map(|i| (0..5).map(move |j| (i, j))) {
        product[(i + j) % 5] += &left[i] * &right[j] * if i + j < 5 { 1u8 } else { 3 };
    }
    product.map(|coefficient| coefficient % PRIME)
}

fn pow(base: &Element, exponent: &BigUint) -> Element {
    (0..exponent.bits()).rev().fold(number(1), |power, bit| {
        let squared = mul(&power, &power);
        if exponent.bit(bit) { mul(&squared, base) } else { squared }
    })
}

/// Solves denominator · quotient = numerator for the quotient's coefficients, by Gauss-Jordan elimination.
pub fn divide(numerator: &Element, denominator: &Element) -> Element {
    let mut columns = vec![denominator.clone()];
    (0..4).for_each(|i| columns.push(mul(&columns[i], &times_z(1))));
    columns.push(numerator.clone());
    for row in 0..5 {
        let pivot = (row..5).find(|&i| columns[row][i] != BigUint::ZERO).expect("the denominator is not zero");
        columns.iter_mut().for_each(|column| column.swap(row, pivot));
        let factors = columns[row].clone();
        let inverse = factors[row].modpow(&(PRIME - 2).into(), &PRIME.into());
        for column in &mut columns[row..] {
            let scaled = &column[row] * &inverse % PRIME;
            *column = from_fn(|i| (&column[i] + (PRIME - &factors[i]) * &scaled) % PRIME);
            column[row] = scaled;
        }
    }
    columns.remove(5)
}

/// The root with an even norm of a nonzero square, by Tonelli and Shanks in the whole field.
pub fn square_root(square: &Element) -> Option<Element> {
    let (one, units) = (number(1), &*FIELD_SIZE - 1u8);
    if pow(square, &(&units >> 1)) != one {
        return None;
    }
    // Seven is no square modulo p, and so none in an extension of odd degree.
    let odd_part = &units >> 32;
    let mut root = pow(square, &((&odd_part + 1u8) >> 1));
    let (mut error, mut correction) = (pow(square, &odd_part), pow(&number(7), &odd_part));
    for bits in (0..31).rev() {
        let squared = mul(&correction, &correction);
        if pow(&error, &(1u32 << bits).into()) != one {
            (root, error) = (mul(&root, &correction), mul(&error, &squared));
        }
        correction = squared;
    }
    assert_eq!(&mul(&root, &root), square);
    let norm = pow(&root, &(units / (PRIME - 1)));
    Some(if norm[0].bit(0) { sub(&number(0), &root) } else { root })
}

/// x(x² + 2x + 263z).
fn y_squared(x: &Element) -> Element {
    mul(x, &add(&mul(x, &add(x, &number(2))), &times_z(263)))
}

pub fn negate(point: &Point) -> Point {
    point.as_ref().map(|(x, y)| (x.clone(), sub(&number(0), y)))
}

/// Chord and tangent.
pub fn sum(left: &Point, right: &Point) -> Point {
    let (Some((x1, y1)), Some((x2, y2))) = (left, right) else { return left.clone().or(right.clone()) };
    let slope = if x1 != x2 {
        divide(&sub(y2, y1), &sub(x2, x1))
    } else if add(y1, y2) == number(0) {
        return None;
    } else {
        divide(&add(&mul(&add(&mul(&number(3), x1), &number(4)), x1), &times_z(263)), &add(y1, y1))
    };
    let x3 = sub(&mul(&slope, &slope), &add(&add(x1, x2), &number(2)));
    let y3 = sub(&mul(&slope, &sub(x1, &x3)), y1);
    Some((x3, y3))
}

pub fn double(point: &Point) -> Point {
    sum(point, point)
}

pub fn times(point: &Point, scalar: &BigUint) -> Point {
    (0..scalar.bits()).rev().fold(None, |total, bit| {
        let doubled = double(&total);
        if scalar.bit(bit) { sum(&doubled, point) } else { doubled }
    })
}

pub fn coordinates(point: &Point) -> Option<[u64; 10]> {
    let (x, y) = point.as_ref()?;
    let coefficients = [add(x, &SHIFT), y.clone()].concat();
    Some(from_fn(|i| (&coefficients[i]).try_into().unwrap()))
}

/// Takes only the one encoding of a point of order n.
pub fn decode_key(bytes: &[u8]) -> Point {
    let words = words(bytes);
    if bytes.len() != 80 || words.iter().any(|&word| word >= PRIME) {
        return None;
    }
    let (x, y) = (sub(&from_fn(|i| words[i].into()), &SHIFT), from_fn(|i| words[i + 5].into()));
    let point = (mul(&y, &y) == y_squared(&x)).then_some((x, y));
    if times(&point, &ORDER).is_none() { point } else { None }
}

pub fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn hash(domain: Domain, input: &[u64]) -> [u64; 8] {
    let mut state = [0, 0, 0, 0, 0, 0, 0, 0, domain as u64, input.len() as u64, 0, 0];
    for block in input.chunks(8) {
        state[..block.len()].copy_from_slice(block);
        let elements = state.map(|word| GoldilocksField(word % PRIME));
        state = GoldilocksField::poseidon_naive(elements).map(|element| element.to_canonical_u64());
    }
    from_fn(|i| state[i])
}

/// The first counter that hashes with `input` to an x on the curve, and that point.
pub fn lift(domain: Domain, input: [u64; 4]) -> (u64, Point) {
    let attempt = |counter| {
        let digest = hash(domain, &[&input[..], &[counter]].concat());
        let x = sub(&from_fn(|i| digest[i].into()), &SHIFT);
        square_root(&y_squared(&x)).map(|y| (counter, Some((x, y))))
    };
    (0..).find_map(attempt).unwrap()
}

fn derive_scalar(secret: &Secret, purpose: &str, input: &[u8]) -> BigUint {
    let halves = [0, 1].map(|half| secret.prf(purpose).evaluate(&[&[half], input]));
    BigUint::from_bytes_le(halves.as_flattened()) % &*ORDER
}

pub fn signing_scalar(secret: &Secret) -> BigUint {
    derive_scalar(secret, "shoal v1 ecgfp5 key", &[])
}

pub fn public_key(secret: &Secret) -> Point {
    times(&GENERATOR, &signing_scalar(secret))
}

fn challenge(commitment: &Point, key: &Point, message: &[u8]) -> Option<BigUint> {
    let key_digest = hash(Domain::ManufacturerKey, &coordinates(key)?);
    let input = [&coordinates(commitment)?[..], &key_digest[..4], &words(message)].concat();
    Some(BigUint::from_bytes_le(&bytes(&hash(Domain::SignatureChallenge, &input)[..2])))
}

/// The challenge and the scalar.
pub fn sign(secret: &Secret, message: &[u8]) -> (BigUint, BigUint) {
    let nonce = derive_scalar(secret, "shoal v1 ecgfp5 nonce", message);
    let challenge = challenge(&times(&GENERATOR, &nonce), &public_key(secret), message).unwrap();
    let scalar = (nonce + &challenge * signing_scalar(secret)) % &*ORDER;
    (challenge, scalar)
}

pub fn encode_signature(challenge: &BigUint, scalar: &BigUint) -> Vec<u8> {
    let mut bytes = (challenge + (scalar << 128u8)).to_bytes_le();
    bytes.resize(56, 0);
    bytes
}

pub fn verify(key: &Point, message: &[u8], signature: &[u8]) -> bool {
    if signature.len() != 56 {
        return false;
    }
    let (claimed, scalar) = (BigUint::from_bytes_le(&signature[..16]), BigUint::from_bytes_le(&signature[16..]));
    let commitment = sum(&times(&GENERATOR, &scalar), &times(&negate(key), &claimed));
    scalar < *ORDER && challenge(&commitment, key, message) == Some(claimed)
}
