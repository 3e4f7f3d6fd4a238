//! The field GF(p⁵), as polynomials over Goldilocks modulo z⁵ − 3.
//!
//! The library's own type reduces every partial product on stable Rust, and has no square root.

use std::array::from_fn;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::LazyLock;

use plonky2::field::extension::Extendable;
use plonky2::field::ops::Square;
use plonky2::field::types::{Field, PrimeField64};
use shoal_prover::F;

/// Coefficients from the lowest power of z up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quintic(pub [F; 5]);

/// Powers of the fifth root of unity by which the Frobenius map multiplies z.
static FROBENIUS: LazyLock<[F; 5]> = LazyLock::new(|| from_fn(|i| <F as Extendable<5>>::DTH_ROOT.exp_u64(i as u64)));

/// Element i has order 2^(32 − i).
static ROOTS_OF_UNITY: LazyLock<[F; 33]> = LazyLock::new(|| from_fn(|i| F::POWER_OF_TWO_GENERATOR.exp_power_of_2(i)));

impl Quintic {
    pub const ZERO: Self = Self([F::ZERO; 5]);
    pub const ONE: Self = Self::from_base(F::ONE);

    /// z⁵.
    pub const NON_RESIDUE: F = <F as Extendable<5>>::W;

    pub const fn from_base(value: F) -> Self {
        Self([value, F::ZERO, F::ZERO, F::ZERO, F::ZERO])
    }

    pub fn scale(self, factor: F) -> Self {
        Self(self.0.map(|coefficient| coefficient * factor))
    }

    pub fn square(self) -> Self {
        let [a0, a1, a2, a3, a4] = self.0;
        let (twice0, twice1) = (a0.double(), a1.double());
        let (wrapped3, wrapped4) = (a3 * Self::NON_RESIDUE, a4 * Self::NON_RESIDUE);
        let (twice_wrapped3, twice_wrapped4) = (wrapped3.double(), wrapped4.double());
        Self([
            dot([a0, a1, a2], [a0, twice_wrapped4, twice_wrapped3]),
            dot([twice0, a2, a3], [a1, twice_wrapped4, wrapped3]),
            dot([twice0, a1, a3], [a2, a1, twice_wrapped4]),
            dot([twice0, twice1, a4], [a3, a2, wrapped4]),
            dot([twice0, twice1, a2], [a4, a3, a2]),
        ])
    }

    /// The inverse, or zero for zero.
    pub fn inverse(self) -> Self {
        let cofactor = self.other_conjugates();
        cofactor.scale((self * cofactor).0[0].try_inverse().unwrap_or(F::ZERO))
    }

    /// Whether this is a nonzero square.
    pub fn is_square(self) -> bool {
        self.norm_root().is_some()
    }

    /// The square root with an even norm of a nonzero square, as a numerator and a denominator. Takes variable time.
    pub fn square_root(self) -> Option<(Self, Self)> {
        // With e = x^((p + p² + p³ + p⁴) / 2), x·e² is the norm of x, so the root is that of the norm over e.
        let norm_root = self.norm_root()?;
        let low = self.square_times(31);
        let high = low.square_times(32) * self;
        // high / low is x^((p + 1) / 2).
        let spread = |half: Self| (half * half.frobenius(2)).frobenius(1);
        Some((spread(low).scale(norm_root), spread(high)))
    }

    fn norm_root(self) -> Option<F> {
        even_square_root((self * self.other_conjugates()).0[0])
    }

    /// x^(p + p² + p³ + p⁴).
    fn other_conjugates(self) -> Self {
        let pair = self.frobenius(1) * self.frobenius(2);
        pair * pair.frobenius(2)
    }

    fn frobenius(self, times: usize) -> Self {
        let roots = &*FROBENIUS;
        Self(from_fn(|i| self.0[i] * roots[i * times % 5]))
    }

    fn square_times(self, times: usize) -> Self {
        (0..times).fold(self, |value, _| value.square())
    }
}

/// The even square root of a nonzero square, by Tonelli and Shanks with p − 1 = 2³²(2³² − 1).
fn even_square_root(value: F) -> Option<F> {
    let all_ones = |power: F, bits: usize| power.exp_power_of_2(bits) * power;
    let ones3 = all_ones(value, 1).square() * value;
    let ones15 = all_ones(all_ones(ones3, 3), 6).exp_power_of_2(3) * ones3;
    let ones31 = all_ones(ones15, 15).square() * value;
    // Throughout, root² = value · error, and the order of error is a falling power of two.
    let mut root = ones31 * value;
    let mut error = ones31 * root;
    while error != F::ONE {
        let mut power = error;
        let order_bits = (1..32).find(|_| {
            power = power.square();
            power == F::ONE
        })?;
        root *= ROOTS_OF_UNITY[31 - order_bits];
        error *= ROOTS_OF_UNITY[32 - order_bits];
    }
    Some(if root.to_canonical_u64().is_multiple_of(2) { root } else { -root })
}

/// A sum of products with one reduction.
#[inline(always)]
fn dot<const N: usize>(left: [F; N], right: [F; N]) -> F {
    let (mut sum, mut carries) = (0u128, 0u64);
    for (left, right) in left.into_iter().zip(right) {
        let (next, carry) = sum.overflowing_add(u128::from(left.0).wrapping_mul(right.0.into()));
        (sum, carries) = (next, carries.wrapping_add(carry.into()));
    }
    // 2¹²⁸ is −2³² modulo p.
    F::from_noncanonical_u128(sum) - F::from_canonical_u64(carries << 32)
}

impl Mul for Quintic {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let [b0, b1, b2, b3, b4] = other.0;
        let [w1, w2, w3, w4] = [b1, b2, b3, b4].map(|coefficient| coefficient * Self::NON_RESIDUE);
        Self([
            dot(self.0, [b0, w4, w3, w2, w1]),
            dot(self.0, [b1, b0, w4, w3, w2]),
            dot(self.0, [b2, b1, b0, w4, w3]),
            dot(self.0, [b3, b2, b1, b0, w4]),
            dot(self.0, [b4, b3, b2, b1, b0]),
        ])
    }
}

impl Add for Quintic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(from_fn(|i| self.0[i] + other.0[i]))
    }
}

impl Sub for Quintic {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(from_fn(|i| self.0[i] - other.0[i]))
    }
}

impl Neg for Quintic {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.map(F::neg))
    }
}
