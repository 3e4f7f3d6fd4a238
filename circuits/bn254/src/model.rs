//! The field, the hash, the curves and the signature once more, from their definitions and on big integers.

use std::sync::LazyLock;

use ark_ec::short_weierstrass::{Affine, SWCurveConfig};
use ark_ec::{AffineRepr, CurveGroup};
use ark_ff::PrimeField;
use num_bigint::BigUint;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use shoal_attest::Secret;
use shoal_attest::hashing::{Domain, Word};

use crate::field::{self, Fr, Linear};
use crate::multiples::sum_of_multiples;
use crate::poseidon::{self, DIAGONAL};
use crate::schnorr::{PublicKey, Scalar, Signature};

const SEED: u64 = 254;

/// The order of BN254, which is Grumpkin's prime, and the reverse.
static PRIMES: LazyLock<[BigUint; 2]> = LazyLock::new(|| {
    let parameter = BigUint::from(4_965_661_367_192_848_881u64);
    [18u8, 24].map(|middle| [36, 36, middle, 6, 1].into_iter().fold(BigUint::ZERO, |sum, term| sum * &parameter + term))
});

/// `None` is infinity.
type Point = Option<[BigUint; 2]>;

/// y² = x³ + b, whose b the group law does not need.
struct Curve {
    prime: &'static BigUint,
}

impl Curve {
    fn add(&self, left: &Point, right: &Point) -> Point {
        let (Some([left_x, left_y]), Some([right_x, right_y])) = (left, right) else {
            return left.clone().or(right.clone());
        };
        let minus = |left: &BigUint, right: &BigUint| (left + self.prime - right % self.prime) % self.prime;
        let (rise, run) = if left == right {
            (left_x * left_x * 3u8, left_y * 2u8)
        } else {
            (minus(right_y, left_y), minus(right_x, left_x))
        };
        let slope = rise * run.modinv(self.prime)? % self.prime;
        let x = minus(&(&slope * &slope), &(left_x + right_x));
        let y = minus(&(slope * minus(left_x, &x)), left_y);
        Some([x, y])
    }

    fn times(&self, point: &Point, factor: &BigUint) -> Point {
        (0..factor.bits()).rev().fold(None, |sum, bit| {
            let twice = self.add(&sum, &sum);
            if factor.bit(bit) { self.add(&twice, point) } else { twice }
        })
    }
}

fn grumpkin() -> (Curve, Point) {
    let (prime, y) =
        (&PRIMES[0], "17631683881184975370165255887551781615748388533673675138860".parse::<BigUint>().unwrap());
    assert_eq!((&y * &y + 17u8) % prime, 1u8.into());
    (Curve { prime }, Some([1u8.into(), y]))
}

/// Grain, as a list of bits that grows.
static ROUND_CONSTANTS: LazyLock<Vec<BigUint>> = LazyLock::new(|| {
    let seed = format!("{:02b}{:04b}{:012b}{:012b}{:010b}{:010b}{}", 1, 0, 254, 4, 8, 56, "1".repeat(30));
    let mut bits: Vec<u8> = seed.bytes().map(|digit| digit - b'0').collect();
    for at in 0..200_000 {
        bits.push(bits[at + 62] ^ bits[at + 51] ^ bits[at + 38] ^ bits[at + 23] ^ bits[at + 13] ^ bits[at]);
    }
    let kept: Vec<u8> = bits[80 + 160..].chunks(2).filter(|pair| pair[0] == 1).map(|pair| pair[1]).collect();
    let candidates = kept.chunks_exact(254).map(|digits| BigUint::from_radix_be(digits, 2).unwrap());
    candidates.filter(|candidate| *candidate < PRIMES[0]).collect()
});

fn permute(state: [BigUint; 4]) -> [BigUint; 4] {
    let external = [[5u8, 7, 1, 3], [4, 6, 1, 1], [1, 3, 5, 7], [1, 1, 4, 6]].map(|row| row.map(BigUint::from));
    let mut internal = [[1u8; 4]; 4].map(|row| row.map(BigUint::from));
    (0..4).for_each(|index| internal[index][index] += integer(DIAGONAL[index]));
    let multiply = |matrix: &[[BigUint; 4]; 4], state: [BigUint; 4]| {
        matrix
            .each_ref()
            .map(|row| row.iter().zip(&state).map(|(entry, cell)| entry * cell).sum::<BigUint>() % &PRIMES[0])
    };
    let mut constants = ROUND_CONSTANTS.iter();
    (0..64).fold(multiply(&external, state), |mut state, round| {
        let (cells, matrix) = if (4..60).contains(&round) { (1, &internal) } else { (4, &external) };
        state[..cells].iter_mut().for_each(|cell| *cell = (&*cell + constants.next().unwrap()).pow(5));
        multiply(matrix, state)
    })
}

fn hash(domain: Domain, inputs: &[BigUint]) -> BigUint {
    let start = [0, 0, 0, ((inputs.len() as u128) << 64) + domain as u128].map(BigUint::from);
    let [output, ..] = inputs.chunks(3).fold(start, |mut state, block| {
        state.iter_mut().zip(block).for_each(|(cell, input)| *cell += input);
        permute(state)
    });
    output
}

fn challenge(commitment: &[BigUint; 2], key: &Point, message: &BigUint) -> BigUint {
    let key_digest = hash(Domain::ManufacturerKey, key.as_ref().unwrap());
    hash(Domain::SignatureChallenge, &[commitment.clone(), [key_digest, message.clone()]].concat()) % power_of_two(128)
}

fn multiplier(challenge: &BigUint) -> BigUint {
    power_of_two(128) + challenge * 2u8 + 1u8
}

fn verifies(key: &Point, message: &BigUint, signature: &[u8]) -> bool {
    let ((curve, generator), order) = (grumpkin(), &PRIMES[1]);
    let [claimed, scalar] = [&signature[..16], &signature[16..]].map(BigUint::from_bytes_le);
    let commitment = curve.add(&curve.times(&generator, &scalar), &curve.times(key, &(order - multiplier(&claimed))));
    scalar < *order && commitment.is_some_and(|commitment| challenge(&commitment, key, message) == claimed)
}

fn signature_bytes(challenge: &BigUint, scalar: &BigUint) -> Vec<u8> {
    [&bytes(challenge)[..16], &bytes(scalar)].concat()
}

/// x, with the top bit set if y is the greater of the two roots.
fn key_bytes(key: &Point) -> [u8; 32] {
    let [x, y] = key.as_ref().unwrap();
    bytes(&(x + (BigUint::from(y * 2u8 > PRIMES[0]) << 255)))
}

fn power_of_two(exponent: usize) -> BigUint {
    BigUint::from(1u8) << exponent
}

fn bytes(number: &BigUint) -> [u8; 32] {
    let digits = number.to_bytes_le();
    std::array::from_fn(|index| digits.get(index).copied().unwrap_or(0))
}

fn integer(element: impl PrimeField) -> BigUint {
    element.to_string().parse().unwrap()
}

fn modelled<Config: SWCurveConfig<BaseField: PrimeField>>(point: Affine<Config>) -> Point {
    point.xy().map(|(x, y)| [integer(x), integer(y)])
}

/// Numbers of up to 256 bits: the edges of the limbs and of the modulus's multiples, and some random ones.
fn samples(modulus: &BigUint) -> Vec<BigUint> {
    let edges =
        [1, 64, 128, 192, 253].map(power_of_two).into_iter().chain([modulus / 2u8, modulus.clone(), modulus * 5u8]);
    let mut random = ChaCha8Rng::seed_from_u64(SEED);
    let random = std::iter::repeat_with(|| BigUint::from_bytes_le(&random.random::<[u8; 32]>())).take(8);
    let around = edges.flat_map(|edge| [&edge - 1u8, &edge + 1u8, edge]);
    around.chain([BigUint::ZERO, power_of_two(256) - 1u8]).chain(random).collect()
}

#[test]
fn the_field_agrees() {
    let (prime, samples) = (&PRIMES[0], samples(&PRIMES[0]));
    for left in &samples {
        let (element, reduced) = (field::reduce(&bytes(left)), left % prime);
        assert_eq!(field::to_digest(element), bytes(&reduced), "{left}");
        assert_eq!(field::decode::<Fr>(&bytes(left)), (left < prime).then_some(element), "{left}");
        let halves = [&reduced % power_of_two(128), &reduced >> 128];
        assert_eq!(field::halves(element.into_bigint()).map(BigUint::from), halves, "{left}");
        for right in &samples {
            let other = field::reduce(&bytes(right));
            let expected = [left + right, left + prime * 6u8 - right, left * right].map(|result| result % prime);
            // Equal elements have equal limbs only if each result is fully reduced.
            let results = [element.plus(&other), element.minus(&other), element.times(other)];
            assert_eq!(results, expected.map(Fr::from), "{left}, {right}");
        }
    }
}

#[test]
fn the_hash_agrees_at_every_width_and_on_all_cores() {
    let samples = samples(&PRIMES[0]);
    for (width, domain) in (1..=7).zip([Domain::RoundContext, Domain::Tag, Domain::VerifyingKey].into_iter().cycle()) {
        let runs: Vec<_> = samples.chunks_exact(width).collect();
        let words: Vec<_> = runs.concat().iter().map(|number| Word::Block(bytes(number))).collect();
        let expected: Vec<_> = runs.iter().map(|run| bytes(&hash(domain, run))).collect();
        for copies in [1, 40] {
            assert_eq!(poseidon::hash_words(domain, width, &words.repeat(copies)), expected.repeat(copies), "{width}");
        }
    }
    let expected = bytes(&hash(Domain::GapLeaf, &[BigUint::ZERO, u64::MAX.into()]));
    assert_eq!(poseidon::hash_words(Domain::GapLeaf, 2, &[0, u64::MAX].map(Word::Number)), [expected]);
}

#[test]
fn sums_of_multiples_agree() {
    let (curve, generator) = (Curve { prime: &PRIMES[1] }, ark_bn254::G1Affine::generator());
    // Infinity, and points that are equal and opposite.
    let points = [0, 1, 1, -1, 2, 7].map(|multiple| (generator * Fr::from(multiple)).into_affine());
    for scalars in samples(&PRIMES[0]).chunks_exact(points.len()) {
        let terms = points.iter().zip(scalars).map(|(point, scalar)| curve.times(&modelled(*point), scalar));
        let sum = sum_of_multiples(&points, &scalars.iter().cloned().map(Fr::from).collect::<Vec<_>>());
        assert_eq!(modelled(sum.into_affine()), terms.fold(None, |sum, term| curve.add(&sum, &term)), "{scalars:?}");
    }
}

#[test]
fn a_scalars_digits_add_up_to_it() {
    let order = &PRIMES[1];
    for scalar in samples(order) {
        let digits = Signature { challenge: 0, scalar: Scalar::from(scalar.clone()) }.digits();
        let sum = digits.into_iter().rfold(BigUint::ZERO, |sum, [low, high, is_positive]| {
            let size = 1 + 2 * u8::from(low) + 4 * u8::from(high);
            sum * 8u8 + if is_positive { size.into() } else { order - size }
        });
        assert_eq!(sum % order, scalar % order);
    }
}

#[test]
fn the_model_verifies_our_signatures() {
    for (seed, message) in (0..).zip(samples(&PRIMES[0]).iter().step_by(5)) {
        let secret = Secret::from([seed; 32]);
        let key = Some(PublicKey::of(&secret).coordinates().map(integer));
        assert_eq!(PublicKey::of(&secret).encode(), key_bytes(&key));
        let signature = Signature::new(&secret, &bytes(message)).encode();
        assert!(verifies(&key, message, &signature) && !verifies(&key, &(message + 1u8), &signature), "{message}");
    }
}

#[test]
fn we_verify_the_models_signatures_and_nothing_near_them() {
    let ((curve, generator), order, message) = (grumpkin(), &PRIMES[1], BigUint::from(77u8));
    assert_eq!(curve.times(&generator, order), None);
    let edges = [1u8.into(), power_of_two(128), order - 1u8];
    for (secret, nonce) in edges.iter().flat_map(|secret| edges.iter().map(move |nonce| (secret, nonce))) {
        let key = curve.times(&generator, secret);
        let ours = PublicKey::decode(&key_bytes(&key)).unwrap();
        let sign = |commitment: &[BigUint; 2], nonce: &BigUint| {
            let challenge = challenge(commitment, &key, &message);
            let scalar = (nonce + multiplier(&challenge) * secret) % order;
            (challenge, scalar)
        };
        let (challenge, scalar) = sign(&curve.times(&generator, nonce).unwrap(), nonce);
        // A commitment at infinity, hashed in the form that arkworks gives it.
        let at_infinity = sign(&[BigUint::ZERO; 2], &BigUint::ZERO);
        let cases = [
            (signature_bytes(&challenge, &scalar), true),
            (signature_bytes(&challenge, &(&scalar + order)), false),
            (signature_bytes(&challenge, &(order - &scalar)), false),
            (signature_bytes(&(&challenge + 1u8), &scalar), false),
            (signature_bytes(&at_infinity.0, &at_infinity.1), false),
            (vec![0; 48], false),
        ];
        for (case, (signature, holds)) in cases.into_iter().enumerate() {
            let verdicts = [ours.verify(&bytes(&message), &signature).is_ok(), verifies(&key, &message, &signature)];
            assert_eq!(verdicts, [holds; 2], "secret {secret}, nonce {nonce}, case {case}");
        }
    }
}
