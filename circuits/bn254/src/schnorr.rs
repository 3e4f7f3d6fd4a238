//! Schnorr signatures on Grumpkin, with a 128-bit challenge, which halves the doublings that a circuit must do.
//!
//! The key is multiplied by 2^128 + 2 * challenge + 1. That is one-to-one, and a circuit reaches it by steps of plus or
//! minus the key, none of which can be an exceptional addition.

use ark_ec::{AffineRepr, CurveGroup};
use ark_ff::{AdditiveGroup, BigInteger, Field, PrimeField};
pub use ark_grumpkin::{Affine as Point, Fr as Scalar, Projective};
use ark_serialize::{CanonicalDeserialize, CanonicalSerialize};
use shoal_attest::hashing::Domain;
use shoal_attest::{Digest, Error, Result, Secret};
use zeroize::{Zeroize, Zeroizing};

use crate::field::{self, Fr};
use crate::poseidon::hash;

/// How many digits in base 8 a circuit takes a scalar in.
pub const DIGITS: usize = 85;

/// A finite point of the curve, whose order is prime.
#[derive(Clone, Copy)]
pub struct PublicKey(Point);

#[derive(Clone, Default, Zeroize)]
pub struct Signature {
    pub challenge: u128,
    pub scalar: Scalar,
}

impl PublicKey {
    pub fn of(secret: &Secret) -> Self {
        Self(multiple_of_generator(&signing_scalar(secret)))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.serialize_compressed(&mut bytes).expect("a vector takes any bytes");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let key = Point::deserialize_compressed(bytes).ok().filter(|point| !point.is_zero()).map(Self);
        key.filter(|key| key.encode() == bytes)
            .ok_or_else(|| Error::malformed("a manufacturer's key is not a point of the group"))
    }

    pub fn coordinates(&self) -> [Fr; 2] {
        [self.0.x, self.0.y]
    }

    pub fn digest(&self) -> Fr {
        hash(Domain::ManufacturerKey, &self.coordinates())
    }

    pub fn verify(&self, message: &Digest, signature: &[u8]) -> Result<()> {
        let Signature { challenge, scalar } = Signature::decode(signature)?;
        let commitment = (Point::generator() * scalar - self.0 * multiplier(challenge)).into_affine();
        if commitment.is_zero() || self.challenge(commitment, message) != challenge {
            return Err(Error::invalid("the manufacturer's signature does not hold"));
        }
        Ok(())
    }

    fn challenge(&self, commitment: Point, message: &Digest) -> u128 {
        let digest =
            hash(Domain::SignatureChallenge, &[commitment.x, commitment.y, self.digest(), field::reduce(message)]);
        field::halves(digest.into_bigint())[0]
    }
}

impl Signature {
    /// The nonce comes from the key and the message, so a weak random source cannot leak the key.
    pub fn new(secret: &Secret, message: &Digest) -> Self {
        let nonce = derive_scalar(secret, "shoal v1 grumpkin nonce", message);
        let challenge = PublicKey::of(secret).challenge(multiple_of_generator(&nonce), message);
        Self { challenge, scalar: *nonce + multiplier(challenge) * *signing_scalar(secret) }
    }

    /// The scalar in base 8 from the lowest digit, each one of ±1, ±3, ±5 and ±7, so that no term is infinity. A digit
    /// is the two bits that choose its size, and whether it is positive.
    pub fn digits(&self) -> [[bool; 3]; DIGITS] {
        // Three bits `v` of this number stand for the digit 2v − 7.
        let two = Scalar::from(2);
        let recoded = ((self.scalar + two.pow([3 * DIGITS as u64]) - Scalar::ONE) / two).into_bigint();
        std::array::from_fn(|digit| {
            let [low, high, is_positive] = [0, 1, 2].map(|bit| recoded.get_bit(3 * digit + bit));
            [low == is_positive, high == is_positive, is_positive]
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        [&self.challenge.to_le_bytes()[..], &field::to_digest(self.scalar)].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let decoded = bytes.split_first_chunk().and_then(|(challenge, scalar)| {
            Some(Self { challenge: u128::from_le_bytes(*challenge), scalar: field::decode(scalar.try_into().ok()?)? })
        });
        decoded.ok_or_else(|| Error::invalid("the manufacturer's signature does not decode"))
    }
}

/// What a challenge multiplies the key by.
pub fn multiplier(challenge: u128) -> Scalar {
    Scalar::from(2u8).pow([128]) + Scalar::from(challenge).double() + Scalar::ONE
}

/// arkworks' multiplication takes a time that depends on the scalar, so it sees only two random shares.
fn multiple_of_generator(scalar: &Scalar) -> Point {
    let share = field::random::<Scalar>();
    (Point::generator() * *share + Point::generator() * *Zeroizing::new(*scalar - *share)).into_affine()
}

fn signing_scalar(secret: &Secret) -> Zeroizing<Scalar> {
    derive_scalar(secret, "shoal v1 grumpkin key", &[])
}

fn derive_scalar(secret: &Secret, purpose: &str, input: &[u8]) -> Zeroizing<Scalar> {
    let prf = secret.prf(purpose);
    let wide = Zeroizing::new([0, 1].map(|half| prf.evaluate(&[&[half], input])));
    Zeroizing::new(Scalar::from_le_bytes_mod_order(wide.as_flattened()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_its_key_and_message_only() {
        let (secret, message) = (Secret::from([1; 32]), [2; 32]);
        let (key, signature) = (PublicKey::of(&secret), Signature::new(&secret, &message).encode());
        PublicKey::decode(&key.encode()).unwrap().verify(&message, &signature).unwrap();
        assert!(key.verify(&[3; 32], &signature).is_err());
        assert!(PublicKey::of(&Secret::from([4; 32])).verify(&message, &signature).is_err());
        for position in 0..signature.len() {
            let mut changed = signature.clone();
            changed[position] ^= 0x80;
            assert!(key.verify(&message, &changed).is_err(), "byte {position}");
        }
        assert!(key.verify(&message, &signature[1..]).is_err());
    }

    #[test]
    fn a_key_is_one_finite_point_of_the_curve() {
        let off_the_curve = (0u8..).map(Fr::from).find(|&x| Point::get_point_from_x_unchecked(x, true).is_none());
        let with_more = [PublicKey(Point::generator()).encode(), vec![0]].concat();
        for bytes in [PublicKey(Point::zero()).encode(), field::to_digest(off_the_curve.unwrap()).into(), with_more] {
            assert!(PublicKey::decode(&bytes).is_err());
        }
    }
}
