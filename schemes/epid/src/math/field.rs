//! What all the fields share, and the field of scalars.

use std::ops::{Add, Mul, Neg, Sub};

use crypto_bigint::modular::{ConstMontyForm, ConstMontyParams};
use crypto_bigint::{Choice, CtLt, U256, const_monty_params};
use rand::CryptoRng;
use zeroize::Zeroizing;

const_monty_params!(GroupOrder, U256, "FFFFFFFFFFFCF0CD46E5F25EEE71A49E0CDC65FB1299921AF62D536CD10B500D");

pub(super) type Residue<Modulus> = ConstMontyForm<Modulus, { U256::LIMBS }>;
pub(crate) type Scalar = Residue<GroupOrder>;

/// What the curve formulas need of a coordinate.
pub(crate) trait Field:
    Copy + PartialEq + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;

    /// The inverse, or zero for zero.
    fn inverse(self) -> Self;

    fn equals_zero(&self) -> Choice;

    /// Takes the value of `other` if `choice` is set, in constant time.
    fn assign_if(&mut self, other: &Self, choice: Choice);

    #[inline(always)]
    fn squared(self) -> Self {
        self * self
    }

    #[inline(always)]
    fn doubled(self) -> Self {
        self + self
    }

    #[inline(always)]
    fn tripled(self) -> Self {
        self + self + self
    }

    /// The exponent is public.
    fn power(self, exponent: &U256) -> Self {
        (0..exponent.bit_width_vartime()).rev().fold(Self::ONE, |power, bit| {
            if exponent.bit_vartime(bit) { power.squared() * self } else { power.squared() }
        })
    }
}

impl<Modulus: ConstMontyParams<{ U256::LIMBS }>> Field for Residue<Modulus> {
    const ZERO: Self = Self::ZERO;
    const ONE: Self = Self::ONE;

    fn inverse(self) -> Self {
        self.invert().unwrap_or(Self::ZERO)
    }

    fn equals_zero(&self) -> Choice {
        self.as_montgomery().is_zero()
    }

    #[inline(always)]
    fn assign_if(&mut self, other: &Self, choice: Choice) {
        *self = self.select(other, choice);
    }
}

/// Thirty-two big-endian bytes.
pub(crate) trait Encoding: Sized {
    /// Refuses a value that is not below the modulus.
    fn decode(bytes: &[u8; 32]) -> Option<Self>;
    fn encode(&self) -> [u8; 32];
}

impl<Modulus: ConstMontyParams<{ U256::LIMBS }>> Encoding for Residue<Modulus> {
    fn decode(bytes: &[u8; 32]) -> Option<Self> {
        let integer = U256::from_be_slice(bytes);
        integer.ct_lt(Self::MODULUS.as_ref()).to_bool().then(|| Self::new(&integer))
    }

    fn encode(&self) -> [u8; 32] {
        self.retrieve().to_be_bytes().into()
    }
}

/// Reads up to 64 bytes as one big-endian integer, and reduces it.
pub(crate) fn reduce_digest<Modulus: ConstMontyParams<{ U256::LIMBS }>>(digest: &[u8]) -> Residue<Modulus> {
    let mut wide = Zeroizing::new([0; 64]);
    wide[64 - digest.len()..].copy_from_slice(digest);
    let [high, low] = [&wide[..32], &wide[32..]].map(|half| Residue::new(&U256::from_be_slice(half)));
    // Entering Montgomery form a second time multiplies by 2^256.
    Residue::new(high.as_montgomery()) + low
}

/// Uniform among the scalars other than zero, to within 2^-255.
pub(crate) fn random_scalar(rng: &mut impl CryptoRng) -> Zeroizing<Scalar> {
    let mut bytes = Zeroizing::new([0; 64]);
    rng.fill_bytes(&mut *bytes);
    let mut scalar: Zeroizing<Scalar> = Zeroizing::new(reduce_digest(&*bytes));
    let is_zero = scalar.equals_zero();
    scalar.assign_if(&Scalar::ONE, is_zero);
    scalar
}

#[cfg(test)]
mod tests {
    use crypto_bigint::{NonZero, U512};

    use super::*;

    #[test]
    fn decoding_refuses_the_modulus_and_takes_its_predecessor() {
        assert_eq!(Scalar::decode(&Scalar::MODULUS.to_be_bytes().into()), None);
        assert_eq!(Scalar::decode(&(-Scalar::ONE).encode()), Some(-Scalar::ONE));
    }

    #[test]
    fn the_largest_digest_reduces_as_one_integer() {
        let remainder = U512::MAX.rem(&NonZero::new(Scalar::MODULUS.get()).unwrap());
        assert_eq!(reduce_digest::<GroupOrder>(&[0xff; 64]).retrieve(), remainder);
    }
}
