//! The field of coordinates, where nearly all the time goes.
//!
//! Addition, subtraction and Montgomery multiplication are written out for this one prime, which halves their cost.
//! All else goes to crypto-bigint, which uses the same form. The prime fills all 256 bits, so every carry counts.

use std::array;
use std::hint::black_box;
use std::ops::{Add, Mul, Neg, Sub};

use crypto_bigint::{Choice, U256, const_monty_params};

use super::field::{Encoding, Field, Residue, reduce_digest};

const_monty_params!(Prime, U256, "FFFFFFFFFFFCF0CD46E5F25EEE71A49F0CDC65FB12980A82D3292DDBAED33013");
type Generic = Residue<Prime>;

/// Least significant first.
type Limbs = [u64; 4];

pub(super) const PRIME: U256 = Generic::MODULUS.get_copy();
const PRIME_LIMBS: Limbs = limbs(&PRIME);
/// -1 / prime, modulo 2^64.
const REDUCTION_FACTOR: u64 = 0xad6c964e0537e5e5;

/// A value times 2^256, modulo the prime.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fq(Limbs);

impl Fq {
    pub(super) const fn new(integer: &U256) -> Self {
        Self::from_generic(Generic::new(integer))
    }

    pub(super) const fn from_hex(hex: &str) -> Self {
        Self::new(&U256::from_be_hex(hex))
    }

    pub(crate) fn from_digest(digest: &[u8]) -> Self {
        Self::from_generic(reduce_digest(digest))
    }

    pub(crate) fn is_odd_in_montgomery_form(self) -> bool {
        self.0[0] & 1 == 1
    }

    pub(crate) fn square_root(self) -> Option<Self> {
        // The prime is 3 modulo 4, so the exponent is (prime + 1) / 4.
        const EXPONENT: U256 = PRIME.shr_vartime(2).wrapping_add(&U256::ONE);
        let root = self.power(&EXPONENT);
        (root.squared() == self).then_some(root)
    }

    const fn from_generic(value: Generic) -> Self {
        Self(limbs(value.as_montgomery()))
    }

    fn to_generic(self) -> Generic {
        Generic::from_montgomery(U256::from_le_slice(self.0.map(u64::to_le_bytes).as_flattened()))
    }

    /// Takes a value below twice the prime, whose 257th bit is `carry`.
    #[inline(always)]
    fn reduced(value: Limbs, carry: bool) -> Self {
        // With the prime hidden, the compiler emits one chain of borrows in place of four comparisons.
        let (difference, borrow) = subtract(&value, black_box(&PRIME_LIMBS));
        Self(select(&difference, &value, mask(borrow & !carry)))
    }
}

impl Add for Fq {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let (sum, carry) = add(&self.0, &other.0);
        Self::reduced(sum, carry)
    }
}

impl Sub for Fq {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let (difference, borrow) = subtract(&self.0, &other.0);
        Self(add(&difference, &select(&[0; 4], &PRIME_LIMBS, mask(borrow))).0)
    }
}

impl Neg for Fq {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl Mul for Fq {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let (mut value, mut carry) = ([0; 4], false);
        for factor in other.0 {
            let (sum, high) = multiply_add(&value, &self.0, factor);
            let (sum, reduction_high) = multiply_add(&sum, &PRIME_LIMBS, sum[0].wrapping_mul(REDUCTION_FACTOR));
            let top;
            (top, carry) = with_carry(u64::overflowing_add, high, reduction_high, carry);
            value = [sum[1], sum[2], sum[3], top];
        }
        Self::reduced(value, carry)
    }
}

impl PartialEq for Fq {
    fn eq(&self, other: &Self) -> bool {
        (*self - *other).equals_zero().to_bool()
    }
}

impl Field for Fq {
    const ZERO: Self = Self([0; 4]);
    const ONE: Self = Self::from_generic(Generic::ONE);

    fn inverse(self) -> Self {
        Self::from_generic(self.to_generic().inverse())
    }

    fn equals_zero(&self) -> Choice {
        Choice::from_u64_eq(self.0.iter().fold(0, |bits, limb| bits | limb), 0)
    }

    #[inline(always)]
    fn assign_if(&mut self, other: &Self, choice: Choice) {
        self.0 = select(&self.0, &other.0, u64::from(choice.to_u8()).wrapping_neg());
    }
}

impl Encoding for Fq {
    fn decode(bytes: &[u8; 32]) -> Option<Self> {
        Generic::decode(bytes).map(Self::from_generic)
    }

    fn encode(&self) -> [u8; 32] {
        self.to_generic().encode()
    }
}

const fn limbs(integer: &U256) -> Limbs {
    let bytes = integer.to_le_bytes();
    let words = bytes.as_slice().as_chunks().0;
    [
        u64::from_le_bytes(words[0]),
        u64::from_le_bytes(words[1]),
        u64::from_le_bytes(words[2]),
        u64::from_le_bytes(words[3]),
    ]
}

/// All ones or all zeros, hidden from the compiler so that it cannot turn a selection back into a branch.
#[inline(always)]
fn mask(set: bool) -> u64 {
    black_box(u64::from(set).wrapping_neg())
}

#[inline(always)]
fn select(if_clear: &Limbs, if_set: &Limbs, mask: u64) -> Limbs {
    array::from_fn(|index| if_clear[index] ^ (if_clear[index] ^ if_set[index]) & mask)
}

#[inline(always)]
fn with_carry(operation: impl Fn(u64, u64) -> (u64, bool), left: u64, right: u64, carry: bool) -> (u64, bool) {
    let (partial, first) = operation(left, right);
    let (result, second) = operation(partial, u64::from(carry));
    (result, first | second)
}

#[inline(always)]
fn chain(operation: impl Fn(u64, u64) -> (u64, bool), left: &Limbs, right: &Limbs) -> (Limbs, bool) {
    let (mut result, mut carry) = ([0; 4], false);
    for index in 0..4 {
        (result[index], carry) = with_carry(&operation, left[index], right[index], carry);
    }
    (result, carry)
}

#[inline(always)]
fn add(left: &Limbs, right: &Limbs) -> (Limbs, bool) {
    chain(u64::overflowing_add, left, right)
}

#[inline(always)]
fn subtract(left: &Limbs, right: &Limbs) -> (Limbs, bool) {
    chain(u64::overflowing_sub, left, right)
}

/// `addend + value · factor`, and its fifth limb.
#[inline(always)]
fn multiply_add(addend: &Limbs, value: &Limbs, factor: u64) -> (Limbs, u64) {
    let (mut result, mut carry) = ([0; 4], 0);
    for index in 0..4 {
        let product = u128::from(value[index]).wrapping_mul(u128::from(factor));
        let wide = product.wrapping_add(u128::from(addend[index])).wrapping_add(u128::from(carry));
        (result[index], carry) = (wide as u64, (wide >> 64) as u64);
    }
    (result, carry)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn arithmetic_agrees_with_crypto_bigint() {
        const SEED: u64 = 1;
        let mut rng = StdRng::seed_from_u64(SEED);
        // Limbs at their extremes and beside the prime's make the carries that random ones almost never do.
        let mut limb = |prime: u64| [0, 1, u64::MAX, 1 << 63, prime, prime - 1, rng.random()][rng.random_range(0..7)];
        let candidates =
            (0..1000).map(|_| PRIME_LIMBS.map(&mut limb)).chain([[0; 4], limbs(&PRIME.wrapping_sub(&U256::ONE))]);
        let values: Vec<_> = candidates.filter(|value| subtract(value, &PRIME_LIMBS).1).map(Fq).collect();
        for (&left, &right) in values.iter().flat_map(|left| values.iter().map(move |right| (left, right))) {
            let (generic_left, generic_right) = (left.to_generic(), right.to_generic());
            assert_eq!(
                [left + right, left - right, left * right].map(Fq::to_generic),
                [generic_left + generic_right, generic_left - generic_right, generic_left * generic_right],
                "seed {SEED}, {left:x?}, {right:x?}"
            );
            assert_eq!(left == right, left.0 == right.0, "seed {SEED}, {left:x?}, {right:x?}");
        }
    }
}
