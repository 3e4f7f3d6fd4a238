//! Schnorr signatures with a 128-bit challenge, which halves the doublings that the circuit must do.

use std::array::from_fn;
use std::sync::LazyLock;

use crypto_bigint::{NonZero, U320, U512};
use plonky2::field::types::{Field, PrimeField64};
use shoal_attest::hashing::Domain;
use shoal_attest::{Digest, Secret};
use shoal_prover::F;
use zeroize::Zeroizing;

use super::{Point, Projective, tag_map};
use crate::{field, sponge};

/// The prime n.
pub const ORDER: NonZero<U320> = NonZero::<U320>::new_unwrap(U320::from_be_hex(
    "7ffffffd800000077ffffff1000000167fffffe6cfb80639e8885c39d724a09ce80fd996948bffe1",
));

pub static GENERATOR: LazyLock<Projective> =
    LazyLock::new(|| tag_map::lift_each(Domain::Generator, &[[F::ZERO; 4]], F::ZERO)[0].point.double());

const CHALLENGE_BYTES: usize = 16;

#[derive(Clone)]
pub struct Signature {
    pub challenge: [F; 2],
    pub scalar: U320,
}

impl Signature {
    pub fn encode(&self) -> Vec<u8> {
        [&field::encode(&self.challenge), self.scalar.to_le_bytes().as_slice()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (challenge, scalar) = bytes.split_at_checked(CHALLENGE_BYTES)?;
        let scalar = (scalar.len() == U320::BYTES).then(|| U320::from_le_slice(scalar))?;
        (scalar < *ORDER).then_some(Self { challenge: field::decode(challenge)?, scalar })
    }
}

pub fn public_key(secret: &Secret) -> Point {
    multiple_of_generator(&signing_scalar(secret))
}

pub fn key_digest(key: &Point) -> [F; 4] {
    sponge::hash(Domain::ManufacturerKey, &key.elements())
}

/// The nonce comes from the key and the message, so a weak random source cannot leak the key.
pub fn sign(secret: &Secret, message: &Digest) -> Signature {
    let nonce = derive_scalar(secret, "shoal v1 ecgfp5 nonce", message);
    let challenge = challenge(&multiple_of_generator(&nonce), &public_key(secret), message);
    let product = Zeroizing::new(signing_scalar(secret).mul_mod(&challenge_scalar(challenge), &ORDER));
    Signature { challenge, scalar: nonce.add_mod(&product, &ORDER) }
}

pub fn verify(key: &Point, message: &Digest, signature: &Signature) -> bool {
    let key_multiple = Projective::from(*key).times(&challenge_scalar(signature.challenge));
    let commitment = (GENERATOR.times(&signature.scalar) + -key_multiple).to_affine();
    commitment.is_some_and(|commitment| challenge(&commitment, key, message) == signature.challenge)
}

pub fn challenge_scalar(challenge: [F; 2]) -> U320 {
    let [low, high] = challenge.map(|half| u128::from(half.to_canonical_u64()));
    U320::from_u128(high << 64 | low)
}

/// 512 pseudorandom bits reduced modulo n, which leaves no usable bias.
pub fn derive_scalar(secret: &Secret, purpose: &str, input: &[u8]) -> Zeroizing<U320> {
    let prf = secret.prf(purpose);
    let halves: Zeroizing<[[u8; 32]; 2]> = Zeroizing::new(from_fn(|half| prf.evaluate(&[&[half as u8], input])));
    Zeroizing::new(Zeroizing::new(U512::from_le_slice(halves.as_flattened())).rem(&ORDER))
}

pub fn multiple_of_generator(scalar: &U320) -> Point {
    GENERATOR.times(scalar).to_affine().expect("a pseudorandom scalar is not zero")
}

pub fn signing_scalar(secret: &Secret) -> Zeroizing<U320> {
    derive_scalar(secret, "shoal v1 ecgfp5 key", &[])
}

pub fn challenge(commitment: &Point, key: &Point, message: &Digest) -> [F; 2] {
    let input = [&commitment.elements()[..], &key_digest(key), &field::reduce(message)].concat();
    sponge::hash(Domain::SignatureChallenge, &input)
}
