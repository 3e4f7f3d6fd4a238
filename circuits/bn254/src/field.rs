//! BN254's scalar field, which is also the field of Grumpkin's coordinates. Digests are its elements, little-endian.

use std::hint::select_unpredictable;

use ark_bn254::Fq2;
pub use ark_bn254::Fr;
use ark_ff::{BigInt, BigInteger, Fp256, MontBackend, MontConfig, PrimeField};
use rand::TryRng;
use rand::rngs::SysRng;
use shoal_attest::{Digest, Error, Result, Tag};
use zeroize::Zeroizing;

pub fn reduce(block: &Digest) -> Fr {
    let mut integer = to_integer(block);
    while integer >= Fr::MODULUS {
        integer.sub_with_borrow(&Fr::MODULUS);
    }
    Fr::new(integer)
}

/// Refuses an encoding that is not reduced.
pub fn decode<F: PrimeField<BigInt = BigInt<4>>>(bytes: &[u8; 32]) -> Option<F> {
    F::from_bigint(to_integer(bytes))
}

/// A second encoding of a tag would count its device twice.
pub fn decode_tag(tag: &Tag) -> Result<Fr> {
    decode(tag).ok_or_else(|| Error::invalid("a tag is not in its one valid encoding"))
}

pub fn to_digest(element: impl PrimeField<BigInt = BigInt<4>>) -> Digest {
    let bytes = element.into_bigint().0.map(u64::to_le_bytes);
    std::array::from_fn(|index| bytes.as_flattened()[index])
}

/// The low 128 bits and the rest.
pub fn halves(integer: BigInt<4>) -> [u128; 2] {
    [0, 2].map(|limb| u128::from(integer.0[limb + 1]) << 64 | u128::from(integer.0[limb]))
}

/// From 512 bits, which leaves no usable bias. They come from the system, since a generator's state could give them again.
pub fn random<F: PrimeField>() -> Zeroizing<F> {
    let mut bytes = Zeroizing::new([0; 64]);
    SysRng.try_fill_bytes(&mut *bytes).expect("the system has a source of randomness");
    Zeroizing::new(F::from_le_bytes_mod_order(&*bytes))
}

fn to_integer(bytes: &[u8; 32]) -> BigInt<4> {
    BigInt(std::array::from_fn(|limb| u64::from_le_bytes(bytes.as_chunks().0[limb])))
}

/// A field element, or within a circuit a linear combination of variables.
pub trait Linear: Clone {
    fn constant(value: Fr) -> Self;
    fn plus(&self, other: &Self) -> Self;
    fn minus(&self, other: &Self) -> Self;
    fn times(&self, factor: Fr) -> Self;
}

impl Linear for Fr {
    #[inline(always)]
    fn constant(value: Fr) -> Self {
        value
    }

    #[inline(always)]
    fn plus(&self, other: &Self) -> Self {
        let mut sum = self.0;
        sum.add_with_carry(&other.0);
        Self::new_unchecked(sum).difference(&Self::new_unchecked(Self::MODULUS))
    }

    #[inline(always)]
    fn minus(&self, other: &Self) -> Self {
        self.difference(other)
    }

    #[inline(always)]
    fn times(&self, factor: Fr) -> Self {
        *self * factor
    }
}

/// Subtraction without arkworks' branch on the borrow, which is mispredicted half the time.
pub trait Difference {
    fn difference(&self, other: &Self) -> Self;
}

impl<Config: MontConfig<4>> Difference for Fp256<MontBackend<Config, 4>> {
    #[inline(always)]
    fn difference(&self, other: &Self) -> Self {
        let mut limbs = self.0;
        let has_wrapped = limbs.sub_with_borrow(&other.0);
        limbs.add_with_carry(&BigInt(Config::MODULUS.0.map(|limb| select_unpredictable(has_wrapped, limb, 0))));
        Self::new_unchecked(limbs)
    }
}

impl Difference for Fq2 {
    #[inline(always)]
    fn difference(&self, other: &Self) -> Self {
        Self::new(self.c0.difference(&other.c0), self.c1.difference(&other.c1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_has_one_encoding() {
        let modulus: Tag = Fr::MODULUS.to_bytes_le().try_into().unwrap();
        assert_eq!(reduce(&modulus), decode_tag(&[0; 32]).unwrap());
        assert!(decode_tag(&modulus).is_err());
    }
}
